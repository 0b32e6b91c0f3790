"""Makes one result of the logs of some processes, or of the results of one job's ranks on several hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from cuptiprof.events.filter import FilterRules, LaunchFilter
from cuptiprof.events.log import MemoryLog
from cuptiprof.result import Finding, Process, Range, Result
from cuptiprof.result.combining import numbered, summary
from cuptiprof.result.omissions import NOT_SAMPLED, THINNED
from cuptiprof.units import format_time

_NOTEWORTHY = 0.25  # of the windows
_OF_THE_REST = "Counts and totals are of the rest."
_OTHER_WORK = (
    "another process used the GPU meanwhile, and samples cannot be told apart by process. Use an idle GPU, or count "
    "exactly with `--set roofline`."
)


def join(
    command: str,
    logs: Sequence[MemoryLog],
    rules: FilterRules,
    omissions: Sequence[Finding],
    samples: MemoryLog | None = None,
) -> Result:
    """Returns what the logs add up to, and changes none of them.

    `rules` choose among the traced launches. `samples` is the log that has the sampler's events.
    """
    parts = [_counted(log) for log in logs]
    if any(log.traces for log in logs):
        parts += _traced(command, logs, rules, samples or MemoryLog(command))
    return merge([*parts, Result(command, (), omissions=tuple(omissions))])


def _counted(log: MemoryLog) -> Result:
    ordered = [pair for part, orders in log.counted for pair in zip(orders, part.ranges, strict=True)]
    return replace(log.described, ranges=tuple(each for _, each in sorted(ordered, key=itemgetter(0))))


def _traced(command: str, logs: Sequence[MemoryLog], rules: FilterRules, samples: MemoryLog) -> Iterator[Result]:
    from cuptiprof.events.holds import mark_held  # these load numpy
    from cuptiprof.events.traces import chosen_launches, read_trace
    from cuptiprof.events.windows import Traced, with_counts
    from cuptiprof.result.events import TracedRanges
    from cuptiprof.result.tables import is_thinned_out, with_label

    launch_filter = LaunchFilter(replace(rules, from_start=None))  # a trace's stretches say when it was started
    traced, windows = [read_trace(trace) for log in logs for trace in log.traces], samples.windows
    for each in traced:
        mark_held(each.events.activity, each.trace.start.gpus, samples.set_ups)
    counted, lost = with_counts(traced, windows)
    remaining, chip = iter(counted), {"chip": windows[0].chip} if windows else {}
    for log in logs:
        described = replace(log.described, environment={**log.described.environment, **chip})
        for events in chosen_launches([Traced(trace, next(remaining)) for trace in log.traces], launch_filter):
            yield replace(described, ranges=TracedRanges((), events))
    holes = (with_label(each.spans, each.labels, is_thinned_out) for each in counted)
    if untraced_ns := max(int(each["duration_ns"].sum()) for each in holes):
        message = f"The run was long, so its trace leaves out {format_time(untraced_ns)}, evenly spread. {_OF_THE_REST}"
        yield Result(command, (), omissions=(Finding(THINNED, "note", message, {"untraced_ns": untraced_ns}),))
    if lost > _NOTEWORTHY:
        what = "Counters are missing" if lost == 1 else f"{lost:.0%} of the sampled windows are left out"
        message = f"{what}: {_OTHER_WORK}"
        yield Result(command, (), omissions=(Finding(NOT_SAMPLED, "warning", message, {"lost_pct": 100 * lost}),))


def merge(parts: Sequence[Result]) -> Result:
    """Joins results. Ranges go by rank, then by process, and are numbered anew. The first gives the environment."""
    owners = [each for part in parts for each in part.origins]
    first_seen = {key: place for place, key in enumerate(dict.fromkeys(_identity(each.process) for each in owners))}

    def place(process: Process | None) -> tuple[int, int]:
        return _rank(process), first_seen[_identity(process)]

    measured = sorted((each for part in parts for each in part.measured_ranges), key=lambda each: place(each.process))
    ranges: Sequence[Range] = tuple(numbered(measured, Counter()))
    if traced := [part.events for part in parts if part.events]:
        from cuptiprof.result.events import Events, TracedRanges

        ranges = TracedRanges(ranges, Events.concatenate(traced).sorted_by_process(place))
    described = next(iter(sorted(parts, key=lambda part: (not part.environment, not part.ranges))))
    return Result(
        command=described.command,
        ranges=ranges,
        environment=dict(described.environment),
        settings=summary([each.settings for each in owners]) if owners else described.settings,
        timeline=described.timeline,
        complete=all(part.complete for part in parts),
        omissions=tuple(dict.fromkeys(finding for part in parts for finding in part.omissions)),
    )


def are_ranks_of_one_job(results: Sequence[Result]) -> bool:
    """Whether they are of one program on one kind of GPU, and each has ranks that no other has."""
    if len({(each.shared_settings.program, each.environment.get("gpu")) for each in results}) > 1:
        return False
    ranks = [{_rank(each.process) for each in result.origins} for result in results]
    distinct = set().union(*ranks)
    return len(distinct) > 1 and len(distinct) == sum(map(len, ranks)) and -1 not in distinct


def obstacle_to_merging(results: Sequence[Result]) -> str | None:
    if any(each.command != "run" for each in results):
        return "only results of `run` can be merged"
    if len({bool(each.shared_settings.measured_by) for each in results}) > 1:
        return "only some of them were measured by ncu"
    if len(chips := {str(each.environment["chip"]) for each in results if "chip" in each.environment}) > 1:
        return f"they are from different chips ({', '.join(sorted(chips))})"
    found = [key for result in results for key in {_identity(each.process) for each in result.origins} if key]
    return "two of them have the same process" if len(set(found)) < len(found) else None


def _identity(process: Process | None) -> object:
    return process and (process.host, process.pid, process.command)


def _rank(process: Process | None) -> int:
    return -1 if process is None or process.rank is None else process.rank
