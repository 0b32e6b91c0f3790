"""The ways in which a victim and an enemy are run. Adding an experiment is adding a row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cuptiprof.analysis.contention import AFTER, ENEMY, SIDES, TOGETHER, VICTIM


class Tag(NamedTuple):
    """Whose reads get an eviction class, and how: by rewriting its PTX, or by an access-policy window."""

    side: str
    how: Literal["rewrite", "window", "evict-first"]
    part: int = 0  # of data that needs several windows


@dataclass(frozen=True)
class Scenario:
    """Who runs in one range, who runs before it, and whose reads are marked."""

    name: str  # of the range
    sides: tuple[str, ...]  # that run inside it, at once
    victim_held: bool = False  # until it is all queued, and then timed by CUDA events, any wait for SMs included
    extended: bool = False  # the enemy does the fixed work that outlasts the victim, not one launch as written
    enemy_first: bool = False  # it runs for the gap, unmeasured, once the cache has been set up
    tag: Tag | None = None
    clocked: bool = False  # the SMs' clock is taken over the victim's run

    def tag_on(self, side: str) -> Tag | None:
        return self.tag if self.tag and self.tag.side == side else None


VICTIM_ALONE = Scenario(VICTIM, (VICTIM,), victim_held=True)
ENEMY_ALONE = Scenario(ENEMY, (ENEMY,), extended=True)
UNTAGGED = Scenario(TOGETHER, SIDES, victim_held=True, extended=True)
VICTIM_AS_WRITTEN = Scenario(VICTIM, (VICTIM,))
ENEMY_AS_WRITTEN = Scenario(ENEMY, (ENEMY,))
VICTIM_AFTER = Scenario(AFTER, (VICTIM,), enemy_first=True)
ENEMY_AGAIN = Scenario(ENEMY, (ENEMY,), enemy_first=True)
CLOCKED_ALONE = replace(VICTIM_ALONE, clocked=True)
CLOCKED_TOGETHER = replace(UNTAGGED, clocked=True)
ENEMY_EVICTED_FIRST = replace(UNTAGGED, tag=Tag(ENEMY, "evict-first"))

# Each gives a result's three ranges.
SIDE_BY_SIDE = (VICTIM_ALONE, ENEMY_ALONE, UNTAGGED)
IN_TURN = (VICTIM_AS_WRITTEN, ENEMY_AS_WRITTEN, VICTIM_AFTER)

# Each method of attribution but `difference`, which needs none.
TAGS = {
    "tag": Tag(ENEMY, "rewrite"),
    "window": Tag(ENEMY, "window"),
    "victim-tag": Tag(VICTIM, "rewrite"),
    "victim-window": Tag(VICTIM, "window"),
}


def tagged(tag: Tag) -> tuple[Scenario, Scenario]:
    """The tagged side alone, which shows what the tag covers, and both together."""
    return replace(VICTIM_ALONE if tag.side == VICTIM else ENEMY_ALONE, tag=tag), replace(UNTAGGED, tag=tag)
