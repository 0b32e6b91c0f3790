"""Times are what a stopwatch gives, rates are over the kernels' own time, and claims about SMs are true."""

from dataclasses import replace

import pytest
from pytest import approx
from support.fake import counts
from support.tools import MIB, codes, recorded

import cuptiprof
from cuptiprof import Launch
from cuptiprof.cupti import activity
from cuptiprof.formulas import L2_SECTORS, RANGE_TIME, SM_READS, time_exponent
from cuptiprof.result import Samples

RATE, CYCLES = "dram__sectors_read.sum.per_second", "sm__cycles_elapsed.avg"
ACTIVE = "sm__warps_active.avg.pct_of_peak_sustained_active"
INSTRUCTIONS, SASS = "sm__inst_executed.sum", "smsp__sass_inst_executed_op_global_ld.sum"


def test_the_headline_includes_the_victims_wait_for_sms(fake):
    small, large = fake.array(MIB), fake.array(40 * MIB)
    enemy = Launch(lambda stream: large.read(stream, name="hog", laps=50, fills_sms=True))
    result = cuptiprof.contend(Launch(small.read), enemy, share_sms=True, attribution="difference", repeat=2)
    alone, together = (result[name].grid("victim") for name in ("victim", "together"))
    pause, victim, _, hog = [each for each in fake.counted[-1].launches if each.name != "cuptiprof_mark"][:4]
    assert victim.start == hog.end
    assert together.latency_ns.samples[-1] == victim.end - pause.end
    assert together.waiting_ns.samples[-1] == hog.end - pause.end
    assert alone.latency_ns == alone.duration_ns
    slowdown = together.latency_ns.median / alone.latency_ns.median
    assert slowdown > 100 > together.duration_ns.median / alone.duration_ns.median
    assert f"{slowdown:.2f}x the time" in str(result)
    assert [line.split()[0] for line in str(result).splitlines() if line.startswith(("time", "  wait", "  busy"))] == [
        "time", "waiting", "busy",
    ]  # fmt: skip


def test_the_victim_alone_is_timed_without_the_hosts_gaps_too(fake):
    data = fake.array(MIB)

    def victim(stream):
        data.read(stream)
        fake.machine.now += 1_000_000
        data.read(stream)

    alone = cuptiprof.contend(Launch(victim), repeat=2)["victim"].grid("victim")
    assert alone.latency_ns == alone.duration_ns


def test_a_wait_for_sms_in_a_range_is_measured_or_left_unknown(fake):
    data = fake.array(8 * MIB)
    hog = Launch(lambda stream: data.read(stream, laps=50, fills_sms=True), name="hog")
    result = cuptiprof.profile([hog, Launch(data.read, name="late"), data.read], metrics=SM_READS, repeat=1)
    first, late, plain = result.ranges[0].grids
    assert first.latency_ns == first.duration_ns
    assert late.waiting_ns.median == approx(first.duration_ns.median, abs=3000)
    assert (plain.latency_ns.median, plain.duration_ns.median > 0) == (None, True)


def test_grids_that_are_released_together_count_from_then(fake):
    launch = fake.launch
    fake.launch = lambda name, *rest, **work: launch(name, *rest, **work, fills_sms=name == "copy")
    [each] = cuptiprof.profile(["copy:size=8M", "stream:size=1M"], metrics=SM_READS, repeat=1)
    assert each.grid("stream").waiting_ns.median == each.grid("copy").duration_ns.median


def test_time_is_the_same_figure_in_tables_comparisons_and_limits(fake, cli, tmp_path):
    data = fake.array(MIB)

    def step():
        data.read()
        fake.machine.now += 1_000_000
        data.read()

    result = cuptiprof.profile([step] * 4, metrics=SM_READS, each=True, repeat=3)
    result.save(path := tmp_path / "r.json")
    assert result.ranges[0].time_ns.median == approx(1e6, rel=0.01)
    shown = f"{result.ranges[0].time_ns.median / 1e6:.4g} ms"
    assert f"step    {shown}" in cli("report", path).out
    assert f"step  {shown}" in cli("report", path, "--full").out
    assert ["time", *shown.split()] in [line.split()[:3] for line in cli("compare", path, path).out.splitlines()]


