"""`run --victim`: one kernel's own reads among a program's others."""

import pytest
from support.tools import MIB, codes

HIT, READS = "l2.read_hit_pct", "l2.read_sectors"
PROGRAM = """
from builtins import FAKE
table, large = FAKE.array(4 << 20), FAKE.array(256 << 20)
first, second = (FAKE.cuStreamCreateWithPriority(1, 0) for _ in range(2))
table.read(first, name="_Z6lookupPf")
for name in ("alone", "beside", "without"):
    FAKE.nvtx(name)
    if name != "alone":
        large.read(second, name="flood")
    if name != "without":
        table.read(first, name="_Z6lookupPf", laps=4, {work})
    FAKE.nvtx()
"""


@pytest.mark.parametrize(("options", "kind"), [([], "estimate"), (["--replay", "application"], "derived")])
def test_the_victims_hits_in_each_range(fake, measure, options, kind):
    result = measure(PROGRAM.format(work=""), "--victim", r"^lookup\(", *options, metrics=None)
    alone, beside = (result[name].grid("victim") for name in ("alone", "beside"))
    assert [(grid[READS].median * 32, grid[HIT].median) for grid in (alone, beside)] == [(16 * MIB, 100), (16 * MIB, 0)]
    assert (beside[HIT].kind, beside.attribution) == (kind, "victim-window")
    assert result["beside"][READS].median * 32 == 272 * MIB
    assert "victim" not in [grid.name for grid in result["without"].grids]
    assert not any(launch.windowed for launch in fake.launches if launch.name == "flood")
    assert not any(window.accessPolicyWindow.num_bytes for window in fake.windows.values())
    assert ("~100.0%" in str(result)) == (kind == "estimate")


def test_a_victim_that_no_window_tags_gets_no_figure(measure):
    result = measure(PROGRAM.format(work="by_tma=True"), "--victim", "lookup", metrics=None)
    assert result["alone"].grid("victim")[HIT].median is None
    assert "not-attributable" in codes(result)


def test_a_victim_that_one_window_cannot_hold_is_said_to_be_partly_tagged(measure):
    result = measure(PROGRAM.format(work=""), "--victim", "flood", metrics=None)
    assert result["without"].evidence["coverage_pct"] == pytest.approx(100 * 127 / 256)
    assert "partly-tagged" in codes(result)


def test_a_name_that_matches_nothing_lists_the_kernels(run):
    done = run("--victim", "lokup", "train.py")
    assert "'lokup' matches no kernel" in done.err
    assert "scale" in done.err


@pytest.mark.parametrize(
    "options", [["--victim", "("], ["--victim", "k", "--per-kernel"], ["--victim", "k", "--set", "time"]]
)
def test_bad_input(run, options):
    done = run(*options, "train.py")
    assert done.code == 2
    assert "victim" in done.err
