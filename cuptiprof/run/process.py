"""One process of a measured command: it records from its arrival, and then runs on alone however that ends."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cuptiprof.cupti import interrupts, other_tools
from cuptiprof.cupti.callbacks import functions_named
from cuptiprof.cupti.calls import DriverCall
from cuptiprof.engine.job import Job
from cuptiprof.engine.restore.guard import MemoryGuard
from cuptiprof.errors import Error
from cuptiprof.events.filter import LaunchFilter
from cuptiprof.events.log import FileLog, Log, MemoryLog
from cuptiprof.events.shared_counts import SharedCounts
from cuptiprof.exit import leave_at_once
from cuptiprof.gpu import driver
from cuptiprof.recording.options import Recording, Rerun
from cuptiprof.recording.program_counters import ProgramCounters
from cuptiprof.recording.recorder import Hooks, Recorder
from cuptiprof.result import Process
from cuptiprof.run import control, own_cupti
from cuptiprof.run.config import RunConfig
from cuptiprof.run.driver_start import MAKES_CONTEXT, DriverStart
from cuptiprof.run.endings import INTERRUPTED, as_error, end_ancestors
from cuptiprof.run.identity import claim_identity
from cuptiprof.run.mode import ProgramMode
from cuptiprof.run.other_host import OtherHostLog

_FORKED = (
    "A process ran unmeasured, because it was forked after cuptiprof had begun to listen in its parent. That happens "
    "at the parent's first NVTX call or Python thread, or without cuptiprof's C library at its start. Spawn it instead."
)


class _Notes(logging.Handler):
    """Sends the library's notes to the supervisor, past the program's own logging."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.write(record.getMessage())


