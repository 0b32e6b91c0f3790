"""`timeline --duration`: the whole GPU, sampled while other processes use it.

It makes no CUDA context and launches nothing, so it takes neither memory nor time slices from them.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from cuptiprof import formulas
from cuptiprof.cupti import target
from cuptiprof.cupti.host import Chip, find_chip
from cuptiprof.cupti.library import library
from cuptiprof.cupti.sampling import Sample, Sampler
from cuptiprof.deadline import Deadline
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.collectors.sampling import NO_SAMPLES, as_timeline, first_of_each, plan_sampling
from cuptiprof.engine.job import Job, Mode
from cuptiprof.engine.session import check_device, check_library, describe_machine, taking_turn
from cuptiprof.errors import InputError, UnavailableError, shown
from cuptiprof.experiments.history import History, can_be_joined, joined
from cuptiprof.gpu.device import Device, find_device
from cuptiprof.gpu.partition import keep_default_pair_possible
from cuptiprof.gpu.system import inspect_system
from cuptiprof.keywords import Keywords
from cuptiprof.metrics.plan import Plan, Selection
from cuptiprof.result import RangeSettings, Result, Samples, Timeline
from cuptiprof.result.combining import summary
from cuptiprof.units import parse_nanoseconds

POLL_SECONDS = 0.25
MOST_KEPT = 4096  # samples in a result
_DEFAULT_INTERVAL = "100ms"
# A longer interval is made of several, so that no counter wraps and Ctrl-C loses little.
_LONGEST_SAMPLE_NS = 50_000_000
_BUFFER_BYTES = 128 << 20
_DRAM_BYTES = {"dram.read_bytes": "dram__bytes_read.sum", "dram.write_bytes": "dram__bytes_write.sum"}


@dataclass(frozen=True)
class MonitorMode(Mode):
    """No work of its own."""

    default_repeat = 1
    sampling = True
    needs_counters = True

    duration_ns: int
    interval_ns: int

    @classmethod
    def read(cls, given: Keywords) -> MonitorMode:
        for name in ("work", "stagger", "cache", "setup", "restore", "fetch_granularity"):
            if given.get(name) is not None:
                what = "workload" if name == "work" else name.replace("_", " ")
                raise InputError(f"With a duration, other processes do the work, so there is no {what}. Leave one out.")
        duration_ns = parse_nanoseconds(given["duration"], "duration", "1ms", "1000h")
        interval = _DEFAULT_INTERVAL if given["interval"] is None else given["interval"]
        interval_ns = parse_nanoseconds(interval, "interval", "1ms", "1h")
        if given["interval"] is not None and interval_ns > duration_ns:
            raise InputError(f"interval is {shown(interval)}, which is longer than the duration. Shorten it.")
        return cls(workloads=None, duration_ns=duration_ns, interval_ns=min(interval_ns, duration_ns))

    @property
    def sample_ns(self) -> int:
        """The hardware's own interval."""
        return self.interval_ns // math.ceil(self.interval_ns / _LONGEST_SAMPLE_NS)

    def check_options(self, job: Job[Any], device: Device | None) -> None:
        if job.repeat > 1:
            raise InputError("A timeline is one run, with nothing to repeat. Leave --repeat out.")

    def plans(self, chip: Chip, selection: Selection) -> list[Plan]:
        plan = plan_sampling(chip, replace(selection or _default_metrics(chip), explained=False))
        if ratios := [name for name in plan.config.metrics if not can_be_joined(name)]:
            raise InputError(
                f"{ratios[0]} cannot be summed or averaged over a long run. "
                "Give a .sum, an .avg or a .pct_of_peak_sustained_elapsed."
            )
        return [plan]

    def settings(self, device: Device | None) -> dict[str, int]:
        return {"interval_ns": self.interval_ns, "duration_ns": self.duration_ns}


def _default_metrics(chip: Chip) -> Selection:
    shares = formulas.DRAM_SHARES, formulas.L2_SHARES, [formulas.SM_ACTIVITY], formulas.TENSOR_SHARES
    chosen = first_of_each(chip, shares)
    with_bytes = first_of_each(chip, [*([name] for name in chosen), *map(formulas.spellings, _DRAM_BYTES.values())])
    return Selection((*chosen, *(_DRAM_BYTES if len(with_bytes) == len(chosen) + len(_DRAM_BYTES) else ())))


