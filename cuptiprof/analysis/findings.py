"""Findings: what a result's own numbers say about how far to trust them."""

from __future__ import annotations

from cuptiprof.result import Result


def with_findings(result: Result) -> Result:
    return result
