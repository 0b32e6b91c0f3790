"""Reads the logs of a command's processes while it runs, and says at any moment what they add up to."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from cuptiprof.engine.job import Job
from cuptiprof.errors import Error
from cuptiprof.events.filter import MOST_SEEN
from cuptiprof.events.join import join
from cuptiprof.events.log import SUFFIX, Event, FollowedLog, MemoryLog, Omission, Status, TraceBuffer
from cuptiprof.names.demangle import plain_name
from cuptiprof.procfs import is_running
from cuptiprof.result import Finding, Process, Result
from cuptiprof.result.journal import Journal
from cuptiprof.result.omissions import NOT_MEASURED, RUNS_DIFFER
from cuptiprof.run import shim
from cuptiprof.run.config import RunConfig
from cuptiprof.run.mode import ProgramMode
from cuptiprof.sampler.client import read_log

_SAVING_SECONDS, _SAVING_SHARE = 0.5, 0.1
_REFUSAL = re.compile(rf"(?P<pid>\d+) (?P<word>{'|'.join(shim.REFUSALS)}) (?P<name>[^\t]*)\t?(?P<why>.*)")


class LogReader:
    """Follows the logs of all of a command's runs, and keeps `journal` up with them."""

    def __init__(self, config: RunConfig, journal: Journal | None, job: Job[ProgramMode]) -> None:
        self._config, self._journal, self._rules, self._reruns = config, journal, job.filter, job.mode.rerun
        self._traces = job.traces
        self._logs: dict[Path, FollowedLog] = {}  # of the current run
        self._finished: dict[str, MemoryLog] = {}  # each process's log from the last run that gave ranges
        self._differences: list[Finding] = []
        self._refusals: dict[Process, tuple[str, str]] = {}  # the shim's word, and any detail
        self._gone: set[str] = set()  # identities that a run lacked
        self._noted: set[str] = set()
        self._saving_due = 0.0
        self.additions = 0  # the traces' buffers and the omissions that have been read
        self._saved = 0  # of those, that the journal has
        self.samples = MemoryLog("run")  # the sampler's

    @property
    def statuses(self) -> list[Status]:
        return [log.status for log in self._logs.values()]

    @property
    def failure(self) -> Error | None:
        """The first process's that has one."""
        return next(filter(None, (log.write_failure or log.status.failure for log in self._logs.values())), None)

    @property
    def is_tracing(self) -> bool:
        """Whether any process is inside a period, or has yet to log the last of one."""
        return any(not each.ended and not each.is_paused and is_running(each.process.pid) for each in self.statuses)

    @property
    def users(self) -> list[Process]:
        """The processes that did something with the GPU."""
        return [log.status.process for log in self._logs.values() if _seen(log) or log.counted or log.omissions]

    @property
    def seen(self) -> list[str]:
        """The first few names that each process's filter was offered."""
        return list(dict.fromkeys(name for log in self._logs.values() for name in _seen(log)))

    @property
    def lacks_libpython(self) -> bool:
        return any(word == "libpython" for word, _ in self._refusals.values())

    def begin_run(self, config: RunConfig) -> None:
        self._config, self._logs, self._refusals = config, {}, {}

    def read_on(self) -> None:
        """Call it often while the command runs."""
        self.read_logs()
        if self._traces:  # with numpy it takes 0.2 s, which is better spent now
            import_module("cuptiprof.events.traces")
            self._save_trace()

    def _save_trace(self) -> None:
        """A trace is joined and written whole, so that is done as often as a small share of the time allows."""
        if not self._journal or self.additions == self._saved or (began := time.monotonic()) < self._saving_due:
            return
        self._saved, self.samples = self.additions, read_log(self._config.sampler_folder)
        self._journal.start(self._so_far())
        self._saving_due = began + max((time.monotonic() - began) / _SAVING_SHARE, _SAVING_SECONDS)

    def mark_saved(self) -> None:
        """Keeps the journal from replacing a whole result, until there is more."""
        self._saved = self.additions

    def read_logs(self) -> None:
        for path in sorted(self._config.run_folder.glob(f"*{SUFFIX}")):  # as their processes started CUDA
            log = self._logs.setdefault(path, FollowedLog(path))
            for event in log.new_events():
                self._add(event, log)
        with suppress(FileNotFoundError):
            for line in self._config.refusals.read_text(errors="replace").splitlines():
                if found := _REFUSAL.fullmatch(line):
                    self._refusals[Process(int(found["pid"]), executable=found["name"])] = found["word"], found["why"]

    def _add(self, event: Event, log: MemoryLog) -> None:
        self.additions += isinstance(event, TraceBuffer | Omission)
        if isinstance(event, str):
            self._note(event)
        elif isinstance(event, Status) and event.failure and is_running(event.process.pid):
            self._note(f"{_called(event.process)} runs on unmeasured. {str(event.failure).splitlines()[0]}")
        if self._journal and not self._reruns:
            log.write_through(event, self._journal, self._so_far)
        else:
            log.write(event)

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            note(text)

    def end_run(self) -> None:
        """Reads the rest. Under application replay, a process's ranges from this run replace its earlier ones."""
        self.read_logs()
        for log in self._logs.values():
            if failure := log.write_failure:
                log.status = log.status._replace(failure=failure)
        if not self._reruns:
            return
        run, present = self._config.run + 1, {status.identity for status in self.statuses}
        for earlier in (log.status for log in self._finished.values()):
            if earlier.runs >= run and earlier.identity not in present | self._gone:
                message = f"Run {run} had no process like {earlier.process.command}, as run 1 had."
                self._differences.append(Finding(RUNS_DIFFER, "warning", message, {"run": run}))
                self._gone.add(earlier.identity)
        for log in self._logs.values():
            self._differences += [each for each in self._omissions(log) if each.code == RUNS_DIFFER]
            if log.status.identity and (log.counted or log.status.identity not in self._finished):
                self._finished[log.status.identity] = log
        if self._journal and any(log.counted for log in self._logs.values()):
            self._journal.start(self._so_far())

    def _so_far(self) -> Result:
        return self.result(complete=False, running=True)

    def result(self, *, complete: bool, running: bool = False) -> Result:
        current = list(self._logs.values())
        measured = list(self._finished.values() if self._reruns else current)
        unmatched = [log for log in current if log.status.failure or not log.status.identity]
        omissions = [each for log in dict.fromkeys((*measured, *unmatched)) for each in self._omissions(log)]
        if self._reruns:  # `_differences` has those of every run
            omissions = [each for each in omissions if each.code != RUNS_DIFFER]
        omissions += self.samples.omissions.values()
        losses = [] if running else [finding for log in current for finding in _losses(log)]
        for process, (word, detail) in self._refusals.items():
            omissions.append(_of_process(process, f"ran unmeasured. {shim.REFUSALS[word]} {detail}".strip()))
        result = join("run", measured, self._rules, [*omissions, *losses, *self._differences], self.samples)
        return replace(result, complete=complete and not losses)

    def _omissions(self, log: MemoryLog) -> list[Finding]:
        prefix = f"In {_called(log.status.process)}: " if log.omissions and len(self.users) > 1 else ""
        return [replace(each, message=prefix + each.message) for each in log.omissions.values()]


