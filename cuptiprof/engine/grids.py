"""A range's grids: what is known of them beforehand, and what one replay showed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from cuptiprof.cupti.records import Activity
from cuptiprof.gpu.stream import Stream
from cuptiprof.result import GRAPH

Timed = Callable[[str], AbstractContextManager[None]]  # goes around the launches of the grid with that name


class Ready(Enum):
    """When a grid could have started, which is where its latency counts from."""

    AT_ONCE = auto()  # nothing else held the SMs, so with its first kernel
    WITH_RANGE = auto()  # it was released together with the others, so with the range's first kernel
    BY_STOPWATCH = auto()  # when its stream reached it, as CUDA events around it show
    UNKNOWN = auto()


@dataclass(frozen=True)
class GridInfo:
    """One workload in a range, as known before it runs. A range's grids are launched in order."""

    name: str
    stream: Stream | None = None  # None where Python code picks its own
    launches: int | None = None  # kernels and copies, where that is known
    facts: Mapping[str, Any] = field(default_factory=dict)
    sm_ids: tuple[int, ...] | None = None  # of its stream's partition
    kernel: str | None = None  # its one kernel's symbol, where that is known
    ready: Ready = Ready.AT_ONCE
    timed_by_counter: bool = False  # its range is just its one kernel, so the range's duration is the kernel's

    @property
    def is_one_launch(self) -> bool:
        """Whether it is a kernel or a graph that was caught as a program launched it."""
        return "symbol" in self.facts or self.name == GRAPH

    @property
    def may_escape(self) -> bool:
        """Whether it has a partition, and is Python code, which may launch anywhere."""
        return self.sm_ids is not None and self.launches is None


@dataclass
class Run:
    """One replay of one range. Each mapping is by grid."""

    records: dict[str, list[Activity]]
    stopwatch_ns: dict[str, int] = field(default_factory=dict)
    escaped: dict[str, bool] = field(default_factory=dict)  # from its partition; absent where that cannot be told
    elsewhere: list[str] = field(default_factory=list)  # kernels that ran in another context, or on another GPU

    def all_records(self) -> Iterator[Activity]:
        return (record for records in self.records.values() for record in records)


def untimed(grid: str) -> AbstractContextManager[None]:
    return nullcontext()
