"""`cuptiprof compare`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import click

from . import options, output
from .exports import Exports

if TYPE_CHECKING:
    from cuptiprof.analysis.comparison import View
    from cuptiprof.report.document import Block

_PAGE_WIDTH = 160  # characters


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--fail-if", multiple=True, metavar="LIMIT", help="Exit 1 on such a change. May be repeated.")
@click.option(
    "--by", type=options.choice("kernel", "op", "module", "line"), help="Sum the launches of each, and pair the sums."
)
@options.formats
@click.option("--html", metavar="FILE", help="Also write a self-contained page.")
@click.option("--full", is_flag=True, help="Show every row, and the counters behind a set that did not change.")
@click.option("--strict", is_flag=True, help="Also exit 1 on an undecided limit, an unpaired range or a warning.")
def compare(
    old: str, new: str, fail_if: tuple[str, ...], by: View | None, form: str, html: str | None, full: bool, strict: bool
) -> int:
    """What changed between two saved results, beyond noise. It needs no GPU.

    Two sampled runs are compared by one step, and then by module, op or kernel.

    A limit is [RANGE:][GRID:]METRIC, then > or <, then a signed change: in % of the old value, or in the metric's unit.
    Names may be globs.

    \b
      cuptiprof compare old.json new.json --fail-if 'dram.read_bytes>+5%'
      cuptiprof compare old.json new.json --fail-if 'step/*:time>+20us' --fail-if 'l2.read_hit_pct<-3'
      cuptiprof compare old.json new.json --by kernel --fail-if '*gemm*:time>+5%'
      cuptiprof compare eager.json compiled.json --fail-if 'step:time>+5%' --fail-if '*.mlp.*:time>+50us'
    """
    from cuptiprof import files
    from cuptiprof.analysis import comparison, thresholds
    from cuptiprof.errors import InputError, shown
    from cuptiprof.export import changes
    from cuptiprof.report import comparisons, kernel_changes
    from cuptiprof.result.file import load

    limits = [thresholds.parse_threshold(text) for text in fail_if]
    Exports({"html": html}).check((old, new))
    earlier, result = load(old), load(new)
    found = comparison.compare(earlier, result, by=by)
    if limits and not result.complete:
        raise InputError(f"{shown(new, 200)} is partial, so a limit that held would prove nothing. Measure it again.")
    outcomes = [thresholds.check(limit, found.changes, found.only_new) for limit in limits]

    def describe(width: int) -> list[Block]:
        if found.by:
            return list(kernel_changes.describe(found, outcomes, result, full=full, width=width))
        return [*comparisons.describe(found, outcomes, result, full=full), *comparisons.pairing_hint(earlier, result)]

    if html is not None:
        from cuptiprof.export.change_page import to_page

        details = kernel_changes.whole_views(found, _PAGE_WIDTH)
        page = to_page(os.path.basename(old), os.path.basename(new), describe(_PAGE_WIDTH), details)
        files.write(files.expand_path(html), page)
    if form == "table":
        output.print_blocks(describe(output.terminal_width()))
    else:
        data = changes.as_data(found, outcomes)
        output.print_data(form, data, data["changes"], ())
        if remarks := list(comparisons.remarks(found, outcomes)):
            output.print_blocks(remarks, sys.stderr)
    doubts = found.warnings or found.only_old or found.only_new or any(outcome.doubtful for outcome in outcomes)
    return int(any(outcome.broken for outcome in outcomes) or (strict and bool(doubts)))
