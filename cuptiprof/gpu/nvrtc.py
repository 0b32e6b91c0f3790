"""Compiles CUDA C++ with NVRTC, which needs neither nvcc nor a driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cuptiprof.errors import UnavailableError, WorkloadError


class Compiled(NamedTuple):
    """One source file, in both forms that the driver loads."""

    ptx: bytes
    cubin: bytes
    symbol: str | None  # of the kernel that was asked for


def version() -> tuple[int, int]:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except Exception as error:  # the bindings' releases differ in what they raise
        reason = str(error).partition("\n")[0][:200]
        raise UnavailableError(f"NVRTC does not load ({reason}).") from None
    return major, minor


def compile_source(
    source: str, origin: str, options: Sequence[str], headers: Mapping[str, str], kernel: str | None = None
) -> Compiled:
    """`kernel` names a template instance or a static kernel to emit. Call `version` first."""
    from cuda.bindings import nvrtc

    def call(name: str, *args: Any) -> Any:
        status, *outputs = getattr(nvrtc, f"nvrtc{name}")(*args)
        if status:
            raise WorkloadError(f"NVRTC failed on {origin} ({status.name}).")
        return outputs[0] if outputs else None

    def output(what: str) -> bytes:
        contents = bytearray(call(f"Get{what}Size", program))
        call(f"Get{what}", program, contents)
        return bytes(contents)

    contents, names = _encoded(headers.values()), _encoded(headers)
    program = call("CreateProgram", *_encoded([source, origin]), len(headers), contents, names)
    try:
        if kernel:
            call("AddNameExpression", program, *_encoded([kernel]))
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), _encoded(options))
        if status:
            log = output("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise WorkloadError(f"{origin} did not compile:\n{log or status.name}")
        symbol = call("GetLoweredName", program, *_encoded([kernel])).decode() if kernel else None
        return Compiled(output("PTX"), output("CUBIN"), symbol)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _encoded(texts: Any) -> list[bytes]:
    return [text.encode(errors="replace") for text in texts]
