"""`contend`: a victim alone, an enemy alone, and both together with the victim's own share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from cuptiprof.analysis import attribution
from cuptiprof.analysis.attribution import OWN_METRICS
from cuptiprof.cupti.host import Chip
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.dry_run import open_session
from cuptiprof.engine.job import SharedOptions, check_options, flag
from cuptiprof.engine.points import Defines, keeping_partial
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError, shown
from cuptiprof.metrics.plan import Plan, Selection, make_plan
from cuptiprof.modes.contention.mode import Contest
from cuptiprof.modes.contention.placement import place_pair
from cuptiprof.modes.contention.point import PointMeasurement
from cuptiprof.modes.ranges import DEFAULT_VICTIM
from cuptiprof.result import Result
from cuptiprof.workloads.spec import WorkItem
from cuptiprof.workloads.sweep import Sweep

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_ENEMY = "chase:size=4L2"


def contend(
    victim: WorkItem = DEFAULT_VICTIM,
    enemy: WorkItem = DEFAULT_ENEMY,
    *,
    victim_sms: int | None = None,
    enemy_sms: int | None = None,
    share_sms: bool = False,
    gap: float | str = 0,
    attribution: str | None = None,
    after: bool = False,
    enemy_once: bool = False,
    persist: int | str | None = None,
    sweep: Sweep = None,
    include: Sequence[str] = (),
    define: Defines = (),
    **options: Unpack[SharedOptions],
) -> Result:
    """Measures the ranges `victim`, `enemy` and `together` (`after`, with `after=True`).

    The victim's own figures are in `result["together"].grid("victim")`. Both sides run many times.
    """
    share_sms, after, enemy_once = flag("share_sms", share_sms), flag("after", after), flag("enemy_once", enemy_once)
    contest = Contest(
        (victim, enemy), sweep, include, define, victim_sms, enemy_sms, share_sms, gap, attribution, after, enemy_once,
        persist,
    )  # fmt: skip
    checked, ledger = check_options(options), ResultBuilder("contend")
    with open_session(checked, contest) as session, keeping_partial(ledger):
        measure_contests(session, contest, ledger)
    return ledger.result()


def core_plan(chip: Chip) -> Plan:
    return make_plan(chip, Selection(OWN_METRICS), also=attribution.COUNTERS)


def measure_contests(session: Session, contest: Contest, ledger: ResultBuilder) -> None:
    points = contest.points(session.device)
    if contest.gap_seconds() >= session.options.timeout / 2:
        raise InputError(
            f"gap is {shown(contest.gap)}, over half the time-out of {session.options.timeout:g} s. Raise --timeout."
        )
    placements = [place_pair(session.device, specs, share=contest.share_sms) for _, specs in points]
    core = Recorder(session, core_plan(session.chip))
    # The user's metrics get passes of their own, untagged: among them, CUPTI could part a counter from its twin.
    totals = Recorder(session, session.plan(session.options.selection)) if session.options.selection else None
    for (point, specs), placement in zip(points, placements, strict=True):
        with ExitStack() as scope:
            match = PointMeasurement(session, contest, specs, placement, scope)
            ranges = match.measure(core, point)
            if totals:
                core.release()
                ranges = match.with_totals(ranges, totals)
                totals.release()
        settings = {
            "cache": match.duel.cache,
            "restored": bool(session.options.restore) or match.duel.stage.buffers.restores,
            "placement": placement.how,
            **contest.settings(session.device),
            "persist_bytes": match.persisting,  # as the driver rounded it
            "after": contest.after,
            "enemy_once": contest.enemy_once,
        }
        ledger.describe(totals or core, **settings)
        ledger.settings["passes"] = core.plan.passes + (totals.plan.passes if totals else 0)
        ledger.add_workloads(specs, point)
        ledger.add(ranges)
