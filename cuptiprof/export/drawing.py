"""Charts for the page. Lines stretch with the window, while text keeps its size."""

from __future__ import annotations

from collections.abc import Iterable

from cuptiprof.export.charts import Axis, Curves, Rows
from cuptiprof.export.figures import Chart
from cuptiprof.export.markup import escape, to_html
from cuptiprof.export.roofline import X_NAME, Y_NAME, Place, Roofline
from cuptiprof.report import cells
from cuptiprof.report.document import Table

_COLOURS = 8  # classes in page.css


def draw(chart: Chart) -> str:
    if isinstance(chart, Roofline):
        body = f'<div class="roofline">{_roofline(chart)}{_spot_legend(chart)}</div>'
    else:
        body = _curves(chart) if isinstance(chart, Curves) else _rows(chart)
    return f"<figure><figcaption>{escape(chart.title)}</figcaption>{body}</figure>"


def _at(axis: Axis, value: float) -> float:
    return round(min(max(100 * axis.place(value), 0), 100), 2)


def _x_labels(axis: Axis) -> str:
    labels = (f'<span style="left:{_at(axis, at)}%">{escape(text)}</span>' for at, text in axis.ticks)
    return f'<div class="x-labels">{"".join(labels)}</div>'


def _points(chart: Curves | Roofline, places: Iterable[Place]) -> str:
    return " ".join(f"{_at(chart.x, across)},{100 - _at(chart.y, up):.2f}" for across, up in places)


def _line(chart: Curves | Roofline, kind: str, *places: Place) -> str:
    return f'<polyline class="{kind}" points="{_points(chart, places)}"/>'


def _position(chart: Curves | Roofline, place: Place) -> str:
    return f"left:{_at(chart.x, place[0])}%;bottom:{_at(chart.y, place[1])}%"


def _frame(chart: Curves | Roofline, kind: str, x_name: str, shapes: Iterable[str], notes: Iterable[str]) -> str:
    """Puts SVG shapes and HTML notes on a chart's grid, between its labelled axes."""
    x, y = chart.x, chart.y
    grid = (_line(chart, "grid", (x.low, at), (x.high, at)) for at, _ in y.ticks)
    labels = (f'<span class="y-label" style="bottom:{_at(y, at)}%">{escape(text)}</span>' for at, text in y.ticks)
    return (
        f'<div class="{kind}"><div class="area">'
        f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="{escape(chart.title)}">'
        f"{''.join([*grid, *shapes])}</svg>{''.join([*labels, *notes])}</div>"
        f'{_x_labels(x)}<div class="x-name">{escape(x_name)}</div></div>'
    )


def _curves(chart: Curves) -> str:
    x, y = chart.x, chart.y
    shapes, notes = [], []
    for at, text in chart.marks:
        shapes.append(_line(chart, "mark", (at, y.low), (at, y.high)))
        side = f"left:{_at(x, at)}%" if _at(x, at) < 50 else f"right:{100 - _at(x, at):.2f}%"
        notes.append(f'<span class="mark-label" style="{side}">{escape(text)}</span>')
    for number, series in enumerate(chart.series):
        colour, dots = f"c{number % _COLOURS}", series.dots
        band = [*((dot.x, dot.high) for dot in dots), *((dot.x, 0 if chart.filled else dot.low) for dot in dots[::-1])]
        shapes.append(f'<polygon class="band {colour}" points="{_points(chart, band)}"/>')
        shapes.append(_line(chart, f"line {colour}", *((dot.x, dot.y) for dot in dots)))
        notes += [
            f'<i class="dot {colour}" style="{_position(chart, (dot.x, dot.y))}" '
            f'title="{escape(cells.format_for(chart.unit)(dot.y))}"></i>'
            for dot in dots
            if not chart.filled and len(dots) <= 40
        ]
    legend = (
        f'<span><i class="c{number % _COLOURS}"></i>{escape(series.name)}</span>'
        for number, series in enumerate(chart.series)
        if series.name
    )
    kind = "curves low" if chart.filled else "curves"
    return f'<div class="legend">{"".join(legend)}</div>{_frame(chart, kind, chart.x_name, shapes, notes)}'


def _roofline(chart: Roofline) -> str:
    x, y = chart.x, chart.y

    def label(kind: str, place: Place, text: object) -> str:
        return f'<span class="{kind}" style="{_position(chart, place)}">{escape(text)}</span>'

    shapes = [_line(chart, "grid", (at, y.low), (at, y.high)) for at, _ in x.ticks]
    shapes.append(_line(chart, "line slope", *chart.slope))
    notes = [f'<span class="mark-label">{Y_NAME}</span>']
    text, middle = chart.slope_label
    notes.append(label("roof-label", middle, text))
    for roof in chart.roofs:
        colour = f"c{roof.colour % _COLOURS}"
        shapes.append(_line(chart, f"line {colour}", *chart.line(roof)))
        notes.append(label(f"roof-label {colour}", (x.high, roof.peak), roof.label))
    for spot, place in chart.placed:
        style = f"{_position(chart, place)};width:{spot.diameter:.0f}pt;height:{spot.diameter:.0f}pt"
        notes.append(f'<i class="spot c{spot.colour % _COLOURS}" style="{style}" title="{escape(spot.name)}"></i>')
    for spot, place, beside in chart.numbers():
        shapes.append(_line(chart, "leader", place, beside))
        notes.append(label("spot-number", beside, spot.number))
    return _frame(chart, "curves", X_NAME, shapes, notes)


def _spot_legend(chart: Roofline) -> str:
    rows = [(str(spot.number), spot.name, cells.percent(spot.share_pct), spot.remark) for spot in chart.spots]
    return to_html([Table(("", "", "time", ""), rows, "rlrl")])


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
