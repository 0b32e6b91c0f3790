"""A whole `contend`, point by point."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from cuptiprof.engine.collector import RangeCollector
from cuptiprof.engine.job import Job
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.modes.contention.mode import ContentionMode
from cuptiprof.modes.contention.placement import place_pair
from cuptiprof.modes.contention.point import PointMeasurement
from cuptiprof.result import Result


def measure_contention(job: Job[ContentionMode]) -> Result:
    results = ResultBuilder("contend")
    with job.open_session() as session, results.keeping_partial():
        points = job.check(session.device)
        placements = [place_pair(session.device, specs, share=job.mode.share_sms) for _, specs in points]
        collectors = [RangeCollector(session, plan) for plan in job.plan(session.chip)]
        *for_totals, for_split = collectors
        passes = sum(collector.plan.passes for collector in collectors)
        for (point, specs), placement in zip(points, placements, strict=True):
            with ExitStack() as scope:
                measurement = PointMeasurement(job, session, specs, placement, scope)
                ranges = measurement.split(for_split)
                for collector in for_totals:
                    for_split.release()  # the counters serve one plan at a time
                    ranges = measurement.with_totals(ranges, collector)
                    collector.release()
            settings = replace(measurement.settings(collectors[0]), passes=passes)
            collectors[0].noise_floor = {**for_split.noise_floor, **collectors[0].noise_floor}
            results.add_workloads(specs, point)
            results.add((replace(each, point=point) for each in ranges), collectors[0], settings)
    return results.result()
