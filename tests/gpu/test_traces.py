"""Traced launches: their ranges, streams and order, through `run` and through `Profiler`."""

import pytest
from support.tools import MIB

import cuptiprof
from cuptiprof.formulas import SM_READS

MAIN = ("main",)
# Of each launch of `streams`, with the ranges that were started before those that were pushed.
SCOPES = [
    *[("main", "overlap")] * 2,
    ("request", "main"),
    ("request", "reply", "main"),
    ("reply", "main"),
    *[("main", "solver@sweep")] * 2,
    *[MAIN] * 5,
]


@pytest.mark.parametrize("options", ["--record-nvtx", "--by range"])
def test_a_traced_launch_has_the_ranges_around_it(measure, options):
    result = measure(f"--set time {options}", "streams", metrics=None)
    assert [each.path[:-1] for each in result] == SCOPES


@pytest.mark.parametrize("options", ["--nvtx-include reply", "--nvtx-include solver@sweep/", "-s 2 -c 3", "-k greet"])
def test_filters_pick_the_same_launches_traced_and_counted(measure, options):
    def launches(result):
        return [(each.name, each.grids[0].facts["grid"], each.grids[0].facts["block"]) for each in result]

    counted = launches(measure(f"{options} --per-kernel", "streams"))
    assert 0 < len(counted) < len(SCOPES)
    assert launches(measure(f"{options} --set time", "streams", metrics=None)) == counted


def test_columns_have_each_launchs_start_stream_and_call(measure):
    events = measure("--set time", "streams", metrics=None).events
    rows = events.activity
    plain, graphs = rows[:7], rows[7:11]
    left, right = plain["stream"][:2]
    assert left != right and plain["stream"].tolist() == [left, right, left, right, right, left, right]
    assert plain["correlation"].tolist() == sorted(set(plain["correlation"].tolist()))
    first, second = graphs["correlation"][::2]
    assert graphs["correlation"].tolist() == [first, first, second, second] and graphs["graph"].all()
    for stream in (left, right):  # whose kernels take turns
        own = plain[plain["stream"] == stream]
        assert (own["start_ns"][1:] >= (own["start_ns"] + own["duration_ns"])[:-1]).all()
    shared = {(each.static_shared_bytes, each.dynamic_shared_bytes) for each in events.kernels}
    assert shared == {(128, 0), (256, 4096), (0, 0)}


def test_a_profiler_counts_one_pass_as_the_launches_run(host):
    with cuptiprof.Profiler(per_kernel=True, metrics=SM_READS, repeat=1) as prof:
        for size in (2, 8, 4):
            with prof.range(f"read {size}"):
                host.read(size * MIB)
    assert [round(each[SM_READS].median * 32 / MIB) for each in prof.result] == [2, 8, 4]
    assert [each.path[0] for each in prof.result] == ["read 2", "read 8", "read 4"]
    assert prof.result.settings["restored"] is False
