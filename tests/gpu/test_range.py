"""Known answers for the main job."""

import os
import sys

import numpy
import pytest
from pytest import approx
from support.tools import MIB, TESTS, cli_result, ncu, run_cli

import cuptiprof
from cuptiprof.cupti import activity
from cuptiprof.formulas import L1_LOADS, SM_READS, SM_WRITES

DRAM_READS, DRAM_WRITES = "dram__sectors_read.sum", "dram__sectors_write.sum"
TRACING = 1  # sector that CUPTI has each kernel write, for its end time
HIT_RATE = "lts__t_sector_hit_rate.pct"


def test_main_job_without_toolkit(tmp_path):
    done = run_cli("range", "--metrics", HIT_RATE, "-o", "r.json", cwd=tmp_path, env={"PATH": os.devnull})
    assert done.returncode == 0, done.stderr
    for words in (HIT_RATE, "2 passes", "cold cache", "victim", "enemy", "overlap", " .. "):
        assert words in done.stdout
    [together] = cuptiprof.load(tmp_path / "r.json").ranges
    assert len(together[HIT_RATE].samples) == 10
    assert 0 <= together[HIT_RATE].median <= 100
    assert together.grid("victim").overlap > 0.9


def test_cold_read():
    [cold] = cuptiprof.profile("stream:size=16MiB", metrics=[SM_READS, DRAM_READS, DRAM_WRITES, "l2.read_hit_pct"])
    assert cold[SM_READS].samples == approx([524_288] * 10, rel=0.001)
    assert cold[DRAM_READS].median == approx(524_288, rel=0.01)
    assert cold[DRAM_WRITES].median < 524_288 / 100
    assert cold["l2.read_hit_pct"].median < 1
    assert cold.grid("stream").facts["read_sectors"] == 524_288


def test_units_are_the_same_with_every_cupti():
    units = {
        HIT_RATE: "percent",
        DRAM_READS: "sector",
        "dram__bytes_read.sum.per_second": "byte/second",
        "dram__bytes_read.sum.pct_of_peak_sustained_elapsed": "percent",
        "lts__t_sectors.sum.per_cycle_elapsed": "sector/cycle",
    }
    [measured] = cuptiprof.profile("stream:size=16MiB", metrics=list(units), repeat=1)
    assert {name: measured[name].unit for name in units} == units


def test_warm_read():
    [warm] = cuptiprof.profile("stream:size=8MiB", metrics="l2.read_hit_pct", cache="warm")
    assert warm["l2.read_hit_pct"].median > 99


def test_two_workloads_add_up_and_overlap():
    work = ["a=stream:size=256MiB", "b=stream:size=512MiB"]
    with cuptiprof.Profiler(metrics=SM_READS) as prof:
        [together], [serial] = prof.profile(work), prof.profile(work, serial=True)
    for each in (together, serial):
        assert each[SM_READS].median == approx(768 * MIB / 32, rel=0.001)
    assert together.grid("a").overlap > 0.8
    assert serial.grid("a").overlap == serial.grid("b").overlap == 0
    assert serial.grid("b").duration_ns.median > 1.5 * serial.grid("a").duration_ns.median


def test_every_builtin_requests_what_it_says():
    work = [
        "stream:size=10000016,reps=3",
        "write:size=8M",
        "copy:size=8M,blocks=7,threads=96",
        "stride:size=64M",
        "stride:size=8M,stride=8",
        "chase:size=9000k,reps=2",
        "chase:size=4M,stride=32,blocks=3,threads=33",
        "increment:size=8M",
    ]
    for each in cuptiprof.profile(work, metrics=[SM_READS, SM_WRITES], each=True, repeat=3):
        facts = each.grids[0].facts
        assert each.grids[0].duration_ns.median, each.name
        assert each[SM_READS].median == approx(facts["read_sectors"], rel=0.001), each.name
        assert each[SM_WRITES].median == approx(facts["write_sectors"] + TRACING, rel=0.001), each.name


def test_kernels_keep_their_names_and_times_from_one_profile_to_the_next():
    for kind in ("stream", "chase", "copy", "stream", "write", "stride"):
        [grid] = cuptiprof.profile(f"{kind}:size=4M", metrics=SM_READS, repeat=1).ranges[0].grids
        assert (grid.kernels, grid.fingerprints[0][:2]) == ((kind,), "1:")
        assert grid.duration_ns.median, kind


