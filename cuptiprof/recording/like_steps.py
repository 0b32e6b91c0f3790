"""Compares the launches of the steps that give one measurement its passes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from cuptiprof.events.key import LaunchKey
from cuptiprof.events.problem_size import Difference, difference


class StepComparison:
    """Finds the kinds of launch whose passes may be of different work."""

    def __init__(self, first_step: int) -> None:
        self.differences: dict[LaunchKey, str] = {}  # by kind, in words
        self._first_step = self._step = first_step
        self._kinds: Counter[LaunchKey] | None = None  # how many of each the first step had
        self._shapes: dict[str, set[tuple[int, ...]]] = {}  # that each symbol had in it
        self._arguments: dict[LaunchKey, tuple[int, Sequence[bytes]]] = {}  # of each launch, with their step
        self._suspects: dict[LaunchKey, str] = {}  # which count once some kernel's shape has changed
        self._shapes_vary = False

    @property
    def is_first_step(self) -> bool:
        return self._step == self._first_step

    def note_arguments(self, key: LaunchKey, arguments: Sequence[bytes], sm_count: int) -> None:
        step, first = self._arguments.setdefault(key, (self._step, arguments))
        if found := difference(first, arguments, self._step - step):
            is_persistent = sm_count / 2 < math.prod(key.shape[:3]) <= sm_count
            among = self.differences if found is Difference.IN_AN_INTEGER or is_persistent else self._suspects
            among.setdefault(key.kind, f"other sizes among its arguments in step {self._step} than in step {step}")

    def end_step(self, kinds: Counter[LaunchKey], all_kinds: Iterable[LaunchKey]) -> None:
        """Takes the number of each kind that was measured, and all the kinds that were launched."""
        shapes = defaultdict(set)
        for kind in all_kinds:
            shapes[kind.symbol].add(kind.shape)
        if self._kinds is None:
            self._kinds, self._shapes = kinds, dict(shapes)
        for kind in (kind for kind in self._kinds | kinds if self._kinds[kind] != kinds[kind]):
            words = f"{self._kinds[kind]} in step {self._first_step} and {kinds[kind]} in step {self._step}"
            self.differences.setdefault(kind, words)
        self._shapes_vary |= any(self._shapes.get(symbol, own) != own for symbol, own in shapes.items())
        if self._shapes_vary:
            self.differences |= self._suspects | self.differences  # after those that are certain
        self._step += 1
