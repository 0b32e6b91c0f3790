"""One sweep point of `contend`: measures its scenarios, and tries each way of splitting them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from cuptiprof.analysis import attribution
from cuptiprof.analysis.attribution import METHODS, OVERTIME, OWN_METRICS, Runs, Split
from cuptiprof.analysis.contention import AFTER, ENEMY, VICTIM
from cuptiprof.engine.assemble import assemble
from cuptiprof.engine.collector import Collector
from cuptiprof.engine.job import Job
from cuptiprof.engine.launcher import Launcher, race_evidence
from cuptiprof.engine.restorer import Undo
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.formulas import SM_READS
from cuptiprof.gpu.device import PERSISTING_L2
from cuptiprof.metrics.plan import Metric, Plan
from cuptiprof.modes.contention import scenarios
from cuptiprof.modes.contention.mode import ContentionMode
from cuptiprof.modes.contention.placement import Placement
from cuptiprof.modes.contention.runner import ScenarioRunner, ScenarioSamples
from cuptiprof.modes.contention.scenarios import ENEMY_ALONE, SPLIT_FROM, UNTAGGED, VICTIM_ALONE, Scenario
from cuptiprof.modes.contention.windows import why_no_window, window_over
from cuptiprof.result import Range, RangeSettings, Value
from cuptiprof.workloads.spec import Spec

_ATTEMPTS = 3


@dataclass(frozen=True)
class _Outcome:
    """The scenarios of one loop, which can be set against each other."""

    ranges: Mapping[Scenario, Range]
    samples: Mapping[Scenario, ScenarioSamples]


class PointMeasurement:
    """One victim and one enemy, set up on their SMs for as long as `scope` lasts."""

    def __init__(
        self, job: Job[ContentionMode], session: Session, specs: list[Spec], placement: Placement, scope: ExitStack
    ) -> None:
        self._job, self._mode, self._session = job, job.mode, session
        self._specs, self._placement = specs, placement
        # On shared SMs, priority would spare the victim the wait that it has in a program's ordinary streams.
        urgent = VICTIM if any(placement.partitions) else None
        self._launcher = Launcher(session, specs, placement.partitions, scope, restore=job.restore, urgent=urgent)
        self._runner = ScenarioRunner(job, session, self._launcher, scope)
        self._data = {spec.label: self._launcher.builder.data_of(spec) for spec in specs}
        self._scenarios = scenarios.IN_TURN if job.mode.after else scenarios.SIDE_BY_SIDE
        self._persisting = self._persist(job.mode.persist_bytes(session.device), scope)

    def _persist(self, size: int, scope: ExitStack) -> int:
        """Keeps the victim's data in that much persisting L2. Returns the size as the driver rounded it."""
        if not size:
            return 0
        gpu, most = self._session.gpu, self._session.device.max_window_bytes
        window = window_over(self._data[VICTIM], most)
        if not window:
            why = why_no_window(VICTIM, self._data[VICTIM], most)
            raise InputError(f"persist needs a window over the victim's data, but {why}.")
        granted = scope.enter_context(gpu.limited(PERSISTING_L2, size))
        scope.callback(gpu.when_idle, gpu.demote_persisting_lines)
        stream = self._launcher.workloads[VICTIM].stream
        stream.set_window(window.start, window.size, persisting=True, share=min(granted / window.size, 1.0))
        return granted

    def settings(self, collector: Collector) -> RangeSettings:
        return collector.settings(
            self._runner.cache,
            self._job.repeat,
            restored=bool(self._job.restore) or self._launcher.restorer(Undo.ALL).restores,
            placement=self._placement.how,
            gap_ns=self._mode.gap_ns,
            persist_bytes=self._persisting,
            after=self._mode.after,
            enemy_once=self._mode.enemy_once,
        )

    def split(self, collector: Collector) -> list[Range]:
        """The point's three ranges, each grid with its own figures where they can be had."""
        if self._mode.after:
            ranges = self._run(collector).ranges
            return [_with_own_totals(each, AFTER if each.name == AFTER else "alone") for each in ranges.values()]
        outcome, split, rejected = self._first_sound_split(collector)
        alone = [_with_own_totals(outcome.ranges[scenario], "alone") for scenario in (VICTIM_ALONE, ENEMY_ALONE)]
        return [*alone, self._together(outcome, split, rejected)]

    def with_totals(self, ranges: Sequence[Range], collector: Collector) -> list[Range]:
        """Adds that collector's metrics, from untagged runs."""
        outcome = self._run(collector, attempts=1)  # more work would make these totals unlike the others
        totals = {each.name: each for each in outcome.ranges.values()}
        return [_with_more(each, totals[each.name]) for each in ranges]

    def _run(self, collector: Collector, also: Scenario | None = None, attempts: int = _ATTEMPTS) -> _Outcome:
        wanted = list(self._scenarios)
        if also and also not in wanted:
            wanted.append(also)
        samples = self._runner.run(collector, wanted, attempts)
        return _Outcome({scenario: _assemble(each, collector) for scenario, each in samples.items()}, samples)

    def _first_sound_split(self, collector: Collector) -> tuple[_Outcome, Split | None, dict[str, str]]:
        """The split by the first method that passes its checks, if any does, and why each earlier one failed."""
        rejected: dict[str, str] = {}
        outcome: _Outcome | None = None
        for method in [self._mode.attribution] if self._mode.attribution else METHODS:
            if obstacle := self._obstacle(method, collector.plan):
                rejected[method] = obstacle
                continue
            if not outcome or SPLIT_FROM[method] not in outcome.ranges:
                outcome = self._run(collector, also=SPLIT_FROM[method])
            split = self._split_by(method, outcome, collector.pass_of)
            if not split.failure:
                return outcome, split, rejected
            rejected[method] = split.failure
        return outcome or self._run(collector), None, rejected

    def _split_by(self, method: str, outcome: _Outcome, pass_of: Mapping[str, int]) -> Split:
        scenario, ranges = SPLIT_FROM[method], outcome.ranges
        runs = Runs(ranges[VICTIM_ALONE], ranges[ENEMY_ALONE], ranges[UNTAGGED], outcome.samples[UNTAGGED].steady)
        if not scenario.tag:
            return attribution.by_difference(runs)
        if scenario.tag == "window" and (obstacle := self._own_window()):  # a Launch's shows once it has run
            return Split(method, obstacle)
        return attribution.by_tag(method, runs, ranges[scenario], outcome.samples[scenario].steady, pass_of)

    def _together(self, outcome: _Outcome, split: Split | None, rejected: dict[str, str]) -> Range:
        method = split.method if split else None
        together = outcome.ranges[SPLIT_FROM[method] if method else UNTAGGED]
        shares = {VICTIM: split.victim, ENEMY: split.enemy} if split else {VICTIM: _unknown_share(together, rejected)}
        grids = [
            replace(grid, metrics=shares[grid.name], attribution=method) if shares.get(grid.name) else grid
            for grid in together.grids
        ]
        evidence = {
            **together.evidence,
            "attribution": method,
            "rejected": rejected,
            **(split.evidence if split else {}),
            "enemy_work": {"amount": outcome.samples[UNTAGGED].amount, "unit": self._runner.enemy.unit},
            **race_evidence(self._specs),
        }
        return replace(together, grids=tuple(grids), evidence=evidence)

    def _obstacle(self, method: str, plan: Plan) -> str | None:
        """Why a method cannot even be tried."""
        tag = SPLIT_FROM[method].tag
        if not tag:
            shared = any(mine.overlaps(theirs) for mine in self._data[VICTIM] for theirs in self._data[ENEMY])
            return "the two share data, so the enemy can hit on the victim's" if shared else None
        if attribution.TWINS[SM_READS] not in plan.units:
            return f"{plan.chip.name} does not count reads by eviction class"
        return self._rewriting_obstacle() if tag == "tag" else self._own_window() or self._choose_window()

    def _rewriting_obstacle(self) -> str | None:
        enemy = self._runner.enemy
        if not enemy.taggable:
            return "the enemy is not PTX, so its loads cannot be rewritten"
        try:
            enemy.prepare(alone=True, tagged=True)
        except WorkloadError as error:
            return f"its rewritten PTX did not compile ({str(error).splitlines()[-1]})"
        return None

    def _own_window(self) -> str | None:
        window = self._launcher.workloads[ENEMY].stream.window_bytes()
        return "the enemy sets an access-policy window of its own" if window else None

    def _choose_window(self) -> str | None:
        """Gives the runner a window over the enemy's data, or says why there can be none."""
        most = self._session.device.max_window_bytes
        self._runner.window = window_over(self._data[ENEMY], most, avoiding=self._data[VICTIM])
        return None if self._runner.window else why_no_window(ENEMY, self._data[ENEMY], most)


