"""What a sampled result's launches take in one steady step, and how well its steps agree on that.

Each step is a sample. But neighbours share a clock and a temperature, so they count in a few consecutive batches, whose
spread gives the margin. A run that wanders thus gets no surer by being long.
"""

from __future__ import annotations

import math
from itertools import accumulate

import numpy

from cuptiprof.analysis.means import MOST_BATCHES, Mean, margin_of
from cuptiprof.analysis.owners import Part
from cuptiprof.analysis.program.gaps import busy_times, main_lane
from cuptiprof.analysis.program.kinds import split_by
from cuptiprof.analysis.program.lanes import Lane, lanes
from cuptiprof.analysis.program.summary import parts_of, row_of
from cuptiprof.analysis.range_view import SPAN
from cuptiprof.analysis.sum_by_kernel import LAUNCHES
from cuptiprof.result import Result, Value
from cuptiprof.result.tables import Numbers

_BYTES = {"dram.read_bytes": "dram_read_bytes", "dram.write_bytes": "dram_write_bytes"}


class StepMeans:
    """Sums launches up for one steady step of these lanes, or without `per_step` for the whole run as one step."""

    def __init__(self, result: Result, *, per_step: bool, lane: Lane | None = None) -> None:
        assert result.events
        self._result, self._events = result, result.events
        chosen = [lane] if lane else lanes(result.events)
        self._places = numpy.concatenate([each.steady_places if per_step else each.places for each in chosen])
        loops = [(each, each.steps) for each in chosen if per_step and each.steps]
        self._step = numpy.zeros(len(result.events.activity), numpy.int64)  # of each launch, counted over all lanes
        counts = [len(steps.starts) for _, steps in loops] or [1]
        for (each, steps), first in zip(loops, accumulate(counts, initial=0), strict=False):
            self._step[each.places] = first + numpy.searchsorted(steps.starts, each.launches["start_ns"], "right") - 1
        # Ranks wait for each other, so their steps share the batches.
        batches = numpy.concatenate([numpy.arange(count) * min(MOST_BATCHES, *counts) // count for count in counts])
        self._count, self._batches = sum(counts), split_by(numpy.arange(len(batches)), batches)

    def parts(self) -> list[Part]:
        return parts_of(self._events, self._places)

    def values(self, parts: list[Numbers]) -> dict[str, Value]:
        """Returns the time, the count and the DRAM bytes of those launches."""
        launches = numpy.concatenate(parts)
        steps, durations = self._step[launches], self._events.activity["duration_ns"][launches]
        time = self.mean(numpy.bincount(steps, durations, self._count).astype(numpy.int64), "nanosecond")
        count = self.mean(numpy.bincount(steps, minlength=self._count))
        found = {SPAN: time, LAUNCHES: count if isinstance(count, Mean) else Mean(count.samples)}
        # Bytes are rates times durations, so they vary from step to step as the time does.
        spread = time.margin / time.median if isinstance(time, Mean) and time.median else 0
        row = row_of(self._result, launches)
        for metric, field in _BYTES.items():
            amount, error = row[field], row.uncertainty.get(field, 0)
            margin = math.hypot(error, spread * (amount or 0)) / self._count
            found[metric] = Mean((amount and amount / self._count,), "byte", "estimate", margin=margin)
        return found

    def mean(self, amounts: Numbers, unit: str = "") -> Value:
        """Takes an amount for each step. With too few steps to show their spread, it returns a plain value."""
        mean, batches = int(amounts.sum()) / self._count, [amounts[steps] for steps in self._batches]
        if (margin := margin_of([float(each.mean()) for each in batches])) is None:
            return Value((mean,), unit)
        return Mean((mean,), unit, margin=margin, usual=tuple(float(numpy.median(each)) for each in batches))


def step_values(result: Result) -> dict[str, Value]:
    """Returns the figures of `result.step`, and its DRAM bytes."""
    lane = result.events and main_lane(result.events)
    assert lane and lane.steps
    steps, means = lane.steps, StepMeans(result, per_step=True, lane=lane)
    whole, (kernels, busy) = steps.ends - steps.starts, busy_times(lane, steps)
    times = {SPAN: whole, "kernels": kernels, "copies": busy - kernels, "gaps": whole - busy}
    others = {name: value for name, value in means.values([lane.steady_places]).items() if name != SPAN}
    return {name: means.mean(each, "nanosecond") for name, each in times.items()} | others
