"""The bare `run` and `record` on the stand-in: what is sampled, what cannot be told apart, and the outputs."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy
import pytest
from pytest import approx
from support.fake import sampler
from support.tools import MIB, codes

import cuptiprof
from cuptiprof.analysis.program.summary import summarize_sampled
from cuptiprof.analysis.roofline import sampled_bound
from cuptiprof.cupti import abi
from cuptiprof.cupti.callbacks import driver_functions
from cuptiprof.events import thinning
from cuptiprof.events.log import SetUp
from cuptiprof.recording import thinner, trace_writer, tracing
from cuptiprof.recording.recorder import Recorder
from cuptiprof.result import file as result_file

# Each read is of an array of its own, so all of it comes from DRAM.
READS = """
def cold(name, mebibytes, stream=0, **work):
    FAKE.array(mebibytes << 20).read(stream, name=name, **work)
"""
STEPS = f"""{READS}
for step in range(12):
    push("step"), push("forward")
    for number in range(8):
        cold(f"k{{number}}", 1 + number, tensor=number == 7, hold_ns=137 * step)
    pop(), cold("update", 3), pop()
    FAKE.slow_call()
    FAKE.machine.now += 400_000
"""


@pytest.fixture
def watch(measure):
    return lambda code, *options, **expected: measure(code, *options, metrics=None, **expected)


def rows(result):
    return {row.name: row for row in result.by_kernel()}


def change_windows(monkeypatch, change):
    """`change` gets the one window's times and its columns by name, and returns the samples to keep, if not all."""

    def changed(launches):
        window = original(launches)
        times = numpy.frombuffer(window.times, numpy.int64).reshape(-1, 2).copy()
        amounts = numpy.frombuffer(window.amounts, numpy.float32).reshape(len(times), -1).copy()
        kept = change(times, dict(zip(window.columns, amounts.T, strict=True)))
        kept = slice(None) if kept is None else kept
        return window._replace(times=times[kept].tobytes(), amounts=amounts[kept].tobytes())

    original = sampler.window_of
    monkeypatch.setattr(sampler, "window_of", changed)


def assert_reads_are_right(result, within=0.01):
    per_step = {name: row.dram_read_bytes / result.step.count / MIB for name, row in rows(result).items()}
    assert per_step == approx({"update": 3, **{f"k{number}": 1 + number for number in range(8)}}, rel=within)


def test_the_bare_command_runs_each_launch_once_and_gives_it_counters(fake, watch):
    result = watch(STEPS)
    assert len(fake.launched) == 108 and not [name for name in fake.calls if "RangeProfiler" in name]
    assert_reads_are_right(result)
    gemm = rows(result)["k7"]
    assert (gemm.bound, gemm.sampled_launches, gemm.launches, gemm.reason) == ("compute", 10, 10, None)
    assert (gemm.tensor_pct, gemm.occupancy_pct, gemm.clock_hz) == approx((80, 50, 2e9), rel=0.01)
    assert (gemm.on_chip_pct, gemm.l2_bytes) == (approx(0, abs=1), approx(80 * MIB, rel=0.01))
    assert (result.environment["chip"], result.findings) == ("GH100", [])
    by_range = {row.name: row.dram_read_bytes / 10 / MIB for row in result.by_range()}
    assert by_range == approx({"step": 39, "step/forward": 36}, rel=0.01)


