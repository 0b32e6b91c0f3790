"""An unchanged Python program, run in this process as `python` would run it."""

from __future__ import annotations

import atexit
import importlib.util
import logging
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

from cuptiprof.binaries.cubin import ELF_MAGIC
from cuptiprof.errors import InputError, shown, some


@dataclass(frozen=True)
class Program:
    """A script or a module, with its arguments."""

    target: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False

    def __str__(self) -> str:
        return " ".join((*(["-m"] * self.is_module), self.target, *self.arguments))

    def check(self) -> None:
        if self.is_module:
            if not _importable(self.target.partition(".")[0]):
                raise InputError(f"There is no module {shown(self.target)}. Check its name, and that it is installed.")
            return
        if os.path.isdir(self.target):
            return
        try:
            with open(self.target, "rb") as file:
                native = file.read(len(ELF_MAGIC)) == ELF_MAGIC
        except (OSError, ValueError):
            hint = "Leave `python` out." if os.path.basename(self.target).startswith("python") else "Check the path."
            raise InputError(f"Cannot read the script {shown(self.target, 200)}. {hint}") from None
        if native or self.target.endswith((".cu", ".ptx", ".cubin")):
            raise InputError(
                f"{self.target} is not a Python program, and `run` takes no other. Give its kernel to "
                "`cuptiprof range` (`nvcc -ptx` makes PTX), or profile a native executable with ncu."
            )

    def run(self) -> int:
        """Returns its exit status. Its exceptions are printed as Python would print them."""
        process, status = os.getpid(), self._execute()
        if os.getpid() != process:
            _end_child(status)
        return status

    def _execute(self) -> int:
        arguments, path, threads = sys.argv, list(sys.path), set(threading.enumerate())
        sys.argv = [self.target, *self.arguments]
        sys.path.insert(0, os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.target)))
        try:
            if self.is_module:
                runpy.run_module(self.target, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(self.target, run_name="__main__")
        except SystemExit as done:
            if done.code is None or isinstance(done.code, int):
                return done.code or 0
            print(done.code, file=sys.stderr)
            return 1
        except Exception as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            return 1
        finally:
            sys.argv, sys.path[:] = arguments, path
            _point_out(set(threading.enumerate()) - threads)
        return 0


def _end_child(status: int) -> NoReturn:
    """A process that the program forked has come to the script's end. All that lies beyond is its parent's."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _importable(name: str) -> bool:
    """As `python -m` would look for it. `__main__` would be cuptiprof itself."""
    sys.path.insert(0, os.getcwd())
    try:
        return name[:1].isidentifier() and name != "__main__" and bool(importlib.util.find_spec(name))
    except ValueError:  # loaded, but from no file
        return False
    finally:
        del sys.path[0]


def _point_out(threads: Iterable[threading.Thread]) -> None:
    """They cannot be waited for: some end only when the interpreter does."""
    if names := sorted(each.name for each in threads if not each.daemon and not each.name.startswith("ThreadPool")):
        logging.getLogger("cuptiprof").warning(
            "The program returned while %s still ran. What threads launch from now on is not measured: join them.",
            some(names, 3),
        )
