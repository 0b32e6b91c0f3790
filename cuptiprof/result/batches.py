"""`Events` as a result file has them: batches of columns, in which each name stands once.

A batch's tables go on from those of the batches before it, so a batch can be appended to a file.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy

from cuptiprof.errors import shown
from cuptiprof.result.data import Process
from cuptiprof.result.events import Events, Kernel, Origin, Table
from cuptiprof.result.owners import Owner, Place
from cuptiprof.result.settings import INHERITED, RangeSettings
from cuptiprof.result.tables import (
    ACTIVITY,
    AMOUNTS,
    COUNTS,
    ERRORS,
    NOT_SAMPLED,
    SAMPLES,
    SPAN_KINDS,
    SPANS,
    Label,
    Rows,
)

_ROWS = 1 << 16  # of each table, in a batch
_LATEST_NS, _MOST = 1 << 62, 1 << 50  # of any other column, so that sums of them do not overflow
_TABLES = {"activity": ACTIVITY, "spans": SPANS, "counts": COUNTS, "samples": SAMPLES}
_OWNERS_TEXTS, _OWNERS_PLACES = ("op", "module", "folded", "stage"), ("place", "library")
Columns = dict[str, list[int]]  # one that is left out is all zeros


@dataclass(frozen=True)
class _KernelColumns:
    """The fields of `Kernel`. A symbol is a place in `names`."""

    symbol: tuple[int, ...] = ()
    grid: tuple[tuple[int, int, int], ...] = ()
    block: tuple[tuple[int, int, int], ...] = ()
    registers: tuple[int, ...] = ()
    static_shared_bytes: tuple[int, ...] = ()
    dynamic_shared_bytes: tuple[int, ...] = ()


@dataclass(frozen=True)
class _LabelColumns:
    """The fields of `Label`. A process is a place in `processes`, and the others are places in `names`."""

    kind: tuple[int, ...] = ()
    name: tuple[int, ...] = ()
    process: tuple[int, ...] = ()


@dataclass(frozen=True)
class _OwnerColumns:
    """The fields of `Owner`. Each text is a place in `names`, and each `Place` one in `places`."""

    op: tuple[int | None, ...] = ()
    module: tuple[int | None, ...] = ()
    folded: tuple[int | None, ...] = ()
    stage: tuple[int, ...] = ()
    place: tuple[int | None, ...] = ()
    library: tuple[int | None, ...] = ()
    nodes: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Batch:
    """Some rows of each table, and the entries that they refer to."""

    activity: Columns = field(default_factory=dict)
    spans: Columns = field(default_factory=dict)
    counts: Columns = field(default_factory=dict)
    samples: Columns = field(default_factory=dict)
    zero_ns: int = 0  # from which `start_ns` counts, since a time since 1970 has too many digits for some readers
    names: tuple[str, ...] = ()
    kernels: _KernelColumns = field(default_factory=_KernelColumns)
    scopes: tuple[tuple[int, ...], ...] = ()  # of places in `names`
    origins: tuple[Origin, ...] = ()
    labels: _LabelColumns = field(default_factory=_LabelColumns)
    processes: tuple[Process | None, ...] = ()
    owners: _OwnerColumns = field(default_factory=_OwnerColumns)
    places: tuple[Place, ...] = ()


def as_batches(events: Events) -> Iterator[dict[str, Any]]:
    """Yields the keys of each `Batch`. The first has all the entries."""
    entries = _entries(events)
    for first in range(0, max(len(getattr(events, name)) for name in _TABLES), _ROWS):
        parts = {name: rows for name in _TABLES if len(rows := getattr(events, name)[first : first + _ROWS].copy())}
        timed = [rows for rows in parts.values() if "start_ns" in rows.dtype.names]
        zero_ns = min(int(rows["start_ns"].min()) for rows in timed)
        for rows in timed:
            rows["start_ns"] -= zero_ns
        yield {**entries, "zero_ns": zero_ns, **{name: _as_columns(rows) for name, rows in parts.items()}}
        entries = {}


def _entries(events: Events) -> dict[str, Any]:
    names, processes = Table[str](), Table[Process | None]()
    kernels = dict(zip(Kernel._fields, zip(*events.kernels, strict=True), strict=True))
    kernels["symbol"] = names.numbers(kernels["symbol"]).tolist()
    scopes = [names.numbers(scope).tolist() for scope in events.scopes]
    labels = {
        "kind": names.numbers(each.kind for each in events.labels).tolist(),
        "name": names.numbers(each.name for each in events.labels).tolist(),
        "process": processes.numbers(each.process for each in events.labels).tolist(),
    }
    of_labels = {"labels": labels, "processes": list(processes)} if events.labels else {}
    rest = {**of_labels, **_of_owners(events.owners, names)} if events.owners else of_labels
    return {"names": list(names), "kernels": kernels, "scopes": scopes, "origins": events.origins, **rest}


def _of_owners(owners: Sequence[Owner], names: Table[str]) -> dict[str, Any]:
    places = Table[Place]()
    tables: dict[str, Table[Any]] = dict.fromkeys(_OWNERS_TEXTS, names) | dict.fromkeys(_OWNERS_PLACES, places)
    columns: dict[str, Any] = {
        name: [None if value is None else table.number(value) for value in map(attrgetter(name), owners)]
        for name, table in tables.items()
    }
    columns["nodes"] = [names.numbers(each.nodes).tolist() for each in owners]
    return {"owners": columns, "places": list(places)}


def _owners(batches: Sequence[Batch], names: Mapping[int, str]) -> Iterator[Owner]:
    places = dict(enumerate(place for batch in batches for place in batch.places))
    tables: list[Mapping[int, Any]] = [*[names] * len(_OWNERS_TEXTS), *[places] * len(_OWNERS_PLACES)]
    for *numbers, nodes in _listed(batches, "owners", (*_OWNERS_TEXTS, *_OWNERS_PLACES, "nodes")):
        values: list[Any] = [None if at is None else table[at] for table, at in zip(tables, numbers, strict=True)]
        yield replace(Owner(*values), nodes=tuple(names[node] for node in nodes))


def _as_columns(rows: Rows) -> Columns:
    first, *others = rows.dtype.names or ()
    return {name: rows[name].tolist() for name in (first, *others) if name == first or rows[name].any()}


def from_batches(batches: Sequence[Batch], shared: RangeSettings) -> Events | None:
    """Raises a `ValueError` that says what is wrong, if they do not fit together. `shared` are the file's settings."""
    tables = {
        name: numpy.concatenate([_rows(getattr(batch, name), layout, batch.zero_ns) for batch in batches])
        for name, layout in _TABLES.items()
    }
    names = dict(enumerate(name for batch in batches for name in batch.names))
    processes = dict(enumerate(process for batch in batches for process in batch.processes))
    try:
        kernels = tuple(Kernel(names[symbol], *rest) for symbol, *rest in _listed(batches, "kernels", Kernel._fields))
        scopes = tuple(tuple(names[name] for name in scope) for batch in batches for scope in batch.scopes)
        listed = _listed(batches, "labels", Label._fields)
        labels = tuple(Label(names[kind], names[name], processes[process]) for kind, name, process in listed)
        owners = tuple(_owners(batches, names))
    except KeyError as error:
        raise ValueError(f"events has no name {error}") from None
    origins = [origin for batch in batches for origin in batch.origins]
    origins = [replace(each, settings=shared) if each.settings is INHERITED else each for each in origins]
    if not len(tables["activity"]):
        return None
    lengths = {"kernel": len(kernels), "scope": len(scopes), "origin": len(origins), "label": len(labels)}
    _check_places(tables, {**lengths, "counts": len(tables["counts"]) + 1, "owner": len(owners) + 1})
    _check_meaning(tables, labels)
    if tables["activity"]["sample"][0]:
        raise ValueError("events begins with a repeat")
    return Events(kernels=kernels, scopes=scopes, origins=tuple(origins), labels=labels, owners=owners, **tables)


