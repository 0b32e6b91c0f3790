"""The adapters in the real Triton, Kernel Tuner and pytest, on kernels whose traffic is known."""

import math
import runpy
import uuid

import numpy as np
import pytest
from pytest import approx
from support.tools import ROOT

import cuptiprof
from cuptiprof.adapters.kernel_tuner import Observer
from cuptiprof.adapters.triton import Bench

SECTORS, HIT = "l2.read_sectors", "l2.read_hit_pct"
BLOCK = 1024
MEAN_OF_ROWS = """
__global__ void mean_of_rows(float *out, const float *x, int n) {
    int place = blockIdx.x * block_size_x + threadIdx.x;
    float total = 0;
    for (int row = 0; row < rows; row++) total += x[row * n + place];
    out[place] = total / rows;
}
"""
pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("torch")]


def tuned_in_triton(bench, x, out, rows):
    import triton
    from support.triton_kernels import add_mean_of_rows

    configs = [triton.Config({"rows": each}) for each in rows]
    tuner = triton.autotune(configs, key=["n"], restore_value=["out"], do_bench=bench)(add_mean_of_rows)
    tuner[(len(out) // BLOCK,)](x, out, len(out), block=BLOCK)
    return tuner.best_config.kwargs["rows"], [scores[0] for scores in tuner.configs_timings.values()]


def test_triton_by_a_metric(torch):
    x, out = torch.full((4, 1 << 22), 3.0, device="cuda"), torch.ones(1 << 22, device="cuda")
    row = out.nbytes / 32
    bench = Bench(SECTORS, metrics=HIT, repeat=3)
    best, scores = tuned_in_triton(bench, x, out, [4, 8, 1])  # 8 does not compile
    assert (best, scores) == (1, approx([5 * row, math.inf, 2 * row], rel=0.01))
    assert all(each[HIT].median < 2 for each in bench.ranges)  # though Triton has just copied `out`
    assert (out.min().item(), out.max().item()) == (4, 4)
    after = cuptiprof.profile(lambda: x.sum(), metrics=SECTORS, repeat=1)  # so the counters are free again
    assert after.ranges[0][SECTORS].median == approx(4 * row, rel=0.01)


def test_triton_by_time_agrees_with_events(torch):
    from support.triton_kernels import add_mean_of_rows

    x, out = torch.full((4, 1 << 26), 3.0, device="cuda"), torch.ones(1 << 26, device="cuda")
    best, scores = tuned_in_triton(Bench(), x, out, [4, 1])
    assert (best, out.min().item(), out.max().item()) == (1, 4, 4)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(11)]
    for event in events:
        add_mean_of_rows[(len(out) // BLOCK,)](x, out, len(out), rows=4, block=BLOCK)
        event.record()
    torch.cuda.synchronize()
    assert scores[0] == approx(events[0].elapsed_time(events[-1]) / 10, rel=0.1)


@pytest.mark.parametrize("backend", ["nvcuda", "cupy"])
def test_kernel_tuner(backend, device, tmp_path, monkeypatch):
    tune_kernel = pytest.importorskip("kernel_tuner").tune_kernel
    monkeypatch.chdir(tmp_path)
    if backend == "cupy":  # which cuts a GPU's UUID at a zero byte, and Kernel Tuner then fails to read it
        runtime, whole = pytest.importorskip("cupy").cuda.runtime, {"uuid": uuid.UUID(device.uuid).bytes}
        monkeypatch.setattr(
            runtime, "getDeviceProperties", lambda at, real=runtime.getDeviceProperties: real(at) | whole
        )
    row = (np.arange(1 << 22) % 1000).astype(np.float32)
    arguments = [np.zeros_like(row), np.tile(row, 4), np.int32(row.size)]
    with Observer([SECTORS, HIT], repeat=3) as observer:
        results, environment = tune_kernel(
            "mean_of_rows",
            MEAN_OF_ROWS,
            row.size,
            arguments,
            {"block_size_x": [256], "rows": [4, 1]},
            answer=[row, None, None],  # a wrong output raises
            lang=backend,
            observers=[observer],
            objective=SECTORS,
            objective_higher_is_better=False,
        )
    print(results)
    assert (len(results), environment["best_config"]["rows"]) == (2, 1)
    for each in results:
        read = each["rows"] * row.nbytes
        assert (each[SECTORS], each[HIT]) == (approx(read / 32, rel=0.01), approx(0, abs=2))
        # Kernel Tuner's events include the launch, but its cache is warm.
        assert 1e3 * read / device.dram_bytes_per_second < each["kernel_time"] < 2 * each["time"]


def test_kernel_tuner_example(tmp_path, monkeypatch):
    pytest.importorskip("kernel_tuner")
    monkeypatch.chdir(tmp_path)
    results = runpy.run_path(ROOT / "docs/examples/kernel_tuner_observer.py")["results"]
    loads = {each["block_size_x"]: each["loads/ideal"] for each in results}
    assert loads == approx({2: 4, 8: 1, 32: 1}, rel=0.01)  # two floats use a quarter of a sector


def test_fixture(torch, gpu_profile, pytestconfig, monkeypatch, tmp_path):
    monkeypatch.setattr(pytestconfig.option, "cuptiprof_require_gpu", True)
    monkeypatch.setattr(pytestconfig.option, "cuptiprof_save", True)
    x, y = torch.ones(1 << 22, device="cuda"), torch.zeros(1 << 22, device="cuda")
    sectors, path = x.nbytes // 32, tmp_path / "baseline.json"
    limits = [f"{SECTORS}>+5%", f"{SECTORS}<{0.99 * sectors}"]
    for _ in ("saved", "compared"):
        gpu_profile(lambda: torch.mul(x, 2, out=y), *limits, baseline=path, repeat=3)
    assert cuptiprof.load(path)["work"][SECTORS].median == approx(sectors, rel=0.01)
    assert (y.min().item(), y.max().item()) == (2, 2)
    with pytest.raises(pytest.fail.Exception, match=r"BROKEN(?s:.*)\(\+(99|100)\.\d%\)"):
        gpu_profile(lambda: torch.add(x, y, out=y), *limits, baseline=path, repeat=3)