def _seen(log: MemoryLog) -> list[str]:
    traced = (name for trace in log.traces for buffer in trace.buffers for name in buffer.records.names.values())
    return [*log.status.seen, *map(plain_name, list(dict.fromkeys(traced))[:MOST_SEEN])]


def _losses(log: MemoryLog) -> Iterator[Finding]:
    status, process = log.status, log.status.process
    if status.failure:
        yield _of_process(process, f"was not measured to its end. {str(status.failure).splitlines()[0]}")
    elif status.interrupted:
        yield _of_process(process, "was measured only until one of its signal handlers raised an exception.")
    elif status.ended or status.is_paused:
        return
    elif (log.counted or log.traces or status.unread) and is_running(process.pid):
        yield _of_process(process, "was still running when the command ended. Have the command wait for it.")
    elif log.traces:
        yield _of_process(process, "ended abruptly, so the kernels of its last second or so are missing.")
    elif status.unread:
        yield _of_process(process, f"ended abruptly, before {status.unread:,} of its ranges were read out.")


def note(text: str) -> None:
    logging.getLogger("cuptiprof").warning("%s", text)


def _of_process(process: Process, what: str) -> Finding:
    data = {"pid": process.pid, "rank": process.rank, "executable": process.executable}
    return Finding(NOT_MEASURED, "warning", f"{_called(process)} {what}", data)


def _called(process: Process) -> str:
    rank = "" if process.rank is None else f"rank {process.rank}, "
    return f"{process.executable} ({rank}pid {process.pid})"


@contextmanager
def keeping_partial(result_so_far: Callable[[], Result]) -> Iterator[None]:
    """Gives an error or an interrupt what had been measured by then, as its `partial_result`."""
    try:
        yield
    except (Error, KeyboardInterrupt) as error:
        partial = result_so_far()
        error.partial_result = partial if partial.ranges else None  # type: ignore[union-attr]
        raise
