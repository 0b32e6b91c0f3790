"""The events that a measurement gives, and the logs that keep them: in memory, or in a file for another process."""

from __future__ import annotations

import math
import os
import pickle
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from cuptiprof import limits, scratch
from cuptiprof.cupti.records import Records
from cuptiprof.errors import Error
from cuptiprof.events.nvtx_filter import Around
from cuptiprof.events.stacks import Look, Stacks
from cuptiprof.events.thinning import is_kept
from cuptiprof.result import Finding, Point, Process, Range, RangeSettings, Result, Timeline
from cuptiprof.result.combining import summary
from cuptiprof.result.journal import Journal
from cuptiprof.result.omissions import NOT_MEASURED, NOT_SAMPLED

SUFFIX = ".log"
_NO_FAILURE = ".0"  # ends the name of an empty file beside a log. After a failed write, its error number does


class Counted(NamedTuple):
    """Ranges that have been read out, with how and where they were measured. There may be none."""

    part: Result
    orders: Sequence[int]  # in which the ranges began. They are read out as they end


class Omission(NamedTuple):
    """Work that was not measured. It takes the place of an earlier one with its key."""

    key: Hashable
    finding: Finding | None  # None only withdraws that


class TraceStart(NamedTuple):
    """The buffers that follow belong to a new trace."""

    process: Process | None
    point: Point
    repeat: int | None  # from 0, where the work runs several times and each trace is a sample of the same launches
    calls: Mapping[int, str]  # the names of the driver functions that are timed, by id
    gpus: Sequence[str]  # where they are sampled: the UUID of each, by its number in this process


class Stretch(NamedTuple):
    """What holds for the launches from one of the process's driver calls until the next stretch."""

    correlation: int  # that call's id
    started: bool  # else none of them is wanted
    step: int
    around: Around  # for the filter
    names: tuple[str, ...]  # of the ranges that they are named after


class TraceBuffer(NamedTuple):
    """Activity records as CUPTI gave them, and the stretches and timed calls since the last buffer."""

    records: Records
    stretches: Sequence[Stretch]
    part: int = 0  # of a trace that is thinned out
    calls: bytes = b""  # a `TimedCall` for each
    looks: Sequence[Look] = ()


class Dropped(NamedTuple):
    """A buffer that is not logged, since its part of the trace is not kept, or a pause in tracing."""

    end_ns: int  # of its last kernel, or of the pause so far


class TraceEnd(NamedTuple):
    """A trace is cut off while its program runs on. CUPTI's times from then on may be those of untraced launches."""

    time_ns: int


def still_holding(stretches: Sequence[Stretch], records: Records) -> list[Stretch]:
    """Returns those that a launch after these records can lie in."""
    last = kernel.correlation if (kernel := records.last_kernel) else 0
    begun = sum(each.correlation <= last for each in stretches)
    return list(stretches[max(begun - 1, 0) :])


class Window(NamedTuple):
    """Samples of one GPU's counters that follow each other, less most of those in which it was idle."""

    gpu: str  # its UUID
    chip: str
    columns: Sequence[str]
    times: bytes  # each sample's start and end, as 64-bit integers
    amounts: bytes  # each sample's columns, as 32-bit floats


class SetUp(NamedTuple):
    """A time in which the sampler changed its settings, which stops the GPU's work once or twice for about 2 ms."""

    gpu: str  # its UUID
    start_ns: int
    end_ns: int


class Status(NamedTuple):
    """How far a process has come. Each takes the place of the last."""

    process: Process = Process(0)
    identity: str = ""  # by which it is known in the command's other runs
    runs: int = 0  # that it needs in all
    unread: int = 0  # ranges that have been counted, and are still with CUPTI
    seen: Sequence[str] = ()  # the first few names that the filter was offered
    scopes: Sequence[str] = ()  # and of its NVTX ranges
    caught: Sequence[str] = ()  # for `contend` and `split`: the sides that it has a launch of
    obstacle: str | None = None  # and why it may lack one
    is_paused: bool = False  # it is outside the periods that are traced, and has logged all of the earlier ones
    ended: bool = False
    failure: Error | None = None
    interrupted: bool = False  # by one of its own signal handlers, during a measurement
    killed: bool = False  # it ended the command, as --kill asks


# Text is a note for the user.
Event = Counted | Omission | TraceStart | TraceBuffer | Stacks | Dropped | TraceEnd | Window | SetUp | Status | str


class Log(ABC):
    """Where one process writes its events."""

    is_durable = False  # it outlasts a crash of the process, so reading ranges out early is worth its cost
    is_read = True  # else nothing that is written from now on will be seen

    def __init__(self, command: str) -> None:
        self.command, self.status = command, Status()
        self.process: Process | None = None  # of the ranges that are added from now on
        self._orders = 0

    @abstractmethod
    def write(self, event: Event) -> None: ...

    def next_order(self) -> int:
        """Returns the number of a range that begins now."""
        self._orders += 1
        limits.require(self._orders, limits.RANGES, "ranges", "Choose some with a filter, or measure them in parts.")
        return self._orders

    def add(
        self,
        ranges: Iterable[Range],
        environment: Mapping[str, Any],
        settings: RangeSettings,
        *,
        orders: Sequence[int] = (),
        timeline: Timeline | None = None,
    ) -> None:
        """Logs ranges. Without `orders`, they began in this order, after all that began earlier."""
        own = tuple(replace(each, settings=settings, process=self.process) for each in ranges)
        part = Result(self.command, own, environment, summary([settings]), timeline=timeline)
        self.write(Counted(part, orders or [self.next_order() for _ in own]))

    def omit(self, message: str, *, key: Hashable = None, code: str = NOT_MEASURED, **data: Any) -> None:
        """Names work that was not measured. With a `key`, it takes the place of what was last said with that."""
        self.write(Omission(key or message, Finding(code, "warning", message, data)))

    def omit_samples(self, why: str) -> None:
        self.omit(f"Counters are missing. {' '.join(why.split())}", code=NOT_SAMPLED)

    def update(self, **status: Any) -> None:
        if (changed := self.status._replace(**status)) != self.status:
            self.status = changed
            self.write(changed)


