"""What a stand-in must match: the real enemy's traffic, its launches, and the clock beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cuptiprof.analysis.contention import ENEMY, VICTIM, ContentionPoint, grid_named
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.collectors.ranges import Collector
from cuptiprof.experiments.contention.mode import INSTRUCTIONS, TRAFFIC
from cuptiprof.experiments.contention.pair import Setup, run_once
from cuptiprof.experiments.contention.scenarios import (
    CLOCKED_ALONE,
    CLOCKED_TOGETHER,
    ENEMY_AGAIN,
    ENEMY_ALONE,
    ENEMY_AS_WRITTEN,
)
from cuptiprof.formulas import SM_READ_REQUESTS
from cuptiprof.result import Range
from cuptiprof.units import SECTOR_BYTES
from cuptiprof.workloads.stand_ins import Rates

_MOST_REPEATS = 4
_SCATTERED_SECTORS = 2  # in a request, of a line's four: fewer are scattered


@dataclass(frozen=True)
class EnemyProfile:
    """The rates are those that the enemy keeps up beside the victim."""

    rates: Rates  # of what its SMs ask for. DRAM fetches more than a scattered read does
    scatters: bool  # its reads
    kept_bytes: float  # of its data stay in L2 from one launch to the next
    launches: Sequence[Activity]  # of one call, alone
    victims_launches: Sequence[Activity]  # the same
    instructions: float  # of warps, in one call. They are counted only where SMs are shared
    alone_hz: float | None  # the SMs' clock while the victim runs
    contended_hz: float | None
    has_uncounted_writes: bool  # to DRAM, on an integrated chip


def profile_enemy(setup: Setup, collector: Collector, point: ContentionPoint) -> EnemyProfile:
    wanted = [CLOCKED_ALONE, CLOCKED_TOGETHER, ENEMY_ALONE, ENEMY_AS_WRITTEN, ENEMY_AGAIN]
    outcome = run_once(setup.with_job(repeat=min(setup.job.repeat, _MOST_REPEATS)), collector, *wanted)
    alone, first, again = (outcome.ranges[scenario] for scenario in wanted[2:])
    per_second = _pace(point) * 1e9 / (grid_named(alone, ENEMY).duration_ns.median or 1)
    rates = Rates(*(per_second * _bytes(alone, name) for name in TRAFFIC))
    kept_reads = max(_bytes(first, "dram.read_bytes") - _bytes(again, "dram.read_bytes"), 0)
    requests = alone[SM_READ_REQUESTS].median if SM_READ_REQUESTS in alone else None
    if scatters := (alone["l2.read_sectors"].median or 0) < _SCATTERED_SECTORS * (requests or 0):
        fetched_sectors = max(setup.session.fetch_granularity / SECTOR_BYTES, 1)
        rates = replace(rates, dram_read=min(rates.dram_read / fetched_sectors, rates.l2_read))
    near_reads, near_writes, *_ = rates.flows
    # No counter tells how much written data stays, so it is taken to be reused as often as read data.
    kept_writes = min(kept_reads * near_writes / (near_reads or 1), _bytes(again, "l2.write_sectors"))
    return EnemyProfile(
        rates=rates,
        scatters=scatters,
        kept_bytes=kept_reads + kept_writes,
        launches=outcome.samples[ENEMY_AGAIN].measured.runs[-1].records[ENEMY],
        victims_launches=outcome.samples[CLOCKED_ALONE].measured.runs[-1].records[VICTIM],
        instructions=(again[INSTRUCTIONS].median or 0) if INSTRUCTIONS in again else 0,
        alone_hz=outcome.samples[CLOCKED_ALONE].clock_hz,
        contended_hz=outcome.samples[CLOCKED_TOGETHER].clock_hz,
        has_uncounted_writes=alone["dram.write_bytes"].median is None and rates.l2_write > rates.l2_read / 100,
    )


def _bytes(each: Range, metric: str) -> float:
    return (each[metric].median or 0) * (SECTOR_BYTES if each[metric].unit == "sector" else 1)


def _pace(point: ContentionPoint) -> float:
    """The share of its own speed that the enemy has while the victim runs. The time that it loses, it loses then."""
    _, victim = point.victims
    alone, together = (grid_named(each, ENEMY).duration_ns.median or 0 for each in (point.enemy, point.contended))
    if not (busy := victim.duration_ns.median):
        return 0
    return max((victim.overlap or 0) - max(together - alone, 0) / busy, 0)
