"""Arithmetic on spans of time."""

from __future__ import annotations

from collections.abc import Sequence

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
