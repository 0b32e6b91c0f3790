"""What `split` was asked to do, and its refusals."""

from __future__ import annotations

import math
from dataclasses import dataclass

from cuptiprof.analysis.contention import SIDES
from cuptiprof.engine.job import Mode
from cuptiprof.errors import InputError, shown
from cuptiprof.experiments.contention.sides import as_side, read_pair
from cuptiprof.gpu.device import Device
from cuptiprof.keywords import Keywords
from cuptiprof.workloads.spec import Spec


@dataclass(frozen=True)
class SplitMode(Mode):
    """A victim and an enemy, which are its two workloads. Its job has the set `time`."""

    max_slowdown: float | None  # of the victim

    @classmethod
    def read(cls, given: Keywords) -> SplitMode:
        return cls(read_pair(given), _limit(given["max_slowdown"]))

    def check_workloads(self, specs: list[Spec], device: Device | None) -> list[Spec]:
        for side, spec in zip(SIDES, specs, strict=True):
            if spec.sms:
                raise InputError(f"The {side} has sms={spec.sms}, and split tries every count. Leave sms out.")
        return [as_side(side, spec) for side, spec in zip(SIDES, specs, strict=True)]


def _limit(given: object) -> float | None:
    if given is None:
        return None
    try:
        factor = float(str(given).strip().rstrip("xX\N{MULTIPLICATION SIGN}"))
    except ValueError:
        factor = math.nan
    if not 1 <= factor < math.inf:
        raise InputError(f"max_slowdown is {shown(given)}. Give a factor of at least 1: 1.2x allows 20% more time.")
    return factor
