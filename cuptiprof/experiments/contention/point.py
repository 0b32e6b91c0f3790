"""One sweep point of `contend`: measures its scenarios, and tries each way of splitting them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cuptiprof.analysis import attribution
from cuptiprof.analysis.attribution import METHODS, OWN_METRICS, Runs, Split, Tagged
from cuptiprof.analysis.bounds import bounds_evidence
from cuptiprof.analysis.contention import AFTER, ENEMY, VICTIM
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.experiments.contention import scenarios
from cuptiprof.experiments.contention.pair import Outcome, Pair, Setup, run_once
from cuptiprof.experiments.contention.scenarios import ENEMY_ALONE, TAGS, UNTAGGED, VICTIM_ALONE, Tag, tagged
from cuptiprof.experiments.launcher import race_evidence
from cuptiprof.formulas import SM_READS
from cuptiprof.metrics.plan import Plan
from cuptiprof.result import Range, RangeSettings, Samples, Value

_Attempt = tuple[Split, Outcome]


class PointMeasurement:
    """The three ranges of one pair."""

    def __init__(self, setup: Setup, pair: Pair) -> None:
        self._setup, self._pair = setup, pair
        self._job, self._mode = setup.job, setup.job.mode
        self._scenarios = scenarios.IN_TURN if self._mode.after else scenarios.SIDE_BY_SIDE
        self._latest: Outcome | None = None

    def settings(self, collector: Collector, placement: str) -> RangeSettings:
        return collector.settings(
            self._pair.runner.cache,
            self._job.repeat,
            restored=bool(self._job.restore) or self._pair.tags.restorer().restores,
            placement=placement,
            gap_ns=self._mode.gap_ns,
            persist_bytes=self._pair.persisting,
            after=self._mode.after,
            enemy_once=self._mode.enemy_once,
        )

    def split(self, collector: Collector) -> list[Range]:
        """Each grid has its own figures where they can be had."""
        if self._mode.after:
            ranges = self._pair.run(collector, self._scenarios).ranges
            return [_with_own_totals(each, AFTER if each.name == AFTER else "alone") for each in ranges.values()]
        attempts = self._try_methods(collector)
        sound = [attempt for attempt in attempts if attempt[1] and not attempt[0].failure]
        split, outcome = min(sound, key=lambda attempt: attempt[0].disturbance, default=(None, None))
        outcome = outcome or self._untagged(collector)
        alone = [_with_own_totals(outcome.ranges[scenario], "alone") for scenario in (VICTIM_ALONE, ENEMY_ALONE)]
        return [*alone, self._together(outcome, split, [other for other, _ in attempts if other is not split])]

    def with_totals(self, ranges: Sequence[Range], collector: Collector) -> list[Range]:
        """Adds that collector's metrics, from untagged runs."""
        # More work would make these totals unlike the others.
        totals = {each.name: each for each in self._pair.run(collector, self._scenarios, attempts=1).ranges.values()}
        return [_with_more(each, totals[each.name]) for each in ranges]

    def _try_methods(self, collector: Collector) -> list[tuple[Split, Outcome | None]]:
        """Up to the first that passes its checks and leaves the run as it is."""
        attempts: list[tuple[Split, Outcome | None]] = []
        for method in [self._mode.attribution] if self._mode.attribution else METHODS:
            if obstacle := self._obstacle(method, collector.plan):
                attempts.append((Split(method, obstacle), None))
                continue
            split, outcome = self._by_tag(method, collector) if method in TAGS else self._by_difference(collector)
            attempts.append((split, outcome))
            if not split.failure and split.disturbance <= 1:
                break
        return attempts

    def _obstacle(self, method: str, plan: Plan) -> str | None:
        """Why a method cannot even be tried."""
        if method not in TAGS:
            data = self._pair.tags.listed
            shared = any(mine.overlaps(theirs) for mine in data[VICTIM] for theirs in data[ENEMY])
            return "the two share data, so the enemy can hit on the victim's" if shared else None
        if attribution.TWINS[SM_READS] not in plan.units:
            return f"{plan.chip.name} does not count reads by eviction class"
        return self._pair.tags.obstacle(TAGS[method])

    def _untagged(self, collector: Collector) -> Outcome:
        self._latest = self._latest or self._pair.run(collector, self._scenarios)
        return self._latest

    def _by_difference(self, collector: Collector) -> _Attempt:
        outcome = self._untagged(collector)
        return attribution.by_difference(_runs(outcome)), outcome

    def _by_tag(self, method: str, collector: Collector) -> _Attempt:
        parts = self._pair.tags.parts(TAGS[method])
        wanted = [*self._scenarios, *(scenario for part in parts for scenario in tagged(part))]
        self._latest = outcome = self._pair.run(collector, wanted)
        if obstacle := self._pair.tags.obstacle(TAGS[method]):  # a Launch's own window shows once it has run
            return Split(method, obstacle), outcome
        runs = [_tagged_runs(outcome, part) for part in parts]
        if TAGS[method].side == VICTIM:
            return attribution.by_victim_tag(method, _runs(outcome), runs), outcome
        return attribution.by_enemy_tag(method, _runs(outcome), runs[0], collector.pass_of), outcome

    def _together(self, outcome: Outcome, split: Split | None, others: Sequence[Split]) -> Range:
        rejected = {each.method: each.failure or "its tag changed the run more" for each in others}
        method, together = split.method if split else None, _run_to_show(outcome, split)
        if split:
            shares, found = {VICTIM: split.victim, ENEMY: split.enemy}, split.evidence
        else:
            shares = {VICTIM: _unknown_share(together, rejected)}
            found = bounds_evidence(_runs(outcome), [each.hit_bounds for each in others if each.hit_bounds])
        grids = [
            replace(grid, metrics=shares[grid.name], attribution=method) if shares.get(grid.name) else grid
            for grid in together.grids
        ]
        evidence = {
            **together.evidence,
            "attribution": method,
            "rejected": rejected,
            **found,
            "enemy_work": {"amount": outcome.samples[UNTAGGED].amount, "unit": self._pair.runner.enemy.unit},
            **race_evidence(self._setup.specs),
        }
        return replace(together, grids=tuple(grids), evidence=evidence)


