"""The split's arithmetic and its checks, on a recorded `contend`."""

from dataclasses import replace

import pytest
from support.tools import recorded

from cuptiprof.analysis.attribution import TWINS, Runs, Tagged, by_difference, by_enemy_tag
from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.result import Samples

RESULT = recorded("contend")
VICTIM, ENEMY, TOGETHER = RESULT.ranges
STEADY = [True] * 10
RUNS = Runs(VICTIM, ENEMY, TOGETHER, STEADY)
PASSES = RESULT.settings["pass_of"]


def shifted(each, counter, share):
    """With a counter raised by a share of the victim's reads."""
    samples = tuple(value + share * VICTIM[SM_READS].median for value in each[counter].samples)
    return replace(each, counts={**each.counts, counter: replace(each[counter], samples=samples)})


def by_tag(together=TOGETHER, alone=TOGETHER, steady=STEADY, passes=PASSES):
    """The tagged enemy alone is what the tag counted of both together."""
    counts = {**alone.counts, SM_READS: TOGETHER[TWINS[SM_READS]]}
    return by_enemy_tag("tag", RUNS, Tagged(replace(alone, metrics={}, counts=counts), together, steady), passes)


def test_tag_agrees_with_difference():
    tag, difference = by_tag(), by_difference(RUNS)
    assert tag.victim == TOGETHER.grid("victim").metrics
    assert tag.victim["l2.read_sectors"].median == VICTIM.grids[0].facts["read_sectors"]
    assert tag.victim["dram.read_bytes"].median == pytest.approx(difference.victim["dram.read_bytes"].median, rel=0.01)


def test_untagged_enemy_reads_fail_the_tag():
    leaky = shifted(TOGETHER, TWINS[SM_READS], -0.02)
    assert "does not cover" in by_tag(alone=leaky).failure


@pytest.mark.parametrize(("share", "disturbs"), [(0.04, False), (0.06, True)])
def test_a_tag_that_moves_the_rate_gives_its_figure_and_that_uncertainty(share, disturbs):
    split = by_tag(shifted(TOGETHER, SM_READ_HITS, share))
    assert (split.failure, split.disturbance > 1, split.like_control) == (None, disturbs, not disturbs)
    unshifted = by_tag().evidence["uncertainty"]["hit_points"]
    assert split.evidence["uncertainty"]["hit_points"] - unshifted == pytest.approx(100 * share)


def test_a_tag_that_moves_only_the_time_is_kept_where_the_control_shows_the_victims_own_rate():
    victim, enemy = TOGETHER.grids
    slow = Samples(tuple(1.2 * each for each in victim.time_ns.samples))
    split = by_tag(replace(TOGETHER, grids=(replace(victim, latency_ns=slow), enemy)))
    assert (split.disturbance > 1, split.like_control) == (False, False)


def test_the_victims_own_reads_may_change_under_contention():
    split = by_tag(shifted(TOGETHER, SM_READS, 0.05))
    assert (split.failure, split.evidence["request_error_pct"]) == (None, pytest.approx(5))


def test_twins_must_share_a_pass():
    assert "different passes" in by_tag(passes={**PASSES, SM_READS: 9}).failure


def test_difference_needs_an_enemy_that_never_hits_and_does_fixed_work():
    assert "alone hits" in by_difference(replace(RUNS, enemy=shifted(ENEMY, SM_READ_HITS, 0.02))).failure
    assert "between passes" in by_difference(replace(RUNS, steady=[False] * 10)).failure


def test_overtime_leaves_the_victims_figures_and_voids_the_enemys():
    split = by_tag(steady=[False] + [True] * 9)
    assert None not in split.victim["l2.read_hit_pct"].samples
    assert split.enemy["l2.read_hit_pct"].samples[0] is None
