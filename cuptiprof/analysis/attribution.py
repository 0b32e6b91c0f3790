"""Splits L2 reads between a victim and an enemy, and checks that the split can be believed.

L2 counts reads by eviction class. A tagged enemy's fall in `evict_normal_demote`, so the rest are the victim's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuptiprof.analysis.contention import VICTIM
from cuptiprof.formulas import SM_READ_HITS, SM_READ_MISSES, SM_READS
from cuptiprof.result import NO_REQUESTS, UNDEFINED, Range, Samples, Value
from cuptiprof.units import SECTOR_BYTES

OWN_METRICS = ("l2.read_hit_pct", "l2.read_miss_pct", "l2.read_sectors", "dram.read_bytes")
METHODS = ("tag", "window", "difference")
MOST_REQUEST_ERROR = 0.01
MOST_CONTROL_POINTS = 5.0
OVERTIME = "the enemy's work differed between passes, because the victim outlasted its fixed work"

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
COUNTERS = (*(name for pair in TWINS.items() for name in pair), _FAR_FIRST, _FAR_LAST, *_NOT_DRAM)

Column = Sequence[float | None]


@dataclass(frozen=True)
class Runs:
    """What every method starts from. `control` is both together, untagged."""

    victim: Range
    enemy: Range
    control: Range
    steady: Sequence[bool]  # for each repeat of the control


@dataclass(frozen=True)
class Split:
    """Each side's own figures by one method, or why that method failed."""

    method: str
    failure: str | None = None
    victim: Mapping[str, Value] = field(default_factory=dict)
    enemy: Mapping[str, Value] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)


def by_tag(method: str, runs: Runs, tagged: Range, steady: Sequence[bool], pass_of: Mapping[str, int]) -> Split:
    if any(pass_of.get(whole) != pass_of.get(part) for whole, part in TWINS.items() if whole in tagged):
        return Split(method, "CUPTI put a counter and its tagged share in different passes")

    def untagged(name: str) -> Column:
        return _each(_minus, tagged[name].samples, tagged[TWINS[name]].samples)

    requests, fetched = untagged(SM_READS), untagged(SM_READ_MISSES)
    error, failure = _request_check(runs.victim, requests, "untagged reads together")
    if failure:
        return Split(method, f"{failure}, so the tag does not cover just the enemy")
    for name in _NOT_DRAM:
        if name in runs.victim and runs.victim[name].median:
            enemys = [runs.enemy[name].median] * len(steady)
            fetched = _each(_minus, fetched, _each(_minus, tagged[name].samples, enemys))
    far: Column = []
    if _FAR_NORMAL in tagged:  # a miss that hits in the other half of L2 does not reach DRAM
        classes = [untagged(_FAR_NORMAL), tagged[_FAR_FIRST].samples, tagged[_FAR_LAST].samples]
        far = _each(lambda *hits: sum(hits), *classes)
        fetched = _each(_minus, fetched, far)
    victim = _figures(requests, untagged(SM_READ_HITS), _each(lambda sectors: sectors * SECTOR_BYTES, fetched))
    victim |= {"l2.far_hit_sectors": Value(tuple(far), "sector", "derived")} if far else {}

    # Where the enemy never hits, the control gives the victim's own rate. Otherwise only the joint one.
    own = _enemy_hit_check(runs) is None
    if own:
        points = _median_change(victim["l2.read_hit_pct"].samples, _difference(runs)["l2.read_hit_pct"].samples)
    else:
        points = _median_change(_joint_rate(tagged, steady), _joint_rate(runs.control, runs.steady))
    if points is None:
        return Split(method, f"it could not be compared with the untagged control: {OVERTIME}")
    if abs(points) > MOST_CONTROL_POINTS:
        whose = "victim's" if own else "joint"
        return Split(method, f"tagging moved the {whose} hit rate by {points:+.1f} points (the limit is 5)")
    tagged_dram = _only(tagged["dram.read_bytes"].samples, steady)
    control_dram = _only(runs.control["dram.read_bytes"].samples, runs.steady)
    times = [each.grid(VICTIM).time_ns.samples for each in (tagged, runs.control)]
    uncertainty = {
        "hit_points": points,
        "hit_basis": "victim" if own else "joint",
        "dram_read_bytes": _median_change(tagged_dram, control_dram),
        "time_ns": _median_change(*times),
    }
    enemy_dram = _each(_minus, tagged_dram, victim["dram.read_bytes"].samples)
    enemy = _figures(tagged[TWINS[SM_READS]].samples, _only(tagged[TWINS[SM_READ_HITS]].samples, steady), enemy_dram)
    return Split(method, None, victim, enemy, {"request_error_pct": error, "uncertainty": uncertainty})


