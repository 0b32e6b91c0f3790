"""One run of a program in this process, by kernel or by NVTX range."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from cuptiprof.cupti.callbacks import inject_into_nvtx
from cuptiprof.cupti.collection import ImagePlace, ImageStore
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collector import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.modes.attach.callbacks import Leave
from cuptiprof.modes.attach.mode import ProgramMode, open_for_program
from cuptiprof.modes.attach.nvtx import NvtxRanges
from cuptiprof.modes.per_kernel import PerKernel
from cuptiprof.result import Result


class ProgramRun(ABC):
    """A program under measurement. `status` is its own exit status."""

    def __init__(self, job: Job[ProgramMode]) -> None:
        self.job, self._program = job, job.mode.program
        self.status = 0

    @abstractmethod
    def measure(self, leave: Leave) -> Result:
        """`leave` is called if a kernel outlasts the time-out while the program has control."""


class KernelRun(ProgramRun):
    """Gives each launch a range."""

    def measure(self, leave: Leave) -> Result:
        results = ResultBuilder("run")
        with open_for_program(self.job) as session, results.keeping_partial():
            [plan] = self.job.plan(session.chip)
            kernels = PerKernel(self.job, RangeCollector(session, plan), results, program=str(self._program))
            kernels.guard.when_stuck = lambda error: leave(results.attach_partial(error))
            with kernels.range(None):
                self.status = self._program.run()
        return results.result(complete=not self.status)


class NvtxRun(ProgramRun):
    """Takes one pass over the NVTX ranges in each run of the program, and keeps what the runs so far have given."""

    def __init__(self, job: Job[ProgramMode]) -> None:
        super().__init__(job)
        self._cache = job.cache or DEFAULTS["ranges that run once"]
        self.runs = 0
        self.result: Result | None = None  # after the last run
        self._measured: list[Measured] = []
        self._places: list[ImagePlace] = []  # of the unfinished counter images
        self._pass_of: dict[str, int] = {}

    def measure(self, leave: Leave) -> Result:
        with tempfile.TemporaryDirectory(prefix="cuptiprof-") as folder:
            self.take_pass(Path(folder), leave)
        assert self.result, "with one pass and one repeat, the first run is the last"
        return self.result

    def take_pass(self, folder: Path, leave: Leave) -> None:
        """Runs the program. Counter images wait in `folder` for the next pass."""
        with open_for_program(self.job) as session, open(folder / "images", "r+b" if self.runs else "w+b") as file:
            inject_into_nvtx()
            [plan] = self.job.plan(session.chip, quiet=self.runs > 0)
            collector = RangeCollector(session, plan, ImageStore(file, self._places))
            stages = collector.stages if self.job.mode.rerun else [0]
            stage = stages[self.runs % len(stages)]
            if stage == 0:
                self._places.clear()
            expected = [each.path for each in self._measured] if self.runs else None
            ranges = NvtxRanges(collector, self._cache, stage, expected, reruns=self.job.mode.rerun)
            ranges.guard.when_stuck = leave
            try:
                with ranges.listening():
                    self.status = self._program.run()
            except KeyboardInterrupt as interrupt:
                if not self.job.mode.rerun:
                    self._gather(ranges.measured, collector)
                    self._results(collector).attach_partial(interrupt)
                raise
            self._gather(ranges.measured, collector)
            last = self.runs == len(stages) * self.job.repeat
            self._check_run(last=last)
            if last:
                self.result = self._results(collector).result(complete=not self.status)

    def _check_run(self, *, last: bool) -> None:
        if self.status and not last:
            raise WorkloadError(f"The program exited with status {self.status} in run {self.runs}. Fix that first.")
        if not self._measured and not self.status:
            raise InputError(
                "The program pushed no NVTX range in the default domain. Mark its steps, as with "
                "`with torch.cuda.nvtx.range(name):`, or leave --nvtx out to measure by kernel."
            )

    def _gather(self, measured: list[Measured], collector: RangeCollector) -> None:
        for earlier, now in zip(self._measured, measured, strict=False):
            now.runs = earlier.runs + now.runs
            now.counts = earlier.counts + now.counts
        self._measured = measured
        self._pass_of = collector.pass_of = collector.pass_of | self._pass_of
        self.runs += 1

    def _results(self, collector: RangeCollector) -> ResultBuilder:
        for each in self._measured:  # runs came repeat by repeat, and a result has them pass by pass
            passes = len(each.runs) // len(each.counts)  # those that were timed
            each.runs = [run for first in range(passes) for run in each.runs[first::passes]]
        settings = collector.settings(
            self._cache, self.job.repeat, restored=False, nvtx=True, program=str(self._program)
        )
        results = ResultBuilder("run")
        results.add_measured(self._measured, collector, settings)
        return results
