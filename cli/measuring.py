"""What every measuring command does around its measurement."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from . import output
from .exports import KINDS, Exports

if TYPE_CHECKING:
    from cuptiprof.engine.job import Options
    from cuptiprof.engine.points import Job
    from cuptiprof.result import Result


def _start_early(ordinal: int | None) -> None:
    """Starts the driver in the background, and loads CUPTI meanwhile."""
    from cuptiprof.gpu import driver

    driver.start_early(ordinal)
    if ordinal is not None and driver.present():
        from cuptiprof.cupti.library import library

        library()


class Measurement:
    """Takes the shared options apart. `options` holds those that the library takes."""

    def __init__(self, given: dict[str, Any], *, hosts_program: bool = False) -> None:
        if not given["dry_run"]:
            if not hosts_program:  # numpy only fills buffers here, and starting its threads would take 0.1 s
                os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            _start_early(None if hosts_program else given["device"] or 0)  # a program's GPU depends on its rank
        self.options = dict(given)
        take = self.options.pop
        self.form = "csv" if take("csv") else given["form"]
        self.dry_run, self.chip = take("dry_run"), take("chip")
        self._full, self._strict = take("full"), take("strict")
        self._exports = Exports({kind: take(kind, None) for kind in KINDS})
        self.inputs = [*given["section"], *(text[1:] for text in given["metrics"] if text.startswith("@"))]
        del self.options["form"]
        if self.chip and not self.dry_run:
            raise click.UsageError("--chip plans for a chip without measuring. Add --dry-run, or leave --chip out.")
        if control := {"all": "cold", "none": "keep", None: None}[take("cache_control")]:
            if self.options["cache"] not in (None, control):
                raise click.UsageError(f"--cache-control means --cache {control} here. Give only one of the two.")
            self.options["cache"] = control
        if take("no_restore", False):
            self.options["restore"] = False

    def print_plan(self, job: Job | None, options: Options | None = None, **how: Any) -> int:
        from cuptiprof.engine.dry_run import dry_run
        from cuptiprof.engine.job import ProfileOptions, check_options
        from cuptiprof.report.plans import describe_plan

        self._exports.check(self.inputs)
        plan = dry_run(options or check_options(self.options, ProfileOptions), job, self.chip, **how)
        rows = ({"metric": name, "passes": plan["passes"]} for name in plan["metrics"])
        output.print_data(self.form, plan, rows, describe_plan(plan))
        return 0

    def run(self, measure: Callable[..., Result], stream: TextIO | None = None, *, progress: bool = True) -> int:
        """Measures, then saves and prints the result, or as much of it as was finished."""
        self._exports.check(self.inputs)
        try:
            with output.progress_bar() if progress else nullcontext() as advance:
                result = measure(**self.options, progress=advance)
        except BaseException as error:
            self._deliver_partial(error, stream)
            raise
        self._deliver(result, stream)
        warnings = sorted({finding.code for finding in result.findings if finding.level == "warning"})
        if self._strict and warnings:
            print(f"--strict: failing on {', '.join(warnings)}", file=sys.stderr)
        return int(self._strict and bool(warnings))

    def abort(self, stream: TextIO, error: BaseException) -> NoReturn:
        """For an error that cannot be raised, because the profiled program has control."""
        try:
            self._deliver_partial(error, stream)
        finally:
            output.complain(f"error: {error}")
            output.leave_at_once(getattr(error, "exit_code", 4))

    def _deliver_partial(self, error: BaseException, stream: TextIO | None) -> None:
        if partial := getattr(error, "partial_result", None):
            self._deliver(partial, stream)

    def _deliver(self, result: Result, stream: TextIO | None) -> None:
        try:
            self._exports.write({self._exports.name: result})  # first, since printing can end in a closed pipe
        finally:
            output.print_result(result, self.form, full=self._full, stream=stream)
