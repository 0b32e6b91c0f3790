"""Work that repeats: each run of a step takes one pass over its kernels, and no launch is replayed."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.assemble import Measured, in_pass_order
from cuptiprof.engine.grids import Run
from cuptiprof.engine.progress import Progress
from cuptiprof.errors import Error, some
from cuptiprof.events.filter import LaunchFilter
from cuptiprof.events.key import LaunchKey, Numbering
from cuptiprof.gpu.arguments import contents, parameter_sizes
from cuptiprof.gpu.occupancy import program_kernel
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.like_steps import StepComparison
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.options import Recording
from cuptiprof.recording.pace import Gaps, Places, tracing_gaps
from cuptiprof.recording.schedules import Schedule
from cuptiprof.result.data import UNLIKE_STEPS
from cuptiprof.result.omissions import RUNS_DIFFER

_TRIES = 3  # a program may compile, tune or capture in its first few steps
_CUT_SHORT = "the program ended before the step that would have counted it"


class _Phase(Enum):
    """What a step is for, where it is not a pass."""

    WARM_UP = auto()  # the first is unlike the rest. It shows whether there are graphs
    PACE = auto()  # at the program's own, with kernels traced and no launch heard
    DONE = auto()


@dataclass
class _Attempt:
    """The launches of one step, with what it and the steps after it have counted of them."""

    first_step: int
    comparison: StepComparison
    launches: dict[LaunchKey, Measured] = field(default_factory=dict)
    places: dict[LaunchKey, LaunchKey] = field(default_factory=dict)  # of each among all launches, picked or not
    runs: dict[LaunchKey, list[Run]] = field(default_factory=dict)  # of the repeat that is under way
    repeats: int = 0

    @property
    def differences(self) -> dict[LaunchKey, str]:
        return self.comparison.differences


class ByStep(Schedule):
    """Gives each step its pass, and takes all passes again if the steps' launches differ.

    A program's own loop may end early, so there the passes come first. Other work runs for as long as it is asked to.
    """

    has_all_passes = False

    def __init__(
        self,
        counters: Counters,
        recording: Recording,
        launch_filter: LaunchFilter,
        hear_launches: Callable[[bool], None],
    ) -> None:
        super().__init__(counters, recording, launch_filter)
        self._hear_launches, self._is_programs_loop = hear_launches, bool(recording.step)
        self._steps = 0  # that have ended
        self._has_work = False  # a launch of this step could be measured
        self.is_listening = self.is_counting = False
        self._attempt: _Attempt | None = None
        self._finished: _Attempt | None = None
        self._gaps: Gaps = {}
        self._parameter_sizes: dict[tuple[int, str], list[int]] = {}  # by a kernel's handle and symbol
        self._tracing = ExitStack()
        self._progress = Progress("steps")
        self._phases = self._all_phases()
        self._phase = next(self._phases)

    @property
    def is_done(self) -> bool:
        return self._phase is _Phase.DONE

    @property
    def unread(self) -> int:
        return len(self._attempt.launches) if self._attempt else 0

    @property
    def settings(self) -> dict[str, Any]:
        attempt = self._finished or self._attempt
        repeat = attempt.repeats if attempt else self.counters.job.repeat
        return {"repeat": repeat, "restored": self.recording.restores, "by_step": True}

    @property
    def _needed(self) -> int:
        """The steps that a warm-up and all the passes take."""
        return 1 + self.counters.job.repeat * len(self.counters.kernels.stages)

    def prepare(self) -> None:
        self.counters.kernels.make_room()
        if not self._is_programs_loop:
            self._hear_launches(False)

    def _all_phases(self) -> Iterator[_Phase | int]:
        yield _Phase.WARM_UP
        if not self._is_programs_loop:
            collector = self.counters.kernels
            collector.images.any_pass_first = collector.automatic and self._accepted.counts.total() > collector.capacity
            yield _Phase.PACE  # first, it also leaves L2 as the work itself would
        tries = _TRIES
        while tries:
            was_automatic = self.counters.kernels.automatic
            attempt = yield from self._one_attempt()
            if self.counters.kernels.automatic == was_automatic:  # else its ranges were of two kinds
                tries = tries - 1 if attempt.differences else 0
        if self._is_programs_loop:
            yield _Phase.PACE
        yield _Phase.DONE

    def _one_attempt(self) -> Generator[int, None, _Attempt]:
        self._attempt = attempt = _Attempt(self._steps + 1, StepComparison(self._steps + 1))
        for _ in range(self.counters.job.repeat):
            self.counters.kernels.images.clear()
            yield from self.counters.kernels.stages
            self._end_repeat(attempt)
        self._finished = attempt
        return attempt

    def begin_step(self) -> None:
        self._has_work, self._places, self._accepted = False, Places(), Numbering()
        self.is_listening, self.is_counting = self._phase is not _Phase.PACE, isinstance(self._phase, int)
        self._hear_launches(self.is_listening)
        self.filter.start_over()
        self.skipped.start_over(withdraw=self._steps < 2)  # the warm-up's launches are not among those measured
        if isinstance(self._phase, int):
            self.counters.ranges.take_pass(self._phase)
        elif self._phase is _Phase.PACE:
            session = self.counters.collector.session
            self.counters.measuring(lambda: self._tracing.enter_context(tracing_gaps(session, self._gaps)))

    def note_launch(self, kind: LaunchKey, *, in_graph: bool) -> None:
        self._place = self._places.next(kind.symbol, kind.shape, in_graph=in_graph)

    def pick(self, kind: LaunchKey, shared_bytes: int = 0) -> LaunchKey | None:
        return kind._replace(device=None) if self.filter.takes(kind, shared_bytes) else None

    def accept(self, key: LaunchKey, scopes: Sequence[str]) -> LaunchKey | None:
        key = self._accepted.next(key.inside(scopes))
        if self._attempt and self._attempt.comparison.is_first_step:
            self._attempt.places[key] = self._place
        elif self._attempt and key not in self._attempt.launches:
            self._has_work = True  # though of another kind
            return None
        return key

    def note_measurable(self) -> None:
        self._has_work = True

    def note_counted(self, key: LaunchKey, launch: LaunchCall) -> None:
        if not self._attempt or not launch.symbol:
            return
        if (kernel := (launch.kernel, launch.symbol)) not in self._parameter_sizes:
            self._parameter_sizes[kernel] = parameter_sizes(program_kernel(*kernel))
        arguments = contents(self._parameter_sizes[kernel], *launch.values)
        self._attempt.comparison.note_arguments(key, arguments, self.counters.kernels.session.device.sm_count)

    def add(self, read_out: Sequence[OpenRange]) -> None:
        for launch in read_out:
            assert self._attempt
            whole = launch.whole()
            first = self._attempt.launches.setdefault(launch.key, replace(whole, runs=[], counts=[]))
            self._attempt.runs.setdefault(launch.key, []).extend(whole.runs)
            if first.grids[0].timed_by_counter != launch.grid.timed_by_counter:
                self._attempt.differences[launch.key.kind] = "ranges of two kinds"

    def end_step(self, *, cut_short: bool) -> None:
        """Goes on to the next phase, unless the step was part of a pass, or one of a loop with nothing to measure."""
        self.counters.read_out()
        self._tracing.close()
        is_void = (cut_short and self.is_counting) or (
            self._is_programs_loop and self.is_listening and not self._has_work
        )
        if self._phase is _Phase.WARM_UP and not self._is_programs_loop:  # while other threads' graphs are heard
            self.counters.prime()
        self.is_listening = self.is_counting = False
        self._hear_launches(self._is_programs_loop)
        if is_void:
            return
        self._steps += 1
        if self._attempt and isinstance(self._phase, int):
            self._attempt.comparison.end_step(self._accepted.counts, self._places.kinds)
        self._phase = next(self._phases)
        self._report_progress()

    def _report_progress(self) -> None:
        job, before_passes = self.counters.job, 1 if self._is_programs_loop else 2
        total = self._needed - 1 + (self._attempt.first_step - 1 if self._attempt else before_passes)
        if job.progress:
            job.progress(self._steps, total)
        if not self.is_done:
            self._progress.total = total
            self._progress.advance("A repeat of 1 takes one sample of each launch." if job.repeat > 1 else "")
        if self._steps == 1:
            self._progress.start_clock()

    def _end_repeat(self, attempt: _Attempt) -> None:
        """Evaluates the passes. Where a kind differs, none of its launches is known to be the same in each."""
        collector = self.counters.kernels
        unlike = {key for key in attempt.launches if key.kind in attempt.differences}
        for key in unlike:
            collector.images.keep_one_pass(key)
            attempt.launches[key].missing = UNLIKE_STEPS
        keys = [key for key in attempt.launches if key not in unlike or not attempt.repeats]
        for key, counts in zip(keys, collector.counts_of(keys), strict=True):
            attempt.launches[key].counts.append(counts)
            attempt.launches[key].runs += attempt.runs.get(key, [])[: 1 if key in unlike else None]
        attempt.runs = {}
        attempt.repeats += 1

    def abandon(self) -> None:
        with suppress(GeneratorExit):
            self._tracing.__exit__(GeneratorExit, GeneratorExit(), None)
        if self._is_programs_loop:  # which cannot be run again
            with suppress(Error):
                self.finish()

    def finish(self) -> None:
        """Logs the launches of the last attempt that was finished, or else as far as the first came."""
        if not (attempt := self._finished or self._attempt):
            return
        log = self.counters.log
        if not attempt.repeats and attempt.launches:
            for launch in attempt.launches.values():
                launch.missing = _CUT_SHORT
            self._end_repeat(attempt)
        for key, launch in attempt.launches.items():
            launch.runs = in_pass_order(launch.runs, len(launch.counts))
            launch.evidence |= self._gaps.get(attempt.places[key], {})
        self.counters.add(list(attempt.launches.values()))
        if attempt.differences:
            examples = [f"{kind}: {words}" for kind, words in attempt.differences.items()]
            message = (
                f"The steps' kernels differ. {some(examples, 3, '; ')}. Passes are never joined from unlike work, so "
                "those launches have only the counters of one pass. Replaying each launch gives it all of them."
            )
            log.omit(message, key=object(), code=RUNS_DIFFER, kernels=list(map(str, attempt.differences)))
        if not self._finished:
            message = (
                f"The program had {self._steps} of the {self._needed} steps that these metrics need: one to warm up, "
                "and one for each pass and repeat. Run more steps, or use --replay application."
            )
            log.omit(message, steps=self._steps, needed=self._needed)
        self._attempt = self._finished = None
