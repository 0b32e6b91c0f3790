"""The log of a measurement in this process, from which a result can be taken at any time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cuptiprof.analysis.findings import with_findings
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.engine.job import Job
from cuptiprof.events.join import join
from cuptiprof.events.log import Counted, Event, MemoryLog
from cuptiprof.result import Point, RangeSettings, Result
from cuptiprof.workloads.runnable import describe
from cuptiprof.workloads.spec import Spec


class Position(NamedTuple):
    """How many of each a log held at some moment."""

    counted: int = 0
    traces: int = 0
    omissions: int = 0
    workloads: int = 0


_BEGINNING = Position()


class ResultBuilder(MemoryLog):
    """Adds the workloads that were measured to a log's result."""

    def __init__(self, command: str, job: Job[Any]) -> None:
        super().__init__(command)
        self._rules = job.filter
        self._workloads: list[dict[str, Any]] = []
        self._whole: Result | None = None  # until the next event

    def write(self, event: Event) -> None:
        self._whole = None
        super().write(event)

    def add_workloads(self, specs: Sequence[Spec], point: Point) -> None:
        self._whole = None
        for spec in specs:
            entry = {"name": spec.label, "spec": spec.text, **describe(spec)}
            self._workloads.append({**entry, "point": point} if point else entry)

    def add_measured(self, measured: Iterable[Measured], collector: Collector, settings: RangeSettings) -> None:
        self.add((assemble(each, collector.plan) for each in measured), collector.environment, settings)

    def add_samples(self, samples: MemoryLog) -> None:
        """Takes in a sampler's log."""
        self._whole = None
        self.windows += samples.windows
        self.set_ups += samples.set_ups
        self.omissions |= samples.omissions

    def add_evidence(self, evidence: Mapping[str, Any]) -> None:
        """Adds to the last range's evidence what came to light only afterwards."""
        part, orders = self.counted[-1]
        *earlier, last = part.ranges
        changed = with_findings(replace(part, ranges=(replace(last, evidence={**last.evidence, **evidence}),)))
        self.counted[-1], self._whole = Counted(replace(part, ranges=(*earlier, *changed.ranges)), orders), None

    def drop_traces(self, start: Position) -> None:
        del self.traces[start.traces :]
        self._whole = None

    def position(self) -> Position:
        return Position(len(self.counted), len(self.traces), len(self.omissions), len(self._workloads))

    def result(self) -> Result:
        self._whole = self._whole or self.since(_BEGINNING)
        return self._whole

    def since(self, start: Position) -> Result:
        """Returns what has been added since then, as if there had been nothing before."""
        log = MemoryLog(self.command)
        log.described = self.described
        log.counted, log.traces = self.counted[start.counted :], self.traces[start.traces :]
        result = join(self.command, [log], self._rules, list(self.omissions.values())[start.omissions :], self)
        workloads = {
            (each["name"], each["spec"], str(each.get("point"))): each for each in self._workloads[start.workloads :]
        }
        return replace(result, workloads=tuple(workloads.values()))

    @contextmanager
    def keeping_partial(self, start: Position = _BEGINNING) -> Iterator[None]:
        """If a sweep fails or is interrupted, its finished points go with the exception."""
        try:
            yield
        except BaseException as error:
            self.attach_partial(error, start)
            raise

    def attach_partial(self, error: BaseException, start: Position = _BEGINNING, **fields: Any) -> None:
        """Gives any exception, the user's own included, a `partial_result`, with these further fields."""
        if (partial := self.since(start)).ranges:
            with suppress(AttributeError):
                error.partial_result = replace(partial, complete=False, **fields)  # type: ignore[attr-defined]
