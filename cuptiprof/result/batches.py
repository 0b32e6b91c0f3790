"""`Events` as a result file has them: batches of columns, in which each name stands once.

A batch's tables go on from those of the batches before it, so a batch can be appended to a file.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy

from cuptiprof.result.events import ACTIVITY, Events, Kernel, Origin, Rows, Table
from cuptiprof.result.settings import INHERITED, RangeSettings

_ROWS = 1 << 16  # in a batch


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
class Batch:
    """Some rows of `activity`, and the entries that they add to each table."""

    activity: dict[str, list[int]]
    zero_ns: int = 0  # from which `start_ns` counts, since a time since 1970 has too many digits for some readers
    names: tuple[str, ...] = ()
    kernels: _KernelColumns = field(default_factory=_KernelColumns)
    scopes: tuple[tuple[int, ...], ...] = ()  # of places in `names`
    origins: tuple[Origin, ...] = ()


def as_batches(events: Events) -> Iterator[dict[str, Any]]:
    """Yields the keys of each `Batch`. The first has all the tables."""
    names: Table[str] = Table()
    kernels = dict(zip(Kernel._fields, zip(*events.kernels, strict=True), strict=True))
    kernels["symbol"] = names.numbers(kernels["symbol"]).tolist()
    scopes = [names.numbers(scope).tolist() for scope in events.scopes]
    tables = {"names": list(names), "kernels": kernels, "scopes": scopes, "origins": events.origins}
    for first in range(0, len(events.activity), _ROWS):
        rows = events.activity[first : first + _ROWS].copy()
        zero_ns = int(rows["start_ns"].min())
        rows["start_ns"] -= zero_ns
        yield {**tables, "zero_ns": zero_ns, "activity": {name: rows[name].tolist() for name in ACTIVITY.names or ()}}
        tables = {}


def from_batches(batches: Sequence[Batch], shared: RangeSettings) -> Events | None:
    """Raises a `ValueError` that says what is wrong, if they do not fit together. `shared` are the file's settings."""
    activity = numpy.concatenate([_rows(batch) for batch in batches])
    names = dict(enumerate(name for batch in batches for name in batch.names))
    columns = attrgetter(*Kernel._fields)
    listed = (kernel for batch in batches for kernel in zip(*columns(batch.kernels), strict=False))
    try:
        kernels = tuple(Kernel(names[symbol], *rest) for symbol, *rest in listed)
        scopes = tuple(tuple(names[name] for name in scope) for batch in batches for scope in batch.scopes)
    except KeyError as error:
        raise ValueError(f"events has no name {error}") from None
    origins = [origin for batch in batches for origin in batch.origins]
    origins = [replace(each, settings=shared) if each.settings is INHERITED else each for each in origins]
    if not len(activity):
        return None
    for column, table in (("kernel", kernels), ("scope", scopes), ("origin", origins)):
        if (last := activity[column].max()) >= len(table):
            raise ValueError(f"events has no {column} {last}")
    if activity["sample"][0]:
        raise ValueError("events begins with a repeat")
    return Events(activity, kernels, scopes, tuple(origins))


def _rows(batch: Batch) -> Rows:
    rows = numpy.empty(len(batch.activity.get("kernel", ())), ACTIVITY)
    for name in ACTIVITY.names or ():
        if len(values := batch.activity.get(name, [])) != len(rows):
            raise ValueError(f"a batch of events has {len(rows):,} kernels and {len(values):,} values of {name}")
        zero = batch.zero_ns if name == "start_ns" else 0
        try:
            column = numpy.array(values, numpy.int64) + numpy.int64(zero)
        except OverflowError:
            column = numpy.array([-1])
        if ((column < 0) | (column > numpy.iinfo(ACTIVITY[name]).max)).any():
            raise ValueError(f"a value of {name} in events is out of range")
        rows[name] = column
    return rows
