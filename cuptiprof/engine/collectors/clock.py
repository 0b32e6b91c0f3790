"""When each grid's kernels ran in each measured range."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from cuptiprof.cupti import activity
from cuptiprof.cupti.activity import Tracer
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.grids import GridInfo, Ready, Run
from cuptiprof.engine.session import Session
from cuptiprof.errors import UnavailableError
from cuptiprof.gpu.stream import Event, Stream
from cuptiprof.names.demangle import OWN_PREFIX
from cuptiprof.result.settings import ACTIVITY_RECORDS, COUNTER, CUDA_EVENTS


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
        """For the profiler's own launches and CUPTI's, and for passes whose times are not wanted."""
        return nullcontext()

    def strays(self, records: Sequence[Activity], stream: Stream) -> list[Activity]:
        """The launches that are known to have gone to another stream."""
        return []


def open_clock(session: Session, scope: ExitStack, obstacle: str | None = None) -> Clock:
    """Activity records, unless there is an obstacle to them."""
    if obstacle := obstacle or activity.obstacle():
        return _EventClock(session, scope, obstacle)
    try:
        return _ActivityClock(session, scope, session.gpu.own(Tracer(session.context), scope))
    except UnavailableError as error:
        return _EventClock(session, scope, str(error))


class CounterClock(Clock):
    """Does nothing, where a range's own duration is that of its kernel."""

    source = description = COUNTER

    def begin(self, grids: Sequence[GridInfo]) -> None:
        pass

    def launching(self, grid: str) -> AbstractContextManager[None]:
        return nullcontext()

    def end(self) -> None:
        pass

    def read(self) -> list[Run]:
        return []


class _Stopwatch:
    """CUDA events before a grid's first launch and after its last. One range at a time uses them."""

    def __init__(self, session: Session, scope: ExitStack) -> None:
        self._gpu, self._stream, self._scope = session.gpu, session.stream, scope
        self._spare: list[_Events] = []
        self._started: dict[str, _Events] = {}
        self.events: dict[str, _Events] = {}  # of the grids whose launches have all been queued

    def reset(self) -> None:
        self._spare += self._started.values()
        self._started, self.events = {}, {}

    @contextmanager
    def timing(self, grid: GridInfo) -> Iterator[None]:
        stream = grid.stream or self._stream
        events = self._spare.pop() if self._spare else _Events(self._new(), self._new())
        self._started[grid.name] = events
        events.start.record(stream)
        yield
        if not grid.stream:
            self._gpu.queue_behind_all(stream.handle)
        events.end.record(stream)
        self.events[grid.name] = events

    def _new(self) -> Event:
        return self._gpu.own(Event(), self._scope)


class _Events(NamedTuple):
    """The two ends of one stopwatch reading."""

    start: Event
    end: Event


class _Range(NamedTuple):
    """A range whose records have yet to be read."""

    grids: Sequence[GridInfo]
    stopwatch_ns: dict[str, int]


