"""`cuptiprof contend`."""

from __future__ import annotations

from typing import Any

import click

from . import options
from .measuring import Measurement


@click.command()
@click.option(
    "--victim", multiple=True, metavar="WORKLOAD", help="The work to measure.  [default: a slow, small pointer chase]"
)
@click.option("--enemy", multiple=True, metavar="WORKLOAD", help="The work beside it.  [default: chase:size=4L2]")
@click.option("--victim-sms", type=int, metavar="N", help="SMs for the victim.  [default: a quarter]")
@click.option("--enemy-sms", type=int, metavar="N", help="SMs for the enemy.  [default: the rest]")
@click.option("--share-sms", is_flag=True, help="Let both use all SMs.")
@click.option("--gap", default="0", metavar="TIME", help="Let the enemy run alone for this long first, such as 5ms.")
@click.option("--attribution", metavar="tag|window|difference", help="Try only this method. Its checks still apply.")
@click.option("--after", is_flag=True, help="Measure the victim after the enemy has ended: eviction alone.")
@click.option("--enemy-once", is_flag=True, help="Launch the enemy once as written, without extending it.")
@click.option("--persist", metavar="SIZE", help="Keep the victim's data in this much persisting L2.")
@options.workloads
@options.measuring
def contend(victim: tuple[str, ...], enemy: tuple[str, ...], **given: Any) -> int:
    """A victim's own L2 misses, alone and beside an enemy.

    Both are workloads, as for `range`. Any --metrics are collected too, as totals over both.

    \b
      cuptiprof contend --victim 'k.ptx:step<<<32,256>>>(f32[2M])' --sweep enemy.size=8M..256M
    """
    if len(victim) > 1 or len(enemy) > 1:
        raise click.UsageError(
            "contend takes one --victim and one --enemy. `cuptiprof range` runs any number together."
        )
    measurement = Measurement(given)
    from cuptiprof.modes.contention.measure import measure_contention
    from cuptiprof.modes.contention.mode import ContentionMode
    from cuptiprof.workloads.catalog import DEFAULT_ENEMY, DEFAULT_VICTIM

    pair = {"victim": victim[0] if victim else DEFAULT_VICTIM, "enemy": enemy[0] if enemy else DEFAULT_ENEMY}
    return measurement.carry_out(ContentionMode.read(given | pair), measure_contention)
