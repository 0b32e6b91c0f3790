"""Two results compared, and several side by side."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from cuptiprof.analysis.comparison import Change, Comparison
from cuptiprof.analysis.kernel_summary import has_many_launches
from cuptiprof.analysis.range_view import TIMES, called, distinct_values_of
from cuptiprof.analysis.thresholds import Outcome
from cuptiprof.errors import some
from cuptiprof.report import cells, ranges
from cuptiprof.report.document import Block, Heading, Notice, Table, Text
from cuptiprof.result import Finding, Range, Result

_MOST_LISTED = 10
_COLUMNS = 4  # results in one table


def describe(comparison: Comparison, outcomes: Sequence[Outcome], result: Result, *, full: bool) -> Iterator[Block]:
    """Without `full`, the counters behind a set's tables appear only where they changed."""
    headline = {*ranges.headline(result), *TIMES}
    shown = [
        each
        for each in comparison.changes
        if full or (each.comparable and (each.metric in headline or each.verdict in ("higher", "lower")))
    ]
    for _, group in groupby(shown, lambda change: (change.range.key, change.range.rank)):
        changes = sorted(group, key=lambda change: change.metric not in headline)
        yield Heading(cells.title(changes[0].range))
        yield table(changes)
    counts = Counter(each.verdict for each in comparison.changes)
    yield Heading(", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common()) or "No range in common")
    yield from (Text(f"unsure: {why}.", quiet=True) for why in dict.fromkeys(each.reason for each in shown) if why)
    if hidden := len(comparison.changes) - len(shown):
        yield Text(f"Medians. --full shows the other {hidden:,} as well.", quiet=True)
    for side, alone in (("old", comparison.only_old), ("new", comparison.only_new)):
        if alone:
            yield Text(f"Only in the {side} result: {some(list(map(cells.title, alone)), _MOST_LISTED)}.")
    yield from remarks(comparison, outcomes)


def table(changes: Sequence[Change]) -> Table:
    rows = [(_label(each.range, each.grid, each.metric), *_figures(each), each.verdict) for each in changes]
    return Table(("metric", "old", "new", "change", "verdict"), rows, "lrrrl")


def pairing_hint(old: Result, new: Result) -> Iterator[Block]:
    if has_many_launches(old) and has_many_launches(new):
        yield Text("Launches were paired one by one. --by kernel sums them by name.", quiet=True)


def remarks(
    comparison: Comparison, outcomes: Sequence[Outcome], title: Callable[[Range], str] = cells.title
) -> Iterator[Block]:
    yield from (Notice(Finding("runs-differ", "warning", message)) for message in comparison.warnings)
    for outcome in outcomes:
        yield from _outcome(outcome, title)


def _outcome(outcome: Outcome, title: Callable[[Range], str]) -> Iterator[Block]:
    verdict = "BROKEN" if outcome.broken else outcome.verdict
    yield Heading(f"Limit {outcome.threshold.text}: {verdict} ({cells.plural(outcome.checked, 'value')} checked)")
    doubtful = [(each, f", not counted: {why}") for each, why in outcome.doubtful[:_MOST_LISTED]]
    for each, remark in [*((each, "") for each in outcome.broken[:_MOST_LISTED]), *doubtful]:
        old, new, change = _figures(each)
        label = _label(each.range, each.grid, each.metric)
        yield Text(f"{title(each.range)}, {label}: {old} -> {new} ({change}){remark}")


def _label(each: Range, grid: str | None, metric: str) -> str:
    name = called(each, metric)
    return f"{grid}: {name}" if grid and len(each.grids) > 1 else name


def _figures(change: Change) -> tuple[str, str, str]:
    form = cells.format_for(change.unit)
    return cells.number(change.old.median, form), cells.number(change.new.median, form), moved(change)


def moved(change: Change) -> str:
    if change.unit == "percent":
        return cells.number(change.difference, "{:+.1f} points".format)
    if change.percent and math.isinf(change.percent):
        return "from 0"
    return cells.number(change.percent, "{:+.1f}%".format)


def fit_side_by_side(results: Mapping[str, Result]) -> bool:
    """Many launches would take a table each, so there each result's summary stands alone."""
    return not any(map(has_many_launches, results.values()))


def side_by_side(results: Mapping[str, Result]) -> Iterator[Block]:
    """A column for each result, and a table for each range that any of them has."""
    titles: dict[tuple[object, ...], Range] = {}
    found: dict[tuple[object, ...], dict[str, dict[str, str]]] = {}  # by range, then by metric, then by result
    for name, result in results.items():
        headline = {*ranges.headline(result), *TIMES}
        for key, each in result.keyed():
            titles.setdefault(key, each)
            for grid, metric, value in distinct_values_of(each):
                if metric in headline:
                    row = found.setdefault(key, {}).setdefault(_label(each, grid, metric), {})
                    row[name] = cells.short(value)
    for key, metrics in found.items():
        yield Heading(cells.title(titles[key]))
        names = [name for name in results if any(name in values for values in metrics.values())]
        for columns in (names[at : at + _COLUMNS] for at in range(0, len(names), _COLUMNS)):
            rows = [(metric, *(values.get(name, "") for name in columns)) for metric, values in metrics.items()]
            yield Table(("", *columns), rows)