class Recording:
    """What has been sampled so far. Time 0 is the start of the first sample."""

    def __init__(self, mode: MonitorMode, plan: Plan, environment: dict[str, Any]) -> None:
        self._mode, self._plan, self._environment = mode, plan, environment
        self._history = History(MOST_KEPT)
        self._waiting: list[Sample] = []  # at most one: what has come since the last whole interval
        self._origin: int | None = None

    @property
    def elapsed_ns(self) -> int:
        latest = self._waiting or self._history.samples
        return latest[-1].end - (self._origin or 0) if latest else 0

    @property
    def is_complete(self) -> bool:
        return self._covers(self.elapsed_ns, self._mode.duration_ns)

    def _covers(self, nanoseconds: int, wanted: int) -> bool:
        return nanoseconds + self._mode.sample_ns // 2 >= wanted  # the hardware's interval is not exact

    def add(self, fresh: Sequence[Sample]) -> list[Sample]:
        """Takes the hardware's samples, and returns the intervals that they complete."""
        self._origin = fresh[0].start if self._origin is None else self._origin
        waiting, finished = list(self._waiting), []
        for sample in fresh:
            waiting.append(sample)
            is_last = self._covers(sample.end - self._origin, self._mode.duration_ns)
            if is_last or self._covers(sample.end - waiting[0].start, self._mode.interval_ns):
                finished.append(joined(waiting))
                waiting = []
            if is_last:
                break
        self._history.extend(finished)
        self._waiting = [joined(waiting)] if waiting else []
        return finished

    @property
    def began(self) -> float:
        """In seconds since 1970."""
        return (self._origin or 0) / 1e9

    def timeline_of(self, samples: Sequence[Sample]) -> Timeline:
        return as_timeline(samples, self._plan, self._mode.interval_ns, self._origin or 0)

    def result(self, *, complete: bool = False) -> Result:
        """Its one range has the totals, and the mean of each share."""
        plan, kept = self._plan, [*self._history.samples, *self._waiting]
        settings = RangeSettings(
            repeat=1,
            passes=1,
            metrics=plan.named,
            sets=plan.sets,
            labels=dict(plan.labels),
            duration_ns=self._mode.duration_ns,
        )
        whole = assemble(Measured(("timeline",), (), counts=[joined(kept).values]), plan)
        return Result(
            command="timeline",
            ranges=(replace(whole, span_ns=Samples((self.elapsed_ns,)), settings=settings),),
            environment=self._environment,
            settings=summary([settings]),
            timeline=replace(self.timeline_of(kept), interval_ns=self._mode.interval_ns * self._history.stride),
            complete=complete,
        )


Listener = Callable[[Recording, Sequence[Sample]], object]  # gets the new intervals, if any, a few times a second


def monitor(job: Job[MonitorMode], listener: Listener | None = None) -> Result:
    """However it ends early, the exception has what was sampled as its `partial_result`."""
    job.check(None)
    with taking_turn():
        device = find_device(job.device)
        check_device(device, counts=False)  # the whole GPU can be sampled under MPS
        system = inspect_system(device)
        check_library(library(), device)
        if job.embedded and not target.initialized():
            keep_default_pair_possible(device)
        chip = find_chip(target.start(device.ordinal, sampling=True))
        [plan] = job.plan(find_chip(chip.name, sampling=True))
        peaks = {"dram": device.dram_bytes_per_second}
        recording = Recording(job.mode, plan, {**describe_machine(device, system, chip), "peaks": peaks})
        try:
            _sample(job, device, plan, recording, listener)
        except BaseException as error:
            if recording.elapsed_ns:
                with suppress(AttributeError):
                    error.partial_result = recording.result()  # type: ignore[attr-defined]
            raise
    return recording.result(complete=True)


def _sample(job: Job[MonitorMode], device: Device, plan: Plan, recording: Recording, listener: Listener | None) -> None:
    mode = job.mode
    with closing(Sampler(device.ordinal, plan.chip, plan.config, mode.sample_ns, _BUFFER_BYTES)) as sampler:
        sampler.start()
        for fresh in _polled(sampler, job.timeout):
            finished = recording.add(fresh)
            if listener:
                listener(recording, finished)
            if job.progress:
                job.progress(mode.duration_ns if recording.is_complete else recording.elapsed_ns, mode.duration_ns)
            if recording.is_complete:
                return


def _polled(sampler: Sampler, timeout: float) -> Iterator[list[Sample]]:
    deadline = Deadline(timeout)
    while True:
        time.sleep(POLL_SECONDS)
        if fresh := sampler.read():
            yield fresh
            deadline = Deadline(timeout)
        elif deadline.has_passed():
            raise UnavailableError(NO_SAMPLES)
