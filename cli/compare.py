"""`cuptiprof compare`."""

from __future__ import annotations

import sys
from typing import Literal

import click

from . import options, output


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--fail-if", multiple=True, metavar="LIMIT", help="Exit 1 on such a change. May be repeated.")
@click.option("--by", type=options.choice("kernel"), help="Sum each kernel's launches, and pair the sums by name.")
@options.formats
@click.option("--full", is_flag=True, help="Also show the counters behind a set that did not change.")
@click.option("--strict", is_flag=True, help="Also exit 1 on an undecided limit, an unpaired range or a warning.")
def compare(
    old: str, new: str, fail_if: tuple[str, ...], by: Literal["kernel"] | None, form: str, full: bool, strict: bool
) -> int:
    """What changed between two saved results, beyond noise. It needs no GPU.

    A limit is [RANGE:][GRID:]METRIC, then > or <, then a signed change: in % of the old value, or in the metric's unit.
    Names may be globs.

    \b
      cuptiprof compare old.json new.json --fail-if 'dram.read_bytes>+5%'
      cuptiprof compare old.json new.json --fail-if 'step/*:time>+20us' --fail-if 'l2.read_hit_pct<-3'
      cuptiprof compare old.json new.json --by kernel --fail-if '*gemm*:time>+5%'
    """
    from cuptiprof.analysis import comparison, thresholds
    from cuptiprof.errors import InputError, shown
    from cuptiprof.export import changes
    from cuptiprof.report import comparisons, kernel_changes
    from cuptiprof.result.file import load

    limits = [thresholds.parse_threshold(text) for text in fail_if]
    earlier, result = load(old), load(new)
    found = comparison.compare(earlier, result, by=by)
    if limits and not result.complete:
        raise InputError(f"{shown(new, 200)} is partial, so a limit that held would prove nothing. Measure it again.")
    outcomes = [thresholds.check(limit, found.changes, found.only_new) for limit in limits]
    if form == "table" and (by or comparison.are_sampled(earlier, result)):
        output.print_blocks(kernel_changes.describe(found, outcomes, result, full=full))
    elif form == "table":
        hint = comparisons.pairing_hint(earlier, result)
        output.print_blocks([*comparisons.describe(found, outcomes, result, full=full), *hint])
    else:
        data = changes.as_data(found, outcomes)
        output.print_data(form, data, data["changes"], ())
        if remarks := list(comparisons.remarks(found, outcomes)):
            output.print_blocks(remarks, sys.stderr)
    doubts = found.warnings or found.only_old or found.only_new or any(outcome.doubtful for outcome in outcomes)
    return int(any(outcome.broken for outcome in outcomes) or (strict and bool(doubts)))
