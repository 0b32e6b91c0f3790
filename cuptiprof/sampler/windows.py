"""Decides when one GPU is sampled, and how often.

Decoding a sample takes far longer than the interval between two, and the hardware cannot start again before that is
done. So the GPU is sampled in windows, and is not sampled while they are decoded.
"""

from __future__ import annotations

import math
import threading
import time
from array import array
from collections.abc import Sequence

from cuptiprof.cupti.sampling import BufferOverflow, Sample, Sampler
from cuptiprof.events.launch_notes import LAUNCH, PAUSE, LaunchNotes
from cuptiprof.events.log import Log, Window
from cuptiprof.metrics.sampled import SOURCES, SampledPlan

_BUFFER_BYTES = 128 << 20  # which holds about 10,000 samples
_POLL_SECONDS = 0.005
_INTERVALS_NS = (2_000, 5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000)
_LEAST_CYCLES = 20_000  # where the interval is counted in cycles: Turing and A100
_SAMPLES_A_KERNEL = 8
_COARSER = 5  # is every other window's interval, so that it reaches kernels which are long and rare
_WINDOW_SAMPLES = 1500
_MARGIN = 2  # idle samples that are kept on each side of a busy one
# After a process's first work:
_FIRST_INTERVAL_NS = 20_000
_UNBROKEN_SECONDS = 10.0
_GLANCE_SAMPLES = 1000
_NATIVE_SAMPLES = 8000  # in the window that goes on from there, since a native program may be over by the next one
# The windows so far may be this many, and as many more for each factor of e by which the run has grown.
_ALLOWANCE = 40
_ALLOWANCE_SECONDS = 4.0
_LEAST_COST = 0.2  # of a window in which the GPU was mostly idle


