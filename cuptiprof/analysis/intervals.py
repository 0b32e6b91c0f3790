"""Arithmetic on spans of time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

Span = tuple[int, int]


def busy_time(spans: Sequence[Span]) -> int:
    """The time in which at least one span runs."""
    total, reached = 0, None
    for start, end in sorted(spans):
        if reached is None or end > reached:
            total += end - (start if reached is None else max(start, reached))
            reached = end
    return total


def shared_time(first: Sequence[Span], second: Sequence[Span]) -> int:
    """The time in which a span of each runs."""
    return busy_time(first) + busy_time(second) - busy_time([*first, *second])


def shared_times(first: Sequence[Span], second: Sequence[Span]) -> list[int]:
    """The same for each span of the first."""
    ordered = sorted(second)
    reached = list(accumulate((end for _, end in ordered), max))
    near = (ordered[bisect_right(reached, start) : bisect_right(ordered, (end, end))] for start, end in first)
    return [shared_time([span], others) for span, others in zip(first, near, strict=True)]
