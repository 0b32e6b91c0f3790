import importlib.util

import pytest
from support.device import Host
from support.tools import MIB

import cuptiprof
from cuptiprof.cupti.library import library
from cuptiprof.formulas import SM_READS
from cuptiprof.gpu.device import find_device
from cuptiprof.gpu.partition import partitions


@pytest.fixture(scope="session", autouse=True)
def device():
    """The GPU. All SM partitions that tests use in this process are made here, before any profiler starts."""
    found = find_device(None)
    for counts in ([32, None], [16, 64]):
        partitions(found, counts)
    return found


@pytest.fixture
def host():
    with Host(512 * MIB) as program:
        yield program


@pytest.fixture(scope="module")
def torch(device):
    """PyTorch, imported after a first measurement."""
    if missing := [name for name in ("torch", "triton", "cupy", "jax") if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    cuptiprof.profile("stream", metrics=SM_READS, repeat=1)
    import torch

    if int(torch.version.cuda.split(".")[0]) != library().major:
        pytest.skip(f"PyTorch is for CUDA {torch.version.cuda}, and CUPTI is {library().version}")
    yield torch
    torch.cuda.empty_cache()
