"""Where ranges are cut at a program's waits. Passes are joined piece by piece, so all runs must make as many cuts."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

_MOST = 2000  # each costs a millisecond


class Place(NamedTuple):
    """How far a program has come."""

    edges: int  # the beginnings and ends of its ranges
    launches: int


@dataclass
class Cuts:
    """The first run chooses them. A later run that lacks one of those waits makes its cut at the next chance."""

    places: list[Place] = field(default_factory=list)
    have_moved: bool = False  # so the sum of the pieces is right, but not each of them
    _made: int = 0  # in this run
    _are_chosen: bool = False

    def begin_later_run(self) -> None:
        self._made, self._are_chosen = 0, True

    def propose(self, place: Place) -> None:
        if not self._are_chosen and len(self.places) < _MOST:
            self.places.append(place)

    def take_due(self, place: Place, *, at_edge: bool) -> int:
        """Returns how many to make now. None may be left for after an edge."""

        def is_due(each: Place) -> bool:
            return each <= place or (at_edge and each.edges == place.edges)

        due = list(takewhile(is_due, self.places[self._made :]))
        self._made += len(due)
        self.have_moved |= any(each != place for each in due)
        return len(due)
