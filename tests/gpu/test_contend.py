"""Known answers for `contend`."""

import itertools
from types import SimpleNamespace

import pytest
from pytest import approx
from support.tools import GIB, MIB, codes, run_cli

import cuptiprof
from cuptiprof.formulas import SM_READ_HITS, SM_READS

HIT, DRAM = "l2.read_hit_pct", "dram.read_bytes"
ONCE = 8 * GIB  # an enemy that reads each byte once, so that all other DRAM reads are the victim's


def own(result, metric=HIT, name="together"):
    return result[name].grid("victim")[metric].median


def slowdown(result):
    return result["together"].grid("victim").duration_ns.median / result["victim"].span_ns.median


def test_defaults(tmp_path):
    done = run_cli("contend", "-o", tmp_path / "r.json")
    assert done.returncode == 0, done.stderr
    assert done.stdout.index("L2 miss rate") < done.stdout.index("Totals") < done.stdout.index("Evidence")
    result = cuptiprof.load(tmp_path / "r.json")
    victim, enemy = result["together"].grids
    assert own(result, name="victim") > 95
    assert own(result) < 50
    assert slowdown(result) > 1.5
    assert victim.overlap >= 0.99
    assert victim.sm_ids and enemy.sm_ids and not set(victim.sm_ids) & set(enemy.sm_ids)
    assert victim.attribution == "tag"
    assert codes(result, "warning") <= {"gpu-shared"}  # the test's own process


def test_ten_runs_agree():
    rates = [own(cuptiprof.contend(repeat=5)) for _ in range(10)]
    print("contended hit rates", rates)
    assert max(rates) - min(rates) < 2


def against_the_independent_answer(victim, repeat=5, **options):
    result = cuptiprof.contend(victim, f"stream:size={ONCE}", enemy_once=True, repeat=repeat, **options)
    together = result["together"]
    assert together.grid("victim").overlap > 0.99
    assert together.evidence["attribution"] == options.get("attribution", "tag"), together.evidence
    independent = together[DRAM].median - result["enemy"][DRAM].median
    print(victim, "hit", own(result), "DRAM", own(result, DRAM), "independent", independent, together.evidence)
    return result, independent


@pytest.mark.parametrize(
    ("victim", "least", "most"),
    [
        ("chase:size=0.125L2,blocks=8,threads=32,reps=4", 0, 10),
        ("stream:size=0.05L2,reps=3", 10, 90),
        ("stream:size=0.05L2,reps=100", 90, 100),
        ("copy:size=0.25L2,reps=8", 0, 100),
    ],
    ids=["fully", "partly", "hardly", "writes"],
)
def test_dram_reads_match_the_independent_answer(victim, least, most):
    # The two answers come from different replays, and a victim that is hardly disturbed reads up to 20% more in some.
    result, independent = against_the_independent_answer(victim, repeat=51, gap="200us")
    assert least <= own(result) <= most
    assert own(result, DRAM) == approx(independent, rel=0.05)


def test_streaming_victim(compiled):
    result, independent = against_the_independent_answer(
        f"{compiled('ptx')}:scan_streaming<<<32,256>>>(f32[4M], f32[1], 1M)"
    )
    assert own(result, DRAM) == approx(independent, rel=0.05)


@pytest.mark.parametrize("victim", ["chase:size=0.125L2,blocks=8,threads=32", "stream:size=0.05L2,reps=10"])
def test_tag_and_difference_agree(victim):
    tag, difference = (
        against_the_independent_answer(victim, attribution=each, gap="200us")[0] for each in ("tag", "difference")
    )
    assert own(tag) == approx(own(difference), abs=4)


def test_absent_or_short_enemy_gives_no_overlap():
    absent = cuptiprof.contend(enemy=cuptiprof.Launch(lambda stream: None), repeat=2)
    short = cuptiprof.contend(enemy="stream:size=1M", enemy_once=True, repeat=2)
    assert "no-overlap" in codes(absent)
    assert "no-overlap" in codes(short)


