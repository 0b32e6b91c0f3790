"""Finding a program's loop with no NVTX, and the causes of its gaps."""

import json
from dataclasses import replace

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.programs import MS, US, Program

from cuptiprof.analysis.cover import Cover, beside_others, one_after_another
from cuptiprof.events.join import merge
from cuptiprof.result.tables import CALL, COPY, FILL

LAYER = [f"layer{number}" for number in range(9)]
FORWARD = ["embed", *LAYER * 6, "head"]
TRAINING = [*FORWARD, "loss", *[f"back{number}" for number in range(12)] * 6, "adam", "adam"]


def trained(steps=30, each=lambda program, number: None, pid=1):
    program = Program(pid)
    program.launches(["fill", "normal"] * 40, gap=3 * MS)
    for number in range(steps):
        program.launches(TRAINING, gap=5 * MS if number == 0 else US)
        each(program, number)
    program.launch("checksum", gap=200 * MS)
    return program.result()


def test_a_step_is_the_mean_of_those_after_the_warm_up():
    result = trained(each=lambda program, number: program.span(FILL, "fill", (1 + number % 2) * 100 * US))
    step, launches = result.step, len(TRAINING)
    assert (step.count, step.launches, step.time_ns) == (28, launches, launches * 21 * US + 150 * US)
    assert (step.kernel_ns, step.copy_ns, step.gap_ns) == (launches * 20 * US, 150 * US, launches * US)
    assert step.idle_pct == approx(100 * (1 - step.kernel_ns / step.time_ns))
    assert step.start_up_ns == approx(80 * 3020 * US + launches * 5020 * US, rel=0.01)
    rows = {row.name: row.launches for row in result.by_kernel()}
    assert (rows["adam"], rows["layer0"], "normal" in rows, "checksum" in rows) == (56, 168, False, False)


def test_shapes_and_a_few_kernels_may_differ_from_step_to_step():
    program = Program()
    for number in range(12):
        names = [f"gemm{number % 5}" if name == "layer3" else name for name in TRAINING] + ["split"] * (number % 3)
        program.launches(names, blocks=1 + number * 7 % 11, length=(20 + number % 4) * US)
    assert (program.result().step.count, program.result().step.launches) == (10, approx(len(TRAINING) + 1, abs=0.2))


@pytest.mark.parametrize(
    ("calls", "waits", "launches"),
    [(3, True, len(FORWARD)), (8, True, len(FORWARD)), (8, False, 20 * len(FORWARD) + 1)],
)
def test_a_token_is_the_step_if_the_host_waits_for_it_and_a_layer_never(calls, waits, launches):
    program = Program()
    for _ in range(calls):
        program.launch("prefill")
        for _ in range(20):
            program.launches(FORWARD)
            waits and program.wait()
    assert program.result().step.launches == approx(launches, abs=0.2)


def test_a_graph_is_never_several_steps():
    program = Program()
    for _ in range(10):
        program.graph(LAYER * 40)
    assert (program.result().step.launches, program.result().step.count) == (360, 8)


def test_an_autotuner_before_the_loop_is_start_up():
    program = Program()
    for config in range(30):
        program.launches(["flush", f"trial{config}"] * 25, length=MS)
    for _ in range(10):
        program.launches(TRAINING)
    assert program.result().step.launches == len(TRAINING)


@pytest.mark.parametrize(
    "names", [["once"], ["a"] * 60 + ["b"] * 40, ["init", *["a", "b"] * 6], FORWARD[:20]], ids=lambda names: len(names)
)
def test_a_benchmark_of_a_few_kernels_has_no_loop_to_hide_any(names):
    program = Program()
    program.launches(names)
    result = program.result()
    assert (result.step, sum(row.launches for row in result.by_kernel())) == (None, len(names))
    assert len(names) == 1 or "No kernel ran for" in str(result)


def test_a_stall_that_recurs_is_part_of_the_step_and_a_rare_one_is_not():
    def stalls(every):
        return lambda program, number: setattr(program, "now", program.now + 80 * MS * (number % every == every - 1))

    plain = len(TRAINING) * 21 * US
    assert trained(66, stalls(8)).step.time_ns == approx(plain + 10 * MS)
    assert trained(642, stalls(64)).step.time_ns == approx(plain + 80 * MS / 64)
    rare = trained(66, stalls(40))
    assert (rare.step.time_ns, rare.step.between_ns) == (plain, plain + 80 * MS)
    assert "steps that stalled or did other work took 82.75 ms" in str(rare)


def test_evaluation_between_epochs_is_no_part_of_the_step():
    result = trained(60, lambda program, number: program.launches(FORWARD * 20 * (number % 20 == 19)))
    assert (result.step.time_ns, result.step.launches) == (len(TRAINING) * 21 * US, len(TRAINING))
    assert "outside the steady steps took" in str(result)


def test_a_first_request_that_compiles_for_each_token_is_warm_up():
    program = Program()
    for number in range(141):
        program.launches(FORWARD), program.wait()
        program.now += 37 * MS * (number < 47)
    assert (program.result().step.count, program.result().step.time_ns) == (93, len(FORWARD) * 21 * US)


def test_a_small_loop_does_not_hide_the_real_work():
    program = Program()
    for _ in range(6):
        program.launches(LAYER), program.wait()
    program.launches(["solver"] * 3, length=2000 * MS)
    assert (program.result().step, program.result().by_kernel()[0].name) == (None, "solver")


