"""CSV with ncu's columns. Every field is quoted, and numbers have no separators."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence

from cuptiprof.export.ncu_pages import SPREAD, Style, identity, lines_of, readings, summaries, written
from cuptiprof.export.rows import as_text
from cuptiprof.result import Range, Result

Row = dict[str, str]
_PUSHED = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
_STARTED = "Id:Domain:Start/Stop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
_BEFORE_NVTX = ("Process ID", "Process Name", "Host Name")
_GPU_FIRST = (*_BEFORE_NVTX, "Device", "CC")


def to_csv(result: Result, style: Style) -> str:
    rows = list((_summary if style.summary else _raw if style.raw else _details)(result, style))
    text = io.StringIO()
    columns = list(dict.fromkeys(column for row in rows for column in row))
    writer = csv.DictWriter(text, columns, "n/a", quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue() if rows else ""


def _details(result: Result, style: Style) -> Iterator[Row]:
    for number, each in enumerate(result.ranges):
        who = _who(number, result, each, style)
        for section, name, unit, [text] in lines_of(result, each, style):
            yield {**who, **_metric(section, name, unit, in_body=style.parts != "header"), "Metric Value": text}


def _raw(result: Result, style: Style) -> Iterator[Row]:
    """The first row holds the units."""
    found = [{one.name: one for one in readings(result, each, style)} for each in result.ranges]
    rows = [_who(number, result, each, style) for number, each in enumerate(result.ranges)]
    units = dict.fromkeys(rows[0], "")
    for name, unit in sorted({name: one.unit for of_range in found for name, one in of_range.items()}.items()):
        units[name], texts = written(unit, [each[name].value if name in each else None for each in found], style)
        for row, text in zip(rows, texts, strict=True):
            row[name] = text
    yield units
    yield from rows


def _summary(result: Result, style: Style) -> Iterator[Row]:
    for who, lines in summaries(result, style):
        first = dict.fromkeys(_GPU_FIRST if style.summary == "per-gpu" else (), "")
        for section, name, unit, texts in lines:
            yield {**first, **_safe(who), **_metric(section, name, unit), **dict(zip(SPREAD, texts, strict=True))}


def _metric(section: str, name: str, unit: str, *, in_body: bool = False) -> Row:
    """Our sections' bodies have no parts, so the column for those is empty."""
    place = {"Section Name": section} if section else {}
    place |= {"Body Item Label": ""} if in_body else {}
    return _safe({**place, "Metric Name": name, "Metric Unit": unit})


def _who(number: int, result: Result, each: Range, style: Style) -> Row:
    who = identity(result, each, style)
    nvtx = _nvtx(each) if style.nvtx else {}
    return _safe({"ID": str(number), **{column: who[column] for column in _BEFORE_NVTX}, **nvtx, **who})


def _nvtx(each: Range) -> Row:
    """A range's payload and colour are not kept."""

    def written_range(label: Sequence[str], number: str = "") -> str:
        domain, name = [*label, "", ""][:2]
        return f' "{number}{domain or "<default domain>"}:{name}{":none" * 6}" '

    around = each.evidence.get("nvtx", {})
    pushed = "".join(map(written_range, around.get("pushed", ())))
    started = "".join(written_range(label, f"{number}:") for number, label in enumerate(around.get("started", ())))
    return {_PUSHED: pushed and f"{around['thread']} {pushed}", _STARTED: started}


def _safe(row: Row) -> Row:
    return {column: as_text(text) for column, text in row.items()}
