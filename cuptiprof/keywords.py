"""Checks of single keyword arguments. Each returns the plain value, so that results save and load alike."""

from __future__ import annotations

import difflib
import functools
import inspect
import numbers
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from cuptiprof.errors import InputError, shown
from cuptiprof.expressions import Expression
from cuptiprof.names.patterns import KernelPattern

Keywords = Mapping[str, Any]  # a public function's arguments, or a command's options, by name
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def refuses_unknown_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Raises an `InputError` that names the nearest keyword, where Python would raise a `TypeError`."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        for name in keywords:
            if name not in known:
                advice = "".join(f" Did you mean {each}=?" for each in difflib.get_close_matches(name, known, 1))
                raise InputError(f"There is no option {name}= here.{advice}")
        return function(*args, **keywords)

    return checked


def one_of(name: str, value: Any, allowed: Collection[Any]) -> Any:
    """The allowed value itself, so that 1 or numpy's True becomes True. None stays None."""
    if value is None:
        return None
    for choice in allowed:
        if choice == value:
            return choice
    raise InputError(f"{name} is {shown(value)}. Choose from {', '.join(map(str, allowed))}.")


def flag(name: str, value: Any) -> bool:
    return bool(one_of(name, value, (True, False)))


def whole(name: str, value: Any, least: int, most: int) -> int | None:
    """None stays None."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} is {shown(value)}. Give a whole number from {least} to {most:,}.")
    return int(value)


def texts(name: str, value: Any) -> tuple[str, ...]:
    """An option that takes one string or path, or several."""
    if value is None:
        return ()
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(f"{name}={shown(value)} is not text. Give a string or a list of strings.")
    return tuple(str(os.fspath(item)) for item in items)


def function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise InputError(f"{name}={shown(value)} is not a function. Pass the function without calling it.")
    return value


def kernel_pattern(name: str, value: Any) -> Expression | None:
    """Like `pattern`, and it also takes a kernel's name as a report prints it."""
    return KernelPattern(value, called=f"{name}={shown(value)}") if isinstance(value, str) else pattern(name, value)


def pattern(name: str, value: Any) -> Expression | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise InputError(f"{name}={shown(value)} is not text. Give a regular expression as a string: 'gemm|softmax'.")
    return Expression(value.removeprefix("regex:"), called=f"{name}={shown(value)}")


def range_name(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"A range's name must be text, not {shown(value)}. Give a string such as 'step'.")
    return value
