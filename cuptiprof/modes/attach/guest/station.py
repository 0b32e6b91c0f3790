"""A guest's counters: on the context that the program is using, in this process's turn, and read out now and then."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial

from cuptiprof import limits
from cuptiprof.analysis.findings import RUNS_DIFFER
from cuptiprof.cupti.keyed import KeyedImages
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.cache import DEFAULTS
from cuptiprof.engine.collectors.kernels import KernelCollector, new_collector
from cuptiprof.engine.collectors.ranges import RangeCollector, temporary_images
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.pace import timed_settings
from cuptiprof.engine.restore.guard import Hazard
from cuptiprof.engine.restore.threads import starting_our_threads
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.session import Session
from cuptiprof.engine.waiting import announced
from cuptiprof.errors import Error, InputError
from cuptiprof.events.merge import ORDER
from cuptiprof.gpu.device import current_context, current_ordinal, in_partition
from cuptiprof.metrics.plan import Plan
from cuptiprof.modes.attach.guest.ledger import Ledger
from cuptiprof.modes.attach.guest.voice import OwnFile, Voice
from cuptiprof.modes.steps import Steps
from cuptiprof.recording.nesting import NestedRanges, OpenRange
from cuptiprof.recording.turns import Turn
from cuptiprof.recording.victim import Victim
from cuptiprof.result import Process
from cuptiprof.run.config import RunConfig
from cuptiprof.run.driver_start import import_slow_modules
from cuptiprof.run.mode import ProgramMode, Unit

# Each range is saved as it ends, for as long as that has cost no more than this and that share of the run.
_FREE_SAVING_SECONDS = 1.0
_SAVING_SHARE = 0.05
_PRIMING = "priming"
_WAITING = "Waiting for another process on this GPU to finish its turn at the counters."
NO_TURN = Hazard(
    "another process on this GPU kept the counters. Measure shorter ranges, or give each process its own GPU"
)
_PARTITION = Hazard("they ran in a green context, which CUPTI does not count by itself. Use --nvtx around them")


class Station:
    """Call `take` before each measurement. It needs the guest's lock, as do all the other methods."""

    def __init__(
        self, job: Job[ProgramMode], config: RunConfig, process: Process, voice: Voice, give_way: Callable[[], object]
    ) -> None:
        self._job, self._mode = job, job.mode
        self._process, self._voice, self._give_way = process, voice, give_way
        self.results = ResultBuilder("run", voice)
        self.ledger = Ledger(config, process) if job.mode.rerun and not isinstance(voice, OwnFile) else None
        if self.ledger:
            voice.tell("identity", self.ledger.identity)
        self._is_started = False  # CUPTI has set itself up on this context
        self._program_has_run = False  # so L2 holds its data
        runs_once = not self._mode.counts_launches or self._mode.rerun or self._mode.step
        self.cache = job.cache or DEFAULTS["ranges that run once" if runs_once else "single launches"]
        self.ranges = NestedRanges(self.cache)
        self.victim = Victim(job.mode.victim) if job.mode.victim else None
        self.steps: Steps | None = None  # set it before the first `take`
        self.session: Session | None = None
        self.on_start: Callable[[], object] = lambda: None  # once CUPTI has started what it needs
        self._collector: RangeCollector | None = None  # the newest, whose session may have been closed
        self._turn: Turn | None = None
        self._scope = ExitStack()
        self._last_stage, self._repeats = True, job.repeat
        self._order, self._primings = itertools.count(), itertools.count()
        self._unread = 0  # as was last told
        self._began, self._seconds_saving = time.monotonic(), 0.0

    @property
    def collector(self) -> RangeCollector:
        assert self._collector, "there is one from the first `take`"
        return self._collector

    @property
    def kernels(self) -> KernelCollector:
        assert isinstance(self._collector, KernelCollector), "by kernel, there is one from the first `take`"
        return self._collector

    @property
    def replays_launches(self) -> bool:
        """Whether one run of a launch is too few."""
        if not self._mode.counts_launches or self._mode.rerun or self._mode.step:
            return False
        return len(self.collector.stages) > 1 or self._job.repeat > 1 or self.cache.fills or self._job.source

    @property
    def needs_priming(self) -> bool:
        """Taking the counters empties L2. To find it as the program leaves it, that must precede the program's work."""
        keeps_cache = not self.cache.empties and not self.cache.fills and not self._mode.times_alone
        return keeps_cache and not self.session and not self.ranges.open

    def prime(self) -> None:
        """Counts an empty range on the current context, unless that means waiting for a turn."""
        if not self.take(wait=False):
            self._program_has_run = True
        elif self._mode.counts_launches:
            self.measuring(lambda: self.kernels.prime(self.cache))
            self._program_has_run = True
        else:
            empty = OpenRange((_PRIMING,), GridInfo(_PRIMING), key=f"{_PRIMING} {next(self._primings)}")
            self.enter(empty)
            self.resume()
            self.measuring(lambda: self.ranges.leave(empty, keep=False, pausing=True))
            self.save()

    def take_for_launch(self, context: int) -> Hazard | None:
        if context != current_context() or in_partition():
            return _PARTITION
        return None if self.take() else NO_TURN

    def take(self, *, stay: bool = False, wait: bool = True) -> bool:
        """Moves to the current context, unless told to `stay`. Returns whether this process has the turn there."""
        if self.session and not stay and self.session.context != current_context():
            self.close()
        if not self.session:
            with starting_our_threads():
                self._open()
        assert self._turn
        if self._turn.held or self._mode.times_alone:
            return True
        with starting_our_threads(), announced(_WAITING):
            return self._turn.take() if wait else self._turn.claim()

    def _open(self) -> None:
        if self._mode.rerun and not self.ledger:
            raise InputError("--replay application cannot reach another host. Put `cuptiprof run` inside the launcher.")
        import_slow_modules()  # on this thread: the session would use another, which could wait for the loader
        self.session = session = replace(self._job, device=current_ordinal()).open_session()
        session.gpu.hosted = True
        [plan] = self._job.plan(session.chip)
        self._open_collector(session, plan)
        self.results.process = replace(self._process, device=session.device.ordinal)
        self._turn = Turn(session.device.uuid, self._job.timeout, self._give_way)
        self._is_started = False
        self.add([])  # so that a result with no range in it still says how it was measured

    def _open_collector(self, session: Session, plan: Plan) -> None:
        is_first, ledger = not self._collector, self.ledger
        images = ledger.images if ledger else self._own_images if self._mode.counts_launches else None
        self._collector = new_collector(session, plan, by_kernel=self._mode.counts_launches, images=images)
        if isinstance(self._collector, KernelCollector):
            self._collector.may_need_clock = bool(ledger)
            if not self.replays_launches and (self.steps or not self.cache.empties):  # it cannot be done later
                self._collector.make_room()
            if not ledger and not self.steps:
                self.ranges.take_pass(0, self._collector.images, reruns=False)
        if ledger:
            self._collector.pass_of, self._collector.noise_floor = ledger.pass_of, ledger.noise_floor
            if is_first:
                self._choose_stage(ledger)

    @cached_property
    def _own_images(self) -> KeyedImages:
        """They outlast any one context."""
        return KeyedImages(temporary_images(self._scope))

    def _choose_stage(self, ledger: Ledger) -> None:
        stages = self.collector.stages
        done, place = divmod(ledger.run, len(stages))
        self._last_stage, self._repeats = place + 1 == len(stages), done + 1
        if not place:
            ledger.images.clear()
        self._voice.tell("runs", len(stages) * self._job.repeat)
        self.ranges.take_pass(stages[place], ledger.images, reruns=True)

    def measuring(self, measure: Callable[[], object]) -> None:
        """The first measurement on a context starts CUPTI's threads, and registers its exit handlers."""
        if not self.session:
            return
        with self.session.gpu.current():
            if self._is_started:
                measure()
                return
            with starting_our_threads():
                measure()
        self._is_started = True
        self.on_start()

    def number(self) -> dict[str, int]:
        """For the evidence of a range that begins now."""
        order = next(self._order)
        kept = self.steps.waiting if self.steps else order  # a launch has a range in each step, and one in the result
        limits.require(kept + 1, limits.RANGES, "ranges", "Choose some with -k, --nvtx-include or --launch-count.")
        return {ORDER: order}

    def enter(self, entered: OpenRange) -> None:
        """It is counted from `resume` on, if counting is not under way."""
        if self.ranges.counting:
            self.measuring(lambda: self.ranges.enter(entered))
        else:
            self.ranges.enter(entered)
        if self._mode.unit is not Unit.LAUNCH:
            self._tell_unread()

    def count(self, launch: OpenRange) -> None:
        self.enter(launch)
        self.resume()

    def resume(self) -> None:
        if self.ranges.counting:
            return
        began, takes_counters = time.monotonic(), not self.collector.holds_counters
        self.measuring(lambda: self.ranges.resume(self.collector))
        if not takes_counters:
            self._seconds_saving += time.monotonic() - began
        elif self._program_has_run and not self.cache.empties:
            for each in self.ranges.open:
                each.evidence["cache_lost"] = True
        self._program_has_run = True
        if self._mode.unit is not Unit.LAUNCH:
            self._tell_unread()

    def leave(self, entered: OpenRange, *, keep: bool = True) -> None:
        if not self.ranges.counting or not self.session:
            self.ranges.leave(entered, keep=keep)
            self._tell_unread()
            return
        allowed = _FREE_SAVING_SECONDS + _SAVING_SHARE * (time.monotonic() - self._began)
        saving = not self._mode.rerun and not self.steps and self._seconds_saving <= allowed
        self.measuring(lambda: self.ranges.leave(entered, keep=keep, pausing=saving))
        if saving:
            began = time.monotonic()
            self.save()
            self._seconds_saving += time.monotonic() - began
        else:
            self._tell_unread()
        if saving and self.ranges.open:
            self.resume()

    def _tell_unread(self) -> None:
        if self._collector:
            waiting = self.steps.waiting if self.steps else len(self.ranges.left) + len(self.ranges.open)
            if waiting != self._unread:
                self._voice.tell("unread", waiting)
                self._unread = waiting

    def save(self) -> None:
        """Ends the pass, which takes tens of milliseconds, and adds the ranges that have ended to the result."""
        if not self._collector:
            return
        if self.session and self.ranges.counting:
            with self.session.gpu.current():
                left = self.ranges.pause()
        else:
            left = self.ranges.pause()
        if ledger := self.ledger:
            ledger.pass_of = self._collector.pass_of
            joined = [whole for each in left if (whole := ledger.join(each))]
            self.add(joined if self._last_stage else [])
        elif self.steps:
            self.steps.add(left)
        else:
            self.add(each.whole() for each in left)
        self._tell_unread()

    def add_steps(self) -> None:
        """Once the steps are done, or the program is."""
        steps, self.steps = self.steps, None
        if not steps or not steps.number:
            return
        launches, self._repeats = steps.results()
        self.add(launches)
        if differences := steps.differences():
            self.results.omit(differences[0], differences[0], code=RUNS_DIFFER, kernels=differences[1])
        if not steps.is_complete:
            message = (
                f"The program had {steps.number} of the {steps.needed} steps that these metrics need: one to warm up, "
                "and one for each pass and repeat. Run more steps, or use --replay application."
            )
            self.results.omit(message, message, steps=steps.number, needed=steps.needed)
        self._tell_unread()

    def add(self, measured: Iterable[Measured]) -> None:
        mode = self._mode
        settings = self.collector.settings(
            self.cache,
            self._repeats,
            restored=self.replays_launches,
            per_kernel=mode.unit is Unit.LAUNCH or None,
            nvtx=mode.nvtx or None,
            profiler_ranges=mode.unit is Unit.PROFILER_RANGE or None,
            reruns=mode.rerun or None,
            step=mode.step and mode.step.text,
            by_step=bool(mode.step and mode.counts_launches) or None,
            program=str(mode.command),
            victim=mode.victim and mode.victim.text,
        )
        if victim := self.victim:
            self.results.add(
                (victim.assemble(each, self.collector.plan) for each in measured), self.collector, settings
            )
            return
        self.results.add_measured(measured, self.collector, timed_settings(settings) if mode.traces else settings)

    def give_way(self) -> None:
        """Lets a waiting process have the counters, unless a range is being counted."""
        if self.session and self._turn and self._turn.wanted and not (self.ranges.open and self.ranges.counting):
            self.save()
            with self.session.gpu.current():
                self.collector.release()
            self._turn.give_up()

    def close(self) -> None:
        """Leaves the context. Ranges that are open go on in the next."""
        self.save()
        self._leave_context()

    def abandon(self, error: BaseException) -> None:
        """Gives up what has not been read out. It may raise an error that explains `error` better."""
        try:
            self.ranges.abandon(error)
        finally:
            with suppress(Error):
                self._leave_context()

    def _leave_context(self) -> None:
        session, self.session = self.session, None
        try:
            if session:
                with session.gpu.current():
                    session.close()
        finally:
            if self._turn:
                self._turn.give_up()

    def forget_in_forked_child(self) -> None:
        """Or the turn would last as long as the child."""
        if self._turn:
            self._turn.give_up()

    def finish(self) -> None:
        """Ranges that are still open end here."""
        for each in reversed(self.ranges.open[:]):
            if self.ranges.counting:
                self.measuring(partial(self.ranges.leave, each, pausing=True))
            else:
                self.ranges.leave(each)
        self.save()
        self.add_steps()
        self._leave_context()
        self._scope.close()
        if self.victim and (message := self.victim.complaint()):
            self.results.omit(message, message)
        if ledger := self.ledger:
            for message, keys in ledger.differences():
                self.results.omit(message, message, code=RUNS_DIFFER, run=ledger.run + 1, ranges=keys[:100])
            ledger.save()
