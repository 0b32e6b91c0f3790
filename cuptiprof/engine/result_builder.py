"""Gathers ranges into a `Result`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from cuptiprof import limits
from cuptiprof.analysis.findings import with_findings
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.collector import Recorder
from cuptiprof.metrics.plan import Plan
from cuptiprof.result import Point, Range, Result
from cuptiprof.workloads.runnable import describe
from cuptiprof.workloads.spec import Spec


class ResultBuilder:
    def __init__(self, command: str) -> None:
        self._command = command
        self._ranges: list[Range] = []
        self._seen: Counter[object] = Counter()
        # Each with the first range of the last measurement that used it.
        self._workloads: dict[object, tuple[dict[str, Any], int]] = {}
        self._policies: dict[tuple[str, int], int] = {}  # cache and repeat
        self._environment: dict[str, Any] = {}
        self.settings: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self._ranges)

    def describe(self, recorder: Recorder, **settings: Any) -> None:
        """Notes how the ranges that follow were measured."""
        session, plan = recorder.session, recorder.plan
        self._environment = {**session.environment, "noise_floor": recorder.noise_floor}
        self.settings |= {
            "repeat": session.options.repeat,
            **plan_settings(plan),
            "pass_of": recorder.pass_of,
            "fetch_granularity": session.fetch_granularity,
            "timing": recorder.timing,
            **settings,
        }
        self._policies[self.settings["cache"], self.settings["repeat"]] = len(self)

    def add_workloads(self, specs: Sequence[Spec], point: Point) -> None:
        for spec in specs:
            self._workloads[spec.label, spec.text, tuple(point.items())] = workload_entry(spec, point), len(self)

    def add_measured(self, measured: Iterable[Measured], plan: Plan) -> None:
        self.add(assemble(each, plan) for each in measured)

    def add(self, ranges: Iterable[Range]) -> None:
        numbered = _numbered(ranges, self._seen)
        limits.require(len(self) + len(numbered), limits.RANGES, "ranges", "Measure them in several parts.")
        self._ranges += with_findings(Result(self._command, tuple(numbered), self._environment, self.settings)).ranges

    def result(self, start: int = 0, *, complete: bool = True) -> Result:
        """The ranges from `start` on, as if there had been none before."""
        ranges = self._ranges[start:]
        if start:
            ranges = _numbered((replace(each, occurrence=0) for each in ranges), Counter())
        workloads = tuple(entry for entry, first in self._workloads.values() if first >= start)
        settings = dict(self.settings)
        if len(used := [policy for policy, first in self._policies.items() if first >= start]) > 1:
            caches, repeats = zip(*used, strict=True)  # bare ranges beside replayed ones
            settings |= {"cache": caches[0] if len(set(caches)) == 1 else "mixed", "repeat": max(repeats)}
        return Result(self._command, tuple(ranges), dict(self._environment), settings, workloads, complete=complete)


def _numbered(ranges: Iterable[Range], seen: Counter[object]) -> list[Range]:
    numbered = []
    for each in ranges:
        numbered.append(replace(each, occurrence=seen[each.key]))
        seen[each.key] += 1
    return numbered


def workload_entry(spec: Spec, point: Point) -> dict[str, Any]:
    return {"name": spec.label, "spec": spec.text, **describe(spec), **({"point": point} if point else {})}


def plan_settings(plan: Plan) -> dict[str, Any]:
    return {
        "passes": plan.passes,
        "metrics": list(plan.named),
        "sets": list(plan.sets),
        "labels": dict(plan.labels),
    }
