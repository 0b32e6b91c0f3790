"""`Profiler` and `profile`."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from cuptiprof.engine.collector import Recorder
from cuptiprof.engine.dry_run import open_session
from cuptiprof.engine.job import ProfileOptions, check_options
from cuptiprof.engine.loop import Replay
from cuptiprof.engine.nesting import Once
from cuptiprof.engine.points import Defines, Job, keeping_partial
from cuptiprof.engine.result_builder import ResultBuilder
from cuptiprof.errors import Error, InputError, shown
from cuptiprof.modes.per_kernel import PerKernel
from cuptiprof.modes.ranges import DEFAULT_PAIR, check_name, measure_ranges, reserve
from cuptiprof.result import Result
from cuptiprof.workloads.spec import Work
from cuptiprof.workloads.sweep import Sweep

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LOOP = """    for _ in prof.replays():
        with prof.range({}):
            ..."""


class Profiler:
    """Holds the GPU's counters for any number of measurements. Use it in a `with` block.

    Under `replays()` and `profile()` the work runs many times. Memory that Python code changes stays changed,
    unless `restore=True` or `setup=` puts it back. docs/reference.md describes the options.
    """

    def __init__(self, **options: Unpack[ProfileOptions]) -> None:
        self._options = check_options(options, ProfileOptions)
        self._ledger = ResultBuilder("range")
        self._recorder: Recorder | None = None
        self._loop: weakref.ref[Generator[None, None, None]] | None = None
        self._replay: Replay | None = None
        self._once: Once | None = None
        self._kernels: PerKernel | None = None

    def __enter__(self) -> Profiler:
        if self._recorder:
            raise InputError("This Profiler is already open. Enter it once.")
        with ExitStack() as undo:
            session = undo.enter_context(open_session(self._options))
            self._recorder = Recorder(session, session.plan(self._options.selection))
            self._kernels = PerKernel(self._recorder, self._ledger) if self._options.kernels else None
            undo.pop_all()
        self._thread = threading.current_thread()
        atexit.register(self._close_at_exit)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error:
                self._abandon_if_busy(error)
        finally:
            self.close()

    def close(self) -> None:
        """Frees the counters. `result` stays."""
        if not (recorder := self._recorder):
            return
        atexit.unregister(self._close_at_exit)
        with recorder.session:
            try:
                if loop := self._loop and self._loop():
                    loop.close()
                self._finish_once()
            finally:
                self._recorder = None

    def _close_at_exit(self) -> None:
        """Later, CUPTI's thread could no longer call into Python, and ending a range would wait for it for ever."""
        try:
            self._abandon(SystemExit())
        finally:
            self.close()

    @property
    def result(self) -> Result:
        """Every range that this profiler has finished measuring."""
        if self._replay or (self._once and self._once.depth):
            raise InputError("The result is not ready while a range or replays() is under way. Read it afterwards.")
        if self._once:
            self._active()
            self._finish_once()
        return self._ledger.result()

    def replays(self) -> Iterator[None]:
        """Yields as often as the warm-up, the repeats, the passes and the nesting need. Do the same each time."""
        loop = self._replays(self._idle())
        self._loop = weakref.ref(loop)  # weak, so that `break` or an exception ends the loop at once
        return loop

    def _replays(self, recorder: Recorder) -> Generator[None, None, None]:
        recorder.session.gpu.hosted = True
        cache, restore = self._options.cache or "cold", bool(self._options.restore)
        if self._kernels:
            yield from self._kernels.twice(checkpoint=restore)
            return
        self._replay = replay = Replay(recorder, cache, checkpoint=restore)
        try:
            yield from replay.replays()
        finally:
            self._replay = None
        self._ledger.describe(recorder, cache=cache, restored=restore)
        self._ledger.add_measured(replay.measured, recorder.plan)

    @contextmanager
    def range(self, name: str) -> Iterator[None]:
        """Counts all the GPU work launched inside, on any stream. Outside `replays()` it takes one sample."""
        recorder = self._active()
        check_name(name)
        if self._kernels:
            with self._kernels.range(name):
                yield
            return
        if self._replay:
            with self._replay.range(name) as timed, timed(0):
                yield
            return
        once = self._once or self._start_once(recorder, name)
        with self._guarding():
            once.enter(name)
        try:
            yield
        except BaseException as error:
            with suppress(Error):  # the earlier ranges cannot be run again, so keep them
                self._abandon_if_busy(error)
                self._leave(once)
            raise
        self._leave(once)

    def _leave(self, once: Once) -> None:
        if once is self._once:  # else it has been given up, or the profiler closed
            with self._guarding():
                once.leave()

    def profile(
        self,
        work: Work,
        *,
        name: str | None = None,
        serial: bool = False,
        each: bool = False,
        sweep: Sweep = None,
        include: Sequence[str] = (),
        define: Defines = (),
    ) -> Result:
        """Like `cuptiprof.profile`, without the cost of taking the counters. Returns this work's ranges alone."""
        recorder, start = self._idle(), len(self._ledger)
        points = Job(work, sweep, include, define).points(recorder.session.device)
        reserve(recorder.session, points, serial=serial)
        with keeping_partial(self._ledger, start):
            measure_ranges(recorder, self._ledger, points, name=name, serial=serial, each=each)
        return self._ledger.result(start)

    def _active(self) -> Recorder:
        if not self._recorder:
            raise InputError("This Profiler is not open. Use it inside `with cuptiprof.Profiler(...) as prof:`.")
        if threading.current_thread() is not self._thread:
            raise InputError(
                f"This Profiler belongs to the thread {self._thread.name}. Enter and leave ranges there; "
                "kernels that other threads launch meanwhile are counted."
            )
        return self._recorder

    def _idle(self) -> Recorder:
        recorder = self._active()
        if self._replay or (self._once and self._once.depth):
            raise InputError("A measurement cannot start inside a range or inside replays(). Move it out.")
        self._finish_once()
        return recorder

    def _start_once(self, recorder: Recorder, name: str) -> Once:
        options, loop = self._options, _LOOP.format(shown(name))
        if recorder.plan.passes > 1:
            raise InputError(
                f"These metrics need {recorder.plan.passes} passes, so the work must run more than once:\n{loop}\n"
                'For work that cannot be replayed, use set="one-pass".'
            )
        if options.cache == "warm" or options.setup or options.restore:
            raise InputError(f'cache="warm", setup= and restore= act between replays, so they need the loop:\n{loop}')
        recorder.session.gpu.hosted = True
        self._once = Once(recorder, cold=options.cache == "cold")
        return self._once

    def _finish_once(self) -> None:
        once, self._once = self._once, None
        if once and self._recorder:
            measured = once.finish()
            self._ledger.describe(self._recorder, cache=self._options.cache or "keep", repeat=1, restored=False)
            self._ledger.add_measured(measured, self._recorder.plan)

    @contextmanager
    def _guarding(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except BaseException as error:
            self._abandon(error)
            raise

    def _abandon_if_busy(self, error: BaseException) -> None:
        """An interrupt must not wait for the GPU."""
        gpu = self._recorder.session.gpu if self._recorder else None
        if gpu and self._once and isinstance(error, KeyboardInterrupt) and not gpu.recover(gpu.patience(error)):
            self._abandon(error)

    def _abandon(self, error: BaseException) -> None:
        once, self._once = self._once, None
        if once:
            once.abandon(error)


def profile(
    work: Work = DEFAULT_PAIR,
    *,
    name: str | None = None,
    serial: bool = False,
    each: bool = False,
    sweep: Sweep = None,
    include: Sequence[str] = (),
    define: Defines = (),
    **options: Unpack[ProfileOptions],
) -> Result:
    """Measures work in one range, a stream for each workload, and frees the counters afterwards.

    The work runs many times. Memory that a function changes stays changed, unless `restore=True`.
    """
    checked, job, ledger = (
        check_options(options, ProfileOptions),
        Job(work, sweep, include, define),
        ResultBuilder("range"),
    )
    with open_session(checked, job) as session, keeping_partial(ledger):
        points = job.points(session.device)
        reserve(session, points, serial=serial)
        recorder = Recorder(session, session.plan(checked.selection))
        measure_ranges(recorder, ledger, points, name=name, serial=serial, each=each)
    return ledger.result()
