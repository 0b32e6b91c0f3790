"""PM sampling: the whole GPU's counters, read by the hardware at a fixed interval."""

from __future__ import annotations

import time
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


class Sampler:
    """Holds the GPU's counters until `close`, for one `start`. `read` gives the samples so far, and `stop` the rest."""

    def __init__(
        self, ordinal: int, chip: Chip, config: Config, interval_ns: int, buffer_bytes: int = _BUFFER_BYTES
    ) -> None:
        self._buffer_bytes = buffer_bytes
        self._chip, self._config, self._interval_ns = chip, config, interval_ns
        # Turing and GA100 count the interval in cycles, of a clock between 1 and 2 GHz.
        self._trigger = _BY_CYCLES if chip.capability <= 80 else _BY_TIME
        self._is_running = False
        self._read_at = 0
        self._has_had_first = False
        self._handle = abi.sampling_enable(ordinal).pPmSamplingObject

    def close(self) -> None:
        if self._is_running:
            abi.sampling_stop.attempt(self._handle)
        abi.sampling_disable.attempt(self._handle)

    def start(self) -> None:
        image = self._config.image
        abi.sampling_configure(
            self._handle, image.size, image.address, self._buffer_bytes, self._interval_ns, self._trigger
        )
        self._read_at = time.monotonic_ns()
        abi.sampling_start(self._handle)
        self._is_running = True

    def stop(self) -> list[Sample]:
        self._is_running = False
        abi.sampling_stop(self._handle)
        return self.read()

    def read(self) -> list[Sample]:
        """An image that fills up loses the rest, and a sample takes 17 KB in it. So it is sized only now."""
        before, self._read_at = self._read_at, time.monotonic_ns()
        elapsed = self._read_at - before + _DECODING_NS * self._is_running
        count = elapsed // self._interval_ns * (2 if self._trigger == _BY_CYCLES else 1) + _SPARE_SAMPLES
        if count > limits.TIMELINE_SAMPLES:
            raise self._overflow(
                elapsed, count, f"would take {count:,} samples, over the limit of {limits.TIMELINE_SAMPLES:,}"
            )

        metrics = self._config.metrics
        data = abi.Image(abi.sampling_data_size(self._handle, abi.names(metrics), len(metrics), count).counterDataSize)
        abi.sampling_data_reset(self._handle, data.size, data.address)
        status, decoded = abi.sampling_decode.attempt(self._handle, data.address, data.size)
        if status == OUT_OF_MEMORY or decoded.overflow or decoded.decodeStopReason == _IMAGE_FULL:
            raise self._overflow(elapsed, 2 * limits.TIMELINE_SAMPLES, "overflowed the sample buffer")
        if status:
            raise CuptiError(abi.sampling_decode.name, status)

        # The very first sample also holds all that was counted before the start.
        completed = abi.sampling_count(data.address, data.size).numCompletedSamples
        indices = range(0 if self._has_had_first else 1, completed)
        self._has_had_first |= completed > 0
        spans = (abi.sampling_times(self._handle, data.address, data.size, index) for index in indices)
        return [
            Sample(span.startTimestamp, span.endTimestamp, dict(zip(metrics, row, strict=True)))
            for span, row in zip(spans, self._chip.evaluate(data, metrics, indices), strict=True)
        ]

    def _overflow(self, elapsed: int, count: int, problem: str) -> InputError:
        enough = float(f"{2 * self._interval_ns * count / limits.TIMELINE_SAMPLES:.1g}")
        cure = f"Use --interval {format_time(enough).replace(' ', '')} or longer, or less work."
        if self._is_running:
            cure = "cuptiprof was stopped, or fell behind. Keep reading its output, and lengthen a short --interval."
        return InputError(f"Sampling {format_time(elapsed)} every {format_time(self._interval_ns)} {problem}.\n{cure}")
