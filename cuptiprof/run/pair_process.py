"""A process whose victim and enemy are wanted: it stops at the second of them, runs the experiments, and ends."""

from __future__ import annotations

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from cuptiprof.cupti import interrupts
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.restore.guard import MemoryGuard
from cuptiprof.engine.session import import_slow_modules
from cuptiprof.engine.windows import KnownMemory
from cuptiprof.errors import InputError
from cuptiprof.events.log import Counted, FileLog
from cuptiprof.exit import leave_at_once
from cuptiprof.gpu import driver
from cuptiprof.gpu.device import Gpu, current_ordinal, find_device
from cuptiprof.gpu.graph_nodes import KernelNode, Opaque
from cuptiprof.recording.caught import PairCatcher
from cuptiprof.recording.graphs import Graphs, as_launch
from cuptiprof.result import Process, Result
from cuptiprof.run.config import RunConfig
from cuptiprof.run.endings import INTERRUPTED, as_error, end_ancestors
from cuptiprof.run.pair_job import launches_to_skip, patterns, read_pair_job

_QUIET_SECONDS = 10  # in which other threads' calls may return
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_OF_NO_USE = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


def _take_over_signals() -> None:
    """Keeps the program's handlers from saving what the experiments changed. Python allows it on one thread only."""
    set_handler = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_int, ctypes.c_ssize_t)(("signal", ctypes.CDLL(None)))
    for number in (*_ENDING, *_OF_NO_USE):
        if set_handler(number, signal.SIG_IGN) != signal.SIG_IGN and number in _ENDING:
            set_handler(number, signal.SIG_DFL)


class PairProcess:
    """Hears every launch until it has both. The first of a command's processes to have them is the one measured."""

    def __init__(self, config: RunConfig, process: Process) -> None:
        self._config, self._log = config, FileLog(config.run_folder)
        self._catcher = PairCatcher(patterns(config.keywords), launches_to_skip(config.keywords))
        self._turn = threading.Condition(lock := threading.RLock())
        self._is_inside = False  # so a launch is cuptiprof's own
        self._measuring: threading.Thread | None = None
        self._log.update(process=process)
        self._subscriber = Subscriber(launch=self._on_launch, lock=lock)
        self._graphs = Graphs(self._subscriber)

    def close(self) -> None:
        self._subscriber.close()

    def _on_launch(self, launch: LaunchCall) -> None:
        if self._is_inside or threading.current_thread() is self._measuring:
            return
        if not self._measuring and launch.context and not launch.during_capture:
            self._is_inside = True
            try:
                self._catch(launch)
            except Exception as error:
                if interrupts.is_the_programs(error):
                    raise
                self._log.update(failure=as_error(error))
                self._end(0)
            finally:
                self._is_inside = False
        if self._measuring:
            self._wait_for_end()

    def _catch(self, launch: LaunchCall) -> None:
        catcher = self._catcher
        if self._config.keywords["device"] not in (None, current_ordinal()):
            return
        for each in self._kernels_of(launch):
            catcher.offer(each, in_graph=not launch.symbol)
        has_both = catcher.has_both(launch.context)
        self._log.update(
            seen=[*catcher.seen], caught=[*catcher.caught], obstacle=None if has_both else catcher.obstacle
        )
        if has_both and self._claim():
            _take_over_signals()
            import_slow_modules()  # on this thread, since another could wait for the loader
            self._measuring = threading.Thread(target=self._measure, args=(launch.context,), name="cuptiprof-pair")
            self._measuring.start()

    def _kernels_of(self, launch: LaunchCall) -> Iterator[LaunchCall]:
        if launch.symbol:
            yield launch
            return
        try:
            yield from (as_launch(node, launch) for node in self._graphs.nodes(launch) if isinstance(node, KernelNode))
        except Opaque as why:
            self._catcher.obstacle = f"it launched a graph that {why}, whose kernels cannot be seen"

    def _claim(self) -> bool:
        try:
            self._config.claim.touch(exist_ok=False)
        except FileExistsError:
            self._subscriber.fall_silent()
            return False
        return True

    def _wait_for_end(self) -> None:
        """Keeps one of the program's threads from its launch. The program must not go on with its memory changed."""
        try:
            self._turn.wait()  # which nothing ends but a signal's handler
        finally:
            self._end(INTERRUPTED)

    def _measure(self, context: int) -> None:
        """Runs on a thread of its own, so that none of its calls is made inside one of the program's.

        From here to the end, the program's other threads can neither free the two's memory nor copy it.
        """
        guard = MemoryGuard(_QUIET_SECONDS, in_program=False)
        with ExitStack() as held:
            try:
                held.enter_context(guard.listening(self._subscriber, writes=True))
                held.enter_context(guard.alone())
                self._log.write(Counted(self._experiments(context), ()))
            except BaseException as error:
                if partial := getattr(error, "partial_result", None):
                    self._log.write(Counted(partial, ()))
                self._log.update(failure=as_error(error))
            self._end(0)

    def _experiments(self, context: int) -> Result:
        driver.call("cuCtxSetCurrent", context)
        caught, known = self._catcher.caught, KnownMemory()
        job, measure = read_pair_job(
            self._config.keywords, {side: each.as_work(known) for side, each in caught.items()}
        )
        with closing(Gpu(find_device(None), job.timeout)) as gpu:
            gpu.wait()  # for what makes their inputs
            if not self._catcher.has_both(context):
                raise InputError(f"Another thread was faster: {self._catcher.obstacle}. Choose later launches with -s.")
            earlier, later = caught.values()
            earlier.put_inputs_back(later, known)
            gpu.wait()
            self._catcher.saver.close(context)
        result = measure(replace(job, device=current_ordinal()))
        return replace(
            result, workloads=tuple({**each, "spec": str(caught[each["name"]])} for each in result.workloads)
        )

    def _end(self, status: int) -> None:
        end_ancestors(self._config.supervisor)
        leave_at_once(status)
