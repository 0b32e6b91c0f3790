"""`contend`'s input, its order of calls, and sweeps."""

import json
import time
from types import SimpleNamespace

import pytest

import cuptiprof
from cuptiprof.errors import InputError
from cuptiprof.gpu import driver
from cuptiprof.workloads.points import Workloads


def test_partitions_come_before_the_profiler_and_are_kept(fake):
    result = cuptiprof.contend(sweep="victim.sms=8,20", repeat=1)
    started = fake.calls.index("cuptiProfilerInitialize")
    assert "cuGreenCtxCreate" not in fake.calls[started:]
    assert [each.name for each in result] == ["victim", "enemy", "together"] * 2
    grids = [each.grids for each in result.select("together")]
    assert [[(grid.facts["sms_requested"], grid.facts["sms_granted"]) for grid in pair] for pair in grids] == [
        [(8, 8), (None, 124)],
        [(20, 24), (None, 108)],
    ]
    fake.failing["cuGreenCtxCreate"] = 801
    assert cuptiprof.contend(victim_sms=8, repeat=1).settings["placement"] == "partitions"


def test_the_spare_replay_of_an_odd_pass_is_left_out(fake):
    result = cuptiprof.contend(repeat=3)
    for each in result:
        assert len(each["l2.read_sectors"].samples) == 3
        assert len(each.span_ns.samples) == 3 * result.settings["passes"]


def test_a_window_that_the_enemy_sets_is_never_replaced(fake):
    windows = {}
    fake.cuStreamSetAttribute = lambda stream, key, value: windows.setdefault(stream, []).append(value)
    fake.cuStreamGetAttribute = lambda stream, key: windows.get(stream, [driver.api().CUstreamAttrValue()])[-1]

    def enemy(stream):
        stream.set_window(1 << 50, 777)
        fake.note_launch("kernel", stream)

    data = SimpleNamespace(__cuda_array_interface__={"typestr": "|u1", "shape": (4096,), "data": (1 << 50, False)})
    result = cuptiprof.contend(enemy=cuptiprof.Launch(enemy, data=data), repeat=2)
    assert "window of its own" in result["together"].evidence["rejected"]["window"]
    assert {value.accessPolicyWindow.num_bytes for values in windows.values() for value in values} == {777}


def test_too_late_for_partitions(fake):
    fake.failing["cuGreenCtxCreate"] = 801
    assert cuptiprof.contend(repeat=1).settings["placement"] == "unplaced"
    with pytest.raises(cuptiprof.UnavailableError, match="reserve_sms"):
        cuptiprof.contend(victim_sms=16)


def test_work_on_another_stream_shows_the_fix(fake):
    with pytest.raises(InputError, match=r"victim launched work on another stream \(stray\)(.|\n)*ExternalStream"):
        cuptiprof.contend(cuptiprof.Launch(lambda stream: fake.note_launch("stray", 0)))


def test_watchdog_releases_a_victim_that_waits(fake):
    def victim(stream):
        fake.note_launch("kernel", stream)
        while fake.waiting():
            time.sleep(0.01)

    with pytest.raises(cuptiprof.WorkloadError, match="synchronizes"):
        cuptiprof.contend(cuptiprof.Launch(victim))
    assert not fake.waiting()
    assert fake.live == ["cuStreamDestroy"] * 2  # those that the program was given


def test_persist_puts_the_limit_back(fake):
    before = dict(fake.limits)
    assert cuptiprof.contend(persist="8M", repeat=1).settings["persist_bytes"] == 8 << 20
    assert fake.limits == before


@pytest.mark.parametrize(
    "arguments",
    [[], ["--after"], ["--sweep", "enemy.size=8M,16M"], ["--share-sms", "--gap", "1ms"], ["--enemy", "upload"]],
)
def test_extra_metrics_are_totals(fake, cli, arguments):
    done = cli("contend", *arguments, "--metrics", "sm__inst_executed.sum", "--repeat", "2")
    assert done.code == 0, done.err
    assert "sm__inst_executed.sum" in done.out.partition("Totals")[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"victim": lambda: None, "persist": "1M", "after": True}, r"Launch\(function\)"),
        ({"victim_sms": "0%"}, "0%"),
        ({"victim_sms": "101%"}, "101%"),
        ({"victim_sms": "many%"}, "many%"),
        ({"why": True, "after": True}, "Give one of the two"),
        ({"enemy": "paced:dram_read=fast"}, "800GB/s"),
        ({"enemy": "paced:threads=100"}, "whole warps"),
        ({"enemy": "spin:time=2s"}, "more reps"),
        ({"enemy_sms": 132}, "do not fit"),
        ({"enemy": "stream:blocks=9999"}, "all its blocks must run at once"),
        ({"enemy": "stream:blocks=264,threads=1024", "share_sms": True}, "leave the victim room"),
        ({"victim": "stream:sms=8", "victim_sms": 16}, "Give one of the two"),
        ({"victim_sms": 16, "share_sms": True}, "Give one of the two"),
        ({"attribution": "magic"}, "tag, window, difference"),
        ({"gap": "soon"}, "not a time"),
        ({"gap": 50}, "Raise --timeout"),
        ({"persist": "1GiB"}, "can set aside"),
        ({"sweep": "size=1M,2M"}, "victim.size or enemy.size"),
    ],
)
def test_bad_input(fake, options, words):
    with pytest.raises(InputError, match=words):
        cuptiprof.contend(**options)
    assert not fake.live


def test_dry_run_counts_both_plans(cli):
    def passes(*arguments):
        return json.loads(cli("contend", "--dry-run", "--chip", "GH100", "--format", "json", *arguments).out)["passes"]

    assert (passes(), passes("--metrics", "lts__t_sector_hit_rate.pct")) == (3, 5)


@pytest.mark.parametrize(
    ("sweep", "sizes"),
    [
        ("size=1k..4k", [1024, 2048, 4096]),
        ("size=1k..5k", [1024, 2048, 4096]),
        ("a.size=1k..3k+1k", [1024, 2048, 3072]),
        ("size=16,1k..2k", [16, 1024, 2048]),
        ({"size": [32, "1k"]}, [32, 1024]),
    ],
)
def test_sweep_values(sweep, sizes):
    assert [specs[0].size for _, specs in Workloads("a=stream:size=64,reps=2", sweep).points(None)] == sizes


def test_sweeps_form_a_product_and_fill_in_arithmetic(compiled):
    text = f"{compiled('ptx')}:poke<<<{{cdiv(n,b)}},{{b}}>>>(f32[{{n}}], {{n}})"
    points = Workloads(text, ["n=1000,2000", "b=128,256"]).points(None)
    assert [(point["n"], point["b"], spec.grid[0]) for point, [spec] in points] == [
        (1000, 128, 8), (1000, 256, 4), (2000, 128, 16), (2000, 256, 8),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "sweep", "words"),
    [
        ("stream", "n=1,2", "sets nothing"),
        ("stream:size={n}", None, "has no value"),
        ("stream", "size=4k..1k", "never reaches"),
        ("stream", "size", "NAME=VALUES"),
        ("stream", "reps=1..1M+1", "over the limit"),
        ("stream", ["size=16", "size=32"], "given twice"),
    ],
)
def test_bad_sweeps(text, sweep, words):
    with pytest.raises(InputError, match=words):
        Workloads(text, sweep).points(None)
