"""`cuptiprof report`."""

from __future__ import annotations

import os
import sys

import click

from . import options, output
from .exports import Exports


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@options.formats
@options.full
@options.pictures
@options.trace
def report(paths: tuple[str, ...], form: str, csv: bool, full: bool, **targets: str | None) -> None:
    """Saved results as a table, CSV, a page or a plot. It needs no GPU.

    Several files stand side by side. With --html, --plot or --trace, no table is printed.
    """
    from cuptiprof.result.file import load

    exports, form = Exports(targets), "csv" if csv else form
    exports.check(paths)
    paths = tuple(dict.fromkeys(paths))
    names = [os.path.basename(path).removesuffix(".json") for path in paths]
    results = dict(zip(names if len(set(names)) == len(names) else paths, map(load, paths), strict=True))
    exports.write(results)
    if exports and form == "table":
        print(f"Wrote {', '.join(filter(None, targets.values()))}", file=sys.stderr)
    elif len(results) == 1:
        output.print_result(next(iter(results.values())), form, full=full)
    else:
        output.print_results(results, form, full=full)