class Windows:
    """Samples one GPU whenever its notes ask for that, until `ending` is set. Each window goes to the log."""

    def __init__(
        self, ordinal: int, gpu: str, plan: SampledPlan, notes: LaunchNotes, log: Log, ending: threading.Event
    ) -> None:
        self._ordinal, self._gpu, self._plan, self._notes, self._log, self._ending = (
            ordinal,
            gpu,
            plan,
            notes,
            log,
            ending,
        )
        self._least_ns = _LEAST_CYCLES if plan.chip.samples_by_cycles else _INTERVALS_NS[0]
        self._launches = 0  # that have been noted, and that no sample has shown yet
        self._is_busy = False  # as the last samples ended
        self._is_paused = False
        self._fine_ns, self._is_fine = _FIRST_INTERVAL_NS, False
        self._spent, self._began = 0.0, time.monotonic()
        self._sampler = self._open(_FIRST_INTERVAL_NS)

    def _open(self, interval_ns: int) -> Sampler:
        sampler = Sampler(self._ordinal, self._plan.chip, self._plan.config, interval_ns, _BUFFER_BYTES)
        try:
            sampler.configure()
        except BaseException:
            sampler.close()
            raise
        return sampler

    def close(self) -> None:
        self._sampler.close()

    def run(self) -> None:
        while not self._ending.is_set():
            try:
                if self._notes.is_waited_for:
                    self._follow_start()
                elif self._is_wanted() and self._is_allowed():
                    self._take_window()
                else:
                    self._ending.wait(_POLL_SECONDS)
            except BufferOverflow:  # as when this process was kept from running. It costs that one window
                self._sampler.close()
                self._sampler = self._open(self._sampler.interval_ns)

    def _is_wanted(self) -> bool:
        if notes := self._notes.read():
            self._launches += notes.count(LAUNCH)
            self._is_paused = notes.endswith(PAUSE)
        return not self._is_paused and (self._launches > 0 or self._is_busy)

    def _is_allowed(self) -> bool:
        return self._spent < _ALLOWANCE * (1 + math.log1p((time.monotonic() - self._began) / _ALLOWANCE_SECONDS))

    def _set_interval(self, interval_ns: int) -> None:
        if (interval_ns := max(interval_ns, self._least_ns)) != self._sampler.interval_ns:
            self._sampler.interval_ns = interval_ns
            self._sampler.configure()  # RECONFIGURE

    def _follow_start(self) -> None:
        """Samples without a break for as long as decoding keeps up, so that a short program has all its launches.

        Idle time is dropped undecoded. A burst of launches is decoded while sampling goes on. If the GPU has had more
        work by then, one long window ends this.
        """
        self._set_interval(_FIRST_INTERVAL_NS)
        sampler, until = self._sampler, time.monotonic() + _UNBROKEN_SECONDS
        self._is_wanted()
        self._launches, self._is_busy, self._is_paused, is_native = 0, False, False, False
        sampler.prepare(_GLANCE_SAMPLES)
        sampler.start()
        while time.monotonic() < until:
            is_native |= self._notes.release_waiting()
            if self._ending.wait(_POLL_SECONDS):
                break
            if self._is_wanted():
                if sampler.backlog > _GLANCE_SAMPLES:
                    break
                self._add(sampler.decode())
                sampler.prepare(_GLANCE_SAMPLES)
                if self._is_wanted():
                    break
            if self._is_paused:
                break
            sampler.discard()
        self._is_wanted()
        if self._launches or self._is_busy:
            self._finish_window(_NATIVE_SAMPLES if is_native else _WINDOW_SAMPLES)
        else:
            sampler.halt()
            sampler.discard()

    def _take_window(self) -> None:
        self._is_fine = not self._is_fine
        self._set_interval(self._fine_ns * (1 if self._is_fine else _COARSER))
        self._sampler.start()
        self._finish_window(_WINDOW_SAMPLES)

    def _finish_window(self, most: int) -> None:
        """Lets the sampler run until it has that many samples, or none are wanted, and logs them."""
        sampler = self._sampler
        while (left := most - sampler.backlog) > 0 and not self._is_paused and not self._notes.is_waited_for:
            if self._ending.wait(min(left * sampler.interval_ns / 1e9, _POLL_SECONDS)):
                break
            self._is_wanted()
        sampler.halt()
        sampler.prepare(min(sampler.backlog, _NATIVE_SAMPLES + _GLANCE_SAMPLES))
        self._add(sampler.decode())
        self._launches = 0  # some may never show, having failed or ended before the window began

    def _add(self, samples: Sequence[Sample]) -> None:
        """Logs the samples in which the GPU had work, and learns from them."""
        if not samples:
            return
        columns, (active, dispatches, *_) = self._plan.columns, self._plan.config.metrics
        busy = [number for number, each in enumerate(samples) if each.values[active] > 0]
        launches = round(sum(each.values[dispatches] for each in samples))
        self._launches = max(self._launches - launches, 0)
        self._is_busy = any(each.values[active] > 0 for each in samples[-_MARGIN:])
        self._spent += max(len(busy) / len(samples), _LEAST_COST)
        if not busy:
            return
        if launches > _SAMPLES_A_KERNEL or len(busy) > len(samples) / 2:
            apart_ns = sum(samples[number].end - samples[number].start for number in busy) / (launches + 1)
            fitting = [each for each in _INTERVALS_NS if each * _SAMPLES_A_KERNEL <= apart_ns]
            self._fine_ns = max(fitting, default=_INTERVALS_NS[0])
        near = {number + step for number in busy for step in range(-_MARGIN, _MARGIN + 1)}
        times, amounts = array("q"), array("f")
        for each in (sample for number, sample in enumerate(samples) if number in near):
            times.extend((each.start, each.end))
            pairs = zip(columns, each.values.values(), strict=True)
            amounts.extend(SOURCES[column].amount(value, each.end - each.start) for column, value in pairs)
        self._log.write(Window(self._gpu, self._plan.chip.name, columns, times.tobytes(), amounts.tobytes()))
