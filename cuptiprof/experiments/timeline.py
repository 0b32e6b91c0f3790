"""`timeline`: counters sampled over one run, with the kernels on the same clock."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from cuptiprof.cupti.host import Chip, find_chip
from cuptiprof.engine.assemble import assemble
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collectors.sampling import (
    SamplingCollector,
    as_timeline,
    first_of_each,
    one_pass_of,
    plan_sampling,
)
from cuptiprof.engine.grids import Run, Timed
from cuptiprof.engine.job import Job, Mode
from cuptiprof.engine.loop import Loop
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError
from cuptiprof.experiments.launcher import Launcher, check_sms, launched_later, place
from cuptiprof.formulas import DRAM_READ_SHARES, DRAM_WRITE_SHARES, L2_SECTORS, L2_SHARES, SM_ACTIVITY, is_additive
from cuptiprof.gpu.device import Device
from cuptiprof.keywords import Keywords
from cuptiprof.metrics.plan import Plan, Selection
from cuptiprof.names.demangle import demangle
from cuptiprof.result import Launched, Result, Timeline
from cuptiprof.units import format_time, parse_nanoseconds
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.spec import PythonSpec, Spec

_DEFAULT_INTERVAL = "100us"
_DEFAULT_WORK = ("victim=stream:size=0.125L2,blocks=32,reps=4000", "enemy=stream:size=4L2,reps=48")
_DEFAULT_STAGGER = "4ms"
_DEFAULT_METRICS = Selection(("dram.read_bytes", "dram.write_bytes", L2_SECTORS, SM_ACTIVITY))
_SHARES_OF_PEAK = (DRAM_READ_SHARES, DRAM_WRITE_SHARES, [SM_ACTIVITY], L2_SHARES)  # CUPTI 12.8 samples no counts


@dataclass(frozen=True)
class TimelineMode(Mode):
    """Workloads that start one after another, and run once."""

    default_repeat = 1
    sampling = True
    needs_counters = True

    interval_ns: int
    stagger_ns: int

    @classmethod
    def read(cls, given: Keywords) -> TimelineMode:
        work, stagger = given["work"], given["stagger"]
        if stagger is None:
            stagger = _DEFAULT_STAGGER if work is None else 0
        interval = _DEFAULT_INTERVAL if given["interval"] is None else given["interval"]
        return cls(
            workloads=Workloads.read(_DEFAULT_WORK if work is None else work, given),
            interval_ns=parse_nanoseconds(interval, "interval", "1us", "10s"),
            stagger_ns=parse_nanoseconds(stagger, "stagger", "0", "10s"),
        )

    def check_options(self, job: Job[Any], device: Device | None) -> None:
        if job.restore or job.repeat > 1:
            raise InputError(
                "A timeline is one run, with nothing to repeat or restore. Leave --repeat and restore= out."
            )

    def check_workloads(self, specs: list[Spec], device: Device | None) -> list[Spec]:
        check_sms(device, specs)
        return specs

    def plans(self, chip: Chip, selection: Selection) -> list[Plan]:
        if self.interval_ns < (least := chip.family.least_sampling_cycles):
            raise InputError(
                f"interval is {format_time(self.interval_ns)}, and {chip.name} takes {least:,} cycles for a sample. "
                f"Give {least // 1000}us or more."
            )
        return [plan_sampling(chip, selection or _default_metrics(chip))]

    def settings(self, device: Device | None) -> dict[str, int]:
        return {"interval_ns": self.interval_ns, "stagger_ns": self.stagger_ns}


def measure_timeline(job: Job[TimelineMode]) -> Result:
    results = ResultBuilder("timeline", job)
    cache = job.cache or DEFAULTS["timeline"]
    with job.open_session() as session, ExitStack() as scope:
        [(point, specs)] = job.check(session.device)
        placed = place(session.device, specs)
        [plan] = job.plan(find_chip(session.chip.name, sampling=True))
        launcher = Launcher(session, specs, placed, scope, restore=False)
        _capture_graphs(job, session, launcher, specs)
        stagger = _Stagger(session, launcher, job.mode.stagger_ns / 1e9)
        collector = SamplingCollector(session, plan, job.mode.interval_ns)
        loop = Loop(collector, cache, setup=job.setup, single_pass=0)
        with closing(loop.replays()) as replays, session.explaining():
            for _ in replays:
                with loop.range("timeline", stagger.grids) as timed:
                    launcher.launch_all(stagger.before(timed) if loop.measuring else timed)
        [measured] = loop.measured
        settings = collector.settings(cache, repeat=1, stagger_ns=job.mode.stagger_ns)
        timeline = _series(collector, measured.runs[0])
        results.add_workloads(specs, point)
        results.add([assemble(measured, _additive(plan))], collector.environment, settings, timeline=timeline)
    return results.result()


def _capture_graphs(job: Job[TimelineMode], session: Session, launcher: Launcher, specs: list[Spec]) -> None:
    """A function's first run makes its graph, and is not what was asked to be sampled."""
    graphs = [spec.label for spec in specs if isinstance(spec, PythonSpec) and spec.graph]
    if graphs and job.setup:
        job.setup()
    for name in graphs:
        session.gpu.wait()
        launcher.workloads[name].launch()
    session.gpu.wait()


class _Stagger:
    """Holds each workload back until a delay after the one before."""

    def __init__(self, session: Session, launcher: Launcher, seconds: float) -> None:
        self._workloads = launcher.workloads
        first, *others = launcher.grids
        self.grids = [first, *map(launched_later, others)] if seconds else launcher.grids
        self._delays = {name: position * seconds for position, name in enumerate(launcher.workloads)}
        self._pauses = {name: session.kernels.pause(delay) for name, delay in self._delays.items()}

    def before(self, timed: Timed) -> Timed:
        """Delays count from this call."""
        origin = time.monotonic()

        @contextmanager
        def staggered(name: str) -> Iterator[None]:
            delay, stream = self._delays[name], self._workloads[name].grid.stream
            if delay and stream:
                self._pauses[name](stream)
            elif delay:  # Python code picks its own stream, so only the host can hold it back
                time.sleep(max(origin + delay - time.monotonic(), 0))
            with timed(name):
                yield

        return staggered


def _default_metrics(chip: Chip) -> Selection:
    return _DEFAULT_METRICS if one_pass_of(chip, [L2_SECTORS]) else Selection(first_of_each(chip, _SHARES_OF_PEAK))


def _series(collector: SamplingCollector, run: Run) -> Timeline:
    """Time 0 is the first launch."""
    samples = collector.samples
    launches = (
        [(grid, record) for grid, records in run.records.items() for record in records] if collector.aligned else []
    )
    origin = min((record.start for _, record in launches), default=samples[0].start)
    placed = (Launched(grid, demangle(each.name), each.start - origin, each.end - origin) for grid, each in launches)
    return replace(as_timeline(samples, collector.plan, collector.interval_ns, origin), launches=tuple(placed))


def _additive(plan: Plan) -> Plan:
    """The part of the plan that can be summed over samples."""
    metrics = tuple(each for each in plan.metrics if all(map(is_additive, each.counters)))
    units = {name: unit for name, unit in plan.units.items() if is_additive(name)}
    return replace(plan, metrics=metrics, units=units)
