"""The end of the first screen: what to change."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof.analysis import views
from cuptiprof.report import cells, places
from cuptiprof.report.document import Block, Code, Heading, Text
from cuptiprof.result import Result
from cuptiprof.units import format_time

TITLE = "What to change, with the time at stake in a step"
_INDENT = "   "


def describe(result: Result, width: int) -> Iterator[Block]:
    if not (advice := views.advice(result)) or not (step := views.step(result)):
        return
    yield Heading(TITLE)
    for number, each in enumerate(advice, 1):
        yield Text(f"{number}. {format_time(each.at_stake_ns)} ({each.at_stake_ns / step.time_ns:.0%}): {each.message}")
        if known := [place for place in (each.place, each.library) if place]:
            lines = (cells.clipped(_INDENT + places.with_text(place), width) for place in known)
            yield Code("\n".join(lines), attached=True)
