"""The table of a sampled result's kernels or ranges, and what it could not tell."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from cuptiprof.analysis.program.figures import NO_WINDOW, OVERLAPS, TOO_SHORT
from cuptiprof.analysis.program.summary import summarize_sampled
from cuptiprof.analysis.summary_row import OUTSIDE, SummaryRow
from cuptiprof.names import shortening
from cuptiprof.report import cells, steps, totals
from cuptiprof.report.document import Block, Code, Heading, Text
from cuptiprof.report.totals import Columns
from cuptiprof.result import Result
from cuptiprof.result.events import Events
from cuptiprof.units import format_time

_DOUBTFUL, _DOUBTFUL_POINTS = 0.1, 5  # an uncertainty is shown from that share of a rate, or so many points
_LEAST_RATE = 5e10  # bytes a second, under which a rate's uncertainty does not matter
_WHY = {
    OVERLAPS: "ran only beside other kernels, and samples are of the whole GPU",
    TOO_SHORT: "shared samples with busier kernels",
    NO_WINDOW: "ran while no window was open",
}
_MOSTLY_BESIDE_PCT = 20
_NAME_LENGTH = 40


def describe(result: Result, events: Events, by: str, *, full: bool) -> Iterator[Block]:
    rows, step_count = summarize_sampled(result, by), steps.step_count(events)
    shown = rows if full or len(rows) <= totals.MOST_ROWS + 1 else rows[: totals.MOST_ROWS]
    yield from _tables(rows, shown, by, step_count, full=full)
    if by == "range" and [row.name for row in rows] == [OUTSIDE]:
        yield Text("No launch was inside a range. Mark some with NVTX, or with `recording.range(name)`.", quiet=True)
    elif by == "range":
        yield Text("A range's time is the sum of its kernels', with those of the ranges inside it.", quiet=True)
    if full and len(whole := summarize_sampled(result, by, whole_run=True)) and whole != rows:
        yield Heading("The whole run, with its start-up")
        yield from _tables(whole, whole, by, None, full=False)


def _tables(
    rows: Sequence[SummaryRow], shown: Sequence[SummaryRow], by: str, step_count: int | None, *, full: bool
) -> Iterator[Block]:
    figures = _times(shown, step_count) | _known(_main_figures(shown))
    shorten = shortening.of_kernels if by == "kernel" else shortening.of_ranges
    short = shorten((row.name for row in rows), totals.room_for_names(figures))
    labels = {by: [short[row.name] for row in shown]}
    rest = rows[len(shown) :]
    yield totals.table(labels | figures, [_rest(rest, by, step_count)] if rest else [])
    if full and (further := _known(_further_figures(shown))):
        yield totals.table(labels | further)


def _times(rows: Sequence[SummaryRow], step_count: int | None) -> Columns:
    return {
        "launches": [steps.per_step(row.launches, step_count) for row in rows],
        "a step" if step_count else "time": [format_time((row.time_ns or 0) / (step_count or 1)) for row in rows],
        "share": [cells.number(row.share_pct, cells.percent) for row in rows],
    }


def _rest(rows: Sequence[SummaryRow], by: str, step_count: int | None) -> list[str]:
    label = cells.counted(len(rows), f"more {by}")
    if by == "range":  # they may lie inside each other, and inside those above
        return [label]
    launches, time_ns = sum(row.launches for row in rows), sum(row.time_ns or 0 for row in rows)
    share = cells.percent(sum(row.share_pct or 0 for row in rows))
    return [label, steps.per_step(launches, step_count), format_time(time_ns / (step_count or 1)), share]


def _main_figures(rows: Sequence[SummaryRow]) -> Columns:
    def busiest(row: SummaryRow) -> str:
        return max(row.loads, key=row.loads.__getitem__, default="")

    return {
        "DRAM GB/s": [_rate(row.dram_bytes_per_second, row.uncertainty.get("dram_bytes_per_second")) for row in rows],
        "on chip": [_percent(row.on_chip_pct, row.uncertainty.get("on_chip_pct")) for row in rows],
        "tensor": [_percent(row.tensor_pct, row.uncertainty.get("tensor_pct")) for row in rows],
        "of peak": [_percent(row.peak_pct, row.uncertainty.get(busiest(row))) for row in rows],
        "bound": [row.bound or cells.MISSING for row in rows],
    }


def _further_figures(rows: Sequence[SummaryRow]) -> Columns:
    def per_second(name: str) -> list[str]:
        scales = (1e9 / (row.time_ns or 1) for row in rows)
        return [
            _rate(row[name] and row[name] * scale, row.uncertainty.get(name, 0) * scale)
            for row, scale in zip(rows, scales, strict=True)
        ]

    def load(part: str) -> list[str]:
        return [_percent(row.loads.get(part), row.uncertainty.get(part)) for row in rows]

    return {
        "read GB/s": per_second("dram_read_bytes"),
        "write GB/s": per_second("dram_write_bytes"),
        "L2 GB/s": per_second("l2_bytes"),
        "L1": load("l1"),
        "issue": load("issue"),
        "occupancy": [_percent(row.occupancy_pct, row.uncertainty.get("occupancy_pct")) for row in rows],
        "clock MHz": [cells.number(row.clock_hz, lambda hertz: f"{hertz / 1e6:,.0f}") for row in rows],
        "sampled": [f"{row.sampled_launches:,}" if row.sampled_launches else cells.MISSING for row in rows],
    }


def _known(columns: Columns) -> Columns:
    return {head: column for head, column in columns.items() if set(column) - {cells.MISSING}}


def _uncertain(value: float | None, error: float | None, matters: float, form: Callable[[float], str]) -> str:
    if value is None:
        return cells.MISSING
    return f"{form(value)}+-{form(error)}" if error and error > matters else form(value)


def _rate(value: float | None, error: float | None) -> str:
    return _uncertain(value, error, max(_DOUBTFUL * (value or 0), _LEAST_RATE), lambda rate: f"{rate / 1e9:,.0f}")


def _percent(value: float | None, error: float | None) -> str:
    text = _uncertain(value, error, _DOUBTFUL_POINTS, lambda percent: str(round(percent)))
    return text if value is None else f"{text}%"


def doubts(result: Result) -> Iterator[Block]:
    """Says why kernels on the screen lack counters, and how to get them."""
    rows = summarize_sampled(result, "kernel")[: totals.MOST_ROWS + 1]
    short = shortening.of_kernels((row.name for row in rows), _NAME_LENGTH)

    def names(some: Sequence[SummaryRow]) -> str:
        return short[some[0].name] + (f" and {len(some) - 1} more" if len(some) > 1 else "")

    if partly := [row for row in rows if not row.reason and (row.beside_pct or 0) > _MOSTLY_BESIDE_PCT]:
        yield Text(f"{names(partly)} often ran beside other kernels. Counters are from launches alone.", quiet=True)
    for reason, why in _WHY.items():
        if lacking := [row for row in rows if row.reason == reason]:
            yield Text(f"{cells.MISSING}: {names(lacking)} {why}.", quiet=True)
    if first := next((row for row in rows if row.reason in _WHY), None):
        pattern = re.escape(re.split(r"[<(]", first.name)[0].rpartition("::")[2] or first.name)
        program = result.shared_settings.program
        yield Text("For exact counts, with each launch by itself:", quiet=True)
        if program:
            yield Code(f"  cuptiprof run --set roofline -k {shlex.quote(pattern)} -c 20 {program}")
        else:
            yield Code(f'  cuptiprof.Profiler(per_kernel=True, set="roofline", kernel={pattern!r})')
