"""Who slows whom in a program that is run as it is, against its own events, and why."""

import re
import statistics
import subprocess

import pytest
from pytest import approx
from support.tools import MIB, ROOT, TESTS, codes, run_cli

import cuptiprof

EXAMPLE = ROOT / "docs/examples/side_stream.py"


def test_the_bare_command_names_the_pair_and_its_slowdown(built, tmp_path):
    plain = subprocess.run([built / "chasers"], capture_output=True, text=True, check=True)
    times = [float(each) for each in re.findall(r"^victim (\S+)$", plain.stderr, re.MULTILINE)]
    done = run_cli("run", "-o", tmp_path / "r.json", built / "chasers")
    assert re.search(r"^victim takes .* beside enemy", done.stderr, re.MULTILINE), done.stderr
    first = cuptiprof.load(tmp_path / "r.json").by_overlap()[0]
    assert first.beside_ns / first.alone_ns == approx(
        statistics.median(times[5:]) / statistics.median(times[:5]), rel=0.1
    )


@pytest.mark.frameworks
def test_gemms_wait_for_the_sms_of_a_sum_and_of_a_copy(torch, tmp_path):
    done = run_cli("run", "-o", tmp_path / "r.json", EXAMPLE)
    first, second, *_ = cuptiprof.load(tmp_path / "r.json").by_overlap()
    assert (first.beside, "reduce" in second.beside) == ("copy: device to device", True), done.stderr
    assert (first.saturated, second.saturated, first.kernel) == ("sms", "sms", second.kernel)


def in_program(tmp_path, *words):
    done = run_cli(words[0], "-o", tmp_path / "r.json", *words[1:], timeout=200)
    print(done.stderr)
    assert done.returncode == 0
    return done, cuptiprof.load(tmp_path / "r.json")


def test_contend_takes_the_programs_own_launches_explains_them_and_ends_it(built, tmp_path):
    names = ("--victim", "victim", "--enemy", "enemy")
    done, result = in_program(tmp_path, "contend", "--why", *names, "--", built / "chasers")
    *_, unexplained = times = [each.ns.median for each in result["together"].causes]
    assert abs(unexplained) < 0.2 * sum(times)
    alone, together = result["victim"], result["together"].grid("victim")
    assert len(re.findall(r"^victim \d+\.\d{6}$", done.stderr, re.MULTILINE)) == 5  # its rounds alone
    assert alone["l2.read_sectors"].median == approx(32 * 8 * 10240, rel=0.01)
    assert (alone["l2.read_hit_pct"].median > 90, together["l2.read_hit_pct"].median < 10) == (True, True)


def test_source_finds_the_line_at_which_the_programs_victim_loses_its_time(built, tmp_path):
    names = ("--victim", "victim", "--enemy", "enemy", "--repeat", 2)
    _, result = in_program(tmp_path, "contend", "--source", *names, "--", built / "chasers")
    first, *_ = result["together"].grid("victim").lines
    assert "__ldcg" in (TESTS / "programs/chasers.cu").read_text().splitlines()[first.line - 1]


def test_the_kernels_may_be_in_a_graph(built, tmp_path):
    command = (built / "graphs", "captured", "captured")
    _, result = in_program(tmp_path, "contend", "--victim", "scale", "--enemy", "add", "-s", 2, "--", *command)
    assert result["victim"]["l2.read_sectors"].median * 32 == approx(4 << 20, rel=0.01)


@pytest.mark.frameworks
def test_split_takes_a_librarys_gemm_from_a_python_program(torch, tmp_path):
    _, result = in_program(tmp_path, "split", "--victim", "nvjet|gemm", "--enemy", "reduce", "--", EXAMPLE)
    assert sum(plan.recommended for plan in result.plans) == 1


@pytest.mark.frameworks
def test_the_examples_gemm_is_found_to_wait_and_priority_helps(torch, tmp_path):
    names = ("--victim", "nvjet|gemm", "--enemy", "reduce")
    _, result = in_program(tmp_path, "contend", "--why", "--share-sms", *names, "--", EXAMPLE)
    together = result["together"]
    assert max(together.causes, key=lambda each: each.ns.median).cause == "waiting"
    assert together.evidence["remedy"]["latency_ns"]["median"] < together.grid("victim").time_ns.median
    assert "no-overlap" not in codes(result)


@pytest.mark.frameworks
def test_the_examples_sum_has_its_own_misses(torch, tmp_path):
    """Its 90 launches take turns at three windows of 127 MiB. One begins the array that it reads.

    Another follows a stray pointer in its argument, and lies in that array or not as the addresses fall.
    """
    _, result = in_program(tmp_path, "run", "--victim", "reduce", EXAMPLE)
    whole, *parts = (each.grid("victim") for each in result)
    assert whole["l2.read_hit_pct"].median < 5
    assert 0.95 < whole["l2.read_sectors"].median * 32 / (90 * 127 * MIB) < 2 * 1.05
    assert sum(each["l2.read_sectors"].median for each in parts) == approx(whole["l2.read_sectors"].median)


def test_the_victims_hit_rates_alone_and_contended_are_apart(built, tmp_path):
    options = ("--victim", "victim", "--replay", "application")
    _, result = in_program(tmp_path, "run", *options, built / "chasers")
    alone, contended = (result[name].grid("victim") for name in ("alone", "contended"))
    assert [each["l2.read_sectors"].median for each in (alone, contended)] == approx([5 * 32 * 8 * 10240] * 2, rel=0.01)
    assert (alone["l2.read_hit_pct"].median > 93, contended["l2.read_hit_pct"].median < 4) == (True, True)


def victims_mebibytes(result):
    [whole] = (each for each in result if each.path == ("program",))
    return whole.grid("victim")["l2.read_sectors"].median * 32 / MIB


@pytest.mark.parametrize(
    ("options", "rounds", "mebibytes"),
    [("--replay application", 1, 20), ("--victim-stream 1", 12, 12 * 16), ("--victim-stream 2", 12, 12 * 4)],
)
def test_all_of_a_victims_arrays_are_tagged_and_only_on_its_stream(built, tmp_path, options, rounds, mebibytes):
    _, result = in_program(tmp_path, "run", "--victim", "both", *options.split(), built / "inputs", "apart", rounds)
    assert victims_mebibytes(result) == approx(mebibytes, rel=0.01)


def test_a_process_without_the_victim_gives_way_to_one_with_it(built, tmp_path):
    script = 'mkfifo "$1"; "$0" waiting <"$1" | (exec 3>"$1"; read line; "$0" apart 6; :)'
    options = ("--victim", "both", "--victim-stream", 1)
    _, result = in_program(tmp_path, "run", *options, "sh", "-c", script, built / "inputs", tmp_path / "over")
    assert victims_mebibytes(result) == approx(6 * 16, rel=0.01)


def test_the_earlier_launch_of_a_pair_finds_its_inputs_as_they_were(built, tmp_path):
    names = ("--victim", "gather", "--enemy", "scan", "--repeat", 2)
    _, result = in_program(tmp_path, "contend", *names, "--", built / "inputs", "reused")
    assert result["victim"]["l2.read_sectors"].median * 32 == approx(36 * MIB, rel=0.01)
