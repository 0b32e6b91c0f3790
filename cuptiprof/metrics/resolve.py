"""Turns metric names as given into names that a chip knows."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field

from cuptiprof.counters.host import Chip
from cuptiprof.errors import InputError, shown
from cuptiprof.formulas import PORTABLE, Formula


@dataclass(frozen=True)
class Resolved:
    """`names` are in the order given, each once: the chip's own, portable ones, or keys of `formulas`."""

    names: tuple[str, ...] = ()
    formulas: dict[str, Formula] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # each mending, translation and omission, for stderr


def resolve(chip: Chip, metrics: Sequence[str], sections: Sequence[str] = ()) -> Resolved:
    names = tuple(dict.fromkeys(name.strip() for text in metrics for name in text.split(",") if name.strip()))
    problems = [
        f"{shown(name)} is not a metric of {chip.name}. Nearest: "
        + ", ".join(difflib.get_close_matches(name, [*PORTABLE, *chip.base_metrics], 3, 0))
        for name in names
        if name not in PORTABLE and name not in chip
    ]
    if problems:
        raise InputError("\n".join([*problems, "`cuptiprof metrics PATTERN` searches the names."]))
    return Resolved(names)
