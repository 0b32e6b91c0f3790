"""`cuptiprof verify`."""

from __future__ import annotations

import click

from . import options, output


@click.command()
@options.device
@options.formats
def verify(device: int | None, form: str) -> int:
    """Run experiments with known answers on this GPU. Exits 1 if one fails.

    What merely differs between chips is reported, and does not fail.
    """
    from dataclasses import asdict, astuple

    from cuptiprof.checks.verify import EXPERIMENTS, Outcome, run_experiments
    from cuptiprof.report.document import Block, Table, Text

    outcomes: list[Outcome] = []
    environment: dict[str, object] = {}
    with output.progress_bar() as progress:
        for done, (_, result, found) in enumerate(run_experiments(device), 1):
            outcomes, environment = outcomes + found, {**result.environment, **environment}
            if progress:
                progress(done, len(EXPERIMENTS))
    failed = sum(outcome.verdict == "FAIL" for outcome in outcomes)
    blocks: list[Block] = [
        Text("{gpu} ({chip}), driver {driver}, CUPTI {cupti}".format_map(environment), quiet=True),
        Table(("check", "expected", "measured", "verdict"), [astuple(outcome) for outcome in outcomes], "lrrl"),
        Text(f"{failed} failed. Check that nothing else uses this GPU." if failed else "All checks passed."),
    ]
    rows = [asdict(outcome) for outcome in outcomes]
    output.print_data(form, rows, rows, blocks)
    return int(bool(failed))
