"""Each fast way of measuring by kernel, against replaying each launch, ncu and CUDA events."""

import statistics
import sys

import pytest
from pytest import approx
from support.tools import MIB, TESTS, ncu, run_cli, run_python

import cuptiprof
from cuptiprof.formulas import L1_LOADS, RANGE_TIME, SM_READ_HITS, SM_READS, SM_WRITES

TRANSFORMER = TESTS / "kernels/transformer.py"
TWO_PASSES = f"{L1_LOADS},{SM_READS},{SM_READ_HITS}"
LAUNCHES = 700  # several batches


@pytest.mark.parametrize(
    ("options", "metrics", "steps", "runs"),
    [("", L1_LOADS, 1, 1), ("--step step", TWO_PASSES, 5, 1), ("--replay application", TWO_PASSES, 1, 2)],
    ids=["one pass", "steps", "run again"],
)
def test_every_launch_has_its_own_count(measure, options, metrics, steps, runs):
    result = measure(options, f"many {LAUNCHES} {steps}", metrics=metrics, runs=runs)
    expected = [32 * (1 + number % 97) for number in range(LAUNCHES)]
    assert [each[L1_LOADS].median for each in result] == expected
    if metrics == TWO_PASSES:
        assert [each[SM_READS].median for each in result] == expected
        assert all(each[SM_READ_HITS].median is not None for each in result)
    assert (result.settings["restored"], result.omissions) == (False, ())


@pytest.mark.parametrize(("options", "steps"), [("", 3), ("--step step", 2)])
def test_times_alone_have_every_launch_and_the_gaps(measure, options, steps):
    result = measure(f"--set time {options}", f"many {LAUNCHES} 3", metrics=None)
    blocks = [1 + number % 97 for number in range(LAUNCHES)]
    assert [each.grids[0].facts["grid"][0] for each in result] == steps * blocks
    assert sum(each.evidence["idle_ns"] for each in result) > 0


def test_steps_agree_with_replayed_launches_when_cold(host):
    def work():
        for size in (2, 8, 2, 64):
            host.read(size * MIB)
        host.launch("increment", 4 * MIB)

    metrics = [SM_READS, SM_READ_HITS, SM_WRITES, "dram.read_bytes"]
    options = {"per_kernel": True, "metrics": metrics, "repeat": 3, "restore": True}
    by_step = cuptiprof.profile(work, replay="step", **options)
    assert host.first_word() == 1
    for ours, replayed in zip(by_step, cuptiprof.profile(work, **options), strict=True):
        assert [ours[name].median for name in metrics[:3]] == [replayed[name].median for name in metrics[:3]]
        assert ours["dram.read_bytes"].median == approx(replayed["dram.read_bytes"].median, rel=0.01)
    assert [each[SM_READS].median * 32 / MIB for each in by_step] == [2, 8, 2, 64, 4]


def test_a_kept_cache_is_as_the_kernel_before_left_it(host):
    def work():
        for size in (512, 4, 4):
            host.read(size * MIB)

    options = {"metrics": [SM_READS, SM_READ_HITS, "dram.read_bytes"], "cache": "keep", "repeat": 3}
    by_step = cuptiprof.profile(work, per_kernel=True, replay="step", **options)
    with cuptiprof.Profiler(**options) as prof:
        for _ in prof.replays():
            for size in (512, 4, 4):
                with prof.range("read"):
                    host.read(size * MIB)
    fetched = [[each["dram.read_bytes"].median / MIB for each in result] for result in (by_step, prof.result)]
    assert fetched[0] == approx(fetched[1], rel=0.02, abs=0.25)
    assert fetched[0] == approx([512, 4, 0], rel=0.02, abs=0.25)


@pytest.mark.frameworks
def test_a_models_counts_and_durations_are_ncus(torch, tmp_path):
    """ncu takes three steps of a short model, at 0.2 s a kernel. One sample can be slow, so both sides are medians."""
    program = [sys.executable, TRANSFORMER, "--layers", 2, "--steps", 12]
    sectors = [L1_LOADS, SM_WRITES]
    options = ["--cache", "cold", "--repeat", 5, "--metrics", ",".join([*sectors, SM_READS, SM_READ_HITS])]
    done = run_cli("run", "--step", "step", *options, "-o", tmp_path / "r.json", *program)
    print(done.stderr)
    assert done.stdout == run_python(*program[1:])
    result = cuptiprof.load(tmp_path / "r.json")
    count = len(result.ranges)
    chosen = ["--nvtx", "--nvtx-include", "step/", "-s", f"{4 * count}", "-c", f"{3 * count}"]
    steps, names = ncu([*sectors, RANGE_TIME], program, *chosen), [*sectors, RANGE_TIME]
    rows = [{name: statistics.median(row[name] for row in steps[at::count]) for name in names} for at in range(count)]
    print([(each.time_ns.median, row[RANGE_TIME]) for each, row in zip(result, rows, strict=True)])
    for each, row in zip(result, rows, strict=True):
        assert [each[name].median for name in sectors] == approx([row[name] for name in sectors], rel=0.01), each.name
        assert each.time_ns.median == approx(row[RANGE_TIME], rel=0.05, abs=1000), each.name


@pytest.mark.frameworks
def test_a_model_in_a_graph_computes_what_it_would_have(torch, tmp_path):
    program = [TRANSFORMER, "--layers", 4, "--steps", 5, "--graph"]
    done = run_cli("run", "--step", "step", "--metrics", TWO_PASSES, "-o", tmp_path / "r.json", *program)
    print(done.stderr)
    assert done.stdout == run_python(*program)
    result = cuptiprof.load(tmp_path / "r.json")
    assert len(result.ranges) > 30
    assert all(each[SM_READS].median > 0 and each[SM_READ_HITS].median >= 0 for each in result)


@pytest.mark.frameworks
def test_times_and_gaps_add_up_to_what_events_see(torch):
    x = torch.ones(1 << 28, device="cuda")
    small = x[:16]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with cuptiprof.Profiler(per_kernel=True, set="time", repeat=1) as prof:
        for _ in prof.replays():
            x.mul_(1)  # so that the event waits for a kernel, and not for the host
            start.record()
            for _ in range(20):
                x.mul_(1)
            for _ in range(2000):
                small.add_(0)
            x.mul_(1)
            end.record()
    launches = prof.result.ranges[1:]
    idle, busy = (sum(each.evidence[key] for each in launches) for key in ("idle_ns", "busy_ns"))
    assert (len(launches), idle + busy) == (2021, approx(start.elapsed_time(end) * 1e6, rel=0.02))
    assert busy == approx(sum(each.time_ns.median for each in launches), rel=0.01)
