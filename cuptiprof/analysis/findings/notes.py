"""Notes on numbers that are right but look wrong."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof import formulas
from cuptiprof.analysis.contention import AFTER, VICTIM, grid_named
from cuptiprof.analysis.findings.remark import Remark
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.errors import some
from cuptiprof.hierarchy import L2
from cuptiprof.units import SECTOR_BYTES, format_number, format_time

_LEAST_FACTOR = 1.2
_NOTABLE_SHARE = 0.1
_FAR_SHARE = 0.02
_ABOVE_FLOOR = 2
_LEAST_DILUTION = 1.1
_SM_ROWS = [L2.counter("sectors", part) for row in L2.rows.values() for part in row if "_tex_" in part]


def fetch_granularity(view: RangeView) -> Iterator[Remark]:
    reads, hits = view[formulas.SM_READS], view[formulas.SM_READ_HITS]
    if not reads or view.contended:
        return
    wanted = reads - (hits or 0)
    fetched, where = view[formulas.SM_READ_MISSES], "L2 fetched"
    if fetched is None:  # DRAM's count will do if nothing else can explain it
        fetched, where = (view.dram_bytes("read") or 0) / SECTOR_BYTES, "DRAM delivered"
        if wanted < (view.floor() or 0) or (view[formulas.SM_WRITES] or 0) > _NOTABLE_SHARE * wanted:
            return
    # A sector that comes along unasked is no waste if it is then read, as a hit, or if DRAM did not have to deliver it.
    delivered = fetched if (dram := view.dram_bytes("read")) is None else dram / SECTOR_BYTES
    if wanted >= _FAR_SHARE * reads and min(fetched, delivered) >= _LEAST_FACTOR * wanted + (hits or 0):
        size = view.settings.fetch_granularity or 64
        state = "that may have missed" if hits is None else "that were not in L2"
        yield Remark(
            f"SMs asked for {format_number(wanted)} sectors {state}, and {where} {format_number(fetched)}: a factor "
            f"of {fetched / wanted:.2g}. A miss fetches {size} bytes, and the extra sectors count as misses too. "
            "Read neighbouring sectors together, or try --fetch-granularity 32.",
            wanted_sectors=wanted,
            fetched_sectors=fetched,
            fetch_bytes=size,
        )


def write_hits(view: RangeView) -> Iterator[Remark]:
    reads, writes, hits = (view[name] for name in (formulas.SM_READS, formulas.SM_WRITES, formulas.SM_WRITE_HITS))
    if reads is None or not writes or not hits or view.contended:
        return
    if hits > _NOTABLE_SHARE * (reads + writes) and any(map(_counts_write_hits, view.range.metrics)):
        found = view[formulas.SM_READ_HITS]
        own = f"Reads alone hit {100 * found / reads:.1f}%. " if reads and found is not None else ""
        yield Remark(
            f"{100 * hits / writes:.0f}% of the {format_number(writes)} sectors written count as hits, since L2 takes "
            f"a write without fetching anything. That lifts any overall hit rate. {own}"
            "Judge reuse by l2.read_hit_pct.",
            write_sectors=writes,
            write_hit_sectors=hits,
            read_sectors=reads,
            read_hit_sectors=found,
        )


def _counts_write_hits(name: str) -> bool:
    return name.startswith("lts__") and "hit" in name and "_op_read" not in name


def far_partition(view: RangeView) -> Iterator[Remark]:
    reads, far, misses = (view[name] for name in (formulas.SM_READS, formulas.FAR_HITS, formulas.SM_READ_MISSES))
    dram, whose = view.dram_bytes("read"), "SMs'"
    if far is None and misses and dram is not None and view.result.environment.get("l2_halves"):
        far = misses - dram / SECTOR_BYTES
    if view.contended and view.range.name not in (VICTIM, AFTER):
        own = {name: value.median for name, value in grid_named(view.range, VICTIM).metrics.items()}
        reads, far, whose = own.get("l2.read_sectors"), own.get("l2.far_hit_sectors"), "the victim's"
    if reads and far and far > max(_FAR_SHARE * reads, _ABOVE_FLOOR * (view.floor() or 0)):
        yield Remark(
            f"{format_number(far)} sectors, against {whose} {format_number(reads)} reads, missed in the half of L2 "
            "next to their SM and were found in the other half. They count as misses, but cost no DRAM read. "
            "Judge DRAM traffic by dram.read_bytes.",
            far_hit_sectors=far,
            read_sectors=reads,
        )


def other_clients(view: RangeView) -> Iterator[Remark]:
    total, own = view[formulas.L2_SECTORS], view[formulas.SM_SECTORS]
    if own is None and None not in (rows := [view[name] for name in _SM_ROWS]):
        own = sum(filter(None, rows))
    fabric = view[formulas.FABRIC_SECTORS] if view.result.environment.get("l2_halves") else 0
    if not total or own is None or fabric is None:
        return
    other = total - own - fabric
    if other > max(_NOTABLE_SHARE * total, _ABOVE_FLOOR * (view.floor() or 0)):
        yield Remark(
            f"{format_number(other)} sectors ({other / total:.0%} of L2's traffic) came from clients other than SMs' "
            "loads and stores: copies, instruction and constant fetches, or another process. Totals include them; "
            "the l2.* metrics do not.",
            other_sectors=other,
            total_sectors=total,
        )


def host_time(view: RangeView) -> Iterator[Remark]:
    kernels, span = view.range.evidence.get("over_ns"), view.range.span_ns.median
    if kernels and span and span >= _LEAST_DILUTION * kernels:
        yield Remark(
            f"Kernels ran for {format_time(kernels)} of the {format_time(span)} from the first one's start to the last "
            "one's end; the rest was mostly the host's. Rates and shares of the peak are over the kernels' time. "
            f"Over the whole they would be {kernels / span:.0%} of what is shown.",
            kernel_ns=kernels,
            span_ns=span,
        )


def overlapping_ranges(view: RangeView) -> Iterator[Remark]:
    if names := view.range.evidence.get("overlapping"):
        yield Remark(
            f"Another thread had {some(names, 3)} open meanwhile. Counters cover the whole context, so each range has "
            "the kernels of both, and each beginning and end waited for the GPU. --nvtx-include picks one.",
            ranges=list(names),
        )


def whole_graph(view: RangeView) -> Iterator[Remark]:
    if why := view.range.evidence.get("whole_graph"):
        times = (
            "Each of its kernels has its own time" if len(view.range.grids) > 1 else "`--set time` times its kernels"
        )
        yield Remark(f"This graph was measured whole, because it {why}. {times}; the counters are totals.", reason=why)
