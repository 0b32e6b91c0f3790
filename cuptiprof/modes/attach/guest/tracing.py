"""`--set time` in a process: kernels are traced from its first work on, and no launch calls into Python."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress

from cuptiprof.cupti import activity
from cuptiprof.cupti.activity import Tracer
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.records import Records
from cuptiprof.engine.pace import CallNumbers, Stretch
from cuptiprof.errors import Error, UnavailableError
from cuptiprof.modes.attach import traces
from cuptiprof.modes.attach.guest.marks import Marks
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.modes.attach.guest.station import Station
from cuptiprof.modes.attach.guest.voice import Voice
from cuptiprof.modes.attach.log import LATEST
from cuptiprof.run.mode import ProgramMode

_FLUSH_SECONDS = 1.0  # so that a program that is killed loses no more


class Tracing:
    """Call `note_change` whenever the program's ranges change, or its profiler starts or stops."""

    def __init__(
        self, mode: ProgramMode, station: Station, picker: Picker, marks: Marks, voice: Voice, subscriber: Subscriber
    ) -> None:
        self._mode, self._station, self._picker, self._marks, self._voice = mode, station, picker, marks, voice
        self._calls = CallNumbers(subscriber)
        self._tracer: Tracer | None = None
        self._stretches: deque[Stretch] = deque()  # that have yet to be logged
        self._around: list[str] | None = None
        self._ended = threading.Event()
        self._flushing = threading.Thread(target=self._flush_now_and_then, name="cuptiprof-flush", daemon=True)
        self.has_begun = False
        self.in_step = False  # one of those that are wanted

    def begin(self) -> None:
        """Needs a current context, whose work `flush` will wait for."""
        self.has_begun = True
        self._station.take()
        if self._tracer:
            return
        if obstacle := activity.obstacle():
            raise UnavailableError(f"Kernels cannot be timed in this process: {obstacle}.")
        self._voice.start(self._station.results.result())
        self._voice.tell("unread", LATEST)
        self._around = self._wanted_names()
        self._stretches.append(Stretch(0, self._around))
        self._station.measuring(self._start)

    def _start(self) -> None:
        self._tracer = Tracer(self._station.collector.session.context, kernels_to=self._log)
        self._flushing.start()

    def note_change(self) -> None:
        if self._tracer and (around := self._wanted_names()) != self._around:
            self._around = around
            self._stretches.append(Stretch(self._calls.now(), around))

    def _wanted_names(self) -> list[str] | None:
        """A record does not say which thread launched it, so a range takes in the launches of all."""
        mode = self._mode
        if not self._picker.started or (mode.step and not self.in_step):
            return None
        if mode.choice.nvtx and not mode.choice.nvtx.takes_launch(self._marks.around(of_any_thread=True)):
            return None
        return self._marks.names(of_any_thread=True) if mode.nvtx or mode.records_nvtx else []

    def _log(self, records: Records) -> None:
        begun = [self._stretches.popleft() for _ in range(len(self._stretches))]
        self._voice.tell("trace", traces.as_line(records, begun))

    def _flush_now_and_then(self) -> None:
        while not self._ended.wait(_FLUSH_SECONDS) and (tracer := self._tracer):
            with suppress(Error):
                tracer.flush(unfinished=False)

    def flush(self) -> None:
        """Before a context goes. If the program goes on, `begin` again."""
        self.has_begun = False
        if self._tracer:
            if session := self._station.session:
                session.gpu.settle(session.gpu.timeout)
            self._tracer.flush(unfinished=True)

    def close(self) -> None:
        self._ended.set()
        tracer, self._tracer = self._tracer, None
        if tracer:
            self._flushing.join()
            tracer.close()
