"""Two results compared by kernel name: a row a kernel, with the largest change in time first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cuptiprof.analysis.comparison import Change, Comparison
from cuptiprof.analysis.range_view import SPAN
from cuptiprof.analysis.sum_by_kernel import LAUNCHES
from cuptiprof.analysis.sums import total
from cuptiprof.analysis.thresholds import Outcome
from cuptiprof.errors import some
from cuptiprof.names import shortening
from cuptiprof.report import cells, comparisons, ranges, totals
from cuptiprof.report.document import Block, Heading, Text
from cuptiprof.result import Range, Result
from cuptiprof.units import format_time

_MOST_METRICS = 5
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Kernel:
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


def describe(comparison: Comparison, outcomes: Sequence[Outcome], result: Result, *, full: bool) -> Iterator[Block]:
    """With `full`, every kernel has a row, and then a table of all its metrics."""
    if comparison.per_step:
        yield Text("Launches, times and bytes are those of one steady step.", quiet=True)
    kernels = sorted(_kernels(comparison), key=lambda each: -abs(each.gain_ns or 0))
    shown = kernels if full else kernels[: totals.MOST_ROWS]
    figures = _figures(shown)
    short = shortening.of_kernels((each.name for each in kernels), totals.room_for_names(figures))
    if shown:
        yield totals.table({"kernel": [short[each.name] for each in shown]} | figures)
    if rest := kernels[len(shown) :]:
        gain = cells.number(total([each.gain_ns for each in rest]), _signed_time)
        yield Text(f"and {cells.counted(len(rest), 'more kernel')}, {gain} together. --full shows all.", quiet=True)
    if full:
        for each in (each for each in kernels if each.changes):
            yield Heading(each.name)
            yield comparisons.table(list(each.changes.values()))
    else:
        yield from _metrics(kernels, short, result)
    yield Heading(_in_all(kernels))
    reasons = dict.fromkeys(each.reason for each in comparison.changes if full or each.metric == SPAN)
    yield from (Text(f"unsure: {why}.", quiet=True) for why in reasons if why)
    for side, alone in (("old", comparison.only_old), ("new", comparison.only_new)):
        if alone:
            yield Text(f"Only in the {side} result: {some([short[each.name] for each in alone], _MOST_LISTED)}.")
    yield from comparisons.remarks(comparison, outcomes, lambda each: short[each.name])


def _kernels(comparison: Comparison) -> Iterator[_Kernel]:
    paired: dict[str, dict[str, Change]] = defaultdict(dict)
    for change in comparison.changes:
        paired[change.range.name][change.metric] = change
    for name, changes in paired.items():
        time, count = changes[SPAN], changes[LAUNCHES]
        launches = (count.old.median or 0, count.new.median or 0)
        yield _Kernel(name, launches, (time.old.median, time.new.median), time.verdict, changes)
    for each in comparison.only_old:
        yield _Kernel(each.name, (_launches(each), 0), (each.span_ns.median, 0), "only old", {})
    for each in comparison.only_new:
        yield _Kernel(each.name, (0, _launches(each)), (0, each.span_ns.median), "only new", {})


def _launches(each: Range) -> float:
    return each[LAUNCHES].median or 0


def _figures(kernels: Sequence[_Kernel]) -> totals.Columns:
    return {
        "launches": [" -> ".join(dict.fromkeys(map(cells.number, each.launches))) for each in kernels],
        "old time": [cells.number(each.time_ns[0], format_time) if each.launches[0] else "" for each in kernels],
        "new time": [cells.number(each.time_ns[1], format_time) if each.launches[1] else "" for each in kernels],
        "change": [cells.number(each.gain_ns, _signed_time) for each in kernels],
        "": [comparisons.moved(each.changes[SPAN]) if each.changes else "" for each in kernels],
        "verdict": [each.verdict for each in kernels],
    }


def _signed_time(nanoseconds: float) -> str:
    return "+" * (nanoseconds > 0) + format_time(nanoseconds)


def _metrics(kernels: Sequence[_Kernel], short: Mapping[str, str], result: Result) -> Iterator[Block]:
    """The leading metrics, for the kernels in which one of them moved."""
    leading = dict.fromkeys((*result.shared_settings.metrics, *ranges.SHORT))
    metrics = [name for name in leading if any(name in each.changes for each in kernels)][:_MOST_METRICS]
    moved = [each for each in kernels if any(_has_moved(each.changes.get(name)) for name in metrics)]
    if not (shown := moved[: totals.MOST_ROWS]):
        return
    heads = totals.metric_heads(result, metrics)
    columns = {head: [_change(each.changes.get(name)) for each in shown] for name, head in heads.items()}
    yield totals.table({"change in": [short[each.name] for each in shown]} | columns)
    yield from totals.spelled_out(result, heads)
    more = f"and {cells.counted(len(moved) - len(shown), 'more kernel')}. " * (len(moved) > len(shown))
    yield Text(f"{more}--full shows every metric, with its verdict.", quiet=True)


def _has_moved(change: Change | None) -> bool:
    return change is not None and change.verdict != "same" and bool(change.difference)


def _change(change: Change | None) -> str:
    return comparisons.moved(change) if change else cells.MISSING


def _in_all(kernels: Sequence[_Kernel]) -> str:
    if not kernels:
        return "Neither result has a kernel"
    verdicts = Counter(each.verdict for each in kernels).most_common()
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts)
    if not (timed := [each for each in kernels if each.gain_ns is not None]):
        return f"No kernel has a time in both results; {counts}"
    which = "All kernels" if len(timed) == len(kernels) else f"The {cells.counted(len(timed), 'kernel')} with times"
    old, new = (sum(each.time_ns[side] or 0 for each in timed) for side in (0, 1))
    change = f" ({new / old - 1:+.1%})" if old else ""
    return f"{which}: {format_time(old)} -> {format_time(new)}{change}; {counts}"
