"""Joins the results of a command's processes, or of its ranks on several hosts, into one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cuptiprof.result import Range, Result
from cuptiprof.result.combining import numbered, summary

ORDER = "order"  # in a range's evidence until it is merged: ranges are saved as they end, and listed as they began


def merge(parts: Sequence[Result], *, complete: bool = True) -> Result:
    """Ranges go by rank, then by process, then as they began. The environment is that of the first."""
    ranges = [each for part in parts for each in part.ranges]
    processes = {process: place for place, process in enumerate(dict.fromkeys(map(_process, ranges)))}
    ranges.sort(key=lambda each: (_rank(each), processes[_process(each)], each.evidence.get(ORDER, 0)))
    described = sorted((part for part in parts if part.environment), key=lambda part: not part.ranges)
    environment = dict(described[0].environment) if described else {}
    settings = summary([each.settings for each in ranges]) if ranges else described[0].settings if described else {}
    return Result(
        command="run",
        ranges=tuple(numbered(map(_without_order, ranges), Counter())),
        environment=environment,
        settings=settings,
        complete=complete and all(part.complete for part in parts),
        omissions=tuple(dict.fromkeys(finding for part in parts for finding in part.omissions)),
    )


def are_ranks_of_one_job(results: Sequence[Result]) -> bool:
    """Whether they are of one program on one kind of GPU, and each has ranks that no other has."""
    if len({(each.settings.get("program"), each.environment.get("gpu")) for each in results}) > 1:
        return False
    ranks = [{_rank(each) for each in result.ranges} for result in results]
    distinct = set().union(*ranks)
    return len(distinct) > 1 and len(distinct) == sum(map(len, ranks)) and -1 not in distinct


def obstacle_to_merging(results: Sequence[Result]) -> str | None:
    if any(each.command != "run" for each in results):
        return "only results of `run` can be merged"
    if len(chips := {str(each.environment["chip"]) for each in results if "chip" in each.environment}) > 1:
        return f"they are from different chips ({', '.join(sorted(chips))})"
    processes = [process for each in results for process in set(map(_process, each.ranges)) if process]
    return "two of them have the same process" if len(set(processes)) < len(processes) else None


def _process(each: Range) -> object:
    return each.process and (each.process.host, each.process.pid, each.process.command)


def _rank(each: Range) -> int:
    return -1 if each.rank is None else each.rank


def _without_order(each: Range) -> Range:
    return replace(each, evidence={key: value for key, value in each.evidence.items() if key != ORDER})
