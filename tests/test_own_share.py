"""`contend`'s figures, where the right ones are known: an enemy larger than L2 evicts all of the victim's data."""

import itertools

import pytest
from support.tools import MIB, codes

import cuptiprof
from cuptiprof import Launch
from cuptiprof.analysis.attribution import TWINS
from cuptiprof.formulas import SM_READS

HIT, READS, DRAM = "l2.read_hit_pct", "l2.read_sectors", "dram.read_bytes"
VICTIM, VICTIM_BYTES = "stream:size=4M,reps=50", 200 * MIB
LARGE, SMALL = "copy:size=64M", "copy:size=1M"


def own(each, side="victim"):
    grid = each.grid(side)
    return grid[READS].median * 32, grid[HIT].median, grid[DRAM].median


@pytest.mark.parametrize("method", ["tag", "window", "difference"])
def test_each_method_finds_the_victims_own_share(fake, method):
    result = cuptiprof.contend(VICTIM, LARGE, attribution=method, repeat=2)
    assert own(result["victim"])[:2] == (VICTIM_BYTES, 100)
    assert own(result["together"]) == pytest.approx((VICTIM_BYTES, 0, VICTIM_BYTES), abs=100)
    assert result["together"].grid("victim").attribution == method
    assert result["together"][READS].median == result["victim"][READS].median + result["enemy"][READS].median
    assert codes(result, "warning") == set()


def test_a_small_enemy_leaves_the_victim_its_hits_and_has_its_own(fake):
    together = cuptiprof.contend(VICTIM, SMALL, repeat=2)["together"]
    laps = together.evidence["enemy_work"]["amount"]
    assert own(together) == (VICTIM_BYTES, 100, 0)
    assert own(together, "enemy")[:2] == (laps * MIB, 100 * (laps - 1) / laps)


def test_far_hits_are_misses_that_cost_no_dram_read(fake):
    fake.far_share = 0.25
    together = cuptiprof.contend(VICTIM, SMALL, repeat=2)["together"]
    assert own(together) == (VICTIM_BYTES, 75, 0)
    assert together.grid("victim")["l2.far_hit_sectors"].median * 32 == VICTIM_BYTES / 4


def test_the_result_is_the_tagged_run_and_the_control_is_untagged(fake):
    together = cuptiprof.contend(VICTIM, LARGE, repeat=2)["together"]
    pairs = [counted.launches for counted in fake.ranges_of("stream", "copy_enemy")]
    assert [(victim.tagged, enemy.tagged) for victim, enemy in pairs] == [(False, False), (False, True)] * 6
    assert list(together.grid("victim").duration_ns.samples) == [victim.duration for victim, _ in pairs[1::2]]
    assert together.evidence["uncertainty"]["time_ns"] == pairs[1][0].duration - pairs[0][0].duration


def test_a_tag_that_changes_the_victims_time_gives_its_counts_and_the_controls_times(fake):
    plain = fake.machine._slowness_beside
    fake.machine._slowness_beside = lambda others: plain(others) * (1 + 0.2 * any(each.tagged for each in others))
    together = cuptiprof.contend(VICTIM, LARGE, repeat=2)["together"]
    controls = fake.ranges_of("stream", "copy_enemy")[::2]
    assert together.grid("victim").attribution == "tag"
    assert list(together.grid("victim").duration_ns.samples) == [each.launches[0].duration for each in controls]
    assert together[TWINS[SM_READS]].median == together.grid("enemy")[READS].median > 0


def test_a_users_kernel_is_tagged_by_rewriting(fake, compiled):
    enemy = f"{compiled('ptx')}:scan<<<400,512>>>(f32[64M], f32[1], 16M, 1)"
    together = cuptiprof.contend(VICTIM, enemy, repeat=2)["together"]
    assert (together.grid("victim").attribution, own(together)) == ("tag", (VICTIM_BYTES, 0, VICTIM_BYTES))


def test_a_window_that_misses_part_of_the_enemys_data_is_refused(fake):
    listed, unlisted = fake.array(64 * MIB), fake.array(64 * MIB)
    enemy = Launch(lambda stream: (listed.read(stream), unlisted.read(stream)), data=listed)
    together = cuptiprof.contend(VICTIM, enemy, repeat=2)["together"]
    assert list(together.evidence["rejected"]) == ["tag", "window"]
    assert (together.grid("victim").attribution, own(together)[1]) == ("difference", 0)
    assert [launch.window.num_bytes for launch in fake.pairs[-2].launches if launch.window] == [0] * (
        2 * together.evidence["enemy_work"]["amount"]
    )


def test_shared_data_is_never_split_by_difference(fake):
    result = cuptiprof.contend("stream:size=64M,buffer=x", "stream:buffer=x", attribution="difference", repeat=2)
    assert result["together"].grid("victim")[HIT].median is None
    assert "share data" in result["together"].evidence["rejected"]["difference"]


