"""A timeline's samples as people read them: counts become rates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.formulas import (
    DRAM_READ_SHARES,
    DRAM_SHARES,
    DRAM_WRITE_SHARES,
    L2_SECTORS,
    L2_SHARES,
    SM_ACTIVITY,
    TENSOR_SHARES,
    is_additive,
)
from cuptiprof.result import Timeline
from cuptiprof.units import SECTOR_BYTES

_DRAM = {
    "dram.read_bytes": "reads",
    "dram.write_bytes": "writes",
    **dict.fromkeys(DRAM_READ_SHARES, "reads"),
    **dict.fromkeys(DRAM_WRITE_SHARES, "writes"),
}
_NAMES = {
    **dict.fromkeys(DRAM_SHARES, "DRAM traffic"),
    **{name: f"DRAM {direction}" for name, direction in _DRAM.items()},
    **dict.fromkeys((L2_SECTORS, *L2_SHARES), "L2 traffic"),
    SM_ACTIVITY: "SMs active",
    **dict.fromkeys(TENSOR_SHARES, "tensor cores"),
}


@dataclass(frozen=True)
class Signal:
    """One metric over time."""

    name: str
    unit: str
    values: Sequence[float | None]  # one a sample
    dram: str | None  # "reads" or "writes", for the two that share a scale


def signals(timeline: Timeline) -> list[Signal]:
    found = []
    seconds = [(end - start) / 1e9 for start, end in zip(timeline.start_ns, timeline.end_ns, strict=True)]
    for name, value in timeline.metrics.items():
        label, unit, values = _NAMES.get(name, name), value.unit, value.samples
        if values and (is_additive(name) or unit in ("byte", "sector")):
            scale, unit = (SECTOR_BYTES, "byte/second") if unit == "sector" else (1, f"{unit}/second")
            label += "" if unit == "byte/second" else " per second"  # only a bandwidth is printed with its unit
            values = tuple(
                None if count is None or time <= 0 else scale * count / time
                for count, time in zip(values, seconds, strict=True)
            )
        if any(each is not None for each in values):
            found.append(Signal(label, unit, values, _DRAM.get(name)))
    return found


def thinned(signal: Signal, timeline: Timeline, count: int) -> list[float | None]:
    """The mean in each of `count` equal stretches of time."""
    origin, width = timeline.start_ns[0], max(timeline.end_ns[-1] - timeline.start_ns[0], 1) / count
    sums, weights = [0.0] * count, [0.0] * count
    for start, end, value in zip(timeline.start_ns, timeline.end_ns, signal.values, strict=True):
        first, last = (start - origin) / width, (end - origin) / width
        for index in range(max(int(first), 0), min(int(last) + 1, count)) if value is not None else ():
            share = max(min(last, index + 1) - max(first, index), 0)
            sums[index] += share * (value or 0)
            weights[index] += share
    return [total / weight if weight else None for total, weight in zip(sums, weights, strict=True)]
