"""Kernels whose bound and FLOPs are known."""

import pytest
from pytest import approx
from support.tools import words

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


def test_requests_for_shared_data_are_merged_before_l2_and_a_copys_are_not(device, tmp_path):
    if device.architecture != 90:
        pytest.skip("which requests are merged is known for Hopper alone")
    (path := tmp_path / "k.cu").write_text("""
        __global__ void all_read_all(const float4* in, float* out, int n) {
            float sum = 0;
            for (int i = threadIdx.x; i < n; i += blockDim.x) {
                float4 four = __ldcg(in + i);
                sum += four.x + four.y + four.z + four.w;
            }
            out[threadIdx.x] = sum;
        }""")
    shared = f"{path}<<<{device.sm_count},1024>>>(f32[4M], f32[1k], 1M)"
    reports = [words(cuptiprof.profile(work, repeat=1)) for work in (shared, "copy:size=256M")]
    print(*reports, sep="\n")
    assert ["merged before L2" in each for each in reports] == [True, False]
