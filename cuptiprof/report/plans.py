"""A dry run's plan, and a list of metrics, as tables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cuptiprof.report import cells
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.units import format_bytes, format_time

_MOST_WORKLOADS = 40
_MOST_IN_DETAIL = 3


def describe_plan(plan: Mapping[str, Any]) -> Iterator[Block]:
    passes = "sampled in one run" if plan["sampled"] else cells.plural(plan["passes"], "pass")
    counts = [cells.plural(len(plan["metrics"]), "metric"), passes]
    counts += [cells.plural(plan["points"], "sweep point")] if plan["points"] > 1 else []
    yield Heading(f"Plan for {plan['chip']}: {', '.join(counts)}")
    remarks = {**plan["labels"], **{name: f"unavailable: {why}" for name, why in plan["unavailable"].items()}}
    yield Table(("", ""), [(name, remarks.get(name, "")) for name in plan["metrics"]], "ll")
    for key, value in plan["settings"].items():
        name, _, unit = key.rpartition("_")
        yield from [Text(f"{name}: {format_time(value) if unit == 'ns' else format_bytes(value)}")] if value else []
    for workload in plan["workloads"][:_MOST_WORKLOADS]:
        yield Heading(workload["name"] + (f" [{cells.point_text(workload['point'])}]" if workload["point"] else ""))
        rows = [("spec", workload["spec"])]
        rows += [(key, str(workload[key])) for key in ("signature", "grid", "block") if key in workload]
        for key, words in (("size_bytes", "size"), ("footprint_bytes", "footprint")):
            rows += [(words, f"{workload[key]:,} bytes ({format_bytes(workload[key])})")] if key in workload else []
        for key, words in (("read_sectors", "reads"), ("write_sectors", "writes")):
            rows += [(words, f"{workload[key]:,} sectors")] if workload.get(key) else []
        yield from (Text(f"{key}: {value}") for key, value in rows)
    if (more := len(plan["workloads"]) - _MOST_WORKLOADS) > 0:
        yield Text(f"and {more:,} more; --format json lists them all", quiet=True)
    yield Heading("Not checked")
    yield from (Text(f"- {item}") for item in plan["unchecked"])


def describe_metrics(entries: Sequence[Mapping[str, Any]], chip: str) -> Iterator[Block]:
    """Suffixes are listed only where few metrics match."""
    for entry in entries:
        yield Heading(f"{entry['name']}  [{', '.join(filter(None, (entry['type'], entry['unit'])))}]")
        yield Text(entry["description"])
        if entry["formula"]:
            yield Text(f"= {entry['formula']}", quiet=True)
        if entry["suffixes"] and len(entries) <= _MOST_IN_DETAIL:
            yield Text("Suffixes: " + " ".join(entry["suffixes"]), quiet=True)
    yield Heading(f"{cells.plural(len(entries), 'metric')} on {chip}")
    yield Text("A counter takes a suffix such as .sum, a ratio .pct or .ratio.", quiet=True)
