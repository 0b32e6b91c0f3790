"""Activity records of the calls in which a host thread can stay for long: waits, copies and allocations.

Launches of single kernels are left out, since a record for each would slow a program that is bound by them.
"""

from __future__ import annotations

import functools
import re

from cuptiprof.cupti import abi
from cuptiprof.cupti.callbacks import function_ids
from cuptiprof.cupti.records import DRIVER_CALL, RUNTIME_CALL

Call = tuple[int, int]  # a kind of record, and a function's id
# For each kind, its callback domain and its switch. A call that the runtime passes on has no record as the driver's.
_APIS = {DRIVER_CALL: (1, "cuptiActivityEnableDriverApi"), RUNTIME_CALL: (2, "cuptiActivityEnableRuntimeApi")}
_SLOW = re.compile(
    r"cu(da)?(\w*Synchronize|Memcpy|Malloc|MemAlloc|Free|MemFree|MemCreate|MemMap|MemUnmap|(Mem)?Host(Alloc|Register)"
    r"|GraphLaunch|GraphInstantiate|GraphExecUpdate|ModuleLoad|LibraryLoad)"
)
_VARIANT = re.compile(r"(_v\d+|_pt[sd][zs])+$")


@functools.cache
def names() -> dict[Call, str]:
    """Returns each such function's name, as a program's source has it."""
    return {
        (kind, number): _VARIANT.sub("", name)
        for kind, (domain, _) in _APIS.items()
        for name, number in function_ids(domain).items()
        if _SLOW.match(name)
    }


def start() -> None:
    """Turns on the records of those functions alone. CUPTI 13.0 gives none for a function unless its kind is on."""
    for kind, (domain, switch) in _APIS.items():
        abi.call("cuptiActivityEnable", kind)
        for number in function_ids(domain).values():
            if (kind, number) not in names():
                abi.status_of(switch, number, 0)


def stop() -> None:
    for kind in _APIS:
        abi.status_of("cuptiActivityDisable", kind)
