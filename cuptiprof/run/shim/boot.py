"""Makes cuptiprof importable in a process of the measured command, and starts recording there.

It is run as a file, in the program's own Python or in one that the shim has embedded.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

_NEEDED = ("cuptiprof", "cuda", "cupti", "numpy", "pynvml", "regex", "zstandard")
_PATH = os.environ.get("CUPTIPROF_PATH", "").split(os.pathsep)


class LastResort:
    """Finds what recording needs in cuptiprof's own environment, where the program's lacks it."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, _PATH) if name in _NEEDED else None


def boot() -> None:
    """A program's own folder may have a `statistics.py`, so it is not searched meanwhile."""
    caller, native = vars(sys).pop("cuptiprof_caller", None), hasattr(sys, "cuptiprof_embedded")  # inject.c sets them
    first = "cuptiprof.run.start" not in sys.modules
    if first and native:
        sys.path[:] = _PATH
    elif first:
        sys.meta_path.append(LastResort)
    path = sys.path[:]
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "-"
    own = {"", os.getcwd(), os.path.dirname(os.path.realpath(script))} - set(_PATH)
    sys.path[:] = [folder for folder in path if folder not in own]
    try:
        _attach(caller, first=first, native=native)
    except Exception as error:
        with open(os.environ["CUPTIPROF_REFUSALS"], "a") as refusals:
            refusals.write(f"{os.getpid()} import {os.path.basename(sys.executable)}\t{error!r}\n")
    finally:
        sys.path[:] = path


def _attach(caller: str | None, *, first: bool, native: bool) -> None:
    from cuptiprof.cupti.preload import import_extensions, preload

    if first and native:
        import_extensions()
        preload()
    from cuptiprof.run.start import attach

    attach(native=native, caller=caller, early=globals().get("early", False))


if __name__ == "cuptiprof_boot":
    boot()
