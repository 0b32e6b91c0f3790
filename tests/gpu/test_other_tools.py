"""Other users of CUPTI in the same process get all their records, and none of cuptiprof's."""

import pytest
from support.tools import run_cli, run_python

import cuptiprof

pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("torch")]
TIMER = """
import sys, cupy
from cupti import cupti
x = cupy.zeros(1 << 22, "f4")
work = lambda: x.__iadd__(1)

def timer():
    kind, seen = cupti.ActivityKind.CONCURRENT_KERNEL, []
    cupti.activity_register_callbacks(lambda: (1 << 20, 0), lambda records: seen.extend(each.kind for each in records))
    cupti.activity_enable(kind)
    for _ in range(5):
        work()
    cupy.cuda.Device().synchronize()
    cupti.activity_flush_all(1), cupti.activity_disable(kind), cupti.finalize()
    print(len(seen), flush=True)

work()
"""
MEASURE = """
import cuptiprof
def measure(**options):
    [only] = cuptiprof.profile(work, metrics="l1.load_sectors", repeat=2, **options)
    print(int(only["l1.load_sectors"].median), only.time_ns.median > 0, flush=True)
"""
PROTON = """
import torch, triton.profiler as proton
x = torch.zeros(1 << 22, device="cuda")
work = lambda: x.add_(1)

def trace():
    proton.start("trace"), work(), torch.cuda.synchronize(), proton.finalize()
    print("elementwise" in open("trace.hatchet").read(), flush=True)
"""
TORCH_PROFILER = """
import torch
x = torch.zeros(8, device="cuda")
with torch.profiler.profile() as profiler:
    [x.add_(1) for _ in range(5)], torch.cuda.synchronize()
print(sum(each.device_type.name == "CUDA" and "elementwise" in each.name for each in profiler.events()))
"""
LIBRARY = """
import ctypes, sys, cupy, cupti.cupti
x = cupy.zeros(1 << 22, "f4")
x += 1
api, libc = ctypes.CDLL("libcupti.so.13"), ctypes.CDLL(None)
libc.malloc.restype, words, seen = ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64), []

@ctypes.CFUNCTYPE(None, words, words, words)
def lend(address, size, most):
    address[0], size[0], most[0] = libc.malloc(1 << 20), 1 << 20, 0

@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint, *[ctypes.c_uint64] * 3)
def take_back(context, stream, address, size, filled):
    record, buffer = ctypes.POINTER(ctypes.c_int)(), ctypes.c_void_p(address)
    while not api.cuptiActivityGetNextRecord(buffer, ctypes.c_size_t(filled), ctypes.byref(record)):
        seen.append(record[0])
    libc.free(buffer)

def count_kernels():
    cupy.cuda.Device().synchronize(), api.cuptiActivityFlushAll(1)
    return seen.count(10)

api.cuptiActivityRegisterCallbacks(lend, take_back), api.cuptiActivityEnable(10)
before = count_kernels()
for _ in range(5):
    x += 1
print(count_kernels() - before)
"""


def test_a_timer_and_profile_take_turns():
    assert run_python(TIMER + MEASURE + "measure(), timer(), measure(), timer()") == "524288 True\n5\n" * 2


def test_proton_starts_after_profile_has_returned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRITON_CUPTI_LIB_PATH", raising=False)  # which this process has set
    printed = run_python(PROTON + MEASURE + "measure(), trace(), measure(), measure(per_kernel=True)")
    assert printed == "524288 True\nTrue\n524288 True\n524288 True\n"


@pytest.mark.parametrize(
    ("code", "options"),
    [(TIMER + "timer()", []), (TIMER + "timer()", ["--set", "memory"]), (TORCH_PROFILER, [])],
    ids=["timer", "timer, exact", "torch.profiler"],
)
def test_run_steps_aside_and_says_so(tmp_path, code, options):
    (tmp_path / "p.py").write_text(code)
    done = run_cli("run", *options, "-o", "r.json", "p.py", cwd=tmp_path)
    assert (done.stdout, done.returncode, "uses CUPTI itself" in done.stderr) == ("5\n", 3, True), done.stderr
    assert len(cuptiprof.load(tmp_path / "r.json").ranges) == 1


@pytest.mark.parametrize("options", [[], ["--set", "memory"]], ids=str)
def test_a_library_that_starts_tracing_unseen_gets_its_launches_and_is_named(tmp_path, options):
    (tmp_path / "p.py").write_text(LIBRARY)
    done = run_cli("run", *options, "p.py", cwd=tmp_path)
    assert (done.stdout, done.returncode, "uses CUPTI itself" in done.stderr) == ("5\n", 3, True), done.stderr
