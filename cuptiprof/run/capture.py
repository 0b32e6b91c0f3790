"""`capture`: has the processes of a dormant job trace one period, samples their GPUs meanwhile, and joins it all."""

from __future__ import annotations

import errno
import json
import os
import selectors
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from cuptiprof import scratch
from cuptiprof.deadline import Deadline
from cuptiprof.errors import NO_ROOM, Error, UnavailableError
from cuptiprof.events.launch_notes import LaunchNotes
from cuptiprof.events.log import SUFFIX, FollowedLog
from cuptiprof.gpu import driver
from cuptiprof.keywords import Keywords
from cuptiprof.procfs import is_running
from cuptiprof.result import Result
from cuptiprof.result.journal import Journal
from cuptiprof.run import jobs
from cuptiprof.run.control import END, Request
from cuptiprof.run.jobs import Member, OnDemandJob
from cuptiprof.run.log_reader import LogReader, keeping_partial, note
from cuptiprof.run.mode import read_job
from cuptiprof.sampler import client
from cuptiprof.units import format_time

_POLL_SECONDS = 0.1
_SEARCH_SECONDS = 0.5  # between two searches for processes that have started meanwhile
_PATIENCE_SECONDS = 10.0  # after the period, for a process's last records
_FIRST_INTERVAL_NS = 20_000  # as for other work that is warm already


