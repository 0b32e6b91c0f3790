"""What `contend` was asked to do, and its refusals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from cuptiprof.analysis import attribution
from cuptiprof.analysis.contention import SIDES, VICTIM
from cuptiprof.cupti.host import Chip
from cuptiprof.engine import keywords
from cuptiprof.engine.job import Job, Mode
from cuptiprof.engine.keywords import Keywords
from cuptiprof.engine.launcher import check_sms
from cuptiprof.engine.points import Workloads
from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.device import Device
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.modes.contention.placement import MOST_SMS
from cuptiprof.modes.contention.windows import unknown_data
from cuptiprof.units import format_bytes, format_time, parse_count, parse_seconds
from cuptiprof.workloads.grammar import l2_bytes_of, split_label
from cuptiprof.workloads.spec import PythonSpec, Spec, WorkItem


@dataclass(frozen=True)
class ContentionMode(Mode):
    """A victim and an enemy, which are its two workloads."""

    needs_counters = True

    sms: dict[str, int | None]  # asked for by option, for each side
    share_sms: bool
    gap: float  # seconds
    attribution: str | None
    after: bool
    enemy_once: bool
    persist: int | str | None

    @classmethod
    def read(cls, given: Keywords) -> ContentionMode:
        return cls(
            workloads=Workloads.read([_labelled(side, given[side]) for side in SIDES], given),
            sms={side: keywords.whole(f"{side}_sms", given[f"{side}_sms"], 1, MOST_SMS) for side in SIDES},
            share_sms=keywords.flag("share_sms", given["share_sms"]),
            gap=parse_seconds(given["gap"], "gap"),
            attribution=keywords.one_of("attribution", given["attribution"], attribution.METHODS),
            after=keywords.flag("after", given["after"]),
            enemy_once=keywords.flag("enemy_once", given["enemy_once"]),
            persist=given["persist"],
        )

    def check_options(self, job: Job[Any], device: Device | None) -> None:
        if self.after and self.attribution:
            raise InputError(
                "--after measures the victim by itself, so there is nothing to attribute. Give one of the two."
            )
        if self.gap >= job.timeout / 2:
            raise InputError(
                f"gap is {format_time(self.gap * 1e9)}, over half the time-out of {job.timeout:g} s. Raise --timeout."
            )
        self.persist_bytes(device)

    def check_workloads(self, specs: list[Spec], device: Device | None) -> list[Spec]:
        specs = [self._as_side(side, spec) for side, spec in zip(SIDES, specs, strict=True)]
        check_sms(device, specs)
        return specs

    def _as_side(self, side: str, spec: Spec) -> Spec:
        if not isinstance(spec, PythonSpec):
            return replace(spec, label=side, text=split_label(spec.text)[1], sms=self._sm_count(side, spec))
        if not spec.takes_stream and not self.after:
            raise InputError(
                f"The {side} must run on the stream that contend gives it. Write cuptiprof.Launch(function), "
                "with a function that takes the stream. A plain function works with after=True."
            )
        if side == VICTIM and self.persist is not None and not spec.data:
            raise InputError(f"persist needs a window over the victim's data, but {unknown_data(side)}.")
        return replace(spec, label=side, text=f"python:{spec.label}", sms=self._sm_count(side, spec))

    def _sm_count(self, side: str, spec: Spec) -> int | None:
        option = self.sms[side]
        if option and spec.sms and option != spec.sms:
            raise InputError(f"The {side} has sms={spec.sms}, and --{side}-sms says {option}. Give one of the two.")
        if self.share_sms and (option or spec.sms):
            raise InputError(f"--share-sms puts both on all SMs, and the {side} asks for its own. Give one of the two.")
        return option or spec.sms

    def plans(self, chip: Chip, selection: Selection) -> list[Plan]:
        """The user's metrics get untagged passes of their own: among them, CUPTI could part a counter from its twin."""
        totals = [make_plan(chip, selection)] if selection else []
        return [*totals, make_plan(chip, Selection(attribution.OWN_METRICS), also=attribution.COUNTERS)]

    def settings(self, device: Device | None) -> dict[str, int]:
        return {"gap_ns": self.gap_ns, "persist_bytes": self.persist_bytes(device)}

    @property
    def gap_ns(self) -> int:
        return round(self.gap * 1e9)

    def persist_bytes(self, device: Device | None) -> int:
        if self.persist is None:
            return 0
        size = parse_count(str(self.persist), "persist", l2_bytes_of(device))
        if device and size > device.max_persisting_bytes:
            raise InputError(
                f"persist is {shown(self.persist)} ({size:,} bytes), and this GPU can set aside "
                f"{device.max_persisting_bytes:,} ({format_bytes(device.max_persisting_bytes)}). Ask for no more."
            )
        return size


def _labelled(side: str, item: WorkItem) -> WorkItem:
    """So that a sweep can name it, as in enemy.size."""
    return f"{side}={split_label(item)[1]}" if isinstance(item, str) else item
