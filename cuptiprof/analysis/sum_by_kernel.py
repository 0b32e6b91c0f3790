"""A result of launches as one with a range for each kernel name, so that two runs can be paired."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cuptiprof.analysis.kernel_summary import is_sampled, launches_by_name
from cuptiprof.analysis.sums import Column, Sums, Work, is_count, total
from cuptiprof.result import Range, RangeSettings, Result, Samples, Value
from cuptiprof.result.data import Kind

LAUNCHES = "launches"  # a metric of each such range


def summed_by_kernel(result: Result, *, per_step: bool = False) -> Result:
    """Returns a range for each name. A sample is the sum of one repeat, so the noise between repeats is kept.

    `per_step` gives the mean of a sampled result's steady steps.
    """
    settings = result.shared_settings
    if is_sampled(result):
        ranges = tuple(_of_samples(result, per_step=per_step))
    else:
        ranges = tuple(_range(name, launches, settings) for name, launches in launches_by_name(result).items())
    return replace(result, ranges=ranges, omissions=tuple(result.findings))


def steps_of(result: Result) -> int | None:
    """Returns what divides a sampled result's totals into those of one step, if it has one loop."""
    if not (is_sampled(result) and result.events):
        return None
    from cuptiprof.analysis.program.lanes import step_count  # which loads numpy

    return step_count(result.events)


def _of_samples(result: Result, *, per_step: bool) -> Iterator[Range]:
    from cuptiprof.analysis.program.summary import summarize_sampled

    steps = (per_step and steps_of(result)) or 1

    def value(amount: float | None, unit: str = "", kind: Kind = "measured") -> Value:
        return Value((amount and amount / steps,), unit, kind)

    for row in summarize_sampled(result, "kernel", whole_run=not per_step):
        metrics = {
            LAUNCHES: value(row.launches),
            "dram.read_bytes": value(row.dram_read_bytes, "byte", "estimate"),
            "dram.write_bytes": value(row.dram_write_bytes, "byte", "estimate"),
        }
        times = Samples(value(row.time_ns).samples)
        yield Range(row.name, (row.name,), span_ns=times, metrics=metrics, settings=result.shared_settings)


def _range(name: str, launches: Sequence[Work], settings: RangeSettings) -> Range:
    replays = _fewest(len(each.time_ns.samples) for each in launches)
    times = tuple(_whole_total(Sums(launches, replay).times) for replay in range(replays))
    repeats = [Sums(launches, repeat) for repeat in range(_fewest(map(_repeats, launches)))]
    metrics = {LAUNCHES: Value((sum(each.launches for each in launches),) * replays)}
    for metric, example in repeats[0].metrics.items():
        metrics[metric] = Value(tuple(_value(sums, metric) for sums in repeats), example.unit, example.kind)
    return Range(name, (name,), span_ns=Samples(times), metrics=metrics, settings=settings)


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
