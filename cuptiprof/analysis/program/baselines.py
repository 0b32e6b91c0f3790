"""What each kernel or copy takes when it runs alone, from those like it that did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from cuptiprof.analysis.program.company import Company
from cuptiprof.analysis.program.kinds import numbered
from cuptiprof.result.tables import Numbers, Reals

_UNKNOWN_SPREAD = 0.05  # of a value that was seen once
_QUARTILES_A_DEVIATION = 1.35


class Baseline(NamedTuple):
    """For each piece of work, the median of those like it and how far that may be off. NaN where none ran alone."""

    values: Reals
    errors: Reals

    def at(self, places: Numbers) -> Baseline:
        return Baseline(self.values[places], self.errors[places])


def baseline(company: Company, sortings: Sequence[Numbers], values: Reals) -> Baseline:
    """`sortings` are its `likenesses`, and `values` has NaN for work whose value is not known."""
    found = Baseline(*numpy.full((2, len(values)), numpy.nan))
    known = numpy.flatnonzero(company.is_alone & ~numpy.isnan(values))
    for kinds in sortings:
        present, counts = numpy.unique(kinds[known], return_counts=True)
        ordered, firsts = values[known][numpy.lexsort((values[known], kinds[known]))], numpy.cumsum(counts) - counts
        takes = numpy.isnan(found.values) & numpy.isin(kinds, present)
        if not takes.any():
            continue
        low, median, high = (
            numpy.interp(firsts + share * (counts - 1), numpy.arange(len(ordered)), ordered)
            for share in (0.25, 0.5, 0.75)
        )
        errors = numpy.hypot((high - low) / _QUARTILES_A_DEVIATION, _UNKNOWN_SPREAD * median / counts)
        pools = numpy.searchsorted(present, kinds[takes])
        found.values[takes], found.errors[takes] = median[pools], errors[pools]
    return found


def likenesses(company: Company) -> list[Numbers]:
    """Returns ways to sort the work into kinds, the strictest first.

    One kernel of one shape can have problems of many sizes, so in a loop it must also have a like place on its stream.
    """
    kernels, transfers = company.lane.launches["kernel"].astype(numpy.int64), company.transfers
    order = numpy.argsort(company.streams[company.is_launch], kind="stable")
    follows = numpy.flatnonzero(numpy.diff(company.streams[order]) == 0)
    before, after = numpy.zeros((2, len(kernels)), numpy.int64)
    before[order[follows + 1]], after[order[follows]] = kernels[order[follows]] + 1, kernels[order[follows + 1]] + 1
    places: list[tuple[Numbers, ...]] = [(before, after), (before,), (after,)]
    if not company.lane.steps:
        places.append(())
    of_transfers = len(kernels) + numbered(transfers["label"], numpy.unique(transfers["bytes"], return_inverse=True)[1])
    return [numpy.concatenate([numbered(kernels, *place), of_transfers]) for place in places]
