"""The options that all measurements share, checked before anything starts."""

from __future__ import annotations

import difflib
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from cuptiprof import limits
from cuptiprof.errors import InputError, shown
from cuptiprof.files import PathLike
from cuptiprof.metrics.plan import Selection
from cuptiprof.metrics.sets import SETS
from cuptiprof.units import parse_seconds

Cache = Literal["cold", "warm", "keep"]
CACHES: tuple[Cache, ...] = ("cold", "warm", "keep")
GRANULARITIES = (32, 64, 128)
DEFAULT_REPEAT = 10
DEFAULT_TIMEOUT = 60.0


class SharedOptions(TypedDict, total=False):
    """The keyword arguments that `Profiler`, `profile`, `contend` and `timeline` all take."""

    metrics: str | Iterable[str] | None
    set: str | Iterable[str] | None
    section: PathLike | Iterable[PathLike] | None
    repeat: int | None
    cache: Cache | None
    setup: Callable[[], object] | None
    restore: bool | None
    fetch_granularity: int | None
    device: int | None
    timeout: float | str | None
    progress: Callable[[int, int], object] | None


class ProfileOptions(SharedOptions, total=False):
    """Those of `Profiler` and `profile`."""

    per_kernel: bool
    kernel: str | None
    launch_skip: int | None
    launch_count: int | None


@dataclass(frozen=True)
class KernelFilter:
    pattern: re.Pattern[str] | None = None
    skip: int = 0
    count: int | None = None


@dataclass(frozen=True)
class Options:
    selection: Selection = Selection()  # noqa: RUF009
    repeat: int = DEFAULT_REPEAT
    cache: Cache | None = None  # None leaves it to the kind of measurement
    setup: Callable[[], object] | None = None
    restore: bool | None = None  # None restores workloads' buffers; True, all device memory
    fetch_granularity: int | None = None
    device: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    progress: Callable[[int, int], object] | None = None  # gets the replays done, and their total
    kernels: KernelFilter | None = None  # set in per-kernel mode


def check_options(given: Mapping[str, Any], known: type = SharedOptions) -> Options:
    for name in given:
        if name not in known.__annotations__:
            near = difflib.get_close_matches(name, known.__annotations__, 1)
            raise InputError(f"There is no option {name}= here." + "".join(f" Did you mean {each}=?" for each in near))
    values = {name: value for name, value in given.items() if value is not None}
    for name in ("setup", "progress"):
        if not callable(values.get(name, print)):
            raise InputError(f"{name}={shown(values[name])} is not a function. Pass the function without calling it.")
    metrics, listed, sections = (texts(name, values.get(name, ())) for name in ("metrics", "set", "section"))
    sets = [one_of("set", name.strip().lower(), SETS) for text in listed for name in text.split(",")]
    timeout = parse_seconds(values.get("timeout", DEFAULT_TIMEOUT), "timeout")
    if not timeout:
        raise InputError(f"timeout is 0. Give the seconds that one replay may take, such as {DEFAULT_TIMEOUT:g}.")
    return Options(
        selection=Selection(metrics, tuple(dict.fromkeys(sets)), sections),
        repeat=whole("repeat", values.get("repeat", DEFAULT_REPEAT), 1, limits.REPEATS),
        cache=one_of("cache", values.get("cache"), CACHES),
        setup=values.get("setup"),
        restore=one_of("restore", values.get("restore"), (True, False)),
        fetch_granularity=one_of("fetch_granularity", values.get("fetch_granularity"), GRANULARITIES),
        device=whole("device", values["device"], 0, 1023) if "device" in values else None,
        timeout=timeout,
        progress=values.get("progress"),
        kernels=_kernel_filter(values),
    )


def _kernel_filter(values: Mapping[str, Any]) -> KernelFilter | None:
    if not flag("per_kernel", values.get("per_kernel")):
        if given := [name for name in ("kernel", "launch_skip", "launch_count") if name in values]:
            raise InputError(f"{given[0]} selects single launches, so it needs per-kernel mode (--per-kernel).")
        return None
    count = whole("launch_count", values["launch_count"], 1, limits.RANGES) if "launch_count" in values else None
    skip = whole("launch_skip", values.get("launch_skip", 0), 0, 1 << 62)
    return KernelFilter(_pattern(values["kernel"]) if "kernel" in values else None, skip, count)


def _pattern(given: object) -> re.Pattern[str]:
    if not isinstance(given, str):
        raise InputError(f"kernel={shown(given)} is not text. Give a regular expression as a string: 'gemm|softmax'.")
    try:
        return re.compile(given.removeprefix("regex:"))
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"kernel is {shown(given)}, which is not a regular expression: {error}.") from None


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


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} is {shown(value)}. Give a whole number from {least} to {most:,}.")
    return int(value)


def texts(name: str, value: Any) -> tuple[str, ...]:
    """An option that takes one string or path, or several."""
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(f"{name}={shown(value)} is not text. Give a string or a list of strings.")
    return tuple(str(os.fspath(item)) for item in items)
