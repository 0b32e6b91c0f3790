"""What `contend` was asked to do, and its refusals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from cuptiprof import keywords
from cuptiprof.analysis import attribution
from cuptiprof.analysis.contention import SIDES
from cuptiprof.cupti.host import Chip
from cuptiprof.engine.job import Job, Mode
from cuptiprof.errors import InputError, shown
from cuptiprof.experiments.contention.sides import as_side, read_pair
from cuptiprof.experiments.launcher import check_sms
from cuptiprof.formulas import SM_READ_REQUESTS
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.partition import MOST_SMS
from cuptiprof.keywords import Keywords
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.units import format_bytes, format_time, parse_count, parse_seconds
from cuptiprof.workloads.grammar import l2_bytes_of
from cuptiprof.workloads.points import sms_in_share
from cuptiprof.workloads.spec import PythonSpec, Spec

# What `--why` counts of the enemy. The first four are in the order of a stand-in's rates.
TRAFFIC = ("l2.read_sectors", "l2.write_sectors", "dram.read_bytes", "dram.write_bytes")
INSTRUCTIONS = "sm__inst_executed.sum"


@dataclass(frozen=True)
class ContentionMode(Mode):
    """A victim and an enemy, which are its two workloads."""

    needs_counters = True

    sms: dict[str, int | str | None]  # asked for by option, for each side
    share_sms: bool
    gap: float  # seconds
    attribution: str | None
    after: bool
    enemy_once: bool
    persist: int | str | None
    why: bool

    @classmethod
    def read(cls, given: Keywords) -> ContentionMode:
        after = keywords.flag("after", given["after"])
        return cls(
            workloads=read_pair(given, placed=not after),
            sms={side: _asked_sms(f"{side}_sms", given[f"{side}_sms"]) for side in SIDES},
            share_sms=keywords.flag("share_sms", given["share_sms"]),
            gap=parse_seconds(given["gap"], "gap"),
            attribution=keywords.one_of("attribution", given["attribution"], attribution.METHODS),
            after=after,
            enemy_once=keywords.flag("enemy_once", given["enemy_once"]),
            persist=given["persist"],
            why=keywords.flag("why", given["why"]),
        )

    def check_options(self, job: Job[Any], device: Device | None) -> None:
        if self.after and self.attribution:
            raise InputError(
                "--after measures the victim by itself, so there is nothing to attribute. Give one of the two."
            )
        if self.after and self.why:
            raise InputError("--why explains a slowdown beside the enemy, and --after has none. Give one of the two.")
        if self.gap >= job.timeout / 2:
            raise InputError(
                f"gap is {format_time(self.gap * 1e9)}, over half the time-out of {job.timeout:g} s. Raise --timeout."
            )
        self.persist_bytes(device)

    def check_workloads(self, specs: list[Spec], device: Device | None) -> list[Spec]:
        specs = [
            replace(as_side(side, spec), sms=self._sm_count(side, spec, device))
            for side, spec in zip(SIDES, specs, strict=True)
        ]
        if self.persist is not None and isinstance(specs[0], PythonSpec) and not specs[0].takes_stream:
            raise InputError("persist needs the victim on a stream of contend's. Give it as Launch(function).")
        check_sms(device, specs)
        return specs

    def _sm_count(self, side: str, spec: Spec, device: Device | None) -> int | None:
        asked = self.sms[side]
        option = sms_in_share(asked, device, f"{side}_sms") if isinstance(asked, str) else asked
        if option and spec.sms and option != spec.sms:
            raise InputError(f"The {side} has sms={spec.sms}, and --{side}-sms says {option}. Give one of the two.")
        if self.share_sms and (option or spec.sms):
            raise InputError(f"--share-sms puts both on all SMs, and the {side} asks for its own. Give one of the two.")
        return option or spec.sms

    def plans(self, chip: Chip, selection: Selection) -> list[Plan]:
        """The user's metrics get untagged passes of their own: among them, CUPTI could part a counter from its twin."""
        totals = [make_plan(chip, selection)] if selection else []
        split = make_plan(chip, Selection(attribution.OWN_METRICS), also=attribution.counters(chip.family))
        if not self.why:
            return [*totals, split]
        of_enemy = Selection((*TRAFFIC, *[INSTRUCTIONS] * self.share_sms), explained=False)
        return [*totals, split, make_plan(chip, of_enemy, also=[SM_READ_REQUESTS])]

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


def _asked_sms(name: str, given: object) -> int | str | None:
    """A count, or a share as text, which only a device can turn into one."""
    if isinstance(given, str) and given.strip().endswith("%"):
        sms_in_share(given, None, name)
        return given
    is_count = isinstance(given, str) and given.strip().isdecimal() and len(given) < 10
    return keywords.whole(name, int(str(given)) if is_count else given, 1, MOST_SMS)