class Capture:
    """However it ends, the job's processes go dormant again: by their own clocks, or when their sockets close."""

    def __init__(self, job: OnDemandJob, seconds: float, views: Keywords, meanwhile: Callable[[], object]) -> None:
        """`views` has the options `by` and `trace`. `meanwhile` is called now and then during the period."""
        self._job, self._seconds, self._meanwhile = job, seconds, meanwhile
        self._options = read_job({**job.config.keywords, **views})  # which refuses a view that the job cannot give
        self._scope = ExitStack()
        self._asked: set[int] = set()
        self._failure: Error | None = None

    def measure(self, journal: Journal | None) -> Result:
        """`journal` gets what has been measured, as it goes."""
        if not self._job.has_supervisor:
            note(f"No `cuptiprof run` of job {self._job} is left on this host. Its processes can still be captured.")
        with self._scope as scope:
            self._claim(self._job.members)
            self._config = replace(self._job.config, folder=scope.enter_context(scratch.folder()))
            self._answers = scope.enter_context(selectors.DefaultSelector())
            self._reader = reader = LogReader(self._config, journal, self._options)
            with keeping_partial(lambda: reader.result(complete=False)):
                self._record()
                if failure := self._failure or reader.failure:
                    raise failure
            result = reader.result(complete=True)
        if not result.ranges:
            what = "launched no kernel in" if self._asked else "had not begun to use a GPU after"
            note(f"Job {self._job} {what} {format_time(1e9 * self._seconds)}. Capture it while it has work.")
        return result

    def _claim(self, members: Sequence[Member]) -> None:
        if not all(each.claim(self._scope) for each in members):
            raise UnavailableError(
                f"Job {self._job} is being captured already. Wait for that capture, or interrupt it."
            )

    def _record(self) -> None:
        sampler = self._start_sampler()
        until = time.monotonic() + self._seconds
        try:
            for gpu in {each.gpu for each in self._job.members if each.gpu and sampler}:
                LaunchNotes(self._config.sampler_folder, gpu).wait_for_sampler(may_be_brief=False)
            until = time.monotonic() + self._seconds
            self._follow(until)
        except KeyboardInterrupt:
            for key in self._answers.get_map().values():
                with suppress(OSError):
                    key.data[1].send(END)
            note(f"The capture ends early. Job {self._job} runs on, and can be captured again.")
            until = time.monotonic()
            raise
        finally:
            if sampler:
                sampler.end()
            try:
                self._await_answers(Deadline(max(until - time.monotonic(), 0) + _PATIENCE_SECONDS))
            finally:
                self._reader.samples = sampler.finish() if sampler else self._reader.samples
            self._reader.end_run()

    def _start_sampler(self) -> client.SamplerProcess | None:
        try:
            self._config.run_folder.mkdir()
            for path in _reasons_for_missing_processes(self._job):
                with suppress(FileNotFoundError):
                    shutil.copy(path, self._config.run_folder)
            if not driver.present():
                return None
            return client.SamplerProcess(self._config.sampler_folder, _FIRST_INTERVAL_NS, sees_all_gpus=True)
        except OSError as error:
            raise scratch.unwritable(error) from None

    def _follow(self, until: float) -> None:
        """Returns at that time, or once the job has ended, or all that were asked have answered and one has failed."""
        members, search_at = self._job.members, time.monotonic() + _SEARCH_SECONDS
        while members and (left := until - time.monotonic()) > 0:
            for member in members:
                if member.gpu and member.pid not in self._asked:
                    self._ask(member, left)
            self._take_answers(min(left, _POLL_SECONDS))
            self._reader.read_on()
            self._meanwhile()
            if not self._answers.get_map() and (self._failure or self._reader.failure):
                return
            if time.monotonic() > search_at:
                members, search_at = self._search(members), time.monotonic() + _SEARCH_SECONDS

    def _search(self, known: Sequence[Member]) -> list[Member]:
        """Returns the job's members as they are now."""
        same = (job for job in jobs.running_jobs() if job.config.folder == self._job.config.folder)
        return [each for job in same for each in job.members if each in known or each.claim(self._scope)]

    def _ask(self, member: Member, seconds: float) -> None:
        self._asked.add(member.pid)
        sampler = str(self._config.sampler_folder) if self._config.sampler_folder.exists() else None
        request = Request(str(self._config.run_folder), sampler, seconds)
        connection = self._scope.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(_POLL_SECONDS)
        try:
            connection.connect(str(member.folder / jobs.SOCKET))
            connection.sendall(f"{json.dumps(request._asdict())}\n".encode())
        except OSError as error:
            if member.folder.is_symlink():  # else it has just ended
                self._failure = UnavailableError(
                    f"Process {member.pid} cannot be reached: {error.strerror}. If its files in TMPDIR have been "
                    "removed, it must be started again."
                )
        else:
            self._answers.register(connection, selectors.EVENT_READ, (member, connection))

    def _take_answers(self, seconds: float) -> None:
        for key, _ in self._answers.select(seconds):
            member, connection = key.data
            self._answers.unregister(connection)
            with suppress(OSError):
                if number := int(connection.recv(16) or 0):
                    self._failure = _unwritable(member, number)
        for member, connection in [key.data for key in self._answers.get_map().values()]:
            if not is_running(member.pid):  # a child that it forked may keep the socket open
                self._answers.unregister(connection)

    def _await_answers(self, deadline: Deadline) -> None:
        while (waiting := self._answers.get_map()) and not deadline.has_passed():
            self._take_answers(_POLL_SECONDS)
        for key in waiting.values():
            self._failure = UnavailableError(
                f"Process {key.data[0].pid} did not answer within {_PATIENCE_SECONDS:g} s of the capture's end. It may "
                "be stopped, or in a long call that holds Python. Try again."
            )


def _reasons_for_missing_processes(job: OnDemandJob) -> Iterator[Path]:
    """Yields the job's own files that say why a process which is running cannot be asked."""
    yield job.config.refusals
    members = {each.pid for each in job.members}
    for path in job.config.run_folder.glob(f"*{SUFFIX}"):
        for event in (log := FollowedLog(path)).new_events():
            log.write(event)
        pid = log.status.process.pid
        if (log.status.failure or log.omissions) and pid not in members and is_running(pid):
            yield path


def _unwritable(member: Member, number: int) -> Error:
    if number in (*NO_ROOM, errno.EMFILE):
        return scratch.unwritable(OSError(number, os.strerror(number)))
    return UnavailableError(
        f"Process {member.pid} cannot write to this command's TMPDIR: {os.strerror(number).lower()}.\n"
        "Set TMPDIR to a folder that both can see, or run this inside the job's container."
    )
