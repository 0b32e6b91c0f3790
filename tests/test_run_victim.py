"""`run --victim`: one kernel's own reads among a program's others."""

import pytest
from support.tools import MIB, codes, words

from cuptiprof.engine.windows import windows_at_pointers
from cuptiprof.gpu.memory import AddressRange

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
    "options",
    [
        ["--victim", "k", "-s", "2"],
        ["--victim", "("],
        ["--victim-stream", "0"],
        ["--victim-stream", "1", "--set", "sampled"],
        ["--victim", "k", "--per-kernel"],
        ["--victim", "k", "--set", "time"],
    ],
)
def test_bad_input(run, options):
    done = run(*options, "train.py")
    assert done.code == 2
    assert "victim" in done.err


ROUNDS = """
from builtins import FAKE
table, large = FAKE.array(4 << 20), FAKE.array(256 << 20)
mine, theirs = (FAKE.cuStreamCreateWithPriority(1, 0) for _ in range(2))
def wait(function, *arguments):
    FAKE.machine.drain()
    FAKE.program_calls(function, *arguments)
table.read(mine, name="fill"), wait("cuCtxSynchronize")
for is_beside in (False, False, True, True, True):
    if is_beside:
        large.read(theirs, name="flood")
    table.read(mine, name="lookup", laps=4)
    {waiting}
"""
JOINED = "FAKE.program_calls('cuEventRecord', 9, theirs), FAKE.program_calls('cuStreamWaitEvent', mine, 9)"


def parts(result):
    found = {each.name: each.grid("victim") for each in result if each.path[:-1] == ("program",)}
    return {name: (grid[READS].median * 32 / (16 * MIB), grid[HIT].median) for name, grid in found.items()}


@pytest.mark.parametrize(
    ("waiting", "options"),
    [
        ("wait('cuCtxSynchronize')", []),
        ("wait('cuCtxSynchronize')", ["--replay", "application"]),
        ("wait('cuStreamSynchronize', mine), wait('cuStreamSynchronize', theirs)", []),
        (f"{JOINED}, wait('cuStreamSynchronize', mine)", []),
        (f"{JOINED}, FAKE.program_calls('cuEventRecord', 8, mine), wait('cuEventSynchronize', 8)", []),
    ],
    ids=["for the GPU", "run again", "for each stream", "for a stream that waits", "for an event"],
)
def test_launches_are_grouped_between_the_programs_own_waits(fake, measure, waiting, options):
    result = measure(ROUNDS.format(waiting=waiting), "--victim", "lookup", *options, metrics=None)
    assert parts(result) == {"alone": (2, 100), "contended": (3, 0)}
    assert (result["program"].grid("victim")[HIT].median, result["contended"].grid("victim").overlap) == (40, 1)
    assert "blends" not in str(result)
    assert fake.story.count("[") == (3 + 6) * (2 if options else 1)  # for the noise floor, and each round and the end


def test_a_wait_for_one_stream_cuts_nothing_while_another_may_be_busy(fake, measure):
    result = measure(ROUNDS.format(waiting="wait('cuStreamSynchronize', mine)"), "--victim", "lookup", metrics=None)
    assert (parts(result), fake.story.count("[")) == ({"alone": (2, 100), "contended": (3, 0)}, 3 + 3)


@pytest.mark.parametrize(
    ("work", "is_awaited_by_stream"),
    [
        ("'cuMemcpyHtoDAsync_v2', 0, 0, 8, theirs", True),
        ("'cuMemsetD32Async', 0, 0, 8, theirs", True),
        ("'cuMemcpy2DAsync_v2', 0, theirs", True),
        ("'cuLaunchHostFunc', theirs", True),
        ("'cuStreamWaitValue32_v2', theirs", True),
        ("'cuMemPrefetchAsync_v2'", False),
    ],
)
def test_no_cut_waits_for_other_work_that_the_program_has_not_waited_for(measure, work, is_awaited_by_stream):
    waiting = f"{JOINED}, FAKE.program_calls({work}), wait('cuStreamSynchronize', mine)"
    assert list(parts(measure(ROUNDS.format(waiting=waiting), "--victim", "lookup", metrics=None))) == ["mixed"]
    waiting += ", wait('cuStreamSynchronize', theirs)"
    found = parts(measure(ROUNDS.format(waiting=waiting), "--victim", "lookup", metrics=None))
    assert list(found) == (["alone", "contended"] if is_awaited_by_stream else ["mixed"])


def test_a_wait_for_another_gpu_cuts_nothing(measure):
    result = measure(ROUNDS.format(waiting="wait('cuCtxSynchronize_v2', 77)"), "--victim", "lookup", metrics=None)
    assert list(parts(result)) == ["mixed"]


