"""By range: the program's own ranges, or its stretches from cudaProfilerStart to Stop, with concurrency kept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuptiprof import limits
from cuptiprof.analysis.tagged_kernels import PROGRAM
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.calls import DriverCall, LaunchCall
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.restore.guard import Hazard
from cuptiprof.events.key import LaunchKey
from cuptiprof.names.demangle import plain_name
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.cuts import Place
from cuptiprof.recording.method import Method
from cuptiprof.recording.nesting import OpenRange, can_be_added_up
from cuptiprof.recording.options import Unit
from cuptiprof.recording.schedules import Schedule
from cuptiprof.recording.scopes import Scope, Scopes
from cuptiprof.recording.single_launch import CAPTURE
from cuptiprof.recording.turns import NO_TURN
from cuptiprof.recording.victim import Victim
from cuptiprof.recording.victim_choice import VictimChoice
from cuptiprof.recording.victim_parts import VictimParts
from cuptiprof.recording.waits import Waits
from cuptiprof.result import GRAPH

_PROFILER_RANGE = "profiler range"
_MOST_NAMED = 100
_BEGAN_LATE = "Another process had the counters at first, so the totals of `program` begin with launch {:,}."
_KEPT_BY_VICTIM = Hazard("another process on this GPU launched the victim first. Choose one with --process")


class RangeCounter(Method):
    """Counts each range that is picked. One that begins before there is a context is counted from the first work."""

    def __init__(
        self, counters: Counters, scopes: Scopes, subscriber: Subscriber | None, hold_other_threads: Callable[[], None]
    ) -> None:
        super().__init__(counters, scopes)
        self._subscriber, self._hold_other_threads = subscriber, hold_other_threads
        self._victim: Victim | None = None

    def start(self, schedule: Schedule) -> None:
        super().start(schedule)
        self._threads: dict[OpenRange, int] = {}  # that pushed each open one
        self._ended_in_capture: list[OpenRange] = []
        self._profiler_range: OpenRange | None = None
        self._program_start: int | None = None  # the launches before its range, while that is open
        self._lacks_turn = self._recording.whole_program and not schedule.is_first_run and schedule.program_start != 0
        pattern, stream = self._recording.victim, self._recording.victim_stream
        self._victim = Victim(VictimChoice(pattern, stream), VictimParts(schedule.victims_part)) if pattern else None
        self._counters.assemble = self._victim.assemble if self._victim else assemble
        self._program: OpenRange | None = None
        self._waits = Waits() if self._recording.whole_program else None
        self._edges = self._launches = 0  # so far
        self.functions = self._waits.functions if self._waits else frozenset()
        self._counters.parts_of = self._parts_of

    def _parts_of(self, ended: OpenRange) -> list[Measured]:
        if not self._victim or ended is not self._program:
            return []
        return self._victim.by_company(ended, as_one_piece=self._schedule.cuts.have_moved)

    def stop(self) -> None:
        self._make_cuts(at_edge=True)
        if self._victim:
            self._schedule.note_victim(self._victim.parts.most, self._program_start)
            if message := self._victim.choice.complaint():
                self._counters.log.omit(message)

    @property
    def _capturing(self) -> bool:
        """Whether a graph is being captured, which waiting for the GPU would spoil."""
        return bool(self._subscriber and self._subscriber.capturing)

    @property
    def wants_work(self) -> bool:
        ranges = self._counters.ranges
        return super().wants_work or (bool(ranges.open) and not ranges.counting)

    def before_work(self) -> None:
        if self._counters.needs_priming:
            super().before_work()
        else:
            self._count_if_possible()

    def before_launch(self, launch: LaunchCall) -> bool:
        is_victims = bool(self._victim and self._victim.before(launch))
        if self._recording.whole_program and not self._capturing:
            self._count_program(launch, is_victims=is_victims)
        if self._waits and not launch.during_capture:
            self._waits.on_launch(launch)
            self._launches += 1
        return False

    def _count_program(self, launch: LaunchCall, *, is_victims: bool) -> None:
        """Of the processes on a GPU, the first to launch the victim gets its counters, and keeps them."""
        if self._program_start is None and self._takes_turn(is_victims=is_victims):
            self._lacks_turn, self._program_start = False, self._launches
            self._program = self._begin((PROGRAM,), PROGRAM, {})  # it stays open until the process ends
            if self._launches:
                self._counters.log.omit(_BEGAN_LATE.format(self._launches + 1))
        self._lacks_turn = self._program_start is None
        if is_victims and self._lacks_turn:
            self._schedule.skipped.add_launch(plain_name(launch.symbol or GRAPH), _KEPT_BY_VICTIM)
        elif is_victims:
            self._counters.keep_turn()

    def _takes_turn(self, *, is_victims: bool) -> bool:
        """Processes race, so a later run goes by where the first began. Then no other wants the counters."""
        schedule, counters = self._schedule, self._counters
        if schedule.is_first_run:
            is_due = is_victims or not self._lacks_turn
        else:
            is_due = schedule.program_start is not None and self._launches >= schedule.program_start
        waits = is_victims or not schedule.is_first_run
        return is_due and (counters.acquire(wait=waits) if counters.in_chosen_context() else not self._lacks_turn)

    def on_call(self, call: DriverCall) -> None:
        """Cuts a piece where the victim has run and the program has waited for everything, which changes nothing."""
        assert self._waits and self._victim
        self._waits.on_call(call)
        counters = self._counters
        if not (call.succeeded and self._waits.has_waited_for_all and counters.ranges.counting):
            return
        if self._victim.has_run and can_be_added_up(counters.collector.plan.config.metrics):
            self._schedule.cuts.propose(Place(self._edges, self._launches))
        self._victim.has_run = False
        self._make_cuts(at_edge=False)

    def before_context_ends(self) -> None:
        self._make_cuts(at_edge=False)

    def _make_cuts(self, *, at_edge: bool) -> None:
        """Call it only where the GPU is waited for anyway."""
        counters = self._counters
        if counters.ranges.counting:
            for _ in range(self._schedule.cuts.take_due(Place(self._edges, self._launches), at_edge=at_edge)):
                self._hold_other_threads()
                counters.measuring(counters.ranges.cut)

    def on_any_return(self) -> None:
        if self._victim:
            self._victim.parts.after()

    def on_scope(self, scope: Scope, *, ends: bool) -> None:
        if self._recording.unit is not Unit.SCOPE:
            return
        if ends:
            self._end(scope.measured)
        elif self._subscriber and self._subscriber.capturing_here:  # so nothing runs inside it
            return
        elif not self._capturing:
            self._begin_scope(scope)
        elif self._matches(scope):
            self._schedule.skipped.add_range(str(scope.label), CAPTURE)

    def on_profiler_call(self, *, starting: bool) -> None:
        """Begins or ends a range. A start within a start, or a stop without one, does nothing."""
        if self._recording.unit is not Unit.PROFILER_RANGE:
            return
        if not starting:
            self._end(self._profiler_range)
            self._profiler_range = None
        elif not self._profiler_range and not self._capturing:
            self._filter.offer(_PROFILER_RANGE)
            self._profiler_range = self._begin((_PROFILER_RANGE,), _PROFILER_RANGE, {})

    def catch_up(self) -> None:
        while self._ended_in_capture:
            self._end(self._ended_in_capture.pop(0))
        has_no_victim = self._victim and self._recording.whole_program and not self._victim.has_launches
        if has_no_victim and self._schedule.is_first_run and self._counters.is_turn_wanted:
            self._give_ranges_up()

    def _matches(self, scope: Scope) -> bool:
        rules = self._filter.rules.nvtx
        if not self._filter.offer(str(scope.label)) or (scope.is_a_librarys and not rules.include):
            return False
        return rules.takes_range(scope.label, self._scopes.around(), pushed=scope.pushed)

    def _begin_scope(self, scope: Scope) -> None:
        if not self._matches(scope):
            return
        stack = self._scopes.stack if scope.pushed else [scope]
        path = (*(str(each.label) for each in stack if each.measured), str(scope.label))
        limits.require(len(path), limits.NESTING, "nested ranges", "Flatten them, or choose some with --nvtx-include.")
        evidence = self._scopes.as_evidence() if self._recording.keeps_nvtx else {}
        scope.measured = self._begin(path, "/".join(str(each.label) for each in stack), evidence)
        if scope.measured and scope.pushed:
            self._note_overlaps(scope.measured, scope.thread)

    def _begin(self, path: tuple[str, ...], known_by: str, evidence: dict[str, Any]) -> OpenRange | None:
        counters, schedule = self._counters, self._schedule
        if not (picked := schedule.pick(LaunchKey(known_by))) or not (key := schedule.accept(picked, ())):
            return None
        entered = OpenRange(path, GridInfo(path[-1]), key, evidence, counters.log.next_order())
        if not counters.ranges.open:  # only an outermost range can move the counters to another context
            counters.follow_program()
        self._before_an_edge(staying_open=len(counters.ranges.open))
        counters.enter(entered)
        if not counters.ranges.counting:
            self._count_if_possible()
        return entered if entered in counters.ranges.open else None

    def _end(self, entered: OpenRange | None) -> None:
        if not entered:
            return
        if self._capturing:
            self._ended_in_capture.append(entered)
        elif entered in self._counters.ranges.open:
            self._before_an_edge(staying_open=len(self._counters.ranges.open) - 1)
            self._counters.leave(entered)
        self._threads.pop(entered, None)

    def _count_if_possible(self) -> None:
        """Starts a pass on the context that is being counted, or else on the current one."""
        counters = self._counters
        if not counters.session and not counters.in_chosen_context():
            return
        waits = not (self._recording.whole_program and self._schedule.is_first_run)
        if not self._lacks_turn and counters.acquire(wait=waits):
            counters.resume()
        else:
            self._give_ranges_up()

    def _give_ranges_up(self) -> None:
        """Another process has the counters, or needs them. A whole program then waits for its victim to ask again."""
        counters = self._counters
        for each in reversed(counters.ranges.open[:]):
            counters.leave(each, keep=False)
            if each.path != (PROGRAM,):
                self._schedule.skipped.add_range(each.path[-1], NO_TURN)
        self._program_start, self._lacks_turn = None, self._recording.whole_program

    def _before_an_edge(self, *, staying_open: int) -> None:
        """Holds other threads off, since work that ran between two pieces would be missing from the open ranges."""
        self._make_cuts(at_edge=True)
        self._edges += 1
        if staying_open and self._counters.ranges.counting:
            self._hold_other_threads()

    def _note_overlaps(self, entered: OpenRange, thread: int) -> None:
        for other, its_thread in self._threads.items():
            if its_thread != thread:
                for one, beside in ((entered, other), (other, entered)):
                    names = one.evidence.setdefault("overlapping", [])
                    if beside.path[-1] not in names and len(names) < _MOST_NAMED:
                        names.append(beside.path[-1])
        self._threads[entered] = thread
