"""`cuptiprof range`."""

from __future__ import annotations

from typing import Any

import click

from . import options
from .measuring import Measurement


@click.command("range")
@click.argument("work", nargs=-1, metavar="[WORKLOAD]...")
@click.option("--serial", is_flag=True, help="Run all workloads on one stream.")
@click.option("--each", is_flag=True, help="Give each workload a range of its own, in order.")
@options.workloads
@options.kernels
@click.option(
    "--replay",
    type=options.choice("kernel", "step"),
    help="With --per-kernel, `step` runs all the work once for each pass.",
)
@options.by
@options.source
@options.measuring
def range_(work: tuple[str, ...], **given: Any) -> int:
    """Counters over one range that spans all the workloads.

    Each workload gets a stream. With none, a built-in victim and enemy run together.

    \b
    Built-ins: stream, write, copy, stride, chase, increment, upload, paced, spin
      cuptiprof range stream:size=1GiB,reps=4 big=chase:size=0.25L2
    Your own kernel, from PTX, a cubin or a .cu file:
      cuptiprof range 'k.ptx:saxpy<<<4096,256>>>(f32[1M]=random, f32[1M], 2.0, 1M)'
    """
    if given["by"] in ("gap", "overlap"):
        raise click.UsageError(f"--by {given['by']} is for a program's trace. Leave it out, or use `cuptiprof run`.")
    measurement = Measurement({**given, "per_kernel": given["per_kernel"] or given["by"] == "kernel"})
    from cuptiprof.experiments.ranges import RangeMode, measure_ranges
    from cuptiprof.workloads.catalog import DEFAULT_PAIR

    return measurement.carry_out(RangeMode.read({**given, "work": work or DEFAULT_PAIR}), measure_ranges)