@pytest.mark.parametrize(
    ("run_that_skips", "expected"),
    [(2, {"mixed": (5, 40)}), (1, {"alone": (1, 100), "contended": (2, 0), "mixed": (2, 50)})],
)
@pytest.mark.parametrize("ending", ["", "FAKE.nvtx('last'), FAKE.nvtx()"], ids=["plain", "a range"])
def test_runs_that_wait_at_different_places_are_still_joined(measure, run_that_skips, expected, ending):
    counting = "FAKE.starts = getattr(FAKE, 'starts', 0) + 1; rounds = iter(range(5))\n"
    waiting = (
        f"FAKE.machine.drain() if (next(rounds), FAKE.starts) == (1, {run_that_skips}) else wait('cuCtxSynchronize')"
    )
    program = ROUNDS.replace("table, large =", f"{counting}table, large =").format(waiting=waiting) + ending
    result = measure(program, "--victim", "lookup", "--replay", "application", metrics=None)
    assert (parts(result), result["program"].grid("victim")[HIT].median) == (expected, 40)


def test_launches_that_no_wait_parts_are_called_a_blend(measure):
    result = measure(ROUNDS.format(waiting="FAKE.machine.drain()"), "--victim", "lookup", metrics=None)
    assert (parts(result), "mixed blends launches" in str(result)) == ({"mixed": (5, 40)}, True)


def test_a_metric_that_cannot_be_added_up_keeps_the_program_in_one_piece(measure):
    active = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"
    result = measure(ROUNDS.format(waiting="wait('cuCtxSynchronize')"), "--victim", "lookup", metrics=active)
    assert (result["program"][active].median is None, list(parts(result))) == (False, ["mixed"])


TWO_INPUTS = """
from builtins import FAKE
first, between, second = FAKE.array(4 << 20), FAKE.array(256 << 20), FAKE.array(8 << 20)
mine, theirs = (FAKE.cuStreamCreateWithPriority(1, 0) for _ in range(2))
reads = [FAKE.access(each.allocation.address, each.allocation.size) for each in (first, second)]
FAKE.launch("fill", mine, reads=reads), FAKE.machine.drain(), FAKE.program_calls("cuCtxSynchronize")
for is_beside in {rounds}:
    FAKE.nvtx("round")
    if is_beside:
        between.read(theirs, name="flood")
    FAKE.launch("lookup", mine, reads=reads, laps=4)
    FAKE.machine.drain(), FAKE.program_calls("cuCtxSynchronize"), FAKE.nvtx()
"""


@pytest.mark.parametrize(("repeat", "rounds"), [(1, [False, True]), (2, [False, True, True, True])])
def test_each_part_of_a_victims_data_has_runs_of_its_own(fake, measure, repeat, rounds):
    options = ("--victim", "lookup", "--replay", "application", "--repeat", repeat)
    result = measure(TWO_INPUTS.format(rounds=rounds), *options, metrics=None)
    assert parts(result) == {"alone": (3, 100), "contended": (3 * sum(rounds), 0)}  # 48 MiB a launch
    whole, [first, *_] = result["program"], result.select("round")
    assert whole.grid("victim")[READS].samples == (len(rounds) * 48 * MIB / 32,) * repeat
    assert whole[READS].samples == ((12 + 48 * len(rounds) + 256 * sum(rounds)) * MIB / 32,) * repeat
    assert (first.evidence["coverage_pct"], len(first.span_ns.values)) == (100, 2 * repeat)  # one for each pass
    assert sum(launch.name == "fill" for launch in fake.launches) == 2 * 2 * repeat
    assert "partly-tagged" not in codes(result)


def test_in_one_run_launches_take_turns_at_the_parts(measure):
    result = measure(TWO_INPUTS.format(rounds=[False] * 2 + [True] * 4), "--victim", "lookup", metrics=None)
    assert parts(result) == {"alone": (6, 100), "contended": (12, 0)}
    assert result["contended"].grid("victim")[READS].kind == "estimate"
    partly = {each.name for each in result if "partly-tagged" in (finding.code for finding in each.findings)}
    assert (partly, "took turns at the 2 parts" in words(result)) == ({"round"}, True)  # which has one launch
    assert [each.grid("victim")[READS].median * 32 / MIB for each in result.select("round")] == [32, 16, 16, 32, 32, 16]


TWINS = """
from builtins import FAKE
table, large = FAKE.array(4 << 20), FAKE.array(100 << 20)
first, second, third = (FAKE.cuStreamCreateWithPriority(1, 0) for _ in range(3))
FAKE.array(1 << 20).read(third, name="fill")
for _ in range(2):
    large.read(second, name="lookup"), table.read(first, name="lookup", laps=4)
"""


