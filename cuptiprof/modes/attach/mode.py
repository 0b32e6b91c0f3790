"""What `run` was asked to do, and its refusals."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

from cuptiprof.cupti.host import Chip
from cuptiprof.engine.job import Job, Mode
from cuptiprof.engine.keywords import Keywords
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError
from cuptiprof.gpu.device import Device, device_count
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.modes.attach.program import Program

_RANK_VARIABLES = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")


@dataclass(frozen=True)
class ProgramMode(Mode):
    """A program that launches its own work, measured by kernel or by NVTX range."""

    default_repeat = 1

    program: Program
    nvtx: bool
    rerun: bool  # once for each pass and repeat

    @classmethod
    def read(cls, given: Keywords) -> ProgramMode:
        program = Program(given["script"], given["arguments"], given["is_module"])
        return cls(None, program, nvtx=given["nvtx"], rerun=given["replay"] == "application")

    def check_options(self, job: Job[Any], device: Device | None) -> None:
        self.program.check()
        if self.rerun and not self.nvtx:
            raise InputError("--replay application is for --nvtx. Kernels are replayed one by one without it.")
        if self.nvtx and job.cache and job.cache.fills:
            raise InputError(
                "--cache warm runs each range twice, which a program's own ranges cannot. Use keep or cold."
            )
        if self.nvtx and not self.rerun and job.repeat > 1:
            raise InputError("--repeat over NVTX ranges runs the program again. Add --replay application.")

    def plans(self, chip: Chip, selection: Selection) -> list[Plan]:
        if self.rerun or not self.nvtx:
            return [make_plan(chip, selection)]
        plan = make_plan(chip, selection or Selection(sets=("one-pass",)))
        if plan.passes > 1:
            raise InputError(
                f"These metrics need {plan.passes} passes, and a program's NVTX ranges run once.\n"
                "Add --replay application to run it once for each pass, or use --set one-pass."
            )
        return [plan]


def open_for_program(job: Job[ProgramMode]) -> Session:
    """A launcher's rank takes its own GPU, unless it can see only one."""
    ranks = [int(os.environ[name]) for name in _RANK_VARIABLES if os.environ.get(name, "").isdecimal()]
    if ranks and job.device is None:
        job = replace(job, device=ranks[0] % device_count())
    session = job.open_session()
    session.gpu.hosted = True
    return session
