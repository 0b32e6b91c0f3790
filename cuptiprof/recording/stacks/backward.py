"""Ties the launches of PyTorch's backward pass to those of its forward pass.

Autograd numbers its nodes as the forward pass makes them, on each thread, and says which one it is running.
"""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Sequence
from types import FrameType
from typing import Any

from cuptiprof.recording.stacks.frames import source_of
from cuptiprof.result.owners import Owner

_MOST_KEPT = 100_000
_OF_A_GRADIENT = 2**64 - 1  # the number of a node that adds to a parameter's gradient


class ForwardLaunches:
    """The launches that were heard without a break, each with the number of the next node to be made."""

    def __init__(self) -> None:
        self.forget()
        self._is_from_start = True

    def forget(self) -> None:
        """Call it once launches have gone unheard."""
        self._by_thread: dict[int, tuple[list[int], list[Owner]]] = {}
        self._is_from_start = False  # else the latest node need not be that of the first launch that is heard
        self._forward_thread = 0
        self._latest: Owner | None = None

    def add(self, next_number: int, owner: Owner, *, in_backward: bool) -> None:
        """The backward pass has forward launches of its own where it computes a checkpoint again."""
        thread = threading.get_ident()
        numbers, owners = self._by_thread.setdefault(thread, ([], []))
        if numbers and next_number < numbers[-1]:  # a new thread has the id of one that ended
            del numbers[:], owners[:]
        has_made_a_node = bool(numbers) and next_number > numbers[-1]  # as a loader's or a logger's thread never has
        if not in_backward and (has_made_a_node or not self._forward_thread):
            self._forward_thread = thread
        if has_made_a_node or not numbers:
            numbers.append(next_number)
            owners.append(owner)
        if len(numbers) > 2 * _MOST_KEPT:
            del numbers[:_MOST_KEPT], owners[:_MOST_KEPT]

    def of_node(self, node: Any, frames: Sequence[FrameType]) -> Owner | None:
        """Returns the first launch after the node was made. A view has no launch, and so gets that of its first use."""
        if (number := node._sequence_nr()) != _OF_A_GRADIENT:  # which goes with the node before it
            is_nested = any(source_of(frame).module == "torch.autograd" for frame in frames)
            thread = threading.get_ident() if is_nested else self._forward_thread
            numbers, owners = self._by_thread.get(thread, ([], []))
            was_heard = numbers and numbers[0] - self._is_from_start <= number < numbers[-1]
            self._latest = owners[bisect_right(numbers, number)] if was_heard else None
        return self._latest
