"""A guest's log: a line for each thing that it has to tell, written at once so that no ending loses it."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from cuptiprof.errors import Error, InputError, UnavailableError, WorkloadError
from cuptiprof.result import Finding, Process, Result, file

LATEST = -1  # in place of a count of unread ranges, while kernels are traced
_SUFFIX = ".log"
_PLAIN_FIELDS = ("unread", "seen", "marks", "identity", "runs", "ended", "interrupted", "killed")  # each set by a line
_ERRORS = {kind.exit_code: kind for kind in (Error, InputError, UnavailableError, WorkloadError)}


class LogWriter:
    """Takes a `Journal`'s place. It holds no descriptor, since a program may close all that it does not know."""

    def __init__(self, folder: Path, process: Process, started_ns: int) -> None:
        descriptor, self._path = tempfile.mkstemp(_SUFFIX, f"{started_ns}-", folder)
        os.close(descriptor)
        self.is_read = True  # until the folder has gone with the command's end
        self.tell("process", asdict(process))

    def tell(self, kind: str, data: Any = None) -> None:
        self._write(kind, json.dumps(data))

    def start(self, result: Result) -> None:
        """Only its omissions are news."""
        self._write("omissions", file.dumps(replace(result, ranges=())))

    def append(self, added: Result, whole: Callable[[], Result]) -> None:
        self._write("ranges", file.dumps(added))

    def end(self, result: Result) -> None:
        self.start(result)
        self.tell("ended", True)

    def _write(self, kind: str, text: str) -> None:
        line = kind + " " + text.replace("\n", "") + "\n"
        try:
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as log:  # CUPTI's thread writes too
                log.write(line.encode())
        except OSError:
            self.is_read = False


@dataclass
class GuestLog:
    """What one process has told so far."""

    path: Path
    process: Process = field(default_factory=lambda: Process(0))
    parts: list[Result] = field(default_factory=list)
    omissions: Result = field(default_factory=lambda: Result("run", ()))  # with its environment and settings
    failure: Error | None = None
    unread: int = 0  # ranges that have been counted, and are still with CUPTI
    seen: list[str] = field(default_factory=list)  # the first few names that the filters were offered
    marks: list[str] = field(default_factory=list)  # and of its NVTX ranges
    trace: list[list[Any]] = field(default_factory=list)  # the lines that `timed_result` reads
    identity: str = ""  # by which it is known in the command's other runs
    runs: int = 0  # that it needs in all
    ended: bool = False
    interrupted: bool = False  # by one of its own signal handlers, during a measurement
    killed: bool = False  # it ended the command, as --kill asks
    _position: int = 0

    def read_on(self) -> Iterator[Result | Finding | str]:
        """Yields each part that has ranges, each new omission, and each note."""
        for kind, text in self._new_lines():
            if kind == "ranges":
                self.parts.append(file.loads(text))
                yield self.parts[-1]
            elif kind == "omissions":
                known, self.omissions = self.omissions.omissions, file.loads(text)
                yield from self.omissions.omissions[len(known) :]
            elif kind == "note":
                yield json.loads(text)
            else:
                self._take(kind, json.loads(text))

    def _take(self, kind: str, data: Any) -> None:
        if kind == "process":
            self.process = Process(**data)
        elif kind == "failure":
            self.failure = _ERRORS[data["exit_code"]](data["message"])
        elif kind == "trace":
            self.trace.append(data)
        elif kind in _PLAIN_FIELDS:
            setattr(self, kind, data)

    def _new_lines(self) -> list[list[str]]:
        """A line that is cut short is still being written, or its process was killed."""
        with suppress(FileNotFoundError), open(self.path, "rb") as log:
            log.seek(self._position)
            whole, ending, _ = log.read().rpartition(b"\n")
            self._position += len(whole + ending)
            return [line.split(" ", 1) for line in whole.decode().splitlines()]
        return []


def log_paths(folder: Path) -> list[Path]:
    """In the order in which their processes started CUDA."""
    return sorted(folder.glob(f"*{_SUFFIX}"))
