"""Arithmetic on many spans of time at once."""

from __future__ import annotations

import numpy

from cuptiprof.result.tables import Numbers


class Cover:
    """The time in which at least one of some spans runs."""

    def __init__(self, starts: Numbers, ends: Numbers) -> None:
        order = numpy.argsort(starts, kind="stable")
        starts, reached = starts[order], numpy.maximum.accumulate(ends[order])
        is_first = numpy.ones(len(starts), bool)
        is_first[1:] = starts[1:] > reached[:-1]
        self.starts = numpy.concatenate([[0], starts[is_first]])  # with an empty span before all others
        self.ends = numpy.concatenate([[0], reached[numpy.roll(is_first, -1)]])
        self._earlier = numpy.concatenate([[0], numpy.cumsum(self.ends - self.starts)])

    def within(self, starts: Numbers, ends: Numbers) -> Numbers:
        """Returns how much of it lies in each of these spans."""
        return self._until(ends) - self._until(starts)

    def _until(self, times: Numbers) -> Numbers:
        latest = numpy.maximum(numpy.searchsorted(self.starts, times, "right") - 1, 0)
        starts = self.starts[latest]
        covered: Numbers = self._earlier[latest] + times.clip(starts, self.ends[latest]) - starts
        return covered


def overlapping(starts: Numbers, ends: Numbers, slot_starts: Numbers, slot_ends: Numbers) -> tuple[Numbers, Numbers]:
    """Returns the places of each span and each slot that it reaches into, by span. The slots must follow each other."""
    first = numpy.searchsorted(slot_ends, starts, "right")
    count = numpy.maximum(numpy.searchsorted(slot_starts, ends, "left") - first, 0)
    span = numpy.repeat(numpy.arange(len(starts)), count)
    return span, numpy.arange(len(span)) - numpy.repeat(numpy.cumsum(count) - count - first, count)


def one_after_another(starts: Numbers, ends: Numbers, lanes: Numbers) -> Numbers:
    """Returns starts that come no earlier than the end of what ran before in the same lane.

    A kernel with a programmatic dependency starts early, and then waits for the one before it on its stream.
    """
    order = numpy.lexsort((starts, lanes))
    earlier, later = order[:-1], order[1:]
    waits = (lanes[earlier] == lanes[later]) & (starts[later] < ends[earlier])
    own = starts.copy()
    own[later[waits]] = numpy.minimum(ends[earlier[waits]], ends[later[waits]])
    return own


def beside_others(starts: Numbers, ends: Numbers) -> Numbers:
    """Returns how much of each span another one runs in too."""
    times = numpy.concatenate([ends, starts])
    order = numpy.argsort(times, kind="stable")
    running = numpy.cumsum(numpy.where(order < len(ends), -1, 1))
    crowded = numpy.flatnonzero(running[:-1] > 1)
    return Cover(times[order][crowded], times[order][crowded + 1]).within(starts, ends)
