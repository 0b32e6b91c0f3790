"""Application replay: a program runs again, in a new process, for each pass and repeat."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from cuptiprof.engine.job import Job
from cuptiprof.engine.session import left_running
from cuptiprof.errors import Error, WorkloadError
from cuptiprof.modes.attach.callbacks import Leave
from cuptiprof.modes.attach.mode import ProgramMode
from cuptiprof.modes.attach.run import KernelRun, NvtxRun, ProgramRun
from cuptiprof.result import Result
from cuptiprof.result.journal import Journal

_WORKER = "from cuptiprof.modes.attach.application import serve; serve()"


def run_for(job: Job[ProgramMode]) -> ProgramRun:
    """Checks the job, and picks the way to measure it."""
    job.check(None)
    if job.mode.rerun:
        return ApplicationReplay(job)
    return NvtxRun(job) if job.mode.nvtx else KernelRun(job)


class ApplicationReplay(ProgramRun):
    """Hands an `NvtxRun` from process to process, in a folder that only this user can enter."""

    def measure(self, leave: Leave, journal: Journal | None) -> Result:
        run = NvtxRun(self.job)
        with tempfile.TemporaryDirectory(prefix="cuptiprof-") as folder:
            try:
                while not run.finished:
                    run = self._in_new_process(run, Path(folder, "state"))
                    if journal and run.result and not run.finished:
                        journal.start(run.result)  # every range has gained a sample
            except BaseException as error:
                error.partial_result = run.result  # type: ignore[attr-defined]
                raise
        assert run.result
        return run.result

    def _in_new_process(self, run: NvtxRun, state: Path) -> NvtxRun:
        _hand_over(state, run)
        status = subprocess.run([sys.executable, "-c", _WORKER, state], check=False).returncode
        returned, error = _take_over(state)
        self.status = returned.status
        if error:
            raise error
        if returned.runs == run.runs:
            self.status = status if status >= 0 else 128 - status
            raise WorkloadError(f"The program left its process in run {run.runs + 1}, with status {self.status}.")
        return returned


def serve() -> None:
    """One run of an application replay."""
    state = Path(sys.argv[1])
    run, _ = _take_over(state)

    def leave(error: BaseException) -> NoReturn:
        _hand_over(state, run, error if isinstance(error, Error) else WorkloadError(str(error)))
        os._exit(0)

    try:
        run.take_pass(state.parent, leave)
    except Error as error:
        if left_running():
            leave(error)
        _hand_over(state, run, error)
    except KeyboardInterrupt:
        os._exit(130)
    else:
        _hand_over(state, run)


def _hand_over(state: Path, run: NvtxRun, error: Error | None = None) -> None:
    state.write_bytes(pickle.dumps((run, error)))


def _take_over(state: Path) -> tuple[NvtxRun, Error | None]:
    run, error = pickle.loads(state.read_bytes())
    return run, error