@pytest.mark.parametrize("resident", [True, False])
def test_the_enemy_starts_first_and_outlasts_the_victim_with_fixed_work(fake, resident):
    data = fake.array(64 * MIB)
    result = cuptiprof.contend("stream:size=4M,reps=200", LARGE if resident else Launch(data.read, data=data), repeat=2)
    victim, enemy = result["together"].grids
    assert (victim.overlap, set(enemy.start_ns)) == (1, {0})
    assert "steady" not in result["together"].evidence
    assert result["enemy"][READS].median * 32 == result["together"].evidence["enemy_work"]["amount"] * 64 * MIB


def test_each_side_runs_on_the_sms_that_its_grid_names(fake):
    victim, enemy = cuptiprof.contend(VICTIM, LARGE, victim_sms=16, repeat=2)["together"].grids
    assert (victim.sm_ids, enemy.sm_ids) == (tuple(range(16)), tuple(range(16, 132)))
    assert [launch.sms for launch in fake.pairs[-1].launches] == [16, 116]


def test_on_shared_sms_the_victim_has_no_priority_and_its_pause_starts_before_the_enemy(fake):
    data = fake.array(1 << 20)
    hog = cuptiprof.Launch(lambda stream: data.read(stream, name="hog", laps=500))
    cuptiprof.contend(VICTIM, hog, share_sms=True, repeat=2)
    launches = [launch for launch in fake.counted[-1].launches if launch.name != "cuptiprof_mark"]
    pause, victim, _, enemy = launches[:4]
    assert {fake.priorities[launch.stream] for launch in launches} == {0}
    assert (pause.name, enemy.name, victim.start) == ("cuptiprof_pause", "hog", pause.end)
    assert pause.start + 10_000 < enemy.start < victim.start - 10_000


def test_the_gap_holds_the_victim_back(fake):
    victim = cuptiprof.contend(VICTIM, LARGE, gap="2ms", repeat=2)["together"].grid("victim")
    assert victim.start_ns == pytest.approx([2_000_000] * 6, abs=2000)


def test_after_measures_the_victim_alone_in_the_enemys_wake(fake):
    result = cuptiprof.contend("stream:size=4M,reps=4", LARGE, after=True, repeat=2)
    assert [own(result[name])[:2] for name in ("victim", "after")] == [(16 * MIB, 100), (16 * MIB, 75)]
    assert result["after"].grid("victim").attribution == "after"


def test_a_repeat_in_which_the_enemy_did_more_gives_no_figure_across_passes(fake):
    data, calls = fake.array(4 * MIB), itertools.count()

    def victim(stream):
        late = len(fake.counted) == 6  # the first repeat's untagged run, in the first pass
        data.read(stream, laps=500 if late and next(calls) == 0 else 50)

    together = cuptiprof.contend(Launch(victim), LARGE, attribution="difference", repeat=4)["together"]
    assert together.evidence["steady"] == [False, True, True, True]
    assert together[HIT].samples == (None, 0, 0, 0)
    assert None not in together[READS].samples


def test_the_users_metrics_are_totals_of_their_own_scenario(fake):
    writes = "l2.write_sectors"
    result = cuptiprof.contend("write:size=1M", LARGE, metrics=writes, enemy_once=True, repeat=2)
    assert [each[writes].median * 32 / MIB for each in result] == [1, 64, 65]
    assert result["together"][SM_READS].median * 32 == 64 * MIB


def test_persist_puts_a_window_over_the_victims_data(fake):
    cuptiprof.contend(VICTIM, LARGE, persist="2M", repeat=2)
    victim, enemy = fake.pairs[-1].launches
    window = victim.window
    assert (int(window.base_ptr), window.num_bytes) == (victim.reads[0].allocation.address, 4 * MIB)
    assert (window.hitRatio, enemy.window) == (0.5, None)


def test_after_runs_the_enemy_for_the_whole_gap(fake):
    cuptiprof.contend(VICTIM, LARGE, after=True, gap="1ms", repeat=2)
    *before, victim = (launch for launch in fake.launches if launch.name in ("stream", "copy") and launch.sms < 132)
    enemies = list(itertools.takewhile(lambda launch: launch.name == "copy", reversed(before)))
    assert 1e6 <= sum(launch.duration for launch in enemies) < 1e6 + enemies[0].duration
    assert enemies[0].end <= victim.start


def test_an_odd_number_of_repeats_drops_the_last_replay_of_each_pass(fake):
    result = cuptiprof.contend(VICTIM, LARGE, repeat=3)
    counter, seen = "dram__bytes_read.sum", [each for each in fake.ranges_of("stream") if each.launches[0].sms == 32]
    passes = [seen[first : first + 3] for first in range(0, len(seen), 4)]
    own_pass = passes[result.settings["pass_of"][counter] - 1]
    assert list(result["victim"][counter].samples) == [counted[counter] for counted in own_pass]
    assert list(result["victim"].span_ns.samples) == [each.launches[0].duration for one in passes for each in one]
