"""Loads libcupti in the background, since that takes as long as Python's imports."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from contextlib import suppress
from importlib import import_module

from cuptiprof.cupti.library import HOST_LIBRARY, chosen, mapped
from cuptiprof.errors import UnavailableError

_WITH_EXTENSIONS = "datetime fcntl hashlib json mmap pickle queue socket statistics tempfile uuid zstandard"


@functools.cache
def was_loaded_before() -> bool:
    """Whether the process had a libcupti before `preload`."""
    return bool(mapped())


def import_extensions() -> None:
    """Imports the C modules that recording needs. After `preload` they would wait for the loader, and so would all."""
    for name in _WITH_EXTENSIONS.split():
        import_module(name)


def preload() -> threading.Thread:
    """`library()` then finds it loaded, or waits for the loader. A failure shows there."""
    dlopen = ctypes.CDLL(None).dlopen  # called so, unlike `CDLL`, it lets other threads run
    paths = []
    was_loaded_before()  # which is remembered
    with suppress(UnavailableError):
        path, _ = chosen()
        paths = [path.with_name(HOST_LIBRARY), path]

    def load() -> None:
        for each in paths:
            dlopen(os.fsencode(each), os.RTLD_NOW | os.RTLD_GLOBAL)

    loading = threading.Thread(target=load, name="cuptiprof-preload")
    loading.start()
    return loading
