"""Each count and time in a result is the one that the hardware gave for that metric, range, pass and repeat."""

import itertools
import statistics

import pytest
import zstandard
from pytest import approx
from support.fake import counts
from support.tools import MIB, codes

import cuptiprof
from cuptiprof.cupti import activity
from cuptiprof.formulas import L2_SECTORS, SM_READ_HITS, SM_READS, SM_WRITES

HIT, DRAM = "l2.read_hit_pct", "dram__bytes_read.sum"
INSTRUCTIONS, WARPS = "sm__inst_executed.sum", "sm__warps_active.avg.pct_of_peak_sustained_active"
SECTORS = MIB // 32


def test_each_metric_has_its_own_value(fake):
    names = [SM_READS, SM_WRITES, HIT, "l2.read_miss_pct", INSTRUCTIONS, WARPS]
    [each] = cuptiprof.profile(["stream:size=3M,reps=4", "write:size=1M"], metrics=names, repeat=1)
    instructions = counts.weight(INSTRUCTIONS) * (13 * SECTORS + 2)
    expected = [12 * SECTORS, SECTORS, 75, 25, instructions, counts.weight(WARPS)]
    assert [each[name].median for name in names] == expected
    assert [each[name].unit for name in names] == ["sector", "sector", "percent", "percent", "instruction", "percent"]
    assert each.counts[SM_READ_HITS].median == 9 * SECTORS


def test_each_range_has_its_own_values(fake):
    work = [f"stream:size={size}M" for size in (1, 2, 3)]
    result = cuptiprof.profile(work, metrics=[SM_READS, HIT], each=True, repeat=2)
    assert [each[SM_READS].samples for each in result] == [(size * SECTORS,) * 2 for size in (1, 2, 3)]
    assert [each.grids[0].facts["read_sectors"] for each in result] == [size * SECTORS for size in (1, 2, 3)]


def test_each_sweep_point_has_its_own_values(fake):
    result = cuptiprof.profile("stream", sweep="size=8M,64M", metrics=[SM_READS, HIT], cache="warm", repeat=1)
    found = [(each.point["size"], each[SM_READS].median * 32, each[HIT].median) for each in result]
    assert found == [(8 * MIB, 8 * MIB, 100), (64 * MIB, 64 * MIB, 0)]


def test_counts_come_by_repeat_from_their_own_pass_and_times_by_pass(fake):
    data, sizes = fake.array(MIB), itertools.count(1024, 1024)
    result = cuptiprof.profile(lambda: data.read(size=next(sizes)), metrics=[HIT, DRAM], repeat=3)
    [each], seen = result, fake.ranges_of("read")
    assert [counted.pass_index for counted in seen] == [0, 0, 0, 1, 1, 1]
    assert set(result.settings["pass_of"].values()) == {1, 2}
    for counter in (SM_READS, DRAM, L2_SECTORS):
        own = [counted for counted in seen if counted.pass_index + 1 == result.settings["pass_of"][counter]]
        assert list(each[counter].samples) == [counted[counter] for counted in own], counter
    assert list(each.span_ns.samples) == [counted.launches[0].duration for counted in seen]
    assert each.grids[0].duration_ns == each.span_ns


def test_ranges_in_many_batches_keep_their_own_values(fake):
    data, sizes = fake.array(MIB), range(32, 32 * 600, 32)
    with cuptiprof.Profiler(metrics=[SM_READS, HIT], repeat=1, cache="keep") as prof:
        for _ in prof.replays():
            for size in sizes:
                with prof.range("same"):
                    data.read(size=size)
    assert [(each[SM_READS].median * 32, each[HIT].median) for each in prof.result] == [(size, 100) for size in sizes]


@pytest.mark.parametrize("replayed", [True, False])
def test_a_parent_holds_its_children_and_what_lies_between(fake, replayed):
    data = fake.array(8 * MIB)
    with cuptiprof.Profiler(metrics=SM_READS, repeat=2) as prof:
        for _ in prof.replays() if replayed else [None]:
            with prof.range("step"):
                data.read(size=MIB, name="before")
                with prof.range("inner"):
                    data.read(size=2 * MIB, name="inside")
                data.read(size=4 * MIB, name="after")
            with prof.range("next"):
                data.read(name="last")
    assert [each[SM_READS].median / SECTORS for each in prof.result] == [7, 2, 8]
    assert [each.grids[0].kernels for each in prof.result] == [("before", "inside", "after"), ("inside",), ("last",)]


def test_a_rate_over_pieces_is_worked_out_from_their_counts(fake):
    rate, data = "l1tex__t_sector_pipe_lsu_mem_global_op_ld_hit_rate.pct", fake.array(MIB)
    with cuptiprof.Profiler(metrics=rate) as prof, prof.range("step"), prof.range("inner"):
        data.read()
    hits, lookups = (f"l1tex__t_sectors_pipe_lsu_mem_global_op_ld{part}.sum" for part in ("_lookup_hit", ""))
    assert prof.result["step"][rate].median == approx(100 * counts.weight(hits) / counts.weight(lookups))


