"""`run --victim`: tags the program's matching launches, and sets them apart in each range."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from cuptiprof.analysis.contention import VICTIM
from cuptiprof.analysis.intervals import Span
from cuptiprof.analysis.tagged_kernels import ALONE, COMPANY, CONTENDED, MIXED, OTHERS, with_own_reads
from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.grids import GridInfo, Ready, Run
from cuptiprof.metrics.plan import Plan
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.victim_choice import VictimChoice
from cuptiprof.recording.victim_parts import VictimParts
from cuptiprof.result import Range


class Victim:
    """Gives each chosen launch a window. A launch that is captured keeps it, so a graph's kernels are tagged too."""

    def __init__(self, choice: VictimChoice, parts: VictimParts) -> None:
        self.choice, self.parts = choice, parts
        self.has_launches = False
        self.has_run = False  # perhaps, since the caller last cleared this

    def before(self, launch: LaunchCall) -> bool:
        """Returns whether it is the victim's, or a graph that may have captured one of those."""
        if is_chosen := self.choice.takes(launch):
            self.parts.before(launch)
            self.has_launches = True
        may_be_it = is_chosen or (not launch.symbol and self.has_launches)
        self.has_run |= may_be_it
        return may_be_it

    def assemble(self, measured: Measured, plan: Plan) -> Range:
        """Returns the range, with a grid for the victim's kernels and one for the others if the victim ran in it."""
        runs = [self._parted(run) for run in measured.runs]
        if own := [record for run in runs for record in run.records[VICTIM]]:
            grids = [GridInfo(VICTIM, ready=Ready.UNKNOWN), GridInfo(OTHERS, ready=Ready.UNKNOWN)]
            measured = replace(measured, grids=grids, runs=runs)
        return with_own_reads(assemble(measured, plan), *self.parts.coverage(own))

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
