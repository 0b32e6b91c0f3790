"""By kernel with no launch replayed: each run of a step takes one pass."""

from contextlib import nullcontext

import pytest
from support.scripts import BY_STEP, HITS, PRELUDE, SECTORS, TWO_PASSES, loop, sectors
from support.tools import MIB, codes

import cuptiprof
from cuptiprof import limits
from cuptiprof.engine import progress
from cuptiprof.formulas import FLOPS, SM_READ_HITS, SM_READS


def counts(result, name=SM_READS):
    return [each[name].median for each in result]


@pytest.mark.parametrize("launches", [3, 700])
@pytest.mark.parametrize("cache", ["cold", "keep"])
def test_each_launch_gets_its_own_values_from_every_pass(fake, launches, cache):
    data = fake.array(MIB)
    sizes = [1 + number % 97 for number in range(launches)]

    def work():
        data.read(size=4096, name="first")
        for size in sizes:
            data.read(size=32 * size, hold_ns=1_000_000 * size)

    _, *result = cuptiprof.profile(work, cache=cache, **BY_STEP)
    assert counts(result) == sizes
    assert counts(result, SM_READ_HITS) == (sizes if cache == "keep" else [0] * launches)
    assert [each.time_ns.median // 1_000_000 for each in result] == sizes
    assert fake.launched.count("first") == 4  # a warm-up, one at its own pace, and two passes
    assert "save" not in fake.story


def test_launches_that_change_places_between_runs_get_every_pass(fake):
    data, sizes = fake.array(MIB), list(range(1, 701))

    def work():
        sizes.append(sizes.pop(0))  # so that a batch has launches that lack different passes
        for size in sizes:
            data.read(size=32 * size, name=f"read{size}")

    result = cuptiprof.profile(work, cache="keep", **BY_STEP)
    assert sorted(counts(result)) == sorted(sizes)
    assert None not in counts(result, SM_READ_HITS)


def test_many_launches_waste_no_pass(fake):
    cuptiprof.profile(lambda: [fake.launch("tiny") for _ in range(1000)], **BY_STEP)
    assert fake.told().count("( )") <= 1


def test_repeats_are_samples(fake):
    data, runs = fake.array(MIB), iter(range(1, 100))
    result = cuptiprof.profile(lambda: data.read(size=32 * next(runs)), **{**BY_STEP, "metrics": SM_READS, "repeat": 3})
    assert result.ranges[0][SM_READS].samples == (3, 4, 5)


@pytest.mark.parametrize("options", [BY_STEP, {"per_kernel": True, "set": "time"}], ids=["step", "time"])
@pytest.mark.parametrize(("ranged", "paths"), [(False, [("a",), ("b",)]), (True, [("inner", "b")])])
def test_the_body_of_replays_is_whole_unless_it_has_ranges(fake, options, ranged, paths):
    with cuptiprof.Profiler(**options) as prof:
        for _ in prof.replays():
            fake.launch("a")
            with prof.range("inner") if ranged else nullcontext():
                fake.launch("b")
    assert [each.path for each in prof.result] == paths


def test_a_step_needs_the_loop(fake):
    with cuptiprof.Profiler(**BY_STEP) as prof, pytest.raises(cuptiprof.InputError, match="replays"), prof.range("a"):
        pass


def test_restore_leaves_the_effect_of_one_run(fake):
    data = fake.array(MIB)
    cuptiprof.profile(data.update, restore=True, **BY_STEP)
    fake.machine.drain()
    assert data.allocation.version == 1


def test_flops_and_peaks(fake):
    [counter] = FLOPS["flops.tensor_bf16"].counters
    work = {counter: 1000, "sm__sass_thread_inst_executed_op_ffma_pred_on.sum": 7}
    result = cuptiprof.profile(lambda: fake.launch("gemm", flops=work), per_kernel=True, replay="step", set="roofline")
    [row] = result.by_kernel()
    assert {name: count for name, count in row.flops_by_precision.items() if count} == {
        "flops.tensor_bf16": 1000,
        "flops.fp32": 14,
    }
    peaks = result.environment["peaks"]
    assert peaks["flops.tensor_bf16"] / peaks["flops.fp32"] == ((1 << 20) / 2) / (2 * (1 << 14))  # dense, and FMAs


def test_a_kernel_that_nobody_announced_shifts_no_count(fake, caplog):
    data = fake.array(MIB)

    def work():
        data.read(size=32)
        fake.note_launch("hidden")
        data.read(size=64)

    result = cuptiprof.profile(work, **{**BY_STEP, "metrics": SM_READS, "repeat": 2})
    assert [each[SM_READS].samples for each in result] == [(1, 1), (2, 2)]
    assert "a kernel of its own" in caplog.text


def test_a_programs_loop_runs_each_launch_once(fake, measure):
    result = measure(
        "read(9)\n" + loop("read(1 + step); read(20, 'other')"), "--step", "step", metrics=f"{SECTORS},{HITS}"
    )
    assert (sectors(result), counts(result, HITS)) == ([2, 20], [0, 0])
    assert (fake.launched.count("other"), result.omissions) == (8, ())
    assert result.ranges[1].evidence["busy_ns"] > 0
    assert "Each occurrence of 'step' took one pass" in str(result)


def test_a_loop_that_settles_late_is_tried_again(measure):
    result = measure(
        loop("read(step + 1); step == 1 and read(50, 'tune')"), "--step", "step", metrics=f"{SECTORS},{HITS}"
    )
    assert ([each.name for each in result], result.omissions) == (["read"], ())


def test_steps_that_differ_are_named_and_never_joined(measure):
    body = "read(4, 'same'); [read(8, 'growing') for _ in range(1 + step)]"
    result = measure(loop(body), "--step", "step", metrics=f"{SECTORS},{HITS}")
    assert [(each.name, each[HITS].median) for each in result] == [("same", 0), *[("growing", None)] * 6]
    [omission] = result.omissions
    assert (omission.code, "6 in step 6 and 7 in step 7" in omission.message) == ("runs-differ", True)


def test_a_loop_that_ends_early_keeps_its_first_pass(measure):
    result = measure(loop("read(4)", steps=2), "--step", "step", metrics=f"{SECTORS},{HITS}")
    assert (counts(result, HITS), result.ranges[0].time_ns.median > 0) == ([None], True)
    assert ("not-measured" in codes(result), "2 of the 3 steps" in result.omissions[0].message) == (True, True)


def test_a_step_that_never_comes_names_the_ranges_seen(run):
    done = run("--step", "stpe", "--set", "dram", "train.py")
    assert ("stpe" in done.err, "step" in done.err.replace("--step", "")) == (True, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--step step --replay application", "Leave --replay application out"),
        ("--step step --replay kernel", "replays nothing"),
        ("--step step --cache warm", "keep or cold"),
        ("--set time --repeat 2", "Leave --repeat out"),
        ("--set time --cache cold", "Use keep"),
    ],
)
def test_what_does_not_go_together_is_refused(run, options, words):
    done = run(*options.split(), "train.py")
    assert (done.code, done.out, words in " ".join(done.err.split())) == (2, "", True)


