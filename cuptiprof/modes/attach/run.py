"""One run of a program in this process, by kernel or by NVTX range."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from cuptiprof.cupti.callbacks import inject_into_nvtx
from cuptiprof.cupti.collection import ImagePlace, ImageStore
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collector import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import InputError, WorkloadError, some
from cuptiprof.modes.attach.callbacks import Leave
from cuptiprof.modes.attach.mode import ProgramMode, open_for_program
from cuptiprof.modes.attach.nvtx import NvtxRanges
from cuptiprof.modes.per_kernel import PerKernel
from cuptiprof.result import RangeSettings, Result
from cuptiprof.result.journal import Journal

_MOST_NAMED = 100
_OTHER_THREAD = (
    "Another thread's range was open, and counters cover the whole context, so their kernels are counted in that one."
)
_START_AND_END = "They have a start and an end, and only ranges that are pushed and popped are measured."


class ProgramRun(ABC):
    """A program under measurement. `status` is its own exit status."""

    def __init__(self, job: Job[ProgramMode]) -> None:
        self.job, self._program = job, job.mode.program
        self.status = 0

    @abstractmethod
    def measure(self, leave: Leave, journal: Journal | None) -> Result:
        """`leave` is called if a kernel outlasts the time-out while the program has control.

        `journal` gets what has been measured, as it goes.
        """


class KernelRun(ProgramRun):
    """Gives each launch a range."""

    def measure(self, leave: Leave, journal: Journal | None) -> Result:
        results = ResultBuilder("run", journal)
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
        self.finished = False
        self.result: Result | None = None  # of the repeats that have had all their passes
        self._measured: list[Measured] = []
        self._places: list[ImagePlace] = []  # of the unfinished counter images
        self._pass_of: dict[str, int] = {}

    def measure(self, leave: Leave, journal: Journal | None) -> Result:
        with tempfile.TemporaryDirectory(prefix="cuptiprof-") as folder:
            self.take_pass(Path(folder), leave, journal)
        assert self.result, "with one pass and one repeat, the first run is the last"
        return self.result

    def take_pass(self, folder: Path, leave: Leave, journal: Journal | None = None) -> None:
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
            self._run_program(ranges, collector, leave, journal)
            self._gather(ranges.measured, collector)
            repeats, unfinished = divmod(self.runs, len(stages))
            last = repeats == self.job.repeat
            self._check_run(ranges, last=last)
            if not unfinished:
                self.result = self._results(ranges, collector, repeats).result(complete=last and not self.status)
            self.finished = last

    def _run_program(
        self, ranges: NvtxRanges, collector: RangeCollector, leave: Leave, journal: Journal | None
    ) -> None:
        saved = ResultBuilder("run", journal)
        if journal:
            ranges.save = lambda measured: saved.add_measured(measured, collector, self._settings(collector, 1))
        ranges.guard.when_stuck = lambda error: leave(saved.attach_partial(error))
        try:
            with saved.keeping_partial(), ranges.listening():
                self.status = self._program.run()
        except KeyboardInterrupt as interrupt:
            if not self.job.mode.rerun:
                self._gather(ranges.measured, collector)
                self._results(ranges, collector, 1).attach_partial(interrupt)
            raise

    def _check_run(self, ranges: NvtxRanges, *, last: bool) -> None:
        if self.status and not last:
            raise WorkloadError(f"The program exited with status {self.status} in run {self.runs}. Fix that first.")
        if not self._measured and not self.status:
            started = f" Its start/end ranges are not measured: {some(list(ranges.started), 5)}." * bool(ranges.started)
            raise InputError(
                f"The program pushed no NVTX range in the default domain.{started} Mark its steps, as with "
                "`with torch.cuda.nvtx.range(name):`, or leave --nvtx out to measure by kernel."
            )

    def _gather(self, measured: list[Measured], collector: RangeCollector) -> None:
        for earlier, now in zip(self._measured, measured, strict=False):
            now.runs = earlier.runs + now.runs
            now.counts = earlier.counts + now.counts
        self._measured = measured
        self._pass_of = collector.pass_of = collector.pass_of | self._pass_of
        self.runs += 1

    def _settings(self, collector: RangeCollector, repeats: int) -> RangeSettings:
        return collector.settings(self._cache, repeats, restored=False, nvtx=True, program=str(self._program))

    def _results(self, ranges: NvtxRanges, collector: RangeCollector, repeats: int) -> ResultBuilder:
        results = ResultBuilder("run")
        results.add_measured(map(_pass_by_pass, self._measured), collector, self._settings(collector, repeats))
        for names, why in ((ranges.of_other_threads, _OTHER_THREAD), (ranges.started, _START_AND_END)):
            if names:
                message = f"These NVTX ranges were not measured: {some(list(names), 5)}. {why}"
                results.omit(why, message, ranges=dict(names.most_common(_MOST_NAMED)))
        return results


def _pass_by_pass(measured: Measured) -> Measured:
    """Runs come repeat by repeat, and a result has them pass by pass."""
    passes = len(measured.runs) // len(measured.counts)  # those that were timed
    return replace(measured, runs=[run for first in range(passes) for run in measured.runs[first::passes]])