def test_bytes_are_scaled_from_the_sampled_launches_to_all(watch, monkeypatch):
    change_windows(monkeypatch, lambda times, _: slice(len(times) // 3, len(times) * 2 // 3))
    result = watch(STEPS.replace("137 * step", "137"))
    assert 3 <= rows(result)["k3"].sampled_launches <= 5
    assert_reads_are_right(result, 0.02)


@pytest.fixture
def held(fake, watch, monkeypatch):
    """Runs steps, in some of which k3 takes 2.4 ms more. They follow the window, and some are amid a set-up."""

    def run(slow_steps, set_up_steps, gpu="gpu0"):
        def finish(self):
            log, launches = original(self), fake.launches[-108:]
            log.write(SetUp(gpu, launches[9 * set_up_steps[0]].start, launches[9 * set_up_steps[-1] + 8].end))
            return log

        original = sampler.Sampler.finish
        monkeypatch.setattr(sampler.Sampler, "finish", finish)
        change_windows(monkeypatch, lambda times, _: times[:, 1] < fake.launches[-108 + 9 * 4].start)
        return watch(STEPS.replace("137 * step", f"90_000 + 2_400_000 * (number == 3 and step in {slow_steps})"))

    return run


def test_a_launch_that_the_sampler_held_up_counts_for_no_more_time_or_bytes(held):
    result = held([7], [6, 8])
    assert (result.events.activity["held"].nonzero()[0].tolist(), result.step.count) == ([9 * 7 + 3], 9)
    assert rows(result)["k3"].mean_ns == approx(result.select("k3")[1].time_ns.median, rel=0.01)
    assert_reads_are_right(result, 0.02)
    [whole_run] = (row for row in summarize_sampled(result, "kernel", whole_run=True) if row.name == "k3")
    assert whole_run.dram_read_bytes == approx(12 * 4 * MIB, rel=0.02)


@pytest.mark.parametrize(
    "case",
    [([7], [8, 9]), ([7], [6, 8], "gpu1"), ([5, 7], [6, 8]), ([5, 6, 7, 8, 9], [5, 9])],
    ids=["at another time", "on another GPU", "as slow elsewhere", "too many"],
)
def test_a_programs_own_slow_launches_are_not_put_down_to_the_sampler(held, case):
    result = held(*case)
    assert not result.events.activity["held"].any()


def test_a_step_that_warms_up_does_not_stand_for_the_steady_ones(watch, monkeypatch):
    change_windows(monkeypatch, lambda times, _: slice(len(times) // 3))
    code = STEPS.replace('cold(f"k{number}", 1 + number,', 'arrays[number].read(name=f"k{number}",')
    result = watch(f"arrays = [FAKE.array(2 << 20) for _ in range(8)]\n{code}".replace('"update", 3', '"update", 1'))
    assert result.select("k3")[0]["dram.read_bytes"].median == approx(2 * MIB, rel=0.05)
    assert rows(result)["k3"].dram_read_bytes < 0.1 * MIB  # since L2 has it from then on


@pytest.mark.parametrize("shift", [-30_000, 4000])
def test_samples_on_a_clock_that_is_off_are_put_right(watch, monkeypatch, shift):
    def shifted(times, _):
        times += shift

    change_windows(monkeypatch, shifted)
    assert_reads_are_right(watch(STEPS), 0.05)


def test_a_kernel_outside_every_window_has_no_counters_and_the_exact_command(watch, monkeypatch):
    change_windows(monkeypatch, lambda times, _: slice(len(times) // 3))
    result = watch(f"{READS}cold('first', 64), cold('_ZN2ns4lastIfEEvv', 64)")
    first, last = rows(result)["first"], rows(result)["ns::last<float>"]
    assert first.dram_read_bytes == approx(64 * MIB, rel=0.01) and first.uncertainty["dram_read_bytes"] > MIB
    assert (last.dram_read_bytes, last.bound, last.sampled_launches, last.reason) == (None, None, 0, "not-in-a-window")
    assert "cuptiprof run --set roofline -k last -c 20 p.py" in str(result)


def test_kernels_that_always_overlap_are_not_told_apart(watch):
    result = watch(f"{READS}cold('alone', 8), FAKE.machine.drain(), cold('left', 64, 3), cold('right', 64, 4)")
    found = {name: (row.reason, row.dram_read_bytes) for name, row in rows(result).items()}
    assert found == {
        "alone": (None, approx(8 * MIB, rel=0.01)),
        "left": ("overlaps", None),
        "right": ("overlaps", None),
    }
    assert "and 1 more ran only beside other kernels" in " ".join(str(result).split())
    assert [each.name for each in result if each.metrics] == ["alone"]


def test_a_kernel_that_sometimes_overlaps_has_the_figures_of_its_launches_alone(watch):
    alone = "cold('victim', 8, 3), FAKE.machine.drain()\n" * 3
    result = watch(f"{READS}{alone}cold('enemy', 64, 4), cold('victim', 8, 3, hold_ns=40_000)")
    victim = rows(result)["victim"]
    assert (victim.dram_read_bytes, victim.uncertainty["dram_read_bytes"]) == approx((32 * MIB, 8 * MIB), rel=0.1)
    assert victim.dram_bytes_per_second == approx(8 * MIB / result.ranges[0].time_ns.median * 1e9, rel=0.01)
    assert "victim often ran beside other kernels" in str(result)


def test_a_short_kernel_that_runs_once_beside_a_busy_one_is_uncertain(watch):
    result = watch(f"{READS}cold('long', 4096), cold('brief', 1), cold('longer', 4100), cold('slow', 1, hold_ns=10**8)")
    brief, long = rows(result)["brief"], rows(result)["long"]
    assert (brief.dram_read_bytes, brief.reason) == (None, "too-short")
    assert long.dram_read_bytes == approx(4096 * MIB, rel=0.001) and long.uncertainty["dram_read_bytes"] < 16 * MIB


@pytest.mark.parametrize(
    ("delivered", "from_dram", "on_chip_pct", "reason"),
    [
        (4096, 12_000, None, "reads-little"),  # as a kernel of 2 us on an H200, for which this would give -193%
        (0, 27_400, None, "reads-little"),  # as a fill
        (4096, 40, 99, None),
        (4 * MIB, 8 * MIB, -100, None),  # as where DRAM is read in larger pieces than the kernel asks for
    ],
)
def test_a_launchs_code_is_not_taken_for_data_that_missed(
    watch, monkeypatch, delivered, from_dram, on_chip_pct, reason
):
    def scaled(_, columns):
        columns["delivered_bytes"] *= delivered / (4 * MIB)
        columns["dram_read_bytes"] *= from_dram / (4 * MIB)

    change_windows(monkeypatch, scaled)
    row = rows(watch(STEPS))["k3"]
    assert (row.on_chip_pct, row.reason) == (approx(on_chip_pct, abs=1), reason)
    assert row.dram_read_bytes == approx(from_dram * row.launches, rel=0.01)


@pytest.mark.parametrize("column", ["active_ns", "dispatches"])
def test_another_processs_work_is_charged_to_no_kernel(watch, monkeypatch, column):
    def busy(times, columns):
        columns[column][:] = times[:, 1] - times[:, 0] if column == "active_ns" else 1

    change_windows(monkeypatch, busy)
    result = watch(STEPS)
    assert ({row.reason for row in result.by_kernel()}, codes(result)) == ({"no-samples"}, {"not-sampled"})
    assert "another process used the GPU" in result.findings[0].message


def test_a_counter_that_a_chip_lacks_is_null(watch, monkeypatch):
    monkeypatch.setattr(
        sampler, "COLUMNS", [each for each in sampler.COLUMNS if each not in ("tensor_ns", "delivered_bytes")]
    )
    gemm = rows(watch(STEPS))["k7"]
    assert (gemm.tensor_pct, gemm.on_chip_pct, gemm.bound) == (None, None, None)
    assert gemm.dram_read_bytes == approx(80 * MIB, rel=0.01)


@pytest.mark.parametrize("obstacle", ["sampler", "mps"])
def test_without_counters_there_are_times_the_reason_and_the_programs_status(fake, watch, obstacle):
    fake.sampler_fails, fake.attributes["MPS_ENABLED"] = "Not for you.", obstacle == "mps"
    result = watch(f"{STEPS}raise SystemExit(7)", status=7)
    assert (result.step.count, rows(result)["k7"].dram_read_bytes, codes(result)) == (10, None, {"not-sampled"})
    assert ("MPS" if obstacle == "mps" else "Not for you.") in str(result)


@pytest.mark.parametrize(
    "option",
    [
        *("--metrics l2.read_sectors", "--set dram", "--replay kernel", "--repeat 1", "--cache keep", "--per-kernel"),
        *(
            "--cache-control none",
            "--nvtx",
            "-k fill",
            "-s 0",
            "-c 1",
            "--invocation 1",
            "--section LaunchStats",
            "--graphs whole",
        ),
    ],
)
def test_an_option_that_asks_for_exact_counters_gets_them(fake, run, option):
    assert run(*option.split(), "train.py").code == 0
    assert "start sampler" not in fake.calls and not cuptiprof.load("r.json").events


@pytest.mark.parametrize("option", ["--by launch", "--by range", "--nvtx-include step/", "--device 0", "--full"])
def test_any_other_option_leaves_it_sampled(fake, run, option):
    assert run(*option.split(), "train.py").code == 0
    assert (fake.calls.count("start sampler"), len(cuptiprof.load("r.json").ranges)) == (1, 5)


def test_a_filter_chooses_among_launches_whose_neighbours_keep_their_shares(watch, cli):
    result = watch(STEPS, "--set", "sampled", "-k", "k1", "-s", "2", "-c", "5")
    [row] = result.by_kernel()
    assert (row.launches, row.dram_read_bytes, result.step) == (5, approx(10 * MIB, rel=0.05), None)
    assert (
        "o kernel ran" not in str(result) + cli("report", "r.json", "--by", "launch").out
    )  # since others are not known


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --set sampled --metrics dram.read_bytes train.py", "--metrics is for exact counters"),
        ("run --set sampled,dram train.py", "--set dram is for exact counters"),
        ("run --set sampled,time train.py", "Leave --set time out"),
        ("run --set sampled --repeat 2 train.py", "--repeat is for exact"),
        ("run -k fill --trace t.json train.py", "--trace shows launches at the program's own pace"),
        ("run --set dram --by gap train.py", "--by gap needs a trace of all the launches"),
        ("run --set sampled -k fill --by gap train.py", "--by gap needs a trace of all the launches"),
        ("range --set sampled", "Use `cuptiprof run`, or record()"),
    ],
)
def test_options_that_do_not_go_together(fake, run, cli, line, words):
    done = cli(*line.split())
    assert (done.code, words in done.err, fake.launches) == (2, True, [])


@pytest.fixture
def long_run(watch, monkeypatch):
    """400 steps, in parts of about six. Stacks would be taken in as many steps as the first five parts have."""
    monkeypatch.setattr(thinning, "PART_BYTES", 216 * 9 * 8)
    code = STEPS.replace("range(12)", "range(400)").replace("137 *", "0 *") + "    FAKE._hand_over_records(0)\n"
    return lambda ending="", *options: watch(code + ending, "--no-stacks", *options)


def test_a_long_trace_keeps_parts_from_all_of_the_run_with_their_ranges(fake, long_run):
    result = long_run()
    launches, step = result.events.activity, result.step
    assert (20 < step.count < 96, step.launches, step.time_ns) == (True, 9, approx(460_000, rel=0.06))
    assert launches["start_ns"].max() > 0.85 * fake.machine.now and launches["idle_ns"].max() < 410_000
    paths = {each.path for each in result if each.name in ("k0", "update")}
    assert paths == {("step", "forward", "k0"), ("step", "update")}
    [thinned] = result.findings
    kept_ns = int((launches["idle_ns"] + launches["busy_ns"]).sum())
    at_edges_ns = fake.machine.now - kept_ns - thinned.data["untraced_ns"]  # the gaps on each side of a part
    assert (thinned.code, 0 <= at_edges_ns < 2 * thinning.MOST_PARTS * 410_000) == ("thinned", True)


def test_a_thinned_trace_is_compared_by_step_or_not_at_all(watch, long_run):
    old, new = watch(STEPS.replace("137 *", "0 *")), long_run()
    changes = {(each.range.name, each.metric): each.new.median for each in cuptiprof.compare(old, new).changes}
    assert changes["k7", "launches"] == 1
    with pytest.raises(cuptiprof.InputError, match="only parts of a long run"):
        cuptiprof.compare(watch(f"{READS}cold('k7', 1)"), new)


def test_launches_that_were_asked_for_are_never_thinned_out(long_run):
    assert [each.name for each in long_run("cold('final', 1)", "--set", "sampled", "-k", "final")] == ["final"]


def test_the_hosts_slow_calls_are_recorded_and_its_launches_are_not(watch):
    calls = "    FAKE.slow_call('cuMemCreate', 900_000), FAKE.slow_call('cuEventQuery')\n"
    result = watch(STEPS + calls)
    assert {each.name for each in result.events.labels if each.kind == "call"} == {
        "cuStreamSynchronize",
        "cuMemCreate",
    }
    first = result.by_gap()[0]
    assert (first.cause, first.detail, first.time_ns) == ("host", "inside cuMemCreate", 10 * 900_000)
    assert result.step.wait_ns == approx(result.step.kernel_ns - 9000, rel=0.02)


def test_times_alone_have_the_hosts_calls_too(watch):
    assert "call" in {each.kind for each in watch(STEPS, "--set", "time").events.labels}


def test_the_ranges_of_a_thread_that_launches_nothing_get_no_kernel(watch):
    code = f"{READS}in_a_thread(lambda: push('load')), push('main'), cold('first', 1), pop()\n"
    code += "in_a_thread(lambda: (push('worker'), cold('second', 1)))"
    assert [each.path for each in watch(code)] == [("main", "first"), ("worker", "second")]


@pytest.mark.parametrize(("options", "heard"), [("", 4), ("--nvtx-include TSL@thunk/", 6)])
def test_a_librarys_ranges_never_reach_the_recorder_unless_a_filter_may_name_them(watch, monkeypatch, options, heard):
    calls, mark = [], Recorder.mark
    monkeypatch.setattr(Recorder, "mark", lambda self, call: (calls.append(call), mark(self, call)))
    code = (
        f"{READS}push('step'), push('mine', 'own'), push('thunk', 'TSL'), cold('k', 1), pop('TSL'), pop('own'), pop()"
    )
    assert ([each.path for each in watch(code, *options.split())], len(calls)) == ([("step", "own@mine", "k")], heard)


def test_a_release_that_leaves_the_context_alive_waits_for_no_kernel(fake, watch):
    retain, release = "FAKE.program_calls('cuDevicePrimaryCtxRetain', 0, output=1)", "'cuDevicePrimaryCtxRelease_v2', 0"
    code = f"{READS}{retain}, {retain}, cold('first', 1), FAKE.program_calls({release})\n"
    code += f"FAKE.waited = [FAKE.launches[0].end], FAKE.program_calls({release}), FAKE.launches[0].end"
    watch(code)
    assert (fake.waited[0], fake.waited[2] > 0) == ([None], True)


def test_a_program_with_no_kernel_ends_as_it_did(watch, tmp_path):
    assert not watch("FAKE.program_calls('cuMemsetD8_v2', 0)", "--trace", "t.json", "--html", "r.html").ranges
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"] == []


def test_a_dry_run_lists_the_sampled_counters(run):
    plan = json.loads(run("--dry-run", "--chip", "GH100", "--format", "json", "train.py").out)
    assert (plan["sampled"], plan["passes"], "dram__bytes_read.sum" in plan["metrics"]) == (True, 1, True)


@pytest.mark.parametrize(
    ("table", "column", "value", "words"),
    [
        ("activity", "start_ns", 5, None),
        ("activity", "duration_ns", 1 << 62, "duration_ns in events is out of range"),
        ("activity", "counts", 999, "no counts 999"),
        ("counts", "cycles", -1, "cycles in events is missing"),
        ("counts", "l2_bytes_error", -1, "l2_bytes in events is missing"),
        ("labels", "kind", 0, "a span of the kind"),
    ],
)
def test_damage_is_named_or_harmless(watch, cli, tmp_path, table, column, value, words):
    data = json.loads(result_file.dumps(watch(STEPS)))
    columns = data["events"][0][table]
    columns[column] = [value] * len(next(iter(columns.values())))
    (tmp_path / "bad.json").write_text(json.dumps(data))
    done = cli("report", "bad.json", "--trace", "t.json", "--html", "r.html")
    assert (done.code, (words or "") in " ".join(done.err.split())) == (2 if words else 0, True)


def test_no_more_parts_are_kept_however_long_the_run():
    for latest in (11, 12, 100, 10_000):
        kept = [part for part in range(latest + 1) if thinning.is_kept(part, latest)]
        assert 6 <= len(kept) <= 12 and len(set(numpy.diff(kept))) == 1
        assert all(thinning.is_kept(part, part) for part in kept)  # so its process did log it


def test_it_survives_save_and_load_and_a_merge(watch):
    result = watch(STEPS)
    again = result_file.loads(result_file.dumps(result))
    for table in ("activity", "spans", "counts", "samples"):
        assert getattr(again.events, table).tolist() == getattr(result.events, table).tolist() != []
    assert (again.events.labels, str(again)) == (result.events.labels, str(result))


def test_the_trace_has_steps_ranges_streams_copies_and_counters(watch, tmp_path):
    copy = "FAKE.note_launch('copy', 5, on_sms=False, hold_ns=9000)\n"
    result = watch(f"{STEPS}{copy}cold('<b>\"', 1, 5)", "--trace", "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    names = {
        track: [each["name"] for each in events if each["ph"] == "X" and each["tid"] == at]
        for at, track in tracks.items()
    }
    assert names["steps"] == [f"step {number}" for number in range(1, 11)]
    assert (names["ranges, level 0"], names["ranges, level 1"]) == (["step"] * 12, ["forward"] * 12)
    assert (len(names["stream 0"]), names["stream 5"]) == (108, ["device to device", '<b>"'])
    tensor = [each["args"]["%"] for each in events if each["name"].startswith("tensor cores")]
    assert (max(tensor), tensor[-1], min(each.get("ts", 0) for each in events)) == (80, 0, 0)
    assert result.by_gap()[0].before == "k0"


def test_the_page_leads_with_the_step_and_the_table(fake, watch, tmp_path):
    fake.system = replace(fake.system, other_processes=1)
    watch(STEPS.replace("'update'", "'<script>'"), "--html", "r.html")
    page = (tmp_path / "r.html").read_text()
    places = [page.index(words) for words in ("A step takes", "k7", "Time by kernel", "gpu-shared", "How it was")]
    assert (places, "<script>" in page) == (sorted(places), False)


def test_compare_goes_by_kernel_and_by_step(watch):
    old, new = watch(STEPS), watch(STEPS.replace('"update", 3', '"update", 6').replace("range(12)", "range(20)"))
    changes = cuptiprof.compare(old, new).changes
    [change] = (each for each in changes if (each.range.name, each.metric) == ("update", "dram.read_bytes"))
    assert (change.old.median, change.new.median) == approx((3 * MIB, 6 * MIB), rel=0.01)


@pytest.mark.parametrize(
    ("loads", "has_all", "expected"),
    [
        ({"issue": 80, "compute": 5}, True, "issue"),
        ({"issue": 80, "compute": 60}, True, "compute"),
        ({"issue": 80, "compute": 5}, False, "compute"),
        ({"issue": 60, "dram": 70}, True, "dram"),
        ({"issue": 20}, True, "latency"),
        ({"issue": 20}, False, None),
    ],
)
def test_issue_is_a_bound_of_its_own(loads, has_all, expected):
    known = dict.fromkeys(("dram", "l2", "l1", "compute"), 1) | loads
    assert sampled_bound(known, 50_000, has_all_arithmetic=has_all) == expected


def test_record_runs_its_block_once(fake):
    fake.array(MIB).read(name="before")
    with cuptiprof.record() as recording:
        with recording.range("inside"):
            fake.array(16 * MIB).read(name="first")
        fake.array(4 * MIB).read(name="second")
        with pytest.raises(cuptiprof.InputError, match="after the block"):
            recording.result  # noqa: B018
    reads = {row.name: row.dram_read_bytes / MIB for row in recording.result.by_range()}
    assert reads == approx({"inside": 16, "(no range)": 4}, rel=0.01)
    assert [name for name in fake.launched if "cuptiprof" not in name] == ["before", "first", "second"]
    assert fake.live.count("cuptiUnsubscribe") == 0
    with pytest.raises(cuptiprof.InputError, match="has ended"):
        recording.range("late")


def test_record_keeps_what_ran_before_an_exception(fake):
    with pytest.raises(ZeroDivisionError), cuptiprof.record() as recording:
        fake.array(16 * MIB).read(name="first")
        _ = 1 / 0
    assert recording.result.by_kernel()[0].dram_read_bytes == approx(16 * MIB, rel=0.01)


def test_record_of_nothing_and_of_bad_keywords(fake):
    with cuptiprof.record() as recording:
        pass
    assert (recording.result.by_kernel(), recording.result.by_gap(), recording.result.step) == ([], [], None)
    with pytest.raises(cuptiprof.InputError, match="metrics"):
        cuptiprof.record(metrics="dram.read_bytes")
    with pytest.raises(cuptiprof.InputError, match="record"):
        cuptiprof.Profiler(set="sampled").__enter__()


def test_a_long_run_is_not_traced_between_its_parts(fake, long_run, monkeypatch):
    """The stand-in's clock is the program's, and each step has a tick."""
    made, start = [], tracing.Tracing.start
    monkeypatch.setattr(tracing.Tracing, "start", lambda *args: (made.append(args[0]), start(*args)))
    monkeypatch.setattr(trace_writer, "_TICK_SECONDS", 1000)
    monkeypatch.setattr(trace_writer, "now_ns", lambda: fake.machine.now)
    monkeypatch.setattr(thinner, "time", SimpleNamespace(monotonic=lambda: fake.machine.now / 1e9))
    monkeypatch.setattr(thinner, "_LEAST_PAUSE_SECONDS", 0.004)
    fake.tick = lambda: made[0]._writer._thin()
    result = long_run("    FAKE.tick()\n")
    launches, step = result.events.activity, result.step
    assert sum(each.traced for each in fake.launches) < 0.7 * len(fake.launches)
    assert (20 < step.count < 96, step.launches, step.time_ns) == (True, 9, approx(460_000, rel=0.06))
    assert launches["start_ns"].max() > 0.85 * fake.machine.now and launches["idle_ns"].max() < 410_000
    kept_ns, [thinned] = int((launches["idle_ns"] + launches["busy_ns"]).sum()), result.findings
    assert kept_ns + thinned.data["untraced_ns"] == approx(fake.machine.now, rel=0.05)


@pytest.mark.parametrize("obeys", [True, False])
def test_a_graph_is_instantiated_away_from_the_thread_that_launches(fake, watch, obeys):
    """Or CUPTI would leak at each of that thread's launches. Ten graphs are more than may be discarded."""
    fake.obeys_replacements = obeys
    code = """
data = FAKE.array(1024)
for number in range(10):
    FAKE.launch_graph(FAKE.graph_of(lambda stream: data.read(stream, name=f"k{number}")))
"""
    result = watch(code)
    assert [(each.name, each.owner.place.function) for each in result] == [(f"k{at}", "<lambda>") for at in range(10)]
    assert [thread for thread, nodes in fake.instantiated if nodes] == [
        "cuptiprof-graphs" if obeys else "MainThread"
    ] * 10


def test_a_function_that_cupti_names_and_the_driver_lacks_is_passed_over(fake, watch, monkeypatch):
    lacking, call = (1, driver_functions()["cuMemcpy3DPeer"]), fake.call_cupti
    monkeypatch.setattr(abi, "status_of", lambda name, *args: 1 if args[2:] == lacking else call(name, *args))
    assert watch(STEPS).step.count == 10
