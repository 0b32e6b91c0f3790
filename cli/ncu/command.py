"""The command: it measures, imports or lists, as ncu would with the same words."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from cuptiprof.errors import InputError, shown
from cuptiprof.version import VERSION

from ..metrics import metrics
from ..run import CommandRun, run
from .arguments import Arguments, option_help

if TYPE_CHECKING:
    from cuptiprof.result import Result

    from .printing import Printer

_FILTERS = (
    "kernel-name kernel-regex kernel-id launch-count launch-skip launch-skip-before-match devices nvtx-include "
    "nvtx-exclude metrics section set export"
)


class _Unparsed(click.Command):
    """A command that reads its own words."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["words"] = args
        return []


@click.command(cls=_Unparsed, add_help_option=False, options_metavar="[NCU OPTIONS] COMMAND [ARG]...")
@click.pass_context
def ncu(context: click.Context, words: list[str]) -> int:
    """Nsight Compute's command line, with its meanings and its CSV. It needs no ncu.

    It prints the `cuptiprof run` line that does the same. -o writes cuptiprof's JSON, which -i reads.

    \b
      cuptiprof ncu -k regex:gemm -c 3 --set full -o gemm ./app
      cuptiprof ncu --csv --page raw --metrics dram__bytes_read.sum python train.py
    """
    given = Arguments.parse(words)
    if "help" in given or not words:
        context.command.epilog = option_help()
        click.echo(context.get_help())
    elif "version" in given:
        click.echo(f"cuptiprof {VERSION}, with ncu's command line")
    elif any(name.startswith("query-metrics") for name in given.options):
        _query(context, given)
    elif any(name in given for name in ("list-sets", "list-sections", "list-chips")):
        _list(given)
    elif "import" in given:
        _import(given)
    else:
        return _measure(context, given)
    return 0


class _NcuRun(CommandRun):
    """`run`, printing as ncu does."""

    def __init__(self, given: dict[str, Any], printer: Printer) -> None:
        super().__init__(given)
        self._printer = printer

    def show(self, result: Result) -> None:
        assert self.supervisor
        self._printer.show(result, self.supervisor.processes, self.exports.output)


def _measure(context: click.Context, given: Arguments) -> int:
    from .printing import Printer
    from .translation import Translation

    translation, printer = Translation(given), Printer(given)
    if not given.command and "list-metrics" not in given:
        raise InputError("There is no program to measure. Put it after the options: cuptiprof ncu --set full ./app")
    command = given.command or ["true"]
    words = [*translation.words, *["--"] * command[0].startswith("-"), *command]
    notes = [*translation.notes, *printer.notes]
    if translation.output:
        notes.append(f"-o writes cuptiprof's JSON, not an ncu report: {translation.output}")
    if "quiet" not in given:
        _note([*notes, f"The same as: {shlex.join(['cuptiprof', 'run', *words])}"])
    if "null-stdin" in given:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    parameters = run.make_context("run", words, context.parent).params
    measurement = _NcuRun({**parameters, "nvtx_evidence": "nvtx" in given}, printer)
    if printer.log_file:
        measurement.exports.protect(printer.log_file, measurement.inputs)
    code = measurement.supervise()
    checks_status = given.switch("check-exit-code", default=True)
    return code if checks_status or not (measurement.supervisor and measurement.supervisor.status) else 0


def _import(given: Arguments) -> None:
    from cuptiprof.result.file import load

    from .printing import Printer
    from .translation import result_name

    if option := next((name for name in _FILTERS.split() if name in given), None):
        raise InputError(f"--{option} cannot be obeyed with --import. Leave it out, and filter what is printed.")
    path = str(given.last("import"))
    if os.path.exists(result_name(path)):
        path = result_name(path)
    elif path.endswith(".ncu-rep") and os.path.exists(path):
        raise InputError(f"{shown(path, 200)} is ncu's own report, which only ncu reads. Measure again with -o.")
    printer = Printer(given)
    _note([*given.notes(), *printer.notes])
    printer.show(load(path))


def _query(context: click.Context, given: Arguments) -> None:
    collection = given.choice("query-metrics-collection", "profiling", "pmsampling")
    names = ",".join(given.all("metrics")).replace(",", "|")
    for chip in (given.last("chips") or given.last("chip") or "").split(","):
        words = [*["--chip", chip] * bool(chip), *["--csv"] * ("csv" in given)]
        words += [*["--sampling"] * (collection == "pmsampling"), *[f"regex:^({names})$"] * bool(names)]
        _note([f"The same as: {shlex.join(['cuptiprof', 'metrics', *words])}"])
        metrics.invoke(metrics.make_context("metrics", words, context.parent))


def _list(given: Arguments) -> None:
    from cuptiprof.metrics.subjects import SUBJECT_SETS, SUBJECTS
    from cuptiprof.report.document import Table

    from ..output import print_blocks

    if "list-chips" in given:
        from cuptiprof.engine.dry_run import known_chips

        click.echo(", ".join(known_chips()).lower())
    if "list-sets" in given:
        rows = [(name, ", ".join(sections)) for name, sections in SUBJECT_SETS.items()]
        print_blocks([Table(("Identifier", "Sections"), rows, "ll")])
    if "list-sections" in given:
        rows = [(name, subject.title) for name, subject in SUBJECTS.items()]
        print_blocks([Table(("Identifier", "Display Name"), rows, "ll")])


def _note(lines: Iterable[str]) -> None:
    for line in lines:
        logging.getLogger("cuptiprof").warning("%s", line)
