"""Starts CUPTI's profiling side, and asks it about a device."""

from __future__ import annotations

import functools

from cuptiprof.cupti import abi, status
from cuptiprof.errors import UnavailableError

_REFUSED = (1, 2)  # support levels: unsupported, disabled
_OBSTACLES = {
    "architecture": "This CUPTI does not know the GPU's architecture. Run `pip install -U nvidia-cuda-cupti`.",
    "sli": status.SLI,
    "vGpu": status.VGPU,
    "confidentialCompute": status.CONFIDENTIAL,
    "cmp": status.CMP,
    "wsl": status.WSL,
}


@functools.cache
def initialize() -> None:
    """From here on, CUPTI before 13.3 allows no new SM partitions."""
    abi.initialize()


def initialized() -> bool:
    return initialize.cache_info().currsize > 0


@functools.cache
def start(ordinal: int, *, sampling: bool = False) -> str:
    """Checks that a device can be profiled, and returns its chip's name."""
    initialize()
    support = abi.device_supported(ordinal)
    for field, cure in _OBSTACLES.items():
        if getattr(support, field) in _REFUSED:
            raise UnavailableError(status.VGPU_SAMPLING if sampling and field == "vGpu" else cure)
    name: bytes = abi.chip_name(ordinal).pChipName
    return name.decode()


def availability(context: int) -> abi.Image:
    """Which counters this context may read. It takes up to half a second, and matters only on part of a GPU."""
    image = abi.Image(abi.availability(context).counterAvailabilityImageSize)
    abi.availability(context, image.size, image.address)
    return image
