"""Traced launches as columns. A `Range` for each would take fifty times the memory, and as much more time to load."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar, overload

import numpy
from numpy.typing import NDArray

from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.result.data import Finding, Grid, Point, Process, Range, Samples, Value
from cuptiprof.result.owners import Owner
from cuptiprof.result.settings import INHERITED, RangeSettings
from cuptiprof.result.tables import ACTIVITY, COUNTS, MOST_BESIDE, NOT_SAMPLED, SAMPLES, SPANS, Label, Numbers, Rows

Entry = TypeVar("Entry", bound=Hashable)
_OF_A_LAUNCH = {"dram.read_bytes": "dram_read_bytes", "dram.write_bytes": "dram_write_bytes"}


class Kernel(NamedTuple):
    """A kernel with the shape and the resources that it was launched with."""

    symbol: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    registers: int
    static_shared_bytes: int
    dynamic_shared_bytes: int


@dataclass(frozen=True)
class Origin:
    """The fields of `Range` that many launches have in common."""

    process: Process | None = None
    point: Point = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    settings: RangeSettings = INHERITED

    def __hash__(self) -> int:
        return hash((self.process, self.findings))


class Table(Generic[Entry]):
    """Gives each distinct entry a number, from 0 in the order in which they come."""

    def __init__(self) -> None:
        self._numbers: dict[Entry, int] = {}

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._numbers)

    def number(self, entry: Entry) -> int:
        return self._numbers.setdefault(entry, len(self._numbers))

    def numbers(self, entries: Iterable[Entry]) -> Numbers:
        known = self._numbers
        return numpy.array([known.setdefault(entry, len(known)) for entry in entries], numpy.int64)


@dataclass(frozen=True, eq=False)
class Events:
    """`activity` has a row for each time that a kernel ran. Some of its columns are places in the other fields."""

    activity: Rows
    kernels: tuple[Kernel, ...]
    scopes: tuple[tuple[str, ...], ...]  # the names of the ranges around a launch, outermost first
    origins: tuple[Origin, ...]
    labels: tuple[Label, ...] = ()
    spans: Rows = field(default_factory=lambda: numpy.empty(0, SPANS))  # copies, fills, the host's calls and ranges
    counts: Rows = field(default_factory=lambda: numpy.empty(0, COUNTS))  # of the launches that were sampled
    samples: Rows = field(default_factory=lambda: numpy.empty(0, SAMPLES))  # some of those that the counts are from
    owners: tuple[Owner, ...] = ()

    @classmethod
    def concatenate(cls, parts: Sequence[Events]) -> Events:
        """Joins their rows. The new tables have each entry once, and only if a row uses it."""
        activity = numpy.concatenate([part.activity for part in parts])
        tables: dict[str, Any] = {}
        for column in ("kernel", "scope", "origin"):
            table: Table[Any] = Table()
            renumbered = []
            for part in parts:
                used, places = numpy.unique(part.activity[column], return_inverse=True)
                entries = getattr(part, f"{column}s")
                renumbered.append(table.numbers(entries[number] for number in used.tolist())[places])
            activity[column], tables[f"{column}s"] = numpy.concatenate(renumbered), tuple(table)
        own_counts = [part.activity["counts"][part.activity["counts"] > 0] - 1 for part in parts]
        tables["counts"] = numpy.concatenate([part.counts[own] for part, own in zip(parts, own_counts, strict=True)])
        activity["counts"][activity["counts"] > 0] = 1 + numpy.arange(len(tables["counts"]))
        labels: Table[Label] = Table()
        for name in ("spans", "samples"):
            rows = tables[name] = numpy.concatenate([getattr(part, name) for part in parts])
            rows["label"] = numpy.concatenate(
                [labels.numbers(part.labels)[getattr(part, name)["label"]] for part in parts]
            )
        owners: Table[Owner] = Table()
        renumbered = [numpy.concatenate([[0], 1 + owners.numbers(part.owners)]) for part in parts]
        for name, rows in (("activity", activity), ("spans", tables["spans"])):
            own = zip(renumbered, parts, strict=True)
            rows["owner"] = numpy.concatenate([numbers[getattr(part, name)["owner"]] for numbers, part in own])
        return cls(activity, labels=tuple(labels), owners=tuple(owners), **tables)

    def owner(self, number: int) -> Owner | None:
        """Takes a value of the column `owner`."""
        return self.owners[number - 1] if number else None

    def sorted_by_process(self, key: Callable[[Process | None], tuple[int, int]]) -> Events:
        """Rows with equal keys keep their order."""
        keys = numpy.array([key(origin.process) for origin in self.origins])[self.activity["origin"]]
        return replace(self, activity=self.activity[numpy.lexsort(keys.T[::-1])])

    @cached_property
    def first_rows(self) -> Numbers:
        """Where each launch's rows begin."""
        return numpy.flatnonzero(self.activity["sample"] == 0)

    @property
    def has_repeats(self) -> bool:
        return len(self.first_rows) < len(self.activity)

    @cached_property
    def name_numbers(self) -> Numbers:
        """A number for each row, which is the same for kernels of one name."""
        return Table[str]().numbers(plain_name(kernel.symbol) for kernel in self.kernels).take(self.activity["kernel"])

    def rows_alike(self, *, by_name: bool, by_scope: bool) -> list[Numbers]:
        """Returns the places of the rows that share an origin, and if asked a name and a scope, earliest first."""
        columns = [self.activity["origin"]]
        if by_name:
            columns.append(self.name_numbers)
        if by_scope:
            columns.append(self.activity["scope"])
        order, begins = _equal_runs(*columns)
        return sorted(numpy.split(order, begins[1:]), key=lambda rows: rows[0])


