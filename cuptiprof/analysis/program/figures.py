"""The figures that a row shows of its launches' sampled amounts: each with its uncertainty, or else why it has none."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from cuptiprof.analysis.program.estimates import Amounts

# The reasons:
NO_WINDOW, OVERLAPS, TOO_SHORT, READS_LITTLE = "not-in-a-window", "overlaps", "too-short", "reads-little"
_LEAST_COVERED = 0.95  # of a row's time
_HARMLESS_POINTS = 10  # of a part's peak: an error that is less still tells that the part is nearly idle
_MOST_ON_CHIP_POINTS = 25
_OTHER_READ_BYTES = 32 << 10  # that DRAM may supply to a launch besides its data, such as its code
_PERCENTAGES = ("active", "warps", "issue", "l1", "l2", "tensor", "fma", "fp64")
_ARITHMETIC = ("tensor", "fma", "fp64")


@dataclass
class Figures:
    """Values and their errors by name. A load has the name of its part."""

    values: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    reason: str | None = None  # why some are missing

    def add(self, name: str, value: float, error: float, harmless: float = 0) -> None:
        """Leaves out a value that its error outweighs."""
        if error > max(value, harmless):
            self.reason = TOO_SHORT
        else:
            self.values[name], self.errors[name] = value, error


def figures_of(amounts: Amounts, time_ns: float, dram_peak: float | None) -> Figures:
    """`time_ns` is that of all the launches. The few that have no amounts are taken to go at the others' rates."""
    if amounts.covered_ns < _LEAST_COVERED * time_ns or not amounts.values:
        return Figures(reason=OVERLAPS if amounts.beside_ns >= max(time_ns - amounts.covered_ns, 1) else NO_WINDOW)
    figures, values, errors, over_ns = Figures(), amounts.values, amounts.errors, amounts.time_ns
    scale = time_ns / amounts.covered_ns
    figures.values["clock_hz"] = 1e9 * values["cycles"] / over_ns
    figures.errors["clock_hz"] = 1e9 * errors["cycles"] / over_ns
    for part in _PERCENTAGES:
        if (name := f"{part}_ns") in values:
            figures.add(part, 100 * values[name] / over_ns, 100 * errors[name] / over_ns, _HARMLESS_POINTS)
    harmless_bytes = _HARMLESS_POINTS / 100 * (dram_peak or 0) * time_ns / 1e9
    for name in ("dram_read_bytes", "dram_write_bytes", "l2_bytes"):
        if name in values:
            figures.add(name, scale * values[name], scale * errors[name] + (scale - 1) * values[name], harmless_bytes)
    if "dram_read_bytes" in values:
        _add_dram(figures, amounts, dram_peak)
        if "delivered_bytes" in values:
            _add_on_chip(figures, amounts)
    if figures.reason == TOO_SHORT and amounts.beside_ns:
        figures.reason = OVERLAPS
    if known := [part for part in _ARITHMETIC if part in figures.values]:
        busiest = max(known, key=figures.values.__getitem__)
        figures.add("compute", figures.values[busiest], figures.errors[busiest], _HARMLESS_POINTS)
    return figures


def _add_dram(figures: Figures, amounts: Amounts, peak: float | None) -> None:
    values, errors = amounts.values, amounts.errors
    rate, error = (
        1e9 * (each["dram_read_bytes"] + each["dram_write_bytes"]) / amounts.time_ns for each in (values, errors)
    )
    figures.add("dram_bytes_per_second", rate, error, _HARMLESS_POINTS / 100 * (peak or 0))
    if peak:
        figures.add("dram", 100 * rate / peak, 100 * error / peak, _HARMLESS_POINTS)


def _add_on_chip(figures: Figures, amounts: Amounts) -> None:
    """DRAM's reads include more than data, which outweighs the data of a kernel that reads next to none."""
    read, delivered = amounts.values["dram_read_bytes"], amounts.values["delivered_bytes"]
    other, most_error = min(read, _OTHER_READ_BYTES * amounts.covered), _MOST_ON_CHIP_POINTS / 100 * delivered
    if other >= most_error:
        figures.reason = figures.reason or READS_LITTLE
        return
    missed = read / delivered
    error = math.hypot(other, amounts.errors["dram_read_bytes"], missed * amounts.errors["delivered_bytes"])
    if error > most_error:
        figures.reason = TOO_SHORT
    else:
        figures.values["on_chip_pct"], figures.errors["on_chip_pct"] = 100 * (1 - missed), 100 * error / delivered


def has_all_arithmetic(figures: Figures) -> bool:
    return all(part in figures.values for part in _ARITHMETIC)
