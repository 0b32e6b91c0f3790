"""Who a guest is, and where what it has to tell goes."""

from __future__ import annotations

import logging
import os
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuptiprof.events.merge import merge
from cuptiprof.modes.attach import traces
from cuptiprof.modes.attach.log import LogWriter
from cuptiprof.result import Process, Result
from cuptiprof.result.journal import Journal
from cuptiprof.run.config import RunConfig
from cuptiprof.run.mode import read_job

# Under mpirun in a Slurm job, every rank has the same SLURM_PROCID.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def this_process() -> Process:
    arguments = [os.fsdecode(each) for each in Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]] or ["?"]
    rank = next((int(os.environ[name]) for name in _RANKS if os.environ.get(name, "").isdecimal()), None)
    executable = os.path.basename(arguments[0])
    return Process(os.getpid(), rank, None, shlex.join(arguments), executable, os.uname().nodename)


class OwnFile(Journal):
    """Where a process on another host saves, since no one there reads a log."""

    is_read = True

    def __init__(self, config: RunConfig, process: Process) -> None:
        self._config, self._process = config, process
        self._trace: list[Any] = []
        stem, suffix = os.path.splitext(config.output)
        self._name = f"{stem}-{process.host}-{process.pid}{suffix}"
        self._failed = False
        super().__init__(self._name)

    def tell(self, kind: str, data: Any = None) -> None:
        self._failed |= kind in ("failure", "interrupted")
        if kind == "trace":
            self._trace.append(data)
        if kind in ("note", "failure"):
            with suppress(OSError):
                os.write(2, f"cuptiprof: {data if kind == 'note' else data['message']}\n".encode(errors="replace"))

    def end(self, result: Result) -> None:
        if self._trace:
            job = read_job(self._config.keywords)
            timed = traces.timed_result(self._trace, result, self._process, job, traces.new_picker(job))
            result = replace(result, ranges=timed.ranges)
        if result.ranges or result.omissions:
            merge([result], complete=not self._failed).save(self._name)
            self.tell("note", f"Saved {self._name}. `cuptiprof report` merges such files.")


Voice = LogWriter | OwnFile


class _Notes(logging.Handler):
    """Sends the library's log to the supervisor, past the program's own logging."""

    def __init__(self, voice: Voice) -> None:
        super().__init__()
        self._voice = voice

    def emit(self, record: logging.LogRecord) -> None:
        self._voice.tell("note", record.getMessage())


def open_voice(config: RunConfig, process: Process) -> Voice:
    try:
        voice: Voice = LogWriter(config.run_folder, process, time.time_ns())
    except OSError:
        voice = OwnFile(config, process)
    log = logging.getLogger("cuptiprof")
    log.handlers, log.propagate = [_Notes(voice)], False
    return voice
