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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from cuptiprof.cupti.callback_filter import now_ns
from cuptiprof.cupti.sampling import BufferOverflow, Decoded, Sampler
from cuptiprof.events.launch_notes import LAUNCH, PAUSE, LaunchNotes
from cuptiprof.events.log import Log, SetUp, Window
from cuptiprof.metrics.sampled import SOURCES, SampledPlan
from cuptiprof.sampler.intervals import USUAL_SAMPLES, Intervals

_BUFFER_BYTES = 256 << 20  # which holds twice the longest window
_POLL_SECONDS = 0.005
_QUIET_SECONDS = 0.4  # with no launch, after which the work is taken to be over
_LOOK_SAMPLES = 16
_MARGIN = 2  # idle samples that are kept on each side of a busy one
# From a process's first work on:
_UNBROKEN_SECONDS = 10.0
_BURST_SAMPLES, _NEARLY_A_BURST, _TAIL_SAMPLES = 1000, 750, 200
_FIRST_LAUNCH_SECONDS, _LAUNCH_SECONDS = 0.02, 0.002  # from a launch's note until its kernel has started
_LONG_WINDOW_SAMPLES = 8000  # in the one that ends this, where the work may be over before the next
# There may be this many windows at once, and as many more each time that the run has grown by a factor of e.
_ALLOWANCE = 40
_ALLOWANCE_SECONDS = 4.0
_LEAST_COST = 0.2  # of a window in which the GPU was mostly idle


