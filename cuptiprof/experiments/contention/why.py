"""`--why`: runs the victim beside stand-ins, each of which has one more of the real enemy's effects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace

from cuptiprof.analysis import causes
from cuptiprof.analysis.causes import Trial
from cuptiprof.analysis.contention import ENEMY, VICTIM, ContentionPoint, grid_named
from cuptiprof.engine.collectors.ranges import TimeCollector
from cuptiprof.experiments.contention.enemies import EnemyCapped
from cuptiprof.experiments.contention.pair import Setup, run_once
from cuptiprof.experiments.contention.profile import EnemyProfile
from cuptiprof.experiments.contention.remedies import find_remedy
from cuptiprof.experiments.contention.scenarios import CLOCKED_TOGETHER, UNTAGGED, Scenario
from cuptiprof.experiments.contention.shadow import flood_of, resident_shadow_of, shadow_of
from cuptiprof.gpu.driver import OutOfMemory
from cuptiprof.result import Cause, Range
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.spec import BuiltinSpec, Spec
from cuptiprof.workloads.stand_ins import LAP_NS, Rates, least_near_bytes

_UNCOUNTED = "this chip does not count its writes to DRAM, so no stand-in made any"


def explained(setup: Setup, point: ContentionPoint, profile: EnemyProfile) -> Range:
    """The range of both together, with its causes and the remedy for the largest."""
    collector = TimeCollector.of(setup.session)
    tried: list[Cause] = []
    obstacle = _UNCOUNTED if profile.has_uncounted_writes else None
    ladder = _Ladder(setup, collector, point, profile)
    try:
        tried.extend(ladder.climb())
    except EnemyCapped:
        obstacle = f"the victim found no room beside the stand-in {ladder.stand_in}"
    except OutOfMemory:
        obstacle = "the GPU has no room for a stand-in's data"
    found = causes.all_causes(point, tried, obstacle)
    worst = causes.largest(point, found)
    remedy = {"remedy": find_remedy(setup, collector, point, worst)} if worst else {}
    return replace(point.contended, causes=found, evidence={**point.contended.evidence, **remedy})


class _Ladder:
    """The experiments, in the order in which their causes are added."""

    def __init__(self, setup: Setup, collector: TimeCollector, point: ContentionPoint, profile: EnemyProfile) -> None:
        job = replace(setup.job, mode=replace(setup.job.mode, enemy_once=False))
        self._setup, self._collector = replace(setup, job=job), collector
        self._point, self._profile = point, profile
        self._device, self._shares_sms = setup.session.device, not any(setup.partitions)
        self.stand_in = ""  # the latest

    def climb(self) -> Iterator[Cause]:
        profile, rates = self._profile, self._profile.rates
        if shadow := self._without_memory():
            alone, _ = self._point.victims
            cause = causes.SM_SHARING if self._shares_sms else causes.WAITING
            # The kernel that takes the clock would wait as the victim does, and so shift the victim's start.
            yield causes.added(cause, Trial(alone.duration_ns), self._beside(shadow, UNTAGGED))

        # An idle stand-in takes as much room on the SMs as a busy one, so each step adds its own effect alone.
        before = self._beside_paced(Rates())
        drop = causes.clock_drop(profile.alone_hz, profile.contended_hz)
        lowered = self._beside_paced(Rates(), tensor=True) if drop >= causes.LEAST_CLOCK_DROP else None
        yield causes.by_clock(before, lowered, profile.alone_hz, profile.contended_hz)

        tensor = bool(lowered and causes.clock_drop(before.clock_hz, lowered.clock_hz) < 2 * drop)
        before = lowered if lowered and tensor else before
        kept = min(round(profile.kept_bytes), self._device.l2_bytes)
        steps = (
            (causes.L2_BANDWIDTH, Rates(rates.l2_read, rates.l2_write), False, 0),
            (causes.DRAM_BANDWIDTH, rates, False, 0),
            (causes.L2_CAPACITY, rates, True, kept),
        )
        for cause, its_rates, evicts, size in steps:
            now = self._beside_paced(its_rates, tensor=tensor, evicts=evicts, size=size)
            yield causes.added(cause, before, now)
            before = now

    def _without_memory(self) -> Spec | None:
        """The stand-in for what the enemy's blocks do by themselves."""
        session, launches, instructions = self._setup.session, self._profile.launches, self._profile.instructions
        if not self._shares_sms:
            return flood_of(session, launches)
        if isinstance(self._setup.specs[1], BuiltinSpec) and (text := resident_shadow_of(launches, instructions)):
            return self._parsed(text)
        return shadow_of(session, launches, instructions)

    def _parsed(self, text: str) -> Spec:
        [(_, [spec])] = Workloads(text).points(self._device)
        return replace(spec, label=ENEMY)

    def _beside_paced(self, rates: Rates, *, tensor: bool = False, evicts: bool = True, size: int = 0) -> Trial:
        options = [f"{name}={rate / 1e9:.0f}GB/s" for name, rate in asdict(rates).items() if rate >= 1e9]
        options += [f"size={size // 1024}KiB"] * (size > least_near_bytes(self._device.l2_bytes))
        options += ["evict=off"] * (not evicts and bool(rates.dram_read or rates.dram_write))
        options += ["tensor=on"] * tensor
        options += [f"blocks={self._device.sm_count}"] * self._shares_sms  # a quarter of each SM's threads
        return self._beside(self._parsed(f"paced:{','.join(options)}".rstrip(":")))

    def _beside(self, stand_in: Spec, scenario: Scenario = CLOCKED_TOGETHER) -> Trial:
        self.stand_in = stand_in.text
        setup = replace(self._setup, specs=[self._setup.specs[0], stand_in])
        outcome = run_once(setup, self._collector, scenario)
        together, samples = outcome.ranges[scenario], outcome.samples[scenario]
        evidence: dict[str, object] = {"stand_in": stand_in.text}
        if stand_in.buffers and (busy_ns := grid_named(together, ENEMY).duration_ns.median):
            evidence["pace_pct"] = 100 * samples.amount * LAP_NS / busy_ns
        return Trial(grid_named(together, VICTIM).duration_ns, samples.clock_hz, evidence)
