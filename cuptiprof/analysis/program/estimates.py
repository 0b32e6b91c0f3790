"""Scales the sampled launches' counters to all launches, with an uncertainty for each amount.

A launch that was sampled whole, and about as clearly as any of its kind, keeps its own counts. Any other gets the rates
of the nearest pool of sampled launches: those with its neighbours, in its scope if it can; else those of its kernel and
shape; else those of its name.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy

from cuptiprof.analysis.program.kinds import by_neighbours, numbered
from cuptiprof.result.events import Events
from cuptiprof.result.tables import AMOUNTS, ERRORS, MOST_BESIDE, Flags, Numbers, Reals, as_matrix

_CLEAR = 0.02  # the blur up to which one launch is as good as another
_BIAS = 0.5  # times its blur: the share of a launch's error that does not average out
_UNEVEN = 0.2  # how far the part of a launch that was not sampled may differ from the rest
_UNKNOWN_SPREAD = (0.05, 0.1, 0.2, 0.5)  # that is allowed for in a pool of each level which has a single launch


class Amounts(NamedTuple):
    """What some launches did in all. Each mapping lacks what the chip cannot sample."""

    time_ns: float  # that the amounts are over. A launch that was slowed has its usual time in it
    values: dict[str, float]
    errors: dict[str, float]
    sampled: int  # of the launches
    covered: int  # how many of them have amounts
    covered_ns: int  # the time of those
    beside_ns: int  # and of those that ran beside other kernels


class _Pools(NamedTuple):
    """For each pool and amount: its rate, and how far that may be off by chance and by bias."""

    rates: Reals
    chance: Reals
    bias: Reals
    mean_ns: Reals  # of its launches


class Estimates:
    """The counters of every launch that has any."""

    def __init__(self, events: Events, steady: Numbers) -> None:
        """`steady` are the rows in steady steps. One that warms up may find the cache in another state."""
        rows = self._rows = events.activity
        self._is_beside = rows["beside_ns"] > MOST_BESIDE * rows["duration_ns"]
        known = numpy.flatnonzero((rows["counts"] > 0) & ~self._is_beside)
        known = known[events.counts["sampled_ns"][rows["counts"][known] - 1] > 0]
        counts = events.counts[rows["counts"][known] - 1]
        self._is_sampled = numpy.zeros(len(rows), bool)
        self._is_sampled[known] = True
        self._times, self._durations = counts["sampled_ns"].astype(float), rows["duration_ns"][known].astype(float)
        self._values, self._errors = as_matrix(counts, AMOUNTS), as_matrix(counts, ERRORS)
        self._interval = numpy.log2(1 + counts["interval_ns"]).round().astype(int)
        self._blur = counts["blurred_ns"] / self._times
        self._unseen = _UNEVEN * numpy.maximum(1 - self._times / numpy.maximum(self._durations, 1), 0)

        self._pool = numpy.full(len(rows), -1)
        placed, is_steady = by_neighbours(rows), numpy.bincount(steady, minlength=len(rows))
        levels = [numbered(placed, rows["scope"], is_steady), placed, numbered(rows["kernel"]), events.name_numbers]
        is_clear = self._are_among_the_clearest(levels[0][known])
        self._pool[known[is_clear]] = numpy.flatnonzero(is_clear)
        pools = [self._pooled(numpy.arange(len(known)), spread=0, is_exact=True)]
        for level, (kinds, spread) in enumerate(zip(levels, _UNKNOWN_SPREAD, strict=True)):
            present, members = numpy.unique(kinds[known], return_inverse=True)
            takes = (self._pool < 0) & numpy.isin(kinds, present)
            self._pool[takes] = sum(len(each.rates) for each in pools) + numpy.searchsorted(present, kinds[takes])
            pools.append(self._pooled(members, spread=spread, is_exact=not level))
        self._pools = _Pools(*map(numpy.concatenate, zip(*pools, strict=True)))

    def _usual_blur(self, kinds: Numbers) -> Reals:
        """Returns the mean for each sampled launch's kind and interval.

        Going by a launch's own would favour some phases of the interval, and their errors would not cancel.
        """
        alike = numbered(kinds, self._interval)
        return numpy.asarray(numpy.bincount(alike, self._blur) / numpy.bincount(alike), float)[alike]

    def _are_among_the_clearest(self, kinds: Numbers) -> Flags:
        blur, least = self._usual_blur(kinds), numpy.ones(kinds.max(initial=0) + 1)
        numpy.minimum.at(least, kinds, blur)
        return numpy.asarray((self._unseen <= _CLEAR / 10) & (blur <= 2 * least[kinds] + _CLEAR), bool)

    def _pooled(self, members: Numbers, *, spread: float, is_exact: bool) -> _Pools:
        """Pools the sampled launches. The clearest count most. The spread of unlike ones does not average out."""
        count = int(members.max(initial=-1)) + 1
        weights = 1 / (_CLEAR**2 + self._usual_blur(members) ** 2 + self._unseen**2)

        def summed(matrix: Reals) -> Reals:
            return numpy.stack([numpy.bincount(members, column, count) for column in matrix.T], axis=1)

        parts = (weights * self._times / numpy.bincount(members, weights * self._times, count)[members])[:, None]
        own_rates, own_errors = (each / self._times[:, None] for each in (self._values, self._errors))
        rates, alone = summed(parts * own_rates), summed(parts**2)  # the second is 1 for a pool of one
        scatter = summed(parts * (own_rates - rates[members]) ** 2) + alone**2 * (spread * rates) ** 2
        chance = summed((parts * own_errors) ** 2) + scatter * (alone if is_exact else 1)
        bias = summed(parts * (own_errors * _BIAS * self._blur[:, None] + own_rates * self._unseen[:, None] * parts))
        return _Pools(rates, numpy.sqrt(chance), bias, summed(parts * self._durations[:, None])[:, 0])

    def of(self, launches: Numbers) -> Amounts:
        """Returns the amounts of those rows of the activity.

        A launch that ran beside others, or was held, is taken to have done what is usual, which is wholly uncertain.
        """
        durations, is_beside, has_pool = (
            self._rows["duration_ns"][launches],
            self._is_beside[launches],
            self._pool[launches] >= 0,
        )
        used, places = numpy.unique(self._pool[launches][has_pool], return_inverse=True)
        pools = _Pools(*(each[used] for each in self._pools))
        is_slowed = is_beside | (self._rows["held"][launches] > 0)
        assumed = numpy.bincount(places, is_slowed[has_pool], len(used)) * pools.mean_ns
        times = numpy.bincount(places, (durations * ~is_slowed)[has_pool], len(used)) + assumed
        values = times @ pools.rates
        errors = numpy.sqrt(times**2 @ pools.chance**2) + times @ pools.bias + assumed @ pools.rates
        known = [(name, at) for at, name in enumerate(AMOUNTS) if times.any() and not numpy.isnan(values[at])]
        return Amounts(
            time_ns=float(times.sum()),
            values={name: float(values[at]) for name, at in known},
            errors={name: float(errors[at]) for name, at in known},
            sampled=int(self._is_sampled[launches].sum()),
            covered=int(has_pool.sum()),
            covered_ns=int(durations[has_pool].sum()),
            beside_ns=int(durations[is_beside].sum()),
        )
