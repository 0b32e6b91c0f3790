"""Beside PyTorch, Triton, CuPy and JAX. In this process cuptiprof comes first."""

import json
import runpy
import subprocess
import sys

import pytest
from pytest import approx
from support.frameworks import SUMS, on
from support.tools import GIB, MIB, ROOT, TESTS, codes, ncu, run_cli, run_python

import cuptiprof
from cuptiprof.formulas import L1_LOADS, SM_READS, SM_WRITES

DRAM, HIT, ESTIMATE = "dram.read_bytes", "l2.read_hit_pct", "l2.read_hit_estimate_pct"
SCRIPT = TESTS / "kernels/training.py"
pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("torch")]


def test_in_place_operation_ends_up_applied_once(torch):
    y = torch.zeros(1 << 22, device="cuda")
    for applied, cache in enumerate(("cold", "warm"), 1):
        result = cuptiprof.profile(lambda: y.add_(1), metrics=HIT, repeat=10, restore=True, cache=cache)
        assert result.settings["passes"] == 2
        assert (y.min().item(), y.max().item()) == (applied, applied)
        assert result.ranges[0][SM_READS].samples == approx([y.nbytes / 32] * 10, rel=0.001)
        assert len(result.ranges[0].span_ns.values) == 20
        assert "restore-incomplete" not in codes(result)


def test_a_tensor_that_the_compiler_left_behind_brings_no_warning(torch, recwarn):
    with torch._subclasses.FakeTensorMode():
        stand_in = torch.empty(1 << 20, device="cuda")
    y = torch.zeros(stand_in.shape, device="cuda")
    cuptiprof.profile(lambda: y.add_(1), metrics=HIT, repeat=1, restore=True)
    assert (y.max().item(), [str(each.message) for each in recwarn if "FakeTensor" in str(each.message)]) == (1, [])


def test_allocation_under_restore_is_noticed(torch):
    kept = []
    with pytest.raises(cuptiprof.InputError, match="keeps more arrays"):
        cuptiprof.profile(lambda: kept.append(torch.ones(1 << 26, device="cuda")), metrics=DRAM, repeat=3, restore=True)
    assert [each.min().item() for each in kept] == [1, 1]

    addresses = []  # of memory that no array stands for
    result = cuptiprof.profile(
        lambda: addresses.append(torch.cuda.caching_allocator_alloc(1 << 28)), metrics=DRAM, repeat=3, restore=True
    )
    for address in addresses:
        torch.cuda.caching_allocator_delete(address)
    assert "restore-incomplete" in codes(result)


def test_per_kernel(torch):
    x, y = torch.ones(1 << 22, device="cuda"), torch.zeros(1 << 21, device="cuda")

    def work():
        x.sum(), y.add_(1), x.sum(), x.sum()

    result = cuptiprof.profile(work, metrics=[HIT, DRAM], per_kernel=True, restore=True, repeat=2)
    print(result)
    assert y.max().item() == 1
    assert [each[DRAM].median for each in result] == approx([x.nbytes, y.nbytes, x.nbytes, x.nbytes], rel=0.02)
    assert all(each[HIT].median < 2 and each.span_ns.median for each in result)
    assert result.ranges[1].name.startswith("at::native::vectorized_elementwise_kernel<")
    assert result.ranges[1].grids[0].facts["block"] == [128, 1, 1]
    assert "serialized" in str(result)
    with cuptiprof.Profiler(
        metrics=HIT, per_kernel=True, kernel="reduce", launch_skip=1, launch_count=1, cache="warm"
    ) as prof:
        with prof.range("step"):
            work()
        [only] = prof.result
    assert only.path[0] == "step"
    assert only["dram__bytes_read.sum"].median < MIB


@pytest.mark.parametrize("name", SUMS)
def test_sum_over_a_gibibyte(name):
    [measured] = cuptiprof.profile(SUMS[name](), metrics=DRAM, repeat=3)
    assert measured[DRAM].median == approx(GIB, rel=0.02)
    assert measured.grids[0].kernels


def test_frameworks_first_and_torch_profiler():
    found = json.loads(run_python(TESTS / "kernels/frameworks_first.py").splitlines()[-1])
    print(found)
    for name in (*SUMS, "inside torch.profiler", "after torch.profiler"):
        assert found[name][0] == approx(GIB, rel=0.02), name
    assert "torch.profiler" in found["inside torch.profiler"][2]
    assert found["after torch.profiler"][1] == approx(found["torch"][1], rel=0.05)
    assert found["torch.profiler inside"] > 1
    assert found["torch.profiler afterwards"] == 1
    assert "torch.profiler" in found["conflict"]
    assert found["copies"] == 1