def test_each_keeps_the_cache_between_workloads():
    work = ["first=stream:size=8M,buffer=x", "second=stream:buffer=x", "upload:buffer=x,reps=2"]
    first, second, upload = cuptiprof.profile(work, metrics="l2.read_hit_pct", each=True, repeat=3)
    assert first["l2.read_hit_pct"].median < 1
    assert second["l2.read_hit_pct"].median > 99
    assert upload.grids[0].kernels == ("memcpy",)
    assert upload["l2.read_hit_pct"].median is None


def test_no_stale_counts(host):
    with cuptiprof.Profiler(metrics=[SM_READS, "l2.read_hit_pct"], repeat=3) as prof:
        for size in (256 * MIB, 0, 512 * MIB):
            for _ in prof.replays():
                with prof.range("read"):
                    if size:
                        host.read(size)
    ranges = prof.result.select("read")
    assert [each[SM_READS].samples for each in ranges] == [(size / 32,) * 3 for size in (256 * MIB, 0, 512 * MIB)]
    assert [each.occurrence for each in ranges] == [0, 1, 2]


def test_many_ranges_of_one_name_stay_apart(host):
    sizes = [(1 + index) * 64 * 1024 for index in range(700)]  # several batches
    with cuptiprof.Profiler(metrics=[SM_READS, "l2.read_hit_pct"], repeat=1) as prof:
        for _ in prof.replays():
            for size in sizes:
                with prof.range("same"):
                    host.read(size)
    assert [each[SM_READS].median for each in prof.result] == [size / 32 for size in sizes]
    assert all(each["l2.read_hit_pct"].median < 1 and len(each.span_ns.values) == 2 for each in prof.result)


def found_in_l2_pct(each):
    """On some cards a few blocks change sides of L2 in the next launch, and find their data in the far half."""
    return each["l2.read_hit_pct"].median + 100 * each["l2.far_hit_sectors"].median / each[SM_READS].median


def test_parent_includes_children(host):
    with cuptiprof.Profiler(metrics=[SM_READS, "l2.read_hit_pct", "l2.far_hit_sectors"], repeat=2) as prof:
        for _ in prof.replays():
            with prof.range("step"):
                host.read(4 * MIB)
                with prof.range("inner"):
                    host.read(4 * MIB)
    step, inner = prof.result.ranges
    assert (step.path, inner.path) == (("step",), ("step", "inner"))
    assert (step[SM_READS].median, inner[SM_READS].median) == (8 * MIB / 32, 4 * MIB / 32)
    assert found_in_l2_pct(step) == approx(50, abs=1)
    assert found_in_l2_pct(inner) > 99


def test_setup_runs_before_the_cache_policy(host):
    with cuptiprof.Profiler(metrics="l2.read_hit_pct", setup=lambda: host.read(8 * MIB), repeat=3) as prof:
        [cold] = prof.profile(lambda: host.read(8 * MIB))
    assert cold["l2.read_hit_pct"].median < 1


def test_buffers_are_restored(compiled):
    work = [f"{compiled('ptx')}:expect<<<1024,256>>>(y:u32[256k]=7, 7)", "increment:buffer=y"]
    done = run_cli("range", *work, "--serial", "--metrics", HIT_RATE)
    assert done.returncode == 0, done.stderr
    unrestored = run_cli("range", *work, "--serial", "--metrics", HIT_RATE, "--no-restore")
    assert unrestored.returncode == 4


def test_own_ptx_and_cubin(compiled, device, tmp_path):
    numpy.save(tmp_path / "x.npy", numpy.ones(MIB, numpy.float32))
    cubin = compiled("cubin", f"-arch=sm_{device.architecture}")
    work = [
        f"{compiled('ptx')}:saxpy<<<4096,256>>>(f32[1M]=random, y:f32[1M]=arange, 2.0, 1048576)",
        f"{cubin}:saxpy<<<(4096,1),256>>>(@{tmp_path}/x.npy, y, 2, 1M)",
    ]
    for each in cuptiprof.profile(work, metrics=[SM_READS, SM_WRITES], each=True, repeat=2):
        assert (each[SM_READS].median, each[SM_WRITES].median) == approx((8 * MIB / 32, 4 * MIB / 32), rel=0.001)


