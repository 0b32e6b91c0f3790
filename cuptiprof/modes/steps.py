"""Work that repeats: each run of a step takes one pass over its kernels, and nothing is replayed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import groupby

from cuptiprof.cupti import activity
from cuptiprof.engine.assemble import Measured, in_pass_order
from cuptiprof.engine.grids import Run
from cuptiprof.engine.pace import Paced, at_own_pace
from cuptiprof.errors import some
from cuptiprof.modes.counters import Counters
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.recording.single_launch import kind_of
from cuptiprof.result import GRAPH

_UNLIKE = "the steps' kernels differ, so this launch has only the counters of one pass"
_CUT_SHORT = "the program ended before the step that would have counted it"


class Phase(Enum):
    """What a step is for, where it is not a pass."""

    WARM_UP = auto()  # the first is unlike the rest. It shows whether there are graphs
    PACE = auto()  # at the program's own, with kernels traced and no launch heard
    DONE = auto()


class Names:
    """Gives a launch the key that it has in every step: its kind, and its place among those."""

    def __init__(self) -> None:
        self.seen: Counter[str] = Counter()

    def next(self, kind: str) -> str:
        self.seen[kind] += 1
        return f"{kind} #{self.seen[kind]}"

    @staticmethod
    def kind(key: str) -> str:
        return key.rpartition(" #")[0]


@dataclass
class _Attempt:
    """The launches of one step, with what it and the steps after it have counted of them."""

    first_step: int
    launches: dict[str, Measured] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # of each among all launches, picked or not
    kinds: Counter[str] | None = None  # how many of each the first step had, once it has ended
    differences: dict[str, str] = field(default_factory=dict)  # by kind, in words
    runs: dict[str, list[Run]] = field(default_factory=dict)  # of the repeat that is under way
    repeats: int = 0


class Steps:
    """Call `begin` and `end` around each step until `done`. Launches that `take` takes must reach `add` by its end."""

    def __init__(self, counters: Counters, hear_launches: Callable[[bool], None], *, repeat: int, tries: int) -> None:
        """With several `tries`, the work is a program's own loop: it may need longer to settle, and may end early."""
        self._counters, self._hear_launches = counters, hear_launches
        self._repeat, self._tries = repeat, tries
        self.number = 0  # of the steps that have ended
        self.inside = False
        self.has_work = False  # set it when a launch of this step can be measured
        self._attempt: _Attempt | None = None
        self._finished: _Attempt | None = None
        self._pace: list[Paced] = []
        self._tracing = ExitStack()
        self._schedule = self._phases()
        self._phase = next(self._schedule)

    @property
    def done(self) -> bool:
        return self._phase is Phase.DONE

    @property
    def is_counted(self) -> bool:
        return self.inside and isinstance(self._phase, int)

    @property
    def is_heard(self) -> bool:
        return self.inside and self._phase is not Phase.PACE

    @property
    def needed(self) -> int:
        """Steps, for all the passes."""
        return 1 + self._repeat * len(self._counters.kernels.stages)

    @property
    def last_pass(self) -> int:
        """The number of the step that will take it, unless the steps differ again."""
        return self.needed - 2 + (self._attempt.first_step if self._attempt else 2)

    def _phases(self) -> Iterator[Phase | int]:
        yield Phase.WARM_UP
        tries = self._tries
        may_end_early = tries > 1
        if not may_end_early:
            collector = self._counters.kernels
            collector.images.any_pass_first = collector.automatic and self._picked.seen.total() > collector.capacity
            yield Phase.PACE  # first, it also leaves L2 as the work itself would
        while tries:
            was_automatic = self._counters.kernels.automatic
            attempt = yield from self._one_attempt()
            if self._counters.kernels.automatic == was_automatic:  # else its ranges were of two kinds
                tries = tries - 1 if attempt.differences else 0
        if may_end_early:
            yield Phase.PACE
        yield Phase.DONE

    def _one_attempt(self) -> Generator[int, None, _Attempt]:
        self._attempt = attempt = _Attempt(self.number + 1)
        for _ in range(self._repeat):
            self._counters.kernels.images.clear()
            yield from self._counters.kernels.stages
            self._end_repeat(attempt)
        self._finished = attempt
        return attempt

    def begin(self) -> None:
        self.inside, self.has_work = True, False
        self._heard, self._picked = Names(), Names()
        if isinstance(self._phase, int):
            self._counters.ranges.take_pass(self._phase, self._counters.kernels.images, reruns=True)
        elif self._phase is Phase.PACE:
            self._counters.measuring(self._begin_pace)

    def place(self, kind: str, graph_place: str = "") -> str:
        """Call it for every launch of a step that `is_heard`. A graph's kernels are numbered within it."""
        return self._heard.next(graph_place + kind)

    def take(self, kind: str, around: Sequence[str], place: str) -> str | None:
        """For one that the filters have picked. Returns its key, unless the first step had no such launch."""
        if around:
            kind += " in " + re.sub(r"\d+", "N", "/".join(around))  # programs put the step's number in names
        key = self._picked.next(kind)
        if self._attempt and self._attempt.kinds is None:
            self._attempt.places[key] = place
        elif self._attempt and key not in self._attempt.launches:
            self.has_work = True  # though of another kind
            return None
        return key

    def add(self, launches: Iterable[OpenRange]) -> None:
        for launch in launches:
            assert self._attempt
            whole = launch.whole()
            first = self._attempt.launches.setdefault(launch.key, replace(whole, runs=[], counts=[]))
            self._attempt.runs.setdefault(launch.key, []).extend(whole.runs)
            if first.grids[0].timed_by_counter != launch.grid.timed_by_counter:
                self._attempt.differences[Names.kind(launch.key)] = "ranges of two kinds"

    def end(self, *, cut_short: bool = False) -> None:
        """A program's step with nothing to measure, as when it only captured a graph, does not count."""
        self._counters.save()
        is_part_of_a_pass = cut_short and self.is_counted
        self.inside = False
        if self._phase is Phase.PACE:
            self._tracing.close()
        elif is_part_of_a_pass or (not self.has_work and self._tries > 1):
            return
        self.number += 1
        if self._attempt and isinstance(self._phase, int):
            self._compare(self._attempt)
        self._phase = next(self._schedule)

    def abandon(self) -> None:
        """After a failure, when the GPU must not be waited for."""
        self.inside = False
        with suppress(GeneratorExit):
            self._tracing.__exit__(GeneratorExit, GeneratorExit(), None)

    def _compare(self, attempt: _Attempt) -> None:
        picked = self._picked.seen
        attempt.kinds = first = picked if attempt.kinds is None else attempt.kinds
        for kind in (kind for kind in first | picked if first[kind] != picked[kind]):
            words = f"{first[kind]} in step {attempt.first_step} and {picked[kind]} in step {self.number}"
            attempt.differences.setdefault(kind, words)

    def _end_repeat(self, attempt: _Attempt) -> None:
        """Where a kind's number differs, none of its launches is known to be the same as in the first step."""
        collector = self._counters.kernels
        unlike = {key for key in attempt.launches if Names.kind(key) in attempt.differences}
        for key in unlike:
            collector.images.keep_one_pass(key)
            attempt.launches[key].missing = _UNLIKE
        keys = [key for key in attempt.launches if key not in unlike or not attempt.repeats]
        for key, counts in zip(keys, collector.counts_of(keys), strict=True):
            attempt.launches[key].counts.append(counts)
            attempt.launches[key].runs += attempt.runs.get(key, [])[: 1 if key in unlike else None]
        attempt.runs = {}
        attempt.repeats += 1

    def _begin_pace(self) -> None:
        if not activity.obstacle():
            self._tracing.enter_context(at_own_pace(self._counters.kernels.session, self._pace))
            self._hear_launches(False)
            self._tracing.callback(self._hear_launches, True)

    def results(self) -> tuple[list[Measured], int]:
        """The launches and their repeats, of the last attempt that was finished, or else as far as the first came."""
        attempt = self._finished or self._attempt
        if not attempt:
            return [], 0
        if not attempt.repeats and attempt.launches:
            for launch in attempt.launches.values():
                launch.missing = _CUT_SHORT
            self._end_repeat(attempt)
        gaps = _gaps(self._pace)
        launches = [
            replace(
                each,
                runs=in_pass_order(each.runs, len(each.counts)),
                evidence=each.evidence | gaps.get(attempt.places[key], {}),
            )
            for key, each in attempt.launches.items()
        ]
        return launches, attempt.repeats

    @property
    def waiting(self) -> int:
        """Launches that have been counted, and are not yet in a result."""
        return len(self._attempt.launches) if self._attempt else 0

    @property
    def is_complete(self) -> bool:
        return self._finished is not None

    def differences(self) -> tuple[str, list[str]] | None:
        """A message, and the kinds of launch that it is about."""
        if not (attempt := self._finished or self._attempt) or not attempt.differences:
            return None
        examples = [f"{_clipped(kind)}: {words}" for kind, words in attempt.differences.items()]
        message = (
            f"The steps' kernels differ. {some(examples, 3, '; ')}. Passes are never joined from unlike work, so those "
            "launches have only the counters of one pass."
        )
        return message, list(attempt.differences)


def _gaps(pace: Iterable[Paced]) -> dict[str, dict[str, int]]:
    """Each launch's evidence, by its `Steps.place`. A graph has that of all its kernels."""
    names, found = Names(), {}
    for _, group in groupby(pace, lambda each: each.record.order):
        kernels, graph_place = list(group), ""
        if kernels[0].record.stream is None:
            graph_place = names.next(GRAPH)
            found[graph_place] = {name: sum(each.evidence[name] for each in kernels) for name in kernels[0].evidence}
        for each in kernels:
            found[names.next(graph_place + kind_of(each.record.name, each.record.shape))] = each.evidence
    return found


def _clipped(kind: str) -> str:
    name, brackets, shape = kind.rpartition("<<<")
    return name[:80] + brackets + shape