def _listed(batches: Sequence[Batch], table: str, fields: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*attrgetter(*fields)(getattr(batch, table)), strict=False)


def _check_places(tables: Mapping[str, Rows], lengths: Mapping[str, int]) -> None:
    for rows in tables.values():
        for column in lengths.keys() & set(rows.dtype.names or ()):
            if len(rows) and (last := rows[column].max()) >= lengths[column]:
                raise ValueError(f"events has no {column} {last}")


def _check_meaning(tables: Mapping[str, Rows], labels: Sequence[Label]) -> None:
    if kinds := {labels[number].kind for number in numpy.unique(tables["spans"]["label"])} - set(SPAN_KINDS):
        raise ValueError(f"events has a span of the kind {shown(kinds.pop())}")
    for name, error in zip(AMOUNTS, ERRORS, strict=True):
        lacks, lacks_error = (tables["counts"][column] == NOT_SAMPLED for column in (name, error))
        if (lacks != lacks_error).any() or (name == "cycles" and lacks.any()):
            raise ValueError(f"a value of {name} in events is missing")


def _rows(columns: Columns, layout: numpy.dtype[numpy.void], zero_ns: int) -> Rows:
    first, *_ = names = layout.names or ()
    rows = numpy.zeros(len(columns.get(first, ())), layout)
    for name in names:
        values = columns.get(name)
        if values is not None and len(values) != len(rows):
            raise ValueError(f"a batch of events has {len(rows):,} values of {first} and {len(values):,} of {name}")
        try:
            column = numpy.array(values or [0], numpy.int64) + numpy.int64(zero_ns if name == "start_ns" else 0)
        except OverflowError:
            raise ValueError(f"a value of {name} in events is out of range") from None
        least = NOT_SAMPLED if name in AMOUNTS + ERRORS else 0
        most = _LATEST_NS if name == "start_ns" else _MOST
        if ((column < least) | (column > min(numpy.iinfo(layout[name]).max, most))).any():
            raise ValueError(f"a value of {name} in events is out of range")
        rows[name] = column
    return rows
