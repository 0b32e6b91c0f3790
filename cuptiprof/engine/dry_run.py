"""Checks a job and plans its passes without measuring, on a GPU if there is one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cuptiprof.binaries.programs import check_target
from cuptiprof.cupti import target
from cuptiprof.cupti.host import Chip, chip_names, find_chip, on_any_chip, require_driverless
from cuptiprof.cupti.library import library
from cuptiprof.engine.job import Job
from cuptiprof.engine.session import check_device, check_library
from cuptiprof.errors import UnavailableError
from cuptiprof.gpu.device import Device, find_device
from cuptiprof.metrics.sampled import plan_sampled
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.runnable import describe
from cuptiprof.workloads.spec import KernelSpec


def dry_run(job: Job[Any], chip_name: str | None) -> dict[str, Any]:
    """The plan as JSON data. `unchecked` lists what only a GPU, or the right one, could confirm."""
    device = None if chip_name else _local_device(job.device)
    chip_is_known = bool(chip_name or device)
    unchecked = ["whether the counters can be read here (`cuptiprof doctor`)"]
    if chip_is_known:
        plans = job.plan(chip_for(chip_name, job.device, sampling=job.mode.sampling))
    else:
        plans = on_any_chip(job.plan, sampling=job.mode.sampling)
        unchecked.append(f"the chip: there is no GPU here and no --chip, so this plan is for {plans[0].chip.name}")
    plan = plans[0]
    sampled = plan_sampled(find_chip(plan.chip.name, sampling=True)).config.metrics if job.selection.is_sampled else ()

    points = job.check(device, plan.chip.capability)
    programs = [spec.program for _, specs in points for spec in specs if isinstance(spec, KernelSpec)]
    for program in programs if chip_is_known else ():
        check_target(program, plan.chip.capability)
    if job.mode.workloads and not device:
        unchecked += _needing_a_device(job.mode.workloads)
    if programs:
        unchecked.append("whether the driver can compile and launch the kernels")
    return {
        "chip": plan.chip.name,
        "metrics": [*(metric.name for metric in plan.metrics), *sampled],
        "passes": 1 if sampled else sum(each.passes for each in plans),
        "sampled": bool(sampled),
        "counters": [*dict.fromkeys(name for each in plans for name in each.config.metrics), *sampled],
        "labels": dict(plan.labels),
        "unavailable": {metric.name: metric.unavailable for metric in plan.metrics if metric.unavailable},
        "repeat": job.repeat,
        "settings": job.mode.settings(device),
        "workloads": [
            {"name": spec.label, "spec": spec.text, "point": dict(point), **describe(spec)}
            for point, specs in points
            for spec in specs
        ],
        "points": len(points),
        "unchecked": unchecked,
    }


def chip_for(name: str | None, ordinal: int | None, *, sampling: bool = False) -> Chip:
    """The chip with that name, or else this machine's."""
    if name:
        _start_host_side()
    else:
        device = find_device(ordinal)
        check_device(device)
        check_library(library(), device)
        name = target.start(device.ordinal)
    return find_chip(name, sampling=sampling)


def known_chips() -> list[str]:
    _start_host_side()
    return chip_names()


def _start_host_side() -> None:
    if _local_device(None):
        target.initialize()
    else:
        require_driverless()


def _local_device(ordinal: int | None) -> Device | None:
    try:
        return find_device(ordinal)
    except UnavailableError:
        return None


def _needing_a_device(workloads: Workloads) -> Iterator[str]:
    yield "buffer sizes, SM counts, shared memory and PTX versions against the GPU and its driver"
    if "l2" in f"{workloads.work} {workloads.sweep}".lower():
        yield "multiples of L2, which are shown for an L2 of 32 MiB"
