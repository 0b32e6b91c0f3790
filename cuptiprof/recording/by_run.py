"""Application replay: each run of a command takes one pass, and a process leaves its next run what it has so far."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cuptiprof.analysis.tagged_kernels import with_earlier_parts
from cuptiprof.cupti.keyed import KeyedImages, Slot
from cuptiprof.engine.assemble import Counts, Measured, in_pass_order
from cuptiprof.engine.grids import Run
from cuptiprof.errors import InputError, some
from cuptiprof.events.filter import LaunchFilter
from cuptiprof.events.key import LaunchKey
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.cuts import Cuts
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.options import Recording
from cuptiprof.recording.schedules import Schedule
from cuptiprof.result.omissions import RUNS_DIFFER


@dataclass
class _Entry:
    """One range, over the runs so far."""

    cuts: str  # tells how it was cut into pieces
    runs: list[Run] = field(default_factory=list)  # of each run that was timed
    counts: list[Counts] = field(default_factory=list)  # of each repeat
    pieces: list[Counts] = field(default_factory=list)  # over the parts of the victim's data so far, in this repeat


@dataclass
class _State:
    """What a process keeps from one run to the next."""

    picked: set[LaunchKey] = field(default_factory=set)  # in the first run
    reached_count: bool = False  # in the first run
    extra: set[LaunchKey] = field(default_factory=set)  # that a later run had, and that have been named
    entries: dict[LaunchKey, _Entry] = field(default_factory=dict)
    stages: int = 1
    victims_parts: int = 1  # each of which has all passes, in each repeat
    program_start: int | None = None
    cuts: Cuts = field(default_factory=Cuts)
    pass_of: dict[str, int] = field(default_factory=dict)
    noise_floor: dict[str, float] = field(default_factory=dict)
    ends: list[int] = field(default_factory=list)  # these two are of its `KeyedImages`
    slots: dict[Hashable, list[Slot]] = field(default_factory=dict)


class ByRun(Schedule):
    """Only the first run applies the filters by number. Threads and processes race, so later runs go by its keys."""

    has_all_passes = False
    images: KeyedImages

    def __init__(self, counters: Counters, recording: Recording, launch_filter: LaunchFilter) -> None:
        super().__init__(counters, recording, launch_filter)
        assert recording.rerun
        self._run, self._path = recording.rerun
        self._state = state = pickle.loads(self._path.read_bytes()) if self._path and self._path.exists() else _State()
        if self._path:
            (images := self._path.with_suffix(".images")).touch()
            self.images = KeyedImages(images.open("r+b", buffering=0), state.ends, state.slots)
        self.cuts = state.cuts
        if self._run:
            self.cuts.begin_later_run()
        self._unmet = set(state.picked)
        self._awaited = dict.fromkeys(state.entries)
        self._extra: list[LaunchKey] = []
        self._cut_otherwise: list[LaunchKey] = []
        self._repeats, self._is_last_pass = 0, False  # until the passes are known
        self.victims_part: int = self._run // state.stages % state.victims_parts
        self.is_first_run, self.program_start = not self._run, state.program_start

    @property
    def is_done(self) -> bool:
        return self._state.reached_count and not self._unmet

    @property
    def settings(self) -> dict[str, Any]:
        return {"repeat": self._repeats, "restored": False, "reruns": True}

    def prepare(self) -> None:
        if not self._path:
            raise InputError("--replay application cannot reach another host. Put `cuptiprof run` inside the launcher.")
        counters, collector = self.counters, self.counters.collector
        collector.pass_of, collector.noise_floor = self._state.pass_of, self._state.noise_floor
        if counters.job.counts_launches:
            counters.kernels.may_need_clock = True
            if not counters.cache.empties:  # later, this would empty L2
                counters.kernels.make_room()
        if self._repeats:  # the pass was chosen in an earlier context
            return
        self._state.stages = len(collector.stages)
        done, place = divmod(self._run, len(collector.stages))
        self._repeats, self._is_last_pass = done // self._state.victims_parts + 1, place + 1 == len(collector.stages)
        if not place:
            self.images.clear()
        self._ask_for_runs()
        counters.ranges.take_pass(collector.stages[place])

    def _ask_for_runs(self) -> None:
        self.counters.log.update(runs=self._state.stages * self._state.victims_parts * self.counters.job.repeat)

    def note_victim(self, parts: int, program_start: int | None) -> None:
        if self._repeats and self.is_first_run:
            self._state.victims_parts, self._state.program_start = max(parts, 1), program_start
            self._ask_for_runs()

    @property
    def _is_last_part(self) -> bool:
        return self.victims_part + 1 == self._state.victims_parts

    def pick(self, kind: LaunchKey, shared_bytes: int = 0) -> LaunchKey | None:
        key, state = self._numbering.next(kind), self._state
        if self._run:
            self._unmet.discard(key)
            return key if key in state.picked or not self.filter.rules.goes_by_number else None
        if self.filter.takes(kind, shared_bytes):
            state.picked.add(key)
        state.reached_count = self.filter.exhausted
        return key if key in state.picked else None

    def accept(self, key: LaunchKey, scopes: Sequence[str]) -> LaunchKey | None:
        if key not in self._state.picked and key not in self._state.extra:
            self._extra.append(key)
        return key if not self._run or key in self._state.entries else None

    def add(self, read_out: Sequence[OpenRange]) -> None:
        self._state.pass_of = self.counters.collector.pass_of
        joined = [whole for each in read_out if (whole := self._with_earlier_runs(each))]
        self.counters.add(joined if self._is_last_pass and self._is_last_part else [])

    def _with_earlier_runs(self, ended: OpenRange) -> Measured | None:
        """Returns the range over all runs so far, or None if its passes do not go together."""
        entry = self._state.entries.setdefault(ended.key, _Entry(ended.cuts))
        self._awaited.pop(ended.key, None)
        if entry.cuts != ended.cuts:
            self._cut_otherwise.append(ended.key)
            del self._state.entries[ended.key]
            ended.pieces.clear()  # so that no part of it is logged either
            return None
        if self._state.victims_parts > 1 and self._is_last_pass:
            self._add_earlier_parts(ended, entry)
        whole = ended.whole()
        entry.runs += [] if self.victims_part else whole.runs
        entry.counts += whole.counts
        return replace(whole, runs=in_pass_order(entry.runs, len(entry.counts)), counts=list(entry.counts))

    def _add_earlier_parts(self, ended: OpenRange, entry: _Entry) -> None:
        """Its pieces are copied, since the ranges around it have them too."""
        own = [piece.counts[0] for piece in ended.pieces]
        entry.pieces = list(map(with_earlier_parts, own, entry.pieces)) if self.victims_part else own
        sums = zip(ended.pieces, entry.pieces, strict=True)
        ended.pieces = [replace(piece, counts=[counts] if self._is_last_part else []) for piece, counts in sums]

    def finish(self) -> None:
        run = self._run + 1
        for keys, words in (
            (self._awaited, f"Run {run} lacked what run 1 had"),
            (self._extra, f"Run {run} had what run 1 lacked"),
            (self._cut_otherwise, f"In run {run}, these ranges overlapped other ranges than in run 1"),
        ):
            if names := list(map(str, keys)):
                message = f"{words}: {some(names, 3, '; ')}. Passes are never joined from unlike work."
                self.counters.log.omit(message, code=RUNS_DIFFER, run=run, ranges=names[:100])
        self._state.extra.update(self._extra)
        for key in self._awaited:
            del self._state.entries[key]
        if self.recording.whole_program and self._state.program_start is None:  # it has left the counters to another
            self._state.entries.clear()
        if self._path:
            self.images.file.close()
            self._path.write_bytes(pickle.dumps(self._state))
