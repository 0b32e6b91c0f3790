"""What a result's ranges decide together: their numbers, and its settings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from cuptiprof.result.data import Range
from cuptiprof.result.settings import RangeSettings


def numbered(ranges: Iterable[Range], occurrences: Counter[object]) -> list[Range]:
    found = []
    for each in ranges:
        path, _, point = each.key
        number = occurrences[path, point, each.rank]
        found.append(each if each.occurrence == number else replace(each, occurrence=number))
        occurrences[path, point, each.rank] += 1
    return found


def summary(used: Sequence[RangeSettings]) -> dict[str, Any]:
    """One set of settings for a whole result: the last value of each, but the most repeats."""
    distinct = {id(settings): settings for settings in used}.values()
    whole: dict[str, Any] = {}
    for settings in distinct:
        whole |= settings.as_dict()
    whole.setdefault("timing", None)  # nothing was timed
    if repeats := [settings.repeat for settings in distinct if settings.repeat]:
        whole["repeat"] = max(repeats)
    if len({settings.cache for settings in distinct}) > 1:
        whole["cache"] = "mixed"
    return whole
