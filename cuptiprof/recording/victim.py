"""`run --victim`: tags the program's matching launches, and sets them apart in each range."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from cuptiprof.analysis.contention import VICTIM
from cuptiprof.analysis.intervals import Span
from cuptiprof.analysis.tagged_kernels import ALONE, COMPANY, CONTENDED, MIXED, OTHERS, with_own_reads
from cuptiprof.cupti.callbacks import LaunchCall
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.grids import GridInfo, Ready, Run
from cuptiprof.engine.windows import LaunchWindows
from cuptiprof.errors import shown, some
from cuptiprof.expressions import Expression
from cuptiprof.gpu.device import current_ordinal, largest_window
from cuptiprof.metrics.plan import Plan
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.result import Range


class Victim:
    """Gives each matching launch a window. A launch that is captured keeps it, so a graph's kernels are tagged too."""

    def __init__(self, pattern: Expression) -> None:
        self._pattern = pattern
        self._matches: dict[str, bool] = {}  # for each symbol that has been seen
        self._shares: dict[str, float] = {}  # the least of each one's data that a window has held
        self._windows: LaunchWindows | None = None
        self.has_run = False  # perhaps, since the caller last cleared this

    def _is_victim(self, symbol: str) -> bool:
        if symbol not in self._matches:
            self._matches[symbol] = self._pattern.found_in(demangle(symbol))
        return self._matches[symbol]

    def before(self, launch: LaunchCall) -> None:
        is_victim = bool(launch.symbol) and self._is_victim(launch.symbol or "")
        self.has_run |= is_victim or (not launch.symbol and bool(self._shares))  # a graph may have captured it
        if not launch.symbol or not is_victim:
            return
        if not self._windows:
            self._windows = LaunchWindows(largest_window(current_ordinal()))
        self._shares[launch.symbol] = min(self._windows.before(launch), self._shares.get(launch.symbol, 1))

    def after(self) -> None:
        if self._windows:
            self._windows.after()

    def assemble(self, measured: Measured, plan: Plan) -> Range:
        """Returns the range, with a grid for the victim's kernels and one for the others if the victim ran in it."""
        names = {each.name for run in measured.runs for each in run.all_records() if each.shape and each.name}
        own = set(filter(self._is_victim, names))
        if own:
            grids = [GridInfo(VICTIM, ready=Ready.UNKNOWN), GridInfo(OTHERS, ready=Ready.UNKNOWN)]
            measured = replace(measured, grids=grids, runs=[_parted(run, own) for run in measured.runs])
        share = min((self._shares[name] for name in own if name in self._shares), default=None)
        return with_own_reads(assemble(measured, plan), share)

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
            (own if each.shape and each.name and self._is_victim(each.name) else others).append((each.start, each.end))
        (starts, ends), of_others = (numpy.array(spans, numpy.int64).reshape(-1, 2).T for spans in (own, others))
        are_alone = Cover(*of_others).within(starts, ends) <= MOST_BESIDE * (ends - starts)
        found = {ALONE if is_alone else CONTENDED for is_alone in are_alone}
        return MIXED if len(found) > 1 else next(iter(found), None)

    def complaint(self) -> str | None:
        """Returns what to tell the user if kernels ran, and none was the victim."""
        if not self._matches or any(self._matches.values()):
            return None
        names = list(dict.fromkeys(plain_name(symbol)[:60] for symbol in self._matches))
        return f"--victim {shown(self._pattern.text)} matches no kernel that ran. Name one of these: {some(names, 8)}."


def _parted(run: Run, own: set[str]) -> Run:
    records = list(run.all_records())
    victims, others = ([each for each in records if (each.name in own) == wanted] for wanted in (True, False))
    return replace(run, records={VICTIM: victims, OTHERS: others})
