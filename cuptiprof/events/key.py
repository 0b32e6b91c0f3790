"""What a launch or a range is known by in another run of the same work."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cuptiprof.names.demangle import demangle

_LONGEST_NAME = 80


class LaunchKey(NamedTuple):
    """With the number 0, it stands for all launches of its kind."""

    symbol: str  # or else `GRAPH`, or a range's path
    shape: tuple[int, ...] = ()  # grid, then block
    device: int | None = None
    scope: str = ""
    number: int = 0  # among those of its kind, from 1

    @property
    def kind(self) -> LaunchKey:
        return self._replace(number=0)

    def inside(self, names: Sequence[str]) -> LaunchKey:
        """Returns the key with those ranges as its scope, less their digits: programs put a step's number in names."""
        return self._replace(scope=re.sub(r"\d+", "N", "/".join(names))) if names else self

    def __str__(self) -> str:
        text = self.symbol
        if self.shape:
            text = f"{demangle(text)[:_LONGEST_NAME]}<<<{self.shape[:3]}, {self.shape[3:]}>>>"
        if self.scope:
            text += f" in {self.scope}"
        if self.device is not None:
            text += f" on GPU {self.device}"
        return f"{text} #{self.number}" if self.number else text


class Numbering:
    """Numbers the launches of each kind as they come."""

    def __init__(self) -> None:
        self.counts: Counter[LaunchKey] = Counter()

    def next(self, kind: LaunchKey) -> LaunchKey:
        self.counts[kind] += 1
        return kind._replace(number=self.counts[kind])
