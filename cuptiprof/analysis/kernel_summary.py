"""A row for each kernel name, op, module or line, or for each range's path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cuptiprof.analysis import roofline
from cuptiprof.analysis.owners import Part, rows_by
from cuptiprof.analysis.range_view import family_in, kernel_time
from cuptiprof.analysis.ranks import is_outermost
from cuptiprof.analysis.roofline import Bound
from cuptiprof.analysis.summary_row import SummaryRow, name_of_path, paths_that_count, with_bounds_of_kernels
from cuptiprof.analysis.sums import UNCOUNTED, Sums, Work, added, ratio, total
from cuptiprof.errors import InputError, shown
from cuptiprof.formulas import FLOPS
from cuptiprof.loads import TENSOR_PIPE
from cuptiprof.result import GRAPH, Grid, Range, Result, Samples
from cuptiprof.result.groups import Group, groups
from cuptiprof.result.settings import OF_OWNERS

FEW_LAUNCHES = 8  # up to this many, a row for each says more than a summary
L2_HIT, L2_HIT_ESTIMATE = "l2.read_hit_pct", "l2.read_hit_estimate_pct"
Path = tuple[str, ...]


def is_by_kernel(result: Result) -> bool:
    return bool(result.shared_settings.per_kernel)


def is_sampled(result: Result) -> bool:
    """Whether it is of a program at its own pace, with sampled counters unless a finding says why not."""
    return bool(result.events) and result.shared_settings.is_sampled and not result.measured_ranges


def has_many_launches(result: Result) -> bool:
    """Whether a summary should lead. It should not in a sweep, whose points it would add together."""
    if not is_by_kernel(result) or any(each.point for each in result.origins):
        return False
    launches = sum(len(_kernels_inside(each)) or 1 for each in result.ranges[: FEW_LAUNCHES + 1])
    return launches > FEW_LAUNCHES or is_sampled(result)


def require_by_kernel(result: Result, called: str = "This result", otherwise: str = "use --by range") -> None:
    if result.ranges and not is_by_kernel(result):
        raise InputError(
            f"{called} has totals over ranges, which cannot be split by kernel. "
            f"Measure again with --per-kernel (per_kernel=True in Python), or {otherwise}."
        )


def has_owners(result: Result) -> bool:
    return bool(result.events and result.events.owners) or any(each.owner for each in result.measured_ranges)


def require_owners(result: Result, by: str, called: str = "This result") -> None:
    if result.ranges and not has_owners(result):
        raise InputError(
            f"{called} has no call stacks, so its {by}s are not known. Measure again with record(), or by kernel with "
            "`cuptiprof run` and neither --no-stacks nor --set time."
        )


def summarize(result: Result, by: str, *, full: bool = False) -> list[SummaryRow]:
    """`full` unfolds the modules that repeat."""
    if by not in ("kernel", "range", *OF_OWNERS):
        raise InputError(f"A result cannot be summed up by {shown(by)}. Give kernel, op, module, line or range.")
    if by in OF_OWNERS:
        require_owners(result, by)
    if is_sampled(result):
        from cuptiprof.analysis.program.summary import summarize_sampled  # which loads numpy

        return summarize_sampled(result, by, full=full)
    return by_range(result) if by == "range" else by_kernel(result, by, full=full)


def by_kernel(result: Result, by: str = "kernel", *, full: bool = False) -> list[SummaryRow]:
    """Or by what owns the launches."""
    require_by_kernel(result)
    parts, row = list(parts_of(result)), _row if by == "kernel" else _sum_of_kernels
    whole_ns = total(Sums([part.launches for part in parts]).times)
    rows = rows_by(by, parts, lambda name, work: row(name, work, whole_ns, result), full=full)
    return sorted(rows, key=lambda each: -(each.time_ns or 0))


def by_range(result: Result) -> list[SummaryRow]:
    """A range includes those inside it, so shares are of the outermost ones' time."""
    paths = _launches_by_path(result) if is_by_kernel(result) else _ranges_by_path(result)
    named = [(name_of_path(path), work) for path, work in paths.items()]
    outermost = (work for path, work in paths.items() if is_outermost(path, paths))
    return _rows(result, named, outermost, sums_kernels=is_by_kernel(result))


def parts_of(result: Result) -> Iterator[Part]:
    """Yields each launch, or group of traced ones, with its `Work`."""
    for group in groups(result, by_name=True):
        # Inside a graph, a grid's own name also has its place among its like.
        named = [
            (grid.facts.get("kernel", grid.name), Work(grid.duration_ns, grid.duration_ns, UNCOUNTED))
            for grid in _kernels_inside(group.first)
        ]
        for name, work in named or [(group.first.name, _launches(group))]:
            yield Part(group.first.owner, name, work.time_ns.median or 0, work)


def launches_by_name(result: Result) -> dict[str, list[Work]]:
    found = defaultdict(list)
    for part in parts_of(result):
        found[part.kernel].append(part.launches)
    return found


def ranges_around(launch: Range) -> Path:
    """From the outermost in. Its path has them if it was named after them, and else its evidence may."""
    recorded = launch.evidence.get("nvtx")
    if len(launch.path) > 1 or launch.settings.nvtx or not recorded:
        return launch.path[:-1]
    return tuple(map(_range_name, (*recorded["started"], *recorded["pushed"])))


def _range_name(label: Sequence[str]) -> str:
    """As it would stand in a path."""
    domain, name = [*label, "", ""][:2]
    name = name or "(unnamed)"
    return f"{domain}@{name}" if domain else name


