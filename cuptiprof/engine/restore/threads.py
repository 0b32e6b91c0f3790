"""The host program's other threads, as far as they matter to a restore."""

from __future__ import annotations

import ctypes
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# By the module of a thread's code.
_BYSTANDERS = (
    *("ipykernel", "IPython", "debugpy", "_pydev", "pydevd"),
    *("tqdm", "wandb", "tensorboard", "logging", "multiprocessing.queues", "torch._inductor"),
)
_PINNING_LOOP = "torch.utils.data._utils.pin_memory"
_OURS = b"cuptiprof"
_NOT_THE_PROGRAMS = re.compile(r"cuptiprof.*|cuda[0-9a-f]{11}|cuda-EvtHandlr")  # ours and the driver's
_SET_NAME, _GET_NAME = 15, 16  # for prctl


def other_threads() -> list[threading.Thread]:
    """The program's Python threads that may touch its data while this one runs.

    A thread that a library started, such as PyTorch's for the backward pass, works for the main one.
    """
    threads = {each.ident: each for each in threading.enumerate() if not isinstance(each, threading._DummyThread)}
    own = threads.get(threading.get_ident(), threading.main_thread())
    return [each for each in threads.values() if each is not own and not _is_bystander(each)]


def native_threads() -> list[str]:
    """The names of a native program's other threads."""
    own, names = str(threading.get_native_id()), []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has ended
            name = (task / "comm").read_text(errors="replace").strip()
            if task.name != own and not _NOT_THE_PROGRAMS.fullmatch(name):
                names.append(name)
    return names


@contextmanager
def starting_our_threads() -> Iterator[None]:
    """A new thread takes the name of the one that starts it. So those of CUPTI, numpy and the driver are told apart."""
    prctl, name = ctypes.CDLL(None).prctl, ctypes.create_string_buffer(16)
    prctl(_GET_NAME, name)
    prctl(_SET_NAME, _OURS)
    try:
        yield
    finally:
        prctl(_SET_NAME, name)


def asks_before_filling(thread: threading.Thread) -> bool:
    """Whether it calls the driver before each write to pinned memory, and so can be held off.

    A DataLoader's thread does: it asks whether a batch is pinned already.
    """
    return _module_of(thread) == _PINNING_LOOP


def may_be_filling(thread: threading.Thread) -> bool:
    """Of such a thread, whether it may be past that call."""
    frame = sys._current_frames().get(thread.ident or 0)
    return bool(frame) and any(each.f_code.co_name == "pin_memory" for each, _ in traceback.walk_stack(frame))


def _is_bystander(thread: threading.Thread) -> bool:
    return thread.name.startswith("cuptiprof") or _module_of(thread).startswith(_BYSTANDERS)


def _module_of(thread: threading.Thread) -> str:
    return str(getattr(getattr(thread, "_target", None) or type(thread), "__module__", ""))
