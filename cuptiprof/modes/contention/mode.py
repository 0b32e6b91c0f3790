"""What `contend` was asked to do, checked before anything runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cuptiprof.analysis.attribution import METHODS
from cuptiprof.engine.job import one_of
from cuptiprof.engine.points import Job, Points
from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.device import Device
from cuptiprof.modes.contention.placement import ROLES, sm_count
from cuptiprof.units import format_bytes, parse_count, parse_seconds
from cuptiprof.workloads.grammar import NOMINAL_L2_BYTES, split_label
from cuptiprof.workloads.spec import PythonSpec, Spec


@dataclass(frozen=True)
class Contest(Job):
    """`work` is the victim and the enemy."""

    victim_sms: int | None = None
    enemy_sms: int | None = None
    share_sms: bool = False
    gap: float | str = 0
    attribution: str | None = None
    after: bool = False
    enemy_once: bool = False
    persist: int | str | None = None

    def points(self, device: Device | None, capability: int = 90) -> Points:
        one_of("attribution", self.attribution, METHODS)
        if self.after and self.attribution:
            raise InputError(
                "--after measures the victim by itself, so there is nothing to attribute. Give one of the two."
            )
        self.gap_seconds()
        self.persist_bytes(device)
        assert isinstance(self.work, tuple)
        named = [
            f"{role}={split_label(item)[1]}" if isinstance(item, str) else item
            for role, item in zip(ROLES, self.work, strict=True)
        ]
        points = Job(named, self.sweep, self.include, self.define).points(device, capability)
        return [(point, list(self._cast(specs))) for point, specs in points]

    def _cast(self, specs: Sequence[Spec]) -> Iterator[Spec]:
        for role, spec, option in zip(ROLES, specs, (self.victim_sms, self.enemy_sms), strict=True):
            if isinstance(spec, PythonSpec) and not (spec.takes_stream or self.after):
                raise InputError(
                    f"The {role} must run on the stream that contend gives it. Write cuptiprof.Launch(function), "
                    "with a function that takes the stream. A plain function works with after=True."
                )
            text = f"python:{spec.label}" if isinstance(spec, PythonSpec) else split_label(spec.text)[1]
            yield replace(spec, label=role, text=text, sms=sm_count(role, spec, option, share=self.share_sms))

    def settings(self, device: Device | None) -> dict[str, int]:
        return {"gap_ns": round(self.gap_seconds() * 1e9), "persist_bytes": self.persist_bytes(device)}

    def gap_seconds(self) -> float:
        return parse_seconds(self.gap, "gap")

    def persist_bytes(self, device: Device | None) -> int:
        if self.persist is None:
            return 0
        size = parse_count(str(self.persist), "persist", device.l2_bytes if device else NOMINAL_L2_BYTES)
        if device and size > device.max_persisting_bytes:
            raise InputError(
                f"persist is {shown(self.persist)} ({size:,} bytes), and this GPU can set aside "
                f"{device.max_persisting_bytes:,} ({format_bytes(device.max_persisting_bytes)}). Ask for no more."
            )
        return size
