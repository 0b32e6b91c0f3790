"""Putting memory back between replays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.engine.restore.training import refusing_updates
from cuptiprof.workloads.buffers import Buffers


class Restorer:
    """Restores workloads' own buffers, if it is given any.

    Inside `guarding`: `begin`, the warm-up, `warmed_up`, then `restore` before each replay, and `finish`.
    """

    whole_context = False  # all of its memory is restored
    ends_with_one_run = False  # so the last run must start from a restore
    subscriber: Subscriber | None = None  # one that is listening already, since CUPTI takes no second

    def __init__(self, buffers: Buffers | None = None, *, refuses_updates: bool = False) -> None:
        self._buffers, self._refuses_updates = buffers, refuses_updates
        self.evidence: dict[str, Any] = {}  # of what could not be restored

    @property
    def restores(self) -> bool:
        return self.whole_context or bool(self._buffers and self._buffers.restores)

    @property
    def must_stop(self) -> bool:
        """Whether the last run has to stand, so that there can be no other."""
        return False

    @contextmanager
    def guarding(self) -> Iterator[None]:
        with refusing_updates() if self._refuses_updates else nullcontext():
            yield

    def begin(self) -> None:
        pass

    def wants_second_warm_up(self) -> bool:
        """Whether the work must run once more before `warmed_up`. Ask once, after the first run."""
        return False

    def warmed_up(self) -> None:
        pass

    def check(self) -> None:
        """Raises now if the next restore would refuse, so that the work is not run again in between."""

    def end_rehearsal(self) -> None:
        """Call it where timed runs follow plain ones with no `warmed_up`, so that their launches are not slowed."""

    def restore(self) -> None:
        if self._buffers:
            self._buffers.restore()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around each measured replay."""
        yield

    def finish(self) -> None:
        pass
