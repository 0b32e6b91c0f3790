"""`cuptiprof metrics`."""

from __future__ import annotations

import click

from . import options, output


@click.command()
@click.argument("pattern", nargs=-1)
@click.option("--sampling", is_flag=True, help="List what `timeline` can sample instead.")
@options.chip
@options.device
@options.formats
def metrics(pattern: tuple[str, ...], sampling: bool, chip: str | None, device: int | None, form: str) -> None:
    """Search a chip's metrics, with units and descriptions.

    PATTERN is words to find in names and descriptions, a glob such as 'lts__*hit*', or regex:EXPRESSION.
    With --chip it needs no GPU.
    """
    from dataclasses import asdict

    from cuptiprof.engine.dry_run import chip_for
    from cuptiprof.metrics.search import search
    from cuptiprof.report.plans import describe_metrics

    found = chip_for(chip, device, sampling=sampling)
    entries = [asdict(entry) for entry in search(found, " ".join(pattern))]
    rows = ({name: value for name, value in entry.items() if name != "suffixes"} for entry in entries)
    output.print_data(form, entries, rows, describe_metrics(entries, found.name))
