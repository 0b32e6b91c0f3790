"""`run --victim`: tags the program's matching launches, and sets them apart in each range."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property

from cuptiprof.analysis.contention import VICTIM
from cuptiprof.analysis.intervals import Span
from cuptiprof.analysis.tagged_kernels import ALONE, COMPANY, CONTENDED, MIXED, OTHERS, with_own_reads
from cuptiprof.cupti.callbacks import LaunchCall
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.grids import GridInfo, Ready, Run
from cuptiprof.engine.windows import LaunchWindows, windows_at_pointers
from cuptiprof.gpu.arguments import is_whole_allocation
from cuptiprof.gpu.device import current_ordinal, largest_window
from cuptiprof.gpu.memory import AddressSet
from cuptiprof.metrics.plan import Plan
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.victim_choice import VictimChoice
from cuptiprof.result import Range


class Victim:
    """Gives each chosen launch a window. A launch that is captured keeps it, so a graph's kernels are tagged too.

    A window holds only so much, so a launch's data may have several parts. Each is tagged in runs of its own, or if the
    program runs only once, in launches that take turns.
    """

    def __init__(self, choice: VictimChoice, part: int | None) -> None:
        """`part` is the one for this run, or None if there is no other run."""
        self.choice, self._part = choice, part
        self._launches: Counter[str] = Counter()  # of each symbol
        self._parts: dict[str, set[int]] = defaultdict(set)  # the numbers of parts that each one's launches had
        self._shares: dict[str, float] = {}  # the least of each one's data that its parts have held together
        self._windows = LaunchWindows()
        self.has_run = False  # perhaps, since the caller last cleared this

    @property
    def has_launches(self) -> bool:
        return bool(self._launches)

    @property
    def most_parts(self) -> int:
        return max((count for counts in self._parts.values() for count in counts), default=0) or 1

    def before(self, launch: LaunchCall) -> bool:
        """Returns whether it is the victim's, or a graph that may have captured one of those."""
        if not launch.symbol or not self.choice.takes(launch):
            may_have_it = not launch.symbol and self.has_launches
            self.has_run |= may_have_it
            return may_have_it
        shares = self._tag(launch, self._launches[launch.symbol])
        self._launches[launch.symbol] += 1
        self._parts[launch.symbol].add(len(shares))
        self._shares[launch.symbol] = min(sum(shares), self._shares.get(launch.symbol, 1))
        self.has_run = True
        return True

    def _tag(self, launch: LaunchCall, number: int) -> list[float]:
        """Returns the share of its data in each part that gets tagged, in this launch or in others.

        A part that is never read would make turns uneven. So only further runs reach far into an allocation.
        """
        data = self._windows.data_of(launch)
        whole = [] if self._part is None else list(filter(is_whole_allocation, data))
        windows, part = windows_at_pointers(data, self._window_bytes, whole), self._part
        if part is None:
            windows = windows[:1] if launch.during_capture else windows  # every launch of the graph has that one
            part = number % max(len(windows), 1)
        joined, is_tagged = AddressSet(data), self._windows.before(launch, windows, part)
        return [joined.bytes_inside(window) / joined.size for window in windows if is_tagged]

    @cached_property
    def _window_bytes(self) -> int:
        return largest_window(current_ordinal())

    def after(self) -> None:
        self._windows.after()

    def assemble(self, measured: Measured, plan: Plan) -> Range:
        """Returns the range, with a grid for the victim's kernels and one for the others if the victim ran in it."""
        runs = [self._parted(run) for run in measured.runs]
        own = Counter(record.name for run in runs for record in run.records[VICTIM])
        if own:
            grids = [GridInfo(VICTIM, ready=Ready.UNKNOWN), GridInfo(OTHERS, ready=Ready.UNKNOWN)]
            measured = replace(measured, grids=grids, runs=runs)
        share = min((self._shares[name] for name in own if name in self._shares), default=None)
        counts = {count for name in own for count in self._parts.get(name, ())} if self._part is None else set()
        turns = max(counts, default=0) or 1
        if share is not None and (len(counts) > 1 or min(own.values()) < turns):  # so they cannot be scaled up
            share, turns = share / turns, 1
        return with_own_reads(assemble(measured, plan), share, turns)

    def _parted(self, run: Run) -> Run:
        records = list(run.all_records())
        victims, others = ([each for each in records if self.choice.took(each) == wanted] for wanted in (True, False))
        return replace(run, records={VICTIM: victims, OTHERS: others})

    def by_company(self, whole: OpenRange, *, as_one_piece: bool) -> list[Measured]:
        """Returns the sums of its pieces in which every launch of the victim ran alone, none did, and some did."""
        pieces: dict[str | None, list[Measured]] = defaultdict(list)
        counted = [each for each in whole.pieces if each.counts]
        for group in [counted] if as_one_piece else ([each] for each in counted):
            pieces[self._company_in(group)] += group
        parts = (replace(whole, path=(*whole.path, name), order=0, pieces=pieces[name]) for name in COMPANY)
        return [part.whole() for part in parts if part.pieces]

    def _company_in(self, pieces: list[Measured]) -> str | None:
        import numpy  # which the program's start should not wait for

        from cuptiprof.analysis.cover import Cover
        from cuptiprof.result.tables import MOST_BESIDE

        own, others = list[Span](), list[Span]()
        for each in (record for piece in pieces for run in piece.runs for record in run.all_records()):
            (own if self.choice.took(each) else others).append((each.start, each.end))
        (starts, ends), of_others = (numpy.array(spans, numpy.int64).reshape(-1, 2).T for spans in (own, others))
        are_alone = Cover(*of_others).within(starts, ends) <= MOST_BESIDE * (ends - starts)
        found = {ALONE if is_alone else CONTENDED for is_alone in are_alone}
        return MIXED if len(found) > 1 else next(iter(found), None)
