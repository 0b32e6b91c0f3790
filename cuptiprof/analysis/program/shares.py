"""Shares each sample of a GPU's counters among the kernels and copies that ran in it.

Each gets a part in proportion to its time in the sample and the rate of its kind. The rates start equal, and are then
worked out from the shares again and again.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from cuptiprof.analysis.cover import one_after_another
from cuptiprof.analysis.program.alignment import Samples
from cuptiprof.result.tables import AMOUNTS, COUNTS, ERRORS, Flags, Numbers, Reals, Rows, set_matrix

_ROUNDS = 30
_CYCLES = AMOUNTS.index("cycles")
_OF_MEMORY = numpy.array([name.startswith(("dram", "l2")) for name in AMOUNTS])
_HOST_COPY_RATE = 0.02  # against a kernel's, at first: PCIe's peak against DRAM's


class Work(NamedTuple):
    """All that ran on one GPU. Work of one kind is taken to go at one rate, and work in one lane in turn."""

    starts: Numbers
    ends: Numbers
    kinds: Numbers
    lanes: Numbers
    is_host_copy: Flags  # which uses no SM


class _Pieces(NamedTuple):
    """The time that some work has in some sample, for each pair that has any. They go by work."""

    work: Numbers
    sample: Numbers
    time: Reals


def share_out(work: Work, samples: Samples) -> tuple[Numbers, Rows]:
    """Returns the places of the work that was sampled, and a row of `COUNTS` for each."""
    whole = _pieces(work.starts, work.ends, samples)
    sampled, firsts = numpy.unique(whole.work, return_index=True)
    counts = numpy.zeros(len(sampled), COUNTS)
    if not len(sampled):
        return sampled, counts
    own_starts = one_after_another(work.starts, work.ends, work.lanes)
    pieces = whole._replace(time=_overlap(own_starts, work.ends, samples, whole.work, whole.sample))
    is_copy = work.is_host_copy[pieces.work]
    totals = numpy.nan_to_num(samples.amounts)[pieces.sample]

    weight = pieces.time * numpy.where(is_copy, _HOST_COPY_RATE, 1)
    fraction = _ratio(weight, numpy.bincount(pieces.sample, weight)[pieces.sample])
    shares = _shares(pieces, work.kinds[pieces.work], is_copy, totals)
    errors = totals * (fraction * (1 - fraction))[:, None]  # none for a sample of its own, and most for half of one
    of_sample = whole.time / (samples.ends - samples.starts)[pieces.sample]
    shares[:, _CYCLES], errors[:, _CYCLES] = totals[:, _CYCLES] * of_sample, 0  # the clock is the same for all

    missing = numpy.where(numpy.isnan(samples.amounts).any(axis=0), numpy.nan, 0)
    counts["sampled_ns"] = numpy.add.reduceat(whole.time, firsts)
    counts["blurred_ns"] = numpy.add.reduceat(pieces.time * (1 - fraction), firsts)
    set_matrix(counts, AMOUNTS, numpy.add.reduceat(shares, firsts) + missing)
    set_matrix(counts, ERRORS, numpy.add.reduceat(errors, firsts) + missing)
    return sampled, counts


def _pieces(starts: Numbers, ends: Numbers, samples: Samples) -> _Pieces:
    first = numpy.searchsorted(samples.ends, starts, "right")
    count = numpy.maximum(numpy.searchsorted(samples.starts, ends, "left") - first, 0)
    work = numpy.repeat(numpy.arange(len(starts)), count)
    sample = numpy.arange(len(work)) - numpy.repeat(numpy.cumsum(count) - count - first, count)
    return _Pieces(work, sample, _overlap(starts, ends, samples, work, sample))


def _overlap(starts: Numbers, ends: Numbers, samples: Samples, work: Numbers, sample: Numbers) -> Reals:
    both = numpy.minimum(ends[work], samples.ends[sample]) - numpy.maximum(starts[work], samples.starts[sample])
    return numpy.asarray(both.clip(0), float)


def _shares(pieces: _Pieces, kinds: Numbers, is_host_copy: Flags, totals: Reals) -> Reals:
    """Returns each piece's part of each amount in its sample. Only samples with several pieces take any rounds."""
    kinds = numpy.unique(kinds, return_inverse=True)[1]
    is_shared = numpy.bincount(pieces.sample)[pieces.sample] > 1
    kind_times = numpy.bincount(kinds, pieces.time)
    sample = numpy.unique(pieces.sample[is_shared], return_inverse=True)[1]
    kind, time = kinds[is_shared], pieces.time[is_shared]
    shares = totals.copy()
    for column, is_of_memory in enumerate(_OF_MEMORY):
        unshared = numpy.bincount(kinds, totals[:, column] * ~is_shared)
        total = totals[is_shared, column]
        weight = time * numpy.where(is_host_copy[is_shared], _HOST_COPY_RATE * is_of_memory, 1)
        for _ in range(_ROUNDS if total.any() else 1):
            share = _ratio(total * weight, numpy.bincount(sample, weight)[sample])
            rates = _ratio(unshared + numpy.bincount(kind, share, len(kind_times)), kind_times)
            weight = time * rates[kind]
        shares[is_shared, column] = share
    return shares


def _ratio(over: NDArray[Any], under: NDArray[Any]) -> Reals:
    ratios = numpy.zeros(len(over))
    numpy.divide(over, under, out=ratios, where=under > 0)
    return ratios
