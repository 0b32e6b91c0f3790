"""`contend`, `split` and `run --victim` on pairs as people have them."""

import json
import runpy
import subprocess
import sys

import pytest
from pytest import approx
from support.frameworks import SUMS
from support.tools import GIB, MIB, ROOT, TESTS, run_cli

import cuptiprof
from cuptiprof.formulas import SM_READS
from cuptiprof.report.split import set_up

HIT, READS = "l2.read_hit_pct", "l2.read_sectors"
EXAMPLE = ROOT / "docs/examples/decode_beside_prefill.py"
frameworks = pytest.mark.frameworks


@frameworks
@pytest.mark.parametrize("name", ["torch", "triton", "cupy"])
def test_a_plain_callable_keeps_to_its_sms_and_gets_its_own_reads(torch, name):
    result = cuptiprof.contend(SUMS[name](), victim_sms="25%", repeat=2)
    victim = result["together"].grid("victim")
    assert victim.facts["sms_granted"] == 32
    assert victim[READS].median * 32 == approx(GIB, rel=0.02)
    if name != "cupy":  # whose sum has one block
        # On some cards 32 SMs can read at nearly DRAM's peak, so it takes fewer for the time to tell.
        alone = cuptiprof.contend(SUMS[name](), victim_sms=16, repeat=2)["victim"]
        assert alone.span_ns.median > 1.2 * alone.evidence["whole_gpu"]["latency_ns"]["median"]


@frameworks
def test_a_victim_beside_a_gemm_is_tagged_on_data_that_nobody_listed(torch):
    left, right = torch.randn(2, 4096, 4096, device="cuda", dtype=torch.bfloat16)
    data = torch.ones(4 * MIB // 4, device="cuda")
    result = cuptiprof.contend(lambda: [data.sum() for _ in range(16)], lambda: left @ right, repeat=4)
    print(result)
    together = result["together"]
    assert together.evidence["attribution"] == "victim-window"
    assert together.evidence["coverage_pct"] > 98
    assert together.grid("victim")[READS].median == approx(result["victim"][SM_READS].median, rel=0.01)
    assert 0 <= together.grid("victim")[HIT].median <= result["victim"][HIT].median + 1


@frameworks
def test_the_example_and_its_split_by_cuda_events(torch, tmp_path):
    example = runpy.run_path(EXAMPLE)
    together = example["contention"]["together"]
    assert together.grid("victim")["l2.read_miss_pct"].median > 90  # its cache is far larger than L2
    assert together.causes

    [plan] = [each for each in example["sharing"].plans if each.recommended]
    (tmp_path / "pair.py").write_text(EXAMPLE.read_text().partition("print(")[0] + set_up(example["sharing"], plan))
    command = [sys.executable, TESTS / "kernels/time_pair.py", tmp_path / "pair.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    print("by events", done.stdout, "by split", plan)
    assert [plan.victim_slowdown, plan.enemy_slowdown] == approx(json.loads(done.stdout), rel=0.1)


@frameworks
def test_restore_leaves_a_pairs_memory_as_it_was(torch):
    first, second = torch.zeros(2, 1 << 22, device="cuda")
    assert cuptiprof.split(lambda: first.add_(1), lambda: second.add_(2), restore=True, repeat=2).complete
    assert cuptiprof.contend(lambda: first.add_(1), lambda: second.add_(2), restore=True, repeat=2).complete
    assert (first.max().item(), second.max().item()) == (0, 0)


def test_arithmetic_shares_the_gpu_by_its_sms(device):
    work = "spin:blocks=4096,threads=256,ops=4k"
    result = cuptiprof.split(work, work, max_slowdown="1.7x")
    print(result)
    splits = [plan for plan in result.plans if plan.plan == "split"]
    assert len(splits) > 10
    for plan in splits:
        closed_form = [device.sm_count / plan.victim_sms, device.sm_count / plan.enemy_sms]
        assert [plan.victim_slowdown, plan.enemy_slowdown] == approx(closed_form, rel=0.1)
    assert result.plans[0].victim_slowdown == approx(2, rel=0.05)  # in turn
    [chosen] = [plan for plan in result.plans if plan.recommended]
    assert chosen.victim_slowdown <= 1.7


@pytest.mark.parametrize(("options", "runs"), [("", 1), ("--replay application", 2)])
def test_a_victim_inside_a_native_program(measure, options, runs):
    result = measure(f"--victim lookup {options}", "neighbours", metrics=None, runs=runs)
    alone, beside = (result[name].grid("victim") for name in ("alone", "beside"))
    assert [alone[READS].median, beside[READS].median] == approx([524_288] * 2, rel=0.001)
    assert alone[HIT].median > 70
    assert beside[HIT].median < 30
    assert beside.overlap > 0.9


@frameworks
def test_a_victim_inside_a_python_program(torch, tmp_path):
    done = run_cli("run", "--victim", "reduce_kernel", "-o", tmp_path / "r.json", TESTS / "kernels/two_streams.py")
    print(done.stderr)
    assert (done.returncode, done.stdout) == (0, "2097152.0\n")
    result = cuptiprof.load(tmp_path / "r.json")
    alone, beside = (result[name].grid("victim") for name in ("alone", "beside"))
    assert [alone[READS].median * 32, beside[READS].median * 32] == approx([16 * 8 * MIB] * 2, rel=0.02)
    assert alone[HIT].median > beside[HIT].median + 20