def test_enemy_that_fills_every_sm(compiled):
    with pytest.raises(cuptiprof.InputError, match="leave the victim room"):
        cuptiprof.contend(enemy="stream:size=1G,blocks=100000", share_sms=True)
    flood = f"{compiled('ptx')}:saxpy<<<262144,1024>>>(f32[256M], f32[256M], 1, 256M)"
    assert cuptiprof.contend(enemy=flood, share_sms=True, repeat=2)["together"].grid("victim").overlap > 0.9


def test_victim_that_synchronizes(host):
    from cuptiprof.gpu.driver import call_raw

    def victim(stream):
        host.read(MIB, stream)
        call_raw("cuCtxSynchronize")  # without the GIL, as frameworks wait

    with pytest.raises(cuptiprof.WorkloadError, match="synchronizes"):
        cuptiprof.contend(cuptiprof.Launch(victim))
    assert own(cuptiprof.contend(cuptiprof.Launch(victim), after=True, repeat=2), name="after") < 5


def test_late_victim_sends_the_enemy_into_overtime_and_then_to_its_cap(host):
    def victim_of(seconds):
        """Its time is a function of its calls since the warm-up."""
        calls = itertools.count()

        def victim(stream):
            host.kernels.pause(seconds(max(next(calls) - 8, 0)))(stream)
            host.read(MIB, stream)

        return cuptiprof.Launch(victim)

    rate, ever_slower = "lts__t_sector_hit_rate.pct", victim_of(lambda calls: 5e-6 * calls**2)
    late = cuptiprof.contend(ever_slower, attribution="tag", metrics=rate, repeat=1, cache="cold")["together"]
    assert late.grid("victim").overlap > 0.99
    assert late[rate].median is None
    assert "between passes" in late[rate].reason
    with pytest.raises(cuptiprof.WorkloadError, match="time cap"):
        cuptiprof.contend(victim_of(lambda calls: 0.3 * bool(calls)), timeout=0.4)


def test_small_enemy_changes_nothing():
    result = cuptiprof.contend(enemy="chase:size=0.1L2")
    print(result)
    assert own(result) == approx(own(result, name="victim"), abs=2)


@pytest.mark.parametrize("repeat", [3, 4])
def test_far_hits_cancel_their_misses_in_every_repeat(repeat):
    victim = cuptiprof.contend(enemy="chase:size=0.1L2", repeat=repeat)["together"].grid("victim")
    assert victim[DRAM].samples == approx([0] * repeat, abs=0.01 * 32 * victim["l2.read_sectors"].median)


def test_plain_cuda_kernels_need_no_change(compiled):
    victim = f"{compiled('ptx')}:scan<<<8,128>>>(f32[2M], f32[1], 512k, 8)"
    result = cuptiprof.contend(victim, f"{compiled('ptx')}:scan<<<400,512>>>(f32[256M], f32[1], 64M, 1)", repeat=3)
    print(result)
    assert result["together"].grid("victim").attribution == "tag"
    assert result["together"].grid("victim").overlap > 0.95
    assert own(result, name="victim") > 90 > 50 > own(result)


def test_window_tags_a_cubin(compiled, device):
    cubin = compiled("cubin", f"-arch=sm_{device.architecture}")
    # Over many laps its blocks drift apart and hit by chance. A window changes those hits, and is then refused.
    result = cuptiprof.contend(enemy=f"{cubin}:scan<<<400,512>>>(f32[30M], f32[1], 7680k, 2)", repeat=3)
    print(result)
    assert result["together"].grid("victim").attribution == "window"
    assert own(result) < 50


