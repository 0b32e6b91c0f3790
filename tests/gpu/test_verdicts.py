"""Kernels whose bound, FLOPs and faults are known."""

import csv
import subprocess

import pytest
from pytest import approx
from support.tools import MIB, TESTS, codes, run_cli, tool, words
from support.tuning import LADDER, faults_in_order

import cuptiprof

M, N, K = 8192, 4096, 2048
NCUS_RULES = {
    "uncoalesced": "MemoryCacheAccessPattern",
    "spills": "MemoryCacheAccessPattern",
    "bank-conflicts": "SharedMemoryConflicts",
    "few-blocks": "LaunchConfiguration",
}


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


def test_each_rung_of_the_ladder_has_its_own_fault_first_and_ncu_agrees(measure, built):
    result = measure("--set memory", "ladder", metrics=None)
    assert {each.name: faults_in_order(each)[:1] for each in result} == LADDER
    sections = ("WarpStateStats", "MemoryWorkloadAnalysis", "MemoryWorkloadAnalysis_Tables", "LaunchStats")
    command = [tool("ncu"), "--clock-control", "none", "--csv", *(f"--section={each}" for each in sections)]
    printed = subprocess.run([*command, built / "ladder"], capture_output=True, text=True, timeout=180).stdout
    assert printed.count("right\n") == len(LADDER)
    theirs = {}
    for row in csv.DictReader(line for line in printed.splitlines() if line.startswith('"')):
        theirs[row["Kernel Name"].partition("(")[0], row["Rule Name"] or row["Metric Name"]] = row
    for each in result:
        for finding in (finding for finding in each.findings if finding.code in LADDER[each.name]):
            if finding.code == "divergence":  # which is just at the threshold of ncu's rule
                active = theirs[each.name, "Avg. Not Predicated Off Threads Per Warp"]["Metric Value"]
                assert finding.data["active_threads"] == approx(float(active), abs=0.2)
            else:
                assert float(theirs[each.name, NCUS_RULES[finding.code]]["Estimated Speedup"]) > 30


def test_a_naive_gemm_in_a_file_is_uncoalesced():
    work = f"{TESTS}/programs/ladder.cu:gemm_uncoalesced<<<(32,32),(32,32)>>>(f32[1M], f32[1M], f32[1M], 1024, 1024)"
    [measured] = cuptiprof.profile(work, repeat=1)
    assert faults_in_order(measured) == ["uncoalesced"]


def test_constants_and_conversions_are_no_fp16_operations():
    each_thread = {"integers": ("i32[1M]", 0), "widen": ("f16[1M], f32[1M]", 0), "fused": ("f32[1M], f32[1M]", 4)}
    each_thread["looped"] = ("f32[1M], 10", 40)
    with cuptiprof.Profiler(metrics="flops.fp16", repeat=1) as prof:
        for name, (arguments, operations) in each_thread.items():
            [measured] = prof.profile(f"{TESTS}/kernels/halves.cu:{name}<<<4096,256>>>({arguments})")
            assert measured["flops.fp16"].median == operations << 20, name


def test_a_kernel_that_fetches_managed_memory_has_the_time_that_the_program_sees(measure, built):
    plain = subprocess.run([built / "managed"], capture_output=True, text=True, check=True)
    fetches, finds = measure("--set memory", "managed", metrics=None)
    milliseconds = float(plain.stderr.split()[0])
    assert 0.5 < fetches.time_ns.median / 1e6 / milliseconds < 2  # as page faults vary between plain runs
    assert (fetches.evidence["migrated_bytes"], faults_in_order(fetches)) == (64 * MIB, ["migration"])
    assert (finds.time_ns.median < fetches.time_ns.median / 20, faults_in_order(finds)) == (True, [])


@pytest.mark.frameworks
def test_a_gemms_hit_rate_is_steady_and_a_copy_does_not_change_one(torch):
    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((4096, 2048), (2048, 4096)))
    result = cuptiprof.profile(lambda: a @ b, per_kernel=True, replay="step", set="roofline", repeat=4)
    rates = result.ranges[0]["l2.read_hit_pct"]
    print(rates.samples)
    assert rates.samples == approx([rates.median] * 4, abs=2)
    small, large = torch.ones(MIB, device="cuda"), torch.ones(MIB, device="cuda")
    pinned = torch.ones(MIB).pin_memory()
    [both] = cuptiprof.profile(lambda: (pinned.copy_(large), small.sum()), set="roofline", cache="warm", repeat=3)
    assert both["l2.read_hit_pct"].median > 90


@pytest.mark.frameworks
def test_passes_of_gemms_of_other_sizes_are_not_joined(torch):
    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((2 * M, K), (K, N)))
    rows = iter([M, 2 * M] * 100)
    result = cuptiprof.profile(lambda: a[: next(rows)] @ b, per_kernel=True, replay="step", set="roofline", repeat=1)
    [row] = result.by_kernel()
    assert ("runs-differ" in codes(result), row.flops, row.metrics["l2.read_hit_pct"]) == (True, None, None)
    assert (row.l2_hit_is_estimate, 50 < row.l2_hit_pct < 100) == (True, True)  # from its one pass


@pytest.mark.frameworks
def test_each_kernel_of_jaxs_updated_graph_has_its_flops(torch, tmp_path):
    step = ("--step", "regex:XlaModule.*train_step", "--set", "roofline")
    little_memory = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1"}
    done = run_cli("run", *step, "-o", tmp_path / "r.json", TESTS / "kernels/jax_loop.py", env=little_memory)
    assert (done.returncode, done.stdout) == (0, "20 steps lowered the loss\n"), done.stderr
    result = cuptiprof.load(tmp_path / "r.json")
    rows = result.by_kernel()
    assert ({"whole-graph", "runs-differ"} & codes(result), all(row.bound for row in rows)) == (set(), True)
    products = 3 * 4 - 1  # forward, and for each gradient but the input's
    assert sum(row.flops_by_precision["flops.tensor_bf16"] for row in rows) == approx(products * 2 * 2048**3, rel=0.03)
