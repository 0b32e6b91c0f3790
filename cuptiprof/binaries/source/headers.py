"""Where headers are looked for, and which of the user's a file may read."""

from __future__ import annotations

import importlib.util
import os
import re
import sysconfig
from typing import NamedTuple

from cuptiprof import files
from cuptiprof.binaries.ptx import without_comments
from cuptiprof.binaries.source.request import Request, in_wheels

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*(?:["<]([^">\n\0]+))?', re.MULTILINE)
OF_PYTORCH = ("torch/", "ATen/", "c10/", "pybind11/")


class Reach(NamedTuple):
    """What following a file's #include lines shows, whatever conditions they are under."""

    places: list[str]  # in the user's folders. Some hold no header now, but one that is put there would be read
    names: set[str]  # as written. An empty one stands for a name that a macro makes


def reach_of(request: Request) -> Reach:
    places: dict[str, None] = {}
    names: set[str] = set()
    waiting = [(request.folder, request.text)]
    while waiting:
        beside, text = waiting.pop()
        included = _INCLUDE.findall(without_comments(text))
        names.update(included)
        folders = (beside, request.folder, *request.include)
        for place in (os.path.join(folder, name) for name in included if name for folder in folders):
            place = os.path.join(os.path.realpath(os.path.dirname(place)), os.path.basename(place))
            if place not in places and os.path.isfile(place):
                waiting.append((os.path.dirname(place), files.read_text(place)))
            places[place] = None
    return Reach(list(places), names)


def from_nvidias_wheels() -> list[str]:
    return in_wheels(*(f"nvidia/{wheel}/include" for wheel in ("cu13", "cuda_runtime", "cuda_cccl", "cuda_nvcc")))


def has_only_pytorch(reach: Reach) -> bool:
    """Whether it includes PyTorch, and no other library that has a folder of its own and so may bring kernels."""
    in_folders = [name for name in reach.names if "/" in name or not name]
    return bool(in_folders) and all(name.startswith(OF_PYTORCH) for name in in_folders)


def for_extension(reach: Reach) -> list[str]:
    """What PyTorch's own build would add, for a file that is one of its extensions."""
    is_extension = any(name.startswith(OF_PYTORCH) for name in reach.names)
    package = importlib.util.find_spec("torch") if is_extension else None
    if not package or not package.origin:
        return []
    folder = os.path.join(os.path.dirname(package.origin), "include")
    return [folder, os.path.join(folder, "torch/csrc/api/include"), sysconfig.get_path("include")]
