"""Pinned memory under `restore=True`, where another thread or process could write it too.

Only what the work's own copies have written is known to be the work's, so only that is put back.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from cuptiprof.cupti.calls import DriverCall
from cuptiprof.engine.restore.host_memory import HostCopy
from cuptiprof.gpu.memory import AddressRange, AddressSet

_PLAIN_COPY = re.compile(r"cuMemcpy(DtoH|HtoD)?(Async)?(_\w+)?")  # whose arguments are a target, a source and a size


class PinnedState:
    """The contents of pinned memory at the latest `save`, and the parts that the work copies to and from."""

    def __init__(self, tensors: Sequence[AddressRange]) -> None:
        """`tensors` are the program's own in pinned memory."""
        self._tensors = AddressSet(tensors)
        self._saved = HostCopy(())
        self._targets: set[AddressRange] = set()
        self._sources: set[AddressRange] = set()
        self._given: set[AddressRange] = set()  # the allocations that a kernel's argument points into

    def save(self, memory: Sequence[AddressRange]) -> None:
        self._saved = HostCopy(memory)

    def note_use(self, call: DriverCall, addresses: Iterable[int]) -> None:
        """Takes a launch or a copy that the work is about to make, and the addresses among its arguments."""
        if not _PLAIN_COPY.fullmatch(call.function):
            self._given.update(filter(None, map(self._saved.allocation_at, addresses)))
            return
        target, source, size = map(call.argument, range(3))
        sent = AddressRange(source, source + size)
        may_be_state = chain(self._tensors.ranges, self._given, self._targets)
        if self._saved.allocation_at(source) and not any(map(sent.overlaps, may_be_state)):
            self._saved.update(sent)  # it is a buffer that was filled in order to be copied, and so no state
        self._targets.add(AddressRange(target, target + size))
        self._sources.add(sent)

    def has_lasting_change(self) -> bool:
        """Whether anything else has changed, which may be state."""
        return bool(self._saved.changed(besides=AddressSet(self._targets)))

    def restore(self) -> None:
        """Puts back the targets that are state. One that is only read by the host may be another thread's by now."""
        state = AddressSet([*self._sources, *self._tensors.ranges])
        self._saved.restore(AddressSet(filter(state.overlaps, self._targets)))
