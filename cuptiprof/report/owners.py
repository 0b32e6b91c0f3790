"""The tables by op, module and line, of a sampled result and of an exact one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from cuptiprof.analysis.owners import OF_KERNEL
from cuptiprof.analysis.summary_row import SummaryRow, sum_of_times
from cuptiprof.names import shortening
from cuptiprof.report import cells, places, totals
from cuptiprof.report.document import Block, Table, Text
from cuptiprof.report.totals import Columns
from cuptiprof.result.owners import Place
from cuptiprof.units import format_time

_LEAST_FOR_NAMES, _WIDE = 28, 100  # characters
_INSIDE = "  > "  # begins a library's line, below the user's line that calls it
_BESIDE_A_LINE = ("DRAM GB/s", "tensor", "FLOP/s")
Figures = Callable[[Sequence[SummaryRow]], Columns]


def describe(
    by: str, rows: Sequence[SummaryRow], counters: Figures, steps: int | None, width: int, *, full: bool
) -> Iterator[Block]:
    """`counters` gives those columns for some rows. Times are of one step, if there are `steps`."""
    shown, rest = totals.shown_and_rest(rows, full=full)
    if by == "line":
        yield _lines(shown, rows, counters, steps, width)
    else:
        columns = _times(shown, rows, steps) | counters(shown)
        while len(columns) > 4 and totals.room_for_names(columns, width, 0) < _LEAST_FOR_NAMES:
            columns.popitem()
        names = _short_names(by, rows, totals.room_for_names(columns, width, _LEAST_FOR_NAMES))
        yield totals.table({by: [names[row.name] for row in shown]} | columns)
    if rest:
        share = cells.percent(sum(row.share_pct or 0 for row in rest))
        yield Text(f"--full has {cells.counted(len(rest), f'more {by}')}, with {share}.", quiet=True)
    if by == "module":
        folded = (
            " * stands for layers that repeat, which --full unfolds." if any("*" in row.name for row in rows) else ""
        )
        yield Text(f"A row has a module's own kernels, without those of the modules inside it.{folded}", quiet=True)
    if any(row.backward_ns for row in rows) and by != "op":
        yield Text(f"The backward pass is charged to the {by} of its forward pass.", quiet=True)


def _time(time_ns: float | None, steps: int | None) -> str:
    return format_time(time_ns / (steps or 1)) if time_ns else ""


def _times(shown: Sequence[SummaryRow], rows: Sequence[SummaryRow], steps: int | None) -> Columns:
    columns = {
        "a step" if steps else "time": [_time(row.time_ns, steps) for row in shown],
        "share": [cells.number(row.share_pct, cells.percent) for row in shown],
    }
    if any(row.backward_ns for row in rows):
        columns["backward"] = [_time(row.backward_ns, steps) for row in shown]
    return columns


def with_short_kernels(ops: Sequence[str], room: int) -> dict[str, str]:
    """Returns each op's name, which is shortened as a kernel's if it is one."""
    kernels = [name.removeprefix(OF_KERNEL) for name in ops if name.startswith(OF_KERNEL)]
    short = shortening.of_kernels(kernels, room - len(OF_KERNEL))
    return {name: name for name in ops} | {OF_KERNEL + kernel: OF_KERNEL + short[kernel] for kernel in kernels}


def _short_names(by: str, rows: Sequence[SummaryRow], room: int) -> dict[str, str]:
    """A module's name loses the class of its model, if there is only one and a name follows it."""
    names = {row.name: row.name for row in rows}
    if by == "op":
        names = with_short_kernels(list(names), room)
    elif len({name.partition(".")[0] for name in names if "." in name}) == 1:
        inside = {name: name.partition(".")[2] for name in names}
        names = {name: path if path[:1].isidentifier() else name for name, path in inside.items()}
    short = shortening.of_ranges(names.values(), room)
    return {name: short[text] for name, text in names.items()}


def _lines(
    shown: Sequence[SummaryRow], rows: Sequence[SummaryRow], counters: Figures, steps: int | None, width: int
) -> Table:
    """A line of the user's that calls into a library has its total, and below it the library's longest lines."""
    inside: dict[Place | str, list[SummaryRow]] = defaultdict(list)
    for row in rows:
        inside[row.place or row.name].append(row)
    figures = {head: column for head, column in counters(shown).items() if head in _BESIDE_A_LINE and width >= _WIDE}
    columns = _times(shown, rows, steps) | figures
    own_cells = {id(row): list(each) for row, each in zip(shown, zip(*columns.values(), strict=True), strict=True)}
    body = []
    for place, own in sorted(inside.items(), key=lambda each: -sum(row.time_ns or 0 for row in each[1])):
        label = place if isinstance(place, str) else places.with_text(place)
        if len(own) == 1 and id(own[0]) in own_cells:
            body.append([*own_cells[id(own[0])], label])
        elif listed := [row for row in own if id(row) in own_cells]:
            body.append(
                [*(each for [each] in _times([sum_of_times(own)], rows, steps).values()), *[""] * len(figures), label]
            )
            body += ([*own_cells[id(row)], _INSIDE + _in_library(row)] for row in listed)
    return Table([*columns, "line"], body, "r" * len(columns) + "l", folds=True, trails=True, code=True)


def _in_library(row: SummaryRow) -> str:
    return places.with_text(row.library) if row.library else "the line itself"
