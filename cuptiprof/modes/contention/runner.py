"""Runs one victim and one enemy: each alone, together, or one after the other."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal

from cuptiprof.analysis.intervals import busy_time
from cuptiprof.binaries.signature import plain_name
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.launcher import MOST_HELD, Launcher
from cuptiprof.engine.loop import Replay, untimed
from cuptiprof.engine.session import Session
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.gpu.gate import Flag
from cuptiprof.gpu.partition import Partition
from cuptiprof.modes.contention.enemies import ENEMY, VICTIM, make_enemy
from cuptiprof.modes.ranges import needs_checkpoint
from cuptiprof.workloads.spec import Spec

Scene = Literal["victim", "enemy", "together", "tag", "window", "after"]  # "together" is untagged
_MARGIN = 1.3  # the enemy's fixed work over what the warm-up needed
_CALIBRATION_RUNS = 8
_STREAM_FIX = """Launch on the stream that your function is given:
    PyTorch:  with torch.cuda.stream(torch.cuda.ExternalStream(int(stream))): ...
    CuPy:     with cupy.cuda.ExternalStream(int(stream)): ...
Triton follows PyTorch's stream. Work that forks onto streams of its own can be captured in a CUDA graph."""


@dataclass(frozen=True)
class ScenarioSamples:
    measured: Measured
    steady: list[bool]  # for each repeat: the enemy did just its fixed work in every pass
    amount: int  # of that work


