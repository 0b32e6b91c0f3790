"""A result's ranges in groups, so that a summary need not build a `Range` for each traced launch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from cuptiprof.result.data import Range, Result

if TYPE_CHECKING:
    from cuptiprof.result.tables import Numbers, Rows


class Group(NamedTuple):
    """One range, or traced launches that ran once each and have their process, settings and findings in common."""

    first: Range
    activity: Rows | None = None
    rows: Numbers | None = None  # those launches' places in it

    @property
    def size(self) -> int:
        return 1 if self.rows is None else len(self.rows)

    @property
    def times(self) -> list[float]:
        """The median time of each range that has one."""
        return self._values("duration_ns", self.first.time_ns.median)

    def evidence(self, key: str) -> list[int]:
        """Returns that value of each range that has it."""
        return self._values(key, self.first.evidence.get(key))

    def _values(self, column: str, of_first: float | None) -> list[Any]:
        if self.activity is None:
            return [] if of_first is None else [of_first]
        return list(self.activity[column][self.rows].tolist())


def groups(result: Result, *, by_name: bool = False, by_scope: bool = False) -> list[Group]:
    """Returns them in the order of their first ranges. The keywords say what else a group must have in common."""
    events = result.events
    if not events or events.has_repeats:
        return [Group(each) for each in result.ranges]
    measured = [Group(each) for each in result.measured_ranges]
    alike = events.rows_alike(by_name=by_name, by_scope=by_scope)
    return measured + [Group(result.ranges[len(measured) + rows[0]], events.activity, rows) for rows in alike]