def test_a_replayed_launch_is_not_compressed_and_has_idle_grids_only_until_they_are_counted(fake, monkeypatch):
    monkeypatch.delattr(zstandard, "compress")
    fake.image_order = list  # so that the launch has another place where no idle grids come first
    metrics = [L2_SECTORS, DRAM, SM_READS, SM_READ_HITS, "sm__throughput.avg.pct_of_peak_sustained_elapsed"]
    with cuptiprof.Profiler(per_kernel=True, metrics=metrics, repeat=1) as prof, prof.range("step"):
        fake.array(MIB).read()
    [launch], pass_of = prof.result, prof.result.settings["pass_of"]
    idle = [each for each in fake.counted if each.launches[0].name == "cuptiprof_idle"]
    assert 1 + idle[-1].pass_index == max(pass_of[L2_SECTORS], pass_of[DRAM]) < prof.result.settings["passes"]
    assert set(prof.result.environment["noise_floor"]) == {L2_SECTORS, DRAM}
    assert [launch[name].median is None for name in metrics] == [False] * len(metrics)
    assert launch[SM_READS].median == SECTORS


def test_the_noise_floor_is_the_idle_grids_and_stays_out_of_the_ranges(fake):
    result = cuptiprof.profile("stream:size=1M", metrics=L2_SECTORS, repeat=2)
    idle = [counted[L2_SECTORS] for counted in fake.ranges_of()]
    assert result.environment["noise_floor"][L2_SECTORS] == statistics.median(idle)
    assert list(result.ranges[0][L2_SECTORS].samples) == [counted[L2_SECTORS] for counted in fake.ranges_of("stream")]


def test_concurrent_grids_have_their_own_times(fake):
    [each] = cuptiprof.profile(["short=stream:size=4M", "long=copy:size=16M"], metrics=SM_READS, repeat=2)
    for repeat, counted in enumerate(fake.ranges_of("stream", "copy")):
        short, long = counted.launches
        assert short.start == long.start  # held until both were queued
        assert [grid.duration_ns.samples[repeat] for grid in each.grids] == [short.duration, long.duration]
        assert [grid.end_ns[repeat] for grid in each.grids] == [short.duration, long.duration]
        assert each.span_ns.samples[repeat] == long.duration
    shares = [counted.launches[0].duration / counted.launches[1].duration for counted in fake.counted[-2:]]
    assert [grid.overlap for grid in each.grids] == [1, min(shares)]


def test_busy_time_leaves_out_the_gaps_that_the_span_has(fake):
    [each] = cuptiprof.profile(lambda: (fake.launch("a"), fake.launch("b")), metrics=SM_READS, repeat=1)
    assert (each.grids[0].duration_ns.median, each.span_ns.median) == (1000, 1500)


def test_times_from_events_cover_each_grids_own_launches(fake, monkeypatch):
    monkeypatch.setattr(activity, "obstacle", lambda: "a test says so")
    [each] = cuptiprof.profile(["stream:size=4M", "copy:size=16M"], metrics=SM_READS, repeat=1)
    [counted] = fake.ranges_of("stream", "copy")
    assert [grid.duration_ns.median for grid in each.grids] == [launch.duration for launch in counted.launches]


def test_passes_that_launch_different_kernels_are_told_apart(fake):
    names = iter(["warm-up", "a", "a", "b", "b"])
    result = cuptiprof.profile(lambda: fake.launch(next(names)), metrics=HIT, repeat=2)
    first, second = result.ranges[0].grids[0].fingerprints
    assert (first[:2], second[:2], first == second) == ("2:", "2:", False)
    assert "passes-disagree" in codes(result)


def test_each_kernel_by_itself_has_its_own_values(fake):
    data = fake.array(4 * MIB)

    def work():
        for size in (1, 2, 3, 4):
            data.read(size=size * MIB)

    result = cuptiprof.profile(work, metrics=[SM_READS, HIT], per_kernel=True, launch_skip=1, launch_count=2, repeat=2)
    assert [(each[SM_READS].median / SECTORS, each[HIT].median) for each in result] == [(2, 0), (3, 0)]


def test_a_timelines_samples_lie_where_their_kernels_ran(fake):
    result = cuptiprof.timeline(["stream:size=1M", "write:size=2M"], stagger="300us")
    series = result.timeline
    assert [(each.grid, each.start_ns // 100_000) for each in series.launches] == [("stream", 0), ("write", 3)]
    for metric, launch, size in zip(("dram.read_bytes", "dram.write_bytes"), series.launches, (1, 2), strict=True):
        samples = zip(series.start_ns, series.end_ns, series.metrics[metric].samples, strict=True)
        [(start, end, value)] = (sample for sample in samples if sample[2])
        assert start <= launch.start_ns < end
        assert value == result.ranges[0][metric].median == size * MIB


def test_memory_allocated_during_a_replay_is_reported(fake):
    result = cuptiprof.profile(lambda: fake.array(2 * MIB), metrics=SM_READS, repeat=2, restore=True)
    assert result.ranges[0].evidence["allocated_bytes"] == 2 * MIB


def test_each_workload_of_a_timeline_starts_a_stagger_after_the_last(fake):
    launches = cuptiprof.timeline(["stream:size=1M"] * 3, stagger="1ms").timeline.launches
    assert [each.start_ns for each in launches] == approx([0, 1e6, 2e6], abs=5000)
