"""`cuptiprof run`."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import click

from . import options
from .measuring import Measurement


class _Run(click.Command):
    """A command whose options end where the program's begin."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As for Python itself, all that follows `-m MODULE` is the module's."""
        valued = {name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts}
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-m", "--"):
            at += 1 + (args[at] in valued)
        return super().parse_args(
            ctx, [*args[: at + 1], "--", *args[at + 1 :]] if args[at : at + 1] == ["-m"] else args
        )


@click.command(cls=_Run, context_settings={"allow_interspersed_args": False})
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module's name.")
@click.option("--nvtx", is_flag=True, help="Measure the program's NVTX ranges, with their kernels running as usual.")
@click.option(
    "--replay",
    type=click.Choice(["kernel", "application"]),
    help="With --nvtx, `application` runs the program again for each pass and repeat.",
)
@options.kernels
@options.measuring
def run(**given: Any) -> int:
    """An unchanged Python program, by kernel or by NVTX range.

    Options go before the script. The script keeps stdout, and the result goes to stderr. --repeat is 1 unless given.

    \b
      cuptiprof run -k gemm --launch-count 5 train.py --steps 3
      torchrun --nproc-per-node 8 -m cuptiprof run --nvtx -o 'rank%q{RANK}.json' train.py
    """
    if given["nvtx"] and (given["per_kernel"] or given["replay"] == "kernel"):
        raise click.UsageError("--nvtx measures ranges, not single kernels. Give only one of the two.")
    measurement = Measurement({**given, "per_kernel": not given["nvtx"]}, hosts_program=True)
    measurement.inputs.append(given["script"])
    from cuptiprof.errors import Error
    from cuptiprof.modes.attach.application import run_for
    from cuptiprof.modes.attach.mode import ProgramMode

    job = measurement.job(ProgramMode.read(given))
    if measurement.dry_run:
        return measurement.print_plan(job)
    program = run_for(job)
    leave = partial(measurement.abort, sys.stderr)
    try:
        code = measurement.run(lambda: program.measure(leave, measurement.exports.journal()), sys.stderr)
    except Error as error:
        error.exit_code = program.status or error.exit_code
        raise
    return program.status or code
