"""Which charts show a result, or several results together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from cuptiprof.analysis.contention import ContentionPoint, contention_points
from cuptiprof.analysis.rates import signals, thinned
from cuptiprof.export import split_figures, summary_figures
from cuptiprof.export.charts import Curves, Dot, Row, Rows, Series, median_bar
from cuptiprof.export.roofline import Roofline
from cuptiprof.report import cells, ranges
from cuptiprof.result import Range, Result, Samples, Timeline
from cuptiprof.units import format_bytes, format_time

_MOST_PANELS, _MOST_ROWS, _MOST_SERIES, _MOST_STEPS = 6, 16, 8, 600
Chart = Curves | Rows | Roofline
Measure = tuple[str, Range, Samples]  # a series' name, the range, and its samples


def main_figure(results: Mapping[str, Result]) -> list[Chart]:
    """Charts of the same thing in several results become one."""
    merged: dict[object, Chart] = {}
    for number, (name, result) in enumerate(results.items()):
        for chart in _charts(result):
            prefix = f"{name}: " * (len(results) > 1)
            if isinstance(chart, Roofline):
                merged[chart.title, number] = replace(chart, title=prefix + chart.title)
            elif isinstance(chart, Curves):
                earlier = merged.get(key := (chart.title, chart.unit, chart.x_name))
                series = [replace(each, name=f"{prefix}{each.name}".removesuffix(": ")) for each in chart.series]
                series[:0] = earlier.series if isinstance(earlier, Curves) else []
                merged[key] = replace(chart, series=series[:_MOST_SERIES])
            else:
                earlier = merged.get(chart.title)
                rows = [
                    replace(row, name=prefix + row.name, colour=row.colour or (number % 8) * (len(chart.rows) == 1))
                    for row in chart.rows
                ]
                rows[:0] = earlier.rows if isinstance(earlier, Rows) else []
                merged[chart.title] = replace(chart, rows=rows[: 2 * _MOST_ROWS])
    charts = list(merged.values())
    times = [
        dot.x for each in charts if isinstance(each, Curves) and each.filled for one in each.series for dot in one.dots
    ]
    return [
        replace(each, window=(min(times), max(times))) if isinstance(each, Rows) and each.window and times else each
        for each in charts
    ]


def schedule(each: Range) -> Rows | None:
    """When each grid ran, in the range's middle replay by length."""
    spans = each.span_ns.samples
    timed = sorted((index for index, span in enumerate(spans) if span), key=lambda index: spans[index] or 0)
    if not timed:
        return None
    replay, rows = timed[len(timed) // 2], []
    for number, grid in enumerate(each.grids[:_MOST_ROWS]):
        for start, end in zip(grid.start_ns[replay : replay + 1], grid.end_ns[replay : replay + 1], strict=False):
            if start is not None and end is not None:
                rows.append(Row(grid.name, [(start, end)], format_time(end - start), colour=number))
    return Rows(cells.title(each), "nanosecond", rows, (0, spans[replay] or 1)) if rows else None


def _charts(result: Result) -> Iterator[Chart]:
    if result.timeline:
        yield from _over_time(result.timeline)
        return
    if result.plans:
        yield from split_figures.of_plans(result)
        return
    found = contention_points(result)
    if not found and (summed := summary_figures.chart(result)):
        yield summed
        return
    panels = _contention(found) if found else _ranges(result)
    for title, unit, measures in panels:
        if measures := [each for each in measures if each[2].median is not None]:
            yield _curves(result, title, unit, measures) or _bars(title, unit, measures)
    if len(found) == 1 and found[0].contended.causes:
        yield split_figures.of_causes(found[0].contended.causes)


def _contention(found: Sequence[ContentionPoint]) -> Iterator[tuple[str, str, list[Measure]]]:
    for title, unit, metric in (
        ("The victim's L2 hit rate", "percent", "l2.read_hit_pct"),
        ("The victim's DRAM reads", "byte", "dram.read_bytes"),
        ("The victim's time", "nanosecond", None),
    ):
        yield title, unit, [
            (name, point.contended, samples)
            for point in found
            for name, samples in zip(("alone", point.word), point.own(metric) if metric else point.times, strict=True)
        ]  # fmt: skip


def _ranges(result: Result) -> Iterator[tuple[str, str, list[Measure]]]:
    labels = result.shared_settings.labels
    for name in ranges.headline(result)[: _MOST_PANELS - 1]:
        having = [(_name(each), each, each[name]) for each in result.ranges if name in each]
        yield labels.get(name) or ranges.SHORT.get(name, name), having[0][2].unit, list(having)
    yield "Time", "nanosecond", [(_name(each), each, each.time_ns) for each in result.ranges]


def _name(each: Range) -> str:
    return cells.title(replace(each, point={}))


def _bars(title: str, unit: str, measures: Sequence[Measure]) -> Rows:
    if len(measures) > _MOST_ROWS:
        title = f"{title} (the {_MOST_ROWS} longest ranges)"
        measures = sorted(measures, key=lambda each: -(each[1].span_ns.median or 0))[:_MOST_ROWS]
    rows = []
    for name, each, samples in measures:
        point = f" [{cells.point_text(each.point)}]" if each.point else ""
        rows.append(median_bar(name + point, samples, unit, int(name in ("contended", "after"))))
    return Rows(title, unit, rows)


def _curves(result: Result, title: str, unit: str, measures: Sequence[Measure]) -> Curves | None:
    """Against the numeric sweep with the most values. Each setting of the others is a series."""
    columns = {name: {each.point.get(name) for _, each, _ in measures} for name in measures[0][1].point}
    numeric = [
        name
        for name, values in columns.items()
        if len(values) > 1 and all(isinstance(each, int | float) for each in values)
    ]
    if not numeric:
        return None
    axis = max(numeric, key=lambda name: len(columns[name]))
    several = len({name for name, _, _ in measures}) > 1
    series: dict[str, list[Dot]] = {}
    for name, each, samples in measures:
        others = cells.point_text({key: value for key, value in each.point.items() if key != axis})
        dot = Dot(float(each.point[axis]), samples.median or 0, samples.min or 0, samples.max or 0)
        series.setdefault(", ".join(filter(None, (name * several, others))), []).append(dot)
    if len(series) > _MOST_SERIES:
        title = f"{title} ({_MOST_SERIES} of {len(series)} series)"
    lines = [Series(name, sorted(dots, key=lambda dot: dot.x)) for name, dots in series.items()]
    marks = _l2_mark(result, axis, [each for _, each, _ in measures])
    return Curves(title, unit, lines, axis, "byte" if cells.is_size(axis) else "", marks)


def _l2_mark(result: Result, axis: str, swept: Sequence[Range]) -> list[tuple[float, str]]:
    """On an axis that is not a size: where the workloads' buffers together would just fill L2."""
    if not (l2 := result.environment.get("l2_bytes")):
        return []
    if cells.is_size(axis):
        return [(l2, f"L2, {format_bytes(l2)}")]
    sizes = {
        float(each.point[axis]): sum(grid.facts.get("footprint_bytes", 0) for grid in each.grids) for each in swept
    }
    for (left, below), (right, above) in pairwise(sorted(sizes.items())):
        if below < l2 <= above:
            return [(left + (right - left) * (l2 - below) / (above - below), f"data = L2, {format_bytes(l2)}")]
    return []


def _over_time(timeline: Timeline) -> Iterator[Chart]:
    if not timeline.start_ns:
        return
    first, last = timeline.start_ns[0], timeline.end_ns[-1]
    panels: dict[tuple[str, str], list[Series]] = {}
    for signal in signals(timeline):
        steps: list[tuple[float, float, float | None]] = list(
            zip(timeline.start_ns, timeline.end_ns, signal.values, strict=True)
        )
        if len(steps) > _MOST_STEPS:
            edges = pairwise(first + (last - first) * index / _MOST_STEPS for index in range(_MOST_STEPS + 1))
            steps = [(*edge, value) for edge, value in zip(edges, thinned(signal, timeline, _MOST_STEPS), strict=True)]
        dots = [Dot(time, value, value, value) for *times, value in steps if value is not None for time in times]
        title, name = ("DRAM reads and writes", signal.dram) if signal.dram else (signal.name, "")
        panels.setdefault((title, signal.unit), []).extend([Series(name, dots)] if dots else [])
    for (title, unit), series in list(panels.items())[:_MOST_PANELS]:
        yield from [Curves(title, unit, series, "", "nanosecond", filled=True)] if series else []
    lanes: dict[str, list[tuple[float, float]]] = {}
    for each in sorted(timeline.launches, key=lambda launch: launch.start_ns):
        spans = lanes.setdefault(each.grid, [])
        if spans and each.start_ns - spans[-1][1] < (last - first) / _MOST_STEPS:  # too small a gap to see
            spans[-1] = (spans[-1][0], max(spans[-1][1], each.end_ns))
        else:
            spans.append((each.start_ns, each.end_ns))
    if lanes:
        rows = [Row(name, spans, colour=number + 2) for number, (name, spans) in enumerate(lanes.items())]
        yield Rows("Kernels", "nanosecond", rows, (first, last))
