"""Disjoint sets of SMs, as green contexts.

CUPTI before 13.3 lets none be made once its profiler has started, so each is kept for the life of the process.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from cuptiprof.errors import Error, InputError, UnavailableError
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.driver import api, call

MOST_SMS = 4096
_NOT_SUPPORTED = 801


class PartitionsUnavailable(UnavailableError):
    """The driver refuses to make a green context."""


@dataclass(frozen=True)
class Partition:
    """SMs that only the streams of one green context run on."""

    context: Any
    sm_count: int

    @functools.cached_property
    def plain_context(self) -> int:
        """The handle under which CUPTI knows it."""
        return int(call("cuCtxFromGreenCtx", self.context))


def partitions(device: Device, counts: Sequence[int | None]) -> list[Partition]:
    """Disjoint partitions with at least these SM counts. Every None gets the same one: all that is left."""
    return [_partition(device.ordinal, span) for span in check_fit(device, counts)]


def default_counts(device: Device) -> list[int | None]:
    """`contend`'s pair: about a quarter of the SMs for the victim, and the rest for the enemy."""
    return [device.sm_count // 32 * 8 or max(device.sm_count // 4, 1), None]


def keep_default_pair_possible(device: Device) -> None:
    """Makes `contend`'s default pair while that is still allowed, unless it would start a second context."""
    with suppress(Error):  # `contend` meets the same error, if it is ever called
        _, primary_is_active = call("cuDevicePrimaryCtxGetState", device.ordinal)
        if primary_is_active:
            partitions(device, default_counts(device))


def split_counts(device: Device) -> list[int]:
    """Every SM count that can be granted to one side while the other has the rest."""
    return list(accumulate(piece.sm.smCount for piece in _pieces(device.ordinal)[:-1]))


def keep_splits_possible(device: Device) -> None:
    """Makes every such pair while that is still allowed. On GH100 they take 0.06 s and 150 MiB."""
    with suppress(Error):  # whoever needs one meets the same error
        for count in split_counts(device):
            partitions(device, [count, None])


def nearest_count(device: Device, percent: float) -> int:
    """The count nearest to that share of the SMs which leaves some for another partition."""
    wanted = percent / 100 * device.sm_count
    return min(split_counts(device), key=lambda count: abs(count - wanted), default=device.sm_count)


def check_fit(device: Device, counts: Sequence[int | None]) -> list[range]:
    """Refuses counts that cannot all be granted, and makes nothing. Returns the pieces that each would take."""
    sizes = [piece.sm.smCount for piece in _pieces(device.ordinal)]
    spans: list[range | None] = []
    taken = 0
    for count in counts:
        first = taken
        while count and taken < len(sizes) and sum(sizes[first:taken]) < count:
            taken += 1
        spans.append(range(first, taken) if count else None)
    rest = range(taken, len(sizes))
    taken_by = [rest if span is None else span for span in spans]
    granted = [sum(sizes[piece] for piece in span) for span in taken_by]
    if any(got < (count or 1) for got, count in zip(granted, counts, strict=True)):
        asked = " + ".join(str(count or "the rest") for count in counts)
        raise InputError(
            f"{asked} SMs do not fit: this GPU has {device.sm_count}, and grants them in groups of {sizes[0]}. "
            "Ask for fewer."
        )
    return taken_by


@functools.cache
def _pieces(ordinal: int) -> list[Any]:
    """The device's SMs in the smallest groups that it allows. Only pieces of one split can be combined."""
    whole = call("cuDeviceGetDevResource", ordinal, api().CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    groups, count, remainder = call("cuDevSmResourceSplitByCount", whole.sm.smCount, whole, 0, 1)
    return [*groups[:count], *([remainder] if remainder.sm.smCount else [])]


@functools.cache
def _partition(ordinal: int, span: range) -> Partition:
    pieces = [_pieces(ordinal)[index] for index in span]
    description = call("cuDevResourceGenerateDesc", pieces, len(pieces))
    flags = api().CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM.value
    status, context = driver.attempt("cuGreenCtxCreate", description, ordinal, flags)
    if status == _NOT_SUPPORTED:
        raise PartitionsUnavailable(
            "The driver refuses new SM partitions: CUPTI before 13.3 allows none once a profiler has run in the "
            "process.\nCall cuptiprof.reserve_sms(...) with these counts before the first measurement, "
            "or use a new process."
        )
    if status:
        raise driver.failure("cuGreenCtxCreate", int(status))
    return Partition(context, sum(piece.sm.smCount for piece in pieces))
