"""A victim's own reads where the enemy cannot be tagged, and bounds on them where neither side can."""

import pytest
from support.tools import MIB, codes

import cuptiprof
from cuptiprof import Launch

HIT, MISS, READS, DRAM = "l2.read_hit_pct", "l2.read_miss_pct", "l2.read_sectors", "dram.read_bytes"


def figures(result):
    grid = result["together"].grid("victim")
    return grid.attribution, grid[READS].median * 32 / MIB, grid[HIT].median, grid[DRAM].median


@pytest.fixture
def hitting(fake):
    """An enemy that hits often and evicts nothing. Nobody lists its data, and no window tags it."""
    data = fake.array(MIB)
    return Launch(lambda stream: data.read(stream, name="gemm", laps=400, by_tma=True))


@pytest.mark.parametrize("method", ["victim-tag", "victim-window"])
@pytest.mark.parametrize(("enemy", "rate"), [("copy:size=64M", 0), ("copy:size=1M", 100)])
def test_a_tag_on_the_victim_gives_its_hits_and_no_dram_reads(fake, method, enemy, rate):
    result = cuptiprof.contend("stream:size=4M,reps=50", enemy, attribution=method, repeat=2)
    assert figures(result) == (method, 200, rate, None)
    assert "cannot be told" in result["together"].grid("victim")[DRAM].reason
    assert not result["together"].grid("enemy").metrics


def test_the_victim_is_tagged_when_nothing_else_works(fake, hitting):
    result = cuptiprof.contend("stream:size=4M,reps=4", hitting, cache="cold", repeat=2)
    assert figures(result) == ("victim-tag", 16, 75, None)
    assert list(result["together"].evidence["rejected"]) == ["tag", "window", "difference"]
    assert codes(result, "warning") == set()


@pytest.mark.parametrize("graph", [False, True])
def test_a_functions_data_is_found_from_its_launches(fake, hitting, graph):
    first, second = fake.array(MIB), fake.array(3 * MIB)
    victim = Launch(lambda stream: (first.read(stream, laps=5), second.read(stream)), graph=graph)
    result = cuptiprof.contend(victim, hitting, cache="cold", repeat=2)
    assert figures(result) == ("victim-window", 8, 50, None)
    assert not any(window.accessPolicyWindow.num_bytes for window in fake.windows.values())


@pytest.mark.parametrize("size", [128, 300])
def test_data_that_no_one_window_holds_is_tagged_in_parts(fake, hitting, size):
    data = fake.array(size * MIB)
    result = cuptiprof.contend(Launch(data.read), hitting, repeat=2)
    assert figures(result) == ("victim-window", size, 0, None)
    assert result["together"].evidence["coverage_pct"] == 100


def test_reads_that_escape_the_tag_become_its_uncertainty(fake, hitting):
    seen, unseen = fake.array(19 * MIB), fake.array(MIB)
    victim = Launch(lambda stream: (seen.read(stream), unseen.read(stream, by_tma=True)))
    result = cuptiprof.contend(victim, hitting, repeat=2)
    assert figures(result) == ("victim-window", pytest.approx(20), 100, None)
    assert result["together"].evidence["uncertainty"]["hit_points"] == pytest.approx(5)
    assert "100.0% +-5.0" in str(result)


def test_a_tag_that_covers_too_little_still_narrows_the_bounds(fake, hitting):
    seen, unseen = fake.array(3 * MIB), fake.array(MIB)
    victim = Launch(lambda stream: (seen.read(stream), unseen.read(stream, by_tma=True)))
    together = cuptiprof.contend(victim, hitting, cache="cold", repeat=2)["together"]
    assert "covers 75%" in together.evidence["rejected"]["victim-window"]
    assert together.evidence["bounds"][HIT] == [0, 25]


def test_bounds_hold_the_truth_and_are_shown_in_place_of_a_figure(fake, hitting, tmp_path):
    data = fake.array(8 * MIB)
    result = cuptiprof.contend(Launch(lambda stream: data.read(stream, laps=4, by_tma=True)), hitting, cache="cold")
    together = result["together"]
    assert (together.grid("victim")[HIT].median, codes(result, "warning")) == (None, {"not-attributable"})
    # The enemy's 1 MiB of first misses could be the victim's too, for all that the totals prove.
    assert together.evidence["bounds"][MISS] == [0, 100 * 9 / 32]
    assert together.evidence["bounds_if_apart"][MISS] == [25, 25]
    result.save(tmp_path / "r.json")
    assert "0.0% to 28.1%" in str(cuptiprof.load(tmp_path / "r.json"))


def test_a_victim_that_reads_nothing_has_nothing_to_attribute(fake):
    assert "not-attributable" not in codes(cuptiprof.contend("spin", repeat=2))


def test_persist_needs_to_know_the_victims_data(fake):
    with pytest.raises(cuptiprof.InputError, match=r"Launch\(data="):
        cuptiprof.contend(Launch(lambda stream: fake.launch("k", stream)), persist="1M")
