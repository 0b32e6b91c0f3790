"""Shares each sample of a GPU's counters among the kernels and copies that ran in it.

Each gets a part in proportion to its time in the sample and the rate of its kind. The rates start equal, and are then
worked out from the shares again and again, as in Richardson and Lucy's deconvolution.

A kernel fills the GPU and drains it, so its head and the two parts of its tail have rates of their own. Its body works
in waves, and may read nothing for its last 10 us. So the body has phases too, near the ends that share samples.
"""

from __future__ import annotations

from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from cuptiprof.analysis.cover import one_after_another, overlapping
from cuptiprof.analysis.program.alignment import Samples
from cuptiprof.analysis.program.kinds import numbered
from cuptiprof.result.tables import AMOUNTS, COUNTS, ERRORS, Flags, Numbers, Reals, Rows, set_matrix

_LEAST_ROUNDS, _MOST_ROUNDS, _PIECE_ROUNDS = 20, 80, 2_500_000  # the last keeps them to half a second in all
_HASTE = 1.9  # to whose power each round's correction is raised. From 2 on, the rates could swing for ever
_CALM_ROUNDS = 4  # the last ones, with no haste
_EDGE_NS = 4000  # of a kernel's head and of its tail, at most
_DRAINED_NS = 2000  # the last of a tail that long, in which it does far less
_BODY_CUTS_NS = (10_000, 20_000)  # from each end of a launch
_PULL_NS = 1000  # at the whole body's rate, that each of its phases is given. One that is hardly seen would fit noise
_HEAD, _BODY, _TAIL, _DRAINED = range(4)
_PARTS = numpy.array([_HEAD, *[_BODY] * (2 * len(_BODY_CUTS_NS) + 1), _TAIL, _DRAINED])  # of each phase
_PHASE_RATES = numpy.where(_PARTS == _DRAINED, 0.5, 1)  # at first. They stay so where the samples cannot tell
_CYCLES = AMOUNTS.index("cycles")
_ON_SM_CLOCK = numpy.array([name.endswith("_ns") and not name.startswith("l2") for name in AMOUNTS])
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
    own_span = one_after_another(work.starts, work.ends, work.lanes)[whole.work], work.ends[whole.work]
    own_time = _overlap(*own_span, samples, whole.sample)
    is_copy, totals = work.is_host_copy[whole.work], numpy.nan_to_num(samples.amounts)[whole.sample]
    intervals = (samples.ends - samples.starts)[whole.sample]
    totals[:, _ON_SM_CLOCK] *= (totals[:, _CYCLES] / intervals)[:, None]  # as cycles, since the clock dips under load

    piece, phase, times = _by_phase(*own_span, samples, whole.sample)
    numbers = len(_PARTS) * work.kinds[whole.work[piece]] + phase
    shares = numpy.zeros_like(totals)
    first_rates = numpy.where(is_copy[piece, None], _HOST_COPY_RATE * _OF_MEMORY, _PHASE_RATES[phase, None])
    numpy.add.at(shares, piece, _shares(whole.sample[piece], times, numbers, first_rates, totals[piece]))

    weight = own_time * numpy.where(is_copy, _HOST_COPY_RATE, 1)
    fraction = _ratio(weight, numpy.bincount(whole.sample, weight)[whole.sample])
    errors = totals * (fraction * (1 - fraction))[:, None]  # none for a sample of its own, and most for half of one
    shares[:, _CYCLES], errors[:, _CYCLES] = totals[:, _CYCLES] * whole.time / intervals, 0  # all have one clock

    missing = numpy.where(numpy.isnan(samples.amounts).any(axis=0), numpy.nan, 0)
    counts["sampled_ns"] = numpy.add.reduceat(whole.time, firsts)
    counts["interval_ns"] = intervals[firsts]
    counts["blurred_ns"] = numpy.add.reduceat(own_time * (1 - fraction), firsts)
    cycle_ns = _ratio(counts["sampled_ns"], numpy.add.reduceat(shares[:, _CYCLES], firsts))
    units = numpy.where(_ON_SM_CLOCK, cycle_ns[:, None], 1)
    set_matrix(counts, AMOUNTS, numpy.add.reduceat(shares, firsts) * units + missing)
    set_matrix(counts, ERRORS, numpy.add.reduceat(errors, firsts) * units + missing)
    return sampled, counts


def _by_phase(starts: Numbers, ends: Numbers, samples: Samples, sample: Numbers) -> tuple[Numbers, Numbers, Reals]:
    """Cuts up each launch's time in its sample. Returns each bit's launch, phase and time."""
    lengths = ends - starts
    cuts = [numpy.minimum(lengths // 3, _EDGE_NS)]  # from each end
    for cut in _BODY_CUTS_NS:
        cuts.append(numpy.where(lengths >= 2 * cut, cut, cuts[-1]))
    drained = numpy.where(cuts[0] < _EDGE_NS, 0, _DRAINED_NS)
    edges = chain([starts], (starts + cut for cut in cuts), (ends - cut for cut in (*cuts[::-1], drained)), [ends])
    times = numpy.stack([_overlap(*each, samples, sample) for each in pairwise(edges)], axis=1)
    launch, phase = numpy.nonzero(times)
    return launch, phase, times[launch, phase]


def _pieces(starts: Numbers, ends: Numbers, samples: Samples) -> _Pieces:
    work, sample = overlapping(starts, ends, samples.starts, samples.ends)
    return _Pieces(work, sample, _overlap(starts[work], ends[work], samples, sample))


def _overlap(starts: Numbers, ends: Numbers, samples: Samples, sample: Numbers) -> Reals:
    both = numpy.minimum(ends, samples.ends[sample]) - numpy.maximum(starts, samples.starts[sample])
    return numpy.asarray(both.clip(0), float)


def _shares(samples: Numbers, times: Reals, phases: Numbers, first_rates: Reals, totals: Reals) -> Reals:
    """Returns each piece's part of each amount in its sample. Only samples with several pieces take any rounds.

    `phases` number each kind's phases in turn.
    """
    present, examples, phases = numpy.unique(phases, return_index=True, return_inverse=True)
    parts = numbered(present // len(_PARTS), _PARTS[present % len(_PARTS)])
    is_shared = numpy.bincount(samples)[samples] > 1
    phase_times = numpy.bincount(phases, times)
    part_times = numpy.bincount(parts, phase_times)
    sample = numpy.unique(samples[is_shared], return_inverse=True)[1]
    phase, time = phases[is_shared], times[is_shared]
    rounds = min(max(_PIECE_ROUNDS // (len(time) + 1), _LEAST_ROUNDS), _MOST_ROUNDS)
    shares = totals.copy()
    for column in range(len(AMOUNTS)):
        unshared, total = numpy.bincount(phases, totals[:, column] * ~is_shared), totals[is_shared, column]
        rates = first_rates[examples, column]
        for number in range(rounds if total.any() and column != _CYCLES else 1):
            weight = time * rates[phase]
            share = _ratio(total * weight, numpy.bincount(sample, weight)[sample])
            amounts = unshared + numpy.bincount(phase, share, len(rates))
            part_rates = _ratio(numpy.bincount(parts, amounts), part_times)[parts]
            found = (amounts + _PULL_NS * part_rates) / (phase_times + _PULL_NS)
            rates = rates * _ratio(found, rates) ** _HASTE if 0 < number < rounds - _CALM_ROUNDS else found
        shares[is_shared, column] = share
    return shares


def _ratio(over: NDArray[Any], under: NDArray[Any]) -> Reals:
    ratios = numpy.zeros(len(over))
    numpy.divide(over, under, out=ratios, where=under > 0)
    return ratios
