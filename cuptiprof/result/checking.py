"""Builds a `Result` from a file's JSON data, and says where the data does not fit."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, TypeVar

import msgspec

from cuptiprof.result import keys
from cuptiprof.result.data import Range, Result
from cuptiprof.result.graph_counts import without_false_zeros

Built = TypeVar("Built")
_PLACE = re.compile(r"(?P<problem>.*?)(?: - at `\$(?P<place>.*)`)?", re.DOTALL)
_WRONG_TYPE = re.compile(r"Expected `(?P<wanted>\w+).*?`, got `(?P<found>\w+)`")
_TYPES = {"int": "a number", "float": "a fraction", "str": "text", "bool": "true or false", "array": "a list"}


def as_result(data: dict[str, Any]) -> Result:
    """Raises a `ValueError` whose message can stand inside a sentence."""
    _converted(data, keys.Document)  # only to check the open-ended parts, which keep their unknown keys
    for number, each in enumerate(data["ranges"]):  # in place, or a large file would be in memory twice
        data["ranges"][number] = without_false_zeros(_converted(each, Range, f"ranges[{number}]"))  # 0.2.0 saved them
    result = _converted(data, Result)
    if timeline := result.timeline:
        lengths = {len(timeline.end_ns), *(len(each.samples) for each in timeline.metrics.values() if each.samples)}
        if lengths != {len(timeline.start_ns)}:
            raise ValueError("the timeline's lists differ in length")
    if data.get("events"):
        from cuptiprof.result.batches import Batch, from_batches  # these load numpy
        from cuptiprof.result.events import TracedRanges

        if events := from_batches(_converted(data["events"], list[Batch], "events"), result.shared_settings):
            return replace(result, ranges=TracedRanges(result.ranges, events))
    return replace(result, ranges=tuple(result.ranges))


def _converted(data: Any, kind: type[Built], key: str = "") -> Built:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        found = _PLACE.fullmatch(str(error))
        assert found
        place = (key + (found["place"] or "")).lstrip(".") or "the top level"
        if types := _WRONG_TYPE.fullmatch(found["problem"]):
            wanted, given = (_TYPES.get(name, name).replace("object", "an object") for name in types.groups())
            raise ValueError(f"{place} should be {wanted.replace('fraction', 'number')}, not {given}") from None
        raise ValueError(f"{found['problem']} at {place}") from None
