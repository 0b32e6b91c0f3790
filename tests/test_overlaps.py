"""The view by overlap: on two runs that were recorded on an H200, and on programs made up launch by launch."""

import json
from dataclasses import replace

import numpy
import pytest
from pytest import approx
from support.programs import MS, US, Program
from support.tools import DATA, MIB, recorded, words

from cuptiprof.analysis import views
from cuptiprof.errors import InputError
from cuptiprof.events.join import merge
from cuptiprof.export.page import to_page
from cuptiprof.result.events import TracedRanges
from cuptiprof.result.tables import CALL, COPY, COUNTS, GPU, SAMPLES, Label, ends

# What the recorded program's own events gave, in milliseconds.
ALONE, BESIDE = (2.13, 2.12, 2.11, 2.13, 2.15), (18.01, 18.09, 18.06, 18.19, 18.05)


def test_the_chasers_slowdown_is_that_of_their_own_events_and_is_on_the_first_screen():
    result = recorded("chasers")
    victim, enemy = result.by_overlap()
    assert (victim.kernel, victim.beside, victim.launches, victim.saturated) == ("victim", "enemy", 5, None)
    assert victim.beside_ns / victim.alone_ns == approx(numpy.median(BESIDE) / numpy.median(ALONE), rel=0.05)
    assert (victim.lost_ns / MS, victim.loads["dram"]) == (
        approx(sum(BESIDE) - sum(ALONE), rel=0.01),
        approx(55, abs=1),
    )
    assert (victim.gained_ns, victim.extra_dram_read_bytes, victim.reason) == (None, None, "neighbour-never-alone")
    assert (enemy.alone_ns, enemy.lost_ns, enemy.reason) == (None, None, "never-alone")
    assert "victim takes 17.99 ms beside enemy, and 2.032 ms alone: it loses 79.78 ms in 5 launches." in words(result)


def test_a_gemm_that_waits_for_a_copys_sms_loses_that_time_and_the_overlap_saves_none():
    result = recorded("side-stream")
    behind_copy, behind_sum, the_sum = result.by_overlap()
    assert (behind_copy.beside, behind_copy.launches, behind_copy.saturated) == ("copy: device to device", 60, "sms")
    assert behind_copy.waited_ns == approx(behind_copy.lost_ns, rel=0.01)
    for row in (behind_copy, behind_sum):
        assert (
            abs(row.extra_dram_read_bytes) < row.uncertainty["extra_dram_read_bytes"] < 0.02 * row.launches * 2048 * MIB
        )
    assert (the_sum.saturated, abs(the_sum.lost_ns) < the_sum.uncertainty["lost_ns"]) == ("dram", True)
    assert "It waits for free SMs. Against running in turn, the overlap saves nothing." in words(result)


def pair(program, victim_ns, enemy_ns, *, late_ns=0, names=("victim", "enemy")):
    with program.aside():
        program.launch(names[1], enemy_ns)
    program.launch(names[0], victim_ns, gap=US + late_ns)
    program.now += max(enemy_ns - victim_ns - late_ns, 0) + 50 * US


def both_alone(program, victim_ns=100 * US, enemy_ns=300 * US):
    for _ in range(3):
        program.launch("victim", victim_ns)
        with program.aside():
            program.launch("enemy", enemy_ns)
        program.now += enemy_ns + 50 * US
    return program


def rows(program):
    return {(row.kernel, row.beside): row for row in program.result().by_overlap()}


@pytest.mark.parametrize(("enemy_us", "gained_us", "outcome"), [(320, 80, "saves 160 us"), (700, -300, "costs 600 us")])
def test_an_overlap_may_slow_both_and_still_save_time(enemy_us, gained_us, outcome):
    program = both_alone(Program())
    for _ in range(2):
        pair(program, 250 * US, enemy_us * US)
    victim, enemy = rows(program)["victim", "enemy"], rows(program)["enemy", "victim"]
    assert (victim.launches, victim.alone_ns, victim.beside_ns, victim.lost_ns) == (2, 100 * US, 250 * US, 300 * US)
    assert (enemy.lost_ns, enemy.gained_ns, victim.gained_ns) == (2 * (enemy_us - 300) * US, *[2 * gained_us * US] * 2)
    assert f"the overlap {outcome}" in words(program.result())


