"""What `run` has measured is kept however the program ends, and what it has not is named."""

import signal

import pytest
from pytest import approx
from support.tools import IMPORT_PATH, MIB, codes, run_cli

import cuptiprof
from cuptiprof.formulas import SM_READS
from cuptiprof.gpu.driver import api, call
from cuptiprof.workloads.kernels import source

ENDED = """
import os, sys
from support.device import Host
host = Host(8 << 20)
for size in (1, 2, 3):
    host.read(size << 20)
host.gpu.wait()
os.kill(os.getpid(), int(sys.argv[1])) if int(sys.argv[1]) else os._exit(5)
"""
MARKED = """
import os, signal, threading, torch
x = torch.ones(1 << 21, device="cuda")
x.sum()

def step(name):
    with torch.cuda.nvtx.range(name):
        x.sum()

def in_a_thread(name):
    (thread := threading.Thread(target=step, args=[name])).start()
    thread.join()

step("first")
in_a_thread("alone")
with torch.cuda.nvtx.range("outer"):
    in_a_thread("overlapped")
    step("inner")
torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("started"))
os.system("sleep 0.5; cp r.json left.json")
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL, 0])
def test_launches_are_saved_however_the_process_ends(tmp_path, ending):
    (tmp_path / "p.py").write_text(ENDED)
    arguments = ["run", "--metrics", SM_READS, "-o", "r.json", "p.py", int(ending)]
    done = run_cli(*arguments, cwd=tmp_path, env={"PYTHONPATH": IMPORT_PATH})
    assert done.returncode == (-ending or 5), done.stderr
    left = cuptiprof.load(tmp_path / "r.json")
    assert (left.complete, [each[SM_READS].median * 32 / MIB for each in left]) == (False, [1, 2, 3])


@pytest.mark.frameworks
def test_nvtx_ranges_are_saved_as_they_end(torch, tmp_path):
    (tmp_path / "p.py").write_text(MARKED)
    done = run_cli("run", "--nvtx", "--metrics", f"{SM_READS},dram.read_bytes", "-o", "r.json", "p.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result, left = (cuptiprof.load(tmp_path / name) for name in ("r.json", "left.json"))
    for saved in (result, left):
        read = {each.name: each[SM_READS].median * 32 / MIB for each in saved}
        assert read == approx(
            {"first": 8, "alone": 8, "outer": 16, "overlapped": 8, "inner": 8, "started": 0}, abs=0.16
        )
    assert result["alone"]["dram.read_bytes"].median < MIB  # saving has left L2 as it was
    assert [each.name for each in result if "overlapping-ranges" in codes(each)] == ["outer", "overlapped"]


def test_a_kernel_in_a_second_context_is_named(host):
    second = create_context(host.gpu.device.ordinal)
    module = call("cuModuleLoadData", source("helpers").replace("cuptiprof_", "other_").encode() + b"\0")
    mark = call("cuModuleGetFunction", module, b"other_mark")
    call("cuCtxPopCurrent")
    try:
        with cuptiprof.Profiler(metrics=SM_READS) as prof, prof.range("both"):
            host.read(MIB)
            call("cuCtxPushCurrent", second)
            call("cuLaunchKernel", mark, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
            call("cuCtxSynchronize")
            call("cuCtxPopCurrent")
    finally:
        call("cuCtxDestroy", second)
    assert [each.data for each in prof.result.findings if each.code == "other-context"] == [{"kernels": ["other_mark"]}]


def create_context(ordinal):
    """CUDA 13's bindings take one more argument."""
    return call("cuCtxCreate", *[None] * (api().CUDA_VERSION >= 13000), 0, ordinal)
