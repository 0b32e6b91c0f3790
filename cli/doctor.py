"""`cuptiprof doctor`."""

from __future__ import annotations

import click

from . import options, output


@click.command()
@options.device
@options.formats
def doctor(device: int | None, form: str) -> int:
    """Check that this machine can profile; if not, say why and what to do."""
    from dataclasses import asdict

    from cuptiprof.checks.doctor import examine
    from cuptiprof.errors import UnavailableError
    from cuptiprof.report.document import Block, Heading, Text

    checks = list(examine(device))
    blocks: list[Block] = []
    for check in checks:
        blocks += [Heading(f"{check.name}: {check.verdict}"), *map(Text, check.detail.splitlines())]
    rows = [asdict(check) for check in checks]
    output.print_data(form, rows, rows, blocks)
    return UnavailableError.exit_code if any(check.verdict == "failed" for check in checks) else 0
