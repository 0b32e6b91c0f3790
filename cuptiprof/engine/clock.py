"""When each workload's kernels ran in each measured range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from cuptiprof.cupti import activity
from cuptiprof.cupti.activity import Activity, Tracer
from cuptiprof.engine.session import Session
from cuptiprof.errors import UnavailableError
from cuptiprof.gpu.stream import Event, Stream
from cuptiprof.workloads.kernels import OWN_PREFIX

ACTIVITY_RECORDS = "activity records"
Run = list[list[Activity]]  # one replay of one range: a list for each lane


@dataclass(frozen=True)
class GridInfo:
    """One workload in a range. Lanes are launched in order."""

    name: str
    stream: Stream | None = None  # None where Python code picks its own
    launches: int | None = None  # kernels and copies, where that is known
    facts: Mapping[str, Any] = field(default_factory=dict)
    sm_ids: tuple[int, ...] | None = None
    kernel: str | None = None  # its one kernel's symbol, where that is known


class Clock(ABC):
    """For each range: `begin`, `launching` around each lane's launches, and after the wait `end`."""

    source: str

    @abstractmethod
    def begin(self, lanes: Sequence[GridInfo]) -> None: ...

    @abstractmethod
    def launching(self, lane: int) -> AbstractContextManager[None]: ...

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def read(self) -> list[Run]:
        """The ranges since the last call. The GPU must be idle."""

    def paused(self) -> AbstractContextManager[None]:
        """For the profiler's own launches and CUPTI's."""
        return nullcontext()

    def strays(self, run: Sequence[Activity], stream: Stream) -> list[Activity]:
        """The launches that are known to have gone to another stream."""
        return []


def open_clock(session: Session, scope: ExitStack, metrics: Sequence[str] = ()) -> Clock:
    # Both patch a kernel's code, and with tracing on, those metrics read 0.
    instrumented = any("_sass_" in name for name in metrics) and "sass metrics cannot be collected beside tracing"
    if not (obstacle := instrumented or activity.obstacle()):
        try:
            return _ActivityClock(session, session.gpu.own(Tracer(session.context, OWN_PREFIX), scope))
        except UnavailableError as error:
            obstacle = str(error)
    return _EventClock(session, scope, obstacle)


class _ActivityClock(Clock):
    """Records come in launch order, and empty marker kernels cut them into ranges.

    Timestamps could not: the GPU's and the host's differ by more than the gap between two ranges.
    """

    source = ACTIVITY_RECORDS

    def __init__(self, session: Session, tracer: Tracer) -> None:
        self._tracer, self._stream = tracer, session.stream
        self._marker = session.kernels.helper("mark")
        session.kernels.helper("pause")  # loaded later, it could inherit a name and be taken for a workload's
        self._ranges: list[Sequence[GridInfo]] = []
        self._lane = 0

    def begin(self, lanes: Sequence[GridInfo]) -> None:
        self._ranges.append(lanes)
        self._lane = 0
        self._marker(self._stream)

    @contextmanager
    def launching(self, lane: int) -> Iterator[None]:
        # A marker inside the range is counted with it, so use one only where launches cannot be counted off.
        while self._lane < lane and not _countable(self._ranges[-1]):
            self._lane += 1
            self._marker(self._stream)
        yield

    def end(self) -> None:
        with self.launching(len(self._ranges[-1]) - 1):
            self._marker(self._stream)

    def read(self) -> list[Run]:
        pieces: Run = [[]]
        for record in self._tracer.take():
            if record.name == self._marker.kernel.name:
                pieces.append([])
            elif record.end:
                pieces[-1].append(record)
        ranges, self._ranges = self._ranges, []
        widths = [1 if _countable(lanes) else len(lanes) for lanes in ranges]
        if len(pieces) != 1 + sum(widths) + len(ranges):  # another tool has taken the records
            return [[[] for _ in lanes] for lanes in ranges]
        runs, at = [], 1
        for lanes, width in zip(ranges, widths, strict=True):
            run = _count_off(pieces[at], lanes) if width == 1 else pieces[at : at + width]
            runs.append(list(map(_named, run, lanes)))
            at += width + 1
        return runs

    def paused(self) -> AbstractContextManager[None]:
        return self._tracer.paused()

    def strays(self, run: Sequence[Activity], stream: Stream) -> list[Activity]:
        given = self._tracer.stream_id(int(stream))
        return [record for record in run if record.stream not in (None, given)]


def _countable(lanes: Sequence[GridInfo]) -> bool:
    return all(lane.launches for lane in lanes[:-1])


def _count_off(records: list[Activity], lanes: Sequence[GridInfo]) -> Run:
    cuts = [0, *accumulate(lane.launches or 0 for lane in lanes[:-1]), len(records)]
    return [records[start:end] for start, end in pairwise(cuts)]


def _named(records: list[Activity], lane: GridInfo) -> list[Activity]:
    """CUPTI can give a kernel the name of one that was unloaded earlier."""
    return [each._replace(name=lane.kernel) for each in records] if lane.kernel else records


class _EventClock(Clock):
    """Knows no kernel names, and takes a lane to be busy from before its first launch to after its last."""

    def __init__(self, session: Session, scope: ExitStack, why: str) -> None:
        self.source = f"CUDA events, because {why}"
        self._gpu, self._stream, self._scope = session.gpu, session.stream, scope
        self._events: dict[tuple[int, bool], Event] = {}
        self._origin = self._gpu.own(Event(), scope)
        self._runs: list[Run] = []

    def begin(self, lanes: Sequence[GridInfo]) -> None:
        self._lanes, self._timed = lanes, set[int]()
        self._gpu.queue_behind_all(self._stream.handle)
        self._origin.record(self._stream)

    @contextmanager
    def launching(self, lane: int) -> Iterator[None]:
        if lane not in self._timed:
            self._timed.add(lane)
            self._record(lane, last=False)
        yield
        self._record(lane, last=True)

    def _record(self, lane: int, *, last: bool) -> None:
        if (lane, last) not in self._events:
            self._events[lane, last] = self._gpu.own(Event(), self._scope)
        if not (stream := self._lanes[lane].stream) and last:
            self._gpu.queue_behind_all(self._stream.handle)
        self._events[lane, last].record(stream or self._stream)

    def end(self) -> None:
        def span(lane: int) -> Activity:
            start, end = (self._events[lane, last].nanoseconds_since(self._origin) for last in (False, True))
            return Activity(lane, start, end, "")

        self._runs.append([[span(lane)] if lane in self._timed else [] for lane in range(len(self._lanes))])

    def read(self) -> list[Run]:
        runs, self._runs = self._runs, []
        return runs
