"""Pinned memory under `restore=True`, where another thread or process could write it too.

Only what the work's own copies have written is known to be the work's, so only that is put back.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from cuptiprof.cupti.callbacks import DriverCall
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

    def save(self, memory: Sequence[AddressRange]) -> None:
        self._saved = HostCopy(memory)

    def note_use(self, call: DriverCall) -> None:
        """Takes a launch or a copy that the work is about to make."""
        if _PLAIN_COPY.fullmatch(call.function):
            target, source, size = map(call.argument, range(3))
            self._targets.add(AddressRange(target, target + size))
            self._sources.add(AddressRange(source, source + size))

    def has_lasting_change(self) -> bool:
        """Whether anything else has changed that may be state. A buffer that a framework fills to copy it is not."""
        changed, sources = self._saved.changed(besides=AddressSet(self._targets)), AddressSet(self._sources)
        return any(self._tensors.overlaps(each) or not sources.overlaps(each) for each in changed)

    def restore(self) -> None:
        """Puts back the targets that are state. One that is only read by the host may be another thread's by now."""
        state = AddressSet([*self._sources, *self._tensors.ranges])
        self._saved.restore(AddressSet(filter(state.overlaps, self._targets)))
