"""The first screen: a row for each kernel name or range, longest first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cuptiprof.analysis.kernel_summary import L2_HIT, L2_HIT_ESTIMATE, is_by_kernel, summarize
from cuptiprof.analysis.roofline import PARTS
from cuptiprof.analysis.summary_row import OUTSIDE, SummaryRow
from cuptiprof.analysis.sums import total
from cuptiprof.analysis.views import trace_of
from cuptiprof.names import shortening
from cuptiprof.report import cells, idle, places, ranges
from cuptiprof.report.document import Block, Table, Text
from cuptiprof.result import Result, Value
from cuptiprof.result.settings import OF_OWNERS
from cuptiprof.units import format_time

MOST_ROWS = 15
_MOST_METRICS = 6
_WIDTH = 100
_LEAST_FOR_NAMES, _MOST_FOR_NAMES = 32, 64
_MOST_FOR_OPS = 13
_PARTS = {"dram": "DRAM", "l2": "L2", "l1": "L1", "compute": "compute", "issue": "instruction issue"}
_TIME_BY_BOUND, _MOST_BOUNDS = "time by bound", 2
RANGES_SUM_KERNELS = Text("A range's time is the sum of its kernels', with those of the ranges inside it.", quiet=True)
Columns = dict[str, list[str]]  # by header


def describe(result: Result, by: str, *, full: bool) -> Iterator[Block]:
    rows = summarize(result, by)
    shown, rest = shown_and_rest(rows, full=full)
    named = _named_metrics(result, rows)
    heads = metric_heads(result, list(named)) if len(named) <= _MOST_METRICS else {}
    extra = {head: [_metric(row, name, named[name]) for row in shown] for name, head in heads.items()}
    figures = _times(result, shown) | rates(shown)
    if len(figures) <= 3:
        figures["mean"] = [cells.number(row.mean_ns, format_time) for row in shown]
    if by == "kernel":
        figures = main_owners(shown) | figures
    if room_for_names(figures | extra) > _LEAST_FOR_NAMES:
        figures, extra = figures | extra, {}
    labels = name_column(by, shown, rows, room_for_names(figures))
    yield table(labels | figures, [_rest(rest, by, has_owners=next(iter(figures)) in OF_OWNERS)] if rest else [])
    if extra:
        yield table(labels | extra)
    yield from spelled_out(result, heads)
    if len(named) > _MOST_METRICS:
        yield Text(f"--by {by} --csv has each row's {len(named):,} metrics.", quiet=True)
    yield from _caveats(result, rows, by)
    if not trace_of(result):  # a trace's report leads with its idle time
        idle_lines = list(idle.describe(result))
        yield from idle_lines
        if is_by_kernel(result) and not idle_lines:
            yield Text("--set sampled or --step shows how long the GPU sat idle between kernels.", quiet=True)
    yield from _for_a_verdict(result, rows)


def shown_and_rest(rows: Sequence[SummaryRow], *, full: bool) -> tuple[Sequence[SummaryRow], Sequence[SummaryRow]]:
    """The rest share a line, so a single row is never left over."""
    count = len(rows) if full or len(rows) <= MOST_ROWS + 1 else MOST_ROWS
    return rows[:count], rows[count:]


def name_column(by: str, shown: Sequence[SummaryRow], rows: Sequence[SummaryRow], room: int) -> Columns:
    """The names of `shown`, shortened so that they still differ among all `rows`."""
    shorten = shortening.of_kernels if by == "kernel" else shortening.of_ranges
    short = shorten((row.name for row in rows), room)
    return {by: [short[row.name] for row in shown]}


def main_owners(rows: Sequence[SummaryRow]) -> Columns:
    """The column of each kernel's main op, or where it has none its line. One line for all would say nothing."""
    names = [cells.clipped((row.op or "").lstrip("_"), _MOST_FOR_OPS) or places.innermost(row) for row in rows]
    if any(row.op for row in rows):
        return {"op": names}
    return {"line": names} if len(set(names)) > 1 else {}


def known(columns: Columns) -> Columns:
    """Less the columns that no row has."""
    return {head: column for head, column in columns.items() if set(column) - {cells.MISSING}}


def table(columns: Columns, last_rows: Sequence[Sequence[str]] = ()) -> Table:
    rows = [*zip(*columns.values(), strict=True), *([*row, *[""] * (len(columns) - len(row))] for row in last_rows)]
    align = "".join(
        "l" if not at or head in ("op", "line", "bound", _TIME_BY_BOUND, "verdict") else "r"
        for at, head in enumerate(columns)
    )
    return Table(list(columns), rows, align, folds=True)


def room_for_names(columns: Columns, width: int = _WIDTH, least: int = _LEAST_FOR_NAMES) -> int:
    """What these columns leave of a line, with their headers folded."""
    widths = [max(map(len, (*head.rsplit(" ", 1), *column))) for head, column in columns.items()]
    return min(max(width - sum(widths) - 2 * len(widths), least), _MOST_FOR_NAMES)


def metric_heads(result: Result, metrics: Sequence[str]) -> dict[str, str]:
    """A long metric name is a numbered column, which `spelled_out` explains."""
    room = 48 // max(len(metrics), 1)
    heads = {name: ranges.SHORT.get(name) or _label(result, name) for name in metrics}
    fitting = {head for name, head in heads.items() if name in ranges.SHORT or (head == name and len(head) <= room)}
    return {name: head if head in fitting else f"({number})" for number, (name, head) in enumerate(heads.items(), 1)}


