"""The charts of a summary: the roofline, and time by kernel name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from cuptiprof.analysis.kernel_summary import has_many_launches, is_by_kernel, summarize
from cuptiprof.analysis.roofline import peaks
from cuptiprof.analysis.summary_row import SummaryRow
from cuptiprof.export.charts import Row, Rows
from cuptiprof.export.roofline import Roof, Roofline, Spot
from cuptiprof.formulas import FLOPS
from cuptiprof.names import shortening
from cuptiprof.report import cells
from cuptiprof.result import Result
from cuptiprof.units import format_time

_TIME_BY_KERNEL = "Time by kernel"
_MOST_SPOTS, _MOST_BARS = 12, 15
_NAME_LENGTH = 44
_SAME_ROOF = 0.05  # any closer, and two lines would look like one
_NO_ROOF = 6  # grey


def chart(result: Result) -> Roofline | Rows | None:
    """None for a result that its ranges show better one by one."""
    known = peaks(result)
    has_roofs = "dram" in known and not known.keys().isdisjoint(FLOPS)
    is_long = has_many_launches(result)
    if not (has_roofs or is_long) or any(each.point for each in result.origins):
        return None
    by = "kernel" if is_by_kernel(result) else "range"
    rows = summarize(result, by)
    shorten = shortening.of_kernels if by == "kernel" else shortening.of_ranges
    short = shorten((row.name for row in rows), _NAME_LENGTH)
    if has_roofs and any(map(_can_be_placed, rows[:_MOST_SPOTS])):
        return _roofline(f"Roofline by {by}", rows, short, known)
    return _bars(rows, short) if is_long else None


def is_summed(drawn: object) -> bool:
    """Whether a chart is one of these, and so shows no spread."""
    return isinstance(drawn, Roofline) or (isinstance(drawn, Rows) and drawn.title == _TIME_BY_KERNEL)


def caption(charts: Sequence[object]) -> str:
    if any(isinstance(each, Roofline) for each in charts):
        return "dots grow with their share of the time; roofs are dense peaks at the top clock"
    return "sums over each kernel's launches"


def _bars(rows: Sequence[SummaryRow], short: Mapping[str, str]) -> Rows | None:
    timed = [(short[row.name], row.time_ns, row.share_pct or 0) for row in rows if row.time_ns]
    bars = [_bar(*each) for each in timed[:_MOST_BARS]]
    if rest := timed[_MOST_BARS:]:
        _, times, shares = zip(*rest, strict=True)
        bars.append(_bar(cells.counted(len(rest), "more kernel"), sum(times), sum(shares), colour=_NO_ROOF))
    return Rows(_TIME_BY_KERNEL, "nanosecond", bars) if bars else None


def _bar(name: str, time_ns: float, share_pct: float, colour: int = 0) -> Row:
    return Row(name, [(0, time_ns)], f"{format_time(time_ns)}, {cells.percent(share_pct)}", colour=colour)


def _roofline(title: str, rows: Sequence[SummaryRow], short: Mapping[str, str], known: Mapping[str, float]) -> Roofline:
    used = [name for name in FLOPS if name in known and any(row.flops_by_precision.get(name) for row in rows)]
    levels = _levels(used, known)
    colours = {name: colour for colour, level in enumerate(levels) for name in level}
    roofs = [Roof(", ".join(map(_precision, level)), known[level[0]], colours[level[0]]) for level in levels]
    spots = [_spot(number, row, short[row.name], colours) for number, row in enumerate(rows[:_MOST_SPOTS], 1)]
    return Roofline(title, known["dram"], roofs, spots)


def _levels(precisions: Sequence[str], known: Mapping[str, float]) -> list[list[str]]:
    """Precisions that share a peak, the highest first."""
    levels: list[list[str]] = []
    for name in sorted(precisions, key=lambda name: -known[name]):
        if levels and math.isclose(known[name], known[levels[-1][0]], rel_tol=_SAME_ROOF):
            levels[-1].append(name)
        else:
            levels.append([name])
    return levels


def _precision(metric: str) -> str:
    return metric.removeprefix("flops.").upper().replace("TENSOR_", "tensor ")


def _can_be_placed(row: SummaryRow) -> bool:
    return all(0 < (value or 0) < math.inf for value in (row.flops_per_dram_byte, row.flops_per_second))


def _spot(number: int, row: SummaryRow, name: str, colours: Mapping[str, int]) -> Spot:
    """In the colour of the roof of most of its operations."""
    share = row.share_pct or 0
    if not _can_be_placed(row):
        why = "no FLOPs" if row.flops == 0 else "no DRAM traffic" if row.dram_bytes == 0 else "not measured"
        return Spot(number, name, share, None, _NO_ROOF, f"{why}, so no dot")
    counts = row.flops_by_precision
    colour = colours.get(max(counts, key=counts.__getitem__), _NO_ROOF)
    place = (row.flops_per_dram_byte or 0, row.flops_per_second or 0)
    return Spot(number, name, share, place, colour, f"bound by {row.bound}" if row.bound else "")