@pytest.mark.parametrize(
    ("name", "exponent"),
    [
        ("dram__bytes.sum", 0),
        ("dram__bytes.sum.per_second", -1),
        ("dram__bytes.avg.per_cycle_elapsed", -1),
        ("dram__bytes.avg.per_cycle_active", 0),
        ("dram__throughput.avg.pct_of_peak_sustained_elapsed", -1),
        ("dram__throughput.avg.pct_of_peak_sustained_active", 0),
        ("dram__bytes.sum.peak_sustained", 0),
        ("dram__bytes.sum.peak_sustained_elapsed", 1),
        ("dram__bytes.sum.peak_sustained_elapsed.per_second", 0),
        ("dram__bytes.sum.peak_sustained_active", 0),
        ("dram__bytes.sum.peak_sustained_active.per_second", -1),
        ("sm__cycles_active.avg", 0),
        ("sm__cycles_active.avg.pct_of_peak_sustained_elapsed", -1),
        ("sm__cycles_elapsed.max", 1),
        ("sm__cycles_elapsed.avg.per_second", 0),
        ("gpu__time_duration.sum", 1),
        ("lts__t_sector_hit_rate.pct", 0),
    ],
)
def test_how_each_kind_of_metric_depends_on_the_ranges_duration(name, exponent):
    assert time_exponent(name) == exponent


def test_rates_and_durations_are_over_the_kernels_own_time(fake):
    names = [RATE, CYCLES, f"{CYCLES}.per_second", ACTIVE, RANGE_TIME]
    [each] = result = cuptiprof.profile("stream:size=16M", metrics=names, repeat=3)
    times = each.span_ns.samples
    assert each[RANGE_TIME].samples == approx(times)
    assert each[RATE].samples == approx([16 * MIB / 32 / time * 1e9 for time in times])
    assert each[CYCLES].samples == approx([counts.CYCLES_A_NS * time for time in times])
    assert (each[f"{CYCLES}.per_second"].median, each[ACTIVE].median) == (2e9, counts.weight(ACTIVE))
    assert f"over the {each.span_ns.median / 1e3:.4g} us in which kernels ran" in " ".join(str(result).split())


def test_a_rate_with_no_kernel_behind_it_has_no_value(fake):
    [each] = cuptiprof.profile(lambda: None, metrics=[RATE, SM_READS], repeat=1)
    assert (each[RATE].median, each[SM_READS].median) == (None, 0)
    assert "none was recorded" in each[RATE].reason


@pytest.mark.parametrize("metric", [INSTRUCTIONS, SASS])
def test_instructions_are_counted_untraced_and_times_are_taken_uncounted(fake, metric):
    steps = []
    result = cuptiprof.profile("stream:size=16M", metrics=metric, repeat=2, progress=lambda *step: steps.append(step))
    [each], timed = result, [launch for launch in fake.launches if launch.name == "stream"][1:3]
    assert each[metric].median == counts.weight(metric) * (16 * MIB / 32 + 1)
    assert list(each.span_ns.samples) == [launch.duration for launch in timed]
    assert [(launch.patched, launch.hits) for launch in timed] == [(False, 0)] * 2
    assert (each.grids[0].kernels, codes(result), steps[-1][0]) == (("stream",), set(), steps[-1][1])


@pytest.mark.parametrize(("metric", "expected"), [(INSTRUCTIONS, set()), (SASS, {"slowed-by-metric"})])
def test_work_that_runs_once_keeps_its_instruction_counts_exact(fake, metric, expected):
    data = fake.array(MIB)
    with cuptiprof.Profiler(metrics=metric) as prof, prof.range("once"):
        data.read()
    assert prof.result["once"][metric].median == counts.weight(metric) * (MIB / 32 + 1)
    assert codes(prof.result) == expected


def ready_made_graph(fake, data):
    fake.cuStreamBeginCapture(1, None)
    data.read(1)
    graph = fake.cuGraphInstantiate(fake.cuStreamEndCapture(1), 0)
    return Launch(lambda stream: fake.launch_graph(graph, int(stream)))


def test_a_ready_made_graph_is_said_to_have_had_every_sm(fake):
    result = cuptiprof.contend(ready_made_graph(fake, fake.array(MIB)), repeat=2)
    for name in ("victim", "together"):
        victim = result[name].grid("victim")
        assert (len(victim.sm_ids), victim.facts["sms_granted"], codes(result[name], "warning")) == (
            132, 132, {"left-partition"},
        )  # fmt: skip
    assert "share 100 SMs" in " ".join(str(result).split())


