"""`cuptiprof timeline`."""

from __future__ import annotations

from functools import partial
from typing import Any

import click

from . import options
from .measuring import Measurement


@click.command()
@click.argument("work", nargs=-1, metavar="[WORKLOAD]...")
@click.option("--interval", default="100us", show_default=True, metavar="TIME", help="The time between samples.")
@click.option("--stagger", metavar="TIME", help="Start each workload this long after the one before.")
@options.compiling
@options.trace
@options.measuring
def timeline(work: tuple[str, ...], **given: Any) -> int:
    """The whole GPU's counters, sampled over one run.

    Workloads are as for `range`. With none, an enemy arrives midway through a victim.
    `cuptiprof metrics --sampling` lists what can be sampled.
    """
    own = {name: given.pop(name) for name in ("interval", "stagger", "include", "define")}
    measurement = Measurement(given)
    from cuptiprof.engine.job import check_options
    from cuptiprof.modes import timeline as library

    if measurement.dry_run:
        checked = library.single_run(check_options({**measurement.options, "repeat": given["repeat"] or 1}))
        job = library.Recording.of(work or None, **own)
        return measurement.print_plan(job, checked, planner=library.sampling_plan, sampling=True)
    return measurement.run(partial(library.timeline, work or None, **own))
