"""What only NVML knows: the driver's version, virtualization, MIG, and other processes on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cuptiprof.gpu.device import Device


@dataclass(frozen=True)
class System:
    """None where NVML does not say."""

    driver: str | None = None
    mig: bool | None = None
    vgpu: bool | None = None
    other_processes: int | None = None


def inspect_system(device: Device) -> System:
    """Call it once this process has a context on the GPU: it is counted as one of the processes there."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:  # NVML is optional, and a container may have the driver without it
        return System()

    def ask(question: Callable[[], Any]) -> Any:
        with suppress(pynvml.NVMLError):
            return question()
        return None

    try:
        slice_ = ask(lambda: pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{device.uuid}"))
        handle = slice_ or ask(lambda: pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{device.uuid}"))
        driver = ask(pynvml.nvmlSystemGetDriverVersion)
        if handle is None:
            return System(driver)
        mode = ask(lambda: pynvml.nvmlDeviceGetVirtualizationMode(handle))
        computing = ask(lambda: pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
        drawing = ask(lambda: pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle))
        return System(
            driver=driver,
            mig=bool(slice_ or ask(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0])),
            vgpu=None if mode is None else mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
            other_processes=_others(computing or [], drawing or []),
        )
    finally:
        ask(pynvml.nvmlShutdown)


def _others(computing: list[Any], drawing: list[Any]) -> int | None:
    """Counted, not matched by id: in a container NVML reports the host's process ids.

    None where the list lacks even this process, and so may lack others.
    """
    ids = {process.pid for process in computing}
    only_drawing = sum(process.pid not in ids for process in drawing)
    return max(len(computing) - 1, 0) + only_drawing if computing or only_drawing else None