def _launches_by_path(result: Result) -> dict[Path, list[Work]]:
    innermost = defaultdict(list)
    for group in groups(result, by_scope=True):
        innermost[ranges_around(group.first)].append(_launches(group))
    found: dict[Path, list[Work]] = defaultdict(list)
    for path, launches in innermost.items():
        for enclosing in paths_that_count(path):
            found[enclosing] += launches
    return found


def _ranges_by_path(result: Result) -> dict[Path, list[Work]]:
    found = defaultdict(list)
    for each in result.ranges:
        found[each.path or (each.name,)].append(Work(each.time_ns, kernel_time(each), each))
    return found


def _kernels_inside(each: Range) -> Sequence[Grid]:
    """Those of a graph that was measured whole, where they are known. Its first grid is the graph itself."""
    return each.grids[1:] if each.name == GRAPH else ()


def _launches(group: Group) -> Work:
    """Returns the group as one piece of work. A graph lies wholly inside its ranges, so for them its counters count."""
    each = group.first
    if kernels := _kernels_inside(each):
        time = Samples((total([grid.duration_ns.median for grid in kernels]),))
        busy = each.grids[0].duration_ns  # less than that sum where its branches ran side by side
        return Work(time, busy, each, len(kernels))
    time = kernel_time(each) if group.size == 1 else Samples((sum(group.times),))
    return Work(time, time, each if group.activity is None else replace(each, metrics={}), group.size)


def _rows(
    result: Result,
    named: Iterable[tuple[str, Sequence[Work]]],
    outermost: Iterable[Sequence[Work]],
    *,
    sums_kernels: bool = False,
) -> list[SummaryRow]:
    """Longest first."""
    whole_ns = total([total(Sums(work).times) for work in outermost])
    row = _sum_of_kernels if sums_kernels else _row
    return sorted((row(name, work, whole_ns, result) for name, work in named), key=lambda row: -(row.time_ns or 0))


def _sum_of_kernels(name: str, work: Sequence[Work], whole_ns: float | None, result: Result) -> SummaryRow:
    """The mean loads of unlike kernels say nothing of what bounds any, so each kernel gets its own verdict."""
    kernels = defaultdict(list)
    for each in work:
        kernels[each.counters.name].append(each)
    verdicts = []
    for own in kernels.values():
        sums = Sums(own)
        bound, _ = _verdict(own, sums, result)
        verdicts.append((bound, total(sums.times)))
    return with_bounds_of_kernels(_row(name, work, whole_ns, result), verdicts)


def _verdict(work: Sequence[Work], sums: Sums, result: Result) -> tuple[Bound | None, dict[str, float]]:
    """Returns the bound, and the loads behind it."""
    dram_bytes = sums.dram_bytes_of("read") if family_in(result).is_integrated else sums.dram_bytes()  # no writes
    loads = roofline.loads(sums, sums.per_second(dram_bytes), roofline.peaks(result))
    bound = roofline.bound(loads, ratio(sums.kernel_times, [each.launches for each in work]), roofline.ceilings(sums))
    if bound in ("launch", "latency") and any(_has_unlike_kernels(each.counters) for each in work):
        return None, loads  # each may have a part at its peak
    return bound, loads


def _has_unlike_kernels(each: Range) -> bool:
    return len({kernel for grid in each.grids for kernel in grid.kernels}) > 1


def _row(name: str, work: Sequence[Work], whole_ns: float | None, result: Result) -> SummaryRow:
    sums = Sums(work)
    launches = [each.launches for each in work]
    time_ns = total(sums.times)
    metrics = {metric: sums.value(metric) for metric in sums.metrics}
    dram_bytes = sums.dram_bytes()
    bandwidth = sums.per_second(dram_bytes)
    by_precision = {precision: count for precision in FLOPS if (count := metrics.get(precision)) is not None}
    counted = [precision for precision in FLOPS if precision in metrics and sums.metrics[precision].samples]
    flops = added([sums.column(precision) for precision in counted]) or [None] * len(work)  # null if one lacks its pass
    exact_hit_pct = sums.value(L2_HIT)
    hit_pct = sums.value(L2_HIT_ESTIMATE) if exact_hit_pct is None else exact_hit_pct
    bound, loads = _verdict(work, sums, result)
    return SummaryRow(
        name=name,
        launches=sum(launches),
        time_ns=time_ns,
        share_pct=100 * time_ns / whole_ns if whole_ns and time_ns is not None else None,
        bound=bound,
        mean_ns=ratio(sums.times, launches),
        peak_pct=max(loads.values(), default=None),
        dram_bytes=total(dram_bytes),
        dram_bytes_per_second=bandwidth,
        l2_hit_pct=hit_pct,
        l2_hit_is_estimate=exact_hit_pct is None and hit_pct is not None,
        flops=total(flops),
        flops_per_second=sums.per_second(flops),
        flops_per_dram_byte=ratio(flops, dram_bytes),
        launches_without_time=sum(count for count, time in zip(launches, sums.times, strict=True) if time is None),
        launches_without_counters=sum(each.counters is UNCOUNTED for each in work),
        flops_by_precision=by_precision,
        loads=loads,
        metrics=metrics,
        dram_read_bytes=total(sums.dram_bytes_of("read")),
        dram_write_bytes=total(sums.dram_bytes_of("write")),
        tensor_pct=next((sums.mean(name) for name in TENSOR_PIPE if sums.has(name)), None),
    )
