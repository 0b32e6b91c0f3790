"""The memory-flow diagram: from the SMs through L1 and L2 to DRAM."""

from __future__ import annotations

from cuptiprof.analysis.range_view import RangeView
from cuptiprof.export.markup import escape
from cuptiprof.formulas import L1_LOADS, L1_STORES, PORTABLE, SM_READS, SM_WRITES
from cuptiprof.report import cells
from cuptiprof.units import SECTOR_BYTES, format_bandwidth, format_bytes

_THICKEST = 12  # pixels


def draw_flow(view: RangeView) -> str:
    """Empty where none of its counters was collected. An arrow's thickness is in step with its bytes."""

    def moved(counter: str) -> float | None:
        return None if (sectors := view[counter]) is None else sectors * SECTOR_BYTES

    links = [
        (moved(L1_LOADS), moved(L1_STORES)),
        (moved(SM_READS), moved(SM_WRITES)),
        (view.dram_bytes("read"), view.dram_bytes("write")),
    ]
    if not (known := [size for link in links for size in link if size is not None]):
        return ""

    def arrow(kind: str, size: float | None) -> str:
        if size is None:
            return f'<div class="arrow {kind} unknown"><i></i><span>{kind}s not collected</span></div>'
        thickness = 1 + _THICKEST * max(size, 0) / max(*known, 1)
        label = f"<span>{kind}s <b>{format_bytes(size)}</b></span>"
        return f'<div class="arrow {kind}"><i style="--t:{thickness:.1f}px"></i>{label}</div>'

    environment, dram = view.result.environment, sum(size or 0 for size in links[2])
    nodes = {
        "SMs": str(environment.get("sm_count", "")),
        "L1": _rate(view, "l1.load_hit_pct", "of loads hit"),
        "L2": _rate(view, "l2.read_hit_pct", "of reads hit")
        or _rate(view, "l2.read_hit_estimate_pct", "hit, estimated"),
        "DRAM": format_bandwidth(dram * 1e9 / view.kernel_ns) if dram and view.kernel_ns else "",
    }
    boxes = [f'<div class="node"><b>{name}</b><span>{escape(text)}</span></div>' for name, text in nodes.items()]
    between = [f'<div class="link">{arrow("read", read)}{arrow("write", written)}</div>' for read, written in links]
    parts = "".join(box + link for box, link in zip(boxes, [*between, ""], strict=True))
    title = escape(cells.title(view.range)) + ", totals over both" * (view.contended and len(view.range.grids) > 1)
    return f'<figure><figcaption>{title}</figcaption><div class="flow">{parts}</div></figure>'


def _rate(view: RangeView, name: str, words: str) -> str:
    """Also where only the counts behind it were collected."""
    formula, rate = PORTABLE[name], view[name]
    counts = {counter: count for counter in formula.counters if (count := view[counter]) is not None}
    if rate is None and len(counts) == len(formula.counters):
        rate = formula.evaluate(counts)
    return "" if rate is None else f"{cells.percent(rate)} {words}"
