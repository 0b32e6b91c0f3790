"""Arithmetic on samples, repeat by repeat. A missing value stays missing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from cuptiprof.result import Samples

Column = Sequence[float | None]


def combine(function: Callable[..., float | None], *columns: Column) -> Column:
    return [None if None in values else function(*values) for values in zip(*columns, strict=False)]


def minus(left: Column, right: Column) -> Column:
    return combine(operator.sub, left, right)


def total(*columns: Column) -> Column:
    return combine(lambda *values: sum(values), *columns)


def only(column: Column, keep: Sequence[bool]) -> Column:
    return [value if kept else None for value, kept in zip(column, keep, strict=False)]


def median(column: Column) -> float | None:
    return Samples(tuple(column)).median


def median_change(new: Column, old: Column) -> float | None:
    return minus([median(new)], [median(old)])[0]
