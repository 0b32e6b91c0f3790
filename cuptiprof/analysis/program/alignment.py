"""Puts a window of samples on the trace's clock, and sees whether the trace explains all that it shows."""

from __future__ import annotations

from typing import NamedTuple

import numpy

from cuptiprof.analysis.cover import Cover
from cuptiprof.result.tables import Numbers, Reals

_SHIFTS_NS = numpy.array(sorted({sign * round(250 * 1.2**step) for step in range(40) for sign in (-1, 0, 1)}, key=abs))
_NEARBY = numpy.linspace(0.8, 1.2, 81)  # times the best of those
_AS_GOOD = 1.2  # as the best shift. The least such is taken, since gaps that repeat would fit at many
_NEGLIGIBLE = 0.0005  # of the time in which SMs were active
_MOST_UNEXPLAINED = 0.05  # of the same
_SLACK_NS = 3000  # around each launch, for that
_MORE_DISPATCHES, _SPARE_DISPATCHES = 1.5, 8  # than launches: the driver has kernels of its own


class Samples(NamedTuple):
    """Samples of one GPU, in order. `amounts` has a column for each of `AMOUNTS`, with NaN where it was not sampled."""

    starts: Numbers
    ends: Numbers
    amounts: Reals


def best_shift(samples: Samples, active_ns: Reals, busy: Cover) -> int:
    """Returns what to add to the samples' times, so that SMs are active only while the trace has work."""

    def unexplained(shift: int) -> float:
        return float(numpy.maximum(active_ns - busy.within(samples.starts + shift, samples.ends + shift), 0).sum())

    negligible = _NEGLIGIBLE * active_ns.sum()
    if unexplained(0) <= negligible:
        return 0

    def best_of(shifts: Numbers) -> int:
        misfits = numpy.array([unexplained(shift) for shift in shifts])
        return int(shifts[numpy.argmax(misfits <= _AS_GOOD * misfits.min() + negligible)])

    return best_of((best_of(_SHIFTS_NS) * _NEARBY).astype(int))


def has_other_work(samples: Samples, active_ns: Reals, busy: Cover, dispatches: float, launches: int) -> bool:
    """Whether the GPU ran what the trace does not have: in its gaps, or in time slices in the midst of its kernels."""
    in_gaps = active_ns[busy.within(samples.starts - _SLACK_NS, samples.ends + _SLACK_NS) == 0].sum()
    is_in_gaps = in_gaps > _MOST_UNEXPLAINED * active_ns.sum() + _SLACK_NS
    return bool(is_in_gaps or dispatches > _MORE_DISPATCHES * launches + _SPARE_DISPATCHES)
