"""The rows of a sampled result: by kernel, owner or range, over the steady steps where there is a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy

from cuptiprof.analysis import roofline
from cuptiprof.analysis.owners import Part, rows_by
from cuptiprof.analysis.program.estimates import Estimates
from cuptiprof.analysis.program.figures import Figures, figures_of, has_all_arithmetic
from cuptiprof.analysis.program.kinds import numbered, split_by
from cuptiprof.analysis.program.lanes import lanes
from cuptiprof.analysis.program.memo import once_for_each
from cuptiprof.analysis.summary_row import SummaryRow, name_of_path, paths_that_count, with_bounds_of_kernels
from cuptiprof.names.demangle import plain_name
from cuptiprof.result import Result
from cuptiprof.result.events import Events
from cuptiprof.result.tables import Numbers

NO_SAMPLES = "no-samples"  # a row's reason where a finding of the result says why
_FIELDS = {"tensor": "tensor_pct", "warps": "occupancy_pct", "active": "sms_active_pct"}


def summarize_sampled(result: Result, by: str, *, whole_run: bool = False, full: bool = False) -> list[SummaryRow]:
    """Returns the rows, longest first. `full` unfolds the modules that repeat."""
    events = result.events
    assert events
    places = numpy.concatenate([lane.places if whole_run else lane.steady_places for lane in lanes(events)])
    whole_ns, dram_peak = int(events.activity["duration_ns"][places].sum()), roofline.peaks(result).get("dram")

    def row(name: str, parts: list[Numbers]) -> SummaryRow:
        launches = numpy.sort(numpy.concatenate(parts))
        return (_row if by == "kernel" else _sum_of_kernels)(name, events, launches, whole_ns, dram_peak)

    if by == "range":
        rows = [row(name, parts) for name, parts in _by_range(events, places)]
    else:
        rows = rows_by(by, parts_of(events, places), row, full=full)
    return sorted(rows, key=lambda row: -(row.time_ns or 0))


def parts_of(events: Events, places: Numbers) -> list[Part]:
    """Sorts those rows of the activity by their kernel's name and their owner."""
    rows, found = events.activity, []
    for own in split_by(places, numbered(events.name_numbers[places], rows["owner"][places])):
        kernel, owner = rows[["kernel", "owner"]][own[0]].tolist()
        name = plain_name(events.kernels[kernel].symbol)
        found.append(Part(events.owner(owner), name, int(rows["duration_ns"][own].sum()), own))
    return found


def row_of(result: Result, launches: Numbers) -> SummaryRow:
    """Returns the figures of those launches together. Its bound means something only if they are of one kernel."""
    assert result.events
    return _row("", result.events, launches, 0, roofline.peaks(result).get("dram"))


@once_for_each
def _estimates_of(events: Events) -> Estimates:
    return Estimates(events, numpy.concatenate([lane.steady_places for lane in lanes(events)]))


def _by_range(events: Events, places: Numbers) -> Iterator[tuple[str, list[Numbers]]]:
    """A range includes those inside it."""
    found = defaultdict(list)
    for launches in split_by(places, events.activity["scope"][places].astype(numpy.int64)):
        path = events.scopes[events.activity["scope"][launches[0]]]
        for enclosing in paths_that_count(path):
            found[enclosing].append(launches)
    return ((name_of_path(path), parts) for path, parts in found.items())


def _sum_of_kernels(name: str, events: Events, launches: Numbers, whole_ns: int, dram_peak: float | None) -> SummaryRow:
    """The clock differs from kernel to kernel, and the share of the tensor cores is of cycles, not of time."""
    kernels = [_row("", events, own, whole_ns, dram_peak) for own in split_by(launches, events.name_numbers[launches])]
    row = _row(name, events, launches, whole_ns, dram_peak)
    known = [(each.tensor_pct * each.time_ns, each.clock_hz) for each in kernels if each.tensor_pct and each.time_ns]
    if row.tensor_pct and row.clock_hz and known:
        tensor_hz = sum(busy * (clock_hz or 0) for busy, clock_hz in known) / sum(busy for busy, _ in known)
        row = replace(row, tensor_pct=row.tensor_pct * tensor_hz / row.clock_hz)
    return with_bounds_of_kernels(row, ((each.bound, each.time_ns) for each in kernels))


def _row(name: str, events: Events, launches: Numbers, whole_ns: int, dram_peak: float | None) -> SummaryRow:
    time_ns = int(events.activity["duration_ns"][launches].sum())
    amounts = _estimates_of(events).of(launches) if len(events.counts) else None
    figures = figures_of(amounts, time_ns, dram_peak) if amounts else Figures(reason=NO_SAMPLES)
    values, mean_ns = figures.values, time_ns / len(launches)
    loads = {part: values[part] for part in roofline.PARTS if part in values}
    reads, writes = values.get("dram_read_bytes"), values.get("dram_write_bytes")
    return SummaryRow(
        name=name,
        launches=len(launches),
        time_ns=time_ns,
        share_pct=100 * time_ns / whole_ns if whole_ns else None,
        bound=roofline.sampled_bound(loads, mean_ns, has_all_arithmetic=has_all_arithmetic(figures)),
        mean_ns=mean_ns,
        peak_pct=max(loads.values(), default=None),
        dram_bytes=None if reads is None or writes is None else reads + writes,
        dram_bytes_per_second=values.get("dram_bytes_per_second"),
        loads=loads,
        dram_read_bytes=reads,
        dram_write_bytes=writes,
        l2_bytes=values.get("l2_bytes"),
        on_chip_pct=values.get("on_chip_pct"),
        tensor_pct=values.get("tensor"),
        occupancy_pct=values.get("warps"),
        sms_active_pct=values.get("active"),
        clock_hz=values.get("clock_hz"),
        sampled_launches=amounts.sampled if amounts else 0,
        beside_pct=100 * amounts.beside_ns / time_ns if amounts and time_ns else None,
        uncertainty={
            _FIELDS.get(key, key): error for key, error in figures.errors.items() if key not in ("fma", "fp64")
        },
        reason=figures.reason,
    )