def test_work_on_another_stream_loses_its_partition_in_a_range_too(fake):
    data = fake.array(MIB)
    [each] = cuptiprof.profile(["stream:sms=16", Launch(lambda stream: data.read(0))], metrics=SM_READS, repeat=1)
    assert ([len(grid.sm_ids) for grid in each.grids], each.evidence["escaped"]) == ([16, 132], ["work"])


def test_without_records_python_code_claims_no_sms(fake, monkeypatch):
    monkeypatch.setattr(activity, "obstacle", lambda: "a test says so")
    victim, enemy = cuptiprof.contend(ready_made_graph(fake, fake.array(MIB)), repeat=2)["together"].grids
    assert (victim.sm_ids, "sms_granted" in victim.facts, len(enemy.sm_ids)) == (None, False, 100)


def test_a_launch_is_captured_on_its_partition(fake):
    data, calls = fake.array(MIB), []
    result = cuptiprof.contend(Launch(lambda stream: calls.append(data.read(stream)), graph=True), repeat=2)
    victims = [each.launches[0] for each in (fake.pairs[-1], fake.counted[-1])]
    assert (len(calls), [(each.in_graph, each.sms) for each in victims]) == (4, [(True, 32), (True, 132)])
    assert (len(result["together"].grid("victim").sm_ids), "left-partition" in codes(result)) == (32, False)


def test_an_empty_capture_shows_the_fix(fake):
    with pytest.raises(cuptiprof.InputError, match=r"graph is empty(.|\n)*ExternalStream"):
        cuptiprof.profile(Launch(lambda stream: fake.launch("stray"), graph=True))


@pytest.mark.parametrize("replayed", [True, False])
def test_work_in_another_context_is_named(fake, replayed):
    data = fake.array(MIB)
    with cuptiprof.Profiler(metrics=SM_READS) as prof:
        for _ in prof.replays() if replayed else [None]:
            with prof.range("both"):
                data.read(name="here")
                data.read(name="there", context=99)
    [finding] = prof.result.findings
    assert (finding.code, finding.data) == ("other-context", {"kernels": ["there"]})


def test_contend_has_its_default_partitions_after_another_measurement(fake):
    cuptiprof.profile("stream", metrics=SM_READS)
    fake.failing["cuGreenCtxCreate"] = 801
    assert cuptiprof.contend(repeat=1).settings["placement"] == "partitions"


def test_the_command_line_makes_no_partition_that_it_will_not_use(fake, cli):
    assert (cli("range", "--set", "dram").code, "cuGreenCtxCreate" in fake.calls) == (0, False)


def test_on_shared_sms_the_enemy_leaves_the_shared_memory_that_the_victim_takes(fake):
    cuptiprof.contend(share_sms=True, repeat=1)
    assert fake.carveouts["chase_enemy"] == 100 * 64 // 228
    cuptiprof.contend(repeat=1)
    assert fake.carveouts["chase_enemy"] == -1


def test_contend_keeps_its_noise_floor_beside_other_metrics(fake):
    result = cuptiprof.contend(metrics=INSTRUCTIONS, repeat=1)
    assert {L2_SECTORS, "dram__bytes_read.sum"} == set(result.environment["noise_floor"])


def test_a_victims_reads_of_host_memory_are_not_dram_reads(fake):
    data = fake.array(4 * MIB)
    victim = Launch(lambda stream: data.read(stream, laps=10, host_sectors=100_000))
    own = cuptiprof.contend(victim, "copy:size=64M", repeat=2)["together"].grid("victim")
    assert (own.attribution, own["dram.read_bytes"].median) == ("tag", 40 * MIB)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "held"), (35, "undecided")])
def test_a_wait_that_an_old_result_could_not_show_leaves_a_limit_undecided(cli, tmp_path, factor, verdict):
    def with_latency(grid):
        return replace(grid, latency_ns=Samples(tuple(factor * each for each in grid.duration_ns.samples)))

    (old := recorded("format-1/contend")).save(tmp_path / "old.json")
    ranges = (replace(each, grids=tuple(map(with_latency, each.grids))) for each in old.ranges)
    replace(old, ranges=tuple(ranges)).save(tmp_path / "new.json")
    done = cli("compare", tmp_path / "old.json", tmp_path / "new.json", "--fail-if", "together:victim:time>+10%")
    assert f"time>+10%: {verdict}" in done.out
