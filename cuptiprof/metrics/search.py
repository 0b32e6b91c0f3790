"""Lists a chip's metrics with their units and descriptions."""

from __future__ import annotations

import fnmatch
from dataclasses import dataclass

from cuptiprof.cupti.host import Chip
from cuptiprof.formulas import PORTABLE, portable_metrics
from cuptiprof.metrics import patterns
from cuptiprof.metrics.dimensions import unit_with
from cuptiprof.metrics.foreign import EQUIVALENTS


@dataclass(frozen=True)
class Entry:
    """One metric, as `cuptiprof metrics` lists it."""

    name: str
    type: str
    unit: str
    description: str
    formula: str | None = None
    suffixes: tuple[str, ...] = ()


def search(chip: Chip, pattern: str = "") -> list[Entry]:
    """Metrics whose name or description has every word of the pattern. A name can also match a glob or `regex:`."""
    wanted = pattern.strip()
    if equivalent := EQUIVALENTS.get(wanted.lower()):
        formula = equivalent.metric
        unit = "" if isinstance(formula, str) else formula.unit
        return [Entry(wanted.lower(), "translated", unit, equivalent.caveat or "Another tool's name", str(formula))]
    entries = [
        Entry(name, "portable", each.unit, each.about, str(each.on(chip) or f"unavailable: {each.lacking}"))
        for name, each in portable_metrics(chip.family).items()
        if each.on(chip) or not chip.sampling  # the chip may well have the counters, for ranges
    ] + [
        Entry(name, chip.base_metrics[name], unit_with(each.unit), each.text, None, chip.suffixes(name))
        for name, each in chip.describe(chip.base_metrics).items()
    ]
    if wanted in chip:
        return [entry for entry in entries if entry.name == chip.split(wanted)[0]]
    if wanted.startswith(patterns.PREFIX):
        expression = patterns.compile_pattern(wanted)
        found = {chip.split(name)[0] for name in patterns.matching(chip, expression)}
        found.update(filter(expression.found_in, PORTABLE))
        return [entry for entry in entries if entry.name in found]
    if "*" in wanted or "?" in wanted:
        return [entry for entry in entries if fnmatch.fnmatchcase(entry.name.lower(), wanted.lower())]
    words = wanted.lower().split()
    return [entry for entry in entries if all(word in f"{entry.name} {entry.description}".lower() for word in words)]
