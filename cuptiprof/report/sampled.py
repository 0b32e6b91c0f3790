"""The table of a sampled result's kernels or ranges, and what it could not tell."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cuptiprof.analysis.kernel_summary import summarize
from cuptiprof.analysis.program import lanes
from cuptiprof.analysis.program.figures import NO_WINDOW, OVERLAPS, TOO_SHORT
from cuptiprof.analysis.program.summary import summarize_sampled
from cuptiprof.analysis.summary_row import OUTSIDE, SummaryRow, sum_of_times
from cuptiprof.names import shortening
from cuptiprof.report import cells, owners, steps, totals
from cuptiprof.report.document import Block, Code, Heading, Table, Text
from cuptiprof.report.totals import Columns
from cuptiprof.result import Result
from cuptiprof.result.events import Events
from cuptiprof.result.settings import OF_OWNERS
from cuptiprof.units import format_time

_DOUBTFUL, _DOUBTFUL_POINTS = 0.1, 5  # an uncertainty is shown from that share of a rate, or so many points
_LEAST_RATE = 5e10  # bytes a second, under which a rate's uncertainty does not matter
_WHY = {
    OVERLAPS: "ran only beside other kernels, and samples are of the whole GPU",
    TOO_SHORT: "shared samples with busier kernels",
    NO_WINDOW: "ran while no window was open",
}
_MOSTLY_BESIDE_PCT = 20
_NAME_LENGTH, _LEAST_FOR_NAMES = 40, 20
_WIDE = 100  # characters


def describe(result: Result, events: Events, by: str, width: int, *, full: bool) -> Iterator[Block]:
    rows, step_count = summarize(result, by, full=full), lanes.step_count(events)
    if by in OF_OWNERS:
        yield from owners.describe(by, rows, lambda shown: _main_figures(shown, width), step_count, width, full=full)
        return
    shown, rest = totals.shown_and_rest(rows, full=full)
    figures = totals.main_owners(shown) | _times(shown, step_count) | _main_figures(shown, width)
    if width < _WIDE and next(iter(figures)) in OF_OWNERS:  # the bound says when the tensor cores matter
        figures = {head: column for head, column in figures.items() if head not in ("count", "tensor")}
    last_rows = [_rest(rest, by, step_count, figures)] if rest else []
    yield _table(by, shown, rows, figures, width, last_rows)
    if full:
        yield from (_table(by, shown, rows, further, width) for further in (_traffic(shown), _loads(shown)) if further)
    elif any(cell.startswith("~") for column in figures.values() for cell in column):
        yield Text("~ marks an uncertain figure. --full says by how much.", quiet=True)
    if by == "range" and [row.name for row in rows] == [OUTSIDE]:
        marks = "NVTX" if result.shared_settings.program else "`recording.range(name)`"
        yield Text(f"No launch was inside a range. Mark some with {marks}.", quiet=True)
    elif by == "range":
        yield totals.RANGES_SUM_KERNELS
    if full and (whole := summarize_sampled(result, by, whole_run=True)) != rows:
        yield Heading("The whole run, with its start-up")
        yield _table(by, whole, whole, _times(whole, None) | _main_figures(whole, width), width)
    yield from _doubts(result, rows if by == "kernel" else summarize_sampled(result, "kernel"))


def _table(
    by: str,
    shown: Sequence[SummaryRow],
    rows: Sequence[SummaryRow],
    figures: Columns,
    width: int,
    last_rows: Sequence[Sequence[str]] = (),
) -> Table:
    names = totals.name_column(by, shown, rows, totals.room_for_names(figures, width, _LEAST_FOR_NAMES))
    return totals.table(names | figures, last_rows)


def _times(rows: Sequence[SummaryRow], step_count: int | None) -> Columns:
    return {
        "count": [steps.per_step(row.launches, step_count) for row in rows],
        "a step" if step_count else "time": [format_time((row.time_ns or 0) / (step_count or 1)) for row in rows],
        "share": [cells.number(row.share_pct, cells.percent) for row in rows],
    }


def _rest(rows: Sequence[SummaryRow], by: str, step_count: int | None, heads: Iterable[str]) -> list[str]:
    label = cells.counted(len(rows), f"more {by}")
    if by == "range":  # they may lie inside each other, and inside those above
        return [label]
    times = _times([sum_of_times(rows)], step_count)
    return [label, *(times[head][0] if head in times else "" for head in heads)]


def _main_figures(rows: Sequence[SummaryRow], width: int) -> Columns:
    def bound(row: SummaryRow) -> str:
        return (
            f"{row.bound} {row.loads[row.bound]:.0f}%"
            if row.bound and row.bound in row.loads
            else row.bound or cells.MISSING
        )

    columns = {
        "DRAM GB/s": [_rate(row, "dram_bytes_per_second", 1).marked for row in rows],
        "on chip": [_percent(row, "on_chip_pct").marked for row in rows],
        "tensor": [_percent(row, "tensor_pct").marked for row in rows],
    }
    columns |= totals.time_by_bound(rows) or {"bound": [*map(bound, rows)]}
    if width < _WIDE:
        del columns["on chip"]
    return totals.known(columns)


def _traffic(rows: Sequence[SummaryRow]) -> Columns:
    rates = {"read GB/s": "dram_read_bytes", "write GB/s": "dram_write_bytes", "L2 GB/s": "l2_bytes"}
    columns = {
        head: [_rate(row, name, 1e9 / (row.time_ns or 1)).spelled for row in rows] for head, name in rates.items()
    }
    columns["on chip"] = [_percent(row, "on_chip_pct").spelled for row in rows]
    columns["sampled"] = [f"{row.sampled_launches:,}" if row.sampled_launches else cells.MISSING for row in rows]
    return totals.known(columns)


def _loads(rows: Sequence[SummaryRow]) -> Columns:
    loads = {"tensor": "tensor_pct", "L1": "l1", "issue": "issue", "occupancy": "occupancy_pct"}
    columns = {head: [_percent(row, name).spelled for row in rows] for head, name in loads.items()}
    columns["clock MHz"] = [cells.number(row.clock_hz, lambda hertz: f"{hertz / 1e6:,.0f}") for row in rows]
    return totals.known(columns)


class _Cell(NamedTuple):
    """A figure as text, with its uncertainty if that matters."""

    value: str = cells.MISSING
    error: str = ""
    unit: str = ""

    @property
    def marked(self) -> str:
        return f"~{self.value}{self.unit}" if self.error else self.value + self.unit

    @property
    def spelled(self) -> str:
        return f"{self.value}+-{self.error}{self.unit}" if self.error else self.value + self.unit


def _rate(row: SummaryRow, name: str, scale: float) -> _Cell:
    """In GB/s. `scale` turns the field into bytes a second."""
    if row[name] is None:
        return _Cell()
    rate, error = row[name] * scale, row.uncertainty[name] * scale
    return _Cell(f"{rate / 1e9:,.0f}", f"{error / 1e9:,.0f}" if error > max(_DOUBTFUL * rate, _LEAST_RATE) else "")


def _percent(row: SummaryRow, name: str) -> _Cell:
    """Of a field, or of a load."""
    if name not in row.uncertainty:
        return _Cell()
    percent, error = row.loads[name] if name in row.loads else row[name], row.uncertainty[name]
    return _Cell(str(round(percent)), str(round(error)) if error > _DOUBTFUL_POINTS else "", "%")


def _doubts(result: Result, kernels: Sequence[SummaryRow]) -> Iterator[Block]:
    """Says why kernels on the screen lack counters, and how to get them."""
    rows = kernels[: totals.MOST_ROWS + 1]
    short = shortening.of_kernels((row.name for row in rows), _NAME_LENGTH)

    def names(some: Sequence[SummaryRow]) -> str:
        return short[some[0].name] + (f" and {len(some) - 1} more" if len(some) > 1 else "")

    if partly := [row for row in rows if row.loads and (row.beside_pct or 0) > _MOSTLY_BESIDE_PCT]:
        yield Text(f"{names(partly)} often ran beside other kernels. Counters are from launches alone.", quiet=True)
    rows = [row for row in rows if row.reason and None in (row.bound, row.dram_bytes_per_second)]
    for reason, why in _WHY.items():
        if lacking := [row for row in rows if row.reason == reason]:
            yield Text(f"{cells.MISSING}: {names(lacking)} {why}.", quiet=True)
    if first := next((row for row in rows if row.reason in _WHY and row.name), None):
        yield from exact_command(result, first.name)


def pattern_for(kernel: str) -> str:
    return re.escape(re.split(r"[<(]", kernel)[0].rpartition("::")[2] or kernel)


def exact_command(result: Result, kernel: str) -> Iterator[Block]:
    """Says how to measure that kernel by itself."""
    pattern, program = pattern_for(kernel), result.shared_settings.program
    arguments = ", and the program's arguments after this" if program else ""
    yield Text(f"For exact counts, with each launch by itself{arguments}:", quiet=True)
    if program:
        yield Code(f"  cuptiprof run --set roofline -k {shlex.quote(pattern)} -c 20 {program}")
    else:
        yield Code(f'  cuptiprof.Profiler(per_kernel=True, set="roofline", kernel={pattern!r})')
