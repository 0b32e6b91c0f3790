"""A comparison as flat rows, and as JSON data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cuptiprof.analysis.comparison import Comparison
from cuptiprof.analysis.means import Mean
from cuptiprof.analysis.thresholds import Outcome
from cuptiprof.export.rows import key_columns
from cuptiprof.report import cells
from cuptiprof.result import Samples


def flatten(comparison: Comparison, outcomes: Sequence[Outcome]) -> Iterator[dict[str, Any]]:
    broken = {id(change) for outcome in outcomes for change in outcome.broken}
    axes = list(dict.fromkeys(name for each in comparison.changes for name in each.range.point))
    for each in comparison.changes:
        yield {
            **key_columns(each.range, axes),
            "grid": each.grid,
            "metric": each.metric,
            "unit": each.unit,
            "old": each.old.median,
            "new": each.new.median,
            "change": each.difference,
            "change_pct": each.percent if math.isfinite(each.percent or 0) else None,
            "verdict": each.verdict,
            "breaks_limit": id(each) in broken,
            "note": each.reason,
            **({} if each.range.rank is None else {"rank": each.range.rank}),
            **({"by": each.by, "old_margin": _margin(each.old), "new_margin": _margin(each.new)} if each.by else {}),
        }


def _margin(value: Samples) -> float | None:
    return value.margin if isinstance(value, Mean) and value.median is not None else None


def as_data(comparison: Comparison, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        **({"by": comparison.by, "per_step": bool(comparison.step)} if comparison.by else {}),
        "warnings": list(comparison.warnings),
        "limits": [
            {"limit": each.threshold.text, "verdict": each.verdict, "checked": each.checked, "broken": len(each.broken)}
            for each in outcomes
        ],
        "only_old": list(map(cells.title, comparison.only_old)),
        "only_new": list(map(cells.title, comparison.only_new)),
        "changes": list(flatten(comparison, outcomes)),
    }