def test_one_pass_estimate(torch):
    from cuptiprof.formulas import PORTABLE

    a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    x, index = torch.randn(1 << 24, device="cuda"), torch.randint(1 << 24, (1 << 23,), device="cuda")
    work = [lambda: a @ a, lambda: a.softmax(0), lambda: x[index], lambda: a.t().contiguous(), lambda: x.cumsum(0)]
    work += ["stream:size=8M,reps=2", "stride:size=32M,reps=3", "chase:size=8M,reps=4"]
    fallback = PORTABLE[ESTIMATE].otherwise
    # The GEMM's reads vary by 1% between passes, which moves each sample of the two-pass rate by over a point.
    result = cuptiprof.profile(work, metrics=[HIT, ESTIMATE, *fallback.counters], each=True, repeat=60)
    errors = [each[ESTIMATE].median - each[HIT].median for each in result]
    by_request = [
        fallback.evaluate({name: each[name].median for name in fallback.counters}) - each[HIT].median for each in result
    ]
    print("estimate's error in points", errors, "by request", by_request)
    assert max(map(abs, errors)) < 1
    assert result.ranges[0][ESTIMATE].kind == "estimate"
    with cuptiprof.Profiler(set="one-pass") as prof, prof.range("once"):
        x.sum()
    assert prof.result["once"]["l1.load_sectors"].samples == approx([x.nbytes / 32], rel=0.01)


def test_pytorch_victim_is_attributed(torch):
    result = runpy.run_path(ROOT / "docs/examples/noisy_neighbour.py")["result"]
    victim = result["together"].grid("victim")
    assert victim.attribution == "tag"
    assert victim.overlap > 0.99
    assert victim[HIT].median < result["victim"][HIT].median - 5
    assert not set(victim.sm_ids) & set(result["together"].grid("enemy").sm_ids)


def test_graph_and_cupy_victims(torch):
    import cupy

    x, graph, y = torch.ones(1 << 21, device="cuda"), torch.cuda.CUDAGraph(), cupy.ones(1 << 21, cupy.float32)
    with torch.cuda.graph(graph):
        x.sum(), x.sum()

    def replay(stream):
        with on(stream):
            graph.replay()

    def in_cupy(stream):
        with cupy.cuda.Stream.from_external(stream):
            y.sum()

    for victim in (replay, in_cupy):
        grid = cuptiprof.contend(cuptiprof.Launch(victim), share_sms=victim is replay, repeat=2)["together"].grid(
            "victim"
        )
        assert (grid.attribution, grid.overlap) == ("tag", 1)


def test_examples(torch, capsys, gpu_profile):
    examples = ROOT / "docs/examples"
    runpy.run_path(examples / "triton_autotune.py")
    assert capsys.readouterr().out.startswith("band=8")
    block, *children = runpy.run_path(examples / "transformer_block.py")["prof"].result
    assert block[DRAM].median == approx(sum(each[DRAM].median for each in children), rel=0.05)
    traffic = runpy.run_path(examples / "test_traffic.py")
    for size in traffic["SIZES"]:
        traffic["test_reads_each_input_once"](gpu_profile, size)
        with pytest.raises(pytest.fail.Exception, match="BROKEN"):
            traffic["test_reads_each_input_once"](gpu_profile, size, lambda x, y: x + 2 * y)


def test_run_agrees_with_ncu(tmp_path):
    metrics = [L1_LOADS, SM_READS, SM_WRITES, "dram__sectors_read.sum"]
    done = run_cli("run", "--metrics", ",".join(metrics), "-o", tmp_path / "r.json", SCRIPT, "--fail")
    print(done.stderr)
    assert (done.returncode, done.stdout) == (7, "y is 2.0 rank None\n")
    ours, theirs = cuptiprof.load(tmp_path / "r.json").ranges, ncu(metrics, [sys.executable, SCRIPT])
    assert len(ours) == len(theirs) == 6
    for each, row in zip(ours, theirs, strict=True):
        large = [name for name in metrics if row[name] > 1e6]
        assert [each[name].median for name in large] == approx([row[name] for name in large], rel=0.02)


def test_nvtx_over_two_passes(tmp_path):
    options = ["--nvtx", "--replay", "application", "--metrics", f"{HIT},{DRAM},lts__t_sector_hit_rate.pct"]
    done = run_cli("run", *options, "-o", tmp_path / "r.json", SCRIPT, "--graph")
    print(done.stderr)
    assert (done.returncode, done.stdout.count("y is 2.0")) == (0, 2), done.stderr
    result = cuptiprof.load(tmp_path / "r.json")
    assert [each.name for each in result] == ["step", "forward \N{GREEK SMALL LETTER ALPHA}"] * 2 + ["replayed"]
    assert [each[DRAM].median / MIB for each in result.ranges[2:]] == approx([768, 256, 256], rel=0.1)
    assert all(0 <= each[HIT].median < 10 and each["lts__t_sector_hit_rate.pct"].median for each in result)


def test_a_rank_writes_its_own_file(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
    command = [*launcher, "-m", "cuptiprof", "run", "--nvtx", "-o", "rank%q{RANK}-%h-%p.json", SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    [path] = tmp_path.glob("rank0-*.json")
    assert len(cuptiprof.load(path).select("step")) == 2
