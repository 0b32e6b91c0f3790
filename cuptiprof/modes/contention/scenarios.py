"""The ways in which a victim and an enemy are run. Adding an experiment is adding a row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from cuptiprof.analysis.contention import AFTER, ENEMY, SIDES, TOGETHER, VICTIM


@dataclass(frozen=True)
class Scenario:
    """Who runs in one range, who runs before it, and how the enemy's reads are marked."""

    name: str  # of the range
    sides: tuple[str, ...]  # that run inside it, at once
    victim_held: bool = False  # until it is all queued, and then timed by CUDA events, any wait for SMs included
    extended: bool = False  # the enemy does the fixed work that outlasts the victim, not one launch as written
    enemy_first: bool = False  # it runs for the gap, unmeasured, once the cache has been set up
    tag: Literal["tag", "window"] | None = None


VICTIM_ALONE = Scenario(VICTIM, (VICTIM,), victim_held=True)
ENEMY_ALONE = Scenario(ENEMY, (ENEMY,), extended=True)
UNTAGGED = Scenario(TOGETHER, SIDES, victim_held=True, extended=True)
TAGGED = Scenario(TOGETHER, SIDES, victim_held=True, extended=True, tag="tag")
WINDOWED = Scenario(TOGETHER, SIDES, victim_held=True, extended=True, tag="window")
VICTIM_AS_WRITTEN = Scenario(VICTIM, (VICTIM,))
ENEMY_AS_WRITTEN = Scenario(ENEMY, (ENEMY,))
VICTIM_AFTER = Scenario(AFTER, (VICTIM,), enemy_first=True)

# Each gives a result's three ranges.
SIDE_BY_SIDE = (VICTIM_ALONE, ENEMY_ALONE, UNTAGGED)
IN_TURN = (VICTIM_AS_WRITTEN, ENEMY_AS_WRITTEN, VICTIM_AFTER)

# The scenario that each method of attribution reads its split from.
SPLIT_FROM = {"tag": TAGGED, "window": WINDOWED, "difference": UNTAGGED}