@pytest.mark.parametrize(("total", "notes"), [(20, []), (44, ["4 of 44 launches done, and about 10 s to go. Faster."])])
def test_progress_is_told_only_of_work_over_ten_seconds(monkeypatch, caplog, total, notes):
    clock = (ticks / 4 for ticks in range(100))
    monkeypatch.setattr(progress, "time", type("Time", (), {"monotonic": lambda: next(clock)}))
    told = progress.Progress("launches", total)
    for _ in range(total):
        told.advance("Faster.")
    assert caplog.messages == notes


def test_launches_that_are_not_picked_may_vary(measure):
    body = "[data.read(size=32) for _ in range(step)]; push('attn'); data.read(size=64); data.read(size=96); pop()"
    options = ["--step", "step", "--nvtx-include", "attn/"]
    result = measure("data = read(64)\n" + loop(body), *options, metrics=",".join(TWO_PASSES))
    assert (counts(result), counts(result, SM_READ_HITS), result.omissions) == ([2, 3], [2, 3], ())


def test_launches_in_unlike_ranges_are_never_joined(measure):
    body = "push(('generator', 'critic')[step % 2]); read(4); pop()"
    result = measure(loop(body, 12), "--step", "step", "--nvtx", metrics=f"{SECTORS},{HITS}")
    assert (counts(result, HITS), result.omissions[0].code) == ([None], "runs-differ")


