"""Tells the sampler of a traced program's launches, while hearing as few of them as will do."""

from __future__ import annotations

import math
import time
from pathlib import Path

from cuptiprof import scratch
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.errors import NO_ROOM
from cuptiprof.events.launch_notes import LAUNCH, PAUSE, STAYS_SECONDS, LaunchNotes
from cuptiprof.events.log import Log
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Device, current_ordinal

_FIRST_LAUNCHES = 256  # are all heard
_LATER_LAUNCHES = 2  # after each `renew`
_LAUNCHES_A_GRAPH = 16  # that it counts as, since one may be all of a short step
_MPS = "The GPU is managed by MPS, under which its counters cannot be read."
_OTHER_HOST = "The process ran on another host than cuptiprof. Have the launcher start `cuptiprof run` on each host."


class Notifier:
    """Each launch that is heard costs the program a call into Python, so the subscriber mostly hears none."""

    def __init__(self, folder: Path, log: Log, subscriber: Subscriber) -> None:
        self._log, self._subscriber = log, subscriber
        self.gpus = driver.visible_gpus()
        self._notes = [LaunchNotes(folder, gpu) for gpu in self.gpus]
        self._used: set[LaunchNotes] = set()
        self._served: LaunchNotes | None = None  # those of the GPU that was waited for
        self._left = 0  # launches to hear
        self._stopped_at = -math.inf

    def await_sampler(self, device: Device, *, may_be_brief: bool) -> None:
        """Waits until that GPU is being sampled, unless it still is from a moment ago."""
        if device.under_mps:
            self._log.omit_samples(_MPS)
        elif time.monotonic() - self._stopped_at > STAYS_SECONDS / 2:
            try:
                self._notes[device.ordinal].wait_for_sampler(may_be_brief=may_be_brief)
            except OSError as error:
                self._log.omit_samples(str(scratch.unwritable(error)) if error.errno in NO_ROOM else _OTHER_HOST)
            else:
                self._served, self._left = self._notes[device.ordinal], _FIRST_LAUNCHES
                self._used.add(self._served)

    def on_launch(self, *, is_graph: bool) -> None:
        self._note_launch(self._notes[current_ordinal()])
        self._left -= _LAUNCHES_A_GRAPH if is_graph else 1
        if self._left <= 0:
            self._subscriber.hear_launches(False)

    def _note_launch(self, notes: LaunchNotes) -> None:
        notes.write(LAUNCH)
        self._used.add(notes)

    def renew(self) -> None:
        """Has the next few launches heard. Where none can be, it takes for granted that there are some."""
        if self._served and self._subscriber.is_closed:
            self._note_launch(self._served)
        elif self._served:
            self._left = max(self._left, _LATER_LAUNCHES)
            self._subscriber.hear_launches(True)

    def stop_hearing(self) -> None:
        """Leaves the sampler to follow the work that is queued."""
        self._stopped_at = time.monotonic()
        self._subscriber.hear_launches(False)

    def pause(self) -> None:
        """Says that no samples are wanted until the next launch that is heard."""
        used, self._used = self._used, set()
        for notes in list(used):
            notes.write(PAUSE)
