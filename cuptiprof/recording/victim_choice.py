"""Which of a program's launches `run --victim` takes: by name, and perhaps by stream."""

from __future__ import annotations

from cuptiprof.cupti.activity import identifiers
from cuptiprof.cupti.callbacks import LaunchCall
from cuptiprof.cupti.records import Activity
from cuptiprof.errors import shown, some
from cuptiprof.expressions import Expression
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.recording.waits import Stream, stream_of


class VictimChoice:
    """Streams are numbered from 1 as they first launch a kernel that matches. CUPTI's ids differ from mode to mode."""

    def __init__(self, pattern: Expression, stream: int | None) -> None:
        self._pattern, self._number = pattern, stream
        self._matches: dict[str, bool] = {}  # for each symbol that has been seen
        self._streams: dict[Stream, int] = {}
        self._first_kernels: list[str] = []  # of each of those
        self._stream_id: int | None = None  # of the chosen one, as its records have it

    def _has_name(self, symbol: str) -> bool:
        if symbol not in self._matches:
            self._matches[symbol] = self._pattern.found_in(demangle(symbol))
        return self._matches[symbol]

    def takes(self, launch: LaunchCall) -> bool:
        """A launch that is being captured has no stream yet, since its graph can be launched on any."""
        if not launch.symbol or not self._has_name(launch.symbol):
            return False
        if not self._number or launch.during_capture:
            return not self._number
        if (stream := stream_of(launch, launch.stream)) not in self._streams:
            self._first_kernels.append(plain_name(launch.symbol)[:60])
            self._streams[stream] = len(self._first_kernels)
            if self._streams[stream] == self._number:
                self._stream_id = identifiers(launch.context, launch.stream).get("stream")
        return self._streams[stream] == self._number

    def took(self, record: Activity) -> bool:
        is_on_its_stream = not self._number or (record.stream is not None and record.stream == self._stream_id)
        return bool(record.shape and record.name) and self._has_name(record.name) and is_on_its_stream

    def complaint(self) -> str | None:
        """Returns what to tell the user if kernels ran, and none was taken."""
        if self._matches and not any(self._matches.values()):
            names = some(list(dict.fromkeys(plain_name(symbol)[:60] for symbol in self._matches)), 8)
            return f"--victim {shown(self._pattern.text)} matches no kernel that ran. Name one of these: {names}."
        if self._matches and (self._number or 0) > len(self._streams):
            streams = [f"{number} (from {name} on)" for number, name in enumerate(self._first_kernels, 1)]
            cure = f"Name one of these: {some(streams, 8)}." if streams else "A graph's kernels go by name alone."
            return f"--victim-stream {self._number} is no stream that had such a kernel. {cure}"
        return None
