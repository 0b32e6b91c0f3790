"""Checks input and plans the passes without measuring, on a GPU if there is one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cuptiprof.binaries.programs import check_target
from cuptiprof.cupti import target
from cuptiprof.cupti.host import FAMILIES, Chip, chip_names, find_chip, require_driverless
from cuptiprof.cupti.library import library
from cuptiprof.engine.job import Options
from cuptiprof.engine.points import Job
from cuptiprof.engine.session import Session, check_device, check_library, tell
from cuptiprof.errors import InputError, UnavailableError
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Device, find_device
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.workloads.runnable import describe
from cuptiprof.workloads.spec import KernelSpec

Planner = Callable[[Chip, Selection], Plan]


def open_session(
    options: Options, job: Job | None = None, *, planner: Planner = make_plan, sampling: bool = False
) -> Session:
    """Where there is no driver, bad input is still reported first: fixing it needs none."""
    if not driver.present():
        if job:
            job.points(None)
        with suppress(UnavailableError):
            _on_any_chip(lambda chip: [planner(chip, options.selection)], sampling=sampling)
    return Session(options)


def local_device(ordinal: int | None) -> Device | None:
    try:
        return find_device(ordinal)
    except UnavailableError:
        return None


def chip_for(name: str | None, ordinal: int | None, *, sampling: bool = False) -> Chip:
    """The chip with that name, or else this machine's."""
    if name and not local_device(None):
        require_driverless()
    elif name:
        target.initialize()
    else:
        device = find_device(ordinal)
        check_device(device)
        check_library(library(), device)
        name = target.start(device.ordinal)
    return find_chip(name, sampling=sampling)


def dry_run(
    options: Options,
    job: Job | None,
    chip: str | None,
    *,
    base: Callable[[Chip], Plan] | None = None,
    planner: Planner = make_plan,
    sampling: bool = False,
) -> dict[str, Any]:
    """The plan as JSON data. `unchecked` lists what only a GPU, or the right one, could confirm.

    `base` plans what the command collects in any case, in passes of its own.
    """
    device = None if chip else local_device(options.device)
    unchecked = ["whether the counters can be read here (`cuptiprof doctor`)"]

    def plans_for(found: Chip) -> list[Plan]:
        own = [planner(found, options.selection)] if options.selection or not base else []
        return own + ([base(found)] if base else [])

    if chip or device:
        plans = plans_for(chip_for(chip, options.device, sampling=sampling))
    else:
        plans = _on_any_chip(plans_for, sampling=sampling)
        unchecked.append(f"the chip: there is no GPU here and no --chip, so this plan is for {plans[0].chip.name}")
    tell(plan := plans[0])
    points = job.points(device, plan.chip.capability) if job else []
    specs = [spec for _, each in points for spec in each]
    programs = [spec.program for spec in specs if isinstance(spec, KernelSpec)]
    for program in programs if chip or device else ():
        check_target(program, plan.chip.capability)
    if specs and not device:
        unchecked.append("buffer sizes, SM counts, shared memory and PTX versions against the GPU and its driver")
    if not device and any("l2" in str(text).lower() for text in (job and job.work, job and job.sweep)):
        unchecked.append("multiples of L2, which are shown for an L2 of 32 MiB")
    if programs:
        unchecked.append("whether the driver can compile and launch the kernels")
    return {
        "chip": plan.chip.name,
        "metrics": [metric.name for metric in plan.metrics],
        "passes": sum(each.passes for each in plans),
        "counters": list(dict.fromkeys(name for each in plans for name in each.config.metrics)),
        "labels": dict(plan.labels),
        "unavailable": {metric.name: metric.unavailable for metric in plan.metrics if metric.unavailable},
        "repeat": options.repeat,
        "settings": job.settings(device) if job else {},
        "workloads": [
            {"name": spec.label, "spec": spec.text, "point": dict(point), **describe(spec)}
            for point, each in points
            for spec in each
        ],
        "points": len(points),
        "unchecked": unchecked,
    }


def _on_any_chip(plans_for: Callable[[Chip], list[Plan]], *, sampling: bool = False) -> list[Plan]:
    require_driverless()
    errors = []
    for name in (name for name in FAMILIES if name in chip_names()):
        try:
            return plans_for(find_chip(name, sampling=sampling))
        except InputError as error:
            errors.append(error)
    raise errors[0]
