import importlib.util
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.device import Host
from support.tools import MIB, TESTS, run_cli, tool

import cuptiprof
from cuptiprof.cupti.library import library
from cuptiprof.formulas import SM_READS
from cuptiprof.gpu.device import find_device
from cuptiprof.gpu.partition import partitions

BUILDS = {
    "native": [],
    "blas": ["-lcublas", "-cudart=shared"],
    "chasers": ["-lineinfo"],
    "streams": [],
    "family": ["-lcuda"],
    "graphs": [],
    "harm": ["-lcuda"],
    "inputs": [],
    "ladder": [],
    "managed": [],
    "many": [],
    "neighbours": [],
    "reads": [],
    "transposes": ["-lineinfo"],
}


@pytest.fixture(scope="session", autouse=True)
def device():
    """The GPU. All SM partitions that tests use in this process are made here, before any profiler starts."""
    found = find_device(None)
    for counts in ([32, None], [16, 64]):
        partitions(found, counts)
    cuptiprof.reserve_sms()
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


@pytest.fixture(scope="session")
def built(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    nvcc = tool("nvcc", in_wheels=False)

    def build(name):
        flags = [f"-arch=sm_{device.architecture}", *BUILDS[name]]
        subprocess.run([nvcc, TESTS / f"programs/{name}.cu", *flags, "-o", folder / name], check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, BUILDS))
    return folder


@pytest.fixture
def measure(built, tmp_path):
    """Checks that the program prints and ends as it does by itself."""

    def measured(options, line, *, metrics=SM_READS, runs=1):
        program, *arguments = line.split()
        plain = subprocess.run([built / program, *arguments], capture_output=True, text=True, timeout=30)
        chosen = ["--metrics", metrics] if metrics else []
        words = [*shlex.split(options), *chosen, "-o", tmp_path / "r.json", built / program, *arguments]
        done = run_cli("run", *words, timeout=40)
        print(done.stderr)
        assert (done.stdout, done.returncode) == (plain.stdout * runs, plain.returncode)
        return cuptiprof.load(tmp_path / "r.json")

    return measured
