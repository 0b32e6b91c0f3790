"""The host program's arrays on the GPU, found without its help.

A framework hands out memory from a pool that the checkpoint already covers. So an array that the work builds in its
first call and then keeps, such as a table, would be wiped by the first restore.
"""

from __future__ import annotations

import gc
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, filterfalse
from typing import Any

from cuptiprof.gpu.memory import AddressRange
from cuptiprof.workloads.runnable import addresses_of

_FROZEN_BY_PYTHON = 1000  # at most. Python 3.12 keeps some hundred of its own objects there
_OWN_REFERENCES = 3  # to a frame's variables: its own, ours, and the argument of getrefcount


@dataclass(frozen=True)
class Array:
    """Device memory, which is in use for as long as `owner` lives."""

    memory: AddressRange
    owner: weakref.ref[Any] = field(compare=False)
    _identity: int = field(init=False)  # a live object has one weak reference, and arrays have no hash

    def __post_init__(self) -> None:
        object.__setattr__(self, "_identity", id(self.owner))


def live_objects(wanted: Callable[[type], bool], *, frozen_too: bool = False) -> list[Any]:
    """Every object of the program's whose class is wanted. Those that `gc.freeze` has hidden take seconds to find."""
    objects = _reachable() if frozen_too and gc.get_freeze_count() > _FROZEN_BY_PYTHON else gc.get_objects()
    kinds = {id(kind): kind for kind in map(type, objects)}
    chosen = {key for key, kind in kinds.items() if wanted(kind)}
    return [each for each in objects if id(type(each)) in chosen]


def _reachable() -> list[Any]:
    """Unfreezing is no way to find them: freezing again would keep the program's newer objects for good."""
    found: dict[int, Any] = {}
    level = [sys.modules, *gc.get_objects(), *_local_variables()]
    while fresh := {id(each): each for each in level if id(each) not in found and type(each) is not str}:
        found |= fresh
        level = gc.get_referents(*fresh.values())
    return list(found.values())


def untracked_objects(wanted: Callable[[type], bool]) -> list[Any]:
    """The same, of those that the garbage collector does not track. They are found through what refers to them."""
    found, level = {}, [*gc.get_referents(*gc.get_objects()), *_local_variables()]
    while level := list(filterfalse(gc.is_tracked, level)):
        kinds = {kind for kind in set(map(type, level)) if wanted(kind)}
        found.update({id(each): each for each in compress(level, map(kinds.__contains__, map(type, level)))})
        containers = compress(level, map({dict, tuple}.__contains__, map(type, level)))  # of such objects alone
        level = gc.get_referents(*containers)
    return list(found.values())


def _local_variables() -> Iterator[Any]:
    """Of the program's functions that are running on this thread."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").startswith("cuptiprof."):
            continue
        variables = frame.f_locals
        yield from list(variables.values())
        # Before Python 3.13 that is a copy, which the frame keeps. It would keep the program's arrays alive.
        is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_copy and sys.getrefcount(variables) <= _OWN_REFERENCES:
            variables.clear()


def is_array(kind: type) -> bool:
    return any("__cuda_array_interface__" in vars(base) for base in kind.__mro__)


def on_gpu(objects: Iterable[Any]) -> list[Array]:
    """Each piece of device memory behind these arrays, once."""
    arrays = {}
    for each in objects:
        with suppress(Exception):  # it has no memory: sparse, deleted, or being traced
            arrays.update({array.memory: array for array in _memory_of(each) if array.memory.size})
    return list(arrays.values())


def _memory_of(array: Any) -> Iterator[Array]:
    if not _is_tensor(array):
        yield Array(addresses_of(array), weakref.ref(array))
        return
    for tensor in (array, array.grad) if array.is_leaf else (array,):
        # A compiler's stand-in claims to be on the GPU, and prints a warning when it is asked for its address.
        has_memory = tensor is not None and tensor.is_cuda and tensor.untyped_storage().is_cuda
        if has_memory and (storage := _storage_of(tensor)).memory.start:
            yield storage


def _storage_of(tensor: Any) -> Array:
    storage = tensor.untyped_storage()  # its views share it
    return Array(AddressRange(storage.data_ptr(), storage.data_ptr() + storage.nbytes()), weakref.ref(storage))


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch) and issubclass(type(value), torch.Tensor)  # type: ignore[union-attr]


def pinned(objects: Iterable[Any]) -> list[AddressRange]:
    """The pinned host memory behind these arrays."""
    torch, found = sys.modules.get("torch"), []
    for tensor in filter(_is_tensor, objects) if torch and torch.cuda.is_initialized() else ():
        with suppress(Exception):
            if tensor.device.type == "cpu" and tensor.is_pinned():
                found.append(_storage_of(tensor).memory)
    return found


def pool_blocks() -> set[AddressRange]:
    """What PyTorch's pool has handed out. Its libraries keep some of that, where Python cannot see it."""
    torch = sys.modules.get("torch")
    blocks = set()
    with suppress(RuntimeError):  # not every allocator of its has a snapshot
        for segment in torch.cuda.memory_snapshot() if torch and torch.cuda.is_initialized() else ():
            start = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    blocks.add(AddressRange(start, start + block["size"]))
                start += block["size"]
    return blocks


def pool_frees() -> int:
    """How often PyTorch's pool has given memory back to the driver."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.memory_stats().get("num_device_free", 0)) if torch and torch.cuda.is_initialized() else 0
