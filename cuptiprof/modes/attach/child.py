"""Runs a command as if nothing stood between it and whoever started `run`."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from cuptiprof.errors import InputError, shown
from cuptiprof.modes.attach.command import Start

_ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_PASSED_ON = {*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_POLL_SECONDS = 0.1
_SIGNAL_ON_PARENTS_DEATH = 1  # for prctl


class Ending(NamedTuple):
    """How a command ended."""

    status: int  # minus the signal, if one killed it
    asked_to_end: bool = False  # by a signal to us, whatever the command made of it


@contextmanager
def holding_signals() -> Iterator[Iterable[int]]:
    """Yields the mask from before. A thread that starts inside never takes one of the command's signals."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield before
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_command(start: Start, variables: Mapping[str, str], meanwhile: Callable[[], object]) -> Ending:
    """It gets every descriptor that we were given, since MPI talks to its ranks through one."""
    prctl = ctypes.CDLL(None).prctl
    with holding_signals() as mask:

        def prepare() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            prctl(_SIGNAL_ON_PARENTS_DEATH, signal.SIGKILL)

        try:
            child = subprocess.Popen(
                start.arguments,
                executable=start.executable,
                env={**os.environ, **variables},
                close_fds=False,
                preexec_fn=prepare,
            )
        except OSError as error:
            why = str(error.strerror).lower()
            raise InputError(f"Cannot start {shown(start.arguments[0], 200)}: {why}. Try it by itself.") from None
        return _wait(child, meanwhile)


def _wait(child: subprocess.Popen[bytes], meanwhile: Callable[[], object]) -> Ending:
    asked_to_end = False
    while child.poll() is None:
        received = signal.sigtimedwait(_AWAITED, _POLL_SECONDS)
        if not received:
            meanwhile()
        elif received.si_signo in _PASSED_ON:
            asked_to_end |= received.si_signo in _ENDING
            # The terminal, which has a positive code, signals the command too.
            if received.si_code <= 0 and received.si_pid != child.pid:
                child.send_signal(received.si_signo)
    while received := signal.sigtimedwait(_AWAITED, 0):  # one that ended the command must not stop us saving
        asked_to_end |= received.si_signo in _ENDING
    return Ending(child.returncode, asked_to_end)
