"""Work as one side of a pair."""

from __future__ import annotations

from dataclasses import replace

from cuptiprof.analysis.contention import ENEMY, SIDES, VICTIM
from cuptiprof.keywords import Keywords
from cuptiprof.workloads.catalog import DEFAULT_ENEMY, DEFAULT_VICTIM
from cuptiprof.workloads.grammar import on_given_stream, split_label
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.spec import PythonSpec, Spec, WorkItem

_DEFAULTS = {VICTIM: DEFAULT_VICTIM, ENEMY: DEFAULT_ENEMY}


def read_pair(given: Keywords, *, placed: bool = True) -> Workloads:
    """If they are `placed`, a plain function gets a stream too."""
    work = {side: default if given[side] is None else given[side] for side, default in _DEFAULTS.items()}
    items = [_labelled(side, on_given_stream(item) if placed else item) for side, item in work.items()]
    return replace(Workloads.read(items, given), sides=SIDES)


def as_side(side: str, spec: Spec) -> Spec:
    text = f"python:{spec.label}" if isinstance(spec, PythonSpec) else split_label(spec.text)[1]
    return replace(spec, label=side, text=text)


def _labelled(side: str, item: WorkItem) -> WorkItem:
    """So that a sweep can name it, as in enemy.size."""
    return f"{side}={split_label(item)[1]}" if isinstance(item, str) else item
