"""Decides when a traced program's stacks are taken, since each slows a launch several times over.

They are taken in a burst, for as long as they keep showing new owners. After that a few are checked now and then, and
a new owner among those begins another burst.
"""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import replace

from cuptiprof.cupti.callbacks import Subscriber, driver_functions
from cuptiprof.cupti.calls import LAUNCH_IDS, DriverCall
from cuptiprof.events.stacks import GRAPH_LAUNCH, Stack, has_owner
from cuptiprof.recording.stacks.finder import UNLINKED, OwnerFinder
from cuptiprof.result.owners import Owner

_LEAST_QUIET = 256  # calls with nothing new, after which a burst ends
_CALLS_AN_OWNER = 2  # or so many for each owner, which is more than a step has
_CHECKED = 2
# There may be this many stacks at once, and as many more each time that the run has grown by a factor of e.
_ALLOWANCE, _ALLOWANCE_SECONDS = 40_000, 30.0


class Bursts:
    """Takes the stacks of one trace's launches, copies and waits, from `resume` until `pause`."""

    def __init__(self, subscriber: Subscriber, finder: OwnerFinder, timed: Mapping[int, str]) -> None:
        """`timed` has the names of the slow functions that the trace will have, by their ids."""
        self._subscriber, self._finder = subscriber, finder
        ids = driver_functions().items()
        self._names = {name: timed[number] for name, number in ids if number in timed and has_owner(timed[number])}
        self._stacks: deque[Stack] = deque()
        self._known: set[Owner] = set()
        self._began, self._taken = time.monotonic(), 0
        self._bursts, self._in_burst, self._left = 0, True, 0
        self._is_paused = True

    def resume(self) -> None:
        """A burst that was under way begins again, since calls have been missed."""
        self._is_paused = False
        if self._in_burst:
            self._begin_burst()
        else:
            self.check()

    def pause(self) -> None:
        self._is_paused = True
        self._listen(())
        self._finder.forward.forget()

    def check(self) -> None:
        """Has the next few launches looked at, unless all are."""
        if not self._in_burst and self._is_allowed:
            self._finder.forward.forget()
            self._left = _CHECKED
            self._listen(LAUNCH_IDS)

    def take(self) -> list[Stack]:
        """Returns what is new since the last call. Call it on one thread at a time."""
        return [self._stacks.popleft() for _ in range(len(self._stacks))]

    @property
    def _is_allowed(self) -> bool:
        return self._taken < _ALLOWANCE * (1 + math.log1p((time.monotonic() - self._began) / _ALLOWANCE_SECONDS))

    def _listen(self, functions: Collection[str]) -> None:
        self._subscriber.listen_for(() if self._is_paused else functions, self._on_call)

    def _begin_burst(self) -> None:
        self._bursts, self._in_burst, self._left = self._bursts + 1, True, _LEAST_QUIET
        self._listen({*LAUNCH_IDS, *self._names})

    def _on_call(self, call: DriverCall) -> None:
        if not call.entering or self._subscriber.capturing:
            return
        name = sys.intern(self._names.get(call.function) or call.symbol or GRAPH_LAUNCH)
        owner = self._finder.find(name)
        self._left -= 1
        if owner and owner not in self._known and (self._in_burst or replace(owner, op=None) != UNLINKED):
            self._known.add(owner)
            if not self._in_burst:
                self._begin_burst()
            # A later burst lasts longer, since what it met may come only once in many steps.
            self._left = max(_LEAST_QUIET, _CALLS_AN_OWNER * len(self._known)) * self._bursts
        if self._in_burst:
            self._taken += 1
            self._stacks.append(Stack(self._bursts, call.correlation, name, owner))
        if self._left <= 0 or (self._taken >= _ALLOWANCE and not self._is_allowed):
            self._in_burst, self._left = False, 0
            self._listen(())
