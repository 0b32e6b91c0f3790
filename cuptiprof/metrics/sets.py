"""Named sets of metrics."""

from __future__ import annotations

from cuptiprof.counters.host import Chip
from cuptiprof.formulas import Formula

DEFAULT_SET = "memory"
SETS = {"memory": "hit rates and traffic from L1 through L2 to DRAM"}


def members(name: str, chip: Chip) -> dict[str, Formula | None]:
    """The set's metrics on this chip, each with its formula if it has one of its own."""
    return dict.fromkeys(
        ("l1.load_hit_pct", "l2.read_sectors", "l2.read_hit_pct", "dram.read_bytes", "dram.write_bytes")
    )
