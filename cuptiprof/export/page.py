"""One self-contained HTML page for one result or several. It has no script, and may load nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cuptiprof.analysis.contention import contention_points
from cuptiprof.analysis.kernel_summary import (
    has_many_launches,
    has_owners,
    is_by_kernel,
    is_sampled,
    launches_by_name,
    ranges_around,
)
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.analysis.views import has_all_launches, overlaps
from cuptiprof.export import figures, summary_figures
from cuptiprof.export.drawing import draw
from cuptiprof.export.flame import draw_flame
from cuptiprof.export.flow import draw_flow
from cuptiprof.export.markup import escape, folded, to_html
from cuptiprof.names import shortening
from cuptiprof.report import advice, cells, comparisons, contents, notices, source, sparklines, totals
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.result import Range, Result
from cuptiprof.result.groups import groups

_MOST_DRAWN = 3  # ranges
_MOST_IN_DETAIL = 200
_MOST_WORKLOADS = 40
_NAME_LENGTH = 60
_WIDTH = 116  # characters of a table, which then fits the page
_OWNERS = "By module, op and line"
# Settings that are too long, or that another one spells out.
_UNLISTED = ("pass_of", "labels", "sections", "listed", "clock")
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""


def to_page(results: Mapping[str, Result]) -> str:
    several, first = len(results) > 1, next(iter(results.values()))

    def each(part: Callable[[Result], str]) -> str:
        """With several results, a column for each."""
        parts = {name: html for name, result in results.items() if (html := part(result))}
        if not several or not parts:
            return "".join(parts.values())
        columns = (f'<div><h3 class="file">{escape(name)}</h3>{html}</div>' for name, html in parts.items())
        return f'<div class="columns">{"".join(columns)}</div>'

    charts = figures.main_figure(results)
    main = _grid(map(draw, charts), stacked=bool(first.timeline))
    paired = several and comparisons.fit_side_by_side(results)
    sections = {
        advice.TITLE: each(_advice),
        "Findings": each(lambda result: to_html(notices.describe(result)) or to_html([Text("None.", quiet=True)])),
        _main_title(first): main and main + to_html([_main_caption(first, charts)]),
        "Side by side": to_html(comparisons.side_by_side(results)) if paired else "",
        "Source": each(lambda result: to_html(source.annotated(result))),
        "Memory flow": each(lambda result: "".join(draw_flow(RangeView(result, one)) for one in _featured(result))),
        "When each grid ran": each(_schedules),
        "Tables": each(_tables),
        _OWNERS: each(_owners),
        "How it was measured": each(lambda result: to_html(_method(result))),
    }
    if all(map(is_sampled, results.values())):  # the answer comes first, and then what is known of the measurement
        tables = sections.pop("Tables")
        sections = {advice.TITLE: "", "Where the time goes": tables, _OWNERS: "", _main_title(first): "", **sections}
    title = escape(f"{len(results)} results" if several else ": ".join(dict.fromkeys((first.command, *results))))
    summary = each(lambda result: to_html(contents.summary(result)))
    body = "\n".join(f"<section><h2>{name}</h2>\n{html}</section>" for name, html in sections.items() if html)
    return framed(title, summary, body)


def framed(title: str, summary: str, body: str) -> str:
    """Returns a whole page. All three are HTML."""
    style = Path(__file__).with_name("page.css").read_text()
    return (
        f"{_HEAD}\n<title>cuptiprof {title}</title><style>\n{style}</style></head>\n"
        f'<body><header><h1><span class="quiet">cuptiprof</span> {title}</h1>{summary}</header>\n'
        f"{body}</body></html>\n"
    )


def _grid(drawn: Iterable[str], *, stacked: bool = False) -> str:
    html = "".join(drawn)
    return html and f'<div class="{"stack" if stacked else "charts"}">{html}</div>'


def _main_title(result: Result) -> str:
    if result.timeline:
        return "Over time"
    if result.plans:
        return "The trade-off"
    if contention_points(result):
        return "Alone against contended"
    return "Sweep" if any(each.point for each in result.origins) else "At a glance"


def _main_caption(result: Result, charts: Sequence[figures.Chart]) -> Text:
    if result.timeline:
        return sparklines.caption(result.timeline)
    if all(map(summary_figures.is_summed, charts)):
        return Text(f"{summary_figures.caption(charts).capitalize()}.", quiet=True)
    return Text("Medians. Whiskers and bands reach from the least sample to the greatest.", quiet=True)


def _featured(result: Result) -> Sequence[Range]:
    """A few ranges to draw: those of `contend`'s last point, or the longest."""
    if found := contention_points(result):
        return found[-1].victim, found[-1].contended
    ranges = result.measured_ranges if has_many_launches(result) else result.ranges  # a trace has no flow to draw
    longest = {id(each) for each in sorted(ranges, key=lambda each: -(each.span_ns.median or 0))[:_MOST_DRAWN]}
    featured = [each for each in ranges if id(each) in longest][:_MOST_DRAWN]
    if not has_many_launches(result):
        return featured
    short = shortening.of_kernels((each.name for each in featured), _NAME_LENGTH)
    return [replace(each, path=(*each.path[:-1], short[each.name])) for each in featured]


