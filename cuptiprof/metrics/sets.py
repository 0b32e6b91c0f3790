"""Named sets of metrics."""

from __future__ import annotations

from cuptiprof.cupti.host import Chip
from cuptiprof.formulas import FLOPS, portable_metrics
from cuptiprof.hierarchy import L1, L2
from cuptiprof.loads import load_counters

_L1 = ("l1.load_sectors", "l1.load_hit_pct", L1.headline, *L1.counters())
_L2 = (*L2.counters(), L2.headline, "l2.read_sectors", "l2.read_hit_pct", "l2.read_miss_pct", "l2.write_sectors")
_DRAM = ("dram.read_bytes", "dram.write_bytes")

DEFAULT_SET = "memory"
TIME = "time"  # every measurement has times, so this set has no members
SAMPLED = "sampled"  # nor has this one, whose counters are read from outside the program: see `metrics/sampled.py`
SETS = {
    "memory": (*_L1, *_L2, "l2.far_hit_sectors", *_DRAM),
    "l1": _L1,
    "l2": _L2,
    "dram": _DRAM,
    "one-pass": ("l1.load_sectors", "l1.load_hit_pct", "l2.read_hit_estimate_pct", *_DRAM),
    "roofline": (*FLOPS, *_DRAM, "l2.read_hit_pct"),  # and the loads that the chip needs
    TIME: (),
    SAMPLED: (),
}


def members(name: str, chip: Chip) -> list[str]:
    """What a chip lacks is left out, unless that is everything: then the error can name it."""
    portable = portable_metrics(chip.family)
    present = [each for each in SETS[name] if (portable[each].on(chip) if each in portable else each in chip)]
    if name == "roofline":
        present += load_counters(chip, chip.family, beside_flops=True)
    return present or list(SETS[name])
