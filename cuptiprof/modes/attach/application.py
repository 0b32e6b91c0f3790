"""`run`: an unchanged program by kernel or by NVTX range, once or with a new process for each pass."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuptiprof.cupti.callbacks import inject_into_nvtx
from cuptiprof.cupti.collection import ImageStore
from cuptiprof.cupti.host import Chip
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.dry_run import open_session
from cuptiprof.engine.job import Options
from cuptiprof.engine.points import keeping_partial, with_partial
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.session import Session, left_running, tell
from cuptiprof.errors import Error, InputError, WorkloadError
from cuptiprof.gpu.device import device_count
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.modes.attach.nvtx import NvtxRanges
from cuptiprof.modes.attach.program import Program
from cuptiprof.modes.per_kernel import PerKernel
from cuptiprof.result import Result

Leave = Callable[[BaseException], object]
_RANK_VARIABLES = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")
_WORKER = "from cuptiprof.modes.attach.application import serve; serve()"


@dataclass
class Run:
    """A program under measurement. With application replay, this goes from process to process."""

    program: Program
    options: Options
    nvtx: bool = False
    rerun: bool = False
    status: int = 0  # the program's own
    result: Result | None = None
    _runs: int = 0
    _measured: list[Measured] = field(default_factory=list)
    _places: list[tuple[int, int]] = field(default_factory=list)
    _pass_of: dict[str, int] = field(default_factory=dict)
    _error: Error | None = None

    def __post_init__(self) -> None:
        self.program.check()
        if self.rerun and not self.nvtx:
            raise InputError("--replay application is for --nvtx. Kernels are replayed one by one without it.")
        if self.nvtx and self.options.cache == "warm":
            raise InputError(
                "--cache warm runs each range twice, which a program's own ranges cannot. Use keep or cold."
            )
        if self.nvtx and not self.rerun:
            if self.options.repeat > 1:
                raise InputError("--repeat over NVTX ranges runs the program again. Add --replay application.")
            self.options = replace(self.options, selection=self.options.selection or Selection(sets=("one-pass",)))

    def plan(self, chip: Chip, selection: Selection) -> Plan:
        plan = make_plan(chip, selection)
        if plan.passes > 1 and self.nvtx and not self.rerun:
            raise InputError(
                f"These metrics need {plan.passes} passes, and a program's NVTX ranges run once.\n"
                "Add --replay application to run it once for each pass, or use --set one-pass."
            )
        return plan

    def measure(self, leave: Leave) -> Result:
        """`leave` must end the process. It is called if a kernel outlasts the time-out while the program runs."""
        if not self.nvtx:
            self._by_kernel(leave)
        with tempfile.TemporaryDirectory(prefix="cuptiprof-") as folder:
            while not self.result:
                if self.rerun:
                    self._in_new_process(Path(folder))
                else:
                    self._one_pass(Path(folder), leave)
        return self.result

    def _open(self) -> Session:
        """A launcher's rank takes its own GPU, unless it can see only one."""
        rank = next((os.environ[name] for name in _RANK_VARIABLES if os.environ.get(name, "").isdecimal()), None)
        own = int(rank) % device_count() if rank and self.options.device is None else self.options.device
        session = open_session(replace(self.options, device=own))
        session.gpu.hosted = True
        return session

    def _by_kernel(self, leave: Leave) -> None:
        ledger = self._ledger()
        with self._open() as session, keeping_partial(ledger):
            kernels = PerKernel(Recorder(session, session.plan(self.options.selection)), ledger)
            kernels.when_stuck = lambda error: leave(with_partial(error, ledger))
            with kernels.range(None):
                self.status = self.program.run()
            self.result = ledger.result(complete=not self.status)

    def _one_pass(self, folder: Path, leave: Leave) -> None:
        with self._open() as session, open(folder / "images", "r+b" if self._runs else "w+b") as images:
            inject_into_nvtx()
            recorder = Recorder(session, self.plan(session.chip, self.options.selection))
            if not self._runs:
                tell(recorder.plan)
            passes = recorder.plan.passes
            number, expected = self._runs % passes, [each.path for each in self._measured] if self._runs else None
            self._places = self._places if number else []
            ranges = NvtxRanges(recorder, number, ImageStore(images, self._places), expected)
            ranges.when_stuck = leave
            try:
                with ranges.listening():
                    self.status = self.program.run()
            except KeyboardInterrupt as interrupt:
                if not self.rerun:
                    self._gather(ranges.measured, recorder)
                    with_partial(interrupt, self._ledger_of_ranges(recorder))
                raise
            self._gather(ranges.measured, recorder)
            last = self._runs == passes * self.options.repeat
            if self.status and not last:
                raise WorkloadError(
                    f"The program exited with status {self.status} in run {self._runs}. Fix that first."
                )
            if not self._measured and not self.status:
                raise InputError(
                    "The program pushed no NVTX range in the default domain. Mark its steps, as with "
                    "`with torch.cuda.nvtx.range(name):`, or leave --nvtx out to measure by kernel."
                )
            if last:
                self.result = self._ledger_of_ranges(recorder).result(complete=not self.status)

    def _gather(self, measured: list[Measured], recorder: Recorder) -> None:
        for earlier, now in zip(self._measured, measured, strict=False):
            now.runs[:0], now.counts[:0] = earlier.runs, earlier.counts
        self._measured, self._pass_of = measured, recorder.pass_of | self._pass_of
        self._runs += 1

    def _ledger_of_ranges(self, recorder: Recorder) -> ResultBuilder:
        ledger, passes = self._ledger(), recorder.plan.passes
        for each in self._measured:  # runs came repeat by repeat, and a result has them pass by pass
            each.runs = [run for first in range(passes) for run in each.runs[first::passes]]
        ledger.describe(recorder, cache=self.options.cache or "keep", restored=False, nvtx=True, pass_of=self._pass_of)
        ledger.add_measured(self._measured, recorder.plan)
        return ledger

    def _ledger(self) -> ResultBuilder:
        ledger = ResultBuilder("run")
        ledger.settings["program"] = str(self.program)
        return ledger

    def _in_new_process(self, folder: Path) -> None:
        state = folder / "state"
        state.write_bytes(pickle.dumps(self))
        before, status = self._runs, subprocess.run([sys.executable, "-c", _WORKER, state], check=False).returncode
        vars(self).update(vars(pickle.loads(state.read_bytes())))
        if self._error:
            raise self._error
        if self._runs == before:
            self.status = status if status >= 0 else 128 - status
            raise WorkloadError(f"The program left its process in run {before + 1}, with status {self.status}.")


def serve() -> None:
    """One run of an application replay. Its state is in a folder that only this user can enter."""
    state = Path(sys.argv[1])
    run: Run = pickle.loads(state.read_bytes())

    def hand_back(error: BaseException | None) -> None:
        if error:
            plain = next((kind for kind in type(error).__mro__ if kind.__module__ == Error.__module__), WorkloadError)
            run._error = plain(str(error))
        state.write_bytes(pickle.dumps(run))

    def leave(error: BaseException) -> None:
        hand_back(error)
        os._exit(0)

    try:
        run._one_pass(state.parent, leave)
    except Error as error:
        (leave if left_running() else hand_back)(error)
    except KeyboardInterrupt:
        os._exit(130)
    else:
        hand_back(None)
