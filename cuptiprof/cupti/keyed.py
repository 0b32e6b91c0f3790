"""Counter values for any number of ranges, whose passes are taken by different runs of the work, in any order.

Room for a range is costly, so ranges go in batches. CUPTI would join passes by a range's name, and names automatic
ranges by a running number. So each batch of each pass has an image to itself, and a range's passes are joined by key.
"""

from __future__ import annotations

import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, NamedTuple

import zstandard

from cuptiprof.cupti import abi
from cuptiprof.cupti.host import Chip, Config
from cuptiprof.cupti.ranges import RangeProfiler, indices_in_order, range_count

_IN_MEMORY = 32 << 20


class Slot(NamedTuple):
    """Where one pass of one range lies."""

    pass_number: int
    batch: int
    place: int  # in the batch's image


@dataclass
class KeyedImages:
    """The counter images of all the runs so far, and each range's places in them. They wait compressed in a file.

    Compressing an image can take longer than its pass. So with `is_replayed` the newest batch is held in memory, and
    further passes of its ranges are added to it as they come.
    """

    file: IO[bytes]
    ends: list[int] = field(default_factory=list)  # of each batch's image, in the file
    slots: dict[Hashable, list[Slot]] = field(default_factory=dict)
    next_key: Hashable = ""  # of the range that is about to be pushed
    any_pass_first: bool = False  # which spares going round the passes, but only the first has a range's time
    is_replayed: bool = False  # a range's passes are of the same work, and are read before the images are cleared
    _rows: dict[Hashable, list[float]] = field(default_factory=dict)  # that have been worked out
    _held: abi.Image = field(default_factory=lambda: abi.Image(0))
    _held_places: Mapping[Hashable, int] = field(default_factory=dict)  # empty if no batch is held
    _unpacked: list[abi.Image] = field(default_factory=lambda: [abi.Image(0), abi.Image(0)])

    @classmethod
    def temporary(cls, scope: ExitStack) -> KeyedImages:
        return cls(scope.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY)))

    @property
    def are_all_held(self) -> bool:
        """Whether the ranges so far are of replayed work, and in one batch."""
        return self.is_replayed and not self.ends

    def clear(self) -> None:
        self.slots.clear()
        self.ends.clear()
        self._rows.clear()
        self._held_places = {}

    def add(
        self, chip: Chip, config: Config, pass_number: int, data: abi.Image, places: Mapping[Hashable, int]
    ) -> None:
        if config.passes == 1:
            self._rows.update(zip(places, chip.evaluate(data, config.metrics, places.values()), strict=True))
            return
        if self.is_replayed and places.keys() <= self._held_places.keys():
            _add_ranges(self._held, data, [(place, self._held_places[key]) for key, place in places.items()])
            batch, places = len(self.ends), {key: self._held_places[key] for key in places}
        else:
            batch = self._keep(data, places)
        for key, place in places.items():
            self.slots.setdefault(key, []).append(Slot(pass_number, batch, place))
            self._rows.pop(key, None)

    def _keep(self, data: abi.Image, places: Mapping[Hashable, int]) -> int:
        """Returns the new batch's number."""
        if self._held_places:
            self._pack(self._held)
        batch, self._held_places = len(self.ends), {}
        if self.is_replayed and self.slots.keys().isdisjoint(places):
            self._held, self._held_places = self._held.resized(data.size), places
            self._held.view[:] = data.view
        else:
            self._pack(data)
        return batch

    def _pack(self, data: abi.Image) -> None:
        start = self.file.seek(self.ends[-1] if self.ends else 0)
        self.ends.append(start + self.file.write(zstandard.compress(data.view, 1)))  # other passes' counters are zeros

    def keep_one_pass(self, key: Hashable) -> None:
        """For a range whose passes may be of different work. The lowest is kept, since pass 0 has the time."""
        if len(self.slots.get(key, ())) > 1:
            self.slots[key] = [min(self.slots[key])]
            self._rows.pop(key, None)

    def rows(self, chip: Chip, config: Config, keys: Sequence[Hashable]) -> list[list[float]]:
        """The metrics' values for each key. NaN where one needs a pass that the range lacks."""
        by_first_batch = defaultdict(list)
        for key in dict.fromkeys(keys):
            if key in self.slots and key not in self._rows:
                by_first_batch[self.slots[key][0].batch].append(key)
        for batch, together in by_first_batch.items():
            places = [self.slots[key][0].place for key in together]
            joined = self._joined(batch, (self.slots[key] for key in together))
            self._rows.update(zip(together, chip.evaluate(joined, config.metrics, places), strict=True))
        lacking = [math.nan] * len(config.metrics)
        return [self._rows.get(key, lacking) for key in keys]

    def _joined(self, batch: int, ranges: Iterable[Sequence[Slot]]) -> abi.Image:
        """That batch's image, with its ranges' later passes added. Only two images are unpacked at a time."""
        if batch == len(self.ends):
            return self._held
        moves = defaultdict(list)
        for first, *later in ranges:
            for slot in later:
                if slot.batch != batch:
                    moves[slot.batch].append((slot.place, first.place))
        joined = self._unpack(batch, 0)
        for other, places in moves.items():
            _add_ranges(joined, self._unpack(other, 1), places)
        return joined

    def _unpack(self, batch: int, place: int) -> abi.Image:
        start = self.file.seek(self.ends[batch - 1] if batch else 0)
        packed = self.file.read(self.ends[batch] - start)
        image = self._unpacked[place] = self._unpacked[place].resized(zstandard.frame_content_size(packed))
        zstandard.ZstdDecompressor().stream_reader(packed).readinto(image.view)
        return image


