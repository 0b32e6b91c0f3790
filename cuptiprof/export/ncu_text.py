"""Text laid out as ncu's is, so that `grep` and `awk` find a metric's name, unit and value on one line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from cuptiprof.analysis.range_view import RangeView
from cuptiprof.errors import printable
from cuptiprof.export.ncu_pages import SPREAD, Line, Style, identity, lines_of, summaries
from cuptiprof.report import memory, terminal
from cuptiprof.result import Range, Result

_INDENT = " " * 4
_PLACE = ("Context", "Stream", "Device", "CC", "Invocations")


def to_text(result: Result, style: Style) -> str:
    lines, last_process = [], None
    for who, body in _summary(result, style) if style.summary else _launches(result, style):
        process = f"[{who['Process ID']}] {who['Process Name']}@{who['Host Name']}"
        lines += [process] * (process != last_process)
        last_process = process
        shape = f" {who['Grid Size']}x{who['Block Size']}" if who.get("Grid Size", "n/a") != "n/a" else ""
        lines.append(
            ", ".join([f"  {who['Kernel Name']}{shape}", *(f"{key} {who[key]}" for key in _PLACE if key in who)])
        )
        lines += [_INDENT + line if line else "" for line in body]
    return "".join(f"{printable(line)}\n" for line in lines)


def _launches(result: Result, style: Style) -> Iterator[tuple[Mapping[str, str], list[str]]]:
    for each in result.ranges:
        body = [*_enclosing(each), *_sections(("Metric Value",), lines_of(result, each, style))]
        if style.parts != "header" and not style.raw and (tables := list(memory.describe(RangeView(result, each)))):
            body += [*terminal.to_text(tables, 100).splitlines(), ""]
        yield identity(result, each, style), body


def _summary(result: Result, style: Style) -> Iterator[tuple[Mapping[str, str], list[str]]]:
    for who, lines in summaries(result, style):
        yield who, list(_sections(SPREAD, lines))


def _enclosing(each: Range) -> Iterator[str]:
    around = each.evidence.get("nvtx", {})
    for kind, separator in (("pushed", "/"), ("started", ", ")):
        if labels := around.get(kind):
            yield f"NVTX, {kind}: {separator.join('@'.join(filter(None, label)) for label in labels)}"


def _sections(figures: Sequence[str], rows: Iterable[Line]) -> Iterator[str]:
    for section, lines in groupby(rows, key=lambda line: line.section):
        table = [("Metric Name", "Metric Unit", *figures), *((line.name, line.unit, *line.texts) for line in lines)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rule = " ".join("-" * width for width in widths)
        header, *body = (
            " ".join([name.ljust(widths[0]), *map(str.rjust, others, widths[1:])]) for name, *others in table
        )
        yield from [f"Section: {section}"] * bool(section)
        yield from (rule, header, rule, *body, rule, "")
