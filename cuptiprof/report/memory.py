"""The memory report: traffic followed from L1 through L2 to DRAM."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof import formulas
from cuptiprof.analysis.memory import LevelTraffic, Row, level_traffic, pulls
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.hierarchy import L1, L2
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Table, Text
from cuptiprof.units import SECTOR_BYTES, format_bandwidth, format_bytes

_LEAST_MERGING = 1.2
_LEAST_PULL = 0.5  # points
_WIDEST_COUNT = 99_999_999  # any wider, and the table would not fit 80 columns


def describe(view: RangeView) -> Iterator[Block]:
    for level in (L1, L2):
        if found := level_traffic(view, level):
            # Rows with no traffic would only hide the others.
            rows = [row for row in found.rows if any(row.counts) or row is found.rows[0] or row is found.rows[-1]]
            header = (level.name, "requests", "sectors", "hits", "misses", "hit", "bytes")
            yield Table(header, [_cells(row, found) for row in (*rows, found.total)])
            yield Text(_rates(found, view))
    moved = {word: view.dram_bytes(direction) for word, direction in (("reads", "read"), ("writes", "write"))}
    if rows_ := [_dram(word, size, view) for word, size in moved.items() if size is not None]:
        yield Table(("DRAM", "sectors", "bytes", "over kernel time"), rows_)


def _count(value: float) -> str:
    return (
        f"{value:,.0f}" if abs(value) <= _WIDEST_COUNT else f"{value / 1e6:,.1f}M" if value < 1e11 else f"{value:.3e}"
    )


def _cells(row: Row, found: LevelTraffic) -> list[str]:
    # "other" is a difference between passes, so a rate of it would be mostly noise.
    hit_pct = found.read_hit_pct if row is found.rows[0] else row.hit_pct
    rate = "" if row.name == "other" else cells.number(hit_pct, cells.percent)
    return [row.name, *map(_count, row.counts), rate, format_bytes(row.sectors * SECTOR_BYTES)]


def _dram(word: str, size: float, view: RangeView) -> list[str]:
    return [word, _count(size / SECTOR_BYTES), format_bytes(size), _bandwidth(size, view)]


def _bandwidth(size: float, view: RangeView) -> str:
    return format_bandwidth(size * 1e9 / view.kernel_ns) if view.kernel_ns else cells.MISSING


def _rates(found: LevelTraffic, view: RangeView) -> str:
    reads = found.rows[0]
    own = "undefined, as there were none" if found.read_hit_pct is None else cells.percent(found.read_hit_pct)
    headline = cells.number(found.headline_pct if found.total.sectors else None, cells.percent)
    text = f"Hit rate of {reads.name}: {own}. Headline, over all rows: {headline}"
    if moves := [f"{row.name} {points:+.1f}" for row, points in pulls(found) if abs(points) >= _LEAST_PULL]:
        text += f" (in points: {', '.join(moves)})"
    text += "."
    if found.level is L2:
        from_sms = sum(row.sectors for row in found.rows if row.name.startswith("SM")) * SECTOR_BYTES
        text += f" SMs moved {_bandwidth(from_sms, view)}." if from_sms and view.kernel_ns else ""
        text += _merged(view)
        text += " Fabric is traffic between L2's halves, counted again in the second." if found.row("fabric") else ""
        text += f" Other is {found.level.other}."
    return text


def _merged(view: RangeView) -> str:
    """From Hopper on, SMs' requests for one line can be merged on their way to L2."""
    taken = view[formulas.L1_FILLS] or view[L1.counter("misses", *L1.rows["global loads"])] or 0
    given = view[formulas.SM_READS] or 0
    if not given or taken < max(_LEAST_MERGING * given, given + (view.floor() or 0)):
        return ""
    rates = [_bandwidth(sectors * SECTOR_BYTES, view) for sectors in (taken, given)]
    return f" They took in {rates[0]} while L2 gave {rates[1]}, because requests for one line were merged before L2."
