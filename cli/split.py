"""`cuptiprof split`."""

from __future__ import annotations

from typing import Any

import click

from . import options
from .contend import in_command, read_sides
from .measuring import Measurement

_NO_COUNTERS = {"metrics": (), "set": ("time",), "section": (), "cache": None, "cache_control": None}


@click.command()
@options.pair
@click.option("--max-slowdown", metavar="FACTOR", help="The most that the victim may be slowed, such as 1.2x.")
@options.launching
@options.timing
def split(**given: Any) -> int:
    """How two workloads should share the GPU: in turn, on all SMs, by priority, or by which split.

    It recommends the fastest enemy within --max-slowdown, or else the shortest makespan. It reads no counters, and
    so needs no permission.

    \b
      cuptiprof split --victim 'k.ptx:step<<<32,256>>>(f32[2M])' --enemy copy:size=1G --max-slowdown 1.2x
      cuptiprof split --victim lookup --enemy gemm -- ./app
    """
    given |= read_sides("split", given) | _NO_COUNTERS
    if given["command"]:
        return in_command("split", given)
    measurement = Measurement(given)
    from cuptiprof.experiments.split.measure import measure_split
    from cuptiprof.experiments.split.mode import SplitMode

    return measurement.carry_out(SplitMode.read(given), measure_split)
