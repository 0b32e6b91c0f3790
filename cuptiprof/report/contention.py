"""`contend`'s report: the answer, then the mixed totals, then the evidence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cuptiprof.analysis.attribution import DRAM, HIT, MISS, OWN_METRICS
from cuptiprof.analysis.contention import ContentionPoint, common_sms, contention_points
from cuptiprof.report import causes, cells, ranges
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.result import Range, Result, Samples, Value
from cuptiprof.units import format_bytes, format_time

_NOTABLE = 0.1  # of the victim's time
_METHODS = {
    "tag": "the enemy's loads carry an L2 eviction class of their own",
    "window": "an access-policy window gives the enemy's data an L2 eviction class of its own",
    "difference": "the enemy alone never hits, so every hit together is the victim's",
    "victim-tag": "the victim's loads carry an L2 eviction class of their own",
    "victim-window": "access-policy windows give the victim's data an L2 eviction class of its own",
}


def describe(result: Result, *, full: bool) -> Iterator[Block]:
    found = contention_points(result)
    if len(found) > 1:
        yield from _sweep(result, found)
    for point in found if full or len(found) == 1 else ():
        yield from _answer(point)
        yield from causes.describe(point)
        yield from _totals(point)
        yield from _evidence(result, point)


def _answer(point: ContentionPoint) -> Iterator[Block]:
    evidence = point.contended.evidence
    where = "after the enemy" if point.after else "beside the enemy"
    before, now = _rates(point, MISS)
    is_known = all(each.median is not None for each in point.own(MISS))
    parts = [f"L2 miss rate {before} -> {now}"] * is_known
    parts += [f"{point.slowdown:.2f}x the time"] if point.slowdown else []
    place = f"[{cells.point_text(point.contended.point)}] " if point.contended.point else ""
    yield Heading(f"{place}The victim {where}: {', '.join(parts) or 'nothing was recorded'}")
    yield _own_table(point)
    if isinstance(dram := point.own(DRAM)[1], Value) and dram.reason and (dram.values or evidence.get("attribution")):
        yield Text(f"DRAM reads: {dram.reason}.", quiet=True)
    if method := evidence.get("attribution"):
        yield Text(f"Split by {method}: {_METHODS.get(str(method), 'see the result file')}. {_uncertainty(evidence)}")
    elif point.after:
        yield Text("The victim ran by itself once the enemy had ended. This shows eviction, not concurrency.")
    elif "bounds" in evidence:
        apart = _between(evidence.get("bounds_if_apart", {}).get(MISS), cells.percent)
        narrower = f" If neither side gains hits from the other, its miss rate is {apart}." * (apart != cells.MISSING)
        yield Text(f"No method splits these reads, so the victim's share is what the counts prove.{narrower}")
    if size := point.contended.settings.persist_bytes:
        yield Text(f"The victim's data is in {format_bytes(size)} of persisting L2.")


def _own_table(point: ContentionPoint) -> Table:
    alone, contended = point.victims

    def row(title: str, name: str, pair: tuple[Samples, Samples], form: cells.Format) -> list[str]:
        whole = point.on_whole_gpu(name)
        if name in (HIT, MISS):
            medians = [cells.rate(whole), *_rates(point, name)]
        else:
            medians = [cells.number(each.median, form) for each in (whole, *pair)]
        if name == DRAM:
            medians[2] = _dram_reads(point)
        return [title, *medians, cells.spread(pair[1], form)]

    rows = [
        row("L2 hit rate", HIT, point.own(HIT), cells.percent),
        row("L2 miss rate", MISS, point.own(MISS), cells.percent),
        row("DRAM reads", DRAM, point.own(DRAM), format_bytes),
        row("time", "latency_ns", point.times, format_time),
    ]
    if contended.waiting_ns.values:
        rows.append(row("  waiting", "waiting_ns", (alone.waiting_ns, contended.waiting_ns), format_time))
        rows.append(row("  busy", "duration_ns", (alone.duration_ns, contended.duration_ns), format_time))
    if not point.on_whole_gpu("latency_ns").values:
        return Table(("", "alone", point.word, "min .. max"), [[title, *rest] for title, _, *rest in rows])
    return Table(("", "whole GPU", f"alone, {alone.facts.get('sms_granted')} SMs", point.word, "min .. max"), rows)


def _rates(point: ContentionPoint, name: str) -> tuple[str, str]:
    """Alone and contended. The second has its uncertainty, or is an interval."""
    evidence, (alone, contended) = point.contended.evidence, point.own(name)
    if contended.median is None:
        return cells.rate(alone), _between(evidence.get("bounds", {}).get(name), cells.percent)
    return cells.rate(alone), cells.rate(contended, evidence.get("uncertainty", {}).get("hit_points", 0))


def _dram_reads(point: ContentionPoint) -> str:
    """A difference of two counts can fall below zero, and is then at least that far off."""
    _, own = point.own(DRAM)
    if own.median is None:
        return _between(point.contended.evidence.get("bounds", {}).get(DRAM), format_bytes)
    if own.median >= 0:
        return format_bytes(own.median)
    doubt = format_bytes(-(own.min or 0))
    return f"{format_bytes(own.median).removesuffix(doubt.lstrip('0123456789.,'))} +-{doubt}"


def _between(bounds: Sequence[float] | None, form: cells.Format) -> str:
    return " to ".join(map(form, bounds)) if bounds else cells.MISSING


def _uncertainty(evidence: Mapping[str, Any]) -> str:
    found = evidence.get("uncertainty")
    if not found:
        return ""
    hit = f"{abs(found['hit_points']):.1f} points of {'joint ' * (found['hit_basis'] == 'joint')}hit rate"
    dram = cells.number(found["dram_read_bytes"] and abs(found["dram_read_bytes"]), format_bytes)
    if evidence["attribution"] == "difference":
        return f"Uncertainty, from the enemy alone: {hit}, {dram} of DRAM reads."
    time = cells.number(found["time_ns"] and abs(found["time_ns"]), format_time)
    return f"Uncertainty, against an untagged control: {hit}, {dram} of all DRAM reads, {time} of the victim's time."


def _totals(point: ContentionPoint) -> Iterator[Block]:
    yield Heading("Totals over the whole GPU")
    labels = point.contended.settings.labels
    scenarios = (point.victim, point.enemy, point.contended)
    rows = [
        [str(labels.get(name, name)), *(_total(each, name) for each in scenarios)] for name in point.contended.metrics
    ]
    yield Table(("", "victim alone", "enemy alone", point.contended.name), rows)
    yield from ranges.reasons([point.contended], point.contended.metrics)
    yield from ranges.over_kernel_time(point.contended)


def _total(each: Range, name: str) -> str:
    return cells.rate(each[name]) if name in (HIT, MISS) and name in each else cells.short(each.get(name))


def _evidence(result: Result, point: ContentionPoint) -> Iterator[Block]:
    together, evidence = point.contended, point.contended.evidence
    yield Heading("Evidence")
    yield from ranges.grid_table(together)
    for workload in result.workloads:
        if workload.get("point", {}) == together.point:
            yield Text(f"{workload.get('name')}: {workload.get('spec')}", quiet=True)
    facts = []
    if len(together.grids) == 2:
        if (common := common_sms(together)) is not None:
            facts.append(f"By their SM ids, the two share {common or 'no'} SMs.")
        elif together.settings.placement == "shared":
            facts.append("The two may use the same SMs, as asked.")
        facts.append("Overlap is that of the worst replay.")
    if work := evidence.get("enemy_work"):
        facts.append(f"The enemy's fixed work, in {work['unit']}: {work['amount']}.")
    if gap := together.settings.gap_ns:
        facts.append(f"It ran alone for {format_time(gap)} first.")
    if (coverage := evidence.get("coverage_pct")) is not None:
        facts.append(f"The tag covers {coverage:.1f}% of its side's reads.")
    if (error := evidence.get("request_error_pct")) is not None:
        facts.append(f"The reads charged to the victim differ by {abs(error):.2f}% from its reads alone.")
    if evidence.get("attribution"):
        facts += [f"Not by {method}: {why}." for method, why in evidence.get("rejected", {}).items()]
    yield Text(" ".join(facts), quiet=True)


def _sweep_doubts(found: list[ContentionPoint]) -> Iterator[Block]:
    """What a sweep's table has no room for."""
    for point in found:
        evidence, place = point.contended.evidence, cells.point_text(point.contended.point)
        _, contended = point.times
        moved_ns = (evidence.get("uncertainty") or {}).get("time_ns") or 0
        if abs(moved_ns) > _NOTABLE * (contended.median or math.inf):
            yield Text(f"At {place}, the tag itself changes the run. {_uncertainty(evidence)}", quiet=True)
    own = (point.own("dram.read_bytes")[1] for point in found)
    for reason in dict.fromkeys(each.reason for each in own if isinstance(each, Value) and each.values and each.reason):
        yield Text(f"DRAM reads, at some points: {reason}.", quiet=True)


def _sweep(result: Result, found: list[ContentionPoint]) -> Iterator[Block]:
    axes = list(found[0].contended.point)
    rows = []
    for point in found:
        evidence = point.contended.evidence
        rows.append(
            [
                *(cells.point_value(axis, point.contended.point.get(axis, "")) for axis in axes),
                *_rates(point, HIT),
                _dram_reads(point),
                cells.number(point.times[1].median, format_time),
                cells.number(point.slowdown, "{:.2f}x".format),
                str(evidence.get("attribution") or ("after" if point.after else "none")),
            ]
        )
    yield Heading("The victim's own figures")
    yield Table([*axes, "hit alone", "contended", "DRAM reads", "time", "slower", "split"], rows, "r", folds=True)
    yield Text("Medians. +- is the uncertainty. --full shows each point with its spread.", quiet=True)
    yield from _sweep_doubts(found)
    yield from causes.across(found)
    if extra := [name for name in found[0].contended.metrics if name not in OWN_METRICS]:
        yield Heading("Totals over the whole GPU")
        yield from ranges.overview(result, [point.contended for point in found], extra)
