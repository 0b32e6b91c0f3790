"""The host program's arrays on the GPU, found without its help.

A framework hands out memory from a pool that the checkpoint already covers. So an array that the work builds in its
first call and then keeps, such as a table, would be wiped by the first restore.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from cuptiprof.gpu.memory import AddressRange
from cuptiprof.workloads.runnable import addresses_of


class Array(NamedTuple):
    """Device memory, which is in use for as long as `owner` lives."""

    memory: AddressRange
    owner: weakref.ref[Any]


def live_objects(wanted: Callable[[type], bool]) -> list[Any]:
    """Every object of the program's whose class is wanted."""
    objects = gc.get_objects()
    kinds = {id(kind): kind for kind in map(type, objects)}
    chosen = {key for key, kind in kinds.items() if wanted(kind)}
    return [each for each in objects if id(type(each)) in chosen]


def is_array(kind: type) -> bool:
    return any("__cuda_array_interface__" in vars(base) for base in kind.__mro__)


def on_gpu(objects: Iterable[Any]) -> list[Array]:
    """Each piece of device memory behind these arrays, once."""
    arrays = {}
    for each in objects:
        with suppress(Exception):  # it has no memory: sparse, deleted, or a compiler's stand-in
            arrays.update({array.memory: array for array in _memory_of(each) if array.memory.size})
    return list(arrays.values())


def _memory_of(array: Any) -> Iterator[Array]:
    if not _is_tensor(array):
        yield Array(addresses_of(array), weakref.ref(array))
        return
    for tensor in (array, array.grad) if array.is_leaf else (array,):
        if tensor is not None and tensor.is_cuda:
            storage = tensor.untyped_storage()  # its views share it
            start = storage.data_ptr()
            yield from [Array(AddressRange(start, start + storage.nbytes()), weakref.ref(storage))] if start else []


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch) and issubclass(type(value), torch.Tensor)  # type: ignore[union-attr]


def pinned_bytes(objects: Iterable[Any]) -> int:
    """Of pinned host memory behind these arrays."""
    torch = sys.modules.get("torch")
    total = 0
    for tensor in filter(_is_tensor, objects) if torch and torch.cuda.is_initialized() else ():
        with suppress(Exception):
            total += tensor.nbytes if tensor.device.type == "cpu" and tensor.is_pinned() else 0
    return total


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
