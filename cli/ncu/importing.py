"""`-i`: a saved result, less what the filters leave out."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from cuptiprof.errors import InputError, shown
from cuptiprof.export.ncu_pages import launch_facts
from cuptiprof.expressions import Expression
from cuptiprof.metrics.subjects import SUBJECTS
from cuptiprof.names.spellings import SPELLINGS
from cuptiprof.result import Range, Result
from cuptiprof.units import parse_count

from .arguments import Arguments
from .paths import result_name

_NOT_OBEYED = "kernel-regex kernel-id launch-skip-before-match devices nvtx-include nvtx-exclude set export"


def imported_path(given: Arguments) -> str:
    if option := next(filter(given.__contains__, _NOT_OBEYED.split()), None):
        raise InputError(f"--{option} cannot be obeyed with --import. Use -k, -s, -c, --metrics or --section.")
    path = str(given.last("import"))
    if os.path.exists(result_name(path)):
        return result_name(path)
    if path.endswith(".ncu-rep") and os.path.exists(path):
        raise InputError(f"{shown(path, 200)} is ncu's own report, which only ncu reads. Measure again with -o.")
    return path


def filtered(result: Result, given: Arguments) -> Result:
    ranges = list(result.ranges)
    if (name := given.last("kernel-name")) is not None:
        matches, spell = _matcher(name), SPELLINGS[given.choice("kernel-name-base", *SPELLINGS)]
        ranges = [each for each in ranges if matches(spell(_symbol(each)))]
    ranges = ranges[parse_count(given.last("launch-skip") or "0", "--launch-skip", least=0) :]
    if (count := given.last("launch-count")) is not None:
        ranges = ranges[: parse_count(count, "--launch-count")]
    if ranges and ("metrics" in given or "section" in given):
        wanted = [_matcher(name) for names in given.all("metrics") for name in names.split(",")]
        titles = _titles(given.all("section"))
        ranges = [_with_only(each, wanted, titles) for each in ranges]
    return replace(result, ranges=tuple(ranges))


def _symbol(each: Range) -> str:
    return str(launch_facts(each).get("symbol", each.name))


def _matcher(text: str, *, whole: bool = False) -> Callable[[str], bool]:
    if text.startswith("regex:"):
        return Expression(text.removeprefix("regex:"), called=shown(text), whole=whole).found_in
    return text.__eq__


def _titles(sections: Sequence[str]) -> set[str]:
    patterns = [_matcher(each, whole=True) for each in sections if each.startswith("regex:")]
    names = {name for each in sections for name in each.lower().split(",")}
    chosen = (name for name in SUBJECTS if name.lower() in names or any(matches(name) for matches in patterns))
    return {SUBJECTS[name].title for name in chosen}


def _with_only(each: Range, wanted: list[Callable[[str], bool]], titles: set[str]) -> Range:
    listed = [name for name in each.metrics if any(one(name) or one(name.partition(".")[0]) for one in wanted)]
    sections = {title: section for title, section in (each.settings.sections or {}).items() if title in titles}
    kept = {*listed, *(name for section in sections.values() for name in (*section["header"], *section["body"]))}
    metrics = {name: value for name, value in each.metrics.items() if name in kept}
    return replace(each, metrics=metrics, settings=replace(each.settings, sections=sections, listed=tuple(listed)))
