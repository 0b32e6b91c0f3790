"""Starts recording in a process of a command: at its first call of CUDA or NVTX, or in Python perhaps earlier."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from cuptiprof.cupti import interrupts
from cuptiprof.cupti.library import library
from cuptiprof.engine.restore.threads import starting_our_threads
from cuptiprof.errors import Error
from cuptiprof.gpu import driver
from cuptiprof.recording.this_process import this_process
from cuptiprof.run import shim
from cuptiprof.run.config import RunConfig
from cuptiprof.run.mode import read_job
from cuptiprof.run.process import MeasuredProcess

_LAST = -100  # a priority among multiprocessing's exit handlers


class _Arrival:
    """A process is recorded once, however many threads start CUDA and NVTX."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.tried = False
        self.measured: MeasuredProcess | None = None
        self.pair: object = None  # in its place, for `contend` and `split`
        self.exit_handlers: list[object] = []  # C keeps no reference to them


_arrival = _Arrival()


def attach(*, native: bool, caller: str | None = None, early: bool = False) -> MeasuredProcess | None:
    """Starts recording, unless that was tried before. An `early` call may come before the program has used CUDA.

    `caller` is "driver" inside cuInit, and "thread" just before the program starts its first Python thread.
    """
    if early and not driver.present():
        return None
    try:
        with _arrival.lock, starting_our_threads():
            if not _arrival.tried and (config := RunConfig.given()):
                _arrival.tried = True
                _arrival.measured = _start(config, native=native)
        if early and (injected := os.environ.get("CUDA_INJECTION64_PATH")):
            ctypes.c_int.in_dll(ctypes.CDLL(injected), "cuptiprof_booted_in").value = os.getpid()
        if _arrival.measured and caller == "thread":
            _arrival.measured.expect_python_threads()
        elif _arrival.measured:
            _arrival.measured.follow_driver_start(in_cuinit=caller == "driver")
    except BaseException as error:
        if not interrupts.is_the_programs(error):
            raise
        interrupts.raise_later(error)
    return _arrival.measured


def _start(config: RunConfig, *, native: bool) -> MeasuredProcess | None:
    if "experiment" in config.keywords:
        _start_for_pair(config, native=native)
        return None
    job, process = read_job(config.keywords), this_process()
    if not job.mode.takes_process(process.executable, is_child=os.getppid() != config.supervisor):
        return None
    measured = MeasuredProcess(job, config, process, native=native)
    if native:
        _start_in_native(measured)
    else:
        _start_in_python(measured)
    return measured


def _start_for_pair(config: RunConfig, *, native: bool) -> None:
    from cuptiprof.run.pair_process import PairProcess  # which `run` should not wait for

    if config.run_folder.exists():  # else this is another host
        _arrival.pair = pair = PairProcess(config, this_process())
        if not native:
            interrupts.catch_those_at_entry()
            atexit.register(pair.close)


def _start_in_native(measured: MeasuredProcess) -> None:
    """Python never exits here, so C has to stop the recording."""
    measured.start(lambda: _at_c_exit(measured.finish))
    _at_c_exit(measured.finish)


def _at_c_exit(function: Callable[[], None]) -> None:
    """The last handler to be registered runs first, so this is done again once CUDA and CUPTI have added theirs."""
    handler = ctypes.CFUNCTYPE(None)(function)
    _arrival.exit_handlers.append(handler)
    ctypes.CDLL(None)["__cxa_atexit"](ctypes.CDLL(shim.library()).cuptiprof_at_exit, handler, None)


def _start_in_python(measured: MeasuredProcess) -> None:
    if "CUDA_INJECTION64_PATH" not in os.environ and measured.mode.hears_nvtx:
        with suppress(Error):  # NVTX looks for its tool once, at its first call
            os.environ["NVTX_INJECTION64_PATH"] = str(library().path)
    interrupts.catch_those_at_entry()
    measured.start(lambda: None)
    atexit.register(measured.finish)
    if workers := sys.modules.get("multiprocessing.util"):  # a forked worker ends with os._exit
        workers.Finalize(None, measured.finish, exitpriority=_LAST)
