"""Applies the filters that go by number, and gives each launch or range the key that it has in every run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from cuptiprof.engine.job import is_within
from cuptiprof.events.shared_counts import SharedCounts
from cuptiprof.modes.attach.choice import Choice
from cuptiprof.modes.attach.guest.ledger import Ledger
from cuptiprof.recording.single_launch import kind_of

_MOST_SEEN = 20


class Picker:
    """Only the first run counts. Threads and processes race, so the later ones take the same work by its key."""

    def __init__(self, choice: Choice, tally: SharedCounts, ledger: Ledger | None) -> None:
        self._choice, self._tally, self._ledger = choice, tally, ledger
        self.started = choice.from_start is not False
        self.exhausted = False  # nothing more will be picked
        self.seen: dict[str, None] = {}
        self._occurrences: Counter[str] = Counter()
        self._to_skip_first = choice.skip_before_match > 0

    def profiler_called(self, *, starting: bool) -> None:
        if self._choice.from_start is not None:
            self.started = starting

    def offered(self, name: str) -> bool:
        """Call it for each launch or range, before its name is looked at. Returns whether to go on."""
        if len(self.seen) < _MOST_SEEN:
            self.seen[name] = None
        if self.started and self._to_skip_first:
            self._to_skip_first = self._tally.add_one("offered") <= self._choice.skip_before_match
        return self.started

    def start_over(self) -> None:
        """For filters that apply within each step."""
        self._tally = SharedCounts()
        self._to_skip_first = self._choice.skip_before_match > 0

    def pick_launch(self, symbol: str | None, shape: Sequence[int], shared_bytes: int, device: int) -> str | None:
        return self.pick(f"{kind_of(symbol, shape)} on GPU {device}", gpu=str(device), shape=f"{shape} {shared_bytes}")

    def pick(self, what: str, *, gpu: str = "", shape: str = "") -> str | None:
        """For one that has passed the filters by name. Returns its key if it is to be measured."""
        self._occurrences[what] += 1
        key = f"{what} #{self._occurrences[what]}"
        ledger = self._ledger
        if ledger and ledger.run:
            picked = ledger.expects(key, all_were_chosen=not self._choice.goes_by_number)
            self.exhausted = ledger.reached_count and not ledger.expects_more
            return key if picked else None
        picked = not self._to_skip_first and self._by_number(what, {"gpu": gpu, "shape": shape})
        if ledger:
            ledger.reached_count = self.exhausted
            if picked:
                ledger.choose(key)
        return key if picked else None

    @property
    def _ends_with_count(self) -> bool:
        return bool(self._choice.count) and self._choice.count_by == "all"

    def _by_number(self, what: str, groups: dict[str, str]) -> bool:
        choice = self._choice
        if choice.invocation and not choice.invocation.found_in(str(self._tally.add_one(what))):
            return False
        if not choice.skip and not choice.count:
            return True
        matched = self._tally.add_one(f"matched {groups.get(choice.count_by, '')}")
        self.exhausted = self._ends_with_count and matched >= choice.skip + (choice.count or 0)
        return is_within(matched, choice.skip, choice.count)