def _add_ranges(target: abi.Image, source: abi.Image, places: Iterable[tuple[int, int]]) -> None:
    """`places` has each range's place in the source, and in the target."""
    combiner = abi.combiner_open(target.address).pCounterDataCombiner
    try:
        for in_source, in_target in places:
            abi.combiner_add(combiner, in_target, 1, source.address, in_source, 1)
    finally:
        abi.combiner_close.attempt(combiner)


class KeyedCollection:
    """For each run of the work: `begin`, then `reserve`, `push` and `pop` for each range, then `end`.

    A range takes the first pass in its first run, and then any that it lacks.
    CUPTI goes round its passes in order, and one with no range takes 20 ms. So the batches of a later run take turns.
    """

    def __init__(
        self,
        profiler: RangeProfiler,
        chip: Chip,
        images: KeyedImages,
        wait: Callable[[], None],
        pass_of: Mapping[str, int],
    ) -> None:
        self._capacity = profiler.capacity
        self._profiler, self._config, self._chip = profiler, profiler.config, chip
        self._images, self._wait = images, wait
        self.pass_of = dict(pass_of)
        self.miscounted = False  # an automatic pass had kernels that no one announced, so a batch was given up
        self._data: abi.Image | None = None
        self._pass_number = 0
        self._batch: list[Hashable] = []  # a key for each range of the open batch; None for one that is not wanted
        self.keys: list[Hashable] = []  # of all that this run has pushed

    @property
    def room(self) -> int | None:
        """In the open batch, if there is one."""
        return self._capacity - len(self._batch) if self._data else None

    def begin(self, most_ranges: int | None) -> None:
        """Give the most ranges that the run can have, if that is known. A smaller image is quicker to clear."""
        self._capacity = min(self._profiler.capacity, most_ranges or self._profiler.capacity)
        self.keys = []

    def reserve(self, count: int = 1) -> None:
        """Opens a batch with room for the range `images.next_key`, in a pass that it still lacks."""
        wanted = self._wanted_passes()
        if (self.room or 0) >= count and self._pass_number in wanted:
            return
        self.end()
        self._wait()
        passes, soonest = self._config.passes, self._profiler.next_pass
        self._pass_number = min(wanted, key=lambda number: (number - soonest) % passes)
        data = self._profiler.new_image(self._capacity)
        self._profiler.start_at(self._pass_number, data)
        self._data, self._batch = data, []

    def _wanted_passes(self) -> set[int]:
        taken = {slot.pass_number for slot in self._images.slots.get(self._images.next_key, ())}
        lacking = set(range(self._config.passes)) - taken
        return lacking if lacking and (taken or self._images.any_pass_first) else {0}

    def push(self) -> None:
        self.keys.append(self._images.next_key)
        self._batch.append(self._images.next_key)
        if not self._profiler.automatic:
            self._profiler.push()

    def pop(self) -> None:
        if not self._profiler.automatic:
            self._profiler.pop()

    def skip_launch(self) -> None:
        """Call it before a kernel that is not wanted. An automatic pass gives it a range all the same."""
        if self._profiler.automatic and self.room:
            self._batch.append(None)
        elif self._profiler.automatic:
            self.end()

    def take_back(self) -> None:
        """The kernel that was last pushed or let pass has not been launched after all."""
        if self._profiler.automatic and self._data:
            self._batch.pop()

    def end(self) -> None:
        if self._data is None:
            return
        self._wait()
        data, self._data = self._data, None
        self._profiler.stop()
        if self._profiler.automatic and range_count(data) != len(self._batch):
            self.miscounted = True
            return
        indices = indices_in_order(data, len(self._batch))
        if places := {key: index for key, index in zip(self._batch, indices, strict=True) if key is not None}:
            self._note_pass(data)
            self._images.add(self._chip, self._config, self._pass_number, data, places)

    def _note_pass(self, data: abi.Image) -> None:
        """Puts down to the open pass each metric that it gives a value for. One that needs several passes has none."""
        metrics = self._config.metrics
        if self._pass_number + 1 not in self.pass_of.values():
            [first_range] = self._chip.evaluate(data, metrics, [0])
            for name, value in zip(metrics, first_range, strict=True):
                if not math.isnan(value):
                    self.pass_of.setdefault(name, self._pass_number + 1)
