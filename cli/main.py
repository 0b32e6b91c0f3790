"""The `cuptiprof` command, and how each kind of ending becomes an exit code.

Commands import the library inside their bodies, so that `--help` stays quick.
"""

from __future__ import annotations

import errno
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

import click

from cuptiprof.errors import Error, InputError
from cuptiprof.version import VERSION

from .compare import compare
from .contend import contend
from .doctor import doctor
from .metrics import metrics
from .output import complain, leave_at_once
from .range import range_
from .report import report
from .run import run as run_
from .timeline import timeline
from .verify import verify

_BUG, _INTERRUPTED, _CLOSED_PIPE = 70, 130, 141


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, message="cuptiprof %(version)s")
def cli() -> None:
    """GPU cache and DRAM counters over kernels that really run together.

    Start with `cuptiprof doctor`, then `cuptiprof range`.
    """


for command in (range_, contend, run_, timeline, metrics, report, compare, doctor, verify):
    cli.add_command(command)


class _Notes(logging.Handler):
    """Prints the library's log as notes on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(f"note: {record.getMessage()}")


def run(arguments: list[str]) -> int:
    """Runs a command line and returns its exit code."""
    log = logging.getLogger("cuptiprof")
    log.handlers, log.propagate = [_Notes()], False  # a profiled program's own logging must not hide or repeat them
    try:
        try:
            # Not cli.main(), which would turn an interrupt and a closed pipe into exit code 1.
            with cli.make_context("cuptiprof", list(arguments)) as context:
                code = cli.invoke(context) or 0
        except click.exceptions.Exit as done:
            code = done.exit_code
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except Error as error:
        complain(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _give_up_stdout()
        return _CLOSED_PIPE
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _give_up_stdout()
            complain(f"error: Cannot write: {os.strerror(error.errno).lower()}. Free some room, or write elsewhere.")
            return InputError.exit_code
        traceback.print_exc()
        complain("This is a bug in cuptiprof. Please report it with the lines above.")
        return _BUG
    return int(code)


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    code = run(sys.argv[1:])
    session = sys.modules.get("cuptiprof.engine.session")
    # A normal exit would wait for a running kernel, and unload CUDA's libraries in turn. Only a program needs one.
    if session and (session.left_running() or "run" not in sys.argv):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        leave_at_once(code)
    sys.exit(code)


def _give_up_stdout() -> None:
    """Or the flush at exit would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
