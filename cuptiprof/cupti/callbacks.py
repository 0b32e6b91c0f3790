"""Calls back into Python when the host program launches a kernel, calls the driver, or marks an NVTX range."""

from __future__ import annotations

import _thread
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Collection
from ctypes import c_uint, c_void_p
from dataclasses import dataclass
from typing import Any

from cuptiprof.cupti import abi
from cuptiprof.cupti.library import library

_DRIVER, _NVTX = 1, 5  # callback domains
_ENTER = 0
_ASCII, _WIDE, _REGISTERED = 1, 2, 3  # kinds of NVTX message
_MESSAGE_KIND_OFFSET, _MESSAGE_OFFSET = 32, 40  # in nvtxEventAttributes_t

# fmt: off
DRIVER_IDS = {
    "cuLaunchKernel": 307, "cuLaunchKernel_ptsz": 442, "cuLaunchKernelEx": 652, "cuLaunchKernelEx_ptsz": 653,
    "cuLaunchCooperativeKernel": 477, "cuLaunchCooperativeKernel_ptsz": 478,
    "cuGraphLaunch": 514, "cuGraphLaunch_ptsz": 515,
    "cuStreamBeginCapture": 495, "cuStreamBeginCapture_ptsz": 496, "cuStreamBeginCapture_v2": 539,
    "cuStreamBeginCapture_v2_ptsz": 540, "cuStreamBeginCaptureToGraph": 720, "cuStreamBeginCaptureToGraph_ptsz": 721,
    "cuStreamEndCapture": 497, "cuStreamEndCapture_ptsz": 498,
}
NVTX_IDS = {
    "nvtxRangePushA": 8, "nvtxRangePushW": 9, "nvtxRangePushEx": 10, "nvtxRangePop": 11,
    "nvtxDomainRangePushEx": 33, "nvtxDomainRangePop": 34, "nvtxDomainRegisterStringA": 39,
    "nvtxRangeStartA": 4, "nvtxRangeStartW": 5, "nvtxRangeStartEx": 6, "nvtxDomainRangeStartEx": 31,
}
# fmt: on
_NVTX_NAMES = {number: name for name, number in NVTX_IDS.items()}
_MOST_DRIVER_IDS = 2000
_ON_A_DEVICE = 1  # a kind of memory location
AccessGrant = abi.struct("CUmemAccessDesc", location=ctypes.c_int * 2, flags=ctypes.c_int)
_SHAPE = dict.fromkeys(
    ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ", "sharedMemBytes"), c_uint
)
_PLAIN: dict[str, Any] = {"f": c_void_p, **_SHAPE, "hStream": c_void_p, "kernelParams": c_void_p}
LaunchConfig = abi.struct("CUlaunchConfig", **_SHAPE, hStream=c_void_p)
_FIELDS: dict[str, dict[str, Any]] = {
    "cuLaunchKernel": {**_PLAIN, "extra": c_void_p},
    "cuLaunchCooperativeKernel": _PLAIN,
    "cuLaunchKernelEx": dict.fromkeys(("config", "f", "kernelParams", "extra"), c_void_p),
    "cuGraphLaunch": dict.fromkeys(("hGraph", "hStream"), c_void_p),
}
LAUNCH_PARAMETERS = {name: abi.struct(f"{name}_params", **fields) for name, fields in _FIELDS.items()}


@dataclass(frozen=True)
class Intercepted:
    """A launch that is about to happen. Its arguments are valid only until the callback returns."""

    function: str
    arguments: tuple[Any, ...]
    symbol: str | None  # None for a graph
    shape: tuple[int, ...]  # grid, then block
    context: int


@dataclass(frozen=True)
class DriverCall:
    """A call that is about to be made, or has just returned. It is valid only until the callback returns."""

    function: str
    entering: bool
    succeeded: bool
    _parameters: int

    def argument(self, position: int) -> int:
        """One of the leading arguments, which must all be pointers or sizes."""
        return ctypes.c_uint64.from_address(self._parameters + 8 * position).value

    def output(self, position: int) -> int:
        return ctypes.c_uint64.from_address(self.argument(position)).value

    def devices_granted(self) -> list[int]:
        """For cuMemSetAccess."""
        grants = (AccessGrant * self.argument(3)).from_address(self.argument(2))
        return [grant.location[1] for grant in grants if grant.location[0] == _ON_A_DEVICE]


@functools.cache
def driver_functions() -> dict[str, int]:
    """The id of every driver function that this CUPTI can report."""
    ids, name = {}, ctypes.c_char_p()
    for number in range(1, _MOST_DRIVER_IDS):
        if not library().handle.cuptiGetCallbackName(_DRIVER, number, ctypes.byref(name)) and name.value:
            ids[name.value.decode()] = number
    return ids


def interrupt_again() -> None:
    """An interrupt that arrives in a callback is lost there, so it is sent again once the callback has returned."""
    timer = threading.Timer(0.05, _thread.interrupt_main)
    timer.name = "cuptiprof-interrupt"
    timer.start()