@pytest.mark.parametrize(
    ("options", "mebibytes", "heading"),
    [
        (["--victim", "lookup"], 232, "lookup range"),
        (["--victim", "lookup", "--victim-stream", 1], 200, "lookup on stream 1"),
        (["--victim", "lookup", "--victim-stream", 2, "--replay", "application"], 32, "lookup on stream 2"),
        (["--victim-stream", 3], 32, "stream 3"),
    ],
)
def test_a_victim_is_chosen_by_its_stream(measure, options, mebibytes, heading):
    result = measure(TWINS, *options, metrics=None)
    victim = result["program"].grid("victim")
    assert (victim[READS].median * 32 / MIB, f"own L2 reads: {heading}" in words(result)) == (mebibytes, True)
    assert ("lookup" in result["program"].grid("others").kernels) == ("--victim-stream" in options)


def test_a_stream_that_had_no_such_kernel_lists_those_that_had(measure):
    [omission] = measure(TWINS, "--victim-stream", 4, metrics=None).omissions
    assert "one of these: 1 (from fill on), 2 (from lookup on), 3 (from lookup on)" in omission.message


def test_an_array_at_the_start_of_a_large_pool_is_tagged_in_every_launch(measure):
    program = "from builtins import FAKE; pool = FAKE.array(4 << 30)\n" + "pool.read(size=1 << 20, name='lookup')\n" * 3
    assert measure(program, "--victim", "lookup", metrics=None)["program"].grid("victim")[READS].median * 32 == 3 * MIB


def test_further_runs_reach_all_of_a_large_array(measure):
    result = measure(PROGRAM.format(work=""), "--victim", "flood", "--replay", "application", metrics=None)
    assert (result["without"].evidence["coverage_pct"], "partly-tagged" in codes(result)) == (100, False)


def test_no_window_is_spent_far_behind_a_pointer_into_a_pool():
    pieces = [AddressRange(start, 10_000) for start in (10, 40, 5000)]
    assert sorted(windows_at_pointers(pieces, 100, [])) == [(10, 110), (5000, 5100)]
    whole = AddressRange(20_000, 20_250)
    assert sorted(windows_at_pointers([whole], 100, [whole])) == [(20_000, 20_100), (20_100, 20_200), (20_200, 20_250)]


@pytest.mark.parametrize("period", [2, 3, 4])
def test_turns_follow_no_period_of_the_programs(measure, period):
    rounds = [number % period == 1 for number in range(period * 60)]
    result = measure(TWO_INPUTS.replace("FAKE.nvtx", "str").format(rounds=rounds), "--victim", "lookup", metrics=None)
    assert parts(result) == {
        "alone": (pytest.approx(3 * (len(rounds) - 60), rel=0.04), 100),
        "contended": (pytest.approx(3 * 60, rel=0.04), 0),
    }
    assert "partly-tagged" not in codes(result)


def test_a_ranges_parts_add_up_to_it_though_their_turns_were_uneven(measure):
    result = measure(TWO_INPUTS.format(rounds=[False] * 3 + [True] * 3), "--victim", "lookup", metrics=None)
    assert parts(result) == {"alone": (8, 100), "contended": (10, 0)}  # twice 32, 16 and 16 MiB; 32, 32 and 16
    assert result["program"].grid("victim")[READS].median * 32 == 6 * 48 * MIB


def test_counts_are_not_scaled_up_if_a_part_had_no_turn(measure):
    result = measure(TWO_INPUTS.format(rounds=[True, False, False]), "--victim", "lookup", metrics=None)
    assert (parts(result)["alone"], "partly-tagged" in codes(result["alone"])) == ((2, 100), True)  # 16 MiB, twice
    assert result["alone"].evidence["windowed_pct"] == pytest.approx(100 / 3)


def test_a_launch_that_had_its_output_tagged_is_pointed_to_further_runs(measure):
    program = TWO_INPUTS.replace("reads=reads, laps", "reads=reads[:1], writes=reads[1:], laps").format(rounds=[False])
    hit_rate = measure(program, "--victim", "lookup", metrics=None)["program"].grid("victim")[HIT]
    assert (hit_rate.median, "--replay application tags all" in hit_rate.reason) == (None, True)


def test_a_victim_by_stream_says_that_it_leaves_a_graphs_launches_out(measure):
    graph = "FAKE.launch_graph(FAKE.graph_of(lambda stream: table.read(stream, name='lookup'), first), first)"
    [omission] = measure(TWINS + graph, "--victim-stream", 3, metrics=None).omissions
    assert "left out the launches that were made while a graph was captured" in omission.message
