"""`regex:` patterns over a chip's metric names."""

from __future__ import annotations

import re
import time

from cuptiprof.cupti.host import Chip
from cuptiprof.errors import InputError, shown
from cuptiprof.expressions import MOST_SECONDS, Expression

PREFIX = "regex:"
# Such as (\w+)*, which takes time exponential in a name's length.
_REPEATED_REPEAT = re.compile(r"\((?:\?:)?(?:\\?.|\[[^\]]{0,99}\])(?:[*+]|\{\d*,\})\??\)[*+{]")


def compile_pattern(text: str) -> Expression:
    expression = re.sub(r"(?<!\\)(\.\*){2,}", ".*", text[len(PREFIX) :])
    if _REPEATED_REPEAT.search(expression):
        raise InputError(f"{shown(text)} repeats a repetition, which can take for ever. Write x+ for (x+)+.")
    return Expression(expression, called=shown(text), ignore_case=True, advice=" It must have no comma or space.")


def first_level(chip: Chip, base: str, start: str = "") -> list[str]:
    """The full names that a name without its last suffix stands for."""
    suffixes = [suffix for suffix in chip.suffixes(base) if suffix.startswith(f"{start}.")]
    depth = min((suffix.count(".") for suffix in suffixes), default=0)
    return [base + suffix for suffix in suffixes if suffix.count(".") == depth]


def matching(chip: Chip, pattern: Expression) -> list[str]:
    """As in ncu, it may match anywhere. Deeper suffixes are taken only where no shorter name matches."""
    found, deadline = [], time.thread_time() + MOST_SECONDS
    for base in chip.base_metrics:
        if time.thread_time() > deadline:
            raise pattern.too_slow()
        if not pattern.may_follow(base):  # which spares a pattern with ^ nearly all of the suffixes
            continue
        if pattern.found_in(base):
            found += first_level(chip, base)
            continue
        names = [name for suffix in chip.suffixes(base) if pattern.found_in(name := base + suffix)]
        found += [name for name in names if name.rpartition(".")[0] not in names]
    return found
