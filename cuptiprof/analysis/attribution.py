"""Splits L2 reads between a victim and an enemy, and checks how far the split can be believed.

L2 counts reads by eviction class. A tagged side's fall in `evict_normal_demote`, so the rest are the other's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuptiprof.analysis.columns import Column, combine, median, median_change, minus, only, total
from cuptiprof.analysis.contention import VICTIM
from cuptiprof.chips import Family
from cuptiprof.formulas import SM_READ_HITS, SM_READ_MISSES, SM_READS
from cuptiprof.result import NO_REQUESTS, UNDEFINED, Range, Value
from cuptiprof.units import SECTOR_BYTES

HIT, MISS, READS, DRAM = OWN_METRICS = ("l2.read_hit_pct", "l2.read_miss_pct", "l2.read_sectors", "dram.read_bytes")
METHODS = ("tag", "window", "difference", "victim-tag", "victim-window")
MOST_REQUEST_ERROR = 0.01
OVERTIME = "the enemy's work differed between passes, because the victim outlasted its fixed work"
NO_READS = "the victim reads nothing from L2"
_NO_CONTROL = f"it could not be compared with the untagged control: {OVERTIME}"
_CALM_POINTS, _CALM_TIME_SHARE, _CALM_NS = 5.0, 0.1, 5000  # a tag that moves the run by more has disturbed it
_LEAST_COVERAGE = 0.9

_FAR = "lts__t_sectors_srcunit_ltcfabric_op_read_evict_{}_lookup_hit.sum"
_FAR_NORMAL, _FAR_FIRST, _FAR_LAST = _FAR.format("normal"), _FAR.format("first"), _FAR.format("last")
# Each counter with its tagged share. The two must come from one pass.
TWINS = {
    SM_READS: SM_READS.replace("_op_read", "_op_read_evict_normal_demote"),
    SM_READ_HITS: SM_READ_HITS.replace("_op_read", "_op_read_evict_normal_demote"),
    SM_READ_MISSES: SM_READ_MISSES.replace("_op_read", "_op_read_evict_normal_demote"),
    _FAR_NORMAL: _FAR.format("normal_demote"),
}
# Reads of pinned host memory and of other GPUs' miss in L2 too.
_NOT_DRAM = [f"lts__t_sectors_srcunit_tex_aperture_{where}_op_read_lookup_miss.sum" for where in ("sysmem", "peer")]
NO_DRAM_BY_TAG = "a tagged victim's hits also cross between L2's halves, so its DRAM reads cannot be told from them"


def counters(family: Family) -> tuple[str, ...]:
    """What the methods read. On an integrated chip the host's memory is the DRAM."""
    elsewhere = () if family.is_integrated else _NOT_DRAM
    return (*(name for pair in TWINS.items() for name in pair), _FAR_FIRST, _FAR_LAST, *elsewhere)


@dataclass(frozen=True)
class Runs:
    """What every method starts from. `control` is both together, untagged."""

    victim: Range
    enemy: Range
    control: Range
    steady: Sequence[bool]  # for each repeat of the control


@dataclass(frozen=True)
class Tagged:
    """One tag's runs: the tagged side alone, and both together."""

    alone: Range
    together: Range
    steady: Sequence[bool]


@dataclass(frozen=True)
class Split:
    """Each side's own figures by one method, or why that method failed."""

    method: str
    failure: str | None = None
    victim: Mapping[str, Value] = field(default_factory=dict)
    enemy: Mapping[str, Value] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)
    disturbance: float = 0  # of the victim's hits, by the tag. Up to 1 is too little to look for another method
    like_control: bool = False  # the tagged run is, in time too
    hit_bounds: tuple[float, float] | None = None  # what a method that failed has shown all the same, in percent


