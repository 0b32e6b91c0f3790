"""Sends a framework's work to one of cuptiprof's streams, without the help of the code that launches it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cuptiprof.gpu.stream import Stream


@contextmanager
def made_current(stream: Stream) -> Iterator[None]:
    """For PyTorch, which Triton follows, and CuPy. It imports neither."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    with ExitStack() as scope:
        if torch and torch.cuda.is_available():
            scope.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(int(stream), stream.ordinal)))
        if cupy and hasattr(cupy.cuda.Stream, "from_external"):
            scope.enter_context(cupy.cuda.Stream.from_external(stream))
        elif cupy:  # before version 14
            scope.enter_context(cupy.cuda.ExternalStream(int(stream)))
        yield