@pytest.mark.parametrize("names", [["embed", *LAYER * 32, "head"], TRAINING * 4], ids=["one pass", "four steps"])
def test_with_too_few_steps_a_layer_is_not_taken_for_one(names):
    program = Program()
    program.launches(names)
    assert program.result().step is None


def test_micro_batches_are_part_of_their_step():
    program = Program()
    for _ in range(8):
        for _ in range(8):
            program.launches(TRAINING[:-2]), program.wait()
        program.launch("adam")
    assert program.result().step.launches == 8 * (len(TRAINING) - 2) + 1


def test_unlike_processes_have_totals_and_no_common_step():
    other = Program(2)
    for _ in range(10):
        other.graph(LAYER)
    lines = str(merge([trained(), other.result()])).splitlines()
    assert "Times are totals over each process's steady steps." in lines
    assert next(line for line in lines if line.startswith("back0")).split()[1] == str(6 * 28)


def gaps(result):
    return [(row.cause, row.detail, row.before, row.time_ns // result.step.count) for row in result.by_gap()]


def test_each_gap_has_one_cause():
    def ending(program, number):
        program.span(COPY, "device to pageable host", 3 * MS)
        program.span(CALL, "cudaMemcpyAsync", MS, early=3 * MS + 500 * US)  # which began while kernels were queued
        program.launch("after copy", gap=0)
        program.span(CALL, "cudaMalloc", 700 * US)
        program.launch("after malloc", gap=0)
        program.span(CALL, "cudaGraphLaunch", 400 * US)
        program.launch("node", gap=0)
        program.launches(["eager"] * 4, gap=50 * US)
        program.wait()
        program.launch("batch", gap=8 * MS)

    result = trained(each=ending)
    assert gaps(result) == [
        ("host", "the host's own work", "batch", 8 * MS),
        ("copy", "device to pageable host", None, 3 * MS),
        ("copy", "inside cudaMemcpyAsync", None, MS),
        ("host", "inside cudaMalloc", None, 700 * US),
        ("launch", "inside cudaGraphLaunch", None, 400 * US),
        ("launch", "the next launch came late", None, 200 * US),
        ("launch", "between queued kernels", None, len(TRAINING) * US),
    ]
    step = result.step
    assert sum(each[-1] for each in gaps(result)) == step.time_ns - step.kernel_ns
    assert (step.wait_ns, result.by_gap()[5].count) == (50 * US, 4 * step.count)


def test_the_first_screen_leads_with_the_step_and_the_gap_that_matters():
    lines = str(trained(each=lambda program, number: program.launch("batch", gap=8 * MS))).splitlines()
    assert lines[1] == "A step takes 10.77 ms: kernels 25%, copies 0%, gaps 75%."
    assert lines[6].split() == ["host", "1", "8", "ms", "74.3%", "before", "batch"]
    assert (lines[10].split()[:4], max(map(len, lines)) <= 80) == (["layer0", "6", "120", "us"], True)


def test_each_rank_has_its_own_step(cli, tmp_path):
    slow = trained(each=lambda program, number: program.launch("batch", gap=8 * MS), pid=2)
    both = merge([trained(pid=1), slow])
    assert [line.split()[:5] for line in str(both).splitlines() if line.startswith("pid")] == [
        ["pid", "2", "0", "10.77", "ms"],
        ["pid", "1", "0", "2.751", "ms"],
    ]
    both.save(tmp_path / "r.json")
    data = json.loads(cli("report", tmp_path / "r.json", "--by", "kernel", "--format", "json").out)
    assert (data["step"]["count"], data["step"]["time_ns"]) == (28, slow.step.time_ns)
    [first, *_] = json.loads(cli("report", tmp_path / "r.json", "--by", "gap", "--format", "json").out)["gaps"]
    assert (first["cause"], first["time_ns"], first["count"], first["file"]) == ("host", 28 * 8 * MS, 28, None)


def test_counted_launches_have_no_gaps_to_explain(cli, tmp_path):
    result = trained()
    replace(result, ranges=result.ranges[:5]).save(tmp_path / "r.json")
    done = cli("report", tmp_path / "r.json", "--by", "gap")
    assert (done.code, "r.json" in done.err, "no option that asks for exact" in done.err) == (2, True, True)


def test_a_kernel_that_starts_early_waits_for_the_one_before_it_on_its_own_stream_only():
    starts, ends, streams = numpy.array([(10, 50, 7), (20, 90, 7), (30, 60, 8), (95, 99, 7)]).T
    assert one_after_another(starts, ends, streams).tolist() == [10, 50, 30, 95]


SPANS = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 12)), max_size=8)


@given(SPANS, SPANS)
def test_covered_time_is_that_of_counting_each_nanosecond(spans, asked):
    def columns(some):
        starts, lengths = numpy.array(some, int).reshape(-1, 2).T
        return starts, starts + lengths

    running = [sum(start <= time < start + length for start, length in spans) for time in range(60)]
    covered = [sum(each > 0 for each in running[start : start + length]) for start, length in asked]
    assert Cover(*columns(spans)).within(*columns(asked)).tolist() == covered
    crowded = [sum(each > 1 for each in running[start : start + length]) for start, length in spans]
    assert beside_others(*columns(spans)).tolist() == crowded