def inject_into_nvtx() -> None:
    """NVTX looks for its tool once, at its first call. So this must precede the host program's imports."""
    os.environ["NVTX_INJECTION64_PATH"] = str(library().path)


class Subscriber:
    """Listens from construction until `close`, on whichever thread makes the call.

    It reports no launch or range while a graph is being captured, since nothing runs then and waiting for the GPU would
    end the capture. A handler must not raise: the exception would be lost in CUPTI.
    """

    def __init__(
        self,
        *,
        launch: Callable[[Intercepted], None] | None = None,
        nvtx: Callable[[str | None], None] | None = None,  # a pushed range's name, or None for a pop
        nvtx_start: Callable[[str], None] | None = None,  # the name of a range that has a start and an end
        call: Callable[[DriverCall], None] | None = None,  # for `functions`; a launch's comes after `launch`
        functions: Collection[str] = (),
    ) -> None:
        self._launch, self._nvtx, self._nvtx_start = launch, nvtx, nvtx_start
        self._call, self._functions = call, functions
        self._captures = 0
        self._strings: dict[int | None, str] = {}
        self._process = os.getpid()
        self._names = {number: name for name, number in DRIVER_IDS.items() if launch or "Capture" in name}
        self._names |= {driver_functions()[name]: name for name in functions}
        wanted = [(_DRIVER, number) for number in self._names]
        wanted += [(_NVTX, number) for number in NVTX_IDS.values() if nvtx]
        self._callback, self._handle = abi.Callback(self._dispatch), c_void_p()
        abi.call("cuptiSubscribe", ctypes.byref(self._handle), self._callback, None)
        try:
            for domain, number in wanted:
                abi.call("cuptiEnableCallback", 1, self._handle, domain, number)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if os.getpid() == self._process:
            abi.status_of("cuptiUnsubscribe", self._handle)

    def _dispatch(self, _: object, domain: int, number: int, address: int) -> None:
        try:
            if os.getpid() != self._process:  # a forked worker
                return
            if domain == _NVTX:
                self._on_nvtx(_NVTX_NAMES[number], abi.NvtxData.from_address(address))
            else:
                self._on_driver(self._names[number], abi.CallbackData.from_address(address))
        except KeyboardInterrupt:
            interrupt_again()

    def _on_driver(self, function: str, data: Any) -> None:
        entering = data.callbackSite == _ENTER
        succeeded = not entering and not ctypes.c_int.from_address(data.functionReturnValue).value
        if "EndCapture" in function and not entering:
            self._captures = max(self._captures - 1, 0)
        elif "BeginCapture" in function:
            self._captures += succeeded
        elif entering and self._launch and not self._captures and function.removesuffix("_ptsz") in _FIELDS:
            self._launch(_intercepted(function, data))
        if self._call and function in self._functions:
            self._call(DriverCall(function, entering, succeeded, data.functionParams))

    def _on_nvtx(self, function: str, data: Any) -> None:
        words = ctypes.cast(data.functionParams, ctypes.POINTER(c_void_p))
        if "Register" in function:
            if data.functionReturnValue:
                self._strings[c_void_p.from_address(data.functionReturnValue).value] = self._text(_ASCII, words[1])
            return
        in_domain = "Domain" in function
        if self._captures or not self._nvtx or (in_domain and words[0]):  # named domains belong to libraries
            return
        if function.endswith("Pop"):
            self._nvtx(None)
            return
        if function.endswith("Ex"):
            attributes = words[in_domain]
            kind = ctypes.c_int.from_address(attributes + _MESSAGE_KIND_OFFSET).value
            name = self._text(kind, c_void_p.from_address(attributes + _MESSAGE_OFFSET).value)
        else:
            name = self._text(_WIDE if function.endswith("W") else _ASCII, words[0])
        if handler := self._nvtx_start if "Start" in function else self._nvtx:
            handler(name)

    def _text(self, kind: int, message: int | None) -> str:
        if message and kind == _ASCII:
            return ctypes.string_at(message).decode(errors="replace")
        if message and kind == _WIDE:
            return ctypes.wstring_at(message)
        return self._strings.get(message, "") if kind == _REGISTERED else ""


def _intercepted(function: str, data: Any) -> Intercepted:
    parameters = LAUNCH_PARAMETERS[function.removesuffix("_ptsz")].from_address(data.functionParams)
    arguments = tuple(kind(getattr(parameters, name)) for name, kind in parameters._fields_)
    if "Graph" in function:
        return Intercepted(function, arguments, None, (), data.context)
    shaped = LaunchConfig.from_address(parameters.config) if "Ex" in function else parameters
    shape = tuple(getattr(shaped, name) for name in list(_SHAPE)[:6])
    return Intercepted(function, arguments, (data.symbolName or b"?").decode(errors="replace"), shape, data.context)