def test_ncu_agrees(compiled):
    launch = f"{compiled('ptx')}:saxpy<<<65536,256>>>(f32[16M], f32[16M], 2.0, 16M)"
    metrics = [L1_LOADS, SM_READS, SM_WRITES, DRAM_READS]
    [ours] = cuptiprof.profile(launch, metrics=metrics)
    [theirs] = ncu(metrics, [sys.executable, TESTS / "kernels/launch.py", launch])
    assert [ours[name].median for name in metrics] == approx([theirs[name] for name in metrics], rel=0.01)


def test_instrumented_metric():
    metric = "smsp__sass_inst_executed_op_global_st.sum"
    [write] = cuptiprof.profile("write:size=8M,blocks=256,threads=512", metrics=[metric, SM_WRITES], repeat=2)
    assert write[metric].median == 8 * MIB / (32 * 16)


def test_fetch_granularity_is_set_and_put_back(host):
    before = host.gpu.limit("CU_LIMIT_MAX_L2_FETCH_GRANULARITY")
    [wide] = cuptiprof.profile("stride:size=256M", metrics=[SM_READS, DRAM_READS], fetch_granularity=128, repeat=3)
    assert wide[DRAM_READS].median == approx(4 * wide[SM_READS].median, rel=0.01)
    assert host.gpu.limit("CU_LIMIT_MAX_L2_FETCH_GRANULARITY") == before


def test_times_from_events_when_records_are_taken(monkeypatch):
    [traced] = cuptiprof.profile("stream:size=2G", metrics=SM_READS)
    monkeypatch.setattr(activity, "obstacle", lambda: "a test says so")
    result = cuptiprof.profile("stream:size=2G", metrics=SM_READS)
    assert "CUDA events" in result.settings["timing"]
    assert result.ranges[0].span_ns.median == approx(traced.span_ns.median, rel=0.15)


def test_profile_after_an_exception(host):
    with pytest.raises(ZeroDivisionError), cuptiprof.Profiler(metrics=HIT_RATE) as prof:
        for number, _ in enumerate(prof.replays()):
            with prof.range("breaks"):
                host.read(MIB)
                1 / (5 - number)
    [after] = cuptiprof.profile("stream:size=16MiB", metrics=SM_READS)
    assert after[SM_READS].median == 524_288


def test_fault_exits_4_with_the_drivers_error(compiled):
    done = run_cli("range", f"{compiled('ptx')}:poke<<<1,1>>>(f32[1], 1<<40)", "--metrics", HIT_RATE)
    assert done.returncode == 4
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in done.stderr
    assert "Traceback" not in done.stderr


def test_sweep_and_partitions():
    work = ["a=stream:sms=16", "b=stream:size=64M"]
    result = cli_result("range", *work, "--sweep", "a.size=8M..32M", "--metrics", SM_READS, "--repeat", "2")
    assert [each[SM_READS].median * 32 / MIB for each in result] == approx([72, 80, 96], rel=0.001)
    a, b = result.ranges[0].grids
    assert len(a.sm_ids) == a.facts["sms_granted"] == 16
    assert not set(a.sm_ids) & set(b.sm_ids)


def test_doctor_and_metrics(cli):
    done = cli("doctor")
    assert done.code == 0
    assert "524,288" in done.out
    assert "lts__t_sector_hit_rate" in cli("metrics", "hit_rate").out
    assert cli("metrics", "--chip", "TU102", "dram").code == 0
    assert cli("range", "--dry-run").code == 0


def test_no_visible_gpu():
    done = run_cli("range", env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 3
    assert "CUDA_VISIBLE_DEVICES" in done.stderr


def test_device_counts_among_the_visible_ones(device):
    visible = {"CUDA_VISIBLE_DEVICES": f"GPU-{device.uuid}"}
    result = cli_result("range", "stream", "--metrics", SM_READS, "--repeat", "1", "--device", "0", env=visible)
    assert result.environment["device"] == 0
    beyond = run_cli("range", "--device", "1", env=visible)
    assert (beyond.returncode, "CUDA_VISIBLE_DEVICES" in beyond.stderr) == (2, True)
