"""Starts recording in a command's Python processes, where the C library cannot, or not safely.

Every Python in the command runs this, however old. It then gives way to the one that it hides.
"""

import os
import sys


def _boot():  # type: () -> None
    exec(os.environ.get("CUPTIPROF_BOOT", ""), {"cuptiprof_early": True})


def _boot_before_the_first_thread():  # type: () -> None
    """Inside cuInit, our imports would let a second thread in, which could wait for cuInit holding Python."""
    import threading

    start = threading.Thread.start

    def boot_and_start(thread):  # type: (threading.Thread) -> None
        if threading.Thread.start is boot_and_start and not thread.name.startswith("cuptiprof"):
            threading.Thread.start = start  # type: ignore[method-assign]
            sys.cuptiprof_caller = "thread"  # type: ignore[attr-defined]
            _boot()
        start(thread)

    threading.Thread.start = boot_and_start  # type: ignore[method-assign, assignment]


sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _this

if sys.version.startswith(os.environ.get("CUPTIPROF_VERSION", "none")):
    _boot_before_the_first_thread()
    if "CUPTIPROF_LIBPYTHON" not in os.environ:
        _boot()
