"""Processes that share a GPU take turns at its counters, which serve one at a time.

The one whose turn it is listens on a socket that is named after the GPU and has no file, so no ending leaves it taken.
Another asks for a turn by connecting, and is answered when the socket closes. A second socket says that the holder
will keep its turn to its end, so that none waits for it.
"""

from __future__ import annotations

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cuptiprof.engine.restore.guard import Hazard

NO_TURN = Hazard(
    "another process on this GPU kept the counters. Measure shorter ranges, or give each process its own GPU"
)
_LEAST_TURN_SECONDS = 0.5  # taking the counters costs half of that
_LONGEST_WAIT_SECONDS = 10.0
_POLL_SECONDS = 0.02


class Turn:
    """This process's claim on one GPU's counters."""

    def __init__(self, gpu: str, timeout: float, yield_counters: Callable[[], object]) -> None:
        """`yield_counters` is called from another thread while a process waits, until it leads to `give_up`."""
        self._address = f"\0cuptiprof-{gpu}"
        self._kept_address = f"{self._address}-kept"
        self._yield_counters = yield_counters
        # The holder may be waiting for our part of a collective, and must get it before its own time-out.
        self._patience = min(_LONGEST_WAIT_SECONDS, timeout / 2)
        self._socket: socket.socket | None = None
        self._taken_at = self._given_up_at = 0.0
        self._waited_in_vain = False
        self._asking: socket.socket | None = None
        self._keeping: socket.socket | None = None

    @property
    def held(self) -> bool:
        return self._socket is not None

    @property
    def wanted(self) -> bool:
        """Whether another process is waiting, and this one has had its share."""
        if not self._socket or time.monotonic() - self._taken_at < _LEAST_TURN_SECONDS:
            return False
        return _is_readable(self._socket, 0)

    def acquire(self) -> bool:
        """Waits for as long as the turn goes on changing hands. After one wait in vain, it only asks."""
        time.sleep(max(self._given_up_at + _POLL_SECONDS - time.monotonic(), 0))  # those that waited come first
        patience = 0 if self._waited_in_vain else self._patience
        deadline = time.monotonic() + patience
        while not self.claim():
            if self._ask(min(patience, _POLL_SECONDS)):
                deadline = time.monotonic() + patience
            elif time.monotonic() >= deadline or self._is_kept():
                self._waited_in_vain = True
                return False
        self._waited_in_vain = False
        return True

    def give_up(self) -> None:
        held, self._socket = self._socket, None
        self._given_up_at = time.monotonic()
        for each in filter(None, (self._keeping, held, self._asking)):
            each.close()
        self._asking = self._keeping = None

    def keep(self) -> None:
        """Tells the others that the turn which this one holds is not worth waiting for."""
        if self._socket and not self._keeping:
            self._keeping = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            with suppress(OSError):  # the last holder's is still closing
                self._keeping.bind(self._kept_address)

    def _is_kept(self) -> bool:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as asking:
            return not asking.connect_ex(self._kept_address)

    def claim(self) -> bool:
        """Takes the turn if it is free."""
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(self._address)
        except OSError:
            claim.close()
            return False
        claim.listen()
        self.give_up()  # our own question to the last holder
        self._socket, self._taken_at = claim, time.monotonic()
        threading.Thread(target=self._watch, args=(claim,), name="cuptiprof-turn", daemon=True).start()
        return True

    def _ask(self, seconds: float) -> bool:
        """Whether the holder has let go. The question stays open if not."""
        self._asking = self._asking or self._connect()
        if not self._asking:  # it has just let go, or does not listen yet
            time.sleep(seconds)
            return False
        if not _is_readable(self._asking, seconds):
            return False
        self._asking.close()
        self._asking = None
        return True

    def _connect(self) -> socket.socket | None:
        asking = socket.socket(socket.AF_UNIX)
        asking.setblocking(False)
        if asking.connect_ex(self._address):
            asking.close()
            return None
        return asking

    def _watch(self, claim: socket.socket) -> None:
        """The program may be waiting for the very process that asks, so it cannot be left to our next callback."""
        while self._socket is claim:
            time.sleep(_POLL_SECONDS)
            with suppress(OSError, ValueError):  # it has been closed meanwhile
                if self.wanted:
                    self._yield_counters()


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(1000 * seconds))
