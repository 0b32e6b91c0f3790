"""A result of launches as one with a range for each kernel name, so that two runs can be paired."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cuptiprof.analysis.kernel_summary import is_sampled, launches_by_name
from cuptiprof.analysis.sums import Column, Sums, Work, is_count, total
from cuptiprof.result import Range, RangeSettings, Result, Samples, Value

LAUNCHES = "launches"  # a metric of each such range


def summed_by_kernel(result: Result) -> Result:
    """Returns a range for each name. A sample is the sum of one repeat, so the noise between repeats is kept."""
    settings = result.shared_settings
    ranges = tuple(_range(name, launches, settings) for name, launches in launches_by_name(result).items())
    if is_sampled(result):
        ranges = _with_sampled_bytes(ranges, result)
    return replace(result, ranges=ranges, omissions=tuple(result.findings))


def _with_sampled_bytes(ranges: Sequence[Range], result: Result) -> tuple[Range, ...]:
    from cuptiprof.analysis.program.summary import summarize_sampled  # which loads numpy

    rows = {row.name: row for row in summarize_sampled(result, "kernel", whole_run=True)}

    def metrics(name: str) -> dict[str, Value]:
        sizes = {"dram.read_bytes": rows[name].dram_read_bytes, "dram.write_bytes": rows[name].dram_write_bytes}
        return {metric: Value((size,), "byte", "estimate") for metric, size in sizes.items()}

    return tuple(replace(each, metrics={**each.metrics, **metrics(each.name)}) for each in ranges)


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
