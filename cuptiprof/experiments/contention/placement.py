"""Which SMs a victim and an enemy run on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.gpu.device import Device
from cuptiprof.gpu.partition import Partition, PartitionsUnavailable, default_counts, partitions
from cuptiprof.workloads.spec import Spec


@dataclass(frozen=True)
class Placement:
    """The victim's partition and the enemy's. None stands for all SMs."""

    partitions: Sequence[Partition | None]
    how: str  # "partitions", "shared" (as asked), or "unplaced" (partitions could not be made)


def place_pair(device: Device, specs: Sequence[Spec], *, share: bool) -> Placement:
    if share:
        return Placement([None, None], "shared")
    counts = [spec.sms for spec in specs]
    if any(counts):
        return Placement(partitions(device, counts), "partitions")
    try:
        return Placement(partitions(device, default_counts(device)), "partitions")
    except PartitionsUnavailable:
        return Placement([None, None], "unplaced")
