"""The gaps between the launches of a step that is counted, from one more step at the program's own pace."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager

from cuptiprof.cupti import activity
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.session import Session
from cuptiprof.events.key import LaunchKey, Numbering
from cuptiprof.names.demangle import OWN_PREFIX
from cuptiprof.result import GRAPH

Gaps = dict[LaunchKey, dict[str, int]]  # each launch's evidence, by its place


class Places:
    """Gives each of a step's launches a key, heard or traced. A graph's kernels are numbered within it."""

    def __init__(self) -> None:
        self._numbering = Numbering()
        self._graph = ""  # the latest

    @property
    def kinds(self) -> Collection[LaunchKey]:
        return self._numbering.counts

    def next(self, symbol: str, shape: tuple[int, ...] = (), *, in_graph: bool = False) -> LaunchKey:
        place = self._numbering.next(LaunchKey(symbol, shape, scope=self._graph if in_graph else ""))
        if symbol == GRAPH:
            self._graph = str(place)
        return place


def warm_up_tracing(session: Session) -> None:
    """Launches an empty kernel and waits for it, since the first launch under tracing takes milliseconds."""
    session.kernels.helper("mark")(session.stream)
    session.gpu.wait()


@contextmanager
def tracing_gaps(session: Session, gaps: Gaps) -> Iterator[None]:
    """Adds those of the kernels that run inside to `gaps`, unless another tool is tracing."""
    if activity.obstacle():
        yield
        return
    with closing(activity.Tracer(session.context)) as tracer:
        warm_up_tracing(session)
        yield
        session.gpu.wait()
        kernels = [each for each in tracer.take() if each.shape and each.end and not each.name.startswith(OWN_PREFIX)]
    gaps |= _by_place(kernels)


def _by_place(kernels: Sequence[Activity]) -> Gaps:
    """Returns the gaps of kernels that are in launch order. A graph has the sums of all its kernels'."""
    from cuptiprof.events.gaps import idle_and_busy  # which loads numpy

    columns = ([getattr(each, name) for each in kernels] for name in ("start", "end", "device"))
    idle, busy = (column.tolist() for column in idle_and_busy(*columns))
    places, gaps, correlation = Places(), Gaps(), None
    for kernel, idle_ns, busy_ns in zip(kernels, idle, busy, strict=True):
        if in_graph := kernel.stream is None:
            if kernel.correlation != correlation:
                of_graph = gaps[places.next(GRAPH)] = {"idle_ns": 0, "busy_ns": 0}
            of_graph["idle_ns"] += idle_ns
            of_graph["busy_ns"] += busy_ns
        gaps[places.next(kernel.name, kernel.shape, in_graph=in_graph)] = {"idle_ns": idle_ns, "busy_ns": busy_ns}
        correlation = kernel.correlation if in_graph else None
    return gaps
