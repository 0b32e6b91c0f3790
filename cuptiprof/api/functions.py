"""The functions that measure once, and then free the GPU.

Each hands its own arguments, by name, to `Job.read`.
"""

from __future__ import annotations

from collections.abc import Sequence

from cuptiprof import keywords
from cuptiprof.api.keyword_types import Cache, Names, Paths, Progress, Replay, Setup
from cuptiprof.engine.job import Job
from cuptiprof.experiments.contention.measure import measure_contention
from cuptiprof.experiments.contention.mode import ContentionMode
from cuptiprof.experiments.monitor import MonitorMode, monitor
from cuptiprof.experiments.ranges import RangeMode, measure_ranges
from cuptiprof.experiments.split.measure import measure_split
from cuptiprof.experiments.split.mode import SplitMode
from cuptiprof.experiments.timeline import TimelineMode, measure_timeline
from cuptiprof.gpu.device import find_device
from cuptiprof.gpu.partition import MOST_SMS, default_counts, keep_splits_possible, partitions
from cuptiprof.keywords import refuses_unknown_keywords
from cuptiprof.metrics.sets import TIME
from cuptiprof.result import Result
from cuptiprof.workloads.catalog import DEFAULT_ENEMY, DEFAULT_PAIR, DEFAULT_VICTIM
from cuptiprof.workloads.points import Defines
from cuptiprof.workloads.spec import Work, WorkItem
from cuptiprof.workloads.sweep import Sweep


@refuses_unknown_keywords
def profile(
    work: Work = DEFAULT_PAIR,
    *,
    name: str | None = None,
    serial: bool = False,
    each: bool = False,
    source: bool = False,
    sweep: Sweep = None,
    include: Sequence[str] = (),
    define: Defines = (),
    compiler_flags: Names = None,
    per_kernel: bool = False,
    kernel: str | None = None,
    launch_skip: int | None = None,
    launch_count: int | None = None,
    replay: Replay = None,
    metrics: Names = None,
    set: Names = None,
    section: Paths = None,
    repeat: int | None = None,
    cache: Cache = None,
    setup: Setup = None,
    restore: bool | None = None,
    fetch_granularity: int | None = None,
    device: int | None = None,
    timeout: float | str | None = None,
    progress: Progress = None,
) -> Result:
    """Measures work in one range, a stream for each workload, and frees the counters afterwards.

    The work runs many times. Memory that a function changes stays changed, unless `restore=True`.
    """
    given = locals()
    return measure_ranges(Job.read(RangeMode.read(given), given))


@refuses_unknown_keywords
def contend(
    victim: WorkItem = DEFAULT_VICTIM,
    enemy: WorkItem = DEFAULT_ENEMY,
    *,
    why: bool = False,
    source: bool = False,
    victim_sms: int | str | None = None,
    enemy_sms: int | str | None = None,
    share_sms: bool = False,
    gap: float | str = 0,
    attribution: str | None = None,
    after: bool = False,
    enemy_once: bool = False,
    persist: int | str | None = None,
    sweep: Sweep = None,
    include: Sequence[str] = (),
    define: Defines = (),
    compiler_flags: Names = None,
    metrics: Names = None,
    set: Names = None,
    section: Paths = None,
    repeat: int | None = None,
    cache: Cache = None,
    setup: Setup = None,
    restore: bool | None = None,
    fetch_granularity: int | None = None,
    device: int | None = None,
    timeout: float | str | None = None,
    progress: Progress = None,
) -> Result:
    """Measures the ranges `victim`, `enemy` and `together` (`after`, with `after=True`).

    The victim's own figures are in `result["together"].grid("victim")`, and with `why` the parts of its slowdown
    are in `result["together"].causes`. Both sides run many times.
    """
    given = locals()
    return measure_contention(Job.read(ContentionMode.read(given), given))


@refuses_unknown_keywords
def split(
    victim: WorkItem = DEFAULT_VICTIM,
    enemy: WorkItem = DEFAULT_ENEMY,
    *,
    max_slowdown: float | str | None = None,
    include: Sequence[str] = (),
    define: Defines = (),
    compiler_flags: Names = None,
    repeat: int | None = None,
    setup: Setup = None,
    restore: bool | None = None,
    device: int | None = None,
    timeout: float | str | None = None,
    progress: Progress = None,
) -> Result:
    """Times the pair in turn, on shared SMs, with priority and at every SM split. The plans are in `result.plans`.

    It recommends the fastest enemy with the victim within `max_slowdown`, or else the shortest makespan. It reads no
    counters. Both sides run many times.
    """
    given = {**locals(), "set": TIME}
    return measure_split(Job.read(SplitMode.read(given), given))


@refuses_unknown_keywords
def timeline(
    work: Work | None = None,
    *,
    duration: float | str | None = None,
    interval: float | str | None = None,
    stagger: float | str | None = None,
    include: Sequence[str] = (),
    define: Defines = (),
    compiler_flags: Names = None,
    metrics: Names = None,
    set: Names = None,
    section: Paths = None,
    repeat: int | None = None,
    cache: Cache = None,
    setup: Setup = None,
    restore: bool | None = None,
    fetch_granularity: int | None = None,
    device: int | None = None,
    timeout: float | str | None = None,
    progress: Progress = None,
) -> Result:
    """Runs the work once, a stream for each workload, and samples the whole GPU's counters meanwhile.

    Each workload starts `stagger` after the one before. With no work, an enemy arrives midway through a victim.
    With a `duration` it runs nothing, and samples whatever other threads and processes run for that long.
    The samples are in `result.timeline`, and the totals in the result's one range.
    """
    given = locals()
    if duration is not None:
        return monitor(Job.read(MonitorMode.read(given), given))
    return measure_timeline(Job.read(TimelineMode.read(given), given))


def reserve_sms(*counts: int | None, device: int | None = None) -> tuple[int, ...]:
    """Makes SM partitions now, for `contend` or `sms=` later in this process. Returns the counts granted.

    Give the victim's and the enemy's counts, or each workload's; None takes the rest. With no counts, it makes
    every split into two, and returns `contend`'s default. CUPTI before 13.3 allows none after the first measurement.
    """
    found = find_device(device)
    asked = [keywords.whole("An SM count", count, 1, MOST_SMS) for count in counts]
    if not asked:
        keep_splits_possible(found)
    return tuple(each.sm_count for each in partitions(found, asked or default_counts(found)))