class ScenarioRunner:
    def __init__(
        self,
        session: Session,
        specs: Sequence[Spec],
        placed: Sequence[Partition | None],
        scope: ExitStack,
        *,
        gap: float,
        once: bool,
        after: bool,
    ) -> None:
        self._session, self._gpu, self._specs, self._gap, self._after = session, session.gpu, specs, gap, after
        self.stage = Launcher(session, specs, scope, placed=placed)
        self.enemy = make_enemy(session, self.stage, scope, once=once or after)
        self.cache = session.options.cache or "warm"
        self._may_block = any((lane.launches or MOST_HELD) >= MOST_HELD for lane in self.stage.lanes)
        self._rehearsed = False
        self.window: tuple[int, int] = (0, 0)
        lane = self.stage.lanes[ENEMY]
        facts = {key: value for key, value in lane.facts.items() if not key.endswith("_sectors")}
        self._lanes = [self.stage.lanes[VICTIM], replace(lane, facts=facts)]

    def play(self, recorder: Recorder, scenes: Sequence[Scene], attempts: int = 3) -> dict[Scene, ScenarioSamples]:
        """Measures the scenes in turn within each replay, so that any drift touches all alike.

        Near L2's capacity a victim's time can jump. If that put most repeats into overtime, it tries with more work.
        """
        if self.cache != "keep":
            self._session.flusher.flush()  # allocates, which must not happen after a checkpoint
        checkpoint, restore = needs_checkpoint(self._session, self._specs), self.stage.buffers.restore
        # Blocks change sides of L2 from one replay to the next. The victim's DRAM reads are one pass's misses less
        # another's far hits, so all passes must start on the same side: an odd pass gets a spare replay.
        repeat = self._session.options.repeat
        even = repeat + repeat % 2
        replay = Replay(recorder, "keep", restore=restore, checkpoint=checkpoint, leave_no_trace=True, repeat=even)
        work: dict[Scene, list[int]] = {scene: [] for scene in scenes}
        with closing(replay.replays()) as replays:
            for _ in replays:
                if not self._rehearsed:
                    self._rehearse(recorder)
                for number, scene in enumerate(scenes):
                    if number:
                        replay.prepare()
                    done = self._play(replay, scene)
                    work[scene] += [done] if replay.measuring else []
        amount, played = self.enemy.amount, {}
        for scene, measured in zip(scenes, replay.measured, strict=True):
            runs = [run for number, run in enumerate(measured.runs) if number % even < repeat]
            steady = [max(work[scene][first::even]) <= amount for first in range(repeat)]
            played[scene] = ScenarioSamples(
                replace(measured, counts=measured.counts[:repeat], runs=runs), steady, amount
            )
        if attempts > 1 and any(2 * sum(each.steady) <= repeat for each in played.values()):
            self.enemy.amount = math.ceil(_MARGIN * max(map(max, work.values())))
            return self.play(recorder, scenes, attempts - 1)
        return played

    def _play(self, replay: Replay, scene: Scene) -> int:
        """Returns how much work an enemy did that had to outlast the victim."""
        if scene in ("victim", "after") or self._after:
            self._set_cache()
            for _ in range(self._enemy_runs if scene == "after" else 0):
                self._run_plainly(ENEMY)
            index = ENEMY if scene == "enemy" else VICTIM
            with replay.range(scene, [self.stage.lanes[index]]) as timed:
                self.stage.launch(index, timed)
            return 0
        lanes = self._lanes[ENEMY:] if scene == "enemy" else self._lanes
        self._ready(scene)
        with (
            self._windowed(scene),
            self.stage.gate.guarded(),
            replay.range(scene, lanes, meanwhile=self.enemy.top_up) as timed,
        ):
            self._launch(scene, timed)
        return self.enemy.work_done()

    def _ready(self, scene: Scene) -> None:
        self.enemy.prepare(alone=scene == "enemy", tagged=scene == "tag")
        self._set_cache()
        self.stage.gate.reset()

    def _set_cache(self) -> None:
        """A warm cache holds the victim's data and nothing of the last replay."""
        if self.cache != "keep":
            self._session.flusher.flush()
        self._gpu.wait()
        if self.cache == "warm":
            self._run_plainly(VICTIM)

    def _run_plainly(self, index: int) -> None:
        self.stage.launch(index, untimed)
        self._gpu.wait()

    def _launch(self, scene: Scene, timed: Callable[[int], Any]) -> None:
        """The victim is queued first, behind the enemy's ready flag, so the host's speed plays no part."""
        gate, stream = self.stage.gate, self.stage.streams[VICTIM]
        with gate.guarded(), gate.watched(self._patience) if self._may_block else nullcontext():
            if scene != "enemy":
                stream.wait_for(gate.address(Flag.READY))
                if self._gap or self.enemy.head_start:
                    self._pause(stream)
                self.stage.launch(VICTIM, timed)
                self.enemy.victim_queued()
            with timed(0 if scene == "enemy" else ENEMY):
                self.enemy.launch()
        if gate.forced:
            raise WorkloadError(
                "A workload waited for the GPU while its stream was held back for the enemy. It synchronizes "
                "(.item(), .cpu(), synchronize, a new allocation) or queues over a thousand launches.\n"
                "Remove the wait or capture the work in a CUDA graph. after=True (--after) works with any code."
            )

    @contextmanager
    def _windowed(self, scene: Scene) -> Iterator[None]:
        stream = self.stage.streams[ENEMY]
        if ours := scene == "window" and not stream.window_bytes():  # never in place of the user's
            stream.set_window(*self.window)
        yield
        if ours:
            stream.set_window(0, 0)

    def _rehearse(self, recorder: Recorder) -> None:
        """Checks where each side's work lands, and finds how much the enemy must do to outlast the victim."""
        (_, victim_ns, victim_host), (launches, enemy_ns, enemy_host) = (self._solo(recorder, side) for side in (0, 1))
        self._rehearsed = True
        self._enemy_runs = max(math.ceil(self._gap * 1e9 / enemy_ns), 1) if enemy_ns else 1
        if self._after:
            return
        self.enemy.learn(launches, enemy_ns)
        self.enemy.cap = min(self.enemy.cap, self._gap + max(2.0, 1000 * victim_ns / 1e9))
        self._pause = self._session.kernels.pause(self._gap + self.enemy.head_start)
        for _ in range(_CALIBRATION_RUNS):
            self._patience = 1.0 + 5 * (victim_host + enemy_host * self.enemy.amount)
            self._ready("together")
            with self.stage.gate.guarded():
                self._launch("together", untimed)
                self._gpu.wait(self.enemy.top_up)
            if (needed := self.enemy.work_done()) == self.enemy.amount:
                break
            self.enemy.amount = needed
        if not self.enemy.once:
            self.enemy.amount = math.ceil(self.enemy.amount * _MARGIN)

    def _solo(self, recorder: Recorder, index: int) -> tuple[int, int, float]:
        """One side's launch count, its GPU time in ns, and the host's time in seconds, past any first-call work."""
        self._run_plainly(index)
        lane = self.stage.lanes[index]
        recorder.clock.begin([lane])
        started = time.monotonic()
        self.stage.launch(index, recorder.clock.launching)
        self._gpu.wait()
        seconds = time.monotonic() - started
        recorder.clock.end()
        [[records]] = recorder.runs()
        if lane.stream and not self._after and (strays := recorder.clock.strays(records, lane.stream)):
            names = ", ".join(dict.fromkeys(plain_name(each.name)[:60] for each in strays[:3]))
            raise InputError(f"The {lane.name} launched work on another stream ({names}).\n{_STREAM_FIX}")
        return len(records), busy_time([(each.start, each.end) for each in records]), seconds
