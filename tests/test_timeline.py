"""`timeline`: its checks, and how a recorded one is shown."""

import json
from dataclasses import replace

import pytest
from support.launches import saved
from support.tools import EXAMPLES

import cuptiprof
from cuptiprof import chips
from cuptiprof.cupti import activity
from cuptiprof.result import Launched, Result, Timeline, Value

# The second sample lasts three intervals. So reads go at 8 and then 2 GB/s, and writes at 1 and then 0.
BYTES = {"dram.read_bytes": Value((8000, 6000), "byte"), "dram.write_bytes": Value((1000, 0), "byte")}
UNEVEN = Timeline(1000, (-1000, 0), (0, 3000), BYTES, (Launched("work", "k", 500, 2500),))


@pytest.mark.parametrize("chip", chips.EXAMPLES)
def test_the_default_fits_one_pass(cli, chip):
    plan = json.loads(cli("timeline", "--dry-run", "--chip", chip, "--format", "json").out)
    assert (plan["passes"], len(plan["metrics"]), plan["unavailable"]) == (1, 4, {})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--metrics", "regex:^sm__.*sum$"], "passes, and a timeline is one run.\nThese fit together: sm__"),
        (["--metrics", "regex:lts__average_t_sector_hit_rate_realtime.pct"], "wrong when sampled"),
        (["--metrics", "l2.read_hit_pct"], "can be collected"),
        (["--interval", "100"], "with its unit"),
        (["--interval", "0"], "from 1us"),
        (["--stagger", "soon"], "not a time"),
        (["--repeat", "3"], "one run"),
        (["--trace", "/no/such/folder/t.json"], "Cannot write"),
    ],
)
def test_bad_input_exits_2_before_any_launch(fake, cli, arguments, words):
    done = cli("timeline", *arguments)
    assert (done.code, fake.launched) == (2, [])
    assert words in done.err


def test_work_runs_once_between_start_and_stop(fake, cli, tmp_path):
    files = [f"--{kind}={tmp_path}/{kind}.svg" for kind in ("output", "html", "plot", "trace")]
    done = cli("timeline", "stream", "copy", "--stagger", "1ms", *files)
    assert done.code == 0, done.err
    assert [name for name in fake.launched if name != "cuptiprof_mark"] == [
        "cuptiprof_flush",
        "stream",
        "cuptiprof_pause",
        "copy",
    ]
    assert (
        fake.calls[fake.calls.index("cuptiPmSamplingStart") : fake.calls.index("cuptiPmSamplingStop")].count(
            "cuLaunchKernel"
        )
        == 3
    )
    assert len(list(tmp_path.iterdir())) == 4


def test_a_count_shown_as_a_rate_says_so(fake, cli):
    assert "sm__inst_executed.sum per second" in cli("timeline", "stream", "--metrics", "sm__inst_executed.sum").out


def test_the_list_for_sampling_holds_only_what_can_be_sampled(cli):
    listed = json.loads(cli("metrics", "--sampling", "--chip", "GH100", "--format", "json").out)
    assert [each["name"] for each in listed if each["type"] == "portable"][-2:] == [
        "dram.read_bytes",
        "dram.write_bytes",
    ]
    assert "unavailable" not in {(each["formula"] or "").partition(":")[0] for each in listed}


def test_overflow(fake, cli):
    fake.failing["cuptiPmSamplingDecodeData"] = 8
    done = cli("timeline")
    assert (done.code, fake.live) == (2, [])
    assert "overflowed the sample buffer.\nUse --interval 400us" in done.err


def test_without_activity_records_no_kernel_is_placed(fake, monkeypatch):
    monkeypatch.setattr(activity, "obstacle", lambda: "a test says so")
    result = cuptiprof.timeline()
    assert result.timeline.launches == ()
    assert "cannot be placed" in str(result)


def test_sparklines_rise_where_the_enemy_runs(cli):
    out = cli("report", EXAMPLES / "timeline.json").out
    reads, enemy = (
        next(line for line in out.splitlines() if line.startswith(name)) for name in ("DRAM reads", "enemy")
    )
    assert abs(min(reads.index(level) for level in "\u2586\u2587\u2588" if level in reads) - enemy.index("\u2501")) <= 1
    assert "whole GPU" in out
    assert max(map(len, out.splitlines())) <= 80


def test_trace_has_kernels_and_counters_on_one_clock(cli, tmp_path):
    assert cli("report", EXAMPLES / "timeline.json", "--trace", tmp_path / "t.json").code == 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    _, enemy = (event for event in events if event["ph"] == "X")
    rise = next(each for each in events if each["name"] == "DRAM reads" and each["args"]["byte/second"] > 1e12)
    assert rise["ts"] == pytest.approx(enemy["ts"], abs=200)
    assert "has no timeline" in cli("report", EXAMPLES / "contend.json", "--trace", tmp_path / "t.json").err


def test_a_trace_counts_from_the_first_sample_and_each_rate_is_over_its_own(cli, tmp_path):
    cli("report", saved(Result("timeline", (), timeline=UNEVEN), tmp_path), "--trace", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(each["ts"], each["dur"]) for each in events if each["ph"] == "X"] == [(1.5, 2)]
    reads = [(each["ts"], each["args"]["byte/second"]) for each in events if each["name"] == "DRAM reads"]
    assert reads == [(0, pytest.approx(8e9)), (1, pytest.approx(2e9))]


def test_drams_reads_and_writes_share_a_scale():
    lines = str(Result("timeline", (), timeline=UNEVEN)).splitlines()
    reads, writes = (line.split()[2:] for line in lines if line.startswith("DRAM"))
    assert (reads, writes) == (["\u2588" * 13 + "\u2582" * 39, "8", "GB/s"], ["\u2581" * 13, "1", "GB/s"])


@pytest.mark.parametrize("call", ["cuptiPmSamplingStart", "cuptiPmSamplingStop"])
def test_an_unexplained_error_gets_its_likely_cause(fake, call):
    fake.failing[call], fake.system = 999, replace(fake.system, vgpu=True)
    with pytest.raises(cuptiprof.UnavailableError, match="virtual GPU"):
        cuptiprof.timeline()


def test_a_long_idle_wait_says_what_it_is_for(fake, cli, monkeypatch):
    monkeypatch.setattr("cuptiprof.engine.collectors.sampling.time.sleep", lambda seconds: None)
    done = cli("timeline", "stream", "--interval", "2s")
    assert "note: Sampling the idle GPU for 8 s before the work" in done.err
    assert "note" not in cli("timeline", "stream").err


def test_a_graph_is_captured_before_the_sampling_starts(fake):
    cuptiprof.timeline(cuptiprof.Launch(fake.array(1 << 20).read, graph=True))
    assert [launch.in_graph for launch in fake.launches if launch.name == "read"] == [False, True]
    assert fake.story.index("read") < fake.story.index("(") < len(fake.story) - 1 - fake.story[::-1].index("read")
