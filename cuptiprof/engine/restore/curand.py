"""Sees that work draws from a generator of cuRAND's, as `cupy.random` does. Its position cannot be read or put back."""

from __future__ import annotations

import re

from cuptiprof.cupti.calls import DriverCall

_SEEDS, _DRAWS = re.compile(r"_Z\d+generate_seed"), re.compile(r"_Z\d+gen_(sequenced|mtgp|mt19937|quasi)")


class CurandUse:
    """A run that seeds the generator before it draws leaves it as any other such run does."""

    def __init__(self) -> None:
        self.has_seeded = False  # in this run
        self.has_drawn_on = False  # from where an earlier run stopped

    def begin_run(self) -> None:
        self.has_seeded = False

    def note_use(self, call: DriverCall) -> None:
        """Takes a launch or a copy that the work is about to make."""
        if (launch := call.launch) and launch.symbol:
            self.has_seeded |= bool(_SEEDS.match(launch.symbol))
            self.has_drawn_on |= bool(_DRAWS.match(launch.symbol)) and not self.has_seeded