class _ActivityClock(Clock):
    """Records come in launch order, and empty marker kernels cut them into ranges.

    Timestamps could not: the GPU's and the host's differ by more than the gap between two ranges.
    """

    source = description = ACTIVITY_RECORDS

    def __init__(self, session: Session, scope: ExitStack, tracer: Tracer) -> None:
        self._tracer, self._stream = tracer, session.stream
        self._stopwatch = _Stopwatch(session, scope)
        self._marker = session.kernels.helper("mark")
        session.kernels.helper("pause")  # loaded later, it could inherit a name and be taken for a workload's
        self._ranges: list[_Range] = []
        self._reached = 0  # the position of the grid that is being launched

    def begin(self, grids: Sequence[GridInfo]) -> None:
        self._ranges.append(_Range(grids, {}))
        self._reached = 0
        self._stopwatch.reset()
        self._marker(self._stream)

    def launching(self, grid: str) -> AbstractContextManager[None]:
        info = self._reach(grid)
        return self._stopwatch.timing(info) if info.ready is Ready.BY_STOPWATCH else nullcontext()

    def _reach(self, name: str) -> GridInfo:
        grids = self._ranges[-1].grids
        while grids[self._reached].name != name:
            self._reached += 1
            if not _countable(grids):  # a marker inside the range is counted with it, so it is the last resort
                self._marker(self._stream)
        return grids[self._reached]

    def end(self) -> None:
        grids, stopwatch_ns = self._ranges[-1]
        self._reach(grids[-1].name)
        self._marker(self._stream)
        for name, events in self._stopwatch.events.items():
            stopwatch_ns[name] = events.end.nanoseconds_since(events.start)

    def read(self) -> list[Run]:
        pieces = self._between_markers(self._tracer.take())
        ranges, self._ranges = self._ranges, []
        widths = [1 if _countable(each.grids) else len(each.grids) for each in ranges]
        if len(pieces) != 1 + sum(widths) + len(ranges):  # another tool has taken the records
            return [Run({grid.name: [] for grid in each.grids}) for each in ranges]
        runs, remaining = [], iter(pieces)
        for each, width in zip(ranges, widths, strict=True):
            _, *inside = islice(remaining, 1 + width)  # the first ran between two ranges
            runs.append(self._run(each, inside))
        return runs

    def _between_markers(self, records: Sequence[Activity]) -> list[list[Activity]]:
        pieces: list[list[Activity]] = [[]]
        for record in records:
            if record.name == self._marker.kernel.name:
                pieces.append([])
            elif record.end and not record.name.startswith(OWN_PREFIX):
                pieces[-1].append(record)
        return pieces

    def _run(self, counted: _Range, pieces: list[list[Activity]]) -> Run:
        grids = counted.grids
        partitions = {grid.name: self._context_of(grid) for grid in grids}
        ours = {None, self._tracer.own_context, *partitions.values()}
        elsewhere = [record.name for piece in pieces for record in piece if record.context not in ours]
        pieces = [[record for record in piece if record.device == self._tracer.own_device] for piece in pieces]
        by_grid = _count_off(pieces[0], grids) if len(pieces) == 1 else pieces
        records = {grid.name: _named(own, grid) for grid, own in zip(grids, by_grid, strict=True)}
        run = Run(records, counted.stopwatch_ns, elsewhere=elsewhere)
        for grid in grids:
            if grid.may_escape:
                run.escaped[grid.name] = self._escaped(grid, records[grid.name], partitions[grid.name])
        return run

    def _context_of(self, grid: GridInfo) -> int | None:
        """The id of its partition's context, if it has one that CUPTI tells from the whole GPU's."""
        partition = grid.stream.partition if grid.stream else None
        context = self._tracer.context_id(partition.plain_context) if partition else None
        return None if context == self._tracer.own_context else context

    def _escaped(self, grid: GridInfo, records: Sequence[Activity], partition: int | None) -> bool:
        """A graph keeps the context that it was captured in, whichever stream launches it."""
        assert grid.stream
        stream = self._tracer.stream_id(int(grid.stream))
        return any(record.stream != stream and record.context not in (None, partition) for record in records)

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


class _EventClock(Clock):
    """Knows no kernel names, and takes a grid to be busy from before its first launch to after its last."""

    source = CUDA_EVENTS

    def __init__(self, session: Session, scope: ExitStack, why: str) -> None:
        self.description = f"{CUDA_EVENTS}, because {why}"
        self._gpu, self._stream = session.gpu, session.stream
        self._origin, self._last_origin = (self._gpu.own(Event(), scope) for _ in range(2))
        self._origin_ns: int | None = None  # so that the pieces of a nested range lie on one axis
        self._stopwatch = _Stopwatch(session, scope)
        self._runs: list[Run] = []

    def begin(self, grids: Sequence[GridInfo]) -> None:
        self._grids = {grid.name: grid for grid in grids}
        self._stopwatch.reset()
        self._origin, self._last_origin = self._last_origin, self._origin
        self._begun_ns = time.time_ns()
        self._gpu.queue_behind_all(self._stream.handle)
        self._origin.record(self._stream)

    def launching(self, grid: str) -> AbstractContextManager[None]:
        return self._stopwatch.timing(self._grids[grid])

    def end(self) -> None:
        if self._origin_ns is None:
            self._origin_ns = self._begun_ns
        else:
            self._origin_ns += self._origin.nanoseconds_since(self._last_origin)
        records: dict[str, list[Activity]] = {grid: [] for grid in self._grids}
        for grid, events in self._stopwatch.events.items():
            start, end = (self._origin_ns + event.nanoseconds_since(self._origin) for event in events)
            records[grid].append(Activity(0, start, end, ""))
        self._runs.append(Run(records))

    def read(self) -> list[Run]:
        runs, self._runs = self._runs, []
        return runs
