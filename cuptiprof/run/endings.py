"""How a guest reports a failure, and ends a program where it must."""

from __future__ import annotations

import os
import signal
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from cuptiprof.errors import Error


def failure_as_data(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Error):
        return {"exit_code": error.exit_code, "message": str(error)}
    lines = "".join(traceback.format_exception(error))
    return {"exit_code": Error.exit_code, "message": f"This is a bug in cuptiprof. Please report it:\n{lines}"}


def end_ancestors(supervisor: int) -> None:
    """Ends the processes between this one and the supervisor, if it is their ancestor."""
    between, pid = [], os.getppid()
    with suppress(OSError):
        while pid not in (supervisor, 0):
            between.append(pid)
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    for each in reversed(between) if pid == supervisor else ():
        with suppress(OSError):
            os.kill(each, signal.SIGTERM)
