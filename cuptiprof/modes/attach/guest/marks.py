"""The NVTX ranges that are open in a process."""

from __future__ import annotations

import functools
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuptiprof.cupti.nvtx import Edge, NvtxCall
from cuptiprof.events.nvtx_filter import Around, Label
from cuptiprof.recording.nesting import OpenRange

# Their ranges would cut the program's own into pieces, so they are measured only when a filter asks for them.
_LIBRARIES = (
    "cccl",
    "cub",
    "thrust",
    "nccl",
    "cublas",
    "cudnn",
    "cufft",
    "cusparse",
    "cufile",
    "tensorrt",
    "tsl",
    "xla",
)
_MOST_SEEN = 20


@dataclass(eq=False)
class Mark:
    """An open range."""

    label: Label
    thread: int
    pushed: bool
    measured: OpenRange | None = None

    @property
    def is_a_librarys(self) -> bool:
        return self.label.domain.lower().removesuffix("lt") in _LIBRARIES


class Marks:
    """Each method speaks for the thread that calls it."""

    def __init__(self) -> None:
        self._pushed: dict[int, list[Mark]] = {}  # each thread's, of all domains
        self._started: dict[int, Mark] = {}
        self.seen: dict[str, None] = {}  # the first few names

    def apply(self, call: NvtxCall) -> Mark | None:
        """Returns the range that has begun or ended. A pop or an end that matches none is ignored, as by NVTX."""
        thread = threading.get_native_id()
        if call.edge is Edge.END:
            return self._started.pop(call.number, None)
        if call.edge is Edge.POP:
            stack = self._pushed.get(thread, [])
            mark = next((each for each in reversed(stack) if each.label.domain == call.domain), None)
            if mark:
                stack.remove(mark)
            return mark
        mark = Mark(Label(call.domain, call.name), thread, pushed=call.edge is Edge.PUSH)
        if len(self.seen) < _MOST_SEEN:
            self.seen[str(mark.label)] = None
        if mark.pushed:
            self._pushed.setdefault(thread, []).append(mark)
        else:
            self._started[call.number] = mark
        return mark

    @property
    def stack(self) -> list[Mark]:
        return self._pushed.get(threading.get_native_id(), [])

    @property
    def started(self) -> list[Mark]:
        return list(self._started.values())

    def names(self, *, of_any_thread: bool = False) -> list[str]:
        """Of the program's own ranges. PyTorch's backward pass runs on a thread of its own, inside its caller's."""
        borrows = of_any_thread or _is_autograd(threading.get_native_id())
        stack = self._all_pushed() if borrows else self.stack
        return [str(mark.label) for mark in (*self.started, *stack) if not mark.is_a_librarys]

    def _all_pushed(self) -> list[Mark]:
        return [mark for stack in self._pushed.values() for mark in stack]

    def around(self, *, of_any_thread: bool = False) -> Around:
        stack = self._all_pushed() if of_any_thread else self.stack
        return Around([each.label for each in stack], [each.label for each in self.started])

    def as_evidence(self) -> dict[str, Any]:
        pushed, started = self.around()
        return {"thread": threading.get_native_id(), "pushed": [*map(list, pushed)], "started": [*map(list, started)]}


@functools.lru_cache(256)
def _is_autograd(thread: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/self/task/{thread}/comm").read_bytes().startswith(b"pt_autograd")
    return False