def _schedules(result: Result) -> str:
    if result.timeline or result.plans or has_many_launches(result):
        return ""
    points = contention_points(result)
    featured = [points[-1].contended] if points else _featured(result)
    return _grid(draw(chart) for chart in map(figures.schedule, featured) if chart)


def _tables(result: Result) -> str:
    brief = list(contents.tables(result, width=_WIDTH))
    return to_html(brief) + "".join(folded(title, blocks) for title, blocks in _details(result, brief))


def _advice(result: Result) -> str:
    """The section's title takes the place of its heading."""
    return to_html(block for block in advice.describe(result, _WIDTH) if not isinstance(block, Heading))


def _owners(result: Result) -> str:
    """A program that is not PyTorch's has no modules and no ops, but it has lines."""
    if not has_owners(result) or not is_by_kernel(result):
        return ""
    owners = [*(result.events.owners if result.events else ()), *(each.owner for each in result.measured_ranges)]
    known = {
        "module": any(each and each.module for each in owners),
        "op": any(each and each.op for each in owners),
        "line": True,
    }
    parts = [draw_flame(result)]
    for by in filter(known.__getitem__, known):
        brief, full = (list(_owner_table(result, by, full=full)) for full in (False, True))
        parts.append(to_html([Heading(f"By {by}"), *brief]))
        if full != brief:
            parts.append(folded(f"Every {by}", full))
    return "".join(parts)


def _owner_table(result: Result, by: str, *, full: bool) -> Iterable[Block]:
    """Without the step and the gaps, which the page has already."""
    if not result.events or not is_sampled(result):
        return contents.tables(result, by=by, full=full, width=_WIDTH)
    from cuptiprof.report import sampled  # which loads numpy

    return sampled.describe(result, result.events, by, _WIDTH, full=full)


def _details(result: Result, brief: Sequence[Block]) -> Iterator[tuple[str, Iterable[Block]]]:
    is_summed = has_many_launches(result)
    has_ranges = is_summed and any(ranges_around(group.first) for group in groups(result, by_scope=True))
    if is_sampled(result):
        yield "Every kernel", contents.tables(result, full=True, width=_WIDTH)
        if has_all_launches(result):
            yield "Every gap", contents.tables(result, by="gap", full=True)
            if overlaps(result, most=1):
                yield "Every overlap", contents.tables(result, by="overlap", full=True)
        if has_ranges:
            yield "By range", contents.tables(result, by="range")
        return
    if has_ranges:
        yield "By range", totals.describe(result, "range", full=False)
    if (
        len(result.ranges) <= _MOST_IN_DETAIL
        and (full := list(contents.tables(result, full=True, width=_WIDTH))) != brief
    ):
        yield "Every range in full", full
    elif is_summed and len(launches_by_name(result)) > totals.MOST_ROWS + 1:
        yield "Every kernel", totals.describe(result, "kernel", full=True)


def _method(result: Result) -> Iterator[Block]:
    facts = {**result.environment, **result.settings, "cuptiprof": result.tool_version}
    rows = [(name, text) for name, value in facts.items() if name not in _UNLISTED and (text := _text(value))]
    yield Table(("", ""), rows, "ll")
    workloads = [
        (str(each.get("name")), str(each.get("spec")), cells.point_text(each.get("point", {})))
        for each in result.workloads[:_MOST_WORKLOADS]
    ]
    if workloads:
        yield Table(("workload", "spec", ""), workloads, "lll")
    if (more := len(result.workloads) - _MOST_WORKLOADS) > 0:
        yield Text(f"The result file has {more:,} more.", quiet=True)


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_text(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return cells.clipped(", ".join(map(_text, value)), 600)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.0f}" if isinstance(value, int | float) and abs(value) < 1e30 else str(value or "")
