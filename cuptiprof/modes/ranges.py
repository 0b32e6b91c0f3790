"""The main job: counters over one range that spans all the workloads."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import combinations

from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.job import flag
from cuptiprof.engine.launcher import Launcher, place
from cuptiprof.engine.loop import Replay
from cuptiprof.engine.points import Points
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError, shown
from cuptiprof.modes.per_kernel import PerKernel
from cuptiprof.workloads.spec import PythonSpec, Spec

# A victim that is slow to come back to its data, so that the enemy evicts it; and an enemy that outlasts it.
# Up to half of a warm first lap hits only in the far half of L2, by where its blocks land, so there are many laps.
DEFAULT_VICTIM = "chase:size=0.125L2,blocks=32,threads=8,reps=32"
DEFAULT_PAIR = (f"victim={DEFAULT_VICTIM}", "enemy=chase:size=4L2,reps=128")


def reserve(session: Session, points: Points, *, serial: bool) -> None:
    """Makes every point's SM partitions, which must exist before CUPTI's profiler starts."""
    for _, specs in points:
        if serial and len(specs) > 1 and any(spec.sms for spec in specs):
            raise InputError("--serial puts all workloads on one stream, and sms= needs one each. Use --each instead.")
        place(session, specs)


def measure_ranges(
    recorder: Recorder, ledger: ResultBuilder, points: Points, *, name: str | None, serial: bool, each: bool
) -> None:
    session, options = recorder.session, recorder.session.options
    cache, serial, each = options.cache or "cold", flag("serial", serial), flag("each", each)
    if name is not None:
        check_name(name)
    for point, specs in points:
        with ExitStack() as scope:
            stage = Launcher(session, specs, scope, serial=serial)
            checkpoint = needs_checkpoint(session, specs)
            ledger.add_workloads(specs, point)
            if options.kernels:
                PerKernel(recorder, ledger, point).measure_stage(stage, name, checkpoint=checkpoint)
                continue
            replay = Replay(recorder, cache, restore=stage.buffers.restore, checkpoint=checkpoint)
            evidence = {"shared_writes": shared} if not (serial or each) and (shared := shared_writes(specs)) else {}
            whole = name or "+".join(spec.label for spec in specs)
            for _ in scope.enter_context(closing(replay.replays())):
                if each:
                    for index, lane in enumerate(stage.lanes):
                        with replay.range(lane.name, [lane], point=point, fresh=index == 0) as timed:
                            stage.launch(index, timed)
                else:
                    with replay.range(whole, stage.lanes, point=point, evidence=evidence) as timed:
                        stage.launch_all(timed)
        restored = checkpoint or stage.buffers.restores
        ledger.describe(recorder, cache=cache, restored=restored, serial=serial, each=each)
        ledger.add_measured(replay.measured, recorder.plan)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"A range's name must be text, not {shown(name)}. Give a string such as 'step'.")


def needs_checkpoint(session: Session, specs: Sequence[Spec]) -> bool:
    return bool(session.options.restore) and any(isinstance(spec, PythonSpec) for spec in specs)


def shared_writes(specs: Sequence[Spec]) -> list[str]:
    """The buffers that one workload may write while another uses them."""
    raced = (
        buffer.name or ""
        for first, second in combinations(specs, 2)
        for buffer in first.buffers
        if buffer in second.buffers and buffer in (*first.written, *second.written)
    )
    return list(dict.fromkeys(raced))
