"""What `run` was asked to do, and its refusals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from cuptiprof import keywords
from cuptiprof.analysis import tagged_kernels
from cuptiprof.cupti.host import Chip
from cuptiprof.engine.job import Job, Mode, read_selection
from cuptiprof.engine.restore.guard import rank_count
from cuptiprof.errors import InputError
from cuptiprof.events.nvtx_filter import Label
from cuptiprof.expressions import Expression
from cuptiprof.gpu.device import Device
from cuptiprof.keywords import Keywords
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.modes.attach.choice import Choice
from cuptiprof.run.command import Command, Start


class Unit(Enum):
    """What gets a range."""

    LAUNCH = auto()
    NVTX_RANGE = auto()
    PROFILER_RANGE = auto()  # from cudaProfilerStart to cudaProfilerStop


class StepName(NamedTuple):
    """The NVTX range that is one step of the program's loop: its name, or `regex:` and a pattern in it."""

    text: str
    pattern: Expression | None

    @classmethod
    def read(cls, text: str) -> StepName:
        return cls(keywords.range_name(text), keywords.pattern("step", text) if text.startswith("regex:") else None)

    def matches(self, label: Label) -> bool:
        return self.pattern.found_in(str(label)) if self.pattern else self.text in (label.name, str(label))


class VictimName(NamedTuple):
    """The kernels that are tagged."""

    text: str
    pattern: Expression

    @classmethod
    def read(cls, text: str | None) -> VictimName | None:
        pattern = keywords.kernel_pattern("victim", text)
        return cls(str(text), pattern) if pattern else None


@dataclass(frozen=True)
class ProgramMode(Mode):
    """A command that launches its own work."""

    default_repeat = 1
    checks_ranks = True

    command: Command
    unit: Unit
    choice: Choice
    nvtx: bool  # ranges are named after the program's own
    records_nvtx: bool  # each launch says which were open around it
    step: StepName | None
    times_alone: bool
    whole_graphs: bool
    rerun: bool  # the command runs once for each pass and repeat
    runs_may_differ: bool
    any_status: bool  # it is run again whatever it exits with
    kill: bool  # it is ended once the count is reached
    victim: VictimName | None
    whole_program: bool  # one more range runs from its first kernel to its end

    @classmethod
    def read(cls, given: Keywords) -> ProgramMode:
        victim = VictimName.read(given["victim"])
        whole_program = bool(victim) and not given["nvtx"] and not given["profiler_ranges"]
        return cls(
            workloads=None,
            command=Command(given["script"], tuple(given["arguments"]), given["is_module"]),
            unit=_unit(given),
            choice=Choice.read(given),
            nvtx=given["nvtx"] or given["by"] == "range" or whole_program,
            records_nvtx=any(given[name] for name in ("record_nvtx", "nvtx", "nvtx_include", "nvtx_exclude")),
            step=None if given["step"] is None else StepName.read(given["step"]),
            times_alone=read_selection(given).times_alone,
            whole_graphs=given["graphs"] == "whole",
            rerun=given["replay"] == "application",
            runs_may_differ=given["runs_may_differ"],
            any_status=given["any_status"],
            kill=keywords.flag("kill", given["kill"]),
            victim=victim,
            whole_program=whole_program,
        )

    @property
    def hears_nvtx(self) -> bool:
        return self.nvtx or self.records_nvtx or bool(self.step)

    @property
    def counts_launches(self) -> bool:
        return self.unit is Unit.LAUNCH and not self.times_alone

    @property
    def traces(self) -> bool:
        """Whether its kernels run as usual, and are only timed."""
        return self.unit is Unit.LAUNCH and self.times_alone

    @property
    def runs_once(self) -> bool:
        """Whether neither the command, a step nor a launch can be run again."""
        return not self.rerun and not self.step and (self.unit is not Unit.LAUNCH or rank_count() > 1)

    def check_options(self, job: Job[Any], device: Device | None) -> None:
        self.start  # noqa: B018
        self._check_steps_and_times(job)
        by_range = self.unit is not Unit.LAUNCH
        if (by_range or self.rerun or self.step) and job.cache and job.cache.fills:
            raise InputError("--cache warm runs each range twice, which a program's own work cannot. Use keep or cold.")
        if by_range and not self.rerun and job.repeat > 1:
            raise InputError("--repeat over a program's ranges runs it again. Add --replay application.")
        if job.source and (self.runs_once or self.rerun or self.step or self.times_alone):
            raise InputError(
                "--source replays each launch by itself, so it does not go with ranks, ranges, --victim, --step, "
                "--replay application or --set time. Pick launches with -k or --nvtx-include instead."
            )
        if self.victim and self.times_alone:
            raise InputError("--victim counts L2 reads, and the set `time` has no counters. Give another set, or none.")
        if self.kill and (not self.choice.count or self.choice.count_by != "all"):
            raise InputError("--kill ends the program once --launch-count is reached. Give a count, over all launches.")

    def _check_steps_and_times(self, job: Job[Any]) -> None:
        if self.step and (self.rerun or self.kill):
            option = "--kill" if self.kill else "--replay application"
            raise InputError(f"--step takes its passes within one run, and then lets it go on. Leave {option} out.")
        if self.traces and (self.rerun or self.kill or job.repeat > 1):
            option = "--kill" if self.kill else "--replay application" if self.rerun else "--repeat"
            raise InputError(f"--set time lets the program run once, as it is. Leave {option} out.")

    @cached_property
    def start(self) -> Start:
        return self.command.start()

    def plans(self, chip: Chip, selection: Selection) -> list[Plan]:
        once = self.runs_once
        if self.victim:
            plan = _with_victim(chip, selection, once=once)
        else:
            plan = make_plan(chip, selection if selection or not once else replace(selection, sets=("one-pass",)))
        if once and plan.passes > 1:
            why = "a program's ranges run once"
            if self.unit is Unit.LAUNCH:
                why = f"this is one of {rank_count()} ranks, where a replay could repeat a collective or undo a write"
            by_step = " or --step NAME for a pass in each step" * (self.unit is Unit.LAUNCH)
            fewer = "leave them out" if self.victim else "use --set one-pass"
            raise InputError(
                f"These metrics need {plan.passes} passes, and {why}.\n"
                f"Add --replay application to run the program once for each pass{by_step}, or {fewer}."
            )
        return [plan]


