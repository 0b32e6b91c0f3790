"""Sorts launches into the rows of the views by op, module and line, whether they were sampled or counted."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict, TypeVar

from cuptiprof.analysis.summary_row import SummaryRow
from cuptiprof.result.owners import BACKWARD, FORWARD, OPTIMIZER, Owner, Place

NO_STACK = "(no stack was taken)"
NO_FORWARD = "(backward, of a forward pass that was not seen)"
NO_MODULE, NO_LINE = "(outside any module)", "(no Python frame, and no function with a symbol)"
OF_KERNEL = "kernel "  # begins the op of a kernel that no op of PyTorch's launched, whose own name says what it does
Key = TypeVar("Key", bound=Hashable)
Places = tuple[Place | None, Place | None]  # the user's, and the library's


class PlaceKeywords(TypedDict):
    """For a `PlacedRecord`."""

    place: Place | None
    library: Place | None


class Part(NamedTuple):
    """The launches of one kernel that have one owner."""

    owner: Owner | None
    kernel: str
    time_ns: float
    launches: Any  # as the caller knows them


def rows_by(
    by: str, parts: Iterable[Part], row: Callable[[str, list[Any]], SummaryRow], *, full: bool
) -> list[SummaryRow]:
    """`by` is "kernel", "op", "module" or "line". `row` sums some parts' launches up under a name."""
    named: dict[tuple[str, object], list[Part]] = defaultdict(list)
    for part in parts:
        name = row_name(by, part, full=full)
        named[name, by == "line" and _places(part.owner)].append(part)  # two files may have one name
    return [_with_owners(row(name, [each.launches for each in own]), own) for (name, _), own in named.items()]


def row_name(by: str, part: Part, *, full: bool = False) -> str:
    if by == "kernel":
        return part.kernel
    if not (owner := part.owner):
        return NO_STACK
    if by == "op":
        return owner.op or OF_KERNEL + part.kernel
    if owner.stage == BACKWARD and not owner.place:
        return NO_FORWARD
    if by == "module":
        return (owner.module if full else owner.folded) or (OPTIMIZER if owner.stage == OPTIMIZER else NO_MODULE)
    return " > ".join(name_of(place) for place in _places(owner) if place) or NO_LINE


def name_of(place: Place) -> str:
    file = os.path.basename(place.file)
    return f"{file}:{place.line}" if place.line else f"{place.function} ({file})"


def _places(owner: Owner | None) -> Places:
    return (owner.place, owner.library) if owner else (None, None)


def commonest(weighted: Iterable[tuple[Key, float]]) -> Key | None:
    """Returns the one that has the most weight in all."""
    weights: dict[Key, float] = defaultdict(float)
    for key, weight in weighted:
        weights[key] += weight
    return max(weights, key=weights.__getitem__, default=None)


def main_places(weighted: Iterable[tuple[Owner | None, float]]) -> PlaceKeywords:
    """Returns the user's line with the most weight and the library's with most of that, as a row's keywords."""
    known = [(owner, weight) for owner, weight in weighted if owner and owner.place]
    place = commonest((owner.place, weight) for owner, weight in known)
    return {
        "place": place,
        "library": commonest((each.library, weight) for each, weight in known if each.place == place),
    }


def _with_owners(row: SummaryRow, parts: Sequence[Part]) -> SummaryRow:
    if not (owned := [(each.owner, each.time_ns) for each in parts if each.owner]):
        return row
    stages: Counter[str] = Counter()
    for owner, time_ns in owned:
        stages[owner.stage] += round(time_ns)
    return replace(
        row,
        forward_ns=stages[FORWARD],
        backward_ns=stages[BACKWARD],
        op=commonest((owner.op, time_ns) for owner, time_ns in owned),
        nodes=commonest((owner.nodes, time_ns) for owner, time_ns in owned) or (),
        **main_places(owned),
    )
