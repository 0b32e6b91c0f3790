"""Which SMs a victim and an enemy run on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.engine.job import whole
from cuptiprof.errors import InputError
from cuptiprof.gpu.device import Device, find_device
from cuptiprof.gpu.partition import Partition, PartitionsUnavailable, partitions
from cuptiprof.workloads.spec import Spec

ROLES = ("victim", "enemy")


@dataclass(frozen=True)
class Placement:
    partitions: Sequence[Partition | None]
    how: str  # "partitions", "shared" (as asked), or "unplaced" (partitions could not be made)


def sm_count(role: str, spec: Spec, option: int | None, *, share: bool) -> int | None:
    if option is not None:
        option = whole(f"{role}_sms", option, 1, 4096)
    if option and spec.sms and option != spec.sms:
        raise InputError(f"The {role} has sms={spec.sms}, and --{role}-sms says {option}. Give one of the two.")
    if share and (option or spec.sms):
        raise InputError(f"--share-sms puts both on all SMs, and the {role} asks for its own. Give one of the two.")
    return option or spec.sms


def place_pair(device: Device, specs: Sequence[Spec], *, share: bool) -> Placement:
    if share:
        return Placement([None, None], "shared")
    counts = [spec.sms for spec in specs]
    try:
        return Placement(partitions(device, counts if any(counts) else _default(device)), "partitions")
    except PartitionsUnavailable:
        if any(counts):
            raise
        return Placement([None, None], "unplaced")


def reserve_sms(*counts: int | None, device: int | None = None) -> tuple[int, ...]:
    """Makes SM partitions now, for `contend` or `sms=` later in this process. Returns the counts granted.

    Give the victim's and the enemy's counts, or each workload's; None takes the rest. With no counts, it makes
    `contend`'s default pair. CUPTI before 13.3 allows no new partitions after the first measurement.
    """
    found = find_device(device)
    asked = [None if count is None else whole("An SM count", count, 1, 4096) for count in counts]
    return tuple(each.sm_count for each in partitions(found, asked or _default(found)))


def _default(device: Device) -> list[int | None]:
    """About a quarter for the victim."""
    return [device.sm_count // 32 * 8 or max(device.sm_count // 4, 1), None]
