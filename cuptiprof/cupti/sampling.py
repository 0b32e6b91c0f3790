"""PM sampling: the whole GPU's counters, read by the hardware at a fixed interval."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cuptiprof import limits
from cuptiprof.cupti import abi
from cuptiprof.cupti.host import Chip, Config
from cuptiprof.cupti.status import OUT_OF_MEMORY, CuptiError
from cuptiprof.errors import InputError
from cuptiprof.units import format_time

_BY_CYCLES, _BY_TIME = 0, 1
_IMAGE_FULL = 1
_BUFFER_BYTES = 512 << 20
_SPARE_SAMPLES = 16
_DECODING_NS = 250_000_000  # room for the samples that come while an image is being made


@dataclass(frozen=True)
class Sample:
    """The counters over one interval."""

    start: int  # on the clock of the activity records
    end: int
    values: dict[str, float]


@dataclass(frozen=True)
class Decoded:
    """Samples in an image, whose values cost about half as much again to work out. That is safe on any thread."""

    spans: Sequence[tuple[int, int]]  # each one's start and end
    chip: Chip
    image: abi.Image
    first: int  # the place in the image of the first of them

    def values(self, metrics: Sequence[str], numbers: Iterable[int]) -> list[list[float]]:
        return self.chip.evaluate(self.image, metrics, [self.first + number for number in numbers])


class BufferOverflow(Exception):
    """The hardware's buffer filled up. Its samples are lost, and the sampler cannot start again."""


