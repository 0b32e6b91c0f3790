"""A metric's unit. It is worked out from the base name's, because CUPTI 13.5 takes no notice of the suffix."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from cuptiprof.cupti.host import Chip

# CUPTI joins a product's factors with nothing between them. One of any two is among these.
_FACTOR = re.compile("((?:gpc|sys|fbp|dram)_cycle|^byte|^l2_request)")


def units_of(chip: Chip, names: Iterable[str]) -> dict[str, str]:
    parts = {name: chip.split(name) for name in names}
    described = chip.describe(base for base, _ in parts.values())
    return {name: unit_with(described[base].unit, suffix) for name, (base, suffix) in parts.items()}


def unit_with(base_unit: str, suffix: str = "") -> str:
    """`byte/second` for `byte` and `.sum.per_second`."""
    if ".pct" in suffix:
        return "percent"
    over, _, under = base_unit.partition("/")
    above, below = _factors(over), _factors(under)
    if suffix.endswith(".per_second"):
        below["second"] += 1
    elif ".per_cycle_" in suffix or suffix.endswith(".peak_sustained"):
        below["cycle"] += 1
    top, bottom = "*".join((above - below).elements()), "/".join((below - above).elements())
    return f"{top or 1}/{bottom}" if bottom else top


def _factors(product: str) -> Counter[str]:
    """CUPTI says whose sector or cycle it is, which the metric's name already does."""
    return Counter(factor.rpartition("_")[2] for factor in _FACTOR.split(product) if factor)