def test_a_launch_that_hardly_overlaps_counts_as_alone_and_one_that_partly_does_says_how_much():
    program = both_alone(Program())
    pair(program, 100 * US, 300 * US, late_ns=295 * US)
    assert rows(program) == {}
    pair(program, 160 * US, 300 * US, late_ns=260 * US)
    victim = rows(program)["victim", "enemy"]
    assert (victim.launches, victim.overlap_pct, victim.lost_ns, victim.waited_ns) == (1, 25, 60 * US, 0)


def test_a_loss_is_charged_once_to_the_main_neighbour():
    program = both_alone(Program())
    with program.aside(1):
        program.launches(["small"] * 5, length=40 * US)
    with program.aside(2):
        program.span(COPY, "pinned host to device", 150 * US)
    program.launch("victim", 300 * US)
    [victim] = (row for row in rows(program).values() if row.kernel == "victim")
    assert (victim.beside, victim.also_beside, victim.lost_ns) == ("small", ("copy: pinned host to device",), 200 * US)


def test_one_kernel_on_two_streams_is_its_own_neighbour():
    program = both_alone(Program())
    pair(program, 180 * US, 180 * US, names=("victim", "victim"))
    [(names, row)] = rows(program).items()
    assert (names, row.launches, row.lost_ns, row.gained_ns) == (("victim", "victim"), 2, 160 * US, 20 * US)


@pytest.mark.parametrize(
    ("start_us", "awaited_us", "waited_us"),
    [(290, 20, 270), (290, None, None), (302, 20, None)],
    ids=["for SMs", "launched late", "perhaps for an event"],
)
def test_a_wait_counts_only_if_the_launch_is_known_to_have_been_ready(start_us, awaited_us, waited_us):
    program = both_alone(Program(), victim_ns=200 * US)
    began = program.now + US
    pair(program, 200 * US, 300 * US, late_ns=start_us * US)
    if awaited_us:
        program.span(CALL, "cuCtxSynchronize", 0, early=program.now - began - awaited_us * US)
    found = [(row.waited_ns / US, row.beside_ns / US, row.saturated) for row in rows(program).values()]
    assert found == ([(waited_us, 200 + waited_us, "sms")] if waited_us else [])


def test_a_launch_that_is_made_while_another_thread_waits_has_not_waited():
    program = Program()
    program.launches(["small"] * 5, length=50 * US, gap=MS)
    with program.aside():
        program.launch("long", 20 * MS)
    with program.waiting():
        program.launches(["small"] * 15, length=50 * US, gap=MS)
        program.now += 5 * MS
    small = rows(program)["small", "long"]
    assert (small.launches, small.waited_ns, small.lost_ns) == (15, 0, 0)


def test_the_first_screens_rows_are_the_first_of_all():
    program, random = Program(), numpy.random.default_rng(1)
    program.launches("abcde" * 3)
    for _ in range(60):
        pair(program, *random.integers(5 * US, 90 * US, 2), names=random.choice([*"abcdefg"], 2))
    result = program.result()
    assert views.overlaps(result, 5) == result.by_overlap()[:5]


def test_in_a_loop_a_kernel_of_another_problem_is_no_baseline():
    """A GEMM has one grid for a small problem going forward, and for a large one beside a collective."""
    program = Program()
    for _ in range(30):
        program.launches([*"abcd", "gemm", *"efgh"])
        with program.aside():
            program.launch("collective", 400 * US)
        program.launch("gemm", 400 * US)
        program.launch("optimizer")
        program.wait()
    gemm = rows(program)["gemm", "collective"]
    assert (gemm.launches, gemm.alone_ns, gemm.reason) == (program.result().step.count, None, "never-alone")
    assert "takes" not in words(program.result()).partition("Start-up")[2]


