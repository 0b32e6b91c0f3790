"""The columns of each table in `Events`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from cuptiprof.result.data import Process

Rows = NDArray[numpy.void]  # of one of these tables
Numbers = NDArray[numpy.int64]
Reals = NDArray[numpy.float64]
Flags = NDArray[numpy.bool_]

# The kinds of a span's label. A look is a moment, at which the host was at its owner's line.
COPY, FILL, CALL, RANGE, UNTRACED, LOOK = SPAN_KINDS = "copy", "fill", "call", "range", "untraced", "look"
BETWEEN_PERIODS = "not asked for"  # the name of an untraced span that was not thinned out
GPU = "gpu"  # the kind of a sample's label
MOST_BESIDE = 0.1  # of a launch's time beside other kernels, for it to count as having run alone
NOT_SAMPLED = -1  # in place of an amount that the chip cannot sample
# What a sampled run counts. A name in _ns is a part's load: how long the work would take it at its peak.
AMOUNTS = (
    *("cycles", "dram_read_bytes", "dram_write_bytes", "l2_bytes", "delivered_bytes"),
    *("active_ns", "warps_ns", "issue_ns", "l1_ns", "l2_ns", "tensor_ns", "fma_ns", "fp64_ns"),
)
ERRORS = tuple(f"{name}_error" for name in AMOUNTS)


def _columns(places: tuple[str, ...], numbers: tuple[str, ...]) -> numpy.dtype[numpy.void]:
    return numpy.dtype([*((name, numpy.uint32) for name in places), *((name, numpy.int64) for name in numbers)])


ACTIVITY = _columns(
    (
        *("kernel", "scope", "origin"),  # places in the tables of `Events`
        "counts",  # one more than its place there, or 0 if it was not sampled
        "owner",  # one more than its place among the owners, or 0 if it has none
        "heard",  # 1 if its own stack was taken, which slowed the host
        "held",  # 1 if it stood still while the sampler was set up, so that its duration says nothing of its work
        "sample",  # 0 begins a launch, and the rows up to the next 0 are its repeats
        *("context", "stream", "graph", "node", "correlation"),  # CUPTI's ids
    ),
    ("start_ns", "duration_ns", "idle_ns", "busy_ns", "beside_ns"),  # the last, beside another stream's kernels
)
# A lane is a stream, a thread or a depth. A correlation is that of the driver call, or 0.
SPANS = _columns(("label", "lane", "correlation", "owner"), ("start_ns", "duration_ns", "bytes"))
# Of the time in which a launch was sampled, `blurred_ns` is how much it owes to samples that had other work too.
COUNTS = _columns((), ("sampled_ns", "blurred_ns", "interval_ns", *AMOUNTS, *ERRORS))
SAMPLES = _columns(("label",), ("start_ns", "duration_ns", *AMOUNTS))


class Label(NamedTuple):
    """What a span or a sample is of. The host's calls have a process with no device."""

    kind: str
    name: str
    process: Process | None


def is_untraced(label: Label) -> bool:
    return label.kind == UNTRACED


def is_thinned_out(label: Label) -> bool:
    return is_untraced(label) and label.name != BETWEEN_PERIODS


def ends(rows: Rows) -> Numbers:
    found: Numbers = rows["start_ns"] + rows["duration_ns"]
    return found


def as_matrix(rows: Rows, columns: tuple[str, ...]) -> Reals:
    """Returns those amounts of each row, with NaN for one that was not sampled."""
    matrix = numpy.stack([rows[name] for name in columns], axis=1).astype(float)
    return numpy.where(matrix == NOT_SAMPLED, numpy.nan, matrix)


def set_matrix(rows: Rows, columns: tuple[str, ...], matrix: Reals) -> None:
    for name, column in zip(columns, matrix.T, strict=True):
        rows[name] = numpy.nan_to_num(column, nan=NOT_SAMPLED).round()


def has_label(rows: Rows, labels: Sequence[Label], is_wanted: Callable[[Label], bool]) -> Flags:
    return numpy.array([*map(is_wanted, labels)], bool).take(rows["label"])


def with_label(rows: Rows, labels: Sequence[Label], is_wanted: Callable[[Label], bool]) -> Rows:
    return rows[has_label(rows, labels, is_wanted)]
