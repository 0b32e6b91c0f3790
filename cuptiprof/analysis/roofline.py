"""How near each part of the GPU came to its peak, and so what bounds a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, cast

from cuptiprof.analysis.sums import Sums
from cuptiprof.formulas import LOADS
from cuptiprof.result import Result

Bound = Literal["dram", "l2", "l1", "compute", "issue", "latency", "launch"]
_BOUNDING_PCT = 50
_KEEPS_UP = 0.9  # a tuned GEMM feeds its tensor cores through L1, so the two loads are about equal
_LAUNCH_NS = 5000  # a kernel that is shorter spends much of its time starting and draining


def peaks(result: Result) -> dict[str, float]:
    """Bytes a second under "dram", and operations a second under each `flops.*` name. Older results have none."""
    return {name: peak for name, peak in (result.environment.get("peaks") or {}).items() if peak > 0}


def loads(sums: Sums, dram_bytes_per_second: float | None, dram_peak: float | None) -> dict[str, float]:
    """In percent of its peak, for each part that is known."""
    found = {}
    for part, counters in LOADS.items():
        if means := [mean for mean in map(sums.mean, counters) if mean is not None]:
            found[part] = max(means)
        elif part == "dram" and dram_peak and dram_bytes_per_second is not None:
            found[part] = 100 * dram_bytes_per_second / dram_peak
    return found


def bound(known: Mapping[str, float], mean_ns: float | None) -> Bound | None:
    """One busy part is enough to name it. To say that none is busy takes all four."""
    busiest = max(known, key=known.__getitem__, default=None)
    if busiest == "l1" and known.get("compute", 0) >= max(_BOUNDING_PCT, _KEEPS_UP * known["l1"]):
        return "compute"
    if busiest and known[busiest] >= _BOUNDING_PCT:
        return cast(Bound, busiest)
    if known.keys() != LOADS.keys() or mean_ns is None:
        return None
    return "launch" if mean_ns < _LAUNCH_NS else "latency"


def sampled_bound(known: Mapping[str, float], mean_ns: float, *, has_all_arithmetic: bool) -> Bound | None:
    """The same where issue is a part of its own. Arithmetic that the chip cannot sample may be the cause."""
    others, issue = {part: load for part, load in known.items() if part != "issue"}, known.get("issue", 0)
    if issue >= max([_BOUNDING_PCT, *others.values()]):
        return "issue" if has_all_arithmetic and others["compute"] < _BOUNDING_PCT else "compute"
    found = bound(others, mean_ns)
    return None if found in ("launch", "latency") and not (has_all_arithmetic and "issue" in known) else found