def _equal_runs(*columns: NDArray[Any]) -> tuple[Numbers, Numbers]:
    """Returns a stable order that brings rows together if they agree in all columns, and where each such run begins."""
    order = numpy.lexsort(columns)
    begins = numpy.arange(len(order)) == 0
    for column in columns:
        ordered = column[order]
        begins[1:] |= ordered[1:] != ordered[:-1]
    return order, numpy.flatnonzero(begins)


def earlier_equals(*columns: NDArray[Any]) -> Numbers:
    """Returns, for each row, how many earlier ones agree with it in all columns."""
    order, begins = _equal_runs(*columns)
    counts = numpy.empty_like(order)
    counts[order] = numpy.arange(len(order)) - numpy.repeat(begins, numpy.diff(begins, append=len(order)))
    return counts


class TracedRanges(Sequence[Range]):
    """Acts as a tuple of the `measured` ranges and then a range for each launch, which is built when first read."""

    def __init__(self, measured: Sequence[Range], events: Events) -> None:
        self.measured, self.events = tuple(measured), events
        self._built: list[Range | None] = [*measured, *[None] * len(events.first_rows)]

    def __len__(self) -> int:
        return len(self._built)

    @overload
    def __getitem__(self, index: int) -> Range: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Range, ...]: ...

    def __getitem__(self, index: int | slice) -> Range | tuple[Range, ...]:
        if isinstance(index, slice):
            return tuple(self[each] for each in range(len(self))[index])
        if (found := self._built[index]) is None:
            found = self._built[index] = self._build(index % len(self) - len(self.measured))
        return found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | TracedRanges) and len(self) == len(other) and self[:] == other[:]

    def __add__(self, other: Sequence[Range]) -> tuple[Range, ...]:
        return (*self, *other)

    def __radd__(self, other: Sequence[Range]) -> tuple[Range, ...]:
        return (*other, *self)

    def __mul__(self, times: int) -> tuple[Range, ...]:
        return self[:] * times

    def __repr__(self) -> str:
        return repr(self[:])

    @cached_property
    def _occurrences(self) -> Numbers:
        """Each launch's number among those with its path, sweep point and rank."""
        events = self.events
        series = Table[Hashable]().numbers((_rank(each), *sorted(each.point.items())) for each in events.origins)
        columns = events.name_numbers, events.activity["scope"], series[events.activity["origin"]]
        return earlier_equals(*(column[events.first_rows] for column in columns))

    @cached_property
    def _measured_occurrences(self) -> Counter[Hashable]:
        return Counter((each.path, each.rank) for each in self.measured)

    def _build(self, launch: int) -> Range:
        """A launch with repeats has the name of its first, and the stream, the start and the gap of its last."""
        events = self.events
        first, *end = events.first_rows[launch : launch + 2].tolist()
        samples = events.activity[first : end[0] if end else None].tolist()
        rows = [dict(zip(ACTIVITY.names or (), sample, strict=True)) for sample in samples]
        kernel, origin, last = events.kernels[rows[0]["kernel"]], events.origins[rows[0]["origin"]], rows[-1]
        name = plain_name(kernel.symbol)
        path = (*events.scopes[rows[0]["scope"]], name)
        facts = {**kernel._asdict(), "grid": list(kernel.grid), "block": list(kernel.block), "context": last["context"]}
        if not last["graph"]:  # whose kernels run on streams of the driver's choice
            facts["stream"] = last["stream"]
        times = Samples(tuple(row["duration_ns"] for row in rows))
        return Range(
            name=name,
            path=path,
            occurrence=int(self._occurrences[launch]) + self._measured_occurrences[path, _rank(origin)],
            span_ns=times,
            metrics=self._sampled_metrics(last),
            grids=(Grid(name, (demangle(kernel.symbol),), times, facts=facts, latency_ns=times),),
            evidence={key: last[key] for key in ("idle_ns", "busy_ns", "start_ns", "correlation")},
            owner=events.owner(last["owner"]),
            **vars(origin),
        )

    def _sampled_metrics(self, launch: dict[str, int]) -> dict[str, Value]:
        """Only a launch that was sampled from its start to its end, and ran alone, has any of its own."""
        if not launch["counts"] or launch["beside_ns"] > MOST_BESIDE * launch["duration_ns"]:
            return {}
        counts = self.events.counts[launch["counts"] - 1]
        if counts["sampled_ns"] < launch["duration_ns"]:
            return {}
        return {
            metric: Value(
                (int(counts[name]),), "byte", "estimate", f"sampled, to within {counts[f'{name}_error']:,} bytes"
            )
            for metric, name in _OF_A_LAUNCH.items()
            if counts[name] != NOT_SAMPLED
        }


def _rank(origin: Origin) -> int | None:
    return origin.process.rank if origin.process else None
