"""The result file: strict JSON whose keys are the fields of the classes in `data`."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal

from cuptiprof import files, limits
from cuptiprof.errors import InputError, shown
from cuptiprof.result.data import NO_REQUESTS, UNDEFINED, Grid, Range, Result, Samples, Timeline, Value
from cuptiprof.result.settings import RangeSettings

FORMAT = 1
ENDING = "\n ]\n}\n"  # all that follows the last range
_LARGEST = 1e100  # beyond any count, and small enough for arithmetic on it never to overflow


def dumps(result: Result) -> str:
    """A line for each top-level key and each range, so that a file can be searched and compared."""
    head = {"format": FORMAT, **_plain(result)}
    del head["ranges"]
    if not result.plans:
        del head["plans"]
    lines = [f" {_encode(key)}: {_encode(value)},\n" for key, value in head.items()]
    ranges = range_lines(result.ranges, RangeSettings.of(result.settings))
    return "{\n" + "".join(lines) + ' "ranges": [\n' + ranges + ENDING


def range_lines(ranges: Iterable[Range], shared: RangeSettings) -> str:
    """For a file whose own settings are `shared`."""
    return ",\n".join(f"  {_encode(_plain_range(each, shared))}" for each in ranges)


def _encode(value: Any) -> str:
    return json.dumps(value, default=_plain, allow_nan=False)


def save(result: Result, path: files.PathLike) -> None:
    files.write(os.path.expanduser(path), dumps(result))


def load(path: files.PathLike) -> Result:
    """Reads a result that `Result.save` or `-o` wrote. It needs no GPU."""
    return loads(files.read_text(path, limits.RESULT_FILE_BYTES), shown(str(path), 200))


def loads(text: str, name: str = "The text") -> Result:
    wanted = "Give a file written by `cuptiprof ... -o FILE` or Result.save."
    try:
        data = json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        if text.startswith("\x1f"):
            raise InputError(f"{name} is compressed. Unpack it with gunzip.") from None
        if not text.lstrip().startswith("{") or '"format"' not in text:
            raise InputError(f"{name} is {'not JSON' if text.strip() else 'empty'}. {wanted}") from None
        raise InputError(f"{name} is cut short or damaged ({error}). Copy it again, or measure again.") from None
    if isinstance(data, list) and data and isinstance(data[0], dict) and "format" in data[0]:
        raise InputError(f"{name} is a list of results. Give the files that it was made from, one for each.")
    if not isinstance(data, dict) or type(data.get("format")) is not int or "ranges" not in data:
        raise InputError(f"{name} is JSON, but not a cuptiprof result. {wanted}")
    if data["format"] != FORMAT:
        raise InputError(
            f"{name} has format {data['format']}, from cuptiprof {shown(data.get('tool_version', '?'))}; "
            f"this version reads format {FORMAT}. Upgrade cuptiprof."
        )
    try:
        result: Result = _reader(Result)(data)
        if result.timeline:
            _check_timeline(result.timeline)
    except _Mismatch as error:
        where = "".join(reversed(error.path)).lstrip(".") or "the top level"
        raise InputError(f"{name} is damaged: {where} {error}. Copy it again, or measure again.") from None
    return result


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _check_timeline(timeline: Timeline) -> None:
    lengths = {len(timeline.end_ns), *(len(each.samples) for each in timeline.metrics.values() if each.samples)}
    if lengths != {len(timeline.start_ns)}:
        raise _Mismatch("has a timeline whose lists differ in length")


def _plain(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    fields = {name: getattr(value, name) for name in _field_names(value.__class__)}
    if isinstance(value, Value) and not value.code:
        del fields["code"]
    if isinstance(value, Grid) and not value.lines:
        del fields["lines"], fields["source"]
    return {"median": value.median, **fields} if isinstance(value, Samples) else fields


@functools.cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _plain_range(each: Range, shared: RangeSettings) -> dict[str, Any]:
    """Its settings are written only where they are not the result's."""
    fields = _plain(each)
    del fields["settings"]
    for name in ("process", "causes"):
        if not fields[name]:
            del fields[name]
    return fields if each.settings == shared else {**fields, "settings": each.settings.as_dict()}


def _migrated(value: dict[str, Any]) -> dict[str, Any]:
    """A value as this version writes it."""
    if not value.get("samples") and value.get("median") is not None:  # from a program that keeps no samples
        value = {**value, "samples": [value["median"]]}
    if value.get("reason") == NO_REQUESTS:  # release 0.1.0 saved no codes
        value = {"code": UNDEFINED, **value}
    return value


class _Mismatch(Exception):
    """JSON data that does not fit its annotation. `path` leads to it, from the inside out."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path: list[str] = []


def _within(step: str | int, read: Callable[[Any], Any], data: Any) -> Any:
    try:
        return read(data)
    except _Mismatch as error:
        error.path.append(f"[{step}]" if isinstance(step, int) else f".{step}")
        raise


def _expect(data: Any, kind: type, words: str) -> Any:
    if not isinstance(data, kind):
        raise _Mismatch(f"should be {words}, not {shown(data, 40)}")
    return data


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A function that checks JSON data against an annotation, and builds the object."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated or typing.is_typeddict(kind):
        return _keys_checker(inner[1] if inner else kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _class_reader(kind)
    if origin is tuple:
        item = _reader(inner[0])
        return lambda data: tuple(_within(at, item, each) for at, each in enumerate(_expect(data, list, "a list")))
    if origin is Mapping:
        item = _reader(inner[1])
        return lambda data: {key: _within(key, item, each) for key, each in _expect(data, dict, "an object").items()}
    if origin is Literal:
        return _reader(str)  # a later version may have more kinds and levels
    allowed = set(inner) if origin in (types.UnionType, typing.Union) else {kind}
    if compound := allowed - {int, float, str, bool, types.NoneType}:
        present = _reader(compound.pop())
        return lambda data: None if data is None else present(data)
    words = "text" if str in allowed else "true or false" if bool in allowed else "a number"
    allowed |= {int} if float in allowed else set()

    def scalar(data: Any) -> Any:
        if type(data) not in allowed or (isinstance(data, int | float) and not -_LARGEST < data < _LARGEST):
            raise _Mismatch(f"should be {words}, not {shown(data, 40)}")
        return data

    return scalar


def _keys_checker(kind: Any) -> Callable[[Any], Any]:
    """An open-ended part stays as it is, unknown keys included."""
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}
    required: frozenset[str] = getattr(kind, "__required_keys__", frozenset())

    def check(data: Any) -> Any:
        if absent := required - _expect(data, dict, "an object").keys():
            raise _Mismatch(f"lacks {min(absent)!r}")
        for name in data.keys() & readers.keys():
            _within(name, readers[name], data[name])
        return data

    return check


def _class_reader(kind: type) -> Callable[[Any], Any]:
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind, include_extras=True).items()}
    required = [
        field.name
        for field in dataclasses.fields(kind)
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    ]

    def read(data: Any) -> Any:
        _expect(data, dict, "an object")
        if issubclass(kind, Samples):
            data = _migrated(data)
        if absent := [name for name in required if name not in data]:
            raise _Mismatch(f"lacks {absent[0]!r}")
        return kind(**{name: _within(name, each, data[name]) for name, each in readers.items() if name in data})

    return read
