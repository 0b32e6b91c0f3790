"""Which part of a victim's data each of its launches has under its one window, and what that covers in a range."""

from __future__ import annotations

import math
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.windows import LaunchWindows, windows_at_pointers
from cuptiprof.gpu.arguments import is_whole_allocation
from cuptiprof.gpu.device import current_ordinal, largest_window
from cuptiprof.gpu.memory import AddressSet

_GOLDEN = (math.sqrt(5) - 1) / 2


class Coverage(NamedTuple):
    """Of the memory behind the arguments of a range's launches."""

    share: float | None  # that windows held
    turns: int = 1  # the parts, if each launch had one of them and every part had a turn


class _Turn(NamedTuple):
    """One launch that had one of several parts."""

    correlation: int
    part: int
    shares: tuple[float, ...]  # of all parts


def part_in_turn(number: int, parts: int) -> int:
    """Each round of launches has every part once. Their order shifts so that it follows no period of the program's."""
    return (number + int(number // parts * _GOLDEN % 1 * parts)) % parts


class VictimParts:
    """Each part is tagged in runs of its own, or if the program runs only once, in launches that take turns."""

    def __init__(self, part: int | None) -> None:
        """`part` is the one for this run, or None if there is no other run."""
        self._part, self._windows = part, LaunchWindows()
        self.most = 0  # parts, of any launch
        self._launches: Counter[str] = Counter()  # of each symbol
        self._turns: dict[str, list[_Turn]] = defaultdict(list)
        self._shares: dict[str, float] = {}  # the least that was tagged of a launch that took no turn

    @cached_property
    def _window_bytes(self) -> int:
        return largest_window(current_ordinal())

    def before(self, launch: LaunchCall) -> None:
        """A part that is never read wastes its turns, so only further runs reach far into an allocation.

        A launch that is captured keeps its window in every launch of the graph.
        """
        symbol, data = launch.symbol or "", self._windows.data_of(launch)
        whole = [] if self._part is None else list(filter(is_whole_allocation, data))
        windows = windows_at_pointers(data, self._window_bytes, whole)
        takes_turn = self._part is None and not launch.during_capture and bool(windows)
        part = part_in_turn(self._launches[symbol], len(windows)) if takes_turn else self._part or 0
        joined, is_tagged = AddressSet(data), self._windows.before(launch, windows, part)
        shares = tuple(joined.bytes_inside(window) / joined.size for window in windows if is_tagged)
        self._launches[symbol] += 1
        self.most = max(self.most, len(shares))
        if takes_turn and shares:
            insort(self._turns[symbol], _Turn(launch.correlation, part, shares))
        else:
            self._shares[symbol] = min(sum(shares[:1] if self._part is None else shares), self._shares.get(symbol, 1))

    def after(self) -> None:
        self._windows.after()

    def coverage(self, records: Sequence[Activity]) -> Coverage:
        """Of those launches of the victim's."""
        found = [(each.name, self._turn_of(each)) for each in records]
        turns = [(name, turn) for name, turn in found if turn]
        others = [self._shares[name] for name, turn in found if not turn and name in self._shares]
        counts = {len(turn.shares) for _, turn in turns}
        if len(counts) == 1 and not others and _all_had_turns(turns, count := counts.pop()):
            return Coverage(min(sum(turn.shares) for _, turn in turns), count)
        return Coverage(min([*others, *(turn.shares[turn.part] for _, turn in turns)], default=None))

    def _turn_of(self, record: Activity) -> _Turn | None:
        turns = self._turns.get(record.name, []) if record.stream is not None else []  # a graph's has no stream
        place = bisect_right(turns, record.correlation, key=lambda turn: turn.correlation)
        return turns[place - 1] if place else None


def _all_had_turns(turns: Sequence[tuple[str, _Turn]], parts: int) -> bool:
    """Whether each kernel had each part at least once."""
    had = {(name, turn.part) for name, turn in turns}
    return len(had) == parts * len({name for name, _ in had})
