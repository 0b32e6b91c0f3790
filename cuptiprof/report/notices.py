"""What was left out of a result, and its findings: the work's faults first, and then the doubts about its numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cuptiprof.analysis.findings import TUNING
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Notice, Text
from cuptiprof.result import Finding, Result
from cuptiprof.result.groups import Group, groups
from cuptiprof.units import format_time

_MOST_FAULTS = 3
_MOST_NOTICES = 3  # of one code; a long run can have thousands that differ only in their numbers
_LEAST_AT_STAKE = 0.01  # of the time, for a fault to be worth a place in a summary
_LEAST_SHARE = 0.1  # of the time, for a warning to bear on a summary
_OF_THE_SUMMARY = "whole-graph"

Places = Mapping[Finding, Sequence[Group]]


class _Fault(NamedTuple):
    """One fault of one kernel, in all the launches that have it."""

    at_stake_ns: float
    worst: Finding
    places: Sequence[Group]


def describe(result: Result, *, summed: bool = False, full: bool = True) -> Iterator[Block]:
    """A finding that several ranges share appears once. Without `full`, only the first few faults do.

    Where launches are `summed`, warnings that hardly bear on the sums are only counted, and notes are left out.
    """
    yield from map(Notice, result.omissions)
    everything = groups(result)
    faults: dict[Finding, list[Group]] = {}
    doubts: dict[Finding, list[Group]] = {}
    for group in everything:
        for finding in group.first.findings:
            (faults if finding.code in TUNING else doubts).setdefault(finding, []).append(group)
    ranked = shown = _ranked(faults)
    if not full:
        least_ns = _LEAST_AT_STAKE * _time(everything) if summed else 0
        shown = [each for each in ranked[:_MOST_FAULTS] if each.at_stake_ns >= least_ns]
    for fault in shown:
        where = _where(fault.places, len(result.ranges))
        if _count(fault.places) > 1 and fault.at_stake_ns:
            where += f", {format_time(fault.at_stake_ns)} at stake in all"
        yield Notice(fault.worst, where)
    if rest := ranked[len(shown) :]:
        codes = ", ".join(dict.fromkeys(each.worst.code for each in rest))
        yield Text(f"--full has {cells.counted(len(rest), 'smaller fault')}: {codes}.", quiet=True)
    yield from _describe_doubts(doubts, everything, summed=summed)


def _ranked(places: Places) -> list[_Fault]:
    """Returns them with the most time at stake first."""
    alike = defaultdict(list)
    for finding, found_in in places.items():
        which = [repr(finding.data.get(key)) for key in ("access", "file", "line", "offset")]
        for group in found_in:
            alike[(finding.code, group.first.name, *which)].append((_at_stake(finding, group), finding, group))
    faults = (
        _Fault(sum(ns for ns, _, _ in own), max(own, key=lambda each: each[0])[1], [group for _, _, group in own])
        for own in alike.values()
    )
    return sorted(faults, key=lambda fault: -fault.at_stake_ns)


def _at_stake(finding: Finding, group: Group) -> float:
    """A finding of an older result may not say. Then all of the kernel's time could be."""
    each_ns = finding.data.get("at_stake_ns", finding.data.get("least_ns"))
    return each_ns * group.size if isinstance(each_ns, int | float) else _time([group])


def _describe_doubts(places: Places, everything: Sequence[Group], *, summed: bool) -> Iterator[Block]:
    by_code: dict[str, list[Finding]] = {}
    for finding in sorted(places, key=lambda finding: finding.level != "warning"):
        if not summed or finding.level == "warning" or finding.code == _OF_THE_SUMMARY:
            by_code.setdefault(finding.code, []).append(finding)
    minor = []
    for code, findings in by_code.items():
        affected = [place for finding in findings for place in places[finding]]
        if summed and code != _OF_THE_SUMMARY and 0 < _time(affected) < _LEAST_SHARE * _time(everything):
            minor.append(f"{code} ({_count(affected):,})")
            continue
        shown = findings if len(findings) <= _MOST_NOTICES else findings[:1]
        for finding in shown:
            yield Notice(finding, _where(places[finding], _count(everything)))
        if rest := [place for finding in findings[len(shown) :] for place in places[finding]]:
            yield Text(f"{code} also in {_where(rest, 0)}; JSON and CSV have each one's numbers.", quiet=True)
    if minor:
        yield Text(f"--by launch has warnings on single launches: {', '.join(minor)}.", quiet=True)


def _time(places: Sequence[Group]) -> float:
    return sum(sum(group.times) for group in places)


def _count(places: Sequence[Group]) -> int:
    return sum(group.size for group in places)


def _where(places: Sequence[Group], of: int) -> str:
    if (count := _count(places)) == of:
        return "" if of == 1 else "all ranges"
    return cells.clipped(cells.title(places[0].first), 44) + (f" and {count - 1} more" if count > 1 else "")
