"""Measuring from inside CUPTI's callbacks, where an exception has nowhere to go."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuptiprof.cupti import interrupts


class CallbackGuard:
    """Keeps the first failure for later, and does nothing after it. The host program runs on unharmed."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._turn = threading.RLock()  # callbacks come from every thread that uses the GPU

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except BaseException as error:
            self.failure = self.failure or error
            if interrupts.is_the_programs(error):
                interrupts.raise_later(error)

    def raise_failure(self) -> None:
        if self.failure and not interrupts.is_the_programs(self.failure):
            raise self.failure
        if self.failure:
            interrupts.raise_now()  # or it could fall in the next measurement's callbacks, again and again