def test_users_window_is_left_alone(host):
    def enemy(stream):
        stream.set_window(host.buffer.address, MIB)
        host.read(512 * MIB, stream, blocks=200)

    array = {"typestr": "|u1", "shape": (64 * MIB,), "data": (host.buffer.address, False)}
    data = SimpleNamespace(__cuda_array_interface__=array)
    result = cuptiprof.contend(enemy=cuptiprof.Launch(enemy, data=data), repeat=2)
    assert "window of its own" in result["together"].evidence["rejected"]["window"]


def test_stray_stream_shows_the_fix(host):
    with pytest.raises(cuptiprof.InputError, match="ExternalStream"):
        cuptiprof.contend(cuptiprof.Launch(lambda stream: host.read(MIB)))


def test_copy_against_copy_is_split_at_every_size():
    copy = "copy:size={n},blocks=66,threads=1024"
    result = cuptiprof.contend(f"{copy},reps=8,sms=64", copy, sweep="n=8M..40M+8M", repeat=3)
    print(result)
    points = result.select("together")
    rates = [each.grid("victim")[HIT].median for each in points]
    assert all(each.evidence["attribution"] for each in points)
    assert rates[0] > 50 > rates[-1]
    for each in points:
        victim = each.grid("victim")
        assert victim["l2.read_sectors"].median == approx(victim.facts["read_sectors"], rel=0.01)


@pytest.mark.parametrize("method", ["victim-tag", "victim-window"])
def test_a_tag_on_the_victim_counts_the_hits_that_only_it_can_have(method):
    victim = "stream:size=0.05L2,reps=3"
    result, _ = against_the_independent_answer(victim, attribution=method, gap="200us")
    reads = result["victim"].grids[0].facts["read_sectors"]
    assert own(result, "l2.read_sectors") == approx(reads, rel=0.001)
    assert own(result) == approx(100 * result["together"][SM_READ_HITS].median / reads, abs=2)
    assert own(result, DRAM) is None


def test_bounds_hold_the_figure_that_a_tag_gives():
    pair = ("stream:size=0.05L2,reps=3", "chase:size=0.1L2")
    low, high = cuptiprof.contend(*pair, attribution="difference", repeat=3)["together"].evidence["bounds"][HIT]
    assert 0 < low <= own(cuptiprof.contend(*pair, repeat=3)) + 0.5
    assert high == 100


def test_gap_comes_between_the_warm_up_and_the_victim():
    victim = "stream:size=0.1L2,sms=16"
    result = cuptiprof.contend(victim, enemy_sms=64, gap="5ms", metrics="lts__t_sector_hit_rate.pct", repeat=3)
    grid, enemy = result["together"].grids
    assert all(5e6 < start < 6e6 for start in grid.start_ns)
    assert (len(grid.sm_ids), len(enemy.sm_ids)) == (16, 64)
    assert own(result) < 5
    assert 0 <= result["together"]["lts__t_sector_hit_rate.pct"].median < 50
    assert result["together"][SM_READS].median > 100 * own(result, "l2.read_sectors")


def test_persisting_lines_protect_the_victim(host):
    before = host.gpu.limit("CU_LIMIT_PERSISTING_L2_CACHE_SIZE")
    result = cuptiprof.contend(persist="0.4L2", repeat=3)
    print(result)
    # Only the copy in a line's home half persists, so half the reads are far hits. None goes to DRAM.
    independent = result["together"][DRAM].median - result["enemy"][DRAM].median
    assert max(abs(own(result, DRAM)), abs(independent)) < 0.01 * 64 * own(result, "l2.read_sectors")
    assert slowdown(result) < 2
    assert host.gpu.limit("CU_LIMIT_PERSISTING_L2_CACHE_SIZE") == before
    [cold] = cuptiprof.profile("stream:size=8M", metrics=HIT, repeat=2)
    assert cold[HIT].median < 1


def test_data_of_the_largest_window_that_the_driver_states_is_tagged_whole():
    together = cuptiprof.contend("stream:size=128M", "spin", attribution="victim-window", repeat=2)["together"]
    assert together.evidence["coverage_pct"] == approx(100, abs=0.1)
