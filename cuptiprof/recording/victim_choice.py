"""Which of a program's launches `run --victim` takes: by name, and perhaps by stream."""

from __future__ import annotations

from cuptiprof.cupti.activity import identifiers
from cuptiprof.cupti.calls import LaunchCall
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
        self._streams: dict[Stream, str] = {}  # in order, each with its first such kernel
        self._chosen: Stream | None = None
        self._has_captured = False  # a launch that matches
        self._stream_id: int | None = None  # of the chosen one, as its records have it

    def _has_name(self, symbol: str) -> bool:
        if symbol not in self._matches:
            self._matches[symbol] = self._pattern.found_in(demangle(symbol))
        return self._matches[symbol]

    def takes(self, launch: LaunchCall) -> bool:
        """A launch that is being captured has no stream yet, since its graph can be launched on any."""
        if not launch.symbol or not self._has_name(launch.symbol):
            return False
        if not self._number:
            return True
        if launch.during_capture:
            self._has_captured = True
            return False
        if (stream := stream_of(launch, launch.stream)) not in self._streams:
            self._streams[stream] = plain_name(launch.symbol)[:60]
            if len(self._streams) == self._number:
                self._chosen, self._stream_id = stream, identifiers(launch.context, launch.stream).get("stream")
        return stream == self._chosen

    def took(self, record: Activity) -> bool:
        is_on_its_stream = not self._number or (record.stream is not None and record.stream == self._stream_id)
        return bool(record.shape and record.name) and self._has_name(record.name) and is_on_its_stream

    def complaint(self) -> str | None:
        """Returns what to tell the user if kernels ran and none was taken, or if some could not be."""
        if self._matches and not any(self._matches.values()):
            names = some(list(dict.fromkeys(plain_name(symbol)[:60] for symbol in self._matches)), 8)
            return f"--victim {shown(self._pattern.text)} matches no kernel that ran. Name one of these: {names}."
        if self._has_captured:
            return (
                "--victim-stream left out the launches that were made while a graph was captured, since a graph can "
                "run on any stream. Choose those with --victim alone."
            )
        if self._matches and (self._number or 0) > len(self._streams):
            streams = some([f"{number} (from {name} on)" for number, name in enumerate(self._streams.values(), 1)], 8)
            return f"--victim-stream {self._number} is no stream that had such a kernel. Name one of these: {streams}."
        return None
