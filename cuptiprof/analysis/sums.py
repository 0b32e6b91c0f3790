"""Many launches' numbers as one: counts are summed, and rates are ratios of sums."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from cuptiprof.analysis.range_view import dram_sources
from cuptiprof.formulas import PORTABLE, READS_BESIDE_HITS, Formula, counts_behind, is_additive
from cuptiprof.result import Range, Samples, Value

Column = Sequence[float | None]  # a value for each piece of work
UNCOUNTED = Range("")  # stands for the counters of a kernel inside a graph


class Work(NamedTuple):
    """One launch or range, or a group of traced launches, with the range that holds its counters."""

    time_ns: Samples
    kernel_ns: Samples  # what its rates are over: a range's time also has the host's gaps in it
    counters: Range
    launches: int = 1


class Sums:
    """Adds up the medians of some work, or else the samples of one repeat."""

    def __init__(self, work: Sequence[Work], repeat: int | None = None) -> None:
        self._work = work
        self._repeat = repeat
        self._ranges = [each.counters for each in work]
        self._columns: dict[str, Column] = {}

    @cached_property
    def metrics(self) -> dict[str, Value]:
        """Each metric that any of the work has, with one value of it to give its unit and kind."""
        found: dict[str, Value] = {}
        for each in self._ranges:
            found.update(each.metrics)
        return found

    @cached_property
    def _collected(self) -> set[str]:
        return set(self.metrics).union(*(each.counts for each in self._ranges))

    @cached_property
    def times(self) -> Column:
        return self._picked(each.time_ns for each in self._work)

    @cached_property
    def kernel_times(self) -> Column:
        return self._picked(each.kernel_ns for each in self._work)

    def has(self, name: str) -> bool:
        """Whether it was to be collected, even if it has no value."""
        return name in self._collected

    def column(self, name: str) -> Column:
        if name not in self._collected:
            return [None] * len(self._ranges)
        if name not in self._columns:
            self._columns[name] = self._picked(each.get(name) for each in self._ranges)
        return self._columns[name]

    def _picked(self, values: Iterable[Samples | None]) -> Column:
        if (repeat := self._repeat) is not None:
            return [None if each is None else _sample(each, repeat) for each in values]
        # Most launches have one sample, and working out its median would be most of a summary's cost.
        return [None if each is None else each.samples[0] if len(each.samples) == 1 else each.median for each in values]

    def value(self, name: str) -> float | None:
        """A sum if the metric is a count, a ratio of sums if the counts behind it are here, and else a mean."""
        if is_count(name):
            return total(self.column(name))
        exact = self.rate(name)
        return self.mean(name) if exact is None else exact

    def rate(self, name: str) -> float | None:
        """From the counts behind it alone."""
        formula = _formula_of_rate(name)
        formula = formula and formula.on(self._collected)
        if not formula:
            return None
        counters = formula.counters
        if formula.is_share_of_reads and all(READS_BESIDE_HITS in each.counts for each in self._ranges):
            counters += (READS_BESIDE_HITS,)
        columns = [self.column(counter) for counter in counters]
        whole = [counts for counts in zip(*columns, strict=True) if None not in counts]
        if not whole:
            return None
        return formula.evaluate(dict(zip(counters, map(sum, zip(*whole, strict=True)), strict=True)))

    def mean(self, name: str) -> float | None:
        """Weighted by time."""
        if name not in self._collected:
            return None
        pairs = zip(self.column(name), self.kernel_times, strict=True)
        weighted = [None if value is None or time is None else value * time for value, time in pairs]
        return ratio(weighted, self.kernel_times)

    def per_second(self, counts: Column) -> float | None:
        per_nanosecond = ratio(counts, self.kernel_times)
        return None if per_nanosecond is None else per_nanosecond * 1e9

    def dram_bytes(self) -> Column:
        """Reads and writes together."""
        return added([self.dram_bytes_of("read"), self.dram_bytes_of("write")])

    def dram_bytes_of(self, direction: str) -> Column:
        found: Column = [None] * len(self._ranges)
        for name, size in dram_sources(direction):
            if name in self._collected and None in found:
                pairs = zip(found, self.column(name), strict=True)
                found = [count * size if known is None and count is not None else known for known, count in pairs]
        return found


def is_count(name: str) -> bool:
    return is_additive(name) or (name in PORTABLE and not PORTABLE[name].under)


def total(column: Column) -> float | None:
    known = [value for value in column if value is not None]
    return sum(known) if known else None


def ratio(over: Column, under: Column) -> float | None:
    """Of their sums, in the work that has both."""
    above = below = 0.0
    for top, bottom in zip(over, under, strict=True):
        if top is not None and bottom is not None:
            above += top
            below += bottom
    return above / below if below else None


def added(columns: Sequence[Column]) -> Column:
    """For each piece of work, the sum of its values. None where it lacks one."""
    return [None if None in values else sum(values) for values in zip(*columns, strict=True)]


def _sample(samples: Samples, repeat: int) -> float | None:
    """The median stands in for a lost sample, or that repeat's sum would be short of a launch."""
    sample = samples.samples[repeat] if repeat < len(samples.samples) else None
    return samples.median if sample is None else sample


def _formula_of_rate(name: str) -> Formula | None:
    if name in PORTABLE:
        return PORTABLE[name]
    if not (counters := counts_behind(name)):
        return None
    hits, requests, _ = counters
    return Formula("", name, {hits: 1}, {requests: 1}, scale=100 if name.endswith(".pct") else 1)
