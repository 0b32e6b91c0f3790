"""The Range Profiler: flat ranges, replayed by the caller."""

from __future__ import annotations

from cuptiprof.cupti import abi
from cuptiprof.cupti.host import Config
from cuptiprof.errors import UnavailableError

_AUTO_RANGE, _USER_RANGE = 1, 2
_USER_REPLAY = 3


class RangeProfiler:
    """Holds the GPU's counters from its first `start` until `close`.

    CUPTI fixes the config and the capacity at the first start, and from then on goes round the config's passes
    whatever it is told. Only the image that a pass is decoded into can change.
    Ranges are named by their number in the pass, because CUPTI adds up ranges that share a name.

    An `automatic` one takes no push or pop. Each kernel that the context launches during a pass is a range, from its
    own start to its own end, and runs by itself. A graph that is launched then kills the context.
    """

    def __init__(self, context: int, config: Config, capacity: int, *, automatic: bool = False) -> None:
        self.config, self.capacity, self.automatic = config, capacity, automatic
        self.next_pass = 0
        self.pushed = 0  # ranges in the current pass
        self._handle = abi.range_enable(context).pRangeProfilerObject
        self._started = self._inside = False
        self._image = abi.Image(0)
        self._sized_for, self._image_bytes = 0, 0

    def close(self) -> None:
        if self._inside:
            abi.range_pop.attempt(self._handle)
        if self._started:
            abi.range_stop.attempt(self._handle)
        abi.range_disable.attempt(self._handle)  # exiting without this crashes CUPTI 13.4

    def image_bytes(self, ranges: int) -> int:
        """CUPTI gives a new image room for the ranges that it was last asked about, so only that answer is kept."""
        if ranges != self._sized_for:  # asking takes milliseconds
            names = abi.names(self.config.metrics)
            self._image_bytes = abi.range_data_size(self._handle, names, len(names), ranges, ranges).counterDataSize
            self._sized_for = ranges
        return self._image_bytes

    def new_image(self, ranges: int) -> abi.Image:
        """It takes the place of the last one, since fresh memory is slow to touch."""
        self._image = self._image.resized(self.image_bytes(ranges))
        abi.range_data_reset(self._handle, self._image.size, self._image.address)
        return self._image

    def start(self, data: abi.Image) -> None:
        """Begins pass `next_pass`, to be decoded into `data`."""
        abi.range_configure(
            self._handle, self.config.image.size, self.config.image.address, data.size, data.address,
            range=_AUTO_RANGE if self.automatic else _USER_RANGE, replayMode=_USER_REPLAY,
            maxRangesPerPass=self.capacity, numNestingLevels=1, minNestingLevel=1,
            passIndex=self.next_pass, targetNestingLevel=1,
        )  # fmt: skip
        self._data = data  # CUPTI keeps a pointer into it
        abi.range_start(self._handle)
        self._started, self.pushed = True, 0

    def start_at(self, number: int, data: abi.Image) -> None:
        """Begins that pass, after going through those before it with no range."""
        while self.next_pass != number % self.config.passes:
            self.start(data)
            self.stop()
        self.start(data)

    def push(self) -> None:
        """On the GPU, a push and a pop each wait for all earlier work. The host does not wait."""
        abi.range_push(self._handle, b"%d" % self.pushed)
        self._inside = True
        self.pushed += 1

    def pop(self) -> None:
        self._inside = False
        abi.range_pop(self._handle)

    def stop(self) -> None:
        """Ends the pass and decodes it. This waits for the GPU."""
        self._started = False
        abi.range_stop(self._handle)
        self.next_pass = (self.next_pass + 1) % self.config.passes
        abi.range_decode(self._handle)


def range_count(data: abi.Image) -> int:
    return int(abi.range_count(data.address, data.size).numTotalRanges)


def indices_in_order(data: abi.Image, expected: int) -> list[int]:
    """Where an image has each range. CUPTI reports no dropped ranges even when it has dropped some, so count them."""
    if (found := range_count(data)) != expected:
        raise UnavailableError(
            f"CUPTI returned {found} ranges where {expected} were measured, so no count can be trusted.\n"
            "Check that no other profiler uses this GPU, and measure again."
        )
    numbers = [int(abi.range_name(data.address, data.size, index, b"/").rangeName) for index in range(found)]
    return sorted(range(found), key=numbers.__getitem__)
