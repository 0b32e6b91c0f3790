"""What to try against a victim's largest cause, measured beside the real enemy where it can be applied."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from cuptiprof.analysis import causes
from cuptiprof.analysis.contention import VICTIM, ContentionPoint, grid_named
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.errors import InputError
from cuptiprof.experiments.contention.enemies import EnemyCapped
from cuptiprof.experiments.contention.pair import Pair, Setup
from cuptiprof.experiments.contention.scenarios import ENEMY_EVICTED_FIRST, UNTAGGED, Scenario
from cuptiprof.gpu.memory import AddressSet
from cuptiprof.gpu.partition import PartitionsUnavailable, default_counts, partitions, split_counts
from cuptiprof.result import Cause

Remedy = dict[str, Any]  # as `keys.Remedy`
_ENOUGH = 0.5  # of the cause; a remedy that takes less away is set against the next
_ACTIONS = {
    causes.L2_CAPACITY: ("persist", "evict-first", "split"),
    causes.QUEUES: ("persist", "split"),
    causes.WAITING: ("priority", "split"),
    causes.SM_SHARING: ("split", "priority"),
}


def find_remedy(setup: Setup, collector: Collector, point: ContentionPoint, cause: Cause) -> Remedy:
    """The first that is enough, or else the best. If none can be applied, the usual one is named, with no time."""
    if causes.waits_for_blocks(cause):
        return {"cause": cause.cause, "action": "fewer-blocks"}
    actions = _ACTIONS.get(cause.cause, ("split",))
    goal_ns = (point.times[1].median or 0) - _ENOUGH * (cause.ns.median or 0)
    trials, measured = _Trials(setup, collector), []
    for action in actions:
        with suppress(InputError, PartitionsUnavailable, EnemyCapped):  # it does not suit this pair
            if remedy := trials.by_action[action]():
                measured.append({"action": action, **remedy})
                if remedy["latency_ns"]["median"] <= goal_ns:
                    break
    usual = {"action": "evict-first" if cause.cause == causes.L2_CAPACITY else "split"}
    return {"cause": cause.cause, **min(measured, key=lambda each: each["latency_ns"]["median"], default=usual)}


class _Trials:
    """Each remedy, applied to the pair. It gives None where it cannot be, or already is."""

    def __init__(self, setup: Setup, collector: Collector) -> None:
        self._setup, self._collector, self._device = setup, collector, setup.session.device
        self.by_action: dict[str, Callable[[], Remedy | None]] = {
            "persist": self._persist,
            "evict-first": lambda: self._timed(setup, ENEMY_EVICTED_FIRST),
            "priority": self._priority,
            "split": self._split,
        }

    def _persist(self) -> Remedy | None:
        if self._setup.persist_bytes or not self._device.max_persisting_bytes:
            return None
        with ExitStack() as scope:
            size = AddressSet(Pair(self._setup, scope).tags.victim_data).size
        # A line can be held in both halves of L2.
        wanted = min(2 * size, self._device.max_persisting_bytes) >> 20 << 20 or 1 << 20
        return self._timed(replace(self._setup, persist_bytes=wanted), persist_bytes=wanted)

    def _priority(self) -> Remedy | None:
        return None if any(self._setup.partitions) else self._timed(replace(self._setup, priority=True))

    def _split(self) -> Remedy | None:
        """The victim gets twice its SMs, or if it has none of its own, the default."""
        now = self._setup.partitions[0]
        count = min(2 * now.sm_count, max(split_counts(self._device), default=0)) if now else None
        if now and (count or 0) <= now.sm_count:
            return None
        victim, enemy = partitions(self._device, [count, None] if count else default_counts(self._device))
        changed = replace(self._setup, partitions=[victim, enemy])
        return self._timed(changed, victim_sms=victim.sm_count, enemy_sms=enemy.sm_count)

    def _timed(self, setup: Setup, scenario: Scenario = UNTAGGED, **details: int) -> Remedy | None:
        with ExitStack() as scope:
            pair = Pair(setup, scope)
            if scenario.tag and pair.tags.obstacle(scenario.tag):
                return None
            time = grid_named(pair.run(self._collector, [scenario]).ranges[scenario], VICTIM).time_ns
        return {**details, "latency_ns": time.as_dict()} if time.values else None
