"""A program's call of the driver as a callback sees it: which function it is, and its arguments."""

from __future__ import annotations

import ctypes
from ctypes import c_uint, c_void_p
from dataclasses import dataclass
from typing import Any

from cuptiprof.cupti import abi

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # the default streams' handles

# fmt: off
LAUNCH_IDS = {
    "cuLaunchKernel": 307, "cuLaunchKernel_ptsz": 442, "cuLaunchKernelEx": 652, "cuLaunchKernelEx_ptsz": 653,
    "cuLaunchCooperativeKernel": 477, "cuLaunchCooperativeKernel_ptsz": 478,
    "cuGraphLaunch": 514, "cuGraphLaunch_ptsz": 515,
}
# fmt: on
BEGINS_CAPTURE, ENDS_CAPTURE = ("cuStreamBeginCapture", "cuStreamBeginRecapture"), "cuStreamEndCapture"
RETAINS_CONTEXT, RELEASES_CONTEXT = "cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease"
_ON_A_DEVICE = 1  # a kind of memory location
AccessGrant = abi.struct("CUmemAccessDesc", location=ctypes.c_int * 2, flags=ctypes.c_int)
_SHAPE = dict.fromkeys(
    ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ", "sharedMemBytes"), c_uint
)
_PLAIN: dict[str, Any] = {"f": c_void_p, **_SHAPE, "hStream": c_void_p, "kernelParams": c_void_p}
LaunchConfig = abi.struct("CUlaunchConfig", **_SHAPE, hStream=c_void_p, attrs=c_void_p, numAttrs=c_uint)
LaunchAttribute = abi.struct("CUlaunchAttribute", id=c_uint, pad=ctypes.c_char * 4, value=c_uint * 16)
COOPERATIVE, CLUSTER_DIMENSION = 2, 4  # ids of those
_FIELDS: dict[str, dict[str, Any]] = {
    "cuLaunchKernel": {**_PLAIN, "extra": c_void_p},
    "cuLaunchCooperativeKernel": _PLAIN,
    "cuLaunchKernelEx": dict.fromkeys(("config", "f", "kernelParams", "extra"), c_void_p),
    "cuGraphLaunch": dict.fromkeys(("hGraph", "hStream"), c_void_p),
}
LAUNCH_PARAMETERS = {name: abi.struct(f"{name}_params", **fields) for name, fields in _FIELDS.items()}


@dataclass(frozen=True)
class LaunchCall:
    """A launch that is about to happen. Its arguments are valid only until the callback returns."""

    function: str
    arguments: tuple[Any, ...]
    symbol: str | None  # None for a graph
    shape: tuple[int, ...]  # grid, then block
    context: int
    kernel: int = 0  # its handle
    shared_bytes: int = 0  # dynamic
    stream: int = 0
    during_capture: bool = False  # of a graph, on whichever stream. Waiting for the GPU would end that
    parameters: int = 0  # the address of the struct from which the driver takes its arguments
    pointers: int = 0  # the address of its kernel's arguments' addresses
    extra: int = 0  # or that of a list which leads to them all in one buffer
    correlation: int = 0  # as its kernel's activity record has it

    @property
    def values(self) -> tuple[int, int]:
        """Where its kernel's arguments are."""
        return self.pointers, self.extra

    @property
    def attributes(self) -> dict[int, list[int]]:
        """The value of each, as 32-bit words."""
        if not self.function.startswith("cuLaunchKernelEx"):
            return {}
        config = LaunchConfig.from_address(self.arguments[0].value)
        return {each.id: each.value[:] for each in (LaunchAttribute * config.numAttrs).from_address(config.attrs or 0)}

    def replace_graph(self, executable: int) -> None:
        """Has the driver launch another. No document promises this: see `Subscriber.replacing_graphs`."""
        c_void_p.from_address(self.parameters).value = executable


@dataclass(frozen=True)
class DriverCall:
    """A call that is about to be made, or has just returned. It is valid only until the callback returns."""

    function: str
    entering: bool
    succeeded: bool
    _parameters: int
    correlation: int = 0  # as an activity record has it
    _data: Any = None

    @property
    def context(self) -> int:
        """The one that is current."""
        return int(self._data.context or 0)

    @property
    def symbol(self) -> str | None:
        """That of the kernel, if it launches one."""
        is_kernel = self.function in LAUNCH_IDS and "Graph" not in self.function
        return (self._data.symbolName or b"?").decode(errors="replace") if is_kernel else None

    @property
    def launch(self) -> LaunchCall | None:
        is_launch = self.function.removesuffix("_ptsz") in _FIELDS
        return read_launch(self.function, self._data, during_capture=False) if is_launch else None

    def argument(self, position: int) -> int:
        """One of the leading arguments, which must all be pointers or sizes."""
        return ctypes.c_uint64.from_address(self._parameters + 8 * position).value

    def replace_arguments(self, *leading: int) -> None:
        """Has the driver take those in place of its own. No document promises this, so try it out first."""
        (ctypes.c_uint64 * len(leading)).from_address(self._parameters)[:] = [*leading]

    def integer(self, position: int) -> int:
        """An `int` that follows only pointers or sizes."""
        return ctypes.c_int.from_address(self._parameters + 8 * position).value

    def output(self, position: int) -> int:
        return ctypes.c_uint64.from_address(self.argument(position)).value

    def devices_granted(self) -> list[int]:
        """For cuMemSetAccess."""
        grants = (AccessGrant * self.argument(3)).from_address(self.argument(2))
        return [grant.location[1] for grant in grants if grant.location[0] == _ON_A_DEVICE]


def read_launch(function: str, data: Any, *, during_capture: bool) -> LaunchCall:
    parameters = LAUNCH_PARAMETERS[function.removesuffix("_ptsz")].from_address(data.functionParams)
    arguments = tuple(kind(getattr(parameters, name)) for name, kind in parameters._fields_)
    shaped = LaunchConfig.from_address(parameters.config) if "Ex" in function else parameters
    stream = shaped.hStream or (PER_THREAD_STREAM if function.endswith("_ptsz") else 0)
    if "Graph" in function:
        return LaunchCall(
            function, arguments, None, (), data.context, 0, 0, stream, during_capture, data.functionParams
        )
    *shape, shared_bytes = (getattr(shaped, name) for name in _SHAPE)
    symbol = (data.symbolName or b"?").decode(errors="replace")
    return LaunchCall(
        function,
        arguments,
        symbol,
        tuple(shape),
        data.context,
        kernel=parameters.f or 0,
        shared_bytes=shared_bytes,
        stream=stream,
        during_capture=during_capture,
        pointers=parameters.kernelParams or 0,
        extra=getattr(parameters, "extra", None) or 0,
        correlation=data.correlationId,
    )
