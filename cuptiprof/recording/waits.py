"""Follows a program's launches, events and waits, to tell when it has waited for all of its kernels.

Asking the driver would be simpler, but its answer could differ from one run of the program to the next.
"""

from __future__ import annotations

import threading
from collections import defaultdict

from cuptiprof.cupti.callbacks import DriverCall, functions_named

_LEGACY, _PER_THREAD = 1, 2  # the default streams' handles
_WAITS_FOR_ALL, _WAITS_FOR_STREAM, _WAITS_FOR_EVENT = "cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"
_RECORDS, _HOLDS_STREAM, _COPIES_BACK = "cuEventRecord", "cuStreamWaitEvent", "cuMemcpyDtoH_v2"

Stream = tuple[int, int]  # its handle, and a thread if each has its own
Progress = dict[Stream, int]  # how many launches of each stream are sure to have ended


def _merge(into: Progress, other: Progress) -> None:
    into.update({stream: count for stream, count in other.items() if count > into.get(stream, 0)})


def _stream(handle: int, function: str = "") -> Stream:
    handle = handle or (_PER_THREAD if function.endswith(("_ptsz", "_ptds")) else _LEGACY)
    return handle, threading.get_ident() if handle == _PER_THREAD else 0


class Waits:
    """Takes every launch, and every call of `functions`."""

    def __init__(self) -> None:
        starts = (_WAITS_FOR_ALL, _WAITS_FOR_STREAM, _WAITS_FOR_EVENT, _RECORDS, _HOLDS_STREAM, _COPIES_BACK)
        self.functions = frozenset(functions_named(starts))
        self._launched: Progress = {}
        self._of_host: Progress = {}
        self._of_streams: dict[Stream, Progress] = defaultdict(dict)  # once all that is queued there has ended
        self._of_events: dict[int, Progress] = {}
        self._awaited: dict[int, Progress] = {}  # by each thread that is waiting, as things stood when it began

    @property
    def has_waited_for_all(self) -> bool:
        return self._of_host == self._launched

    def on_launch(self, handle: int) -> None:
        stream = _stream(handle)
        self._of_streams[stream][stream] = self._launched[stream] = self._launched.get(stream, 0) + 1

    def on_call(self, call: DriverCall) -> None:
        name, thread = call.function, threading.get_ident()
        if name.startswith(_RECORDS) and call.succeeded:
            self._of_events[call.argument(0)] = dict(self._of_streams[_stream(call.argument(1), name)])
        elif name.startswith(_HOLDS_STREAM) and call.succeeded:
            _merge(self._of_streams[_stream(call.argument(0), name)], self._of_events.get(call.argument(1), {}))
        elif call.entering:
            self._awaited[thread] = dict(self._awaited_by(call))
        elif call.succeeded:
            _merge(self._of_host, self._awaited.pop(thread, {}))

    def _awaited_by(self, call: DriverCall) -> Progress:
        if call.function.startswith(_WAITS_FOR_ALL):
            return self._launched
        if call.function.startswith(_WAITS_FOR_EVENT):
            return self._of_events.get(call.argument(0), {})
        if call.function.startswith(_WAITS_FOR_STREAM):
            return self._of_streams[_stream(call.argument(0), call.function)]
        return self._of_streams[_stream(0, call.function)] if call.function.startswith(_COPIES_BACK) else {}