def test_extra_reads_are_those_beyond_what_both_read_alone():
    """Alone the victim reads 1 MiB and the enemy 30. Together they read 40, and the samples are 10 us apart."""
    program = both_alone(Program())
    pair(program, 250 * US, 300 * US)
    result = program.result()
    events, launches = result.events, result.events.activity
    counts = numpy.zeros(6, COUNTS)
    launches["counts"][:6] = range(1, 7)
    counts["sampled_ns"], counts["dram_read_bytes"] = launches["duration_ns"][:6], [MIB, 30 * MIB] * 3
    samples = numpy.zeros(30, SAMPLES)
    samples["start_ns"], samples["duration_ns"] = ends(launches)[6] - 10 * US * numpy.arange(30, 0, -1), 10 * US
    samples["dram_read_bytes"] = 40 * MIB // 30
    labels = (Label(GPU, "counters", events.origins[0].process),)
    sampled = replace(events, counts=counts, samples=samples, labels=labels)
    result = replace(result, ranges=TracedRanges((), sampled), environment={"peaks": {"dram": 40 * MIB / 270e-6}})
    victim = result.by_overlap()[0]
    assert (victim.extra_dram_read_bytes, victim.saturated) == (approx(9 * MIB, abs=30), "dram")
    assert victim.uncertainty["extra_dram_read_bytes"] < MIB
    assert "DRAM is at 90% of its peak meanwhile." in words(result)


def test_processes_take_turns(cli, tmp_path):
    first, second = Program(1), Program(2)
    first.launches(["mine"] * 3, length=MS)
    first.launch("mine", 3 * MS)
    second.now += 4 * MS
    second.launch("theirs", 2 * MS)
    results = [first.result(), second.result()]
    for result in results:
        result.events.activity["beside_ns"][-1] = 2 * MS  # as the join finds it, from all that ran on the GPU
    mine, theirs = (both := merge(results)).by_overlap()
    assert (mine.kernel, mine.beside, mine.lost_ns, mine.gained_ns, mine.pid) == (
        "mine",
        "another process",
        2 * MS,
        None,
        1,
    )
    assert (theirs.reason, "Processes take turns on a GPU" in words(both)) == ("never-alone", True)
    both.save(tmp_path / "r.json")
    assert "mine (pid 1) beside another process" in cli("report", tmp_path / "r.json", "--by", "overlap").out


def test_every_format_has_it(cli):
    view = ("report", DATA / "chasers.json.gz", "--by", "overlap")
    victim, _ = json.loads(cli(*view, "--format", "json").out)["overlaps"]
    assert victim.keys() >= {
        "kernel",
        "beside",
        "launches",
        "alone_ns",
        "beside_ns",
        "lost_ns",
        "extra_dram_read_bytes",
    }
    header, first, _ = cli(*view, "--format", "csv").out.splitlines()
    assert ("load_pct.dram" in header, first.startswith("victim,enemy,5,")) == (True, True)
    table = " ".join(cli(*view).out.split())
    assert "victim beside enemy 5 2.032 ms 17.99 ms 79.78 ms dram 55%" in table
    assert "enemy never ran alone" in table
    assert table.endswith("cuptiprof contend --why --victim victim --enemy enemy -- ./chasers")
    assert "Every overlap" in to_page({"r": recorded("chasers")})


def test_kernels_that_take_turns_have_none_and_counted_launches_cannot_say(cli, run, tmp_path):
    both_alone(Program()).result().save(tmp_path / "r.json")
    assert "No kernel ran beside" in cli("report", tmp_path / "r.json", "--by", "overlap").out
    with pytest.raises(InputError, match="its overlaps are not known"):
        recorded("ladder").by_overlap()
    assert "`cuptiprof run`" in cli("range", "--by", "overlap").err
    refused = run("--by", "overlap", "-k", "scale", "train.py")
    assert (refused.code, "--by overlap needs a trace of all" in refused.err) == (2, True)
