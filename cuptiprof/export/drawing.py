"""Charts for the page. Lines stretch with the window, while text keeps its size."""

from __future__ import annotations

from collections.abc import Iterable

from cuptiprof.export.charts import Axis, Chart, Curves, Rows
from cuptiprof.export.markup import escape
from cuptiprof.report import cells

_COLOURS = 8  # classes in page.css


def draw(chart: Chart) -> str:
    body = _curves(chart) if isinstance(chart, Curves) else _rows(chart)
    return f"<figure><figcaption>{escape(chart.title)}</figcaption>{body}</figure>"


def _at(axis: Axis, value: float) -> float:
    return round(min(max(100 * axis.place(value), 0), 100), 2)


def _x_labels(axis: Axis) -> str:
    labels = (f'<span style="left:{_at(axis, at)}%">{escape(text)}</span>' for at, text in axis.ticks)
    return f'<div class="x-labels">{"".join(labels)}</div>'


def _curves(chart: Curves) -> str:
    x, y = chart.x, chart.y

    def points(pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{_at(x, across)},{100 - _at(y, up):.2f}" for across, up in pairs)

    shapes = [f'<polyline class="grid" points="{points([(x.low, at), (x.high, at)])}"/>' for at, _ in y.ticks]
    notes = [f'<span class="y-label" style="bottom:{_at(y, at)}%">{escape(text)}</span>' for at, text in y.ticks]
    for at, text in chart.marks:
        shapes.append(f'<polyline class="mark" points="{points([(at, y.low), (at, y.high)])}"/>')
        side = f"left:{_at(x, at)}%" if _at(x, at) < 50 else f"right:{100 - _at(x, at):.2f}%"
        notes.append(f'<span class="mark-label" style="{side}">{escape(text)}</span>')
    for number, series in enumerate(chart.series):
        colour, dots = f"c{number % _COLOURS}", series.dots
        band = [*((dot.x, dot.high) for dot in dots), *((dot.x, 0 if chart.filled else dot.low) for dot in dots[::-1])]
        shapes.append(f'<polygon class="band {colour}" points="{points(band)}"/>')
        shapes.append(f'<polyline class="line {colour}" points="{points((dot.x, dot.y) for dot in dots)}"/>')
        notes += [
            f'<i class="dot {colour}" style="left:{_at(x, dot.x)}%;bottom:{_at(y, dot.y)}%" '
            f'title="{escape(cells.format_for(chart.unit)(dot.y))}"></i>'
            for dot in dots
            if not chart.filled and len(dots) <= 40
        ]
    legend = (
        f'<span><i class="c{number % _COLOURS}"></i>{escape(series.name)}</span>'
        for number, series in enumerate(chart.series)
        if series.name
    )
    return (
        f'<div class="legend">{"".join(legend)}</div><div class="curves{" low" * chart.filled}"><div class="area">'
        f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="{escape(chart.title)}">'
        f"{''.join(shapes)}</svg>{''.join(notes)}</div>"
        f'{_x_labels(x)}<div class="x-name">{escape(chart.x_name)}</div></div>'
    )


def _rows(chart: Rows) -> str:
    def bar(kind: str, span: tuple[float, float]) -> str:
        left, right = sorted(_at(chart.x, end) for end in span)
        return f'<i class="{kind}" style="left:{left}%;width:{right - left:.2f}%"></i>'

    lines = [
        f'<div class="row-name"><span>{escape(cells.clipped(row.name, 160))}</span><b>{escape(row.text)}</b></div>'
        f'<div class="track">{"".join(bar(f"bar c{row.colour % _COLOURS}", span) for span in row.spans)}'
        f"{bar('spread', row.spread) if row.spread and row.spread[0] != row.spread[1] else ''}</div>"
        for row in chart.rows
    ]
    return f'<div class="rows">{"".join(lines)}{_x_labels(chart.x)}</div>'