def by_enemy_tag(method: str, runs: Runs, tag: Tagged, pass_of: Mapping[str, int]) -> Split:
    """Whatever the enemy leaves untagged is charged to the victim, so that must be little beside the victim's reads."""
    tagged, steady = tag.together, tag.steady
    if any(pass_of.get(whole) != pass_of.get(part) for whole, part in TWINS.items() if whole in tagged):
        return Split(method, "CUPTI put a counter and its tagged share in different passes")
    if not (reads_alone := runs.victim[SM_READS].median):
        return Split(method, NO_READS)
    if (leak := median(_untagged(tag.alone, SM_READS)) or 0) > MOST_REQUEST_ERROR * reads_alone:
        return Split(method, f"it does not cover {leak:,.0f} of the enemy's reads; the victim makes {reads_alone:,.0f}")
    if failure := _class_in_use(runs.victim, reads_alone):
        return Split(method, failure)

    requests, fetched = _untagged(tagged, SM_READS), _untagged(tagged, SM_READ_MISSES)
    for name in _NOT_DRAM:
        if name in runs.victim and runs.victim[name].median:
            fetched = minus(fetched, minus(tagged[name].samples, [runs.enemy[name].median] * len(steady)))
    far: Column = []
    if _FAR_NORMAL in tagged:  # a miss that hits in the other half of L2 does not reach DRAM
        far = total(_untagged(tagged, _FAR_NORMAL), tagged[_FAR_FIRST].samples, tagged[_FAR_LAST].samples)
        fetched = minus(fetched, far)
    victim = figures(requests, _untagged(tagged, SM_READ_HITS), combine(lambda each: each * SECTOR_BYTES, fetched))
    victim |= {"l2.far_hit_sectors": Value(tuple(far), "sector", "derived")} if far else {}

    # Where the enemy never hits, the control gives the victim's own rate. Otherwise only the joint one.
    own = _enemy_hit_check(runs) is None
    if own:
        control = figures([median(requests)] * len(steady), _less_enemy(runs, SM_READ_HITS), [])
        points = median_change(victim[HIT].samples, control[HIT].samples)
    else:
        points = _largest_change(runs, [tag], HIT)
    if points is None:
        return Split(method, _NO_CONTROL)
    enemy_dram = minus(only(tagged[DRAM].samples, steady), victim[DRAM].samples)
    enemy = figures(tagged[TWINS[SM_READS]].samples, only(tagged[TWINS[SM_READ_HITS]].samples, steady), enemy_dram)
    uncertainty = {"hit_points": points, "hit_basis": "victim" if own else "joint", **_changes(runs, [tag])}
    evidence = {
        "request_error_pct": 100 * ((median(requests) or 0) / reads_alone - 1),
        "coverage_pct": 100 * (1 - leak / (tag.alone[SM_READS].median or 1)),
        "uncertainty": uncertainty,
    }
    return _sound(method, runs, victim, enemy, evidence)


def by_victim_tag(method: str, runs: Runs, tags: Sequence[Tagged]) -> Split:
    """Each tag is on another part of the victim's data, so their counts add up."""
    if not (reads_alone := runs.victim[SM_READS].median):
        return Split(method, NO_READS)
    if failure := _class_in_use(runs.enemy, reads_alone) or _class_in_use(runs.victim, reads_alone):
        return Split(method, failure)
    if (joint := _largest_change(runs, tags, HIT)) is None:
        return Split(method, _NO_CONTROL)

    def tagged(ranges: Sequence[Range]) -> dict[str, Value]:
        reads, hits = (total(*(each[TWINS[name]].samples for each in ranges)) for name in (SM_READS, SM_READ_HITS))
        return figures(reads, hits, [], NO_DRAM_BY_TAG)

    alone, victim = tagged([tag.alone for tag in tags]), tagged([tag.together for tag in tags])
    coverage, rate = (alone[READS].median or 0) / reads_alone, victim[HIT].median or 0
    if coverage < _LEAST_COVERAGE:
        failure = f"it covers {coverage:.0%} of the victim's reads (TMA loads, such as cuBLAS's, escape it)"
        return Split(method, failure, hit_bounds=(coverage * rate, coverage * rate + 100 * (1 - coverage)))

    by_itself = median_change(alone[HIT].samples, runs.victim[HIT].samples) or 0
    untagged = abs(1 - coverage) * max(rate, 100 - rate)  # the most that the other reads could move the rate
    is_joint = abs(joint) > max(abs(by_itself), untagged)
    points = joint if is_joint else max(by_itself, untagged, key=abs)
    all_reads = combine(lambda reads: reads / coverage, victim[READS].samples)
    victim[READS] = Value(tuple(all_reads), "sector", "derived")
    uncertainty = {"hit_points": points, "hit_basis": "joint" if is_joint else "victim", **_changes(runs, tags)}
    evidence = {"coverage_pct": 100 * coverage, "uncertainty": uncertainty}
    return _sound(method, runs, victim, {}, evidence)


