"""The metrics that an Nsight Compute section file, or a piece of one, asks for on a chip."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cuptiprof import files
from cuptiprof.cupti.host import Chip
from cuptiprof.errors import InputError, shown
from cuptiprof.metrics.textproto import Message, parse

_METRIC_BLOCKS = {"", "metrics", "metric", "valuepercyclemetrics", "cyclespersecondmetric"}


@dataclass
class Section:
    """The metrics of a section file, and what had to be left out."""

    labels: dict[str, str | None] = field(default_factory=dict)  # by metric name, in order
    skipped: dict[str, str] = field(default_factory=dict)  # a name, and why it is not collected


def read_section(path: str, chip: Chip) -> Section:
    if re.fullmatch(r"\w+", path) and not os.path.exists(path):
        raise InputError(
            f"There is no file {shown(path)}. --section takes a path, where ncu takes an identifier: its own files "
            "are in its `sections` folder. For MemoryWorkloadAnalysis, use --set memory."
        )
    root, section = parse(files.read_text(path), shown(path, 200)), Section()
    defined = root.blocks("metricdefinitions") + root.blocks("metricdefinitions", "metricdefinitions")
    for name in filter(None, (each.text("name") for each in defined)):
        section.skipped[name] = "formulas of the section's own, not counters"
    for name, label, obstacle in _entries("", root, chip, None):
        if obstacle:
            section.skipped.setdefault(name, obstacle)
        elif name not in section.skipped or "formulas" not in section.skipped[name]:
            section.labels[name] = section.labels.get(name) or label
    section.skipped = {name: why for name, why in section.skipped.items() if name not in section.labels}
    if not section.labels and (identifier := root.text("identifier")):
        section.skipped[identifier] = f"a section with no counter for {chip.name}"
    if not section.labels and not section.skipped:
        raise InputError(f'{shown(path, 200)} names no metric. It needs blocks like Metrics {{ Name: "..." }}.')
    return section


def _entries(
    key: str, block: Message, chip: Chip, obstacle: str | None
) -> Iterator[tuple[str, str | None, str | None]]:
    """Each metric's name and label, and what keeps it from being collected."""
    named = key in _METRIC_BLOCKS and block.text("name")
    options = (each for each in block.blocks("options") if named and each.text("name") and _applies(each, chip))
    chosen = next(options, block)
    if not _applies(chosen, chip):
        obstacle = obstacle or f"filtered out for {chip.name}"
    if key == "timeline" and not chip.sampling:
        obstacle = obstacle or "sampled over time, as `cuptiprof timeline` does"
    if named:
        scaled = block.text("multiplier")  # the label describes a multiple of the metric
        yield (
            (chosen.text("name") or "").strip(),
            None if scaled else chosen.text("label") or block.text("label"),
            obstacle,
        )
        if key:
            return
    for base in block.blocks("basenames", "basename"):
        for suffix in block.blocks("suffixes", "suffix"):
            for name, label, hindered in _entries("metric", base, chip, obstacle):
                labels = filter(None, (label, suffix.text("label")))
                yield name + (suffix.text("name") or ""), ", ".join(labels), hindered
    for inner_key, inner in block.fields:
        if isinstance(inner, Message):
            yield from _entries(inner_key, inner, chip, obstacle)


def _applies(block: Message, chip: Chip) -> bool:
    """A filter's Items replace its own bounds, and any one of them will do."""

    def bound(item: Message, key: str) -> int:
        text = item.text(key) or str(chip.capability)
        if not (number := re.fullmatch(r"(?:cc_|sm_)?([0-9]{2,3})", text, re.IGNORECASE)):
            raise InputError(f"A section's filter has the architecture {shown(text)}. Write it like CC_90.")
        return int(number[1])

    return all(
        any(
            bound(item, "minarch") <= chip.capability <= bound(item, "maxarch")
            for item in each.blocks("items") or [each]
        )
        for each in block.blocks("filter")
    )
