"""Tells from a kernel's arguments whether two of its launches had problems of one size.

The grid does not tell, since a persistent kernel has the same one for any problem. Nor do the counters: the hardware
gives a launch's time, and its instructions, in one pass only.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum

_WORD = 8
_LARGEST_SIZE = 1 << 28  # a larger number is taken for a float, or a seed
_LEAST_ADDRESS_PART = 1 << 22  # in the lower half of a word whose upper half is in use
_TOLERANCE = 0.02


class Difference(IntEnum):
    """Where two launches' sizes differ."""

    NONE = 0
    IN_A_STRUCT = 1  # which may mean nothing, since a struct's unused parts have whatever was on the stack
    IN_AN_INTEGER = 2


def difference(first: Sequence[bytes], later: Sequence[bytes], steps_apart: int) -> Difference:
    """Takes each launch's arguments. A number that goes up by one in each step is no size."""
    found = Difference.NONE
    for one, other in zip(first, later, strict=False):
        if (
            one != other
            and len(one) == len(other)
            and not all(_agree(*pair, steps_apart) for pair in _sizes(one, other))
        ):
            is_integer = len(one) in (4, _WORD) and not any(one[4:] + other[4:])
            found = max(found, Difference.IN_AN_INTEGER if is_integer else Difference.IN_A_STRUCT)
    return found


def _agree(one: int, other: int, steps_apart: int) -> bool:
    return abs(other - one) <= _TOLERANCE * one or other - one == steps_apart


def _sizes(one: bytes, other: bytes) -> Iterator[tuple[int, int]]:
    """Yields the 32-bit numbers at each place where both could be sizes."""
    padding = bytes(-len(one) % _WORD)
    for words in zip(struct.iter_unpack("<II", one + padding), struct.iter_unpack("<II", other + padding), strict=True):
        if not any(upper and lower >= _LEAST_ADDRESS_PART for lower, upper in words):
            yield from (pair for pair in zip(*words, strict=True) if max(pair) < _LARGEST_SIZE)
