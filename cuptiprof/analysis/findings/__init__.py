"""Findings: what a result's own numbers say about how far to trust them, and what to do next."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from cuptiprof.analysis.findings import accuracy, notes, setup, tuning
from cuptiprof.analysis.findings.remark import Remark
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.result import Finding, Range, Result

Rule = Callable[[RangeView], Iterable[Remark]]

# The codes are stable: programs may test for them.
TUNING: dict[str, tuple[Literal["warning"], Rule]] = {  # faults of the work, which put no number in doubt
    "uncoalesced": ("warning", tuning.uncoalesced),
    "bank-conflicts": ("warning", tuning.bank_conflicts),
    "divergence": ("warning", tuning.divergence),
    "migration": ("warning", tuning.migration),
    "spills": ("warning", tuning.spills),
    "few-blocks": ("warning", tuning.few_blocks),
    "low-occupancy": ("warning", tuning.low_occupancy),
}
RULES: dict[str, tuple[Literal["warning", "note"], Rule]] = {
    "unavailable": ("warning", accuracy.unavailable),
    "rate-out-of-range": ("warning", accuracy.rate_out_of_range),
    "too-small": ("warning", accuracy.too_small),
    "passes-disagree": ("warning", accuracy.passes_disagree),
    "unstable": ("warning", accuracy.unstable),
    "slowed-by-metric": ("warning", accuracy.slowed_by_metric),
    "gpu-shared": ("warning", setup.gpu_shared),
    "no-overlap": ("warning", setup.no_overlap),
    "shared-sms": ("warning", setup.shared_sms),
    "left-partition": ("warning", setup.left_partition),
    "other-context": ("warning", setup.other_context),
    "not-attributable": ("warning", setup.not_attributable),
    "partly-tagged": ("warning", setup.partly_tagged),
    "shared-buffer": ("warning", setup.shared_buffer),
    "restore-fills-cache": ("warning", setup.restore_fills_cache),
    "cache-lost": ("warning", setup.cache_lost),
    "restore-incomplete": ("warning", setup.restore_incomplete),
    "replays-differ": ("warning", setup.replays_differ),
    "lines-incomplete": ("warning", setup.lines_incomplete),
    **TUNING,
    "fetch-granularity": ("note", notes.fetch_granularity),
    "write-hits": ("note", notes.write_hits),
    "far-partition": ("note", notes.far_partition),
    "other-clients": ("note", notes.other_clients),
    "overlapping-ranges": ("note", notes.overlapping_ranges),
    "whole-graph": ("note", notes.whole_graph),
    "host-time": ("note", notes.host_time),
}


def with_findings(result: Result) -> Result:
    """Returns the result with each range's findings worked out afresh."""
    ranges = (replace(each, findings=findings_of(result, each)) for each in result.ranges)
    return replace(result, ranges=tuple(ranges))


def findings_of(result: Result, each: Range) -> tuple[Finding, ...]:
    view = RangeView(result, each)
    return tuple(
        Finding(code, level, remark.message, remark.data)
        for code, (level, rule) in RULES.items()
        for remark in rule(view)
    )
