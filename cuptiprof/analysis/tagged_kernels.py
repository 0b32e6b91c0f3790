"""The own reads of kernels that `run --victim` has tagged inside a program's range."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cuptiprof.analysis.attribution import HIT, MISS, NO_DRAM_BY_TAG, OWN_METRICS, READS, TWINS, figures
from cuptiprof.analysis.columns import combine
from cuptiprof.analysis.contention import VICTIM
from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.result import Grid, Range, Value

METHOD = "victim-window"
PROGRAM = "program"  # the range over all of it
ALONE, CONTENDED, MIXED = COMPANY = "alone", "contended", "mixed"  # the parts of that
OTHERS = "others"  # the grid of a range's other kernels
_READS, _HITS = TWINS[SM_READS], TWINS[SM_READ_HITS]
_REQUESTS, _REQUEST_HITS = (name.replace("_sectors_", "_requests_") for name in (_READS, _HITS))
# Sectors read and sectors hit never fit one pass. Requests do.
EXACT_COUNTERS = (SM_READS, _READS, _HITS)
ONE_PASS_COUNTERS = (SM_READS, _READS, _REQUESTS, _REQUEST_HITS)
_BY_REQUESTS = "an estimate by requests: exact where whole lines are read, and else high. --replay application is exact"
_BY_TURNS = (
    "an estimate by requests, from launches that took turns at the {} parts of its data. --replay application is exact"
)
_UNTAGGED = (
    "none of its reads was tagged: it reads nothing, loads by TMA (as cuBLAS's GEMMs do), reaches its data through "
    "a table of pointers, or has a window of its own"
)
_OTHER_PART = f"{_UNTAGGED}, or reads only another part of its data than was tagged. --replay application tags all"


def with_earlier_parts(counts: Mapping[str, float], earlier: Mapping[str, float]) -> dict[str, float]:
    """Adds what was tagged in the runs for other parts of the victim's data. All else is the same in each."""
    return {name: count + (earlier[name] if name in (_READS, _HITS) else 0) for name, count in counts.items()}


def with_own_reads(each: Range, windowed_share: float | None, turns: int = 1) -> Range:
    """`windowed_share` is the least share of a victim launch's arguments' memory that windows held.

    `turns` is the number of parts of it, if each launch had only one of them tagged.
    """
    victim = next((grid for grid in each.grids if grid.name == VICTIM and len(each.grids) > 1), None)
    tagged = each[_READS].median
    if not victim and not tagged:
        return each
    evidence: dict[str, Any] = {"attribution": METHOD if tagged else None}
    has_other_parts = 0 < (windowed_share or 0) < 1 and _HITS not in each
    untagged = _OTHER_PART if has_other_parts else _UNTAGGED
    if not tagged:
        evidence["rejected"] = {METHOD: untagged}
    elif victim and not each.grid(OTHERS).kernels and (reads := each[SM_READS].median):
        evidence["coverage_pct"] = 100 * turns * tagged / reads
    if windowed_share is not None:
        evidence["windowed_pct"] = 100 * windowed_share
    own = _figures(each, turns) if tagged else {name: Value((), "", "derived", untagged) for name in OWN_METRICS}
    victim = replace(victim or Grid(VICTIM), metrics=own, attribution=evidence["attribution"])
    others = (grid for grid in each.grids if grid.name != VICTIM and grid.duration_ns.values)
    return replace(each, grids=(victim, *others), evidence={**each.evidence, **evidence})


def _figures(each: Range, turns: int) -> dict[str, Value]:
    if _HITS in each:
        return figures(each[_READS].samples, each[_HITS].samples, [], NO_DRAM_BY_TAG)
    reads = combine(lambda sectors: turns * sectors, each[_READS].samples)
    by_requests = (reads, each[_REQUEST_HITS].samples, each[_REQUESTS].samples)
    hits = combine(lambda sectors, found, asked: sectors * found / (asked or 1), *by_requests)
    own = figures(reads, hits, [], NO_DRAM_BY_TAG)
    names, reason = ((HIT, MISS, READS), _BY_TURNS.format(turns)) if turns > 1 else ((HIT, MISS), _BY_REQUESTS)
    return own | {name: replace(own[name], kind="estimate", reason=reason) for name in names}