def _with_victim(chip: Chip, selection: Selection, *, once: bool) -> Plan:
    counters = tagged_kernels.ONE_PASS_COUNTERS if once else tagged_kernels.EXACT_COUNTERS
    if not all(name in chip for name in counters):
        raise InputError(f"--victim needs L2 reads by eviction class, which {chip.name} does not count. Leave it out.")
    totals = ("l2.read_sectors", *["l2.read_hit_pct"] * (not once), "dram.read_bytes", "dram.write_bytes")
    return make_plan(chip, selection or replace(selection, metrics=totals), also=counters)


def _unit(given: Keywords) -> Unit:
    by_kernel = given["per_kernel"] or given["replay"] == "kernel" or given["by"] in ("kernel", "launch")
    of_kernels = by_kernel or any(given[name] is not None for name in ("kernel", "invocation", "step"))
    if given["victim"] is not None and of_kernels:
        raise InputError("--victim keeps kernels running together, and by kernel each runs alone. Give one of the two.")
    if given["profiler_ranges"]:
        if of_kernels or given["nvtx"] or given["nvtx_include"] or given["nvtx_exclude"]:
            raise InputError("--profiler-ranges counts all between a start and a stop. Give no kernel or NVTX option.")
        return Unit.PROFILER_RANGE
    if given["step"] is not None and given["replay"] == "kernel":
        raise InputError("--step replays nothing. Leave --replay kernel out.")
    return Unit.NVTX_RANGE if (given["nvtx"] or given["victim"] is not None) and not of_kernels else Unit.LAUNCH


def read_job(given: Keywords) -> Job[ProgramMode]:
    """From the command line's options, which is also how a job reaches each of the command's processes."""
    mode = ProgramMode.read(given)
    of_choice = dict.fromkeys(("kernel", "launch_skip", "launch_count", "replay"))
    job = Job.read(mode, {**given, **of_choice, "per_kernel": mode.unit is Unit.LAUNCH})
    return replace(job, embedded=False)
