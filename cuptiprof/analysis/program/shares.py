"""Shares each sample of a GPU's counters among the kernels and copies that ran in it.

Each gets a part in proportion to its time in the sample and the rate of its kind. The rates start equal, but for a
kernel's very end. They are then worked out from the shares again and again, as in Richardson and Lucy's deconvolution.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from cuptiprof.analysis.cover import one_after_another, overlapping
from cuptiprof.analysis.program.alignment import Samples
from cuptiprof.result.tables import AMOUNTS, COUNTS, ERRORS, Flags, Numbers, Reals, Rows, set_matrix

_LEAST_ROUNDS, _MOST_ROUNDS, _PIECE_ROUNDS = 20, 80, 2_500_000  # the last keeps them to half a second in all
_HASTE = 1.9  # to whose power each round's correction is raised. From 2 on, the rates could swing for ever
_CALM_ROUNDS = 4  # the last ones, with no haste
_EDGE_NS = 4000  # of a kernel's beginning and of its end, at most
_DRAINED_NS = 2000  # the last of an end that long, in which it does far less
_PHASE_RATES = numpy.array([1, 1, 1, 0.5])  # at first. They stay so where the samples cannot tell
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
    own_time = _overlap(own_starts, work.ends, samples, whole.work, whole.sample)
    is_copy, totals = work.is_host_copy[whole.work], numpy.nan_to_num(samples.amounts)[whole.sample]

    # A kernel fills the GPU and drains it, so its beginning and the two parts of its end have rates of their own.
    edge = numpy.minimum((work.ends - own_starts) // 3, _EDGE_NS)
    cuts = (
        own_starts,
        own_starts + edge,
        work.ends - edge,
        work.ends - numpy.where(edge < _EDGE_NS, 0, _DRAINED_NS),
        work.ends,
    )
    times = numpy.stack([_overlap(*part, samples, whole.work, whole.sample) for part in pairwise(cuts)], axis=1)
    piece, phase = numpy.nonzero(times)
    kinds = len(cuts) * work.kinds[whole.work[piece]] + phase
    shares = numpy.zeros_like(totals)
    first_rates = numpy.where(is_copy[piece, None], _HOST_COPY_RATE * _OF_MEMORY, _PHASE_RATES[phase, None])
    numpy.add.at(shares, piece, _shares(whole.sample[piece], times[piece, phase], kinds, first_rates, totals[piece]))

    weight = own_time * numpy.where(is_copy, _HOST_COPY_RATE, 1)
    fraction = _ratio(weight, numpy.bincount(whole.sample, weight)[whole.sample])
    errors = totals * (fraction * (1 - fraction))[:, None]  # none for a sample of its own, and most for half of one
    intervals = (samples.ends - samples.starts)[whole.sample]
    shares[:, _CYCLES], errors[:, _CYCLES] = totals[:, _CYCLES] * whole.time / intervals, 0  # all have one clock

    missing = numpy.where(numpy.isnan(samples.amounts).any(axis=0), numpy.nan, 0)
    counts["sampled_ns"] = numpy.add.reduceat(whole.time, firsts)
    counts["interval_ns"] = intervals[firsts]
    counts["blurred_ns"] = numpy.add.reduceat(own_time * (1 - fraction), firsts)
    set_matrix(counts, AMOUNTS, numpy.add.reduceat(shares, firsts) + missing)
    set_matrix(counts, ERRORS, numpy.add.reduceat(errors, firsts) + missing)
    return sampled, counts


def _pieces(starts: Numbers, ends: Numbers, samples: Samples) -> _Pieces:
    work, sample = overlapping(starts, ends, samples.starts, samples.ends)
    return _Pieces(work, sample, _overlap(starts, ends, samples, work, sample))


def _overlap(starts: Numbers, ends: Numbers, samples: Samples, work: Numbers, sample: Numbers) -> Reals:
    both = numpy.minimum(ends[work], samples.ends[sample]) - numpy.maximum(starts[work], samples.starts[sample])
    return numpy.asarray(both.clip(0), float)


def _shares(samples: Numbers, times: Reals, kinds: Numbers, first_rates: Reals, totals: Reals) -> Reals:
    """Returns each piece's part of each amount in its sample. Only samples with several pieces take any rounds."""
    _, examples, kinds = numpy.unique(kinds, return_index=True, return_inverse=True)
    is_shared = numpy.bincount(samples)[samples] > 1
    kind_times = numpy.bincount(kinds, times)
    sample = numpy.unique(samples[is_shared], return_inverse=True)[1]
    kind, time = kinds[is_shared], times[is_shared]
    rounds = min(max(_PIECE_ROUNDS // (len(time) + 1), _LEAST_ROUNDS), _MOST_ROUNDS)
    shares = totals.copy()
    for column in range(len(AMOUNTS)):
        unshared, total = numpy.bincount(kinds, totals[:, column] * ~is_shared), totals[is_shared, column]
        rates = first_rates[examples, column]
        for number in range(rounds if total.any() and column != _CYCLES else 1):
            weight = time * rates[kind]
            share = _ratio(total * weight, numpy.bincount(sample, weight)[sample])
            found = _ratio(unshared + numpy.bincount(kind, share, len(rates)), kind_times)
            rates = rates * _ratio(found, rates) ** _HASTE if 0 < number < rounds - _CALM_ROUNDS else found
        shares[is_shared, column] = share
    return shares


def _ratio(over: NDArray[Any], under: NDArray[Any]) -> Reals:
    ratios = numpy.zeros(len(over))
    numpy.divide(over, under, out=ratios, where=under > 0)
    return ratios
