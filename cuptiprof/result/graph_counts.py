"""CUPTI patches no kernel of a graph that it counts whole, and gives 0 for what the patches would have counted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cuptiprof.formulas import PORTABLE, is_instrumented
from cuptiprof.result.data import GRAPH, Range, Value

_REASON = "it is counted by patching kernels, which CUPTI does not do in a graph that is measured whole"


def without_false_zeros(each: Range) -> Range:
    """Returns the range with those values null."""
    if each.name != GRAPH:
        return each
    return replace(each, metrics=_mended(each.metrics), counts=_mended(each.counts))


def _mended(values: Mapping[str, Value]) -> dict[str, Value]:
    return {
        name: replace(value, samples=(None,) * len(value.samples), reason=_REASON) if _is_false(name, value) else value
        for name, value in values.items()
    }


def _is_false(name: str, value: Value) -> bool:
    counters = PORTABLE[name].counters if name in PORTABLE else (name,)
    return set(value.values) == {0} and any(map(is_instrumented, counters))
