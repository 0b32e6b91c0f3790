"""The time between kernels that ran at the program's own pace."""

from __future__ import annotations

import numpy
from numpy.typing import ArrayLike

from cuptiprof.result.tables import Numbers


def idle_and_busy(starts: ArrayLike, ends: ArrayLike, devices: ArrayLike) -> tuple[Numbers, Numbers]:
    """Returns for each kernel the idle time just before it, and its own time less what earlier kernels overlap.

    Over all of a GPU's kernels, the two add up to the time from the first start to the last end.
    """
    start, end, device = (numpy.asarray(each, numpy.int64) for each in (starts, ends, devices))
    reached = start.copy()  # the latest end of the kernels that started earlier on the same GPU
    for each in numpy.unique(device):
        own = numpy.flatnonzero(device == each)
        own = own[numpy.argsort(start[own], kind="stable")]
        reached[own[1:]] = numpy.maximum.accumulate(end[own])[:-1]
    return numpy.maximum(start - reached, 0), numpy.maximum(end - numpy.maximum(start, reached), 0)