class Windows:
    """Samples one GPU whenever its notes ask for that, until `ending` is set. Each window goes to the log."""

    def __init__(
        self,
        ordinal: int,
        gpu: str,
        plan: SampledPlan,
        notes: LaunchNotes,
        log: Log,
        ending: threading.Event,
        first_interval_ns: int,
    ) -> None:
        self._ordinal, self._gpu, self._plan = ordinal, gpu, plan
        self._notes, self._log, self._ending = notes, log, ending
        self._intervals = Intervals()
        self._launches = 0  # that have been noted, and that no sample has shown yet
        self._is_busy = False  # as the last samples ended
        self._launched_at = 0.0  # in seconds
        self._empty_windows = 0  # in a row
        self._paused_at: int | None = None
        self._spent = 0.0  # of the allowance
        self._began = self._last_wanted = time.monotonic()
        self._logger = ThreadPoolExecutor(1)
        self._logging = self._logger.submit(lambda: None)
        self._first_interval_ns = first_interval_ns
        self._holding = ExitStack()
        self._open(first_interval_ns)
        self._sampler.prepare(_BURST_SAMPLES)  # while the program is still starting

    def _open(self, interval_ns: int) -> None:
        """Opens a sampler in place of the last, since one's interval cannot be changed."""
        began_ns = now_ns()
        self._holding.close()
        with ExitStack() as undo:
            self._sampler = Sampler(self._ordinal, self._plan.chip, self._plan.config, interval_ns, _BUFFER_BYTES)
            undo.callback(self._sampler.close)
            self._sampler.configure()
            self._holding = undo.pop_all()
        self._log.write(SetUp(self._gpu, began_ns, now_ns()))

    def _set_interval(self, interval_ns: int) -> None:
        interval_ns = max(interval_ns, self._plan.chip.family.least_sampling_cycles)
        if interval_ns != self._sampler.interval_ns and not self._ending.is_set():
            self._open(interval_ns)

    def close(self) -> None:
        self._holding.close()
        self._logger.shutdown()
        self._logging.result()

    def run(self) -> None:
        while not self._ending.is_set():
            try:
                self._take_next_step()
            except BufferOverflow:  # as when this process was kept from running. It costs that one window
                self._open(self._sampler.interval_ns)

    def _take_next_step(self) -> None:
        self._read_notes()
        is_allowed = self._spent < _ALLOWANCE * (1 + math.log1p((time.monotonic() - self._began) / _ALLOWANCE_SECONDS))
        if self._notes.is_waited_for and is_allowed:
            self._follow_start()
        elif self._notes.is_waited_for:
            self._notes.release_waiting()
        elif self._paused_at or not self._has_work:
            is_quiet = time.monotonic() - self._last_wanted > _QUIET_SECONDS
            if is_quiet and self._paused_at:
                self._set_interval(self._intervals.next_ns)
            elif is_quiet:  # the next work may be of another kind
                self._intervals.start_over()
            self._ending.wait(_POLL_SECONDS)
        elif is_allowed and self._is_worth_a_window():
            self._sampler.start()
            self._finish_window(self._intervals.next_samples)
            self._change_interval()
        else:
            self._launches, self._is_busy = 0, False

    def _is_worth_a_window(self) -> bool:
        """Whether the GPU has work now, so that no window is spent on a gap.

        A window that a launch opens comes too late for work that is over at once, which only chance can catch. So after
        two empty windows, the next is opened in any case.
        """
        has_just_launched = time.monotonic() - self._launched_at < 2 * _POLL_SECONDS
        return self._empty_windows >= 2 or has_just_launched or self._shows_work()

    def _shows_work(self) -> bool:
        """Takes a few samples, which are not logged."""
        sampler = self._sampler
        sampler.start()
        self._ending.wait(_LOOK_SAMPLES * sampler.interval_ns / 1e9)
        sampler.halt()
        few = sampler.discard()
        return any(active > 0 for [active] in few.values(self._plan.config.metrics[:1], range(len(few.spans))))

    def _change_interval(self) -> None:
        """A change leaves the GPU unsampled for long enough to miss a brief loop. So it is made amid work."""
        self._read_notes()
        if self._has_work and not self._paused_at and not self._notes.is_waited_for:
            self._set_interval(self._intervals.next_ns)

    def _read_notes(self) -> None:
        for note, time_ns in self._notes.read():
            if note == LAUNCH:
                self._launches, self._launched_at = self._launches + 1, time_ns / 1e9
            self._paused_at = time_ns if note == PAUSE else None
            self._last_wanted = time.monotonic()

    @property
    def _has_work(self) -> bool:
        return self._launches > 0 or self._is_busy

    def _follow_start(self) -> None:
        """Samples without a break for as long as decoding keeps up, so that a short program has all its launches.

        Idle time is dropped undecoded. A burst of launches is decoded once they have started, while sampling goes on.
        If the GPU has had more work by then, one long window ends this.
        """
        self._set_interval(self._first_interval_ns)
        sampler, until = self._sampler, time.monotonic() + _UNBROKEN_SECONDS
        self._launches, self._is_busy, self._paused_at, may_be_brief = 0, False, None, False
        is_first = True
        sampler.prepare(_BURST_SAMPLES)
        sampler.start()
        sampler.discard()
        while time.monotonic() < until:
            may_be_brief |= self._notes.release_waiting()
            is_ending = self._ending.wait(_POLL_SECONDS)
            self._read_notes()
            if is_ending or (self._has_work and (self._paused_at or sampler.backlog > _BURST_SAMPLES)):
                break
            launching_seconds = _FIRST_LAUNCH_SECONDS if may_be_brief and is_first else _LAUNCH_SECONDS
            if not self._has_work:
                sampler.discard()
            elif time.monotonic() - self._launched_at > launching_seconds or sampler.backlog > _NEARLY_A_BURST:
                self._add(sampler.decode())
                sampler.prepare(_BURST_SAMPLES)
                is_first = False
        if self._has_work and may_be_brief:
            self._finish_window(_LONG_WINDOW_SAMPLES)
        elif self._has_work:  # a script's first launches only fill its arrays, and decoding could hide all of its loop
            self._finish_window(min(sampler.backlog_at(round(self._launched_at * 1e9)), USUAL_SAMPLES), _TAIL_SAMPLES)
        else:
            sampler.halt()
            sampler.discard()

    def _finish_window(self, most: int, spare: int = _BURST_SAMPLES) -> None:
        """Lets the sampler run until it has that many samples, or none are wanted, and logs them.

        Of those that have come besides, it keeps `spare`.
        """
        sampler = self._sampler
        while (left := most - sampler.backlog) > 0 and not self._paused_at:
            is_ending = self._ending.wait(min(left * sampler.interval_ns / 1e9, _POLL_SECONDS))
            self._read_notes()
            if is_ending or self._notes.is_waited_for:
                break
        sampler.halt()
        wanted = sampler.backlog_at(self._paused_at) if self._paused_at else sampler.backlog
        sampler.prepare(min(wanted, most + spare))
        self._launches = 0  # some may never show, having failed or ended before the window began
        self._add(sampler.decode())

    def _add(self, decoded: Decoded) -> None:
        """Learns from the samples, and has those in which the GPU had work logged while the next window is taken."""
        self._logging.result()  # before the next `prepare` takes that window's memory
        if not (spans := decoded.spans):
            return
        active, dispatches = zip(*decoded.values(self._plan.config.metrics[:2], range(len(spans))), strict=True)
        busy = {number: end - start for number, (start, end) in enumerate(spans) if active[number] > 0}
        launches = round(sum(count for count in dispatches if count > 0))  # a sample that lacks a counter has NaN
        self._launches = max(self._launches - launches, 0)
        self._is_busy = any(each > 0 for each in active[-_MARGIN:])
        self._last_wanted = time.monotonic()
        self._spent += max(len(busy) / len(spans), _LEAST_COST)
        self._empty_windows = 0 if busy else self._empty_windows + 1
        self._intervals.learn(spans[-1][1] - spans[0][0], sum(busy.values()), launches)
        if near := {number + step for number in busy for step in range(-_MARGIN, _MARGIN + 1)}:
            self._logging = self._logger.submit(self._write, decoded, sorted(near & set(range(len(spans)))))

    def _write(self, decoded: Decoded, numbers: Sequence[int]) -> None:
        columns, times, amounts = self._plan.columns, array("q"), array("f")
        for number, values in zip(numbers, decoded.values(self._plan.config.metrics, numbers), strict=True):
            start, end = decoded.spans[number]
            times.extend((start, end))
            amounts.extend(
                SOURCES[name].amount(value, end - start) for name, value in zip(columns, values, strict=True)
            )
        self._log.write(Window(self._gpu, self._plan.chip.name, columns, times.tobytes(), amounts.tobytes()))
