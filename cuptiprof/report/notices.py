"""What was left out of a result, and its findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cuptiprof.report import cells
from cuptiprof.report.document import Block, Notice, Text
from cuptiprof.result import Finding, Result
from cuptiprof.result.groups import Group, groups

_MOST_NOTICES = 3  # of one code; a long run can have thousands that differ only in their numbers
_LEAST_SHARE = 0.1  # of the time, for a warning to bear on a summary
_OF_THE_SUMMARY = "whole-graph"


def describe(result: Result, *, summed: bool = False) -> Iterator[Block]:
    """Warnings first. A finding that several ranges share appears once.

    Where launches are `summed`, findings that hardly bear on the sums are only counted.
    """
    yield from map(Notice, result.omissions)
    places: dict[Finding, list[Group]] = {}
    everything = groups(result)
    for group in everything:
        for finding in group.first.findings:
            places.setdefault(finding, []).append(group)
    by_code: dict[str, list[Finding]] = {}
    for finding in sorted(places, key=lambda finding: finding.level != "warning"):
        by_code.setdefault(finding.code, []).append(finding)
    minor = []
    for code, findings in by_code.items():
        affected = [place for finding in findings for place in places[finding]]
        if summed and not _bears_on_sums(findings[0], affected, everything):
            minor.append(f"{code} ({_count(affected):,})")
            continue
        shown = findings if len(findings) <= _MOST_NOTICES else findings[:1]
        for finding in shown:
            yield Notice(finding, _where(places[finding], len(result.ranges)))
        if rest := [place for finding in findings[len(shown) :] for place in places[finding]]:
            yield Text(f"{code} also in {_where(rest, 0)}; JSON and CSV have each one's numbers.", quiet=True)
    if minor:
        yield Text(f"--by launch has findings on single launches: {', '.join(minor)}.", quiet=True)


def _bears_on_sums(finding: Finding, affected: Sequence[Group], everything: Sequence[Group]) -> bool:
    if finding.level != "warning":
        return finding.code == _OF_THE_SUMMARY
    return not (time := _time(affected)) or time >= _LEAST_SHARE * _time(everything)


def _time(places: Sequence[Group]) -> float:
    return sum(sum(group.times) for group in places)


def _count(places: Sequence[Group]) -> int:
    return sum(group.size for group in places)


def _where(places: Sequence[Group], of: int) -> str:
    if (count := _count(places)) == of:
        return "" if of == 1 else "all ranges"
    return cells.clipped(cells.title(places[0].first), 44) + (f" and {count - 1} more" if count > 1 else "")
