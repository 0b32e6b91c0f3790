"""A figure that knows how far off it may be, so that it needs no repeats to be compared."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.result import Value

FEWEST_SAMPLES, MOST_BATCHES = 3, 10  # the first, that say anything about noise
_STUDENT = {3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571, 7: 2.447, 8: 2.365, 9: 2.306, 10: 2.262}  # 95%, by samples


@dataclass(frozen=True)
class Mean(Value):
    """A mean over steps, a sampled amount or an exact count. It is the only sample, and is known to within `margin`."""

    margin: float = 0
    usual: tuple[float, ...] = ()  # the median step of each batch, which a stall does not move


def margin_of(batches: Sequence[float]) -> float | None:
    """Returns half the 95% interval of their mean, or None if they are too few."""
    if len(batches) < FEWEST_SAMPLES:
        return None
    return _STUDENT[len(batches)] * statistics.stdev(batches) / math.sqrt(len(batches))