def _with_own_totals(alone: Range, how: str) -> Range:
    """With one workload in the range, the totals are its own."""
    own = {name: alone[name] for name in OWN_METRICS}
    return replace(alone, grids=tuple(replace(grid, metrics=own, attribution=how) for grid in alone.grids))


def _with_more(each: Range, totals: Range) -> Range:
    return replace(
        each,
        metrics={**totals.metrics, **each.metrics},
        counts={**each.counts, **totals.counts},
        evidence={**each.evidence, **{key: value for key, value in totals.evidence.items() if key == "over_ns"}},
    )


def _unknown_share(together: Range, rejected: Mapping[str, str]) -> dict[str, Value]:
    why = "not attributable: " + "; ".join(f"{method}: {reason}" for method, reason in rejected.items())
    return {name: Value((), together[name].unit, "derived", why) for name in OWN_METRICS}


def _assemble(samples: ScenarioSamples, collector: Collector) -> Range:
    """Leaves out each sample that would set one pass's enemy traffic against another's."""
    each = assemble(samples.measured, collector.plan)
    if all(samples.steady):
        return each
    metrics = dict(each.metrics)
    for metric in collector.plan.metrics:
        if not metric.unavailable and _spans_passes(metric, collector):
            value = each[metric.name]
            kept = [sample if steady else None for sample, steady in zip(value.samples, samples.steady, strict=True)]
            metrics[metric.name] = replace(value, samples=tuple(kept), reason=OVERTIME, code=None)
    return replace(each, metrics=metrics, evidence={**each.evidence, "steady": samples.steady})


def _spans_passes(metric: Metric, collector: Collector) -> bool:
    by_itself = collector.plan.chip.schedule(metric.counters)
    passes = {collector.pass_of.get(name) for name in metric.counters}
    return not by_itself or by_itself.passes > 1 or len(passes) > 1
