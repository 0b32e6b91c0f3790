"""`--fail-if`: limits on how much a metric may change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cuptiprof.analysis.comparison import FEWEST_SAMPLES, Change
from cuptiprof.errors import InputError, shown
from cuptiprof.units import parse_number, parse_seconds

_LIMIT = re.compile(r"([^<>]+|.+:[^<>:]+)([<>])(=?)\s*([-+]?)\s*([^<>%+-][^<>%]*)(%?)")
_FORMS = "'dram.read_bytes>+5%', 'time>+20us' or, in points, 'together:l2.read_hit_pct<-3'"


@dataclass(frozen=True)
class Threshold:
    text: str
    range: str  # globs
    metric: str
    direction: int  # 1 for >, -1 for <
    inclusive: bool
    amount: float
    relative: bool
    signed: bool
    in_time: bool

    def matches(self, change: Change) -> bool:
        paths = ("/".join(change.range.path), change.range.name)
        names = (change.metric.lower(), *(["time"] if change.metric in ("span_ns", "duration_ns") else []))
        return (self.range in paths or any(fnmatchcase(path, self.range) for path in paths)) and any(
            fnmatchcase(name, self.metric) for name in names
        )

    def exceeded_by(self, change: Change) -> bool:
        moved = change.percent if self.relative else change.difference
        return moved is not None and (
            self.direction * (moved - self.amount) > 0 or (self.inclusive and moved == self.amount)
        )


@dataclass(frozen=True)
class Outcome:
    threshold: Threshold
    broken: Sequence[Change]
    doubtful: Sequence[Change]  # past the limit by their medians, but within the noise; or with no value
    checked: int


def parse_threshold(text: str) -> Threshold:
    if len(text) > 4096 or not (match := _LIMIT.fullmatch(text.strip())):
        raise InputError(f"The limit {shown(text)} is not [RANGE:]METRIC>+CHANGE. Write it in quotes, like {_FORMS}.")
    target, operator, equals, sign, number, percent = match.groups()
    if not sign and not (percent and operator == ">"):
        raise _unsigned(text)
    in_time = bool(re.search(r"[\d\s][mun\xb5]?s$", number))
    amount = 1e9 * parse_seconds(number, "The limit") if in_time else float(parse_number(number))
    scope, _, metric = target.rpartition(":")
    return Threshold(
        text, scope.strip() or "*", metric.strip().lower(), 1 if operator == ">" else -1, bool(equals),
        -amount if sign == "-" else amount, bool(percent), bool(sign), in_time,
    )  # fmt: skip


def _unsigned(text: str) -> InputError:
    return InputError(
        f"The limit {shown(text)} could be a value or a change. Limits are on changes: add + or -, like {_FORMS}."
    )


def check(threshold: Threshold, changes: Sequence[Change]) -> Outcome:
    """Noise breaks no limit. But with too few samples to show the noise, the medians decide."""
    matched = [change for change in changes if change.comparable and threshold.matches(change)]
    if all(change.difference is None for change in matched):
        names = list(dict.fromkeys(each.metric for each in changes if each.comparable and each.difference is not None))
        raise InputError(
            f"The limit {shown(threshold.text)} matches no value that both results have, so it could never fail.\n"
            f"They have: {', '.join(names[:20]) or 'no range in common'}{', ...' * (len(names) > 20)}."
        )
    if not threshold.signed and any(change.unit == "percent" for change in matched):
        raise _unsigned(threshold.text)
    if other := next((each for each in matched if threshold.in_time and each.unit != "nanosecond"), None):
        raise InputError(f"The limit {shown(threshold.text)} is a time, and {other.metric} is not. Give a percentage.")

    def certain(change: Change) -> bool:
        few = min(len(change.old.values), len(change.new.values)) < FEWEST_SAMPLES
        return change.verdict != "unsure" or few

    # A limit such as '>-5%' demands a fall, so no change at all breaks it.
    demands_change = threshold.direction * threshold.amount < 0
    past = [each for each in matched if threshold.exceeded_by(each) and (each.verdict != "same" or demands_change)]
    missing = [each for each in matched if each.difference is None]
    return Outcome(
        threshold, list(filter(certain, past)), [each for each in past if not certain(each)] + missing, len(matched)
    )
