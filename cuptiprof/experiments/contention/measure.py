"""A whole `contend`, point by point."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from cuptiprof.analysis.contention import ContentionPoint
from cuptiprof.engine.collectors.ranges import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.experiments.contention.mode import ContentionMode
from cuptiprof.experiments.contention.pair import Pair, Setup
from cuptiprof.experiments.contention.placement import place_pair
from cuptiprof.experiments.contention.point import PointMeasurement, with_whole_gpu
from cuptiprof.experiments.contention.profile import profile_enemy
from cuptiprof.experiments.contention.source import with_source
from cuptiprof.experiments.contention.why import explained
from cuptiprof.gpu.partition import keep_splits_possible
from cuptiprof.result import Range, RangeSettings, Result
from cuptiprof.workloads.buffers import Buffers


def measure_contention(job: Job[ContentionMode]) -> Result:
    results = ResultBuilder("contend", job)
    with job.open_session() as session, results.keeping_partial():
        device = session.device
        points = job.check(device)
        placements = [place_pair(device, specs, share=job.mode.share_sms) for _, specs in points]
        if job.embedded or job.mode.why:  # for a later `split`, and for the remedy
            keep_splits_possible(device)
        collectors = [RangeCollector(session, plan) for plan in job.plan(session.chip)]
        for (point, specs), placement in zip(points, placements, strict=True):
            with ExitStack() as scope:
                buffers = Buffers(session.gpu, session.stream, specs, scope, restore=job.restore is not False)
                setup = Setup(job, session, buffers, specs, placement.partitions, job.mode.persist_bytes(device))
                ranges, settings = _measure_point(setup, collectors, placement.how)
            results.add_workloads(specs, point)
            results.add((replace(each, point=point) for each in ranges), collectors[0].environment, settings)
    return results.result()


def _measure_point(
    setup: Setup, collectors: Sequence[RangeCollector], placement: str
) -> tuple[list[Range], RangeSettings]:
    """The victim's first call is on its partition, since an autotuner keeps what it chooses then."""
    *for_totals, for_split = collectors[:-1] if setup.job.mode.why else collectors
    with ExitStack() as scope:
        pair = Pair(setup, scope)
        measurement = PointMeasurement(setup, pair)
        ranges = measurement.split(for_split)
        for collector in for_totals:
            for_split.release()  # the counters serve one plan at a time
            ranges = measurement.with_totals(ranges, collector)
            collector.release()
        settings = measurement.settings(collectors[0], placement)
    ranges[0] = with_whole_gpu(ranges[0], setup, for_split)
    if setup.job.mode.why:
        point = ContentionPoint({each.name: each for each in ranges})
        for_split.release()
        profile = profile_enemy(setup, collectors[-1], point)
        collectors[-1].release()
        ranges[-1] = explained(setup, point, profile, for_split)
    if setup.job.source:
        for_split.release()
        ranges = with_source(setup, ranges)
    collectors[0].noise_floor = {**for_split.noise_floor, **collectors[0].noise_floor}
    return ranges, replace(settings, passes=sum(collector.plan.passes for collector in collectors))
