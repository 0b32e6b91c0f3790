"""A result's launches as a range for each kernel, op, module or line, so that two runs can be compared."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cuptiprof.analysis.kernel_summary import is_sampled, parts_of
from cuptiprof.analysis.means import Mean
from cuptiprof.analysis.owners import Part
from cuptiprof.analysis.range_view import SPAN
from cuptiprof.analysis.sums import Column, Sums, Work, is_count, total
from cuptiprof.result import Range, Result, Value

LAUNCHES = "launches"  # a metric of each such range
STEP = "step"  # the name of the range, and of the view, that has a whole step
ALIASES = "aliases"  # in a range's evidence: what else a limit may call it


class Summer:
    """Sums up any of one result's `parts`. With `per_step`, for the mean of a sampled result's steady steps."""

    def __init__(self, result: Result, *, per_step: bool) -> None:
        self._result = result
        self._values: Callable[[list[Any]], dict[str, Value]]
        if is_sampled(result):
            from cuptiprof.analysis.step_means import StepMeans  # which loads numpy

            means = StepMeans(result, per_step=per_step)
            self.parts, self._values = means.parts(), means.values
        else:
            self.parts, self._values = list(parts_of(result)), _of_repeats

    def rows(self, named: Mapping[str, Sequence[Part]], aliases: Mapping[str, Iterable[str]]) -> Result:
        """Returns a result with a range for each name. One with no launches took no time, and moved nothing."""
        values = {name: self._values([each.launches for each in parts]) for name, parts in named.items() if parts}
        examples = {metric: value for own in values.values() for metric, value in own.items()}
        nothing = {metric: _of_no_launches(metric, example) for metric, example in examples.items()}
        nothing |= {SPAN: Mean((0,), "nanosecond"), LAUNCHES: Mean((0,))}
        return self._with(self._range(name, values.get(name, nothing), aliases[name]) for name in named)

    def step(self) -> Result:
        """Returns a result whose one range is the whole step."""
        from cuptiprof.analysis.step_means import step_values

        return self._with([self._range(STEP, step_values(self._result))])

    def _range(self, name: str, values: Mapping[str, Value], aliases: Iterable[str] = ()) -> Range:
        return Range(
            name,
            (name,),
            span_ns=values[SPAN],
            metrics={metric: value for metric, value in values.items() if metric != SPAN},
            evidence={ALIASES: sorted(aliases)},
            settings=self._result.shared_settings,
        )

    def _with(self, ranges: Iterable[Range]) -> Result:
        return replace(self._result, ranges=tuple(ranges), omissions=tuple(self._result.findings))


def has_steps(result: Result) -> bool:
    """Whether it is sampled, and all its processes run one loop."""
    if not (is_sampled(result) and result.events):
        return False
    from cuptiprof.analysis.program.lanes import step_count  # which loads numpy

    return bool(step_count(result.events))


def _of_no_launches(metric: str, example: Value) -> Value:
    return Mean((0 if is_count(metric) else None,), example.unit, example.kind)


def _of_repeats(launches: Sequence[Work]) -> dict[str, Value]:
    """A sample is the sum of one repeat, so the noise between repeats is kept."""
    replays = _fewest(len(each.time_ns.samples) for each in launches)
    times = tuple(_whole_total(Sums(launches, replay).times) for replay in range(replays))
    repeats = [Sums(launches, repeat) for repeat in range(_fewest(map(_repeats, launches)))]
    values = {SPAN: Value(times, "nanosecond"), LAUNCHES: Mean((sum(each.launches for each in launches),))}
    for metric, example in repeats[0].metrics.items():
        values[metric] = Value(tuple(_value(sums, metric) for sums in repeats), example.unit, example.kind)
    return values


def _value(sums: Sums, metric: str) -> float | None:
    return _whole_total(sums.column(metric)) if is_count(metric) else sums.value(metric)


def _whole_total(column: Column) -> float | None:
    """None if a launch lacks its value: the sum of the others would pass for a fall."""
    return None if None in column else total(column)


def _repeats(launch: Work) -> int:
    return max((len(value.samples) for value in launch.counters.metrics.values()), default=0)


def _fewest(counts: Iterable[int]) -> int:
    """The samples that every launch has, of those that have any."""
    return min(filter(None, counts), default=1)
