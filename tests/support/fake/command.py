"""`run`'s command, played in this process so that it shares the stand-in with the test."""

import atexit
import logging
import os
import runpy
import signal
import sys
from unittest import mock

from cuptiprof.run import child, start
from support.fake.driver_api import PRIMARY


def run_here(fake, command, variables, *meanwhile):
    """Stands for `child.run_command`. The script may call FAKE.supervise() to let the supervisor catch up."""
    log = logging.getLogger("cuptiprof")
    supervisors = log.handlers

    def supervise():
        with mock.patch.object(log, "handlers", supervisors):
            for task in meanwhile:
                task()

    fake.supervise, fake.context = supervise, PRIMARY
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(log, "handlers", []),
        mock.patch.object(os, "register_at_fork", lambda **_: None),  # which would keep every recorder for good
        mock.patch.object(sys, "unraisablehook", sys.unraisablehook),
        mock.patch.object(start, "_arrival", start._Arrival()),
    ):
        measured = start.attach(native=False)
        try:
            return child.Ending(_play(command.arguments[1:]))
        finally:
            if measured:
                atexit.unregister(measured.finish)
                measured.finish()


def _play(arguments):
    is_module = arguments[0] == "-m"
    with (
        mock.patch.object(sys, "argv", arguments[is_module:]),
        mock.patch.object(sys, "path", [os.getcwd(), *sys.path]),
    ):
        try:
            (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
        except SystemExit as done:
            return done.code or 0 if isinstance(done.code, int | None) else 1
        except KeyboardInterrupt:
            return -signal.SIGINT
    return 0