def with_whole_gpu(victim: Range, setup: Setup, collector: Collector) -> Range:
    """Adds what the victim does alone on all SMs, if it had fewer."""
    if not any("sms_granted" in grid.facts for grid in victim.grids):
        return victim
    scenario = scenarios.VICTIM_AS_WRITTEN if setup.job.mode.after else VICTIM_ALONE
    whole = run_once(replace(setup, partitions=[None, setup.partitions[1]]), collector, scenario).ranges[scenario]
    values: dict[str, Samples] = {name: whole[name] for name in OWN_METRICS}
    for grid in whole.grids:
        values |= {"latency_ns": grid.time_ns, "duration_ns": grid.duration_ns, "waiting_ns": grid.waiting_ns}
    found = {name: each.as_dict() for name, each in values.items()}
    return replace(victim, evidence={**victim.evidence, "whole_gpu": found})


def _run_to_show(outcome: Outcome, split: Split | None) -> Range:
    """The totals are those that the two sides' figures add up to. The times are never those of a disturbed run."""
    control = outcome.ranges[UNTAGGED]
    if not split or not split.enemy:
        return control
    shown = outcome.ranges[tagged(TAGS[split.method])[1]]
    return shown if split.like_control else replace(shown, span_ns=control.span_ns, grids=control.grids)


def _runs(outcome: Outcome) -> Runs:
    ranges = outcome.ranges
    return Runs(ranges[VICTIM_ALONE], ranges[ENEMY_ALONE], ranges[UNTAGGED], outcome.samples[UNTAGGED].steady)


def _tagged_runs(outcome: Outcome, tag: Tag) -> Tagged:
    alone, together = tagged(tag)
    return Tagged(outcome.ranges[alone], outcome.ranges[together], outcome.samples[together].steady)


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
