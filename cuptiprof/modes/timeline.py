"""`timeline`: counters sampled over one run, with the kernels on the same clock."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cuptiprof.analysis.findings import with_findings
from cuptiprof.binaries.signature import demangle
from cuptiprof.cupti.host import Chip, find_chip
from cuptiprof.cupti.sampling import Sample, Sampler
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.clock import ACTIVITY_RECORDS, Clock, Run, open_clock
from cuptiprof.engine.dry_run import open_session
from cuptiprof.engine.job import Options, SharedOptions, check_options
from cuptiprof.engine.launcher import Launcher
from cuptiprof.engine.loop import untimed
from cuptiprof.engine.points import Defines, Job, Points
from cuptiprof.engine.result_builder import plan_settings, workload_entry
from cuptiprof.engine.session import Session, tell
from cuptiprof.errors import InputError, UnavailableError, shown
from cuptiprof.formulas import DRAM_READ_LOAD, DRAM_WRITE_LOAD, L2_LOAD, L2_SECTORS, SM_ACTIVITY, is_additive
from cuptiprof.gpu.device import Device
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.modes.ranges import reserve
from cuptiprof.result import Launched, Result, Timeline
from cuptiprof.units import parse_seconds
from cuptiprof.workloads.spec import Work

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_INTERVAL = "100us"
_DEFAULT_WORK = ("victim=stream:size=0.125L2,blocks=32,reps=4000", "enemy=stream:size=4L2,reps=48")
_DEFAULT_STAGGER = "4ms"
_DEFAULT_METRICS = Selection(("dram.read_bytes", "dram.write_bytes", L2_SECTORS, SM_ACTIVITY))
_SHARES_OF_PEAK = (DRAM_READ_LOAD, DRAM_WRITE_LOAD, SM_ACTIVITY, L2_LOAD)  # CUPTI 12.8 samples no counts of traffic
_MARGIN = 3  # idle samples kept before the first launch and after the last


@dataclass(frozen=True)
class Recording(Job):
    """What `timeline` was asked to do."""

    interval: float | str = DEFAULT_INTERVAL
    stagger: float | str = 0

    @classmethod
    def of(
        cls,
        work: Work | None,
        interval: float | str,
        stagger: float | str | None,
        include: Sequence[str],
        define: Defines,
    ) -> Recording:
        if stagger is None:
            stagger = _DEFAULT_STAGGER if work is None else 0
        return cls(_DEFAULT_WORK if work is None else work, None, include, define, interval, stagger)

    def points(self, device: Device | None, capability: int = 90) -> Points:
        for name, given, least, span in (("interval", self.interval, 1e-6, "1us"), ("stagger", self.stagger, 0, "0")):
            if not least <= parse_seconds(given, name) <= 10:
                raise InputError(f"{name} is {shown(given)}. Give a time from {span} to 10s, with its unit: 100us.")
        return super().points(device, capability)

    def settings(self, device: Device | None) -> dict[str, int]:
        given = {"interval": self.interval, "stagger": self.stagger}
        return {f"{name}_ns": round(parse_seconds(value, name) * 1e9) for name, value in given.items()}


def timeline(
    work: Work | None = None,
    *,
    interval: float | str = DEFAULT_INTERVAL,
    stagger: float | str | None = None,
    include: Sequence[str] = (),
    define: Defines = (),
    **options: Unpack[SharedOptions],
) -> Result:
    """Runs the work once, a stream for each workload, and samples the whole GPU's counters meanwhile.

    Each workload starts `stagger` after the one before. With no work, an enemy arrives midway through a victim.
    The samples are in `result.timeline`, and the totals in the result's one range.
    """
    checked = single_run(check_options({**options, "repeat": options.get("repeat") or 1}))
    job = Recording.of(work, interval, stagger, include, define)
    with open_session(checked, job, planner=sampling_plan, sampling=True) as session, ExitStack() as scope:
        [(_, specs)] = points = job.points(session.device)
        reserve(session, points, serial=False)
        tell(plan := sampling_plan(find_chip(session.chip.name, sampling=True), checked.selection))
        times = job.settings(session.device)
        stage = Launcher(session, specs, scope)
        clock = open_clock(session, scope)
        samples, run = _record(session, stage, clock, plan, times["interval_ns"], times["stagger_ns"] / 1e9)
        measured = Measured(("timeline",), stage.lanes, runs=[run])
        series = _series(measured, plan, samples, aligned=clock.source == ACTIVITY_RECORDS)
        settings = {
            **plan_settings(plan),
            "cache": checked.cache or "cold",
            "repeat": 1,
            "stagger_ns": times["stagger_ns"],
            "fetch_granularity": session.fetch_granularity,
            "timing": clock.source,
        }
        workloads = tuple(workload_entry(spec, {}) for spec in specs)
        totals = assemble(measured, _additive(plan))
        return with_findings(Result("timeline", (totals,), dict(session.environment), settings, workloads, series))


def single_run(options: Options) -> Options:
    if options.restore or options.repeat > 1:
        raise InputError("A timeline is one run, with nothing to repeat or restore. Leave --repeat and restore= out.")
    return replace(options, restore=False)


def sampling_plan(chip: Chip, selection: Selection) -> Plan:
    plan = make_plan(chip, selection or _default_metrics(chip))
    if rates := [name for name in plan.config.metrics if "lts__" in name and "hit_rate" in name]:
        raise InputError(
            f"{rates[0]} is wrong when sampled: on GH100, such a rate reads 50% for a kernel that always hits.\n"
            "Set DRAM traffic against L2 traffic, as the default timeline does, or measure the rate with `range`."
        )
    if plan.passes > 1:
        fitting = _one_pass_of(chip, plan.config.metrics[:50])
        cure = f"These fit together: {', '.join(fitting[:8])}. " if fitting else ""
        raise InputError(
            f"These metrics need {plan.passes} passes, and a timeline is one run.\n{cure}Measure the rest with `range`."
        )
    return plan


def _default_metrics(chip: Chip) -> Selection:
    return _DEFAULT_METRICS if _one_pass_of(chip, [L2_SECTORS]) else Selection(_one_pass_of(chip, _SHARES_OF_PEAK))


def _one_pass_of(chip: Chip, names: Sequence[str]) -> tuple[str, ...]:
    """Each that can be sampled beside those before it."""
    fitting: tuple[str, ...] = ()
    for name in names:
        if name in chip and (config := chip.schedule((*fitting, name))) and config.passes == 1:
            fitting += (name,)
    return fitting


def _record(
    session: Session, stage: Launcher, clock: Clock, plan: Plan, interval_ns: int, delay: float
) -> tuple[list[Sample], Run]:
    gpu, options = session.gpu, session.options
    pauses = [session.kernels.pause(index * delay) for index in range(len(stage.lanes))]

    @contextmanager
    def staggered(index: int) -> Iterator[None]:
        if index and delay and stage.lanes[index].stream:
            pauses[index](stage.streams[index])
        elif index and delay:  # Python code picks its own stream, so only the host can hold it back
            time.sleep(max(launched + index * delay - time.monotonic(), 0))
        with clock.launching(index):
            yield

    with ExitStack() as scope:
        sampler = gpu.own(Sampler(session.device.ordinal, plan.chip, plan.config, interval_ns), scope)
        scope.enter_context(session.explaining())  # first to see an error, so that closing never waits for a kernel
        if options.setup:
            gpu.hosted = True
            options.setup()
        if options.cache == "warm":
            stage.launch_all(untimed)
        elif options.cache != "keep":
            session.flusher.flush()
        gpu.wait()
        clock.begin(stage.lanes)  # before the start: the first launch under tracing takes milliseconds
        gpu.wait()
        sampler.start()
        time.sleep((_MARGIN + 1) * interval_ns / 1e9)
        launched = time.monotonic()
        stage.launch_all(staggered)
        gpu.wait()
        time.sleep((_MARGIN + 1) * interval_ns / 1e9)
        samples = sampler.stop()
    clock.end()
    gpu.wait()
    if not samples:
        raise UnavailableError("CUPTI returned no samples. Check that no other profiler uses this GPU, and try again.")
    return samples, clock.read()[0]


def _series(measured: Measured, plan: Plan, samples: list[Sample], *, aligned: bool) -> Timeline:
    """Time 0 is the first launch. This also gives `measured` its totals."""
    launches = [
        Launched(lane.name, demangle(each.name), each.start, each.end)
        for lane, records in zip(measured.lanes, measured.runs[0], strict=True)
        for each in records
        if aligned
    ]
    interval = round(statistics.median(each.end - each.start for each in samples))
    origin = min((each.start_ns for each in launches), default=samples[0].start)
    if launches:
        first, last = origin - _MARGIN * interval, max(each.end_ns for each in launches) + _MARGIN * interval
        samples = [each for each in samples if each.end > first and each.start < last] or samples
    measured.counts = [{name: math.fsum(each.values[name] for each in samples) for name in plan.config.metrics}]
    over_time = assemble(Measured(measured.path, (), counts=[each.values for each in samples]), plan)
    return Timeline(
        interval,
        tuple(each.start - origin for each in samples),
        tuple(each.end - origin for each in samples),
        over_time.metrics,
        tuple(replace(each, start_ns=each.start_ns - origin, end_ns=each.end_ns - origin) for each in launches),
    )


def _additive(plan: Plan) -> Plan:
    """The part of the plan that can be summed over samples."""
    metrics = tuple(each for each in plan.metrics if all(map(is_additive, each.counters)))
    return replace(plan, metrics=metrics, units={name: unit for name, unit in plan.units.items() if is_additive(name)})
