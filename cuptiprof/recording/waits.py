"""Follows a program's work, events and waits, to tell when it has waited for all that it gave the GPU.

Asking the driver would be simpler, but its answer depends on timing, so it would differ from one run to the next.
"""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from typing import NamedTuple

from cuptiprof.cupti.callbacks import driver_functions, functions_named
from cuptiprof.cupti.calls import LEGACY_STREAM, PER_THREAD_STREAM, DriverCall, LaunchCall

_UNKNOWN = -1  # a stream for whose work only a wait for the whole context counts
_WAITS_FOR_ALL, _WAITS_FOR_STREAM, _WAITS_FOR_EVENT = "cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"
_RECORDS, _HOLDS_STREAM, _COPIES_BACK = "cuEventRecord", "cuStreamWaitEvent", "cuMemcpyDtoH_v2"
# The functions that queue work other than kernels, by the place of their stream among their arguments.
_QUEUEING = {
    r"cu(Stream(WaitValue|WriteValue|BatchMemOp|AddCallback)|LaunchHostFunc)": 0,
    r"cuMemcpy(2D|3D|3DPeer)Async": 1,
    r"cuMem(cpy(HtoD|DtoH|DtoD)?|setD\d+)Async": 3,
    r"cu(Mem(cpy|set|Prefetch|Discard)|WaitExternalSemaphores)\w*Async": None,
}


class Stream(NamedTuple):
    """Tells streams apart, though every context has default streams with the same handles."""

    context: int
    handle: int
    thread: int  # 0 unless each has its own


Progress = dict[Stream, int]  # how many pieces of each stream's work are sure to have ended


def _merge(into: Progress, other: Progress) -> None:
    into.update({stream: count for stream, count in other.items() if count > into.get(stream, 0)})


def stream_of(call: DriverCall | LaunchCall, handle: int) -> Stream:
    handle = handle or (PER_THREAD_STREAM if call.function.endswith(("_ptsz", "_ptds")) else LEGACY_STREAM)
    return Stream(call.context, handle, threading.get_ident() if handle == PER_THREAD_STREAM else 0)


class Waits:
    """Takes every launch, and every call of `functions`."""

    def __init__(self) -> None:
        starts = (_WAITS_FOR_ALL, _WAITS_FOR_STREAM, _WAITS_FOR_EVENT, _RECORDS, _HOLDS_STREAM, _COPIES_BACK)
        self._stream_places = {
            name: place
            for pattern, place in reversed(_QUEUEING.items())  # so that the first to match decides
            for name in driver_functions()
            if re.match(pattern, name)
        }
        self.functions = frozenset(functions_named(starts).union(self._stream_places))
        self._queued: Progress = {}
        self._of_host: Progress = {}
        self._of_streams: dict[Stream, Progress] = defaultdict(dict)  # once all that is queued there has ended
        self._of_events: dict[int, Progress] = {}
        self._awaited: dict[int, Progress] = {}  # by each thread that is waiting, as things stood when it began

    @property
    def has_waited_for_all(self) -> bool:
        return self._of_host == self._queued

    def on_launch(self, launch: LaunchCall) -> None:
        self._queue(stream_of(launch, launch.stream))

    def _queue(self, stream: Stream) -> None:
        self._of_streams[stream][stream] = self._queued[stream] = self._queued.get(stream, 0) + 1

    def on_call(self, call: DriverCall) -> None:
        name, thread = call.function, threading.get_ident()
        if name in self._stream_places:
            if call.entering:
                place = self._stream_places[name]
                self._queue(stream_of(call, _UNKNOWN if place is None else call.argument(place)))
        elif name.startswith(_RECORDS) and call.succeeded:
            self._of_events[call.argument(0)] = dict(self._of_streams[stream_of(call, call.argument(1))])
        elif name.startswith(_HOLDS_STREAM) and call.succeeded:
            _merge(self._of_streams[stream_of(call, call.argument(0))], self._of_events.get(call.argument(1), {}))
        elif call.entering:
            self._awaited[thread] = dict(self._awaited_by(call))
        elif call.succeeded:
            _merge(self._of_host, self._awaited.pop(thread, {}))

    def _awaited_by(self, call: DriverCall) -> Progress:
        if call.function.startswith(_WAITS_FOR_ALL):
            context = (call.function != _WAITS_FOR_ALL and call.argument(0)) or call.context  # _v2 may name one
            return {stream: count for stream, count in self._queued.items() if stream.context == context}
        if call.function.startswith(_WAITS_FOR_EVENT):
            return self._of_events.get(call.argument(0), {})
        if call.function.startswith(_WAITS_FOR_STREAM):
            return self._of_streams[stream_of(call, call.argument(0))]
        return self._of_streams[stream_of(call, 0)] if call.function.startswith(_COPIES_BACK) else {}
