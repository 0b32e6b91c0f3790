"""Counter values for ranges whose passes are taken by different runs of a program, in whatever order they come."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cuptiprof.cupti.collection import Collection, ImageStore
from cuptiprof.cupti.host import Chip
from cuptiprof.cupti.ranges import RangeProfiler, read_numbered


class Slot(NamedTuple):
    """Where a range's counts gather."""

    batch: int
    number: int


@dataclass
class KeyedImages:
    """The counter images of all the runs so far, and each range's place in them."""

    store: ImageStore
    slots: dict[str, Slot] = field(default_factory=dict)
    next_key: str = ""  # of the range that is about to be pushed


class KeyedCollection(Collection):
    """A range goes to the slot that its key had in the earlier runs. One with a new key gets a new slot."""

    def __init__(
        self,
        profiler: RangeProfiler,
        chip: Chip,
        images: KeyedImages,
        wait: Callable[[], None],
        pass_of: Mapping[str, int],
    ) -> None:
        super().__init__(profiler, chip, images.store, wait, None, pass_of)
        self._keyed = images
        self._numbers: list[int] = []  # pushed since the batch was opened
        self._is_new = False  # the open batch was begun in this run, so it takes new keys

    def reserve(self, count: int = 1) -> None:
        slot = self._keyed.slots.get(self._keyed.next_key)
        has_room = self._is_new and len(self._numbers) < self._profiler.capacity
        if self._data and (slot.batch == self._batch if slot else has_room):
            return
        self.end()
        self._wait()
        self._is_new = slot is None
        self._batch = slot.batch if slot else len(self._images.places)
        data = self._images.take(self._batch) if slot else self._profiler.new_image(self._profiler.capacity)
        self._profiler.start_at(self._run + self._batch, data)
        self._data, self._numbers = data, []

    def push(self) -> None:
        slot = self._keyed.slots.setdefault(self._keyed.next_key, Slot(self._batch, len(self._numbers)))
        self._numbers.append(slot.number)
        self._profiler.push(slot.number)

    def end(self) -> None:
        if self._data is None:
            return
        self._wait()
        data, self._data = self._data, None
        self._profiler.stop()
        if self._batch == 0 and self._numbers:
            self._note_passes(data)
        self._images.put(self._batch, data)
        if self._run + 1 == self._config.passes:
            self.rows += read_numbered(self._chip, data, self._config.metrics, self._numbers)
