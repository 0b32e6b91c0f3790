"""`cuptiprof report`."""

from __future__ import annotations

import os
import sys

import click

from . import options, output
from .exports import Exports


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option("--merge", is_flag=True, help="Join results of `run` into one, in every format.")
@options.formats
@options.full
@options.by
@options.pictures
@options.trace
def report(paths: tuple[str, ...], form: str, full: bool, by: str | None, merge: bool, **targets: str | None) -> None:
    """Saved results as a table, CSV, a page or a plot. It needs no GPU.

    Several files stand side by side, except that the tables and pages of one job's ranks are merged.
    With --html, --plot or --trace, no table is printed.
    """
    from cuptiprof.analysis import views
    from cuptiprof.errors import shown
    from cuptiprof.events import join
    from cuptiprof.result.file import load

    exports = Exports(targets)
    exports.check(paths)
    paths = tuple(dict.fromkeys(paths))
    names = [os.path.basename(path).removesuffix(".gz").removesuffix(".json") for path in paths]
    results = dict(zip(names if len(set(names)) == len(names) else paths, map(load, paths), strict=True))
    parts = list(results.values())
    for path, result in zip(paths, parts, strict=True):
        views.require(result, by, shown(path, 200))
    if merge and (obstacle := join.obstacle_to_merging(parts)):
        raise click.UsageError(f"These files cannot be merged: {obstacle}. Leave --merge out to set them side by side.")
    if merge or (form == "table" and len(parts) > 1 and join.are_ranks_of_one_job(parts)):
        results = {"merged": join.merge(parts)}
    exports.write(results)
    if exports and form == "table":
        print(f"Wrote {', '.join(filter(None, targets.values()))}", file=sys.stderr)
    elif len(results) == 1:
        output.print_result(next(iter(results.values())), form, full=full, by=by)
    else:
        output.print_results(results, form, full=full, by=by)
