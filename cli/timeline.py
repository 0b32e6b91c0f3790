"""`cuptiprof timeline`."""

from __future__ import annotations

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
    measurement = Measurement(given)
    from cuptiprof.modes.timeline import TimelineMode, measure_timeline

    return measurement.carry_out(TimelineMode.read({**given, "work": work or None}), measure_timeline)