class Sampler:
    """Holds the GPU's counters until `close`. Each `start` needs the last one's samples to have been taken.

    `read` and `stop` give all the samples so far. Where that must be quick, use `prepare` and `decode`, or `discard`.
    """

    def __init__(
        self, ordinal: int, chip: Chip, config: Config, interval_ns: int, buffer_bytes: int = _BUFFER_BYTES
    ) -> None:
        self._buffer_bytes = buffer_bytes
        self._chip, self._config, self.interval_ns = chip, config, interval_ns
        self._trigger = _BY_CYCLES if chip.family.least_sampling_cycles else _BY_TIME
        self._is_configured = self._is_running = self._has_had_first = False
        self._read_at = self._stopped_at = 0
        self._memory = self._other_memory = self._prepared = abi.Image(0)
        self._room: int | None = None  # in samples, while the prepared image is still empty
        self._bin: abi.Image | None = None  # an empty image that is too small for any use but `discard`
        self._handle = abi.sampling_enable(ordinal).pPmSamplingObject

    def close(self) -> None:
        if self._is_running:
            abi.sampling_stop.attempt(self._handle)
        abi.sampling_disable.attempt(self._handle)

    def configure(self) -> None:
        """Sets the hardware up, which takes 0.1 to 0.3 s and cannot be changed. Else the first `start` does."""
        image = self._config.image
        abi.sampling_configure(
            self._handle, image.size, image.address, self._buffer_bytes, self.interval_ns, self._trigger
        )
        self._is_configured = True

    def start(self) -> None:
        if not self._is_configured:
            self.configure()
        self._read_at, self._has_had_first = time.monotonic_ns(), False
        abi.sampling_start(self._handle)
        self._is_running = True

    def halt(self) -> None:
        """Stops sampling, and leaves the samples in the hardware's buffer."""
        self._is_running = False
        abi.sampling_stop(self._handle)
        self._stopped_at = time.monotonic_ns()

    def stop(self) -> list[Sample]:
        self.halt()
        return self.read()

    @property
    def backlog(self) -> int:
        """The most samples that can be waiting in the hardware's buffer."""
        return self._count_in(self._unread_ns)

    def backlog_at(self, monotonic_ns: int) -> int:
        """The same, of those that were taken until that moment."""
        return self._count_in(max(min(self._unread_ns, monotonic_ns - self._read_at), 0))

    @property
    def _unread_ns(self) -> int:
        return (time.monotonic_ns() if self._is_running else self._stopped_at) - self._read_at

    def _count_in(self, nanoseconds: int) -> int:
        return nanoseconds // self.interval_ns * (2 if self._trigger == _BY_CYCLES else 1) + _SPARE_SAMPLES

    def read(self) -> list[Sample]:
        """A sample takes 17 KB or more in an image, so the image is sized only now."""
        elapsed = self._unread_ns + _DECODING_NS * self._is_running
        if (count := self._count_in(elapsed)) > limits.TIMELINE_SAMPLES:
            raise self._overflow(
                elapsed, count, f"would take {count:,} samples, over the limit of {limits.TIMELINE_SAMPLES:,}"
            )
        self.prepare(count)
        with suppress(BufferOverflow):
            if self._decode_into(self._prepared):
                decoded, metrics = self._decoded(self._prepared), self._config.metrics
                rows = zip(decoded.spans, decoded.values(metrics, range(len(decoded.spans))), strict=True)
                return [Sample(start, end, dict(zip(metrics, row, strict=True))) for (start, end), row in rows]
        raise self._overflow(elapsed, 2 * limits.TIMELINE_SAMPLES, "overflowed the sample buffer")

    def prepare(self, count: int) -> None:
        """Makes room for the next `decode`, which takes a third as long as decoding that many samples."""
        if count != self._room:
            self._memory, self._prepared = self._empty_image(count, self._memory)
            self._room = count

    def decode(self) -> Decoded:
        """Returns the samples so far, less any beyond the room that was prepared. They outlast one more `decode`."""
        self._decode_into(self._prepared)
        self._memory, self._other_memory = self._other_memory, self._memory
        return self._decoded(self._prepared)

    def discard(self) -> Decoded:
        """Drops the samples so far, which takes about 10 us for each. Returns the first few of them."""
        few = self._bin or self._empty_image(_SPARE_SAMPLES, abi.Image(0))[1]
        self._decode_into(few)
        decoded, self._has_had_first = self._decoded(few), False
        self._bin = self._empty_image(_SPARE_SAMPLES, abi.Image(0))[1]  # now, so that the next drops no later samples
        return decoded

    def _empty_image(self, count: int, memory: abi.Image) -> tuple[abi.Image, abi.Image]:
        """Returns that memory or a larger one, and the image in it."""
        metrics = self._config.metrics
        size = abi.sampling_data_size(self._handle, abi.names(metrics), len(metrics), count).counterDataSize
        memory = memory if memory.size >= size else abi.Image(size + size // 8)
        abi.sampling_data_reset(self._handle, size, memory.address)
        return memory, memory.first(size)

    def _decode_into(self, data: abi.Image) -> bool:
        """Returns whether there was room for all."""
        self._read_at, self._room = time.monotonic_ns(), None if data is self._prepared else self._room
        status, decoded = abi.sampling_decode.attempt(self._handle, data.address, data.size)
        if status == OUT_OF_MEMORY or decoded.overflow:
            raise BufferOverflow
        if status:
            raise CuptiError(abi.sampling_decode.name, status)
        return bool(decoded.decodeStopReason != _IMAGE_FULL)

    def _decoded(self, data: abi.Image) -> Decoded:
        """Leaves out the first after a start, which also holds all that was counted before.

        An image that filled up can leave scraps of its samples to the next. Those come first, and have no length.
        """
        first = 0 if self._has_had_first else 1
        completed = abi.sampling_count(data.address, data.size).numCompletedSamples
        self._has_had_first |= completed > 0
        times = (abi.sampling_times(self._handle, data.address, data.size, index) for index in range(first, completed))
        spans = [(each.startTimestamp, each.endTimestamp) for each in times]
        scraps = next((number for number, (start, end) in enumerate(spans) if start < end), len(spans))
        return Decoded(spans[scraps:], self._chip, data, first + scraps)

    def _overflow(self, elapsed: int, count: int, problem: str) -> InputError:
        enough = float(f"{2 * self.interval_ns * count / limits.TIMELINE_SAMPLES:.1g}")
        cure = f"Use --interval {format_time(enough).replace(' ', '')} or longer, or less work."
        if self._is_running:
            cure = "cuptiprof was stopped, or fell behind. Keep reading its output, and lengthen a short --interval."
        return InputError(f"Sampling {format_time(elapsed)} every {format_time(self.interval_ns)} {problem}.\n{cure}")
