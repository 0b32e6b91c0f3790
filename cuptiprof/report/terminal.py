"""Lays blocks out as text. A number is never cut or wrapped."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Iterator

import click

from cuptiprof.errors import printable
from cuptiprof.report.cells import clipped
from cuptiprof.report.document import Block, Code, Heading, Notice, Table, Text

_GAP = "  "
_LEAST_TRAIL = 40
_COLOURS = {"warning": "yellow", "note": "cyan"}


def to_text(blocks: Iterable[Block], width: int = 80, *, colour: bool = False) -> str:
    lines: list[str] = []
    previous: Block | None = None
    for block in blocks:
        is_set_off = isinstance(previous, Notice) or (isinstance(previous, Code) and not previous.attached)
        is_attached = block.attached if isinstance(block, Code) else isinstance(block, Text) and not is_set_off
        continues = isinstance(previous, Heading) or is_attached
        if previous and (isinstance(block, Heading) or not continues):
            lines.append("")
        lines += _lines(block, width)
        previous = block
    text = "\n".join(lines)
    return text if colour else click.unstyle(text)


def _lines(block: Block, width: int) -> Iterable[str]:
    match block:
        case Heading(text):
            return [click.style(line, bold=True) for line in _wrap(text, width)]
        case Text(text, quiet):
            return [click.style(line, dim=True) if quiet else line for line in _wrap(text, width)]
        case Code(text):
            return [printable(line) for line in text.split("\n")]
        case Notice(finding, where):
            title = click.style(
                printable(f"{finding.level}: {finding.code}"), fg=_COLOURS.get(finding.level), bold=True
            )
            return [title + (f" ({printable(where)})" if where else ""), *_wrap(finding.message, width, _GAP)]
    return _trailed(block, width) if block.trails else _table(block, width)


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(min(width, 100), indent, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def _trailed(table: Table, width: int) -> Iterator[str]:
    """The last column goes beside the others if much of it fits there, and else below each row."""
    texts = [printable(row[-1]) for row in table.rows]
    rest = Table(table.header[:-1], [row[:-1] for row in table.rows], table.align)
    header, *lines = _table(rest, sys.maxsize)
    used = max(_cells(click.unstyle(line)) for line in (header, *lines)) + len(_GAP)
    room = width - used
    if room >= min(max(map(len, texts), default=0), _LEAST_TRAIL):
        rows = [[*row, clipped(text, room)] for row, text in zip(rest.rows, texts, strict=True)]
        yield from _table(Table(table.header, rows, table.align), sys.maxsize)
        return
    yield header
    for line, text in zip(lines, texts, strict=True):
        yield from [line, 2 * _GAP + clipped(text, width - 2 * len(_GAP))] if text else [line]


def _table(table: Table, width: int) -> Iterator[str]:
    header, *body = ([printable(cell) for cell in row] for row in (table.header, *table.rows))
    headers = [header]
    if table.folds and sum(_widths([header, *body])) + len(_GAP) * (len(header) - 1) > width:
        parts = [cell.rpartition(" ") for cell in header]
        headers = [[first for first, _, _ in parts], [last for _, _, last in parts]]
    rows = [*headers, *body]
    widths = _widths(rows)
    # Where the table is too wide, a long first cell takes a line of its own.
    room = width - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
    if widths[0] > room >= 8:
        widths[0] = max((size for row in rows if (size := _cells(row[0])) <= room), default=0)
    for number, row in enumerate(rows):
        if not any(row):
            continue
        if _cells(row[0]) > widths[0]:
            yield row[0]
            row[0] = ""
        cells = []
        for index, (cell, size) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (size - _cells(cell))
            cells.append(cell + padding if table.align[index : index + 1] == "l" else padding + cell)
        line = _GAP.join(cells).rstrip()
        yield line if number >= len(headers) else click.style(line, dim=True)


def _widths(rows: Iterable[Iterable[str]]) -> list[int]:
    return [max(map(_cells, column)) for column in zip(*rows, strict=True)]


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
