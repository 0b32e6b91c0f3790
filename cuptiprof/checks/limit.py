"""A limit on a value or on its change, for Python code. `compare --fail-if` has the same grammar."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cuptiprof.analysis import thresholds
from cuptiprof.analysis.comparison import Change, View, compare
from cuptiprof.analysis.kernel_summary import require_by_kernel
from cuptiprof.analysis.range_view import TIMES, called
from cuptiprof.analysis.sum_by_kernel import LAUNCHES
from cuptiprof.errors import InputError, shown, some
from cuptiprof.report import cells, comparisons, terminal
from cuptiprof.result import Result, Samples

_FROM_THE_CLOCK = {*TIMES, "time", "span", "busy", LAUNCHES}
_MOST_LISTED = 10


@dataclass(frozen=True)
class CheckedLimit:
    """How a limit fared: `held`, `broken` or `undecided`. The message has the values that decided it."""

    verdict: str
    message: str


class Limit:
    """`[RANGE:][GRID:]METRIC`, then `>` or `<`, then what breaks it: a signed change, or with no sign a value."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"The limit {shown(text)} is not text. Give a string such as 'dram.read_bytes>+5%'.")
        self.text = text
        self._threshold = thresholds.parse_threshold(text, needs_sign=False)

    def __repr__(self) -> str:
        return f"Limit({self.text!r})"

    @property
    def needs_baseline(self) -> bool:
        """Whether it is on a change."""
        return self._threshold.signed

    @property
    def metric(self) -> str | None:
        """The name or glob of what must be counted for it. None if times alone will do."""
        return None if self._threshold.metric in _FROM_THE_CLOCK else self._threshold.metric

    def check(self, result: Result, baseline: Result | None = None, *, by: View | None = None) -> CheckedLimit:
        """Medians decide a limit on a value. One on a change is not broken by noise. `by` is as in `compare`."""
        if self.needs_baseline and baseline is None:
            raise InputError(f"The limit {shown(self.text)} is on a change. Give a baseline, or leave its sign out.")
        if by == "kernel" and isinstance(result, Result):
            require_by_kernel(result, "The result", otherwise="leave by= out")
        comparison = compare(baseline if self.needs_baseline and baseline else result, result, by=by)
        if not result.complete:
            raise InputError("The result is partial, so a limit that held would prove nothing. Measure it again.")
        if not self.needs_baseline:
            return self._check_values(comparison.changes)
        outcome = thresholds.check(self._threshold, comparison.changes, comparison.only_new)
        blocks = comparisons.remarks(replace(comparison, warnings=()), [outcome])
        return CheckedLimit(outcome.verdict, terminal.to_text(blocks).strip())

    def _check_values(self, values: Sequence[Change]) -> CheckedLimit:
        """A value is a change from zero."""
        matched = [each for each in values if self._threshold.matches(each)]
        self._require_fit(matched, values)
        from_zero = [replace(each, old=Samples((0,)), comparable=True) for each in matched]
        outcome = thresholds.check(replace(self._threshold, signed=True, relative=False), from_zero)
        verdict = "BROKEN" if outcome.broken else outcome.verdict
        named = [*outcome.broken, *(each for each, _ in outcome.doubtful)]
        lines = [f"Limit {self.text}: {verdict} ({cells.plural(outcome.checked, 'value')} checked)"]
        lines += map(_described, named[:_MOST_LISTED])
        return CheckedLimit(outcome.verdict, "\n".join(lines))

    def _require_fit(self, matched: Sequence[Change], values: Sequence[Change]) -> None:
        if all(each.new.median is None for each in matched):
            names = dict.fromkeys(called(each.range, each.metric) for each in values if each.new.median is not None)
            raise InputError(
                f"The limit {shown(self.text)} matches no value that was measured, so it could never fail.\n"
                f"The result has: {some(list(names)) or 'none'}."
            )
        other = next((each for each in matched if each.unit != "percent"), None)
        if self._threshold.relative and other:
            raise InputError(
                f"The limit {shown(self.text)} has no sign, so it is on a value, and {other.metric} is no percentage. "
                "For a change from a baseline, add + or -."
            )


def _described(value: Change) -> str:
    grid = f"{value.grid}: " if value.grid and len(value.range.grids) > 1 else ""
    figure = cells.number(value.new.median, cells.format_for(value.unit))
    return f"{cells.title(value.range)}, {grid}{called(value.range, value.metric)}: {figure}"
