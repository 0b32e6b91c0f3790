"""Warnings that name a fix for a kernel. Each fires only where it could matter to the kernel's time."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import Any

from cuptiprof import formulas
from cuptiprof.analysis.contention import VICTIM
from cuptiprof.analysis.findings.remark import Remark
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.hierarchy import L1
from cuptiprof.launch_metrics import WARP, launch_value
from cuptiprof.loads import LOADS
from cuptiprof.result import Grid, Line
from cuptiprof.units import SECTOR_BYTES, format_bytes, format_number, format_time

_LEAST_SHARE, _LEAST_NS = 0.05, 1000  # of a kernel's time, that the wasted work must take at the peak rate
_CLEAR_SHARE = 0.2  # the same, where the count is less sure
_LEAST_WASTE = 1.5  # times the ideal
_LOCAL_SECTORS_A_CYCLE, _INSTRUCTIONS_A_CYCLE, _BYTES_A_CYCLE = 4, 4, 128  # on each SM
_IDLE_THREADS, _DIVERGENT_SHARE = 0.2, 0.15  # of a warp, and of the time
_LEAST_KERNEL_NS = 20_000  # in a shorter one, the launch hides how well it fills the GPU
_FEW_BLOCKS, _LOW_OCCUPANCY, _MOSTLY_WAITING, _DRAM_BOUND = 0.5, 0.5, 0.5, 0.6
_LOAD_NS = 1500  # a warp that loads less often than this is not held up by its loads
_MARGIN = 2  # the time and the count are from different passes
_MOST_LINES = 3
_FAULT_NS, _MIGRATED_BYTES_A_NS = 100_000, 2  # the longest that a first page fault takes, and the rest at their slowest


def _is_users_work(view: RangeView) -> bool:
    """Built-ins are as they are by design, and `contend`'s totals mix two sides."""
    designed = [grid for grid in view.range.grids if grid.facts.keys() & {"built_in", "size_bytes"}]
    return not designed and not (view.contended and view.range.name != VICTIM)


def _costly(view: RangeView, cycles: float) -> float | None:
    """The time that all SMs together need for that many cycles, if it is a notable part of the range's."""
    environment = view.result.environment
    rate = environment.get("sm_count", 0) * environment.get("clock_hz", 0) / 1e9
    if not rate or not view.kernel_ns or not _is_users_work(view):
        return None
    return float(cycles / rate) if cycles / rate >= max(_LEAST_SHARE * view.kernel_ns, _LEAST_NS) else None


def _lines(view: RangeView) -> Iterator[Line]:
    return (line for grid in view.range.grids for line in grid.lines)


def _worst(view: RangeView, waste: Callable[[Line], float]) -> list[Line]:
    return sorted(filter(waste, _lines(view)), key=waste, reverse=True)[:_MOST_LINES]


def _excess(actual: float | None, ideal: float | None) -> float:
    return actual - ideal if actual and ideal and actual >= _LEAST_WASTE * ideal else 0


def _wasteful(view: RangeView, kind: str, fault: str, fix: str) -> Iterator[Remark]:
    """Remarks on the lines whose excess of `sectors` or `wavefronts` is costly. `fault` is a format string."""
    counts = attrgetter(kind, f"ideal_{kind}")
    for line in _worst(view, lambda line: _excess(*counts(line))):
        actual, ideal = counts(line)
        if cost := _costly(view, actual - ideal):
            words = fault.format(factor=actual / ideal, actual=actual, ideal=ideal)
            data = {kind: actual, f"ideal_{kind}": ideal, "factor": actual / ideal, "least_ns": cost}
            yield Remark(f"{_where(line)} {words} {_cost(view, cost)} {fix}", **_place(line), **data)


def _has_counted(view: RangeView, kind: str) -> bool:
    return any(getattr(line, kind) is not None for line in _lines(view))


def _where(line: Line) -> str:
    return f"{os.path.basename(line.file)}:{line.line}" if line.file else line.place


def _place(line: Line) -> dict[str, Any]:
    return {"file": line.file, "line": line.line} if line.file else {"kernel": line.kernel, "offset": line.offset}


def _cost(view: RangeView, nanoseconds: float) -> str:
    return f"That takes at least {format_time(nanoseconds)} of {format_time(view.kernel_ns or 0)}."


def uncoalesced(view: RangeView) -> Iterator[Remark]:
    fix = "Have neighbouring threads touch neighbouring addresses, or go through a tile in shared memory."
    fault = "touches {factor:.3g}x the sectors that it needs: {actual:,} for {ideal:,}."
    yield from _wasteful(view, "sectors", fault, fix)
    for row in () if _has_counted(view, "ideal_sectors") else ("global loads", "global stores"):
        requests, moved = (view[L1.counter(column, *L1.rows[row])] or 0 for column in ("requests", "sectors"))
        needed = _most_bytes_used(view, row, requests) / SECTOR_BYTES
        if cost := _costly(view, _excess(moved, needed)):
            used = SECTOR_BYTES * needed / moved
            yield Remark(
                f"{row.capitalize()} use at most {used:.2g} of the {SECTOR_BYTES} bytes in each sector that they "
                f"touch, at {moved / requests:.3g} sectors a request. {_cost(view, cost)} {fix} "
                "--source names the line.",
                access=row,
                sectors=moved,
                requests=requests,
                most_used_bytes=used,
                least_ns=cost,
            )


