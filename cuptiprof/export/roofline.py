"""The roofline as plain data with its geometry worked out, for the page and the plot to draw alike."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from cuptiprof.export.charts import Axis
from cuptiprof.report import cells
from cuptiprof.units import format_bandwidth

X_NAME, Y_NAME = "operations a DRAM byte", "FLOP/s"
Place = tuple[float, float]
_WIDTH, _HEIGHT = 430, 260  # about how large it is drawn, in points
_LABEL_ROOM = 10  # points
_MOST_TICKS = 9


@dataclass(frozen=True)
class Roof:
    """The most operations a second in one precision, or in several that share it."""

    name: str
    peak: float
    colour: int

    @property
    def label(self) -> str:
        return f"{self.name}: {cells.with_prefix(self.peak)}FLOP/s"


@dataclass(frozen=True)
class Spot:
    """One kernel or range. A logarithmic axis has no place for zero, so some are only in the legend."""

    number: int
    name: str
    share_pct: float
    place: Place | None  # operations a byte, and a second
    colour: int
    remark: str

    @property
    def diameter(self) -> float:
        """In points. Its area grows with its share of the time."""
        return math.sqrt(11**2 + 12 * min(max(self.share_pct, 0), 100))


@dataclass(frozen=True)
class Roofline:
    """Spots under DRAM's slope and the roofs, on logarithmic axes."""

    title: str
    bandwidth: float
    roofs: Sequence[Roof]
    spots: Sequence[Spot]

    @cached_property
    def placed(self) -> list[tuple[Spot, Place]]:
        return [(spot, spot.place) for spot in self.spots if spot.place]

    @cached_property
    def x(self) -> Axis:
        """It reaches left of every ridge to show the slope, and right of them for the roofs' labels."""
        ridges = [roof.peak / self.bandwidth for roof in self.roofs]
        beside_ridges = [ridge * factor for ridge in ridges for factor in (1 / 4, 16)]
        return _decades([*beside_ridges, *(x for _, (x, _) in self.placed)])

    @cached_property
    def y(self) -> Axis:
        below_roofs = [roof.peak * factor for roof in self.roofs for factor in (1 / 4, 1)]
        return _decades([*below_roofs, *(y for _, (_, y) in self.placed)])

    @property
    def slope(self) -> tuple[Place, Place]:
        """DRAM's line, from the edge of the chart up to the highest roof."""
        top = max((roof.peak for roof in self.roofs), default=self.y.high)
        bottom = max(self.x.low * self.bandwidth, self.y.low)
        return (bottom / self.bandwidth, bottom), (top / self.bandwidth, top)

    @property
    def slope_label(self) -> tuple[str, Place]:
        """With the middle of the slope."""
        (left, bottom), (right, top) = self.slope
        return f"DRAM: {format_bandwidth(self.bandwidth)}", (math.sqrt(left * right), math.sqrt(bottom * top))

    def line(self, roof: Roof) -> tuple[Place, Place]:
        return (roof.peak / self.bandwidth, roof.peak), (self.x.high, roof.peak)

    def numbers(self) -> Iterator[tuple[Spot, Place, Place]]:
        """Each dot with its place and its number's: on it, or beside it where another number is in the way."""
        centres = [(self.x.place(x) * _WIDTH, self.y.place(y) * _HEIGHT) for _, (x, y) in self.placed]
        taken: list[Place] = []
        for (spot, place), centre in zip(self.placed, centres, strict=True):
            if _is_free(centre, taken):
                taken.append(centre)
                yield spot, place, place
                continue
            around = _around(centre, spot.diameter / 2 + _LABEL_ROOM)
            chosen = next((each for each in around if _is_free(each, [*taken, *centres])), centre)
            taken.append(chosen)
            yield spot, place, (_value(self.x, chosen[0] / _WIDTH), _value(self.y, chosen[1] / _HEIGHT))


def _is_free(place: Place, others: Sequence[Place]) -> bool:
    return all(math.dist(place, other) >= _LABEL_ROOM for other in others)


def _around(centre: Place, distance: float) -> Iterator[Place]:
    """Below and to the right first, which is away from the slope."""
    for radius in (distance, distance + _LABEL_ROOM):
        for degrees in (-45, 0, -90, -135, 45, 180, 90, 135):
            angle = math.radians(degrees)
            yield centre[0] + radius * math.cos(angle), centre[1] + radius * math.sin(angle)


def _value(axis: Axis, fraction: float) -> float:
    return axis.low * math.pow(axis.high / axis.low, fraction)


def _decades(values: Sequence[float]) -> Axis:
    """With a margin, so that the dots at the ends are whole."""
    low, high = math.log10(min(values)), math.log10(max(values))
    margin = max(0.08 * (high - low), 0.25)
    powers = range(math.ceil(low - margin), math.floor(high + margin) + 1)
    ticks = [10.0**power for power in powers[:: len(powers) // _MOST_TICKS + 1]]
    labels = [(tick, cells.with_prefix(tick)) for tick in ticks]
    return Axis(10 ** (low - margin), 10 ** (high + margin), labels, log=True)