def by_difference(runs: Runs) -> Split:
    """If the enemy alone never hits, every hit together is the victim's."""
    if failure := _enemy_hit_check(runs):
        return Split("difference", failure)
    requests = _only(_less_enemy(runs, SM_READS), runs.steady)
    error, failure = _request_check(runs.victim, requests, "reads together, less the enemy's alone,")
    if failure:
        return Split("difference", failure)
    alone = runs.enemy["dram.read_bytes"]
    uncertainty = {
        "hit_points": 100 * (runs.enemy[SM_READ_HITS].max or 0) / (runs.victim[SM_READS].median or 1),
        "hit_basis": "victim",
        "dram_read_bytes": None if alone.max is None or alone.min is None else alone.max - alone.min,
        "time_ns": 0,  # the run is its own untagged control
    }
    return Split("difference", None, _difference(runs), {}, {"request_error_pct": error, "uncertainty": uncertainty})


def _difference(runs: Runs) -> dict[str, Value]:
    requests = [runs.victim[SM_READS].median] * len(runs.steady)
    dram = _only(_less_enemy(runs, "dram.read_bytes"), runs.steady)
    return _figures(requests, _less_enemy(runs, SM_READ_HITS), dram)


def _less_enemy(runs: Runs, name: str) -> Column:
    return _each(_minus, runs.control[name].samples, [runs.enemy[name].median] * len(runs.steady))


def _enemy_hit_check(runs: Runs) -> str | None:
    hits, requests = runs.enemy[SM_READ_HITS].median, runs.victim[SM_READS].median
    if hits is None or requests is None:
        return "CUPTI returned no L2 counts"
    if hits > MOST_REQUEST_ERROR * requests:
        return f"the enemy alone hits {hits:,.0f} times, which would blur the victim's {requests:,.0f} reads"
    return None


def _request_check(victim: Range, requests: Column, what: str) -> tuple[float | None, str | None]:
    alone, together = victim[SM_READS].median, Samples(tuple(requests)).median
    if not alone:
        return None, "the victim reads nothing from L2"
    if together is None:
        return None, OVERTIME
    if abs(error := together / alone - 1) > MOST_REQUEST_ERROR:
        return None, f"{what} were {together:,.0f}, and the victim alone makes {alone:,.0f}"
    return 100 * error, None


def _figures(requests: Column, hits: Column, dram_bytes: Column) -> dict[str, Value]:
    rate = _each(lambda asked, found: 100 * found / asked if asked else None, requests, hits)
    columns = (rate, _each(lambda each: 100 - each, rate), requests, dram_bytes)
    figures = {}
    for name, unit, column in zip(OWN_METRICS, ("percent", "percent", "sector", "byte"), columns, strict=True):
        reason, code = OVERTIME if None in column else None, None
        if not column:
            reason = "this chip has no DRAM counters"
        elif unit == "byte" and (Samples(tuple(column)).median or 0) < 0:
            reason = "misses less far hits, counted in different passes, came out below zero; read it as none"
        elif unit == "percent" and not any(requests):
            reason, code = NO_REQUESTS, UNDEFINED
        figures[name] = Value(tuple(column), unit, "derived", reason, code)
    return figures


def _joint_rate(together: Range, steady: Sequence[bool]) -> Column:
    return _only(together["l2.read_hit_pct"].samples, steady)


def _median_change(new: Column, old: Column) -> float | None:
    return _each(_minus, [Samples(tuple(new)).median], [Samples(tuple(old)).median])[0]


def _only(column: Column, keep: Sequence[bool]) -> Column:
    return [value if kept else None for value, kept in zip(column, keep, strict=False)]


def _minus(left: float, right: float) -> float:
    return left - right


def _each(function: Callable[..., float | None], *columns: Column) -> Column:
    """Repeat by repeat. A missing value stays missing."""
    return [None if None in values else function(*values) for values in zip(*columns, strict=False)]
