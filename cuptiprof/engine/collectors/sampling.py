"""Sampled counters: their plan, their collector, and the timeline that they make."""

from __future__ import annotations

import logging
import math
import statistics
import time
from collections.abc import Callable, Sequence

from cuptiprof.cupti.host import Chip
from cuptiprof.cupti.sampling import Sample, Sampler
from cuptiprof.engine.assemble import Counts, Measured, assemble
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.engine.grids import GridInfo, Run
from cuptiprof.engine.session import Session
from cuptiprof.engine.waiting import PATIENCE_SECONDS
from cuptiprof.errors import InputError, UnavailableError
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.result import Timeline
from cuptiprof.result.settings import ACTIVITY_RECORDS
from cuptiprof.units import format_time

_MARGIN = 3  # idle samples kept before the first launch and after the last
NO_SAMPLES = "CUPTI returned no samples. Check that no other profiler uses this GPU, and try again."


def plan_sampling(chip: Chip, selection: Selection) -> Plan:
    plan = make_plan(chip, selection)
    if rates := [name for name in plan.config.metrics if "lts__" in name and "hit_rate" in name]:
        raise InputError(
            f"{rates[0]} is wrong when sampled: on GH100, such a rate reads 50% for a kernel that always hits.\n"
            "Set DRAM traffic against L2 traffic, as the default timeline does, or measure the rate with `range`."
        )
    if plan.passes > 1:
        fitting = one_pass_of(chip, plan.config.metrics[:50])
        cure = f"These fit together: {', '.join(fitting[:8])}. " if fitting else ""
        raise InputError(
            f"These metrics need {plan.passes} passes, and a timeline is one run.\n{cure}Measure the rest with `range`."
        )
    return plan


def one_pass_of(chip: Chip, names: Sequence[str]) -> tuple[str, ...]:
    """Each that can be sampled beside those before it."""
    fitting: tuple[str, ...] = ()
    for name in names:
        config = chip.schedule((*fitting, name)) if name in chip else None
        if config and config.passes == 1:
            fitting += (name,)
    return fitting


def first_of_each(chip: Chip, groups: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Of each group, the first that can be sampled beside those before it."""
    chosen: tuple[str, ...] = ()
    for group in groups:
        chosen = one_pass_of(chip, (*chosen, *group))[: len(chosen) + 1]
    return chosen


def as_timeline(samples: Sequence[Sample], plan: Plan, interval_ns: int, origin: int) -> Timeline:
    over_time = assemble(Measured(("timeline",), (), counts=[each.values for each in samples]), plan)
    return Timeline(
        interval_ns=interval_ns,
        start_ns=tuple(each.start - origin for each in samples),
        end_ns=tuple(each.end - origin for each in samples),
        metrics=over_time.metrics,
    )


class SamplingCollector(Collector):
    """Samples the whole GPU over one range. The range's counts are the sums of `samples`."""

    def __init__(self, session: Session, plan: Plan, interval_ns: int) -> None:
        super().__init__(session, plan)
        self.interval_ns = interval_ns  # as asked for; after the pass, as the hardware kept it
        self.samples: list[Sample] = []

    @property
    def aligned(self) -> bool:
        """Whether kernels' times are on the samples' clock."""
        return self.clock.source == ACTIVITY_RECORDS

    def expect(self, ranges: int | None) -> None:
        sampler = Sampler(self.session.device.ordinal, self.plan.chip, self.plan.config, self.interval_ns)
        self._sampler = self._gpu.own(sampler, self._scope)

    def push(self, grids: Sequence[GridInfo]) -> None:
        self._gpu.wait()
        self.clock.begin(grids)  # before the start: the first launch under tracing takes milliseconds
        self._gpu.wait()
        self._sampler.start()
        self._stay_idle("before")

    def pop(self, meanwhile: Callable[[], bool] | None = None) -> None:
        self._gpu.wait(meanwhile)

    def _stay_idle(self, when: str) -> None:
        nanoseconds = (_MARGIN + 1) * self.interval_ns
        if nanoseconds > 1e9 * PATIENCE_SECONDS:
            logging.getLogger("cuptiprof").warning(
                "Sampling the idle GPU for %s %s the work: %d intervals. A shorter --interval shortens this.",
                format_time(nanoseconds),
                when,
                _MARGIN + 1,
            )
        time.sleep(nanoseconds / 1e9)

    def end_pass(self) -> list[Run]:
        self._stay_idle("after")
        self.samples = self._sampler.stop()
        self.clock.end()
        self._gpu.wait()
        if not self.samples:
            raise UnavailableError(NO_SAMPLES)
        self.interval_ns = round(statistics.median(each.end - each.start for each in self.samples))
        [run] = self.clock.read()
        launches = list(run.all_records())
        if launches and self.aligned:
            first = min(each.start for each in launches) - _MARGIN * self.interval_ns
            last = max(each.end for each in launches) + _MARGIN * self.interval_ns
            self.samples = [each for each in self.samples if each.end > first and each.start < last] or self.samples
        return [run]

    def read(self) -> list[Counts]:
        return [{name: math.fsum(each.values[name] for each in self.samples) for name in self.plan.config.metrics}]
