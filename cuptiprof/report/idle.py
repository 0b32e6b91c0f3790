"""How long the GPU sat idle between kernels."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof.analysis.idle import LONG_GAP_NS, Idleness, idleness
from cuptiprof.analysis.kernel_summary import is_sampled
from cuptiprof.analysis.views import has_all_launches
from cuptiprof.report import cells, processes
from cuptiprof.report.document import Block, Text
from cuptiprof.result import Result
from cuptiprof.units import format_time

MOST_PROCESSES = 8


def describe(result: Result) -> Iterator[Block]:
    """A line for each process, since each has a GPU and a clock of its own. Nothing without the evidence."""
    if is_sampled(result) and not has_all_launches(result):  # the gaps before the chosen launches alone would mislead
        return
    found = idleness(result)
    several = bool(found) and processes.are_several(result)
    if len(found) > MOST_PROCESSES:
        found.sort(key=lambda each: -each.idle_ns / each.wall_ns)
    for each in found[:MOST_PROCESSES]:
        share = f"{format_time(each.idle_ns)} of {format_time(each.wall_ns)} ({each.idle_ns / each.wall_ns:.0%})"
        yield Text(f"No kernel{_owner(each) if several else ''} ran for {share}.{_long_gaps(each)}")
    if rest := found[MOST_PROCESSES:]:
        yield less_idle(len(rest))


def less_idle(process_count: int) -> Text:
    """The line for the processes that a list of the most idle leaves out."""
    return Text(f"and {cells.plural(process_count, 'more process')}, none of them more idle", quiet=True)


def _owner(each: Idleness) -> str:
    if not each.process:
        return ""
    device = "" if each.process.device is None else f" on GPU {each.process.device}"
    return f" of {processes.called(each.process)}{device}"


def _long_gaps(each: Idleness) -> str:
    if not each.long_gaps:
        return ""
    gaps = f"{cells.counted(len(each.long_gaps), 'gap')} over {format_time(LONG_GAP_NS)}"
    return f" Of that, {format_time(sum(each.long_gaps))} is in {gaps}: start-up, or the host's own work."