def _most_bytes_used(view: RangeView, row: str, requests: float) -> float:
    """Goes by what passed between L1 and the registers, which takes in other accesses too, or else by the widest."""
    widest = view.family.widest_access_bytes * WARP
    if row == "global stores":
        cycles, through_registers = view[formulas.STORED_CYCLES], requests
    else:
        cycles = next(filter(None, (view[name] for name in formulas.LOADED_CYCLES)), None)
        through_registers = min(view[formulas.LOADS_TO_REGISTERS] or 0, requests)
    if not cycles:
        return widest * requests
    return min(_BYTES_A_CYCLE * cycles, widest * through_registers) + widest * (requests - through_registers)


def divergence(view: RangeView) -> Iterator[Remark]:
    """Fewer instructions gain no more than the busiest part of memory leaves."""
    instructions, by_threads = view[formulas.WARP_INSTRUCTIONS], view[formulas.THREAD_INSTRUCTIONS]
    if not instructions or by_threads is None or not (grid := _one_kernel(view)):
        return
    threads = math.prod(grid.facts["block"])
    active, present = by_threads / instructions, threads / math.ceil(threads / WARP)
    idle_share = 1 - active / present
    cost = _costly(view, instructions * idle_share / _INSTRUCTIONS_A_CYCLE)
    if not cost or idle_share < _IDLE_THREADS or not view.kernel_ns:
        return
    at_stake_ns = min(cost, view.kernel_ns * (1 - _busiest(view, ("dram", "l2", "l1"))))
    if at_stake_ns >= _DIVERGENT_SHARE * view.kernel_ns:
        yield Remark(
            f"On average {active:.3g} of a warp's {present:.3g} threads take part in an instruction, since they branch "
            f"differently. That takes about {format_time(at_stake_ns)} of {format_time(view.kernel_ns)}. Give "
            "neighbouring threads the same path, so that whole warps work or rest.",
            active_threads=active,
            at_stake_ns=at_stake_ns,
        )


def _busiest(view: RangeView, parts: Collection[str]) -> float:
    """Returns the greatest share of its peak that one of those parts is known to have reached."""
    return max(_dram_load(view), *((view[name] or 0) / 100 for part in parts for name in LOADS[part]))


def bank_conflicts(view: RangeView) -> Iterator[Remark]:
    fix = "Pad each row by one word, or swizzle, so that a warp's threads use different banks."
    fault = "has {factor:.3g}-way bank conflicts: {actual:,} wavefronts of shared memory for {ideal:,}."
    yield from _wasteful(view, "wavefronts", fault, fix)
    for access, counters in {} if _has_counted(view, "ideal_wavefronts") else formulas.SHARED_ACCESSES.items():
        total, conflicts = (view[name] or 0 for name in counters)
        # The counter also takes in waits for other clients of L1, so a small share of it proves nothing.
        cost = _costly(view, conflicts) if total > conflicts >= total / 4 else None
        if cost and (conflicts >= total / 2 or cost >= _CLEAR_SHARE * (view.kernel_ns or 0)):
            factor = total / (total - conflicts)
            yield Remark(
                f"Shared {access} have {factor:.2g}-way bank conflicts: {format_number(conflicts)} of their "
                f"{format_number(total)} wavefronts. {_cost(view, cost)} {fix} --source names the line.",
                access=access,
                wavefronts=total,
                conflicts=conflicts,
                factor=factor,
                least_ns=cost,
            )


def spills(view: RangeView) -> Iterator[Remark]:
    lines = _worst(view, lambda line: line.local_sectors or 0 if line.file else 0)
    counted = sum(view[L1.counter("sectors", *L1.rows[row])] or 0 for row in ("local loads", "local stores"))
    sectors = counted or sum(line.local_sectors or 0 for line in _lines(view))
    if cost := _costly(view, sectors / _LOCAL_SECTORS_A_CYCLE):
        size = grid.facts.get("local_bytes") if (grid := _one_kernel(view)) else None
        yield Remark(
            f"Threads moved {format_number(sectors)} sectors of local memory"
            + (f", of which each has {format_bytes(size)}" if size else "")
            + (f", most at {_where(lines[0])}" if lines else "")
            + f". {_cost(view, cost)} Either registers spill, so allow more (__launch_bounds__, -maxrregcount), or "
            "an array is indexed at run time, so unroll its loops.",
            **(_place(lines[0]) if lines else {}),
            local_sectors=sectors,
            local_bytes=size,
            least_ns=cost,
        )


def _one_kernel(view: RangeView) -> Grid | None:
    """The range's only grid, if that is one launch of the user's."""
    grids = view.range.grids
    return grids[0] if len(grids) == 1 and "blocks_per_sm" in grids[0].facts and _is_users_work(view) else None


