"""Makes cuptiprof importable in a process of the measured command, and starts its guest.

It is run as a file, in the program's own Python or in one that the shim has embedded.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

_NEEDED = ("cuptiprof", "cuda", "cupti", "numpy", "pynvml", "regex")
_PATH = os.environ.get("CUPTIPROF_PATH", "").split(os.pathsep)


class LastResort:
    """Finds what the guest needs in cuptiprof's own environment, where the program's lacks it."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, _PATH) if name in _NEEDED else None


def boot() -> None:
    caller = getattr(sys, "cuptiprof_caller", None)  # which only an embedded Python has
    first = "cuptiprof.modes.attach.guest.start" not in sys.modules
    if first and caller:
        sys.path[:] = _PATH
    elif first:
        sys.meta_path.append(LastResort)
    try:
        from cuptiprof.cupti.preload import preload

        if first and caller:
            preload()
        from cuptiprof.modes.attach.guest.start import attach
    except ImportError:  # the program has another release of cuptiprof
        with open(os.environ["CUPTIPROF_REFUSALS"], "a") as refusals:
            refusals.write(f"{os.getpid()} release {os.path.basename(sys.executable)}\n")
    else:
        attach(native=bool(caller), in_cuinit=caller == "driver")


if __name__ == "cuptiprof_boot":
    boot()
