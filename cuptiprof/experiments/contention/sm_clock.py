"""The SMs' clock over a stretch of one stream, from the SMs' own cycle counts."""

from __future__ import annotations

import statistics
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cuptiprof.engine.session import Session
from cuptiprof.gpu.memory import Buffer, read_bytes
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.kernels import MOST_SM_IDS, u64

_STAMP = struct.Struct("<QQ")  # cycles and nanoseconds


class SmClock:
    """`clear`, then `around` the launches, and once they have ended `read`.

    Tensor instructions lower the clock within microseconds, which is too fast for NVML to see.
    """

    def __init__(self, session: Session, stream: Stream, scope: ExitStack) -> None:
        self._stream = stream
        self._stamps = [session.gpu.own(Buffer(_STAMP.size * MOST_SM_IDS), scope) for _ in range(2)]
        self._before, self._after = (
            session.kernels.helper("stamp", stream.sm_count, 1, u64(each.address)) for each in self._stamps
        )

    def clear(self) -> None:
        for each in self._stamps:
            each.fill(0, self._stream)

    @contextmanager
    def around(self) -> Iterator[None]:
        self._before(self._stream)
        yield
        self._after(self._stream)

    def read(self) -> float | None:
        """In hertz. Each SM counts for itself, so only those with both stamps can tell."""
        before, after = (_STAMP.iter_unpack(read_bytes(each.address, each.size)) for each in self._stamps)
        rates = [
            1e9 * (last_cycle - first_cycle) / (end - start)
            for (first_cycle, start), (last_cycle, end) in zip(before, after, strict=True)
            if 0 < start < end
        ]
        return float(statistics.median(rates)) if rates else None
