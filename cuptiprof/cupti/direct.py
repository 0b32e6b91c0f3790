"""The calls that `activity` makes through cupti-python, under the same names, for a process that cannot use it."""

from __future__ import annotations

from ctypes import byref, c_uint8, c_uint32, c_void_p
from enum import IntEnum

from cuptiprof.cupti import abi
from cuptiprof.cupti.status import CuptiError

cuptiError = CuptiError


class ActivityKind(IntEnum):
    """The kinds of record that cuptiprof reads, from cupti_activity.h."""

    MEMCPY = 1
    MEMSET = 2
    CONCURRENT_KERNEL = 10
    MEMCPY2 = 22


def activity_enable(kind: int) -> None:
    abi.call("cuptiActivityEnable", kind)


def activity_disable(kind: int) -> None:
    abi.call("cuptiActivityDisable", kind)


def activity_flush_all(flag: int) -> None:
    abi.call("cuptiActivityFlushAll", flag)


def get_context_id(context: int) -> int:
    return _identifier("cuptiGetContextId", c_void_p(context))


def get_device_id(context: int) -> int:
    return _identifier("cuptiGetDeviceId", c_void_p(context))


def get_stream_id_ex(context: int, stream: int, per_thread: int) -> int:
    return _identifier("cuptiGetStreamIdEx", c_void_p(context), c_void_p(stream), c_uint8(per_thread))


def _identifier(function: str, *inputs: object) -> int:
    found = c_uint32()
    abi.call(function, *inputs, byref(found))
    return found.value
