"""`run --victim`'s report: the victim's own reads in each range."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof.analysis.attribution import HIT, READS
from cuptiprof.analysis.contention import VICTIM, grid_named
from cuptiprof.analysis.tagged_kernels import MIXED, PROGRAM
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.result import Range, Result
from cuptiprof.result.settings import ANY_KERNEL
from cuptiprof.units import format_time

_MOST_ROWS = 40
_MIXED = (
    f"{MIXED} blends launches that ran alone with launches that did not, since the program did not wait for all of its "
    "work between them. An NVTX range around each kind parts them."
)


def describe(result: Result, *, full: bool) -> Iterator[Block]:
    found = [each for each in result.measured_ranges if each.settings.victim and grid_named(each, VICTIM).metrics]
    if not found:
        return
    name, stream = found[0].settings.victim, found[0].settings.victim_stream
    chosen = name if not stream else f"stream {stream}" if name == ANY_KERNEL else f"{name} on stream {stream}"
    yield Heading(f"The victim's own L2 reads: {chosen}")
    header = ("range", "hit rate", "hits", "misses", "busy", "overlap")
    yield Table(header, [_row(each) for each in (found if full else found[:_MOST_ROWS])])
    more = "" if full or len(found) <= _MOST_ROWS else f" --full shows {len(found) - _MOST_ROWS:,} more ranges."
    yield Text(f"In sectors. Overlap is the share of its time in which other work ran.{more}", quiet=True)
    if (PROGRAM, MIXED) in (each.path for each in found):
        yield Text(_MIXED, quiet=True)
    rates = (each.grid(VICTIM)[HIT] for each in found)
    for reason in dict.fromkeys(rate.reason for rate in rates if rate.kind == "estimate"):
        yield Text(f"~ is {reason}.", quiet=True)


def _row(each: Range) -> list[str]:
    victim = each.grid(VICTIM)
    rate, reads = victim[HIT], victim[READS].median
    mark = "~" * (rate.kind == "estimate")
    counts = [cells.MISSING] * 2
    if rate.median is not None and reads is not None:
        hits = min(round(reads * rate.median / 100), reads)
        counts = [mark + cells.number(count) for count in (hits, reads - hits)]
    return [
        cells.title(each),
        mark + cells.rate(rate),
        *counts,
        cells.number(victim.duration_ns.median, format_time),
        cells.number(victim.overlap, "{:.0%}".format),
    ]
