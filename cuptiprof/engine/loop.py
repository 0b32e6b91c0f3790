"""The one measuring loop: a warm-up, then every repeat inside every pass."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from cuptiprof import limits
from cuptiprof.engine.assemble import Measured
from cuptiprof.engine.clock import GridInfo
from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.job import Cache
from cuptiprof.engine.restorer import Snapshot
from cuptiprof.errors import Error, InputError, WorkloadError, shown
from cuptiprof.result import Point


class Replay:
    """Iterate over `replays()`, and run the same `range` blocks each time. Then read `measured`.

    The warm-up shows which ranges there are. CUPTI's own nesting would multiply the passes, each with a 20 ms
    start and stop, so a pass here goes through the nesting levels in turn and pushes one level at a time.
    """

    def __init__(
        self,
        recorder: Recorder,
        cache: Cache,
        *,
        restore: Callable[[], None] | None = None,
        checkpoint: bool = False,
        leave_no_trace: bool = False,
        single_launch: bool = False,
        repeat: int | None = None,
    ) -> None:
        """A `single_launch` is part of a larger work: it allocates nothing, and `setup` is not meant for it."""
        self._single_launch = single_launch
        self._recorder, self._session, self._options = recorder, recorder.session, recorder.session.options
        self._repeat = repeat or self._options.repeat
        self._cache, self._restore, self._leave_no_trace = cache, restore, leave_no_trace
        self._snapshot = Snapshot(self._session) if checkpoint else None
        self.measured: list[Measured] = []
        self.warming_up = True
        self._level: int | None = None  # the depth being measured; None in a replay that measures nothing
        self._path: tuple[str, ...] = ()
        self._broken = False  # a range could not be left
        self._position = 0  # ranges entered in this replay
        self._order: list[Measured] = []  # as pushed in this pass

    @property
    def measuring(self) -> bool:
        return self._level is not None

    def replays(self) -> Generator[None, None, None]:
        recorder, repeat, passes = self._recorder, self._repeat, self._recorder.plan.passes
        with ExitStack() as scope, recorder.recording():
            if self._cache == "cold":
                self._session.flusher.flush()  # allocates, which must not happen after a checkpoint
            if self._snapshot:
                self._session.gpu.own(self._snapshot, scope).take()
                if self._leave_no_trace:
                    scope.push(self._snapshot.restore_after_error)
            yield from self._warm_up()
            levels = [sum(len(each.path) == depth for each in self.measured) for depth in range(1, self._depth() + 1)]
            recorder.collect(len(self.measured) * repeat)
            for number in range(passes):
                recorder.begin_pass(number, cold=self._cache == "cold")
                self._order = []
                for step in range(len(levels) * repeat):
                    level = step // repeat
                    recorder.reserve(levels[level])
                    yield from self._replay(level + 1)
                    if self._options.progress:
                        self._options.progress(number * len(levels) * repeat + step + 1, passes * len(levels) * repeat)
                recorder.end_pass()
                for each, run in zip(self._order, recorder.runs(), strict=True):
                    each.runs.append(run)
            for each, counts in zip(self._order, recorder.counts(), strict=True):
                each.counts.append(counts)
            yield from self._finish()

    def _depth(self) -> int:
        if not self.measured:
            raise InputError("The loop over replays() has no range. Put the work inside `with prof.range(name):`.")
        return max(len(each.path) for each in self.measured)

    def _warm_up(self) -> Iterator[None]:
        """Keeps first-call work (JIT, autotuning, lazy loading, CUPTI's own buffers) out of the measurement."""
        self.prepare(restore=False)
        yield from self._run(None)
        self.warming_up = False
        if self._snapshot and not self._single_launch:
            self._snapshot.restore()
            self._snapshot.take()  # again, so that it covers what the first call allocated

    def _replay(self, level: int) -> Iterator[None]:
        self.prepare()
        if self._cache == "warm":
            yield from self._run(None)
        if self._snapshot:
            self._snapshot.watch()
        yield from self._run(level)
        if self._snapshot:
            self._snapshot.watch()

    def _finish(self) -> Iterator[None]:
        """Leaves memory as one run of the work would, or as none would."""
        if not self._snapshot:
            return
        if self._leave_no_trace:
            self._snapshot.restore()
        elif self._cache == "warm":
            self.prepare()
            yield from self._run(None)
        self._session.gpu.wait()
        for each in self.measured if self._snapshot.allocated_bytes else ():
            each.evidence["allocated_bytes"] = self._snapshot.allocated_bytes

    def prepare(self, *, restore: bool = True) -> None:
        """Restores, then runs `setup`. The loop does this before each replay."""
        if restore and self._snapshot:
            self._snapshot.restore()
        if restore and self._restore:
            self._restore()
        if self._options.setup and not self._single_launch:
            self._session.gpu.hosted = True
            self._options.setup()
            self._session.gpu.wait()

    def _run(self, level: int | None) -> Iterator[None]:
        self._level, self._position = level, 0
        yield
        self._level = None
        self._require_whole()
        if self._path:
            raise InputError(
                f"The range {shown(self._path[-1])} is still open at the end of a replay. Close it inside."
            )
        if self._position < len(self.measured):
            raise _differs(f"no range {shown('/'.join(self.measured[self._position].path))}")

    def _require_whole(self) -> None:
        if self._broken:
            raise WorkloadError(
                "An error left work running inside a range, so this measurement is void. Start another."
            )

    @contextmanager
    def range(
        self,
        name: str,
        lanes: Sequence[GridInfo] | None = None,
        *,
        point: Point | None = None,
        evidence: dict[str, Any] | None = None,
        fresh: bool = True,
        meanwhile: Callable[[], bool] | None = None,
    ) -> Iterator[Callable[[int], Any]]:
        """Yields a context manager to put around each lane's launches. Without `fresh`, the cache is left alone."""
        self._require_whole()
        outer, path = self._path, (*self._path, name)
        if self.warming_up:
            limits.require(len(path), limits.NESTING, "nested ranges", "Flatten them.")
            limits.require(len(self.measured) + 1, limits.RANGES, "ranges", "Measure them in several parts.")
            self.measured.append(Measured(path, lanes or [GridInfo(name)], point or {}, dict(evidence or {})))
        elif self._position == len(self.measured) or self.measured[self._position].path != path:
            raise _differs(f"an unexpected range {shown('/'.join(path))}")
        measured = self.measured[self._position]
        self._position += 1
        counted = self._level == len(path)

        if counted:
            self._recorder.reserve()
        if self._cache == "cold" and self.measuring and fresh and not outer:
            self._recorder.flush_cache()
            if not counted:  # a push would have made the work wait for it
                self._session.gpu.wait()
        if counted:
            self._recorder.open(measured.lanes)
            self._order.append(measured)
        self._path = path
        try:
            yield self._recorder.clock.launching if counted else untimed
        except Exception as error:
            # The caller may catch it and go on with the loop, so leave the range properly if the GPU allows.
            self._broken = not self._session.gpu.recover(self._session.gpu.patience(error))
            if counted and not self._broken:
                with suppress(Error):
                    self._recorder.shut()
            raise
        finally:
            self._path = outer
        if counted:
            self._recorder.shut(meanwhile)
        elif not self.measuring and lanes:  # workloads' streams do not wait for each other
            self._session.gpu.wait(meanwhile)


@contextmanager
def untimed(lane: int) -> Iterator[None]:
    yield


def _differs(what: str) -> InputError:
    return InputError(
        f"A replay had {what}, unlike the first. Every replay must enter the same ranges in the same order: "
        "keep their names and number independent of the replay."
    )
