"""ncu's expressions for NVTX ranges: `step/`, `[step/*/matmul]`, `solver@sweep/`, `request,reply`, `regex:layer.*/`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from cuptiprof.errors import InputError, shown
from cuptiprof.expressions import Expression

Matcher = Callable[[str], bool]
_REGEX = "regex:"
_DEFAULT_DOMAIN = "<default domain>"
_UNESCAPED = r"(?<!\\)"


class Label(NamedTuple):
    """What a range is called."""

    domain: str  # empty for the default one
    name: str

    def __str__(self) -> str:
        name = self.name or "(unnamed)"
        return f"{self.domain}@{name}" if self.domain else name


class Around(NamedTuple):
    """The ranges that are open: one thread's pushed ones from the outermost in, and all the started ones."""

    pushed: Sequence[Label] = ()
    started: Sequence[Label] = ()


class _Any(Enum):
    """A wildcard in a stack."""

    ONE = "+"
    MANY = "*"


_Step = Matcher | _Any


@dataclass(frozen=True)
class NvtxExpression:
    """A stack of pushed ranges, or a set of started ones, in one domain."""

    domain: Matcher
    steps: tuple[_Step, ...]
    pushed: bool
    at_top: bool = False

    def holds(self, around: Around) -> bool:
        """Whether work is inside what it describes."""
        if self.pushed:
            return self._on_stack(around.pushed, at_top=self.at_top)
        names = [label.name for label in around.started if self.domain(label.domain)]
        return all(isinstance(step, _Any) or any(map(step, names)) for step in self.steps)

    def begins_with(self, newest: Label, around: Around, *, pushed: bool) -> bool:
        """Whether the range that has just begun is the one that it describes, and not just inside that."""
        if pushed != self.pushed or not self.domain(newest.domain):
            return False
        if pushed:
            return self._on_stack(around.pushed, at_top=True)
        return self.holds(around) and any(isinstance(step, _Any) or step(newest.name) for step in self.steps)

    def _on_stack(self, pushed: Sequence[Label], *, at_top: bool) -> bool:
        domains = {label.domain for label in pushed if self.domain(label.domain)}
        stacks = ([label.name for label in pushed if label.domain == domain] for domain in domains)
        steps = self.steps if at_top else (*self.steps, _Any.MANY)
        return any(_fits(steps, stack) for stack in stacks)


def _fits(steps: Sequence[_Step], stack: Sequence[str]) -> bool:
    reached = {0}  # how much of the stack the steps so far can have used
    for step in steps:
        if step is _Any.MANY:
            reached = set(range(min(reached), len(stack) + 1)) if reached else reached
        else:
            reached = {at + 1 for at in reached if at < len(stack) and (isinstance(step, _Any) or step(stack[at]))}
    return len(stack) in reached


def parse_expression(text: str) -> NvtxExpression:
    is_regex = text.startswith(_REGEX)
    *domain, ranges = re.split(f"{_UNESCAPED}@", text.removeprefix(_REGEX))
    if len(domain) > 1:
        raise InputError(f"The NVTX filter {shown(text)} names two domains. Give each its own, or write \\@ in a name.")
    at_bottom, at_top = ranges.startswith("["), bool(re.search(r"(?<![\\/])\]$", ranges))
    ranges = ranges[at_bottom : len(ranges) - at_top]
    if is_regex:  # a slash marks a bracket at either end as the pattern's own
        ranges = re.sub(r"^/(?=\[)|/(?=\]$)", "", ranges)
    pushed = at_bottom or at_top or bool(re.search(f"{_UNESCAPED}/", ranges))
    names = re.split(_UNESCAPED + ("/" if pushed else ","), ranges)
    names = names[:-1] if pushed and len(names) > 1 and not names[-1] else names
    if not all(names):
        raise InputError(f"The NVTX filter {shown(text)} lacks a name. Write NAME/ for a pushed range, or else NAME.")

    def matcher(name: str) -> Matcher:
        if is_regex:
            return Expression(name, called=f"{shown(name)} in the NVTX filter {shown(text)}").found_in
        return re.sub(r"\\(.)", r"\1", name).__eq__

    named = matcher(domain[0]) if domain and domain[0] else _DEFAULT_DOMAIN.__eq__
    steps = [_Any(name) if name in ("+", "*") and pushed else matcher(name) for name in names]
    start = [_Any.MANY] * (pushed and not at_bottom)
    return NvtxExpression(lambda name: named(name or _DEFAULT_DOMAIN), (*start, *steps), pushed, at_top)


@dataclass(frozen=True)
class NvtxFilter:
    """Takes what any of `include` describes, or everything if there is none, less what any of `exclude` does."""

    include: tuple[NvtxExpression, ...] = ()
    exclude: tuple[NvtxExpression, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def takes_launch(self, around: Around) -> bool:
        return (not self.include or any(each.holds(around) for each in self.include)) and not self._excludes(around)

    def takes_range(self, newest: Label, around: Around, *, pushed: bool) -> bool:
        included = not self.include or any(each.begins_with(newest, around, pushed=pushed) for each in self.include)
        return included and not self._excludes(around)

    def _excludes(self, around: Around) -> bool:
        return any(each.holds(around) for each in self.exclude)
