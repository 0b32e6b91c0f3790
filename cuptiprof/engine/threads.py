"""The host program's other threads, as far as they matter to a restore."""

from __future__ import annotations

import sys
import threading
import traceback

# By the module of a thread's code.
_BYSTANDERS = (
    *("ipykernel", "IPython", "debugpy", "_pydev", "pydevd"),
    *("tqdm", "wandb", "tensorboard", "logging", "multiprocessing.queues", "torch._inductor"),
)
_PINNING_LOOP = "torch.utils.data._utils.pin_memory"


def other_threads() -> list[threading.Thread]:
    """The program's Python threads that may touch its data while this one runs.

    A thread that a library started, such as PyTorch's for the backward pass, works for the main one.
    """
    threads = {each.ident: each for each in threading.enumerate() if not isinstance(each, threading._DummyThread)}
    own = threads.get(threading.get_ident(), threading.main_thread())
    return [each for each in threads.values() if each is not own and not _is_bystander(each)]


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
