"""The cubins that CUPTI's records of instructions refer to."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

from cuptiprof.cupti import abi

_LOW_BITS = (1 << 32) - 1  # all that a record of SASS metrics keeps of a checksum
_HAS_LINES = b".debug_line"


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
    """Those that have a line table, by checksum."""

    def __init__(self) -> None:
        self.with_lines: dict[int, bytes] = {}
        self._seen: set[tuple[int, int, int]] = set()

    def note(self, module: Any) -> None:
        """Takes a callback's `CUpti_ModuleResourceData`."""
        if not module.pCubin or (key := (module.moduleId, module.pCubin, module.cubinSize)) in self._seen:
            return
        self._seen.add(key)
        if _HAS_LINES in (cubin := ctypes.string_at(module.pCubin, module.cubinSize)):
            asked = abi.CubinChecksum(ctypes.sizeof(abi.CubinChecksum), len(cubin), cubin)
            if not abi.status_of("cuptiGetCubinCrc", ctypes.byref(asked)):
                self.with_lines[asked.cubinCrc & _LOW_BITS] = cubin


@functools.cache
def known() -> Cubins:
    """Modules outlast any one measurement, and so does this."""
    return Cubins()
