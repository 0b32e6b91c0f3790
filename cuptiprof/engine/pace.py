"""Kernels as they ran at the program's own pace: their times, and the gaps between them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from cuptiprof.cupti.activity import Tracer
from cuptiprof.cupti.callbacks import DriverCall, Subscriber
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.assemble import launch_facts
from cuptiprof.engine.session import Session
from cuptiprof.gpu import driver
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.result import Grid, Range, RangeSettings, Samples
from cuptiprof.result.settings import ACTIVITY_RECORDS
from cuptiprof.workloads.kernels import OWN_PREFIX

_RARE_CALL = "cuDeviceGetCount"


class Paced(NamedTuple):
    """One kernel. Over all of a GPU's, the idle and busy times add up to that from the first start to the last end."""

    record: Activity
    idle_ns: int  # just before it, in which no kernel ran
    busy_ns: int  # of its own time, in which no earlier kernel ran

    @property
    def evidence(self) -> dict[str, int]:
        return {"idle_ns": self.idle_ns, "busy_ns": self.busy_ns}


def paced(records: Iterable[Activity]) -> list[Paced]:
    """The program's kernels that have ended, in launch order."""
    kernels = (each for each in records if each.shape and each.end and not each.name.startswith(OWN_PREFIX))
    reached: dict[int, int] = {}  # the latest end on each GPU
    found = []
    for record in sorted(kernels, key=lambda each: each.start):
        last = reached.get(record.device, record.start)
        reached[record.device] = max(last, record.end)
        found.append(Paced(record, max(record.start - last, 0), max(record.end - max(last, record.start), 0)))
    return sorted(found, key=lambda each: each.record[:2])


@contextmanager
def at_own_pace(session: Session, found: list[Paced]) -> Iterator[None]:
    """Adds the kernels that run inside to `found`."""
    with closing(Tracer(session.context)) as tracer:
        session.kernels.helper("mark")(session.stream)  # the first launch under tracing takes milliseconds
        session.gpu.wait()
        yield
        session.gpu.wait()
        found += paced(tracer.take())


def timed_settings(settings: RangeSettings) -> RangeSettings:
    """For ranges from `timed_range`."""
    return replace(settings, per_kernel=True, restored=False, clock=ACTIVITY_RECORDS, timing=ACTIVITY_RECORDS)


def timed_range(repeats: Sequence[Paced], around: Sequence[str]) -> Range:
    """For one launch, inside the ranges named `around`. The gap before it is that of the last repeat."""
    record = repeats[-1].record
    name = plain_name(record.name)
    times = Samples(tuple(each.record.end - each.record.start for each in repeats))
    facts = {**launch_facts(record.name, record.shape), "registers": record.registers, "context": record.context}
    facts |= {} if record.stream is None else {"stream": record.stream}
    grid = Grid(name, (demangle(record.name),), times, facts=facts, latency_ns=times)
    return Range(name, (*around, name), span_ns=times, grids=(grid,), evidence=repeats[-1].evidence)


class Stretch(NamedTuple):
    """The launches from one of the process's API calls on."""

    order: int
    around: Sequence[str] | None  # the names of the ranges that they are in; None if they are not wanted


def ranges_around(stretches: Sequence[Stretch], record: Activity) -> Sequence[str] | None:
    """`stretches` are in order, and the first has the order 0."""
    return stretches[bisect_right(stretches, record.order, key=lambda each: each.order) - 1].around


class CallNumbers:
    """Places a moment among the launches, with no launch heard: CUPTI numbers all of a process's calls in order."""

    def __init__(self, subscriber: Subscriber) -> None:
        self._latest = 0
        subscriber.listen_for({_RARE_CALL}, self._hear)

    def now(self) -> int:
        driver.call(_RARE_CALL)
        return self._latest

    def _hear(self, call: DriverCall) -> None:
        self._latest = max(self._latest, call.order)
