"""Sorts launches into kinds that are likely to do the same work."""

from __future__ import annotations

from typing import Any

import numpy
from numpy.typing import NDArray

from cuptiprof.result.tables import Numbers, Rows


def numbered(*columns: NDArray[Any]) -> Numbers:
    """Returns a number for each row, from 0, that is the same for rows which agree in all the columns."""
    numbers = numpy.zeros(len(columns[0]), numpy.int64)
    for column in columns:
        numbers = numpy.unique(numbers * (int(column.max(initial=0)) + 1) + column, return_inverse=True)[1]
    return numbers


def split_by(places: Numbers, numbers: Numbers) -> list[Numbers]:
    """Returns the places that have each number, in their order."""
    order = numpy.argsort(numbers, kind="stable")
    return numpy.split(places[order], numpy.flatnonzero(numpy.diff(numbers[order])) + 1)


def by_neighbours(activity: Rows) -> Numbers:
    """Numbers launches by their kernel and those before and after it.

    One kernel of one shape can do unlike work, or find its data in L2 at one place in a step and not at another.
    """
    kernels = activity["kernel"].astype(numpy.int64)
    return numbered(kernels, numpy.roll(kernels, 1), numpy.roll(kernels, -1))
