"""A result of several processes: who they were, and how their ranks differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from cuptiprof.analysis.kernel_summary import is_by_kernel
from cuptiprof.analysis.ranks import RankTimes, overall, rank_times
from cuptiprof.names import shortening
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Table, Text
from cuptiprof.result import Process, Result
from cuptiprof.result.groups import groups
from cuptiprof.units import format_time

_MOST_ROWS = 16
_KERNEL_LENGTH = 40


def are_several(result: Result) -> bool:
    return len({each.process for each in result.origins}) > 1


def called(process: Process | None) -> str:
    if not process:
        return ""
    return f"pid {process.pid}" if process.rank is None else f"rank {process.rank}"


def describe(result: Result) -> Iterator[Block]:
    if not are_several(result):
        return
    counts: Counter[Process | None] = Counter()
    for group in groups(result):
        counts[group.first.process] += group.size
    rows = [
        (called(each), each.host, str(each.device), f"{count:,}", cells.clipped(each.command, 44))
        for each, count in counts.items()
        if each
    ]
    yield Table(("process", "host", "GPU", "ranges", "command"), rows[:_MOST_ROWS], "llrrl")
    yield from _more(len(rows), "process")
    if times := rank_times(result):
        header = ("time across ranks", "fastest", "median", "slowest", "in rank")
        kernels = [each.path[-1] for each in times if each.path] if is_by_kernel(result) else []
        short = shortening.of_kernels(kernels, _KERNEL_LENGTH)
        yield Table(header, [_row(each, short) for each in times[:_MOST_ROWS]])
        yield from _more(len(times), "range")
    if (total := overall(result)) and total.median:
        excess = total.nanoseconds[total.slowest] / total.median - 1
        within = "the ranges that all ranks have" if result.omissions else "all its ranges"
        yield Text(f"The slowest is rank {total.slowest}: {excess:.1%} over the median rank, in {within}.")


def _row(times: RankTimes, short: Mapping[str, str]) -> list[str]:
    figures = (min(times.nanoseconds.values()), times.median, times.nanoseconds[times.slowest])
    path = "/".join(short.get(name, name) for name in times.path)
    return [cells.clipped(path, 72), *map(format_time, figures), str(times.slowest)]


def _more(count: int, what: str) -> Iterator[Block]:
    if count > _MOST_ROWS:
        yield Text(f"and {cells.plural(count - _MOST_ROWS, f'more {what}')}", quiet=True)
