"""Two results compared by step, and then by kernel, op, module or line, with the largest change in time first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuptiprof.analysis.comparison import Change, Comparison
from cuptiprof.analysis.pairing import is_fused
from cuptiprof.analysis.range_view import SPAN, called
from cuptiprof.analysis.sum_by_kernel import ALIASES, LAUNCHES, STEP
from cuptiprof.analysis.sums import total
from cuptiprof.analysis.thresholds import Outcome
from cuptiprof.errors import some
from cuptiprof.names import shortening
from cuptiprof.report import cells, comparisons, owners, ranges, totals
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.result import Range, Result
from cuptiprof.units import format_time

_MOST_METRICS = 5
_MOST_LISTED = 10
_MOST_BELOW_A_STEP = 10  # rows
_LEAST_FOR_NAMES = 26  # characters
_SPARE_COLUMNS = ("", "old time")  # which give way to names, in this order
_PARTS_OF_A_STEP = ("kernels", "copies", "gaps")


@dataclass(frozen=True)
class _Row:
    """One name in both results. A side that lacks it has no launches, and so took no time."""

    name: str
    launches: tuple[float, float]
    time_ns: tuple[float | None, float | None]
    verdict: str
    changes: Mapping[str, Change]  # by metric

    @property
    def gain_ns(self) -> float | None:
        old, new = self.time_ns
        return None if old is None or new is None else new - old


def describe(
    comparison: Comparison, outcomes: Sequence[Outcome], result: Result, *, full: bool, width: int
) -> Iterator[Block]:
    """With `full`, every name has a row, and then a table of all its metrics."""
    by, step = comparison.by or "kernel", comparison.step
    if step:
        yield from _step(step)
    elif result.shared_settings.is_sampled:
        yield Text("These are totals over whole runs, not of one step.", quiet=True)
    rows = _rows(comparison, by)
    shown = rows if full else rows[: _MOST_BELOW_A_STEP if step else totals.MOST_ROWS]
    table, short = _table(by, shown, rows, width)
    if shown:
        yield table
    if rest := rows[len(shown) :]:
        gain = cells.number(total([each.gain_ns for each in rest]), _signed_time)
        yield Text(f"and {cells.counted(len(rest), f'more {by}')}, {gain} together. --full shows all.", quiet=True)
    if any(map(_is_fusion, shown)):
        yield Text("A fused row has torch.compile's kernels, and all launches of the ops they fuse.", quiet=True)
    if full:
        for each in (each for each in rows if each.changes):
            yield Heading(each.name)
            yield comparisons.table(list(each.changes.values()))
    elif not step:
        yield from _metrics(by, rows, short, result)
    yield Heading(_in_all(by, rows))
    judged = (change for each in shown for change in each.changes.values() if full or change.metric == SPAN)
    reasons = dict.fromkeys(each.reason for each in (*step.values(), *judged))
    yield from (Text(f"unsure: {why}.", quiet=True) for why in reasons if why)
    yield from _unpaired(comparison, short)
    kernels = [each.range for each in comparison.changes if each.by == "kernel"] + [*comparison.only_new]
    titles = short if by == "kernel" or not outcomes else _short_names("kernel", [one.name for one in kernels], width)
    yield from comparisons.remarks(comparison, outcomes, lambda each: titles.get(each.name, each.name))


def whole_views(comparison: Comparison, width: int) -> dict[str, list[Block]]:
    """Returns a table of all the rows of each view that it has, by title."""
    views = dict.fromkeys(each.by for each in comparison.changes if each.by and each.by != STEP)
    rows = {by: _rows(comparison, by) for by in views}
    return {f"Every {by}": [_table(by, own, own, width)[0]] for by, own in rows.items()}


def _step(step: Mapping[str, Change]) -> Iterator[Block]:
    def cells_of(change: Change) -> tuple[str, ...]:
        form = cells.mean_count if change.metric == LAUNCHES else cells.format_for(change.unit)
        indent = "  " if change.metric in _PARTS_OF_A_STEP else ""
        return (
            indent + called(change.range, change.metric),
            *(cells.number(each.median, form) for each in (change.old, change.new)),
            cells.number(change.difference, lambda amount: "+" * (amount > 0) + form(amount)),
            comparisons.moved(change),
            change.verdict,
        )

    changes = [step[SPAN], *(each for metric, each in step.items() if metric != SPAN)]
    yield Table(("a step", "old", "new", "change", "", "verdict"), [*map(cells_of, changes)], "lrrrrl")
    longest = max(_PARTS_OF_A_STEP, key=lambda part: abs(step[part].difference or 0))
    if longest != "kernels" and step[longest].verdict in ("higher", "lower"):
        yield Text(f"The {longest} changed most. `cuptiprof report --by gap` has their causes.", quiet=True)


def _rows(comparison: Comparison, by: str) -> list[_Row]:
    paired: dict[str, dict[str, Change]] = defaultdict(dict)
    for change in comparison.changes:
        if change.by == by:
            paired[change.range.name][change.metric] = change
    rows = []
    for name, changes in paired.items():
        time, count = changes[SPAN], changes[LAUNCHES]
        launches = (count.old.median or 0, count.new.median or 0)
        rows.append(_Row(name, launches, (time.old.median, time.new.median), time.verdict, changes))
    if by == "kernel":
        rows += (
            _Row(one.name, (_launches(one), 0), (one.span_ns.median, 0), "only old", {}) for one in comparison.only_old
        )
        rows += (
            _Row(one.name, (0, _launches(one)), (0, one.span_ns.median), "only new", {}) for one in comparison.only_new
        )
    return sorted(rows, key=lambda each: (-abs(each.gain_ns or 0), -(each.time_ns[1] or 0)))


def _launches(each: Range) -> float:
    return each[LAUNCHES].median or 0


def _is_fusion(row: _Row) -> bool:
    return is_fused(row.name) and SPAN in row.changes and bool(row.changes[SPAN].range.evidence[ALIASES])


def _table(by: str, shown: Sequence[_Row], rows: Sequence[_Row], width: int) -> tuple[Table, dict[str, str]]:
    """Returns it with the short name of each of the `rows`."""
    figures, wanted = _figures(shown), max((len(each.name) for each in shown), default=0)
    for head in _SPARE_COLUMNS:
        if totals.room_for_names(figures, width, 0) < min(wanted, _LEAST_FOR_NAMES):
            del figures[head]
    short = _short_names(by, [each.name for each in rows], totals.room_for_names(figures, width, _LEAST_FOR_NAMES))
    return totals.table({by: [short[each.name] for each in shown]} | figures), short


def _short_names(by: str, names: Sequence[str], room: int) -> dict[str, str]:
    """Modules lose the class of their model, and a library's lines the user's line, where there is only one."""
    if by == "kernel":
        return shortening.of_kernels(names, room)
    texts = {name: name for name in names}
    if by == "op":
        texts = owners.with_short_kernels(names, room)
        clipped = {name: _first_ops(name, room) for name in names if is_fused(name)}
        texts |= clipped if len(set(clipped.values())) == len(clipped) else {}
    else:
        separator = "." if by == "module" else " > "
        if len({name.partition(separator)[0] for name in names if separator in name}) == 1:
            texts = {name: name.partition(separator)[2] or name for name in names}
    short = shortening.of_ranges(texts.values(), room)
    return {name: short[text] for name, text in texts.items()}


def _first_ops(fused: str, room: int) -> str:
    """Returns as many of its ops as fit, and the number of the others."""
    ops = fused.split(", ")
    cuts = [", ".join(ops[:kept]) + f" +{len(ops) - kept}" for kept in range(len(ops) - 1, 0, -1)]
    return next((text for text in (fused, *cuts) if len(text) <= room), fused)


def _figures(rows: Sequence[_Row]) -> totals.Columns:
    return {
        "launches": [" -> ".join(dict.fromkeys(map(cells.mean_count, each.launches))) for each in rows],
        "old time": [cells.number(each.time_ns[0], format_time) if each.launches[0] else "" for each in rows],
        "new time": [cells.number(each.time_ns[1], format_time) if each.launches[1] else "" for each in rows],
        "change": [cells.number(each.gain_ns, _signed_time) for each in rows],
        "": [comparisons.moved(each.changes[SPAN]) if each.changes else "" for each in rows],
        "verdict": [each.verdict for each in rows],
    }


def _unpaired(comparison: Comparison, short: Mapping[str, str]) -> Iterator[Block]:
    old, new = comparison.only_old, comparison.only_new
    if comparison.by == "kernel" and not comparison.step:
        for side, alone in (("old", old), ("new", new)):
            if alone:
                yield Text(f"Only in the {side} result: {some([short[each.name] for each in alone], _MOST_LISTED)}.")
    elif comparison.by != "kernel" and (old or new):
        yield Text(
            f"Kernels in one result alone: {len(old):,} old, {len(new):,} new. --by kernel has them.", quiet=True
        )


def _signed_time(nanoseconds: float) -> str:
    return "+" * (nanoseconds > 0) + format_time(nanoseconds)


def _metrics(by: str, rows: Sequence[_Row], short: Mapping[str, str], result: Result) -> Iterator[Block]:
    """The leading metrics, for the rows in which one of them moved."""
    leading = dict.fromkeys((*result.shared_settings.metrics, *ranges.SHORT))
    metrics = [name for name in leading if any(name in each.changes for each in rows)][:_MOST_METRICS]
    moved = [each for each in rows if any(_has_moved(each.changes.get(name)) for name in metrics)]
    if not (shown := moved[: totals.MOST_ROWS]):
        return
    heads = totals.metric_heads(result, metrics)
    columns = {head: [_change(each.changes.get(name)) for each in shown] for name, head in heads.items()}
    yield totals.table({"change in": [short[each.name] for each in shown]} | columns)
    yield from totals.spelled_out(result, heads)
    more = f"and {cells.counted(len(moved) - len(shown), f'more {by}')}. " * (len(moved) > len(shown))
    yield Text(f"{more}--full shows every metric, with its verdict.", quiet=True)


def _has_moved(change: Change | None) -> bool:
    return change is not None and change.verdict != "same" and bool(change.difference)


def _change(change: Change | None) -> str:
    return comparisons.moved(change) if change else cells.MISSING


def _in_all(by: str, rows: Sequence[_Row]) -> str:
    if not rows:
        return "Neither result has a kernel"
    verdicts = Counter(each.verdict for each in rows).most_common()
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts)
    if not (timed := [each for each in rows if each.gain_ns is not None]):
        return f"No {by} has a time in both results; {counts}"
    which = f"All {by}s" if len(timed) == len(rows) else f"The {cells.counted(len(timed), by)} with times"
    old, new = (sum(each.time_ns[side] or 0 for each in timed) for side in (0, 1))
    change = f" ({new / old - 1:+.1%})" if old else ""
    return f"{which}: {format_time(old)} -> {format_time(new)}{change}; {counts}"