@dataclass
class Trace:
    """One trace, as far as it has been logged."""

    start: TraceStart
    described: Result  # with no ranges
    buffers: list[TraceBuffer]
    dropped_until: int = 0
    end_ns: float = math.inf
    stacks: list[Stacks] = field(default_factory=list)

    def add(self, latest: TraceBuffer) -> None:
        """Also drops the parts that are no longer kept, less their stretches that hold for later launches."""
        self.buffers.append(latest)
        if len(self.buffers) == 1 or self.buffers[-2].part == latest.part:
            return
        kept, carried = [], list[Stretch]()
        for buffer in self.buffers:
            stretches = [*carried, *buffer.stretches]
            if is_kept(buffer.part, latest.part):
                kept.append(buffer._replace(stretches=stretches))
                carried = []
            else:
                carried = still_holding(stretches, buffer.records)
        self.buffers[:] = kept


class MemoryLog(Log):
    """Keeps events by kind, for `join`. Ranges get their findings as they arrive, since a log is joined many times."""

    def __init__(self, command: str) -> None:
        super().__init__(command)
        self.described = Result(command, ())  # the latest environment and settings
        self.counted: list[Counted] = []
        self.traces: list[Trace] = []
        self.windows: list[Window] = []
        self.set_ups: list[SetUp] = []
        self.omissions: dict[Hashable, Finding] = {}

    def write(self, event: Event) -> None:
        match event:
            case Counted(part, orders):
                self.described = replace(part, ranges=())
                if part.ranges:
                    from cuptiprof.analysis.findings import with_findings  # which a trace should not wait for

                    self.counted.append(Counted(with_findings(part), orders))
            case Omission(key, None):
                self.omissions.pop(key, None)
            case Omission(key, Finding() as finding):
                self.omissions[key] = finding
            case TraceStart():
                self.traces.append(Trace(event, self.described, []))
            case TraceBuffer():
                self.traces[-1].add(event)
            case Stacks():
                self.traces[-1].stacks.append(event)
            case Dropped(end_ns):
                self.traces[-1].dropped_until = max(self.traces[-1].dropped_until, end_ns)
            case TraceEnd(time_ns):
                self.traces[-1].end_ns = time_ns
            case Window():
                self.windows.append(event)
            case SetUp():
                self.set_ups.append(event)
            case Status():
                self.status = event

    def write_through(self, event: Event, journal: Journal, whole: Callable[[], Result]) -> None:
        """Keeps the event, and brings a result file up to date with it. `whole` gives all that the file should have."""
        is_new_omission = isinstance(event, Omission) and event.key not in self.omissions
        MemoryLog.write(self, event)
        if isinstance(event, Counted) and event.part.ranges:
            journal.append(self.counted[-1].part, whole)
        elif is_new_omission:
            journal.start(whole())


class FileLog(Log):
    """Appends each event at once, so that no ending loses it. The folder is one that only this user can enter.

    It holds no descriptor, since a program may close all that it does not know.
    """

    is_durable = True

    def __init__(self, folder: Path) -> None:
        super().__init__("run")
        descriptor, self._path = tempfile.mkstemp(SUFFIX, f"{time.time_ns()}-", folder)
        os.close(descriptor)
        Path(self._path + _NO_FAILURE).touch()  # now, since a name can be changed where nothing more can be made

    def write(self, event: Event) -> None:
        if not self.is_read:
            return
        try:
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(pickle.dumps(event))  # in one write, since CUPTI's thread writes too
        except OSError as error:
            self.is_read = False
            with suppress(OSError):  # the folder has gone with the command's end
                os.rename(self._path + _NO_FAILURE, f"{self._path}.{error.errno}")


class FollowedLog(MemoryLog):
    """Another process's `FileLog`, as far as it has been read."""

    def __init__(self, path: Path) -> None:
        super().__init__("run")
        self._path, self._position = path, 0

    @property
    def write_failure(self) -> Error | None:
        """Why the rest of it is missing, if it could not be written."""
        numbers = (int(path.suffix[1:]) for path in self._path.parent.glob(f"{self._path.name}.*"))
        if number := max(numbers, default=0):
            return scratch.unwritable(OSError(number, os.strerror(number)))
        return None

    def new_events(self) -> Iterator[Event]:
        """Yields them for the caller to `write`. One that is cut short is still being written, or its process died."""
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), open(self._path, "rb") as file:
            file.seek(self._position)
            while True:
                event, self._position = pickle.load(file), file.tell()
                yield event
