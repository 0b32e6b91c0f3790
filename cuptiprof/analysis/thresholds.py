"""`--fail-if`: limits on how much a metric may change."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cuptiprof.analysis.comparison import Change, shifted, shows_noise, unpaired, why_not_shifted
from cuptiprof.analysis.range_view import BUSY, SPAN, called
from cuptiprof.analysis.sum_by_kernel import ALIASES, STEP
from cuptiprof.errors import InputError, shown
from cuptiprof.result import Range
from cuptiprof.units import parse_number, parse_seconds

_LIMIT = re.compile(r"([^<>]+|.+:[^<>:]+)([<>])(=?)\s*([-+]?)\s*([^<>%+-][^<>%]*)(%?)")
_LONGEST_NAME, _NEAREST = 80, 3
_FORMS = "'dram.read_bytes>+5%', 'time>+20us' or, in points, 'together:l2.read_hit_pct<-3'"


@dataclass(frozen=True)
class Threshold:
    """One `--fail-if` limit, parsed."""

    text: str
    range: str  # globs. Empty where the limit names no range
    metric: str
    direction: int  # 1 for >, -1 for <
    inclusive: bool
    amount: float
    relative: bool
    signed: bool
    unit: str | None  # "nanosecond" or "byte", where the amount was written with one

    def matches(self, change: Change) -> bool:
        names = {change.metric.lower(), called(change.range, change.metric).lower()}
        if change.metric == BUSY:  # the host's gaps can hide a slower kernel, so a limit on time holds for it too
            names.add("time")
        if change.metric == SPAN:  # which tables call "time" where the two are the same
            names.add("span")
        return self.is_on_range_of(change) and any(fnmatchcase(name, self.metric) for name in names)

    def is_on_range_of(self, change: Change) -> bool:
        if not self.range:
            return not change.needs_name
        if change.by == STEP:  # which no glob means
            return self.range == STEP
        paths = ["/".join(change.range.path), change.range.name]
        paths += change.range.evidence[ALIASES] if change.by else []
        paths += [change.grid, *(f"{path}:{change.grid}" for path in paths)] if change.grid else []
        return self.range in paths or any(fnmatchcase(path, self.range) for path in paths)

    def exceeded_by(self, change: Change) -> bool:
        moved = change.percent if self.relative else change.difference
        return moved is not None and (
            self.direction * (moved - self.amount) > 0 or (self.inclusive and moved == self.amount)
        )


@dataclass(frozen=True)
class Outcome:
    """How one limit fared against the changes that it matches."""

    threshold: Threshold
    broken: Sequence[Change]
    doubtful: Sequence[tuple[Change, str]]  # past the limit but within the noise, or lacking a value; and why
    checked: int

    @property
    def verdict(self) -> str:
        return "broken" if self.broken else "undecided" if self.doubtful else "held"


def parse_threshold(text: str, *, needs_sign: bool = True) -> Threshold:
    if len(text) > 4096 or not (match := _LIMIT.fullmatch(text.strip())):
        raise InputError(f"The limit {shown(text)} is not [RANGE:]METRIC>+CHANGE. Write it in quotes, like {_FORMS}.")
    target, operator, equals, sign, number, percent = match.groups()
    if needs_sign and not sign and not (percent and operator == ">"):
        raise _unsigned(text)
    in_time = bool(re.search(r"[\d\s][mun\xb5\u03bc]?s$", number))
    unit = "nanosecond" if in_time else "byte" if re.fullmatch(r"(?!0x).*(b|bytes?)", number, re.I) else None
    amount = 1e9 * parse_seconds(number, "The limit") if in_time else float(parse_number(number))
    scope, _, metric = target.rpartition(":")
    return Threshold(
        text=text,
        range=scope.strip(),
        metric=metric.strip().lower(),
        direction=1 if operator == ">" else -1,
        inclusive=bool(equals),
        amount=-amount if sign == "-" else amount,
        relative=bool(percent),
        signed=bool(sign),
        unit=unit,
    )


def _unsigned(text: str) -> InputError:
    return InputError(
        f"The limit {shown(text)} could be a value or a change. Limits are on changes: add + or -, like {_FORMS}."
    )


def check(threshold: Threshold, changes: Sequence[Change], only_new: Sequence[Range] = ()) -> Outcome:
    """Noise breaks no limit. But with too few samples to show the noise, the medians decide.

    A new range that the limit names leaves it undecided, since the work may have moved there.
    """
    matched = [change for change in changes if change.comparable and threshold.matches(change)]
    if all(change.difference is None for change in matched):
        raise InputError(
            f"The limit {shown(threshold.text)} matches no value that both results have, so it could never fail.\n"
            + _what_there_is(threshold, [each for each in changes if each.comparable and each.difference is not None])
        )
    if not threshold.signed and any(change.unit == "percent" for change in matched):
        raise _unsigned(threshold.text)
    if other := next((each for each in matched if threshold.unit not in (None, each.unit)), None):
        raise InputError(
            f"The limit {shown(threshold.text)} is a {'size' if threshold.unit == 'byte' else 'time'}, and "
            f"{other.metric} is not. Give a percentage, or a plain number in its own unit ({other.unit or 'none'})."
        )

    missing = [(each, "a value is missing") for each in matched if each.difference is None]
    past = [(each, _doubt(threshold, each)) for each in matched if threshold.exceeded_by(each)]
    doubtful = [(each, why) for each, why in past if why]
    is_on_step_alone = all(each.by == STEP for each in matched) and threshold.range in ("", STEP)
    new = [change for each in only_new for change in unpaired(each) if threshold.matches(change)]
    if is_on_step_alone:  # which has the new kernels' work in it
        new = []
    doubtful += [*missing, *((each, "only the new result has it") for each in new)]
    return Outcome(threshold, [each for each, why in past if not why], doubtful, len(matched) - len(missing))


def _what_there_is(threshold: Threshold, changes: Sequence[Change]) -> str:
    """Lists the metrics of the ranges that the limit names, or else the rows that it might have meant."""
    named = [each for each in changes if threshold.is_on_range_of(each)]
    if named or not (views := list(dict.fromkeys(each.by for each in changes if each.by and each.by != STEP))):
        metrics = (called(each.range, each.metric) if each.by else each.metric for each in named or changes)
        having = _nearest(threshold.metric, metrics)
        return f"They have: {having or 'no range in common. Ranges are paired by name, so give both the same'}."
    if threshold.range == STEP:
        return "Only two sampled results that both have a loop have a step."
    names = (name for each in changes for name in (each.range.name, *each.range.evidence[ALIASES]))
    nearest = _nearest(threshold.range, (name[:_LONGEST_NAME] for name in names), _NEAREST)
    kinds = " or ".join(filter(None, (", ".join(views[:-1]), views[-1])))
    return f"No {kinds} in both is called {shown(threshold.range)}. They have: {nearest}"


def _nearest(wanted: str, names: Iterable[str], most: int = 8) -> str:
    distinct = list(dict.fromkeys(names))
    near = difflib.get_close_matches(wanted[:200], distinct, _NEAREST, 0.3)
    ordered = list(dict.fromkeys([*near, *distinct]))
    return ", ".join(ordered[:most] + ["..."] * (len(ordered) > most))


def _doubt(threshold: Threshold, change: Change) -> str | None:
    """Why a change past the limit does not count."""
    if threshold.direction * threshold.amount < 0:  # a limit such as '>-5%' demands a fall, so no change breaks it
        return None
    if threshold.relative and abs(change.difference or 0) <= change.floor:
        return "it is within the GPU's noise floor"
    is_noise = shows_noise(change.old, change.new) and not shifted(change.old, change.new)
    return why_not_shifted(change.old, change.new) if is_noise else None