class MeasuredProcess:
    """Starts a recorder, logs how it stops, and keeps every failure away from the program."""

    def __init__(self, job: Job[ProgramMode], config: RunConfig, process: Process, *, native: bool) -> None:
        self._job, self.mode, self._config, self._process, self._native = job, job.mode, config, process, native
        self._log = self._open_log(process)
        # Each capture brings a log of its own, and the next must work even if this one can no longer be written.
        self._counters = ProgramCounters(job, MemoryLog("run") if job.mode.on_demand else self._log, process)
        self._filter = LaunchFilter(job.filter, SharedCounts(config.run_folder / "counts"))
        self._recorder: Recorder | None = None
        self._listener: control.Listener | None = None
        self._driver_start = DriverStart(imports=native)
        self._has_used_cuda = self._has_measured = self._has_python_threads = self._is_exiting = False
        self._forked_child: int | None = None
        self._conflict: Error | None = None  # for which recording stops early

    def _open_log(self, process: Process) -> Log:
        try:
            log: Log = FileLog(self._config.run_folder)
        except OSError:
            log = OtherHostLog(self._config.output, process, self._job.filter)
        log.update(process=process, is_paused=self.mode.recording.has_periods)
        notes = logging.getLogger("cuptiprof")
        notes.handlers, notes.propagate = [_Notes(log)], False
        return log

    @property
    def is_recording(self) -> bool:
        return not self._log.status.ended and os.getpid() == self._process.pid

    def start(self, after_cupti: Callable[[], object]) -> None:
        """Begins to record, without starting CUDA. `after_cupti` is called when CUPTI has set a context up."""

        def on_start() -> None:
            self._has_measured = True
            after_cupti()
            own_cupti.call_before_each_start(self._step_aside)
            if self._listener:
                device = self._counters.collector.session.device
                self._listener.start(self._config, driver.visible_gpus()[device.ordinal])

        self._counters.on_start = on_start
        os.register_at_fork(after_in_child=self._counters.give_up_turn)
        try:
            self._counters.may_be_tracing = own_cupti.has_loaded_cupti(native=self._native)
            self._check_executable()
            own_cupti.call_before_each_start(self._step_aside)
            guard = MemoryGuard(self._job.timeout, native=self._native, hears_all=True)
            self._recorder = Recorder(self._counters, guard, self._hooks())
            self._counters.on_turn_wanted = self._recorder.yield_counters
            sampler = self._config.sampler_folder if self._job.selection.is_sampled else None
            recording = replace(self.mode.recording, rerun=self._rerun(), sampler=sampler, may_be_brief=self._native)
            self._start_recorder(self._recorder, recording)
        except BaseException as error:
            self._on_stop(error)
            if interrupts.is_the_programs(error):
                raise

    def _start_recorder(self, recorder: Recorder, recording: Recording) -> None:
        """Starts it dormant if a capture or the clock is to wake it."""
        if self.mode.on_demand:
            self._filter.started, self._listener = False, control.Listener(recorder, self._process)
        if not self.mode.timer:
            recorder.start(recording, self._filter)
            return
        begin, end = self.mode.timer.times(self._config)
        self._filter.started = has_begun = begin <= time.time() < end
        recorder.start(recording, self._filter)
        supervisor = None if isinstance(self._log, OtherHostLog) else self._config.supervisor
        period = control.Period(None if has_begun else begin, end, supervisor)
        control.follow_clock(recorder, self._log, recording.sampler, period)

    def follow_driver_start(self, *, in_cuinit: bool) -> None:
        """Marks the threads that the driver starts. That runs Python inside its calls, while they hold its locks."""
        if self.is_recording and self._recorder and self._recorder.subscriber and not self._has_python_threads:
            self._recorder.hear_for_hooks(functions_named(MAKES_CONTEXT))
            if in_cuinit:
                self._recorder.subscriber.call_at_driver_start(self._driver_start.end)
                self._driver_start.begin()

    def expect_python_threads(self) -> None:
        """Ends that. Another thread could wait for such a lock while it holds Python, as CuPy's calls do."""
        self._has_python_threads = True
        if self.is_recording and self._recorder:
            self._recorder.hear_for_hooks(())

    def _check_executable(self) -> None:
        is_named = any(not rule.excludes for rule in self.mode.processes)
        if self._native and not is_named and self._counters.may_be_tracing and own_cupti.executable_traces():
            cure = f"If it traces nothing in this run, add --process {self._process.executable}."
            raise other_tools.conflict("its executable asks for activity records", cure)

    def _step_aside(self, module: str) -> None:
        """Leaves CUPTI to the program, which is about to use it. Unless the recording is dormant, that ends it."""
        other_tools.share_library_with_proton()
        recorder, conflict = self._recorder, other_tools.conflict(f"through {module}")
        if self._listener and self.is_recording:
            self._listener.interrupt(other_tools.conflict(f"through {module}", "Capture it once that has ended."))
        is_dormant = (self._listener or self.mode.timer) and not self._filter.started and self._has_measured
        if self.is_recording and is_dormant and recorder and recorder.subscriber:
            recorder.end_trace()  # which may still be collecting its records
            recorder.subscriber.close()  # a later period can do without callbacks
            return
        if self.is_recording:
            self._conflict = conflict
        self._stop_recorder()

    def _hooks(self) -> Hooks:
        return Hooks(
            stopped=self._on_stop,
            called=self._on_call,
            forked=self._on_call_in_forked_child,
            hears_nvtx=self.mode.hears_nvtx,
        )

    def _rerun(self) -> Rerun | None:
        if not self.mode.rerun:
            return None
        if isinstance(self._log, OtherHostLog):
            return Rerun(self._config.run, None)
        self._log.update(identity=claim_identity(self._config, self._process))
        return Rerun(self._config.run, Path(self._config.folder, f"{self._log.status.identity}.state"))

    def finish(self) -> None:
        """Stops recording, at the process's exit."""
        if os.getpid() != self._process.pid or not self._recorder:
            return
        self._is_exiting, ending, session = True, getattr(sys, "last_value", None), self._counters.session
        if isinstance(ending, KeyboardInterrupt) and session and not session.gpu.recover(session.gpu.patience(ending)):
            leave_at_once(INTERRUPTED)  # an interrupt must not wait for the GPU
        subscriber = self._recorder.subscriber
        if self.is_recording and self._has_measured and subscriber and subscriber.was_finalized:
            self._conflict = other_tools.conflict("it called cuptiFinalize")
        self._stop_recorder()
        if self._listener:
            self._listener.close()

    def _stop_recorder(self) -> None:
        if os.getpid() != self._process.pid or not (recorder := self._recorder):
            return
        with suppress(BaseException):  # `_on_stop` has logged it
            recorder.stop()
        self._recorder = None
        recorder.close()

    def _on_call(self, call: DriverCall) -> None:
        self._has_used_cuda = True
        if self.is_recording:
            self._driver_start.on_call(call)

    def _on_call_in_forked_child(self) -> None:
        """Names the child. It can use CUDA only if its parent had not, and CUPTI's threads did not come with it."""
        is_first_call, self._forked_child = self._forked_child != os.getpid(), os.getpid()
        has_context = self._recorder and self._recorder.subscriber and self._recorder.subscriber.references
        if is_first_call and not (self._has_used_cuda or has_context or self._counters.session):
            log = self._open_log(replace(self._process, pid=os.getpid()))
            log.omit(_FORKED, pid=os.getpid())
            log.update(ended=True)

    def _on_stop(self, failure: BaseException | None) -> None:
        """Logs the end. The process ends too if --kill asks for that, or if the GPU is in no state for it to go on."""
        if self._log.status.ended:
            return
        failure = self._conflict or failure
        recorder, interrupted = self._recorder, failure is not None and interrupts.is_the_programs(failure)
        with suppress(Error):
            self._counters.leave_context()
        self._driver_start.end()
        if recorder and recorder.subscriber:
            recorder.subscriber.fall_silent()
        error = as_error(failure) if failure and not interrupted else None
        may_kill = self.mode.kill and not failure and not self._is_exiting
        killed = bool(may_kill and recorder and recorder.schedule.is_done)
        seen = {"seen": list(self._filter.seen), "scopes": list(recorder.scopes.seen) if recorder else []}
        with suppress(Error):
            self._log.update(ended=True, failure=error, interrupted=interrupted, killed=killed, **seen)
        if self._listener:
            self._listener.on_stop(error)
        if killed:
            end_ancestors(self._config.supervisor)
            leave_at_once(0)
        if self._counters.is_stuck:
            leave_at_once(error.exit_code if error else INTERRUPTED)
