"""The cubins that CUPTI's records of instructions refer to."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

from cuptiprof.cupti import abi
from cuptiprof.cupti.callback_filter import take_cubins

_LOW_BITS = (1 << 32) - 1  # all that a record of SASS metrics keeps of a checksum


class Instruction(NamedTuple):
    """One instruction of loaded code."""

    cubin: int  # its checksum
    function: str
    offset: int

    @classmethod
    def of(cls, record: Any) -> Instruction:
        name = (record.functionName or b"?").decode(errors="replace")
        return cls(record.cubinCrc & _LOW_BITS, name, record.pcOffset)


class Cubins:
    """Those that were loaded or launched while they were being kept."""

    def __init__(self) -> None:
        self._by_checksum: dict[int, bytes] = {}
        self._seen: set[tuple[int, int, int]] = set()

    @property
    def by_checksum(self) -> dict[int, bytes]:
        for cubin in take_cubins():
            self._add(cubin)
        return self._by_checksum

    def note(self, module: Any) -> None:
        """Takes a callback's `CUpti_ModuleResourceData`, where there is no C library to do that."""
        if module.pCubin and (key := (module.moduleId, module.pCubin, module.cubinSize)) not in self._seen:
            self._seen.add(key)
            self._add(ctypes.string_at(module.pCubin, module.cubinSize))

    def _add(self, cubin: bytes) -> None:
        asked = abi.CubinChecksum(ctypes.sizeof(abi.CubinChecksum), len(cubin), cubin)
        if not abi.status_of("cuptiGetCubinCrc", ctypes.byref(asked)):
            self._by_checksum[asked.cubinCrc & _LOW_BITS] = cubin


@functools.cache
def known() -> Cubins:
    """Modules outlast any one measurement, and so does this."""
    return Cubins()
