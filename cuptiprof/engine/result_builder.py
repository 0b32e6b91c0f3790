"""Gathers ranges into a `Result`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from cuptiprof import limits
from cuptiprof.analysis.findings import NOT_MEASURED, with_findings
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.result import Finding, Point, Process, Range, RangeSettings, Result, Timeline
from cuptiprof.result.combining import numbered, summary
from cuptiprof.workloads.runnable import describe
from cuptiprof.workloads.spec import Spec


class Saver(Protocol):
    """Keeps a result safe as it grows, as a `Journal` does."""

    def start(self, result: Result) -> None: ...

    def append(self, added: Result, whole: Callable[[], Result]) -> None: ...


class Mark(NamedTuple):
    """How much a builder held at some moment."""

    ranges: int
    omissions: int


_BEGINNING = Mark(0, 0)


@dataclass(frozen=True)
class _Workload:
    """A result's entry for a workload, and the first range of the last measurement that used it."""

    entry: dict[str, Any]
    first_range: int


class ResultBuilder:
    """Numbers ranges as they are added, and works out their findings. A result can be taken at any time."""

    def __init__(self, command: str, journal: Saver | None = None) -> None:
        self._command, self._journal = command, journal
        self._omissions: dict[object, Finding] = {}
        self._ranges: list[Range] = []
        self._occurrences: Counter[object] = Counter()
        self._workloads: dict[object, _Workload] = {}
        self._environment: dict[str, Any] = {}
        self._latest = RangeSettings()  # what a result with no range reports
        self.timeline: Timeline | None = None
        self.process: Process | None = None  # of the ranges that are added from now on

    def __len__(self) -> int:
        return len(self._ranges)

    def add_workloads(self, specs: Sequence[Spec], point: Point) -> None:
        """Call it before their ranges are added."""
        for spec in specs:
            entry = {"name": spec.label, "spec": spec.text, **describe(spec), **({"point": point} if point else {})}
            self._workloads[spec.label, spec.text, tuple(point.items())] = _Workload(entry, len(self))

    def add_measured(self, measured: Iterable[Measured], collector: Collector, settings: RangeSettings) -> None:
        self.add((assemble(each, collector.plan) for each in measured), collector, settings)

    def add(self, ranges: Iterable[Range], collector: Collector, settings: RangeSettings) -> None:
        self._environment = {
            **collector.session.environment,
            "noise_floor": collector.noise_floor,
            "peaks": collector.peaks,
        }
        self._latest = settings
        new = numbered((replace(each, settings=settings, process=self.process) for each in ranges), self._occurrences)
        limits.require(len(self) + len(new), limits.RANGES, "ranges", "Measure them in several parts.")
        added = Result(self._command, tuple(new), self._environment, summary([settings]), timeline=self.timeline)
        added = with_findings(added)
        self._ranges += added.ranges
        if self._journal and added.ranges:
            self._journal.append(added, self.result)

    def add_evidence(self, evidence: Mapping[str, Any]) -> None:
        """For the last range, where it came to light only afterwards."""
        last = replace(self._ranges[-1], evidence={**self._ranges[-1].evidence, **evidence})
        alone = Result(self._command, (last,), self._environment, summary([last.settings]))
        [self._ranges[-1]] = with_findings(alone).ranges

    def omit(self, key: object, message: str, *, code: str = NOT_MEASURED, **data: Any) -> None:
        """Names work that was not measured. A later call with the same key takes this one's place."""
        is_new = key not in self._omissions
        self._omissions[key] = Finding(code, "warning", message, data)
        if self._journal and is_new:
            self._journal.start(self.result())

    def mark(self) -> Mark:
        return Mark(len(self._ranges), len(self._omissions))

    def result(self, since: Mark = _BEGINNING, *, complete: bool = True) -> Result:
        """What has been added since a mark, as if there had been nothing before."""
        start = since.ranges
        ranges = numbered(self._ranges[start:], Counter()) if start else self._ranges
        return Result(
            command=self._command,
            ranges=tuple(ranges),
            environment=dict(self._environment),
            settings=summary([each.settings for each in ranges] or [self._latest]),
            workloads=tuple(each.entry for each in self._workloads.values() if each.first_range >= start),
            timeline=self.timeline,
            complete=complete,
            omissions=tuple(self._omissions.values())[since.omissions :],
        )

    @contextmanager
    def keeping_partial(self, since: Mark = _BEGINNING) -> Iterator[None]:
        """If a sweep fails or is interrupted, its finished points go with the exception."""
        try:
            yield
        except BaseException as error:
            self.attach_partial(error, since)
            raise

    def attach_partial(self, error: BaseException, since: Mark = _BEGINNING, **fields: Any) -> None:
        """Gives any exception, the user's own included, a `partial_result`, with these further fields."""
        if len(self) > since.ranges:
            with suppress(AttributeError):
                error.partial_result = replace(self.result(since, complete=False), **fields)  # type: ignore[attr-defined]
