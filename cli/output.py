"""Printing, and a progress bar for terminals."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TextIO

import click

if TYPE_CHECKING:
    from cuptiprof.report.document import Block
    from cuptiprof.result import Result

_PATIENCE_SECONDS = 1.0


def print_blocks(blocks: Iterable[Block], stream: TextIO | None = None) -> None:
    from cuptiprof.report.terminal import to_text

    stream = stream or sys.stdout
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(to_text(blocks, terminal_width(), colour=colour), file=stream)


def terminal_width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def print_data(form: str, data: Any, rows: Iterable[Mapping[str, Any]], blocks: Iterable[Block]) -> None:
    """Prints whichever of the three was asked for."""
    from cuptiprof.export.rows import to_csv

    if form == "json":
        print(json.dumps(data, indent=1, allow_nan=False))
    elif form == "csv":
        sys.stdout.write(to_csv(rows))
    else:
        print_blocks(blocks)


def print_result(
    result: Result, form: str, *, full: bool = False, by: str | None = None, stream: TextIO | None = None
) -> None:
    from cuptiprof.export.rows import to_csv
    from cuptiprof.report import contents

    if form == "table":
        print_blocks(contents.describe(result, full=full, by=by, width=terminal_width()), stream)
    else:
        (stream or sys.stdout).write(_json(result, by, full) if form == "json" else to_csv(_rows(result, by, full)))


def print_results(results: Mapping[str, Result], form: str, *, full: bool, by: str | None = None) -> None:
    from cuptiprof.export.rows import to_csv
    from cuptiprof.report import comparisons, contents, notices
    from cuptiprof.report.document import Heading

    if form == "json":
        print(f"[{','.join(_json(each, by, full) for each in results.values())}]")
    elif form == "csv":
        sys.stdout.write(
            to_csv({"file": name, **row} for name, each in results.items() for row in _rows(each, by, full))
        )
    else:
        paired = by == "launch" if by else comparisons.fit_side_by_side(results)
        blocks = list(comparisons.side_by_side(results)) if paired else []
        for name, each in results.items():
            blocks.append(Heading(name))
            if paired and not full:
                blocks += [*contents.summary(each), *notices.describe(each)]
            else:
                blocks += contents.describe(each, full=full, by=by, width=terminal_width())
        print_blocks(blocks)


def _json(result: Result, by: str | None, full: bool) -> str:
    from cuptiprof.export import summaries
    from cuptiprof.result import file as result_file

    if by is None:
        return result_file.dumps(result)
    if by == "launch":  # so traced launches are ranges too, not columns
        return result_file.dumps(replace(result, ranges=tuple(result.ranges)))
    return json.dumps(summaries.as_data(result, by, full=full), indent=1, allow_nan=False) + "\n"


def _rows(result: Result, by: str | None, full: bool) -> Iterable[Mapping[str, Any]]:
    from cuptiprof.export import rows, summaries

    return rows.flatten(result) if by is None or by == "launch" else summaries.flatten(result, by, full=full)


def complain(message: str) -> None:
    from cuptiprof.errors import printable

    with suppress(OSError):
        click.echo("\n".join(map(printable, message.split("\n"))), err=True)


@contextmanager
def kernels_print_to_stderr() -> Iterator[None]:
    """The driver writes a kernel's printf to descriptor 1, where each replay's text would spoil JSON and CSV."""
    import ctypes

    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A bar on stderr, once the work has taken a second. It is redrawn only between replays."""
    if not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _PATIENCE_SECONDS
    bar = None

    def advance(done: int, total: int) -> None:
        nonlocal bar, due
        if time.monotonic() < due:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = scope.enter_context(Progress(console=Console(stderr=True), transient=True, auto_refresh=False))
            bar.add_task("measuring")
        bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)
        due = time.monotonic() + 0.1

    with ExitStack() as scope:
        yield advance
