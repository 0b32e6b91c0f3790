"""Reads the guests' logs while a command runs, and says at any moment what they add up to."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cuptiprof.analysis.findings import NOT_MEASURED, RUNS_DIFFER
from cuptiprof.engine.job import Job
from cuptiprof.events.merge import merge
from cuptiprof.modes.attach.log import LATEST, GuestLog, log_paths
from cuptiprof.result import Finding, Process, Result
from cuptiprof.result.combining import numbered
from cuptiprof.result.journal import Journal
from cuptiprof.run import shim
from cuptiprof.run.config import RunConfig
from cuptiprof.run.mode import ProgramMode

_REFUSAL = re.compile(rf"(?P<pid>\d+) (?P<word>{'|'.join(shim.REFUSALS)}) (?P<name>[^\t]*)\t?(?P<why>.*)")


class LogReader:
    """The logs of all of a command's runs. `journal` is kept up with them."""

    def __init__(self, config: RunConfig, journal: Journal | None, job: Job[ProgramMode]) -> None:
        self._journal, self._job, self._reruns = journal, job, job.mode.rerun
        self._logs: dict[Path, GuestLog] = {}  # of the current run
        self._finished: dict[object, GuestLog] = {}  # each process's log from the last run that gave ranges
        self._differences: list[Finding] = []
        self._refusals: dict[Process, tuple[str, str]] = {}  # the shim's word, and any detail
        self._gone: set[str] = set()  # identities that a run lacked
        self._config = config
        self._noted: set[str] = set()
        self._occurrences: Counter[object] = Counter()

    @property
    def logs(self) -> list[GuestLog]:
        return list(self._logs.values())

    @property
    def users(self) -> list[Process]:
        """The processes that did something with the GPU."""
        return [log.process for log in self.logs if log.seen or log.parts or log.omissions.omissions]

    @property
    def lacks_libpython(self) -> bool:
        return any(word == "libpython" for word, _ in self._refusals.values())

    def begin_run(self, config: RunConfig) -> None:
        self._config, self._logs, self._refusals = config, {}, {}

    def read_on(self) -> None:
        for path in log_paths(self._config.run_folder):
            log = self._logs.setdefault(path, GuestLog(path))
            had_failed = log.failure
            for news in log.read_on():
                self._take(news)
            if log.failure and not had_failed and _is_running(log.process):
                self._note(f"{_called(log.process)} runs on unmeasured. {str(log.failure).splitlines()[0]}")
        self._read_refusals()

    def _take(self, news: Result | Finding | str) -> None:
        if isinstance(news, str):
            self._note(news)
        elif not self._journal or self._reruns:
            return
        elif isinstance(news, Result):
            added = replace(news, ranges=tuple(numbered(news.ranges, self._occurrences)))
            self._journal.append(added, self._so_far)
        else:
            self._journal.start(self._so_far())

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            logging.getLogger("cuptiprof").warning("%s", text)

    def _read_refusals(self) -> None:
        with suppress(FileNotFoundError):
            for line in self._config.refusals.read_text(errors="replace").splitlines():
                if found := _REFUSAL.fullmatch(line):
                    self._refusals[Process(int(found["pid"]), executable=found["name"])] = found["word"], found["why"]

    def end_run(self) -> None:
        """Under application replay, a process's ranges from this run take the place of its earlier ones."""
        self.read_on()
        if self._job.mode.traces:
            self._read_traces()
        present = {log.identity for log in self.logs}
        for earlier in self._finished.values():
            if earlier.runs > self._config.run and earlier.identity not in present | self._gone:
                message = f"Run {self._config.run + 1} had no process like {earlier.process.command}, as run 1 had."
                self._differences.append(Finding(RUNS_DIFFER, "warning", message, {"run": self._config.run + 1}))
                self._gone.add(earlier.identity)
        for log in self.logs if self._reruns else ():
            self._differences += [each for each in self._omissions(log) if each.code == RUNS_DIFFER]
            known = self._finished.get(log.identity)
            if log.identity and (log.parts or not known):
                self._finished[log.identity] = log
        if self._journal and self._reruns and any(log.parts for log in self.logs):
            self._journal.start(self._so_far())

    def _read_traces(self) -> None:
        from cuptiprof.modes.attach import traces  # which takes long to import, before the command starts

        picker = traces.new_picker(self._job)
        for log in (log for log in self.logs if log.trace):
            log.parts.append(traces.timed_result(log.trace, log.omissions, log.process, self._job, picker))
            log.trace, log.seen = [], list(picker.seen)

    def _so_far(self) -> Result:
        return self.result(complete=False, running=True)

    def result(self, *, complete: bool, running: bool = False) -> Result:
        measured = list(self._finished.values()) if self._reruns else self.logs
        parts = [part for log in measured for part in log.parts]
        parts += [replace(log.omissions, omissions=()) for log in measured]
        unmatched = [log for log in self.logs if log.failure or not log.identity]
        logs = {id(log): log for log in (*measured, *unmatched)}.values()
        losses = [] if running else [finding for log in self.logs for finding in _losses(log)]
        omissions = [each for log in logs for each in self._omissions(log)]
        if self._reruns:  # `_differences` has those of every run
            omissions = [each for each in omissions if each.code != RUNS_DIFFER]
        omissions += [*losses, *self._differences, *self._refused()]
        return merge([*parts, Result("run", (), omissions=tuple(omissions))], complete=complete and not losses)

    def _omissions(self, log: GuestLog) -> list[Finding]:
        prefix = f"In {_called(log.process)}: " if len(self.users) > 1 else ""
        return [replace(each, message=prefix + each.message) for each in log.omissions.omissions]

    def _refused(self) -> Iterator[Finding]:
        for process, (word, detail) in self._refusals.items():
            yield _of_process(process, f"ran unmeasured. {shim.REFUSALS[word]} {detail}".strip())


def _losses(log: GuestLog) -> Iterator[Finding]:
    if log.failure:
        yield _of_process(log.process, f"was not measured to its end. {str(log.failure).splitlines()[0]}")
    elif log.interrupted:
        yield _of_process(log.process, "was measured only until one of its signal handlers raised an exception.")
    elif not log.ended and (log.parts or log.unread) and _is_running(log.process):
        yield _of_process(log.process, "was still running when the command ended. Have the command wait for it.")
    elif not log.ended and log.unread == LATEST:
        yield _of_process(log.process, "ended abruptly, so the kernels of its last second or so are missing.")
    elif not log.ended and log.unread:
        yield _of_process(log.process, f"ended abruptly, before {log.unread:,} of its ranges were read out.")


def _is_running(process: Process) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{process.pid}/exe") != ""  # one that has ended has none, even before it is reaped
    return False


def _of_process(process: Process, what: str) -> Finding:
    data = {"pid": process.pid, "rank": process.rank, "executable": process.executable}
    return Finding(NOT_MEASURED, "warning", f"{_called(process)} {what}", data)


def _called(process: Process) -> str:
    rank = "" if process.rank is None else f"rank {process.rank}, "
    return f"{process.executable} ({rank}pid {process.pid})"
