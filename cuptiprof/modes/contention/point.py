"""One sweep point of `contend`: measures its scenes, and tries each way of splitting them."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cuptiprof.analysis import attribution
from cuptiprof.analysis.attribution import METHODS, OVERTIME, OWN_METRICS, Runs, Split
from cuptiprof.engine.assemble import assemble
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.formulas import SM_READS
from cuptiprof.gpu.device import PERSISTING_L2
from cuptiprof.metrics.plan import Plan
from cuptiprof.modes.contention.enemies import ENEMY, VICTIM
from cuptiprof.modes.contention.mode import Contest
from cuptiprof.modes.contention.placement import ROLES, Placement
from cuptiprof.modes.contention.runner import ScenarioRunner, ScenarioSamples, Scene
from cuptiprof.modes.ranges import shared_writes
from cuptiprof.result import Point, Range, Value
from cuptiprof.units import format_bytes
from cuptiprof.workloads.spec import Spec

_Span = tuple[int, int]
_TAGGED_SCENES: dict[str, list[Scene]] = {"tag": ["tag"], "window": ["window"], "difference": []}


class PointMeasurement:
    def __init__(
        self, session: Session, contest: Contest, specs: list[Spec], placement: Placement, scope: ExitStack
    ) -> None:
        self._contest, self._device, self._specs = contest, session.device, specs
        gap, once = contest.gap_seconds(), contest.enemy_once
        self.duel = ScenarioRunner(session, specs, placement.partitions, scope, gap=gap, once=once, after=contest.after)
        self._spans = [self.duel.stage.workshop.spans(spec) for spec in specs]
        self._scenes: list[Scene] = ["victim", "enemy", "after" if contest.after else "together"]
        self.persisting = 0
        if size := contest.persist_bytes(session.device):
            if not (window := self._window_over(VICTIM)):
                raise InputError(f"persist needs a window over the victim's data, but {self._no_window(VICTIM)}.")
            self.persisting = scope.enter_context(session.gpu.limited(PERSISTING_L2, size))
            scope.callback(session.gpu.when_idle, session.gpu.demote_persisting_lines)
            share = min(self.persisting / window[1], 1.0)
            self.duel.stage.streams[VICTIM].set_window(*window, persisting=True, share=share)

    def measure(self, recorder: Recorder, point: Point) -> list[Range]:
        if self._contest.after:
            *alone, last = self._play(recorder)[0]
            last = _own(last, "after")
        else:
            *alone, last = self._attribute(recorder)
        return [replace(each, point=point) for each in (*(_own(each, "alone") for each in alone), last)]

    def _play(self, recorder: Recorder, *tagged: Scene, attempts: int = 3) -> tuple[list[Range], list[ScenarioSamples]]:
        played = list(self.duel.play(recorder, [*self._scenes, *tagged], attempts).values())
        return [_assemble(each, recorder) for each in played], played

    def _attribute(self, recorder: Recorder) -> list[Range]:
        """The first method that passes its checks gives the range `together`."""
        rejected: dict[str, str] = {}
        ranges: list[Range] = []
        split = Split("none")
        for method in [self._contest.attribution] if self._contest.attribution else METHODS:
            if obstacle := self._obstacle(method, recorder.plan):
                rejected[method] = obstacle
                continue
            if method != "difference" or not ranges:
                ranges, played = self._play(recorder, *_TAGGED_SCENES[method])
            if method == "window" and (obstacle := self._own_window()):  # a Launch's shows once it has run
                rejected[method] = obstacle
                continue
            runs = Runs(ranges[0], ranges[1], ranges[2], played[2].steady)
            if method == "difference":
                attempt = attribution.by_difference(runs)
            else:
                attempt = attribution.by_tag(method, runs, ranges[3], played[3].steady, recorder.pass_of)
            if not attempt.failure:
                split = attempt
                break
            rejected[method] = attempt.failure
        if not ranges:
            ranges, played = self._play(recorder)
        together = ranges[3 if _TAGGED_SCENES.get(split.method) else 2]

        shares = [split.victim, split.enemy]
        if not split.victim:
            why = "not attributable: " + "; ".join(f"{method}: {reason}" for method, reason in rejected.items())
            shares[VICTIM] = {name: Value((), together[name].unit, "derived", why) for name in OWN_METRICS}
        name = split.method if split.victim else None
        evidence = {
            "attribution": name,
            "rejected": rejected,
            **split.evidence,
            "enemy_work": {"amount": played[2].amount, "unit": self.duel.enemy.unit},
            **({"shared_writes": raced} if (raced := shared_writes(self._specs)) else {}),
        }
        grids = tuple(
            replace(grid, metrics=own, attribution=name if own else None)
            for grid, own in zip(together.grids, shares, strict=True)
        )
        evidence = {**together.evidence, **evidence}
        return [*ranges[:2], replace(together, name="together", path=("together",), grids=grids, evidence=evidence)]

    def with_totals(self, ranges: list[Range], recorder: Recorder) -> list[Range]:
        extras, _ = self._play(recorder, attempts=1)  # more work would make these totals unlike the others
        return [
            replace(each, metrics={**extra.metrics, **each.metrics}, counts={**each.counts, **extra.counts})
            for each, extra in zip(ranges, extras, strict=True)
        ]

    def _obstacle(self, method: str, plan: Plan) -> str | None:
        """Why a method cannot even be tried."""
        if method == "difference":
            shared = any(_overlap(mine, theirs) for mine in self._spans[VICTIM] for theirs in self._spans[ENEMY])
            return "the two share data, so the enemy can hit on the victim's" if shared else None
        if attribution.TWINS[SM_READS] not in plan.units:
            return f"{plan.chip.name} does not count reads by eviction class"
        if method == "tag":
            if not self.duel.enemy.taggable:
                return "the enemy is not PTX, so its loads cannot be rewritten"
            try:
                self.duel.enemy.prepare(alone=True, tagged=True)
            except WorkloadError as error:
                return f"its rewritten PTX did not compile ({str(error).splitlines()[-1]})"
            return None
        if obstacle := self._own_window():
            return obstacle
        self.duel.window = self._window_over(ENEMY) or (0, 0)
        return None if self.duel.window[1] else self._no_window(ENEMY)

    def _own_window(self) -> str | None:
        window = self.duel.stage.streams[ENEMY].window_bytes()
        return "the enemy sets an access-policy window of its own" if window else None

    def _window_over(self, side: int) -> _Span | None:
        """One window over all of a side's data if that can be done, else over its largest buffer."""
        if not (spans := self._spans[side]):
            return None
        start = min(address for address, _ in spans)
        whole = (start, max(map(sum, spans)) - start)
        for window in (whole, max(spans, key=lambda span: span[1])):
            foreign = side == ENEMY and any(_overlap(window, span) for span in self._spans[VICTIM])
            if window[1] <= self._device.max_window_bytes and not foreign:
                return window
        return None

    def _no_window(self, side: int) -> str:
        if not self._spans[side]:
            return f"the {ROLES[side]}'s data is not known (list it in Launch(data=...))"
        most = format_bytes(self._device.max_window_bytes)
        return f"the {ROLES[side]}'s data is shared, or larger than a window's {most}"


def _overlap(first: _Span, second: _Span) -> bool:
    return first[0] < sum(second) and second[0] < sum(first)


def _own(alone: Range, how: str) -> Range:
    """With one workload in the range, the totals are its own."""
    own = {name: alone[name] for name in OWN_METRICS}
    return replace(alone, grids=tuple(replace(grid, metrics=own, attribution=how) for grid in alone.grids))


def _assemble(played: ScenarioSamples, recorder: Recorder) -> Range:
    """Leaves out each sample that would set one pass's enemy traffic against another's."""
    plan = recorder.plan
    each = assemble(played.measured, plan)
    if all(played.steady):
        return each
    metrics: dict[str, Any] = dict(each.metrics)
    for metric in (metric for metric in plan.metrics if not metric.unavailable):
        alone = plan.chip.schedule(metric.counters)
        if not alone or alone.passes > 1 or len({recorder.pass_of.get(name) for name in metric.counters}) > 1:
            kept = tuple(
                value if steady else None
                for value, steady in zip(each[metric.name].samples, played.steady, strict=True)
            )
            metrics[metric.name] = replace(each[metric.name], samples=kept, reason=OVERTIME, code=None)
    return replace(each, metrics=metrics, evidence={**each.evidence, "steady": played.steady})