def test_a_number_in_a_ranges_name_does_not_make_it_unlike(measure):
    result = measure(loop("push(f'batch {step}'); read(4); pop()"), "--step", "step", "--nvtx", metrics=HITS)
    assert (counts(result, HITS), result.omissions) == ([0], ())


def test_a_functions_passes_are_taken_again_after_an_odd_run(fake):
    data, runs = fake.array(MIB), iter(range(100))

    def work():
        for _ in range(2 if next(runs) == 3 else 1):
            data.read(size=64)

    result = cuptiprof.profile(work, **BY_STEP)
    assert (counts(result), counts(result, SM_READ_HITS), result.omissions) == ([2], [0], ())
    assert next(runs) == 6  # a warm-up, one at its own pace, and two passes twice


def test_unlike_launches_in_many_batches_keep_their_times(fake):
    launches = iter(range(700, 800))
    result = cuptiprof.profile(lambda: [fake.launch("tiny") for _ in range(next(launches))], **BY_STEP)
    assert "runs-differ" in codes(result)
    assert all(each.time_ns.median for each in result)


def test_a_graph_outside_the_ranges_shifts_no_gap(fake):
    data = fake.array(MIB)
    with cuptiprof.Profiler(**BY_STEP) as prof:
        graph = fake.graph_of(lambda stream: data.read(stream, 32, hold_ns=9_000_000))
        for _ in prof.replays():
            fake.launch_graph(graph)
            with prof.range("wanted"):
                data.read(size=64)
    assert prof.result.ranges[0].evidence["busy_ns"] < 1_000_000


def test_a_whole_graph_has_the_gaps_and_the_busy_time_of_all_its_kernels(fake):
    """They start 1,000 ns apart, which leaves gaps of 800 and 700."""
    graph = fake.graph_of(lambda stream: [fake.launch("k", stream, hold_ns=ns) for ns in (200, 300, 100)])
    [whole] = cuptiprof.profile(lambda: fake.launch_graph(graph), **BY_STEP)
    assert (whole.name, whole.evidence["idle_ns"], whole.evidence["busy_ns"]) == ("graph launch", 1500, 600)


def test_a_step_whose_launches_cannot_be_measured_does_not_count(measure):
    during_capture = "push('step'); FAKE.graph_of(lambda stream: FAKE.launch('eager', 9)); pop()\n"
    assert sectors(measure(during_capture + loop("read(4)"), "--step", "step")) == [4]


def test_the_limit_on_ranges_counts_a_launch_once(measure, monkeypatch):
    monkeypatch.setattr(limits, "RANGES", 15)
    assert sectors(measure(loop("[read(4) for _ in range(10)]"), "--step", "step", "--repeat", "3")) == [4] * 10


def test_progress_counts_steps_up_to_the_last_pass(run, tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(progress.Progress, "advance", lambda self, *_: told.append(self.total))
    (tmp_path / "p.py").write_text(PRELUDE + loop("read(4); step == 1 and read(50, 'tune')"))
    run("--step", "step", "--metrics", ",".join(TWO_PASSES), "p.py")
    assert told[:-1] == [3, 3, 5, 5, 5]  # the first try fails in step 3; the last note is of the command's runs
