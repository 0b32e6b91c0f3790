"""The NVTX ranges that are open in a process."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

from cuptiprof.cupti.nvtx import Edge, NvtxCall
from cuptiprof.engine.nesting import OpenRange
from cuptiprof.modes.attach.nvtx_filter import Around, Label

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

    def around(self) -> Around:
        return Around([each.label for each in self.stack], [each.label for each in self.started])

    def as_evidence(self) -> dict[str, Any]:
        pushed, started = self.around()
        return {"thread": threading.get_native_id(), "pushed": [*map(list, pushed)], "started": [*map(list, started)]}
