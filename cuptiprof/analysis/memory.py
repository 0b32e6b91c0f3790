"""The traffic at each cache level, in rows that add up to the hardware's own total."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.analysis.range_view import RangeView
from cuptiprof.hierarchy import COLUMNS, Level


@dataclass(frozen=True)
class Row:
    """One kind of traffic at one level."""

    name: str
    requests: float
    sectors: float
    hits: float
    misses: float

    @property
    def counts(self) -> tuple[float, float, float, float]:
        return self.requests, self.sectors, self.hits, self.misses

    @property
    def hit_pct(self) -> float | None:
        return 100 * self.hits / self.sectors if self.sectors > 0 else None


@dataclass(frozen=True)
class LevelTraffic:
    """One cache level's rows, with the hardware's own total and hit rate."""

    level: Level
    rows: Sequence[Row]  # reads first, "other" last
    total: Row
    headline_pct: float | None
    read_hit_pct: float | None  # of the first row, and steadier than the ratio of its counts

    def row(self, name: str) -> Row | None:
        return next((row for row in self.rows if row.name == name), None)


def level_traffic(view: RangeView, level: Level) -> LevelTraffic | None:
    """None unless the level's set was collected."""

    def row(name: str, parts: Sequence[str]) -> Row | None:
        columns = [[view[level.counter(column, part)] for part in parts] for column in COLUMNS]
        if any(None in column for column in columns):
            return None
        return Row(name, *(sum(each or 0 for each in column) for column in columns))

    rows = [found for name, parts in level.rows.items() if (found := row(name, parts))]
    if not (total := row("total", [""])) or not rows or rows[0].name != next(iter(level.rows)):
        return None
    rest = (whole - sum(parts) for whole, *parts in zip(total.counts, *(each.counts for each in rows), strict=True))
    steady = view[level.read_hit_rate]
    read_hit_pct = rows[0].hit_pct if steady is None else steady
    return LevelTraffic(level, [*rows, Row("other", *rest)], total, view[level.headline], read_hit_pct)


def pulls(found: LevelTraffic) -> list[tuple[Row, float]]:
    """How many points each row moves the overall hit rate away from the reads' rate, largest first. They add up."""
    reads, base = found.rows[0], found.rows[0].hit_pct
    if base is None or not found.total.sectors:
        return []
    moves = [
        (row, (100 * row.hits - base * row.sectors) / found.total.sectors) for row in found.rows if row is not reads
    ]
    return sorted(moves, key=lambda move: -abs(move[1]))
