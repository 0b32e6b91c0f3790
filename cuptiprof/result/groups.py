"""A result's ranges in groups, so that a summary need not build a `Range` for each traced launch."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from cuptiprof.result.data import Range, Result

if TYPE_CHECKING:
    from cuptiprof.result.events import Numbers, Rows


class Group(NamedTuple):
    """One range, or traced launches that ran once each and have their process, settings and findings in common."""

    first: Range
    rows: Rows | None = None  # of those launches

    @property
    def size(self) -> int:
        return 1 if self.rows is None else len(self.rows)

    @property
    def times(self) -> list[float]:
        """The median time of each range that has one."""
        if self.rows is not None:
            return list(self.rows["duration_ns"].tolist())
        return [] if (median := self.first.time_ns.median) is None else [median]

    def evidence(self, key: str) -> list[int]:
        """That value of each range that has it."""
        if self.rows is not None:
            return list(self.rows[key].tolist())
        return [self.first.evidence[key]] if key in self.first.evidence else []


def groups(result: Result, *, by_name: bool = False, by_scope: bool = False) -> list[Group]:
    """Returns them in the order of their first ranges. The keywords say what else a group must have in common."""
    events = result.events
    if not events or events.has_repeats:
        return [Group(each) for each in result.ranges]
    measured = [Group(each) for each in result.measured_ranges]
    columns = [events.activity["origin"]]
    if by_name:
        columns.append(events.name_numbers)
    if by_scope:
        columns.append(events.activity["scope"])
    traced = [Group(result.ranges[len(measured) + rows[0]], events.activity[rows]) for rows in _alike(columns)]
    return measured + traced


def _alike(columns: list[Numbers]) -> list[Numbers]:
    import numpy  # which only a result with events needs

    from cuptiprof.result.events import equal_runs

    order, begins = equal_runs(*columns)
    return sorted(numpy.split(order, begins[1:]), key=lambda rows: rows[0])
