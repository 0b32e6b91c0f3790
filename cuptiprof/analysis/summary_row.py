"""A row of the views by kernel, op, module, line and range."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cuptiprof.analysis.records import PlacedRecord
from cuptiprof.analysis.roofline import Bound

OUTSIDE = "(no range)"  # the row of the launches that no range encloses


def paths_that_count(path: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Returns the rows that a launch inside these ranges adds to: that of each range, or else that of none."""
    return [path[:end] for end in range(1, len(path) + 1)] or [()]


def name_of_path(path: tuple[str, ...]) -> str:
    return "/".join(path) if path else OUTSIDE


@dataclass(frozen=True)
class SummaryRow(PlacedRecord):
    """All the launches of one kernel or owner, or in one range. None marks what was not measured.

    Its op, source nodes and places are those that have the most of its time.
    """

    name: str
    launches: int  # where ranges were measured whole: how often this one was
    time_ns: float | None  # in all
    share_pct: float | None
    bound: Bound | None
    mean_ns: float | None
    peak_pct: float | None  # the greatest of `loads`
    dram_bytes: float | None  # read and written
    dram_bytes_per_second: float | None
    l2_hit_pct: float | None = None
    l2_hit_is_estimate: bool = False
    flops: float | None = None
    flops_per_second: float | None = None
    flops_per_dram_byte: float | None = None
    launches_without_time: int = 0
    launches_without_counters: int = 0  # because they ran inside a graph that was measured whole
    flops_by_precision: Mapping[str, float] = field(default_factory=dict)
    loads: Mapping[str, float] = field(default_factory=dict)  # percent of the peak, for each part that is known
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    dram_read_bytes: float | None = None
    dram_write_bytes: float | None = None
    tensor_pct: float | None = None
    time_by_bound: Mapping[Bound, float] = field(default_factory=dict)  # of a range whose kernels were measured singly
    forward_ns: float | None = None  # the optimizer's time is in neither
    backward_ns: float | None = None
    op: str | None = None
    nodes: tuple[str, ...] = ()
    # Only a sampled result has the rest.
    clock_hz: float | None = None
    l2_bytes: float | None = None
    on_chip_pct: float | None = None  # of what L2 delivered to the SMs, the share that DRAM did not
    occupancy_pct: float | None = None
    sms_active_pct: float | None = None
    sampled_launches: int | None = None
    beside_pct: float | None = None  # of its time, in launches that ran beside other kernels
    uncertainty: Mapping[str, float] = field(default_factory=dict)  # by the name of a field or a load, in its unit
    reason: str | None = None  # why counters are missing


def with_bounds_of_kernels(row: SummaryRow, kernels: Iterable[tuple[Bound | None, float | None]]) -> SummaryRow:
    """Takes each kernel's bound and time. The row's own bound becomes that of over half of its time, if any."""
    times: dict[Bound, float] = defaultdict(float)
    for bound, time_ns in kernels:
        if bound and time_ns:
            times[bound] += time_ns
    longest_first = dict(sorted(times.items(), key=lambda each: -each[1]))
    main = next((bound for bound, time_ns in longest_first.items() if row.time_ns and time_ns > row.time_ns / 2), None)
    return replace(row, bound=main, time_by_bound=longest_first)


def sum_of_times(rows: Sequence[SummaryRow]) -> SummaryRow:
    """Returns a row with only the launches and the times of all these."""
    sums = (sum(row[key] or 0 for row in rows) for key in ("launches", "time_ns", "share_pct", "backward_ns"))
    launches, time_ns, share_pct, backward_ns = sums
    return SummaryRow("", launches, time_ns, share_pct, None, None, None, None, None, backward_ns=backward_ns)
