"""Finds the launches that cuptiprof itself held up, so that their time is not taken for the program's.

Setting the sampler up takes the GPU away from the program for a time slice. A long kernel is stopped in its midst.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy

from cuptiprof.analysis.cover import Cover
from cuptiprof.analysis.program.kinds import by_neighbours
from cuptiprof.events.log import SetUp
from cuptiprof.result.tables import Numbers, Rows, ends

_LEAST_HOLD_NS = 1_000_000
_MOST_HELD = 4  # launches, by one set-up. If more look so, the program itself has changed


def mark_held(activity: Rows, gpus: Sequence[str], set_ups: Sequence[SetUp]) -> None:
    """`gpus` has the UUID of each origin's GPU."""
    for origin, gpu in enumerate(gpus):
        places = numpy.flatnonzero(activity["origin"] == origin)
        spans = [(each.start_ns, each.end_ns) for each in set_ups if each.gpu == gpu]
        if spans and len(places):
            activity["held"][places[_held(activity[places], Cover(*numpy.array(spans).T))]] = 1


def _held(rows: Rows, set_ups: Cover) -> Numbers:
    """Returns the launches that ran during a set-up, and took far longer than any of their kind at other times."""
    durations, is_during = rows["duration_ns"], set_ups.within(rows["start_ns"], ends(rows)) > 0
    found = numpy.flatnonzero(is_during & (durations > _LEAST_HOLD_NS))
    if not len(found):
        return found
    kinds, longest = by_neighbours(rows), numpy.zeros(len(rows), numpy.int64)
    numpy.maximum.at(longest, kinds[~is_during], durations[~is_during])
    usual = longest[kinds[found]]
    found = found[(usual > 0) & (durations[found] > usual + _LEAST_HOLD_NS)]
    set_up = numpy.searchsorted(set_ups.starts, ends(rows)[found])
    held: Numbers = found[numpy.bincount(set_up)[set_up] <= _MOST_HELD]
    return held
