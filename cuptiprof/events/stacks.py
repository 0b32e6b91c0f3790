"""What a process logs of its call stacks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cuptiprof.result.owners import Owner

GRAPH_LAUNCH = "cuGraphLaunch"
Captured = Sequence[tuple[str, Owner | None]]  # the symbol and the owner of each launch that went into a graph


class Stack(NamedTuple):
    """One call of the driver that was heard."""

    burst: int  # in which no call was missed
    correlation: int
    name: str  # the kernel's symbol, or else the function's name
    owner: Owner | None


class Stacks(NamedTuple):
    """Those that have been taken since the last such event. They are kept even where the trace is thinned out."""

    calls: Sequence[Stack]
    graphs: Mapping[int, Captured]  # by CUPTI's id of the executable graph


class Look(NamedTuple):
    """Where the host was at one moment."""

    time_ns: int
    owner: Owner


def has_owner(function: str) -> bool:
    """Whether that slow call's stack is taken. The others may hold a lock that a thread with the GIL is waiting for."""
    return function.startswith("cuMemcpy") or function.endswith("Synchronize")


def owners_in_graph(symbols: Sequence[str], captured: Captured) -> list[Owner | None]:
    """Returns the owner of each of a graph's kernels, which must be in the order in which they were added.

    A symbol gets none unless the graph has it as often as it was captured, since nodes can be added in other ways.
    """
    owners = defaultdict(list)
    for symbol, owner in captured:
        owners[symbol].append(owner)
    left = {symbol: iter(owners[symbol]) for symbol, count in Counter(symbols).items() if count == len(owners[symbol])}
    return [next(left[symbol]) if symbol in left else None for symbol in symbols]
