"""`--fail-if`: limits on how much a metric may change."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cuptiprof.analysis.comparison import FEWEST_SAMPLES, SPREAD_OUT, Change, shifted, unpaired
from cuptiprof.analysis.range_view import BUSY, SPAN, called
from cuptiprof.errors import InputError, shown
from cuptiprof.result import Range
from cuptiprof.units import parse_number, parse_seconds

_LIMIT = re.compile(r"([^<>]+|.+:[^<>:]+)([<>])(=?)\s*([-+]?)\s*([^<>%+-][^<>%]*)(%?)")
_FORMS = "'dram.read_bytes>+5%', 'time>+20us' or, in points, 'together:l2.read_hit_pct<-3'"


@dataclass(frozen=True)
class Threshold:
    """One `--fail-if` limit, parsed."""

    text: str
    range: str  # globs
    metric: str
    direction: int  # 1 for >, -1 for <
    inclusive: bool
    amount: float
    relative: bool
    signed: bool
    unit: str | None  # "nanosecond" or "byte", where the amount was written with one

    def matches(self, change: Change) -> bool:
        paths = ["/".join(change.range.path), change.range.name]
        paths += [change.grid, *(f"{path}:{change.grid}" for path in paths)] if change.grid else []
        names = {change.metric.lower(), called(change.range, change.metric).lower()}
        if change.metric == BUSY:  # the host's gaps can hide a slower kernel, so a limit on time holds for it too
            names.add("time")
        if change.metric == SPAN:  # which tables call "time" where the two are the same
            names.add("span")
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
        range=scope.strip() or "*",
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
        names = list(dict.fromkeys(each.metric for each in changes if each.comparable and each.difference is not None))
        near = difflib.get_close_matches(threshold.metric[:200], names, 3, 0.3)
        names = list(dict.fromkeys([*near, *names]))
        having = ", ".join(names[:8]) or "no range in common. Ranges are paired by name, so give both the same"
        raise InputError(
            f"The limit {shown(threshold.text)} matches no value that both results have, so it could never fail.\n"
            f"They have: {having}{', ...' * (len(names) > 8)}."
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
    new = [change for each in only_new for change in unpaired(each) if threshold.matches(change)]
    doubtful += [*missing, *((each, "only the new result has it") for each in new)]
    return Outcome(threshold, [each for each, why in past if not why], doubtful, len(matched) - len(missing))


def _doubt(threshold: Threshold, change: Change) -> str | None:
    """Why a change past the limit does not count."""
    if threshold.direction * threshold.amount < 0:  # a limit such as '>-5%' demands a fall, so no change breaks it
        return None
    if threshold.relative and abs(change.difference or 0) <= change.floor:
        return "it is within the GPU's noise floor"
    few = min(len(change.old.values), len(change.new.values)) < FEWEST_SAMPLES
    return None if few or shifted(change.old, change.new) else SPREAD_OUT
