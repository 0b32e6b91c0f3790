"""What the totals say of a victim's own share where no method can split them."""

from __future__ import annotations

from collections.abc import Iterable

from cuptiprof.analysis.attribution import DRAM, HIT, MISS, Runs
from cuptiprof.analysis.columns import minus, only
from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.result import Range, Samples

Bounds = dict[str, list[float]]  # the least and the greatest value of each metric


def bounds_evidence(runs: Runs, shown_by_tags: Iterable[tuple[float, float]]) -> dict[str, Bounds]:
    """The victim is taken to make as many reads as it does alone. Each bound is the widest of any repeat.

    `bounds` needs nothing more: the victim has no more hits, and no more misses, than both together.
    `bounds_if_apart` also takes neither side to gain hits from the other, as it may through shared data.
    """
    reads = runs.victim[SM_READS].median
    misses = Samples(tuple(only(_misses(runs.control).samples, runs.steady))).max
    hits = runs.control[SM_READ_HITS].max
    if not reads or misses is None or hits is None:
        return {}
    low, high = max(100 * (1 - misses / reads), 0), min(100 * hits / reads, 100)
    for least, most in shown_by_tags:
        low, high = max(low, least), min(high, most)
    proved = _rates(low, high)
    if (dram := runs.control[DRAM].max) is not None:
        proved[DRAM] = [0, dram]

    def within_proof(rate: float) -> float:
        return min(max(rate, proved[HIT][0]), proved[HIT][1])

    beyond_enemys = misses - (_misses(runs.enemy).min or 0)
    least, most = 100 * (1 - beyond_enemys / reads), runs.victim[HIT].max or 0
    if least > most:  # so one of them does gain
        return {"bounds": proved}
    return {"bounds": proved, "bounds_if_apart": _rates(within_proof(least), within_proof(most))}


def _misses(each: Range) -> Samples:
    return Samples(tuple(minus(each[SM_READS].samples, each[SM_READ_HITS].samples)))


def _rates(*hit_rates: float) -> Bounds:
    low, high = sorted(min(max(rate, 0), 100) for rate in hit_rates)
    return {HIT: [low, high], MISS: [100 - high, 100 - low]}
