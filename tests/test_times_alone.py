"""The set `time`: kernels run as usual, and the counters are never touched."""

import pytest
from support.tools import MIB

import cuptiprof
from cuptiprof.events.gaps import idle_and_busy

PROGRAM = """
read(1, "before")
for _ in range(3):
    push("step"); read(2, "a"); push("inner"); read(4, "b"); pop(); pop()
FAKE.launch_graph(FAKE.graph_of(lambda stream: FAKE.launch("node", stream)))
"""
ALL = ["before", *["a", "b"] * 3, "node"]


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        ("", ALL),
        ("-k ^b -s 1 -c 2", ["b", "b"]),
        ("--step step", ["a", "b", "a", "b"]),
        ("--step step -s 1 -c 1", ["b", "b"]),
        ("--nvtx-include inner/", ["step/inner/b"] * 3),
        ("--by range", ["before", *["step/a", "step/inner/b"] * 3, "node"]),
        ("--record-nvtx", ["before", *["step/a", "step/inner/b"] * 3, "node"]),
    ],
)
def test_a_programs_launches_are_timed_as_they_ran(fake, measure, options, paths):
    result = measure(PROGRAM, "--set", "time", *options.split(), metrics=None)
    assert ["/".join(each.path) for each in result] == paths
    assert [name for name in fake.launched if not name.startswith("cuptiprof")] == ALL
    assert not [name for name in fake.calls if "RangeProfiler" in name or name == "cuptiProfilerInitialize"]
    times = {(each.name, each.end - each.start) for each in fake.launches}
    assert {(each.name, each.time_ns.median) for each in result} <= times


@pytest.mark.parametrize("first", ["cuMemsetD8_v2", "cuMemcpyHtoD_v2"])
def test_ranges_are_known_when_the_first_work_is_no_kernel(measure, first):
    result = measure(f"FAKE.program_calls({first!r}, 0)\n{PROGRAM}", "--set", "time", "--by", "range", metrics=None)
    assert ["/".join(each.path) for each in result] == ["before", *["step/a", "step/inner/b"] * 3, "node"]


def test_launches_are_in_the_order_of_their_calls_whichever_starts_first(measure):
    code = """
data = FAKE.array(1 << 20)
push("early"), data.read(3, name="long", hold_ns=9_000_000), data.read(3, name="waits"), pop()
push("late"), data.read(4, name="overtakes"), pop()
"""
    result = measure(code, "--set", "time", "--by", "range", metrics=None)
    assert ["/".join(each.path) for each in result] == ["early/long", "early/waits", "late/overtakes"]
    assert result["overtakes"].evidence["start_ns"] < result["waits"].evidence["start_ns"]


def test_a_range_is_timed_without_counters(fake):
    result = cuptiprof.profile(fake.array(MIB).read, set="time", repeat=3)
    assert (len(result.ranges[0].span_ns.samples), result.ranges[0].metrics) == (3, {})
    assert "cuptiProfilerInitialize" not in fake.calls


def test_gaps_are_the_time_in_which_no_kernel_ran():
    spans = [(100, 200), (150, 180), (190, 260), (300, 310)]
    found = idle_and_busy(*zip(*spans, strict=True), devices=[0] * 4)
    assert list(zip(*found, strict=True)) == [(0, 100), (0, 0), (0, 60), (40, 10)]


def test_another_gpus_kernels_fill_no_gap():
    found = idle_and_busy([100, 150, 300, 420], [200, 400, 310, 450], devices=[0, 1, 0, 1])
    assert list(zip(*found, strict=True)) == [(0, 100), (0, 250), (100, 10), (20, 30)]


def test_refused_counters_offer_it(fake, cli):
    fake.failing["cuptiProfilerInitialize"] = 35  # no permission
    assert "--set time" in cli("range", "stream").err
    assert cli("range", "stream", "--set", "time").code == 0


def test_kernels_are_waited_for_after_a_context_was_released(measure):
    code = "read(1, 'a'); FAKE.program_calls('cuDevicePrimaryCtxRelease_v2', 0); read(1, 'b'); read(1, 'c')"
    assert [each.name for each in measure(code, "--set", "time", metrics=None)] == ["a", "b", "c"]


def test_skip_and_count_go_on_from_range_to_range(fake):
    with cuptiprof.Profiler(per_kernel=True, set="time", launch_skip=2, launch_count=1) as prof:
        for name in "abcd":
            with prof.range(name):
                fake.launch("kernel")
    assert [each.path for each in prof.result] == [("c", "kernel")]
