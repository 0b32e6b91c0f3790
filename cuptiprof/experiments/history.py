"""Samples joined into longer ones, so that a run of any length takes bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cuptiprof.cupti.sampling import Sample
from cuptiprof.formulas import is_additive


def can_be_joined(counter: str) -> bool:
    """A count, or a count over the time elapsed. A ratio of two counts has lost its weight."""
    return is_additive(counter) or counter.endswith(("_elapsed", ".per_second"))


def joined(samples: Sequence[Sample]) -> Sample:
    """Counts are added, and the rest are weighted by time."""
    weights = [max(each.end - each.start, 1) for each in samples]

    def value(name: str) -> float:
        values = [each.values[name] for each in samples]
        if is_additive(name):
            return math.fsum(values)
        return math.fsum(each * weight for each, weight in zip(values, weights, strict=True)) / sum(weights)

    return Sample(samples[0].start, samples[-1].end, {name: value(name) for name in samples[0].values})


class History:
    """Holds at most `most` samples, an even number. When it is full, neighbours are joined in pairs."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._state: tuple[list[Sample], int, int] = ([], 1, 0)  # changed in one step, since Ctrl-C can come at any

    @property
    def samples(self) -> list[Sample]:
        return self._state[0]

    @property
    def stride(self) -> int:
        """How many of those added each one holds. The last may hold fewer."""
        return self._state[1]

    def extend(self, added: Sequence[Sample]) -> None:
        kept, stride, count = self._state
        kept = list(kept)
        for sample in added:
            if count == self._most * stride:
                kept, stride = [joined(kept[at : at + 2]) for at in range(0, len(kept), 2)], 2 * stride
            kept.append(joined([kept.pop(), sample]) if count % stride else sample)
            count += 1
        self._state = kept, stride, count
