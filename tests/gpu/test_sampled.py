"""The bare `run` and `record`: known answers, with exact counters and CUDA events as second opinions."""

import json
import re
import runpy
import subprocess
import sys
import time

import numpy
import pytest
from pytest import approx
from support.tools import COMMAND, MIB, TESTS, codes, run_cli

import cuptiprof

LOOP = TESTS / "kernels/training_loop.py"
READ_MIB = {"once": 512, "later": 256, "wide": 4 * 192, "narrow": 4 * 64, "brief": 16}
TENSOR = "sm__pipe_tensor_cycles_active.avg"  # of an SM's four tensor cores together
EXACTLY = {
    "metrics": ["dram.read_bytes", TENSOR],
    "per_kernel": True,
    "replay": "step",
    "restore": False,
    "cache": "keep",
    "repeat": 1,
}
FIRST_MODEL = """
import runpy, cuptiprof
script = runpy.run_path("{}")
step, _ = script["make_step"]()
script["train"](step, 8)
cuptiprof.profile(step, **{}).save("{}")
"""


def rows(result):
    return {row.name: row for row in result.by_kernel()}


def allowed_error(row):
    return 0.02 if row.mean_ns >= 10_000 else 0.05


def busy_milliseconds(torch, step):
    """By CUDA events. The step is queued behind a pause, so that the GPU never waits for the host."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(5):
        torch.cuda._sleep(100_000_000)  # cycles
        start.record(), step(), end.record(), end.synchronize()
        times.append(start.elapsed_time(end))
    return min(times)


@pytest.fixture(scope="module")
def training(torch):
    script = runpy.run_path(str(LOOP))
    step, model = script["make_step"]()
    script["train"](step, 8)
    return step, model, script["train"]


def test_every_launch_of_a_short_native_program(measure):
    result = measure("", "reads", metrics=None)  # which also sees that it prints 42 42 42
    found = rows(result)
    assert codes(result) <= {"gpu-shared"}  # with this process, which is idle
    for name, size in READ_MIB.items():
        row = found[name]
        assert row.sampled_launches == row.launches, name
        if name == "brief" and row.dram_read_bytes is None:  # it has a fifth of one sample, and `once` the rest
            assert row.reason == "too-short"
            continue
        allowed = 0.02 if name in ("once", "later") else max(0.02, row.uncertainty["dram_read_bytes"] / (size * MIB))
        assert row.dram_read_bytes == approx(size * MIB, rel=allowed), name
    assert (found["once"].bound, found["once"].on_chip_pct) == ("dram", approx(0, abs=3))
    assert 0.5 < found["once"].clock_hz / result.environment["clock_hz"] < 1.01
    for name in ("consume", "produce"):
        assert (found[name].reason, found[name].dram_read_bytes, found[name].bound) == ("overlaps", None, None)


def test_one_sampler_serves_each_process_in_turn(built, tmp_path):
    done = run_cli("run", "-o", tmp_path / "r.json", "sh", "-c", '"$0"; "$0"', built / "native")
    result = cuptiprof.load(tmp_path / "r.json")
    assert (done.returncode, done.stdout, len({each.process for each in result})) == (0, "3\n3\n", 2)
    assert rows(result)["add_one"].sampled_launches == 6, done.stderr


def test_counters_that_another_tool_holds_cost_only_the_counters(built, host, tmp_path):
    with cuptiprof.Profiler(set="dram") as prof, prof.range("holding"):
        host.read(MIB)
        done = run_cli("run", "-o", tmp_path / "r.json", "sh", "-c", '"$0"; exit 7', built / "native")
    result = cuptiprof.load(tmp_path / "r.json")
    row = rows(result)["add_one"]
    assert (done.returncode, done.stdout, "not-sampled" in codes(result)) == (7, "3\n", True), done.stderr
    assert (row.launches, row.dram_read_bytes, row.reason) == (3, None, "no-samples")


def test_another_processs_work_is_not_charged_to_the_program(built, tmp_path):
    load = [*COMMAND, "range", "stream:size=1G,reps=20", "--set", "time", "--repeat", "2000"]
    with subprocess.Popen(load, stdout=subprocess.DEVNULL) as other:
        time.sleep(2)
        done = run_cli("run", "-o", tmp_path / "r.json", built / "native")
        assert other.poll() is None
        other.kill()
    result = cuptiprof.load(tmp_path / "r.json")
    assert (done.returncode, "not-sampled" in codes(result)) == (0, True), done.stderr
    assert rows(result)["add_one"].dram_read_bytes is None


def test_a_long_run_is_thinned_out(built, tmp_path):
    done = run_cli("run", "-o", tmp_path / "r.json", built / "many", 300_000, 3)
    result = cuptiprof.load(tmp_path / "r.json")
    assert (done.returncode, codes(result) - {"gpu-shared"}, 100_000 < len(result.ranges) < 470_000) == (
        0,
        {"thinned"},
        True,
    )
    assert all(row.clock_hz for row in result.by_kernel()), done.stderr


@pytest.mark.frameworks
def test_a_training_loop_against_events_and_exact_counts(training, tmp_path):
    plain = subprocess.run([sys.executable, LOOP], capture_output=True, text=True, check=True)
    done = run_cli("run", "-o", tmp_path / "r.json", "--trace", tmp_path / "t.json", LOOP)
    print(done.stderr)
    assert (done.returncode, done.stdout) == (0, plain.stdout)
    result = cuptiprof.load(tmp_path / "r.json")
    by_events = float(re.search(r"^step (\S+)", done.stderr, re.MULTILINE)[1])
    assert (result.step.time_ns / 1e6, result.step.count) == (approx(by_events, rel=0.05), approx(146, abs=4))
    assert result.step.wait_ns > 0
    found = rows(result)
    assert sum(row.share_pct for row in found.values() if row.dram_read_bytes is not None) > 95

    exact = rows(cuptiprof.profile(training[0], **EXACTLY))
    # What a GEMM finds left in L2 depends on where its arrays lie: exact counts differ by 2% from model to model.
    subprocess.run([sys.executable, "-c", FIRST_MODEL.format(LOOP, EXACTLY, tmp_path / "first.json")], check=True)
    of_first_model = rows(cuptiprof.load(tmp_path / "first.json"))
    all_bytes, all_cycles = (sum(row.metrics[name] for row in exact.values()) for name in ("dram.read_bytes", TENSOR))
    errors = []
    for name, row in exact.items():
        own, within = found[name], allowed_error(row)
        if row.dram_read_bytes > 0.01 * all_bytes:
            counts = (each.dram_read_bytes for each in (row, of_first_model[name]))
            error = min((own.dram_read_bytes / result.step.count / count - 1 for count in counts), key=abs)
            errors.append((error, within, "reads", name))
        if row.metrics[TENSOR] > 0.01 * all_cycles:
            cycles = 4 * own.tensor_pct / 100 * own.time_ns / 1e9 * own.clock_hz / result.step.count
            errors.append((cycles / row.metrics[TENSOR] - 1, within, "tensor", name))
    print(*(f"{error:+.2%} {what} {name[:90]}" for error, _, what, name in errors), sep="\n")
    assert (len(errors) > 15, [each for each in errors if abs(each[0]) > each[1]]) == (True, [])
    kinds = {each["ph"] for each in json.loads((tmp_path / "t.json").read_text())["traceEvents"]}
    assert kinds == {"M", "X", "C"}


@pytest.mark.frameworks
def test_sampled_reads_are_the_exact_counts_of_the_same_arrays(training):
    step, _, train = training
    with cuptiprof.record() as recording:
        train(step, 150)
    found, steps = rows(recording.result), recording.result.step.count
    exact = rows(cuptiprof.profile(step, **EXACTLY))
    all_bytes = sum(row.dram_read_bytes for row in exact.values())
    errors = [
        (found[name].dram_read_bytes / steps / row.dram_read_bytes - 1, allowed_error(row), name)
        for name, row in exact.items()
        if row.dram_read_bytes > 0.01 * all_bytes
    ]
    print(*(f"{error:+.2%} {name[:90]}" for error, _, name in errors), sep="\n")
    assert (len(errors) > 15, [each for each in errors if abs(each[0]) > each[1]]) == (True, [])


@pytest.mark.frameworks
def test_the_launches_that_the_sampler_holds_up_are_known(torch):
    left, right = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((8192, 4096), (4096, 8192)))
    product = left @ right
    with cuptiprof.record() as recording:
        for _ in range(4000):  # for long enough that the interval is changed
            torch.mm(left, right, out=product)
    launches = recording.result.events.activity
    is_long = launches["duration_ns"] > numpy.median(launches["duration_ns"]) + 1_500_000
    print(launches[["start_ns", "duration_ns", "held"]][is_long])
    assert is_long.any() and launches["held"].tolist() == is_long.tolist()


@pytest.mark.frameworks
@pytest.mark.parametrize("cause", ["host", "copy"])
def test_a_planted_cost_is_the_first_gap(torch, training, cause):
    step, model, train = training
    costs = []

    def slowed():
        began = time.perf_counter()
        time.sleep(0.02) if cause == "host" else model[2].weight.detach().cpu()
        costs.append(time.perf_counter() - began)
        with recording.range("step"):
            return step()

    with cuptiprof.record() as recording:
        _, milliseconds = train(slowed, 25)
    result = recording.result
    print(result)
    first, planted_ms = result.by_gap()[0], 1e3 * sum(costs[5:]) / len(costs[5:])
    assert (first.cause, first.time_ns / result.step.count / 1e6) == (cause, approx(planted_ms, rel=0.2))
    assert result.step.time_ns / 1e6 == approx(milliseconds, rel=0.05)
    idle_by_events = 100 * (1 - busy_milliseconds(torch, step) / milliseconds)
    print(f"idle: {result.step.idle_pct:.1f}%, by events {idle_by_events:.1f}%")
    assert result.step.idle_pct == approx(idle_by_events, abs=5)
    assert [row.name for row in result.by_range()] == ["step"]
    assert any(row.tensor_pct for row in result.by_kernel())


@pytest.mark.frameworks
def test_a_program_with_a_graph_does_not_grow_with_its_launches(torch):
    done = run_cli("run", "--on-demand", TESTS / "kernels/heap_growth.py")
    total, bytes_a_launch = map(float, done.stdout.split())
    assert (done.returncode, total, bytes_a_launch < 1) == (0, 8 * 22_002, True)
