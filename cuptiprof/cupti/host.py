"""CUPTI's host side: a chip's metrics, how many passes they need, and their values in a counter image."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

from cuptiprof import chips
from cuptiprof.cupti import abi
from cuptiprof.cupti.library import library
from cuptiprof.cupti.status import INVALID_PARAMETER, CuptiError
from cuptiprof.errors import InputError, UnavailableError, shown

Planned = TypeVar("Planned")
MetricType = Literal["counter", "ratio", "throughput"]
_TYPES: tuple[MetricType, ...] = ("counter", "ratio", "throughput")
_USUAL_SUFFIX = {"counter": ".sum", "ratio": ".ratio", "throughput": ".avg.pct_of_peak_sustained_elapsed"}
_FIRST_TO_NEED_A_DRIVER = 130200
_REJECTED = (INVALID_PARAMETER, 17, 27)  # and an invalid metric name, and not supported


@dataclass(frozen=True)
class Config:
    """Counters scheduled into passes."""

    metrics: tuple[str, ...]
    passes: int
    image: abi.Image


@dataclass(frozen=True)
class Description:
    """What CUPTI says of one metric."""

    unit: str
    text: str


def works_without_driver() -> bool:
    return 0 < library().api_version < _FIRST_TO_NEED_A_DRIVER


def require_driverless() -> None:
    """Call before using the host side with no driver: newer CUPTIs fail then, and 13.2 crashes the process."""
    if not works_without_driver():
        raise UnavailableError(
            f"CUPTI {library().version} cannot list or plan metrics without an NVIDIA driver, and there is none here.\n"
            "Install one that can, with the `offline` extra: `pip install '.[offline]'` in cuptiprof's folder."
        )


def chip_names() -> list[str]:
    found = abi.host_chips()
    return [name for name in abi.strings(found.ppChipNames, found.numChips) if not name.startswith("GV")]


def find_chip(name: str, *, sampling: bool = False) -> Chip:
    if name.upper() not in chip_names():
        meant = (chip for chip, products in chips.PRODUCTS.items() if name.upper() in products.split())
        hint = "".join(f" It is built on {chip}: give that." for chip in meant)
        raise InputError(
            f"Unknown chip {shown(name)}.{hint} CUPTI {library().version} knows {', '.join(chip_names())}."
        )
    return _chip(name.upper(), sampling)


def on_any_chip(plan: Callable[[Chip], Planned], *, sampling: bool = False, with_driver: bool = False) -> Planned:
    """Where the GPU is not known: the plan for the first kind of chip that accepts it."""
    if not with_driver:
        require_driverless()
    errors = []
    for name in (name for name in chips.EXAMPLES if name in chip_names()):
        try:
            return plan(find_chip(name, sampling=sampling))
        except InputError as error:
            errors.append(error)
    raise errors[0]


@functools.cache
def _chip(name: str, sampling: bool) -> Chip:
    return Chip(name, sampling=sampling)


class Chip:
    """The metrics of one chip, for the Range Profiler or for PM sampling."""

    def __init__(self, name: str, *, sampling: bool = False, availability: abi.Image | None = None) -> None:
        self.name, self.sampling, self._availability = name, sampling, availability
        self.family = chips.family_of(name)
        self.capability = self.family.capability
        self._descriptions: dict[str, Description] = {}
        self._suffixes: dict[MetricType, tuple[str, ...]] = {}
        self.schedule = functools.lru_cache(256)(self._schedule)

    @contextmanager
    def _host(self) -> Iterator[int]:
        """A new host object each time: one remembers every metric that was added or listed."""
        image = self._availability.address if self._availability else None
        host = abi.host_open(int(self.sampling), self.name.encode(), image).pHostObject
        try:
            yield host
        finally:
            abi.host_close.attempt(host)

    @functools.cached_property
    def base_metrics(self) -> dict[str, MetricType]:
        """Names without a suffix, sorted."""
        found: dict[str, MetricType] = {}
        for number, kind in enumerate(_TYPES):
            with self._host() as host:
                listed = abi.host_metrics(host, number)
                found.update(dict.fromkeys(abi.strings(listed.ppMetricNames, listed.numMetrics), kind))
        return dict(sorted(found.items()))

    def suffixes(self, base: str) -> tuple[str, ...]:
        """What may follow a base name, each with its leading dot. It depends on the metric's type alone."""
        kind = self.base_metrics[base]
        if kind not in self._suffixes:
            with self._host() as host:
                listed = abi.host_suffixes(host, _TYPES.index(kind), self._whole(base))
                self._suffixes[kind] = tuple(abi.strings(listed.ppSubMetrics, listed.numOfSubmetrics))
        return self._suffixes[kind]

    def _whole(self, name: str) -> bytes:
        """CUPTI 12.8 answers no question about a base name, so give it a suffix."""
        return (name + _USUAL_SUFFIX[self.base_metrics[name]] if name in self.base_metrics else name).encode()

    def split(self, name: str) -> tuple[str, str]:
        """A name's base and suffix. A base can contain dots, but only before its double underscore."""
        end = name.find(".", max(name.find("__"), 0))
        return (name, "") if end < 0 else (name[:end], name[end:])

    def __contains__(self, name: object) -> bool:
        base, suffix = self.split(str(name))
        return base in self.base_metrics and suffix in self.suffixes(base)

    def describe(self, names: Iterable[str]) -> dict[str, Description]:
        names = list(names)
        if missing := [name for name in names if name not in self._descriptions]:
            with self._host() as host:
                for name in missing:
                    found = abi.host_properties(host, self._whole(name))
                    unit, text = (value or b"" for value in (found.pDimUnit, found.pDescription))
                    self._descriptions[name] = Description(unit.decode(), text.decode())
        return {name: self._descriptions[name] for name in names}

    def _schedule(self, metrics: tuple[str, ...]) -> Config | None:
        """None if CUPTI will not collect these metrics together."""
        with self._host() as host:
            status, _ = abi.host_add.attempt(host, abi.names(metrics), len(metrics))
            if status in _REJECTED:
                return None
            if status:
                raise CuptiError(abi.host_add.name, status)
            image = abi.Image(abi.host_config_size(host).configImageSize)
            abi.host_config(host, image.size, image.address)
        return Config(metrics, abi.host_passes(image.size, image.address).numOfPasses, image)

    def evaluate(self, data: abi.Image, metrics: Sequence[str], indices: Iterable[int]) -> list[list[float]]:
        """The metrics' values in each of these ranges or samples. NaN where the image lacks a counter."""
        names, values = abi.names(metrics), (ctypes.c_double * len(metrics))()
        rows = []
        with self._host() as host:
            for index in indices:
                abi.host_evaluate(host, data.address, data.size, index, names, len(metrics), values)
                rows.append(values[:])
        return rows
