"""Kernels whose bound and FLOPs are known."""

import pytest
from pytest import approx

import cuptiprof

M, N, K = 8192, 4096, 2048


def summary(work, **options):
    result = cuptiprof.profile(work, per_kernel=True, replay="step", set="roofline", repeat=1, **options)
    print(result, *(f"{row.name[:40]} {row.mean_ns} {row.loads}" for row in result.by_kernel()), sep="\n")
    return result.by_kernel()


@pytest.mark.parametrize(
    ("work", "bound"),
    [
        ("copy:size=1GiB", "dram"),
        ("stream:size=0.25L2,reps=200", "l2"),
        ("chase:size=4MiB,blocks=1,threads=32", "latency"),
        ("stream:size=4KiB", "launch"),
    ],
)
def test_built_ins(work, bound):
    [row] = summary(work)
    assert row.bound == bound


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("dtype", "precision"), [("bfloat16", "tensor_bf16"), ("float16", "tensor_fp16"), ("float64", "tensor_fp64")]
)
def test_a_large_gemm_is_compute_with_exactly_2mnk(torch, dtype, precision):
    a, b = (torch.randn(shape, device="cuda", dtype=getattr(torch, dtype)) for shape in ((M, K), (K, N)))
    [row] = summary(lambda: a @ b)
    assert (row.bound, row.flops_by_precision[f"flops.{precision}"]) == ("compute", 2 * M * N * K)


@pytest.mark.frameworks
def test_a_gemm_without_tensor_cores_is_compute_too(torch):
    a, b = torch.randn(M, K, device="cuda"), torch.randn(K, N, device="cuda")
    row = summary(lambda: a @ b)[0]
    assert (row.bound, row.flops) == ("compute", approx(2 * M * N * K, rel=0.002))  # it also scales each output


@pytest.mark.frameworks
def test_a_large_elementwise_kernel_is_dram(torch):
    x = torch.ones(1 << 28, device="cuda")
    [row] = summary(lambda: x * x)
    assert (row.bound, row.flops, row.dram_bytes) == ("dram", 1 << 28, approx(2 << 30, rel=0.03))
