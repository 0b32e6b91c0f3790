"""`contend --source`: the victim's lines, alone and contended."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from cuptiprof.analysis.line_times import timed_against
from cuptiprof.engine.collectors.probes import Observed, Patching, Sampling
from cuptiprof.engine.collectors.ranges import TimeCollector
from cuptiprof.engine.lines import with_lines
from cuptiprof.experiments.contention.pair import Pair, Setup
from cuptiprof.experiments.contention.scenarios import UNTAGGED, VICTIM_AFTER, VICTIM_ALONE, VICTIM_AS_WRITTEN
from cuptiprof.result import Range
from cuptiprof.workloads.spec import BuiltinSpec


def with_source(setup: Setup, ranges: Sequence[Range]) -> list[Range]:
    """The counters must have been released. Patching could wait for a held stream, so it sees the victim alone."""
    session, (alone, enemy, contended) = setup.session, ranges
    scenarios = [VICTIM_AS_WRITTEN, VICTIM_AFTER] if setup.job.mode.after else [VICTIM_ALONE, UNTAGGED]
    collector = TimeCollector.of(session)
    with ExitStack() as scope:
        runner = Pair(setup.with_job(repeat=1), scope).runner
        sampled = runner.run(collector, scenarios, attempts=1, probes=[Sampling(session)])
        [patched] = runner.run(collector, [VICTIM_AS_WRITTEN], attempts=1, probes=[Patching(session)]).values()
    moved = patched.measured.observed or Observed()
    observed = [
        replace(seen, accesses=moved.accesses, counted=moved.counted, obstacles=seen.obstacles | moved.obstacles)
        for seen in (sampled[scenario].measured.observed or Observed() for scenario in scenarios)
    ]
    alone, contended = with_lines(alone, observed[0]), _with_victims_lines(setup, contended, observed[1])
    victim, *others = contended.grids
    victim = timed_against(victim, alone.grids[0], observed[0].replays / max(observed[1].replays, 1))
    return [alone, enemy, replace(contended, grids=(victim, *others))]


def _with_victims_lines(setup: Setup, together: Range, observed: Observed) -> Range:
    """A built-in enemy runs under a name of its own, so it shares no code even with a victim of its kind."""
    victim, *others = together.grids
    rivals = [replace(grid, kernels=()) for grid in others] if isinstance(setup.specs[1], BuiltinSpec) else others
    both = with_lines(replace(together, grids=(victim, *rivals)), observed)
    return replace(both, grids=(both.grids[0], *others))