def by_difference(runs: Runs) -> Split:
    """If the enemy alone never hits, every hit together is the victim's."""
    if failure := _enemy_hit_check(runs):
        return Split("difference", failure)
    alone, together = runs.victim[SM_READS].median, median(only(_less_enemy(runs, SM_READS), runs.steady))
    if not alone or together is None:
        return Split("difference", OVERTIME if alone else NO_READS)
    if abs(error := together / alone - 1) > MOST_REQUEST_ERROR:
        failure = (
            f"reads together, less the enemy's alone, were {together:,.0f}, and the victim alone makes {alone:,.0f}"
        )
        return Split("difference", failure)
    dram = runs.enemy[DRAM]
    uncertainty = {
        "hit_points": 100 * (runs.enemy[SM_READ_HITS].max or 0) / alone,
        "hit_basis": "victim",
        "dram_read_bytes": None if dram.max is None or dram.min is None else dram.max - dram.min,
        "time_ns": 0,  # the run is its own untagged control
    }
    fetched = only(_less_enemy(runs, DRAM), runs.steady)
    victim = figures([alone] * len(runs.steady), _less_enemy(runs, SM_READ_HITS), fetched)
    return Split("difference", None, victim, {}, {"request_error_pct": 100 * error, "uncertainty": uncertainty})


def figures(
    requests: Column, hits: Column, dram_bytes: Column, no_dram: str = "this chip has no DRAM counters"
) -> dict[str, Value]:
    """One side's own metrics."""
    rate = combine(lambda asked, found: 100 * found / asked if asked else None, requests, hits)
    columns = (rate, combine(lambda each: 100 - each, rate), requests, dram_bytes)
    own = {}
    for name, unit, column in zip(OWN_METRICS, ("percent", "percent", "sector", "byte"), columns, strict=True):
        reason, code, middle = OVERTIME if None in column else None, None, median(column) or 0
        if not column:
            reason = no_dram
        elif unit == "byte" and middle < 0:
            reason = "misses less far hits, counted in different passes, came out below zero; read it as none"
        elif unit == "percent" and not any(requests):
            reason, code = NO_REQUESTS, UNDEFINED
        elif unit == "percent" and not 0 <= middle <= 100:
            reason = (
                f"uncertain by {abs(middle - 50) - 50:.2g} points or more: hits and reads are from different passes"
            )
        own[name] = Value(tuple(column), unit, "derived", reason, code)
    return own


def _untagged(each: Range, name: str) -> Column:
    return minus(each[name].samples, each[TWINS[name]].samples)


def _less_enemy(runs: Runs, name: str) -> Column:
    return minus(runs.control[name].samples, [runs.enemy[name].median] * len(runs.steady))


def _class_in_use(untagged: Range, victim_reads: float) -> str | None:
    if (reads := untagged[TWINS[SM_READS]].median or 0) > MOST_REQUEST_ERROR * victim_reads:
        return f"the {untagged.name} itself makes {reads:,.0f} reads in the tag's eviction class"
    return None


def _enemy_hit_check(runs: Runs) -> str | None:
    hits, requests = runs.enemy[SM_READ_HITS].median, runs.victim[SM_READS].median
    if hits is None or requests is None:
        return "CUPTI returned no L2 counts"
    if hits > MOST_REQUEST_ERROR * requests:
        return f"the enemy alone hits {hits:,.0f} times, which would blur the victim's {requests:,.0f} reads"
    return None


def _changes(runs: Runs, tags: Sequence[Tagged]) -> dict[str, float | None]:
    """From the untagged control to the tagged run."""
    control = runs.control.grid(VICTIM).time_ns.samples
    times = (median_change(tag.together.grid(VICTIM).time_ns.samples, control) for tag in tags)
    return {
        "dram_read_bytes": _largest_change(runs, tags, DRAM),
        "time_ns": max((each for each in times if each is not None), key=abs, default=None),
    }


def _largest_change(runs: Runs, tags: Sequence[Tagged], metric: str) -> float | None:
    """Returns the most that a tag moves a joint metric from the untagged control."""
    control = only(runs.control[metric].samples, runs.steady)
    changes = (median_change(only(tag.together[metric].samples, tag.steady), control) for tag in tags)
    return max((each for each in changes if each is not None), key=abs, default=None)


def _sound(
    method: str, runs: Runs, victim: Mapping[str, Value], enemy: Mapping[str, Value], evidence: Mapping[str, Any]
) -> Split:
    """A joint hit rate can hide a change in the victim's own, so there its time is a witness too."""
    uncertainty = evidence["uncertainty"]
    calm_ns = max(_CALM_TIME_SHARE * (runs.control.grid(VICTIM).time_ns.median or 0), _CALM_NS)
    by_hits = abs(uncertainty["hit_points"]) / _CALM_POINTS
    by_either = max(by_hits, abs(uncertainty["time_ns"] or 0) / calm_ns)
    disturbance = by_either if uncertainty["hit_basis"] == "joint" else by_hits
    return Split(method, None, victim, enemy, evidence, disturbance, like_control=by_either <= 1)
