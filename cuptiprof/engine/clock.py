"""When each grid's kernels ran in each measured range."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

from cuptiprof.cupti import activity
from cuptiprof.cupti.activity import Activity, Tracer
from cuptiprof.engine.session import Session
from cuptiprof.errors import UnavailableError
from cuptiprof.gpu.stream import Event, Stream
from cuptiprof.result.settings import ACTIVITY_RECORDS, CUDA_EVENTS
from cuptiprof.workloads.kernels import OWN_PREFIX

Run = dict[str, list[Activity]]  # one replay of one range: each grid's records, under its name
Timed = Callable[[str], AbstractContextManager[None]]  # goes around the launches of the grid with that name


@dataclass(frozen=True)
class GridInfo:
    """One workload in a range, as known before it runs. A range's grids are launched in order."""

    name: str
    stream: Stream | None = None  # None where Python code picks its own
    launches: int | None = None  # kernels and copies, where that is known
    facts: Mapping[str, Any] = field(default_factory=dict)
    sm_ids: tuple[int, ...] | None = None
    kernel: str | None = None  # its one kernel's symbol, where that is known


def untimed(grid: str) -> AbstractContextManager[None]:
    return nullcontext()


class Clock(ABC):
    """For each range: `begin`, `launching` around each grid's launches, and after the wait `end`."""

    source: str
    description: str  # the source, and why it is used

    @abstractmethod
    def begin(self, grids: Sequence[GridInfo]) -> None: ...

    @abstractmethod
    def launching(self, grid: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def read(self) -> list[Run]:
        """The ranges since the last call. The GPU must be idle."""

    def paused(self) -> AbstractContextManager[None]:
        """For the profiler's own launches and CUPTI's."""
        return nullcontext()

    def strays(self, records: Sequence[Activity], stream: Stream) -> list[Activity]:
        """The launches that are known to have gone to another stream."""
        return []


def open_clock(session: Session, scope: ExitStack, metrics: Sequence[str]) -> Clock:
    if any("_sass_" in name for name in metrics):  # both patch a kernel's code, and with tracing on, those read 0
        return _EventClock(session, scope, "sass metrics cannot be collected beside tracing")
    if obstacle := activity.obstacle():
        return _EventClock(session, scope, obstacle)
    try:
        return _ActivityClock(session, session.gpu.own(Tracer(session.context, OWN_PREFIX), scope))
    except UnavailableError as error:
        return _EventClock(session, scope, str(error))


class _ActivityClock(Clock):
    """Records come in launch order, and empty marker kernels cut them into ranges.

    Timestamps could not: the GPU's and the host's differ by more than the gap between two ranges.
    """

    source = description = ACTIVITY_RECORDS

    def __init__(self, session: Session, tracer: Tracer) -> None:
        self._tracer, self._stream = tracer, session.stream
        self._marker = session.kernels.helper("mark")
        session.kernels.helper("pause")  # loaded later, it could inherit a name and be taken for a workload's
        self._ranges: list[Sequence[GridInfo]] = []
        self._reached = 0  # the position of the grid that is being launched

    def begin(self, grids: Sequence[GridInfo]) -> None:
        self._ranges.append(grids)
        self._reached = 0
        self._marker(self._stream)

    def launching(self, grid: str) -> AbstractContextManager[None]:
        grids = self._ranges[-1]
        # A marker inside the range is counted with it, so use one only where launches cannot be counted off.
        while not _countable(grids) and grids[self._reached].name != grid:
            self._reached += 1
            self._marker(self._stream)
        return nullcontext()

    def end(self) -> None:
        with self.launching(self._ranges[-1][-1].name):
            self._marker(self._stream)

    def read(self) -> list[Run]:
        pieces = self._between_markers()
        ranges, self._ranges = self._ranges, []
        widths = [1 if _countable(grids) else len(grids) for grids in ranges]
        if len(pieces) != 1 + sum(widths) + len(ranges):  # another tool has taken the records
            return [{grid.name: [] for grid in grids} for grids in ranges]
        runs, remaining = [], iter(pieces)
        for grids, width in zip(ranges, widths, strict=True):
            _, *inside = islice(remaining, 1 + width)  # the first ran between two ranges
            by_grid = _count_off(inside[0], grids) if width == 1 else inside
            runs.append({grid.name: _named(records, grid) for grid, records in zip(grids, by_grid, strict=True)})
        return runs

    def _between_markers(self) -> list[list[Activity]]:
        pieces: list[list[Activity]] = [[]]
        for record in self._tracer.take():
            if record.name == self._marker.kernel.name:
                pieces.append([])
            elif record.end:
                pieces[-1].append(record)
        return pieces

    def paused(self) -> AbstractContextManager[None]:
        return self._tracer.paused()

    def strays(self, records: Sequence[Activity], stream: Stream) -> list[Activity]:
        given = self._tracer.stream_id(int(stream))
        return [record for record in records if record.stream not in (None, given)]


def _countable(grids: Sequence[GridInfo]) -> bool:
    return all(grid.launches for grid in grids[:-1])


def _count_off(records: list[Activity], grids: Sequence[GridInfo]) -> list[list[Activity]]:
    cuts = [0, *accumulate(grid.launches or 0 for grid in grids[:-1]), len(records)]
    return [records[start:end] for start, end in pairwise(cuts)]


def _named(records: list[Activity], grid: GridInfo) -> list[Activity]:
    """CUPTI can give a kernel the name of one that was unloaded earlier."""
    return [each._replace(name=grid.kernel) for each in records] if grid.kernel else records


class _Events(NamedTuple):
    """One recorded before a grid's first launch, and one after its last."""

    start: Event
    end: Event


class _EventClock(Clock):
    """Knows no kernel names, and takes a grid to be busy from before its first launch to after its last."""

    source = CUDA_EVENTS

    def __init__(self, session: Session, scope: ExitStack, why: str) -> None:
        self.description = f"{CUDA_EVENTS}, because {why}"
        self._gpu, self._stream, self._scope = session.gpu, session.stream, scope
        self._origin = self._new_event()
        self._pool: list[_Events] = []  # used again by every range
        self._runs: list[Run] = []

    def begin(self, grids: Sequence[GridInfo]) -> None:
        while len(self._pool) < len(grids):
            self._pool.append(_Events(self._new_event(), self._new_event()))
        self._streams = {grid.name: grid.stream for grid in grids}
        self._events = dict(zip(self._streams, self._pool, strict=False))
        self._launched: set[str] = set()
        self._gpu.queue_behind_all(self._stream.handle)
        self._origin.record(self._stream)

    def _new_event(self) -> Event:
        return self._gpu.own(Event(), self._scope)

    @contextmanager
    def launching(self, grid: str) -> Iterator[None]:
        events, own_stream = self._events[grid], self._streams[grid]
        if grid not in self._launched:
            self._launched.add(grid)
            events.start.record(own_stream or self._stream)
        yield
        if not own_stream:
            self._gpu.queue_behind_all(self._stream.handle)
        events.end.record(own_stream or self._stream)

    def end(self) -> None:
        self._runs.append({grid: [self._span(grid)] if grid in self._launched else [] for grid in self._events})

    def _span(self, grid: str) -> Activity:
        start, end = (event.nanoseconds_since(self._origin) for event in self._events[grid])
        return Activity(0, start, end, "")

    def read(self) -> list[Run]:
        runs, self._runs = self._runs, []
        return runs
