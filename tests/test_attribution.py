"""The split's arithmetic and its checks, on a recorded `contend`."""

from dataclasses import replace

import pytest
from support.tools import recorded

from cuptiprof.analysis.attribution import TWINS, Runs, by_difference, by_tag
from cuptiprof.formulas import SM_READ_HITS, SM_READS

RESULT = recorded("contend")
VICTIM, ENEMY, TOGETHER = RESULT.ranges
STEADY = [True] * 10
RUNS = Runs(VICTIM, ENEMY, TOGETHER, STEADY)
PASSES = RESULT.settings["pass_of"]


def shifted(each, counter, share):
    """With a counter raised by a share of the victim's reads."""
    samples = tuple(value + share * VICTIM[SM_READS].median for value in each[counter].samples)
    return replace(each, counts={**each.counts, counter: replace(each[counter], samples=samples)})


def test_tag_agrees_with_difference():
    tag, difference = by_tag("tag", RUNS, TOGETHER, STEADY, PASSES), by_difference(RUNS)
    assert tag.victim == TOGETHER.grid("victim").metrics
    assert tag.victim["l2.read_sectors"].median == VICTIM.grids[0].facts["read_sectors"]
    assert tag.victim["dram.read_bytes"].median == pytest.approx(difference.victim["dram.read_bytes"].median, rel=0.01)


def test_untagged_enemy_reads_fail_the_tag():
    leaky = shifted(TOGETHER, TWINS[SM_READS], -0.02)
    assert "does not cover" in by_tag("tag", RUNS, leaky, STEADY, PASSES).failure


@pytest.mark.parametrize(("share", "fails"), [(0.04, False), (0.06, True)])
def test_control_over_five_points_fails(share, fails):
    split = by_tag("tag", RUNS, shifted(TOGETHER, SM_READ_HITS, share), STEADY, PASSES)
    assert bool(split.failure) == fails
    unshifted = by_tag("tag", RUNS, TOGETHER, STEADY, PASSES).evidence["uncertainty"]["hit_points"]
    assert fails or split.evidence["uncertainty"]["hit_points"] - unshifted == pytest.approx(100 * share)


def test_twins_must_share_a_pass():
    assert "different passes" in by_tag("tag", RUNS, TOGETHER, STEADY, {**PASSES, SM_READS: 9}).failure


def test_difference_needs_an_enemy_that_never_hits_and_does_fixed_work():
    assert "alone hits" in by_difference(replace(RUNS, enemy=shifted(ENEMY, SM_READ_HITS, 0.02))).failure
    assert "between passes" in by_difference(replace(RUNS, steady=[False] * 10)).failure


def test_overtime_leaves_the_victims_figures_and_voids_the_enemys():
    split = by_tag("tag", RUNS, TOGETHER, [False] + [True] * 9, PASSES)
    assert None not in split.victim["l2.read_hit_pct"].samples
    assert split.enemy["l2.read_hit_pct"].samples[0] is None
