"""A victim and an enemy, set up on their SMs and ready to run in any scenario."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from cuptiprof.analysis.attribution import OVERTIME
from cuptiprof.analysis.contention import VICTIM
from cuptiprof.engine.assemble import assemble
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.engine.job import Job
from cuptiprof.engine.session import Session
from cuptiprof.engine.windows import why_no_window, window_over
from cuptiprof.errors import InputError
from cuptiprof.experiments.contention.mode import ContentionMode
from cuptiprof.experiments.contention.runner import ScenarioRunner, ScenarioSamples
from cuptiprof.experiments.contention.scenarios import Scenario
from cuptiprof.experiments.contention.tags import Tags
from cuptiprof.experiments.launcher import Launcher
from cuptiprof.gpu.device import PERSISTING_L2
from cuptiprof.gpu.memory import AddressSet
from cuptiprof.gpu.partition import Partition
from cuptiprof.metrics.plan import Metric
from cuptiprof.result import Range
from cuptiprof.workloads.buffers import Buffers
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.spec import Spec

_ATTEMPTS = 3


@dataclass(frozen=True)
class Setup:
    """All that makes a pair. An experiment changes one field. One pair at a time may use `buffers`."""

    job: Job[ContentionMode]
    session: Session
    buffers: Buffers
    specs: Sequence[Spec]
    partitions: Sequence[Partition | None]  # None stands for all SMs
    persist_bytes: int = 0
    priority: bool = False  # for the victim. On shared SMs, that spares it the wait that it has in ordinary streams

    def with_job(self, **changes: Any) -> Setup:
        return replace(self, job=replace(self.job, **changes))

    def with_side(self, side: str, spec: Spec | str) -> Setup:
        """Puts that workload in the place of the victim or the enemy."""
        if isinstance(spec, str):
            [(_, [spec])] = Workloads(spec).points(self.session.device)
        return replace(self, specs=[replace(spec, label=side) if each.label == side else each for each in self.specs])


@dataclass(frozen=True)
class Outcome:
    """The scenarios of one loop, which can be set against each other."""

    ranges: Mapping[Scenario, Range]
    samples: Mapping[Scenario, ScenarioSamples]


class Pair:
    """It lasts as long as `scope`."""

    def __init__(self, setup: Setup, scope: ExitStack) -> None:
        job, session = setup.job, setup.session
        urgent = VICTIM if setup.priority or any(setup.partitions) else None
        self._session = session
        self.launcher = Launcher(
            session,
            setup.specs,
            setup.partitions,
            scope,
            restore=job.restore,
            refuses_updates=job.refuses_updates,
            urgent=urgent,
            inherited=setup.buffers,
        )
        self.tags = Tags(session, self.launcher, scope, job.setup)
        self.runner = ScenarioRunner(job, session, self.launcher, self.tags, scope)
        self.persisting = self._persist(setup.persist_bytes, scope) if setup.persist_bytes else 0

    def _persist(self, size: int, scope: ExitStack) -> int:
        """Keeps the victim's data in that much persisting L2. Returns the size as the driver rounded it."""
        gpu, most, data = self._session.gpu, self._session.device.max_window_bytes, self.tags.victim_data
        if not (window := window_over(data, most)):
            raise InputError(f"persist needs a window over the victim's data, but {why_no_window(VICTIM, data, most)}.")
        granted = scope.enter_context(gpu.limited(PERSISTING_L2, size))
        scope.callback(gpu.when_idle, gpu.demote_persisting_lines)
        share = min(granted / AddressSet(data).bytes_inside(window), 1.0)
        self.launcher.workloads[VICTIM].stream.set_window(window.start, window.size, persisting=True, share=share)
        return granted

    def run(self, collector: Collector, scenarios: Sequence[Scenario], attempts: int = _ATTEMPTS) -> Outcome:
        samples = self.runner.run(collector, scenarios, attempts)
        return Outcome({scenario: _assemble(each, collector) for scenario, each in samples.items()}, samples)


def run_once(setup: Setup, collector: Collector, *scenarios: Scenario) -> Outcome:
    """Sets a pair up for those scenarios alone."""
    with ExitStack() as scope:
        return Pair(setup, scope).run(collector, scenarios)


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