def spelled_out(result: Result, heads: Mapping[str, str]) -> Iterator[Block]:
    for name, head in heads.items():
        if head not in (name, ranges.SHORT.get(name)):
            yield Text(f"{head} {_label(result, name)}", quiet=True)


def _label(result: Result, metric: str) -> str:
    return str(result.shared_settings.labels.get(metric, metric))


def _times(result: Result, rows: Sequence[SummaryRow]) -> Columns:
    return {
        "launches" if is_by_kernel(result) else "count": [f"{row.launches:,}" for row in rows],
        "time": [cells.number(row.time_ns, format_time) for row in rows],
        "share": [cells.number(row.share_pct, cells.percent) for row in rows],
    }


def rates(rows: Sequence[SummaryRow]) -> Columns:
    whole_percent = "{:.0f}%".format
    columns = {
        "DRAM GB/s": [cells.number(row.dram_bytes_per_second, _gigabytes) for row in rows],
        "L2 hit": ["~" * row.l2_hit_is_estimate + cells.number(row.l2_hit_pct, whole_percent) for row in rows],
        "FLOP/s": [cells.number(row.flops_per_second, cells.with_prefix) for row in rows],
    }
    verdicts = {
        "of peak": [cells.number(row.peak_pct, whole_percent) for row in rows],
        "bound": [row.bound or cells.MISSING for row in rows],
    }
    return known(columns | (time_by_bound(rows) or verdicts))


def time_by_bound(rows: Sequence[SummaryRow]) -> Columns:
    """The column that takes the place of the bound where rows are sums of kernels."""

    def shares(row: SummaryRow) -> str:
        most = list(row.time_by_bound.items())[:_MOST_BOUNDS]
        return ", ".join(f"{time_ns / (row.time_ns or 1):.0%} {bound}" for bound, time_ns in most) or cells.MISSING

    return known({_TIME_BY_BOUND: [*map(shares, rows)]})


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f}" if size >= 1e10 else f"{size / 1e9:.1f}"


def _named_metrics(result: Result, rows: Sequence[SummaryRow]) -> dict[str, Value]:
    """Those that were asked for and have no column yet, each with a value that gives its unit."""
    settings = result.shared_settings
    asked = [*settings.metrics, *["l1.load_hit_pct"] * ("l1" in settings.sets)]
    collected = set[str]().union(*(row.metrics for row in rows)) - {L2_HIT, L2_HIT_ESTIMATE}
    return {
        name: next(each.metrics[name] for each in result.measured_ranges if name in each.metrics)
        for name in asked
        if name in collected
    }


def _metric(row: SummaryRow, name: str, example: Value) -> str:
    return cells.short(replace(example, samples=(row.metrics.get(name),)))


def _rest(rows: Sequence[SummaryRow], by: str, *, has_owners: bool) -> list[str]:
    label = cells.counted(len(rows), f"more {by}")
    if by == "range":  # they may lie inside each other, and inside those above
        return [label]
    time_ns = total([row.time_ns for row in rows])
    share = total([row.share_pct for row in rows])
    launches = sum(row.launches for row in rows)
    sums = [f"{launches:,}", cells.number(time_ns, format_time), cells.number(share, cells.percent)]
    return [label, "", *sums] if has_owners else [label, *sums]


def _caveats(result: Result, rows: Sequence[SummaryRow], by: str) -> Iterator[Block]:
    if any(row.l2_hit_is_estimate for row in rows):
        yield Text(f"~ marks an estimate, from {L2_HIT_ESTIMATE}.", quiet=True)
    in_graphs = sum(row.launches_without_counters for row in rows)
    if in_graphs and any(each.metrics for each in result.measured_ranges):
        launches = cells.counted(in_graphs, "launch")
        yield Text(
            f"No counters for {launches} in graphs that were measured whole. --by launch has each graph's.", quiet=True
        )
    if by == "kernel" and (untimed := sum(row.launches_without_time for row in rows)):
        yield Text(f"No time was recorded for {cells.counted(untimed, 'launch')}.", quiet=True)
    if any(each.point for each in result.origins):
        yield Text("The sweep's points are added together. --by launch keeps them apart.", quiet=True)
    if by == "range" and [row.name for row in rows] == [OUTSIDE]:
        were_recorded = result.shared_settings.nvtx or any("nvtx" in each.evidence for each in result.measured_ranges)
        hint = "" if were_recorded else " `run --record-nvtx` keeps the NVTX ranges around each."
        yield Text(f"No launch was inside a range.{hint}", quiet=True)
    elif by == "range" and is_by_kernel(result):
        yield RANGES_SUM_KERNELS
    elif by == "range":
        yield Text("A range includes those inside it. Rates are over the time in which kernels ran.", quiet=True)


def _for_a_verdict(result: Result, rows: Sequence[SummaryRow]) -> Iterator[Block]:
    known = [part for part in PARTS if any(part in row.loads for row in rows)]
    if len(known) == len(PARTS) or "roofline" in result.shared_settings.sets:
        return
    partly = f"Only the peak of {' and '.join(_PARTS[part] for part in known)} was measured. " if known else ""
    yield Text(f"{partly}--set roofline shows FLOP/s, and what bounds each row.", quiet=True)