def few_blocks(view: RangeView) -> Iterator[Remark]:
    if not (grid := _one_kernel(view)) or (view.kernel_ns or 0) < _LEAST_KERNEL_NS or view.contended:
        return
    blocks, sms = math.prod(grid.facts["grid"]), grid.facts.get("sms_granted") or grid.facts["sm_count"]
    if blocks <= _FEW_BLOCKS * sms and not _is_dram_bound(view) and _ran_alone(view, grid, blocks / sms):
        yield Remark(
            f"It has {blocks:,} block{'s' * (blocks != 1)} for {sms} SMs, so {sms - blocks} stay idle for its "
            f"{format_time(view.kernel_ns or 0)}. Divide the work into more blocks, or run other work beside it.",
            blocks=blocks,
            sms=sms,
            at_stake_ns=(view.kernel_ns or 0) * (1 - blocks / sms),
        )


def _ran_alone(view: RangeView, grid: Grid, share_of_sms: float) -> bool:
    """Whether the counters show no more than its own blocks can do. A kernel may launch others, which fill the GPU."""
    own_warps = math.prod(grid.facts["grid"]) * math.ceil(math.prod(grid.facts["block"]) / WARP)
    cycles = (view.kernel_ns or 0) * view.result.environment.get("clock_hz", 0) / 1e9
    if (warp_cycles := view[formulas.WARPS_ACTIVE]) is not None and cycles:
        return bool(warp_cycles <= _MARGIN * own_warps * cycles)
    issue = [load for name in LOADS["issue"] if (load := view[name]) is not None]
    return bool(issue) and max(issue) <= 100 * share_of_sms


def _dram_load(view: RangeView) -> float:
    peak = (view.result.environment.get("peaks") or {}).get("dram")
    moved = sum(view.dram_bytes(direction) or 0 for direction in ("read", "write"))
    return float(moved * 1e9 / view.kernel_ns / peak) if peak and view.kernel_ns else 0


def _is_dram_bound(view: RangeView) -> bool:
    return _dram_load(view) >= _DRAM_BOUND


def low_occupancy(view: RangeView) -> Iterator[Remark]:
    """A GEMM has few warps by design, so there must also be evidence that these wait for their own loads."""
    if not (grid := _one_kernel(view)) or (nanoseconds := view.kernel_ns or 0) < _LEAST_KERNEL_NS:
        return
    facts, fitting = grid.facts, grid.facts["blocks_per_sm"]
    block_warps = math.ceil(math.prod(facts["block"]) / WARP)
    warps, most = fitting * block_warps, facts["sm_warps"]
    fills_gpu = math.prod(facts["grid"]) > fitting * facts["sm_count"]
    if not fills_gpu or warps > _LOW_OCCUPANCY * most or fitting >= facts["sm_blocks"] or _is_dram_bound(view):
        return
    waiting, active = (view[name] or 0 for name in (formulas.WARPS_WAITING_FOR_MEMORY, formulas.WARPS_ACTIVE))
    loads = view[L1.counter("requests", *L1.rows["global loads"])] or 0
    if not active or waiting < _MOSTLY_WAITING * active or loads * _LOAD_NS < nanoseconds * warps * facts["sm_count"]:
        return
    shared = facts["static_shared_bytes"] + facts["dynamic_shared_bytes"]
    by_registers = (launch_value("launch__occupancy_limit_registers", facts) or math.inf) <= fitting
    cause = f"{facts['registers']} registers a thread" if by_registers else f"{format_bytes(shared)} of shared memory"
    fix = "Ask for more blocks an SM with __launch_bounds__" if by_registers else "Use less of it in each block"
    yield Remark(
        f"With {cause}, an SM holds {warps} of its {most} warps, and those wait for memory {waiting / active:.0%} of "
        f"the time. {fix}, or have each thread keep more loads in flight.",
        limit="registers" if by_registers else "shared memory",
        warps=warps,
        sm_warps=most,
        waiting_pct=100 * waiting / active,
        at_stake_ns=nanoseconds * waiting / active * (1 - warps / most),
    )


def migration(view: RangeView) -> Iterator[Remark]:
    moved, nanoseconds = view.range.evidence.get("migrated_bytes"), view.kernel_ns
    if isinstance(moved, int) and nanoseconds and nanoseconds >= _LEAST_KERNEL_NS and _is_users_work(view):
        at_stake_ns = min(nanoseconds * (1 - _busiest(view, LOADS)), _FAULT_NS + moved / _MIGRATED_BYTES_A_NS)
        if at_stake_ns >= _CLEAR_SHARE * nanoseconds:
            yield Remark(
                f"Its {format_time(nanoseconds)} include page faults, which brought {format_bytes(moved)} of managed "
                "memory from the host. Move that beforehand with cudaMemPrefetchAsync, or keep it on the GPU.",
                migrated_bytes=moved,
                at_stake_ns=at_stake_ns,
            )
