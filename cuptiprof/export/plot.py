"""The main figure as PNG, SVG or PDF, through matplotlib."""

from __future__ import annotations

import importlib.util
import io
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cuptiprof.errors import InputError, printable, shown
from cuptiprof.export import figures, summary_figures
from cuptiprof.export.charts import Axis, Curves, Rows
from cuptiprof.export.roofline import X_NAME, Y_NAME, Roofline
from cuptiprof.report import cells
from cuptiprof.result import Result

_FORMATS = ("png", "svg", "pdf")
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#b5a800")
_INK = "#1b1f24"
_ROOFLINE_INCHES = 4.6
_GREY = "#5d6670"
_MARKERS = "osD^vPX*"  # so that series stay apart in grey
_STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a kernel's name is text
    "text.usetex": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "cuptiprof",
}


def check_plot(path: str) -> str:
    """The format that the path asks for."""
    if (form := os.path.splitext(path)[1][1:].lower()) not in _FORMATS:
        raise InputError(f"Cannot tell the format of the plot {shown(path, 200)}. End its name in .png, .svg or .pdf.")
    if not importlib.util.find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib. Run `pip install matplotlib`, or use --html, which needs nothing.")
    return form


def to_plot(results: Mapping[str, Result], form: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    if not (charts := figures.main_figure(results)):
        raise InputError(f"{', '.join(results)} has no values to plot. `cuptiprof report` shows why.")
    stacked = any(isinstance(chart, Curves) and chart.filled for chart in charts)
    marked = any(isinstance(chart, Curves) and chart.marks for chart in charts)
    longest = max((len(row.name) for chart in charts if isinstance(chart, Rows) for row in chart.rows), default=0)
    summed = list(map(summary_figures.is_summed, charts))
    columns = 1 if stacked or any(summed) or longest > 16 else 2 if len(charts) == 4 else min(len(charts), 3)
    heights = [_height(chart, stacked=stacked) for chart in charts]
    rows = [max(heights[at : at + columns]) for at in range(0, len(charts), columns)]
    output = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((3.1 * columns if columns > 1 else 6.8, sum(rows) + 0.25), layout="constrained")
        grid = figure.add_gridspec(
            math.ceil(len(charts) / columns), columns, height_ratios=[each - 0.55 for each in rows]
        )
        for number, chart in enumerate(charts):
            cell = grid[divmod(number, columns)]
            if isinstance(chart, Roofline):
                parts = cell.subgridspec(2, 1, height_ratios=(_ROOFLINE_INCHES - 0.7, _legend_height(chart)))
                _roofline(figure.add_subplot(parts[0]), chart)
                _spot_legend(figure.add_subplot(parts[1]), chart)
                continue
            axes = figure.add_subplot(cell)
            axes.set_title(_text(chart.title, 40 if columns > 1 else 80), pad=14 if marked else 6)
            if isinstance(chart, Curves):
                _curves(axes, chart, legend=stacked or number == 0)
            else:
                _rows(axes, chart)
            crowded = columns > 1 and isinstance(chart, Rows) and len(chart.x.ticks) > 4
            x = replace(chart.x, ticks=chart.x.ticks[::2]) if crowded else chart.x
            _scale(axes, "x", x, margin=0.04 * (isinstance(chart, Curves) and not stacked))
        gpus = ", ".join(dict.fromkeys(str(result.environment.get("gpu", "")) for result in results.values()))
        spread = "samples cover the whole GPU" if stacked else "medians, with the least and greatest sample"
        spread = summary_figures.caption(charts) if all(summed) else spread
        figure.supxlabel(_text(f"{gpus}; {spread}", 120), x=0.995, ha="right", fontsize=7, color=_GREY)
        figure.savefig(output, format=form, dpi=200, metadata={"Date": None} if form == "svg" else None)
    return output.getvalue()


def _height(chart: figures.Chart, *, stacked: bool) -> float:
    if isinstance(chart, Roofline):
        return _ROOFLINE_INCHES + _legend_height(chart)
    return (1.3 if stacked else 2.5) if isinstance(chart, Curves) else 0.75 + 0.25 * len(chart.rows)


def _legend_height(chart: Roofline) -> float:
    return 0.17 * len(chart.spots)


def _text(text: str, most: int) -> str:
    return cells.clipped(printable(text), most)


def _scale(axes: Any, name: str, axis: Axis, margin: float) -> None:
    """With a margin, so that markers at the ends are whole."""
    if axis.log:
        getattr(axes, f"set_{name}scale")("log", base=2)
        axes.minorticks_off()
        room = (axis.high / axis.low) ** margin
        ends = (axis.low / room, axis.high * room)
    else:
        room = (axis.high - axis.low) * margin
        ends = (axis.low - room, axis.high + room)
    getattr(axes, f"set_{name}ticks")([at for at, _ in axis.ticks], [text for _, text in axis.ticks])
    getattr(axes, f"set_{name}lim")(*ends)


def _curves(axes: Any, chart: Curves, *, legend: bool) -> None:
    lines = []
    for series, colour, marker in zip(chart.series, _COLOURS, _MARKERS, strict=False):
        x, y, low, high = zip(*((dot.x, dot.y, dot.low, dot.high) for dot in series.dots), strict=True)
        axes.fill_between(x, 0 if chart.filled else low, high, color=colour, alpha=0.18, linewidth=0)
        dotted = not chart.filled and len(x) <= 40
        lines += axes.plot(x, y, color=colour, linewidth=1.3, marker=marker if dotted else None, markersize=3.5)
    for at, text in chart.marks:
        axes.axvline(at, color=_GREY, linewidth=0.8, linestyle="--")
        side = "left" if chart.x.place(at) < 0.25 else "right" if chart.x.place(at) > 0.75 else "center"
        axes.text(at, 1.01, text, transform=axes.get_xaxis_transform(), ha=side, va="bottom", color=_GREY, fontsize=7.5)
    axes.set_xlabel(_text(chart.x_name, 40))
    axes.grid(axis="y")
    _scale(axes, "y", chart.y, margin=0.04)
    if legend and any(series.name for series in chart.series):
        axes.legend(lines, [_text(series.name, 40) for series in chart.series], fontsize=7.5)


def _roofline(axes: Any, chart: Roofline) -> None:
    axes.set_title(_text(chart.title, 80))
    axes.plot(*zip(*chart.slope, strict=True), color=_INK, linewidth=1.4)
    beside = {"textcoords": "offset points", "ha": "right", "va": "bottom", "fontsize": 7.5}
    axes.annotate(*chart.slope_label, xytext=(-12, 8), color=_INK, **beside)
    for roof in chart.roofs:
        axes.plot(*zip(*chart.line(roof), strict=True), color=_colour(roof.colour), linewidth=1.4)
        axes.annotate(roof.label, (chart.x.high, roof.peak), xytext=(0, 1.5), color=_colour(roof.colour), **beside)
    for spot, place, number in chart.numbers():
        axes.scatter(*place, s=spot.diameter**2, color=_colour(spot.colour), alpha=0.45, linewidth=0, zorder=3)
        leader = {"arrowstyle": "-", "color": _GREY, "linewidth": 0.6, "shrinkA": 0, "shrinkB": spot.diameter / 2}
        axes.annotate(
            str(spot.number), place, number, ha="center", va="center_baseline", fontsize=7, weight="bold",
            color=_INK, zorder=4, arrowprops=None if number == place else leader,
        )  # fmt: skip
    axes.set_xlabel(X_NAME)
    axes.set_ylabel(Y_NAME)
    axes.grid()
    _scale(axes, "x", chart.x, margin=0)
    _scale(axes, "y", chart.y, margin=0)


def _spot_legend(axes: Any, chart: Roofline) -> None:
    axes.set_axis_off()
    axes.set_ylim(len(chart.spots) - 0.5, -0.5)
    line = {"va": "center", "fontsize": 8}
    for at, spot in enumerate(chart.spots):
        axes.text(0.02, at, str(spot.number), ha="right", weight="bold", color=_colour(spot.colour), **line)
        axes.text(0.04, at, _text(spot.name, 48), **line)
        axes.text(0.69, at, cells.percent(spot.share_pct), ha="right", **line)
        axes.text(0.72, at, spot.remark, color=_GREY, **line)


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _rows(axes: Any, chart: Rows) -> None:
    for number, row in enumerate(chart.rows):
        spans = [(start, end - start) for start, end in row.spans]
        axes.broken_barh(spans, (number - 0.35, 0.7), color=_colour(row.colour), linewidth=0)
        if row.spread and row.spread[0] != row.spread[1]:
            axes.plot(row.spread, (number, number), color="black", linewidth=0.8, marker="|", markersize=4)
        axes.text(1.02, number, row.text, transform=axes.get_yaxis_transform(), va="center")
    axes.set_yticks(range(len(chart.rows)), [_text(row.name, 44) for row in chart.rows])
    axes.set_ylim(len(chart.rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
