"""CUPTI's status codes as causes and cures."""

from __future__ import annotations

import os
from pathlib import Path

from cuptiprof.errors import UnavailableError

INVALID_PARAMETER = 1
OUT_OF_MEMORY = 8
MULTIPLE_SUBSCRIBERS = 39
_REFUSALS = (26, 33, 35, 40, 43, 999)  # of the counters alone

TIMES_ALONE = '`--set time` (set="time") gives each kernel\'s time with no counters, and needs no permission.'
BUSY = (
    "The GPU's counters are held by another client: DCGM, ncu, nsys or another profiler.\n"
    "Let it finish, or pause DCGM with `dcgmi profile --pause` (and `--resume` afterwards)."
)
MIG = (
    "This MIG instance cannot be profiled.\n"
    "Use a compute instance that has its GPU instance to itself, or a GPU with MIG off."
)
VGPU = (
    "Profiling is not enabled for this virtual GPU.\n"
    "Ask the hypervisor's administrator to set enable_profiling for the VM."
)
VGPU_SAMPLING = "A virtual GPU cannot be sampled. Exact counters, as with --set memory, can be enabled for it."
CONFIDENTIAL = "Counters are off in confidential-compute mode. Use a GPU outside that mode."
CMP = "CMP mining cards have no profiling. Use another GPU."
SLI = "Counters do not work under SLI. Turn SLI off."
WSL = "Under WSL, profiling needs WSL 2 on Windows 11 and driver 525 or newer. Update them."
_ON_WINDOWS = "Under WSL, allow it in Windows: NVIDIA Control Panel, Developer, Manage GPU Performance Counters."
TOO_OLD = "Counters need a Turing GPU or later (compute capability 7.5). For older ones, use nvprof."

_CAUSES = {
    OUT_OF_MEMORY: "CUPTI ran out of memory. Free some device memory, or measure fewer ranges at once.",
    15: "CUPTI did not start. Usually the driver is too old for it: CUPTI 13 needs driver 580, CUPTI 12 needs 570.\n"
    "Update the driver to 580 or newer.",
    26: BUSY,
    33: VGPU,
    36: "Something in this process uses CUPTI's legacy profiling API. Profile without it.",
    MULTIPLE_SUBSCRIBERS: "Another tool has CUPTI in this process: ncu, nsys, cuda-gdb or torch.profiler.\n"
    "Run without it. torch.profiler keeps CUPTI's callbacks after it stops, so use a new process.",
    40: VGPU,
    41: CONFIDENTIAL,
    42: CMP,
    43: MIG,
    44: SLI,
    45: WSL,
    999: "CUPTI gave no reason. Most often another client holds the counters (DCGM: `dcgmi profile --pause`;\n"
    "ncu; another profiler), or this user may not read them. `cuptiprof doctor` checks both.",
}


class CuptiError(UnavailableError):
    """A CUPTI function's status, with its usual cause."""

    def __init__(self, function: str, status: int) -> None:
        self.function, self.status = function, status
        cause = no_permission() if status == 35 else _CAUSES.get(status, "`cuptiprof doctor` checks this machine.")
        if cause == VGPU and "PmSampling" in function:
            cause = VGPU_SAMPLING
        if status in _REFUSALS and "Profiler" in function:
            cause += f"\n{TIMES_ALONE}"
        super().__init__(f"{cause}\n({function}: CUPTI error {status})")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.function, self.status), vars(self)


def is_under_wsl() -> bool:
    return "microsoft" in os.uname().release.lower()


def no_permission() -> str:
    contained = Path("/.dockerenv").exists() or Path("/run/.containerenv").exists()
    container = "In a container, start it with `--cap-add=SYS_ADMIN` (Kubernetes: add that capability)."
    host = (
        "On the host, run as root, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` "
        "in /etc/modprobe.d/profiling.conf and reboot."
    )
    cures: tuple[str, ...] = (container, host) if contained else (host, container)
    if is_under_wsl():
        cures = (_ON_WINDOWS,)
    return "\n".join(("This user may not read GPU counters (ERR_NVGPUCTRPERM).", *cures))
