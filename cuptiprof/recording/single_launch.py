"""One launch that was caught on its way to the GPU: what it is, whether it may be replayed, and its replays.

CUPTI's own kernel replay cannot set the cache up between passes, so a cold kernel would be warm from the second on.
Here a launch goes through the same loop as any other work, with a copy of memory to restore from.
"""

from __future__ import annotations

import math
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cuptiprof.cupti.activity import identifiers
from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.assemble import Measured, launch_facts
from cuptiprof.engine.cache import KEEP, CachePolicy
from cuptiprof.engine.collectors.kernels import KernelCollector
from cuptiprof.engine.collectors.probes import Patching, Sampling
from cuptiprof.engine.grids import GridInfo
from cuptiprof.engine.job import Job
from cuptiprof.engine.loop import Loop
from cuptiprof.engine.restore.guard import Hazard
from cuptiprof.engine.restore.launch_restorer import LaunchRestorer
from cuptiprof.errors import Error
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.graph import is_capturing
from cuptiprof.gpu.occupancy import program_kernel, resources
from cuptiprof.names.demangle import plain_name
from cuptiprof.result import GRAPH
from cuptiprof.result.data import NOT_REPLAYED

COLLECTIVE = Hazard("they are NCCL's, and wait for other ranks. A range around them, as with --nvtx, measures them")
CAPTURE = Hazard("a graph was being captured meanwhile, and measuring would have ended that")
STUCK_THREAD = Hazard("another thread stayed in a CUDA call past the time-out")


def name_of(launch: LaunchCall) -> str:
    return plain_name(launch.symbol) if launch.symbol else GRAPH


def only_goes_into_graph(launch: LaunchCall) -> bool:
    return launch.during_capture and is_capturing(launch.stream)


def describe(launch: LaunchCall, device: Device) -> GridInfo:
    if not launch.symbol:
        return GridInfo(GRAPH)
    facts = launch_facts(launch.symbol, launch.shape) | identifiers(launch.context, launch.stream)
    with suppress(Error, ZeroDivisionError):  # a launch that the driver is about to turn down
        kernel = program_kernel(launch.kernel, launch.symbol)
        facts |= resources(kernel, math.prod(launch.shape[3:]), launch.shared_bytes, device)
    return GridInfo(name_of(launch), facts=facts)


class Replayed(NamedTuple):
    """What came of one launch."""

    measured: list[Measured]  # empty if not even its first run could be counted
    hazard: Hazard | None = None  # that kept it from having all its runs


def replay(
    restorer: LaunchRestorer, grid: GridInfo, collector: KernelCollector, cache: CachePolicy, job: Job[Any]
) -> Generator[None, None, Replayed]:
    """Measures a launch. It yields where the program is to make that itself, unless it has run already."""
    session = collector.session
    # Once there have been automatic ranges, sampling knows a kernel only if it sees the kernel's first launch.
    probes = [Sampling(session, sees_warm_up=True), Patching(session)] if job.source and not restorer.hazard else []
    if restorer.hazard and cache.fills:  # which would take a second run
        cache = KEEP
    warms_up = bool(probes) or cache.fills
    loop = Loop(
        collector, cache, repeat=job.repeat, restorer=restorer, progress=job.progress, probes=probes, warms_up=warms_up
    )
    with closing(loop.replays()) as replays:
        for _ in replays:
            if not loop.measuring:
                collector.skip_launch()
            with loop.range(grid.name, [grid]) as timed, timed(grid.name):
                began = time.monotonic()
                if restorer.has_run:
                    restorer.launch_again()
                else:
                    yield
                    restorer.count_first_run()
            restorer.after_run(time.monotonic() - began)
    if restorer.migrated_bytes and not cache.fills:  # else the run that warms the cache has moved it
        loop.measured[0].evidence["migrated_bytes"] = restorer.migrated_bytes
    if loop.is_whole:
        return Replayed(loop.measured)
    if warms_up:
        return Replayed([], restorer.hazard)
    [measured] = loop.measured
    first = replace(measured, counts=collector.counts_of([0]), runs=measured.runs[:1], missing=NOT_REPLAYED)
    return Replayed([first], restorer.hazard)
