"""The own reads of kernels that `run --victim` has tagged inside a program's range."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from cuptiprof.analysis.attribution import HIT, MISS, NO_DRAM_BY_TAG, OWN_METRICS, TWINS, figures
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
_UNTAGGED = (
    "none of its reads was tagged: it reads nothing, loads by TMA (as cuBLAS's GEMMs do), reaches its data through "
    "a table of pointers, or has a window of its own"
)


def with_own_reads(each: Range, windowed_share: float | None) -> Range:
    """`windowed_share` is the least share of a victim launch's arguments' memory that its window held."""
    victim = next((grid for grid in each.grids if grid.name == VICTIM and len(each.grids) > 1), None)
    tagged = each[_READS].median
    if not victim and not tagged:
        return each
    evidence: dict[str, Any] = {"attribution": METHOD if tagged else None}
    if not tagged:
        evidence["rejected"] = {METHOD: _UNTAGGED}
    elif victim and not each.grid(OTHERS).kernels and (reads := each[SM_READS].median):
        evidence["coverage_pct"] = 100 * tagged / reads
    if windowed_share is not None:
        evidence["windowed_pct"] = 100 * windowed_share
    own = _figures(each) if tagged else {name: Value((), "", "derived", _UNTAGGED) for name in OWN_METRICS}
    victim = replace(victim or Grid(VICTIM), metrics=own, attribution=evidence["attribution"])
    others = (grid for grid in each.grids if grid.name != VICTIM and grid.duration_ns.values)
    return replace(each, grids=(victim, *others), evidence={**each.evidence, **evidence})


def _figures(each: Range) -> dict[str, Value]:
    reads = each[_READS].samples
    if _HITS in each:
        return figures(reads, each[_HITS].samples, [], NO_DRAM_BY_TAG)
    by_requests = (reads, each[_REQUEST_HITS].samples, each[_REQUESTS].samples)
    hits = combine(lambda sectors, found, asked: sectors * found / (asked or 1), *by_requests)
    own = figures(reads, hits, [], NO_DRAM_BY_TAG)
    return own | {name: replace(own[name], kind="estimate", reason=_BY_REQUESTS) for name in (HIT, MISS)}
