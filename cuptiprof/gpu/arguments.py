"""A launch's arguments, and the device memory that they point to, found without knowing their types."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator

from cuptiprof.gpu.driver import attempt
from cuptiprof.gpu.memory import AddressRange
from cuptiprof.gpu.module import Kernel

_WORD = 8
_ADDRESSES = range(1 << 32, 1 << 57)  # any smaller number is a count, and any larger one no address
_END, _BUFFER, _BUFFER_SIZE = 0, 1, 2  # the keys of a launch's `extra`


def _layout(kernel: Kernel) -> list[tuple[int, int]]:
    """Returns each parameter's offset and size."""
    answers = (attempt("cuFuncGetParamInfo", kernel.handle, index) for index in itertools.count())
    return [(int(offset), int(size)) for _, offset, size in itertools.takewhile(lambda answer: not answer[0], answers)]


def parameter_sizes(kernel: Kernel) -> list[int]:
    return [size for _, size in _layout(kernel)]


def each_argument(kernel: Kernel, pointers: int, extra: int) -> list[bytes]:
    pieces = contents(parameter_sizes(kernel), pointers, extra)
    return pieces if pointers else [b"".join(pieces)[offset : offset + size] for offset, size in _layout(kernel)]


def contents(sizes: list[int], pointers: int, extra: int) -> list[bytes]:
    """Returns each argument of a launch that has `pointers`, or all of them in one piece if it has `extra`."""
    return [ctypes.string_at(address, size) for address, size in _places(sizes, pointers, extra)]


def possible_addresses(sizes: list[int], pointers: int, extra: int) -> set[int]:
    """Returns the words among the arguments, and inside them, that could be."""
    words: set[int] = set()
    for argument in contents(sizes, pointers, extra):
        words.update(memoryview(argument)[: len(argument) - len(argument) % _WORD].cast("Q"))
    return {word for word in words if word in _ADDRESSES}


def plain_pointers(sizes: list[int], pointers: int, extra: int) -> list[int]:
    """Returns the arguments that are as large as an address. A struct may have old ones in the parts not in use."""
    if not pointers:
        return list(possible_addresses(sizes, pointers, extra))
    return [_word_at(address) for address, size in _places(sizes, pointers, extra) if size == _WORD]


def memory_behind(sizes: list[int], pointers: int, extra: int) -> list[AddressRange]:
    """From each address among the arguments to the end of its allocation."""
    found = []
    for word in sorted(possible_addresses(sizes, pointers, extra)):
        status, *allocation = attempt("cuMemGetAddressRange", word)
        if not status:
            start, size = map(int, allocation)
            found.append(AddressRange(word, start + size))
    return found


def is_whole_allocation(memory: AddressRange) -> bool:
    status, *allocation = attempt("cuMemGetAddressRange", memory.start)
    return not status and tuple(map(int, allocation)) == (memory.start, memory.size)


def _places(sizes: list[int], pointers: int, extra: int) -> Iterator[tuple[int, int]]:
    """Where the arguments lie on the host, and how many bytes each place has."""
    if pointers:
        yield from zip((ctypes.c_uint64 * len(sizes)).from_address(pointers), sizes, strict=True)
    elif extra:
        entries = (_word_at(extra + _WORD * index) for index in itertools.count())
        values = {key: next(entries) for key in itertools.takewhile(lambda key: key != _END, entries)}
        if _BUFFER in values and _BUFFER_SIZE in values:
            yield values[_BUFFER], _word_at(values[_BUFFER_SIZE])


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value
