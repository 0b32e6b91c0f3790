"""Counter values for a sequence of ranges of any length, which the caller runs once for each pass.

Room for one range in one pass costs CUPTI 0.3 ms, 0.7 MB of host memory and 0.5 MB of device memory. So the
profiler's capacity stays small, and a long sequence is cut into batches with a counter image each.
CUPTI's passes go round in a fixed order, so in run r, batch b takes pass (r + b) mod passes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from cuptiprof.cupti import abi
from cuptiprof.cupti.host import Chip, Config
from cuptiprof.cupti.ranges import RangeProfiler, read_ranges

_MOST_SLOTS = 512  # ranges times passes
_LEAST_CAPACITY = 16


def capacity_for(ranges: int, config: Config) -> int:
    return max(min(ranges, _MOST_SLOTS // config.passes), _LEAST_CAPACITY)


def note_pass(pass_of: dict[str, int], number: int, chip: Chip, config: Config, data: abi.Image) -> None:
    """Puts down to that pass each metric that `data` is the first to have a value for."""
    if len(pass_of) < len(config.metrics):
        [first_range] = chip.evaluate(data, config.metrics, [0])
        for name, value in zip(config.metrics, first_range, strict=True):
            if not math.isnan(value):
                pass_of.setdefault(name, number + 1)


class ImagePlace(NamedTuple):
    """Where an image lies in its file."""

    offset: int
    size: int


@dataclass
class ImageStore:
    """Unfinished counter images between runs. They are 10 KB or more a range, so they wait in a file."""

    file: IO[bytes]
    places: list[ImagePlace] = field(default_factory=list)  # one a batch

    def put(self, batch: int, data: bytes) -> None:
        if batch == len(self.places):
            last = self.places[-1] if self.places else ImagePlace(0, 0)
            self.places.append(ImagePlace(last.offset + last.size, len(data)))
        self.file.seek(self.places[batch].offset)
        self.file.write(data)

    def take(self, batch: int) -> bytes:
        place = self.places[batch]
        self.file.seek(place.offset)
        return self.file.read(place.size)


class Collection:
    """For each run: `begin`, then `reserve`, `push` and `pop` for the same ranges in the same order, then `end`."""

    def __init__(
        self,
        profiler: RangeProfiler,
        chip: Chip,
        images: ImageStore,
        wait: Callable[[], None],
        ranges: int | None,
        pass_of: Mapping[str, int],
    ) -> None:
        self._profiler, self._chip, self._images = profiler, chip, images
        self._wait, self._ranges = wait, ranges
        self._config = profiler.config
        self._data: abi.Image | None = None
        self.rows: list[list[float]] = []  # a row a range, filled by the last run
        self.pass_of = dict(pass_of)  # the pass after which each metric could first be evaluated
        self.pop = profiler.pop

    def begin(self, run: int) -> None:
        self._run = run
        self._batch = 0
        self._done = 0  # ranges, in this run's earlier batches

    def reserve(self, count: int = 1) -> None:
        """Makes room for ranges that should not be parted. A new batch takes 20 ms, so set the cache up afterwards."""
        room = self._profiler.capacity
        if self._data and self._profiler.pushed and self._profiler.pushed + min(count, room) > room:
            self.end()
        if self._data is None:
            self._open()

    def push(self) -> None:
        self._profiler.push()

    def end(self) -> None:
        if self._data is None:
            return
        self._wait()
        data, self._data = self._data, None
        self._profiler.stop()
        count = self._profiler.pushed
        if self._batch == 0 and count:  # which takes the passes in their own order
            note_pass(self.pass_of, self._run, self._chip, self._config, data)
        if self._run + 1 == self._config.passes:
            self.rows += read_ranges(self._chip, data, self._config.metrics, count)
        else:
            self._images.put(self._batch, bytes(data))
        self._batch += 1
        self._done += count

    def _open(self) -> None:
        self._wait()
        room = self._profiler.capacity
        if self._run:
            data = abi.Image(self._images.take(self._batch))
        else:
            data = self._profiler.new_image(room if self._ranges is None else min(self._ranges - self._done, room))
        self._profiler.start_at(self._run + self._batch, data)
        self._data = data
