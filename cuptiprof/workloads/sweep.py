"""Sweeps: a product of values, each put into the workloads' text."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from cuptiprof import limits
from cuptiprof.errors import InputError, shown
from cuptiprof.lexing import split_top_level
from cuptiprof.result import Point
from cuptiprof.units import parse_number
from cuptiprof.workloads.catalog import BUILTINS
from cuptiprof.workloads.grammar import builtin_parts, split_label
from cuptiprof.workloads.spec import WorkItem

Setting = int | float | str
Sweep = str | Iterable[str] | Mapping[str, str | Iterable[Setting]] | None
Readers = Mapping[str, Callable[[str], Sequence[Setting]]]  # in place of `values_of`, for some names
_PLACEHOLDER = re.compile(r"\{([^{}#]*)\}")  # with a #, it is part of a kernel's name: {lambda(int)#1}
_NAME = re.compile(r"[A-Za-z_][\w-]*(?:\.[A-Za-z_]\w*)?", re.ASCII)
_CURE = "Use a larger step, or fewer sweeps."


class Expanded(NamedTuple):
    """One point with its workloads. `settings` are those of its values that are left to the caller."""

    point: Point
    items: list[WorkItem]
    settings: Point


def expand(items: Sequence[WorkItem], sweep: Sweep, l2_bytes: int, readers: Readers) -> list[Expanded]:
    """With no sweep there is one point, which is empty. A name with a reader is the caller's, unless a text has it."""
    axes = _axes(sweep, l2_bytes, readers)
    limits.require(math.prod(map(len, axes.values())), limits.SWEEP_POINTS, "sweep points", _CURE)
    texts = {index: item for index, item in enumerate(items) if isinstance(item, str)}
    for text in texts.values():
        limits.require(len(text), limits.WORKLOAD_CHARACTERS, "characters in a workload", "Put data in a .npy file.")
    named = {
        word for text in texts.values() for body in _PLACEHOLDER.findall(text) for word in re.findall(r"\w+", body)
    }
    callers = [name for name in axes if name in readers and name not in named]
    options = {name: _option_for(name, texts) for name in axes if name not in named and name not in callers}
    for first, second in itertools.combinations(options, 2):
        if options[first] == options[second]:
            raise InputError(f"The sweeps {first} and {second} set the same option. Keep one.")

    points = []
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        filled = {index: _fill(text, point, l2_bytes) for index, text in texts.items()}
        for name, (index, option) in options.items():
            filled[index] = _with_option(filled[index], option, point[name])
        work = [filled.get(index, item) for index, item in enumerate(items)]
        points.append(Expanded(point, work, {name: point[name] for name in callers}))
    return points


def _axes(sweep: Sweep, l2_bytes: int, readers: Readers) -> dict[str, list[Setting]]:
    pairs: list[tuple[str, object]] = []
    if isinstance(sweep, Mapping):
        pairs = list(sweep.items())
    elif sweep is not None:
        for text in sweep if isinstance(sweep, Iterable) and not isinstance(sweep, str) else [sweep]:
            name, equals, listed = str(text).partition("=")
            if not equals:
                raise InputError(
                    f"The sweep {shown(text)} is not NAME=VALUES. Write it like size=8M..64M or b=128,256."
                )
            pairs.append((name.strip(), listed))
    axes: dict[str, list[Setting]] = {}
    for name, given in pairs:
        if not _NAME.fullmatch(str(name)) or name in axes:
            raise InputError(
                f"The sweep name {shown(name)} is {'given twice' if name in axes else 'not a name'}. Change it."
            )
        single = isinstance(given, str) or not isinstance(given, Iterable)
        parts = split_top_level(str(given)) if single else map(str, given)  # type: ignore[call-overload]
        values: dict[Setting, None] = {}
        for part in parts:
            values |= dict.fromkeys(readers[name](part) if name in readers else values_of(part, l2_bytes))
            limits.require(len(values), limits.SWEEP_POINTS, "sweep points", _CURE)
        if not values:
            raise InputError(f"The sweep {name} has no values. Give a list, A..B, or A..B+STEP.")
        axes[name] = list(values)
    return axes


def values_of(text: str, l2_bytes: int) -> list[Setting]:
    """One value, or a range of them."""
    first, dots, rest = text.partition("..")
    if not dots:
        is_word = re.fullmatch(r"[A-Za-z_]\w*|[\d.]+[kKMGT]?B/s|[\d.]+[num]?s", text) and text.lower() != "l2"
        return [text if is_word else _plain(parse_number(text, l2_bytes))]
    last, *step_text = re.split(r"(?<!\d[eE])\+", rest, maxsplit=1)
    start, stop = parse_number(first, l2_bytes), parse_number(last, l2_bytes)
    step = parse_number(step_text[0], l2_bytes) if step_text else None
    if stop < start or (start if step is None else step) <= 0:
        raise InputError(
            f"The range {shown(text)} never reaches its end. Go upwards: A..B doubles A; A..B+STEP adds STEP."
        )
    if step is None:
        return [_plain(start * 2**power) for power in range((stop // start).bit_length())]
    count = (stop - start) // step + 1
    limits.require(count, limits.SWEEP_POINTS, "sweep points", _CURE)
    return [_plain(start + index * step) for index in range(count)]


def _plain(number: Fraction) -> int | float:
    return int(number) if number.denominator == 1 else float(number)


def _fill(text: str, point: Point, l2_bytes: int) -> str:
    numbers = {name: Fraction(str(value)) for name, value in point.items() if not isinstance(value, str)}

    def value(match: re.Match[str]) -> str:
        if (body := match[1].strip()) in point:
            return str(point[body])
        try:
            return str(_plain(parse_number(body, l2_bytes, numbers)))
        except InputError:
            raise InputError(
                f"{shown(match[0])} in {shown(text, 120)} has no value. Set each name in it with --sweep NAME=VALUES; "
                "arithmetic, cdiv, min and max may be used."
            ) from None

    return _PLACEHOLDER.sub(value, text)


def _option_for(name: str, texts: Mapping[int, str]) -> tuple[int, str]:
    """The built-in that a sweep's name means, and its option."""
    wanted, _, option = name.rpartition(".")
    found = {}
    for index, text in texts.items():
        label, body = split_label(text)
        if (builtin := builtin_parts(body)) and option in BUILTINS[builtin[0]].options:
            found[index] = label or builtin[0]
    matches = [index for index, label in found.items() if wanted in ("", label)]
    if len(matches) == 1:
        return matches[0], option
    if found:
        choices = " or ".join(dict.fromkeys(f"{label}.{option}" for label in found.values()))
        raise InputError(f"The sweep {name} must mean one workload. Write {choices}; label workloads as a=stream.")
    raise InputError(f"The sweep {name} sets nothing. Put {{{option}}} in a workload, or name an option of a built-in.")


def _with_option(text: str, option: str, value: Setting) -> str:
    label, body = split_label(text)
    kind, given = builtin_parts(body) or ("", {})
    options = ",".join(f"{key}={each}" for key, each in {**given, option: value}.items())
    return f"{label}={kind}:{options}" if label else f"{kind}:{options}"
