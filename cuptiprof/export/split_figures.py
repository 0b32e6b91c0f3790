"""The charts of a `split` and of `--why`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cuptiprof.export.charts import Curves, Dot, Row, Rows, Series, median_bar
from cuptiprof.report import cells, split
from cuptiprof.result import Cause, Result, SharingPlan
from cuptiprof.units import format_time


def of_plans(result: Result) -> Iterator[Curves | Rows]:
    """The trade-off, in which up and to the left is better, and the makespans."""
    series: dict[str, list[Dot]] = {"split": []}
    for plan in result.plans:
        series.setdefault(plan.plan, []).extend(_dots(plan))
    series |= {f"best: {split.title(plan)}": _dots(plan) for plan in result.plans if plan.recommended}
    limit = result.shared_settings.max_slowdown
    marks = [(limit, f"limit, {limit:g}x")] if limit else []
    if lines := [Series(name, dots) for name, dots in series.items() if dots]:
        yield Curves("The enemy's throughput, of its own alone", "percent", lines, "victim's slowdown", "factor", marks)
    rows = [
        median_bar(split.title(plan), plan.makespan_ns, "nanosecond", int(plan.recommended)) for plan in result.plans
    ]
    yield Rows("Makespan", "nanosecond", rows)


def of_causes(causes: Sequence[Cause]) -> Rows:
    rows = [
        Row(each.cause, [(0, each.ns.median or 0)], cells.number(each.ns.median, format_time), colour=1)
        for each in causes
    ]
    return Rows("The time that each cause adds", "nanosecond", rows)


def _dots(plan: SharingPlan) -> list[Dot]:
    """None for a victim that was starved."""
    throughput = 100 / plan.enemy_slowdown if plan.enemy_slowdown else 0
    return [Dot(plan.victim_slowdown, throughput, throughput, throughput)] if plan.victim_slowdown else []
