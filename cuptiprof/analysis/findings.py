"""Findings: what a result's own numbers say about how far to trust them, and what to do next."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from cuptiprof.analysis import conditions, doubts, explanations
from cuptiprof.analysis.traffic import Traffic
from cuptiprof.result import Finding, Result

Rule = Callable[[Traffic], Iterable[str]]  # yields a message for each occurrence

# The codes are stable: programs may test for them.
RULES: dict[str, tuple[Literal["warning", "note"], Rule]] = {
    "unavailable": ("warning", doubts.unavailable),
    "rate-out-of-range": ("warning", doubts.rate_out_of_range),
    "too-small": ("warning", doubts.too_small),
    "passes-disagree": ("warning", doubts.passes_disagree),
    "unstable": ("warning", doubts.unstable),
    "gpu-shared": ("warning", conditions.gpu_shared),
    "no-overlap": ("warning", conditions.no_overlap),
    "shared-sms": ("warning", conditions.shared_sms),
    "not-attributable": ("warning", conditions.not_attributable),
    "shared-buffer": ("warning", conditions.shared_buffer),
    "restore-fills-cache": ("warning", conditions.restore_fills_cache),
    "restore-incomplete": ("warning", conditions.restore_incomplete),
    "fetch-granularity": ("note", explanations.fetch_granularity),
    "write-hits": ("note", explanations.write_hits),
    "far-partition": ("note", explanations.far_partition),
    "other-clients": ("note", explanations.other_clients),
    "host-time": ("note", explanations.host_time),
}


def with_findings(result: Result) -> Result:
    """The result with each range's findings worked out afresh."""

    def findings(traffic: Traffic) -> tuple[Finding, ...]:
        return tuple(
            Finding(code, level, message) for code, (level, rule) in RULES.items() for message in rule(traffic)
        )

    return replace(
        result, ranges=tuple(replace(each, findings=findings(Traffic(result, each))) for each in result.ranges)
    )
