"""How a recorder measures: by counting launches, by counting ranges, or by tracing."""

from __future__ import annotations

from cuptiprof.cupti.calls import DriverCall, LaunchCall
from cuptiprof.recording.counters import Counters
from cuptiprof.recording.schedules import Schedule
from cuptiprof.recording.scopes import Scope, Scopes


class Method:
    """Hears what the program does from `start` until `stop` or `abandon`, with the recorder's lock held."""

    functions: frozenset[str] = frozenset()  # of the driver, whose calls `on_call` wants

    def __init__(self, counters: Counters, scopes: Scopes) -> None:
        self._counters, self._scopes = counters, scopes

    def start(self, schedule: Schedule) -> None:
        self._schedule, self._recording, self._filter = schedule, schedule.recording, schedule.filter

    def stop(self) -> None:
        """Is called before the counters are read out for the last time."""

    def abandon(self) -> None:
        """Takes the place of `stop` after a failure, and must not wait for the GPU."""

    @property
    def wants_work(self) -> bool:
        """Whether `before_work` must come before the program's next launch, copy or fill."""
        return self._counters.needs_priming

    def before_work(self) -> None:
        if self._counters.in_chosen_context():
            self._counters.prime()

    def before_launch(self, launch: LaunchCall) -> bool:
        """Returns whether `after_launch` must follow, with no other launch in between."""
        return False

    def after_launch(self, *, succeeded: bool) -> None:
        """Is called once that launch has returned."""

    def on_any_return(self) -> None:
        """Is called without the lock, whenever a launch has returned."""

    def on_call(self, call: DriverCall) -> None:
        """Is called before and after each."""

    def on_scope(self, scope: Scope, *, ends: bool) -> None:
        """Hears that a range has begun or ended."""

    def on_profiler_call(self, *, starting: bool) -> None:
        """Hears of cudaProfilerStart and Stop."""

    def begin_step(self) -> None:
        self._schedule.begin_step()

    def end_step(self, *, cut_short: bool) -> None:
        self._schedule.end_step(cut_short=cut_short)

    def before_context_ends(self) -> None:
        """Is called before the counters leave that context."""

    def catch_up(self) -> None:
        """Is called after each of these, unless a graph is being captured or a launch is under way."""
