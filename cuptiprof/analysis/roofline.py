"""How near each part of the GPU came to its peak, and so what bounds a kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, cast

from cuptiprof.analysis.sums import Sums
from cuptiprof.formulas import FLOPS
from cuptiprof.loads import CEILINGS, LOADS
from cuptiprof.result import Result

Bound = Literal["dram", "l2", "l1", "compute", "issue", "latency", "launch"]
PARTS = ("dram", "l2", "l1", "compute", "issue")  # that a verdict needs
_BOUNDING_PCT, _SATURATED_PCT = 50, 90
_KEEPS_UP = 0.9  # a tuned GEMM feeds its tensor cores through L1, so the two loads are about equal
_ISSUE_KEEPS_UP = 0.8  # with the integer pipe, in a kernel whose instructions are mostly for its addresses
_SAME_POINTS = 1  # a ceiling is counted in another pass than the part that sets it
_LAUNCH_NS = 5000  # a kernel that is shorter spends much of its time starting and draining


def peaks(result: Result) -> dict[str, float]:
    """Bytes a second under "dram", and operations a second under each `flops.*` name. Older results have none."""
    return {name: peak for name, peak in (result.environment.get("peaks") or {}).items() if peak > 0}


def loads(sums: Sums, dram_bytes_per_second: float | None, peak_of: Mapping[str, float]) -> dict[str, float]:
    """In percent of its peak, for each part that is known. One that lacks a pass of its counters is not."""
    found = {}
    for part, counters in LOADS.items():
        means = [sums.mean(name) for name in counters if sums.has(name)]
        if means and None not in means:
            found[part] = max(filter(None, means), default=0)
    if "dram" not in found and "dram" in peak_of and dram_bytes_per_second is not None:
        found["dram"] = 100 * dram_bytes_per_second / peak_of["dram"]
    if "compute" in found:
        for name in FLOPS.keys() & peak_of.keys():
            found["compute"] = max(found["compute"], 100 * (sums.per_second(sums.column(name)) or 0) / peak_of[name])
    return found


def ceilings(sums: Sums) -> dict[str, float]:
    """The most that each part's load can be, where the work has ncu's headlines."""
    return {part: most for name, parts in CEILINGS.items() if (most := sums.mean(name)) is not None for part in parts}


def bound(
    known: Mapping[str, float], mean_ns: float | None, at_most: Mapping[str, float] | None = None
) -> Bound | None:
    """None if a part that is not known could be the busiest. `at_most` has what is known of such parts."""
    unknown = max(((at_most or {}).get(part, 100) for part in PARTS if part not in known), default=0)
    busiest = max(known, key=known.__getitem__, default="")
    if (load := known.get(busiest, 0)) < _BOUNDING_PCT:
        if unknown >= _BOUNDING_PCT or mean_ns is None:
            return None
        return "launch" if mean_ns < _LAUNCH_NS else "latency"
    if unknown > load + _SAME_POINTS and (load < _SATURATED_PCT or busiest in ("l1", "issue", "integer")):
        return None
    compute, issue = known.get("compute", 0), known.get("issue", 0)
    if busiest == "l1" and compute >= max(_BOUNDING_PCT, _KEEPS_UP * load):
        return "compute"
    if busiest in ("issue", "integer"):
        is_issue = compute < _BOUNDING_PCT and issue >= max(_BOUNDING_PCT, _ISSUE_KEEPS_UP * load)
        return "issue" if is_issue else "compute"
    return cast(Bound, busiest)


def sampled_bound(known: Mapping[str, float], mean_ns: float, *, has_all_arithmetic: bool) -> Bound | None:
    """Arithmetic that the chip cannot sample may be the cause."""
    found = bound(known, mean_ns)
    if has_all_arithmetic or found not in ("issue", "launch", "latency"):
        return found
    return "compute" if found == "issue" else None
