"""Periods of a real server: on demand, by the clock, and between its own start and stop calls."""

import subprocess
from contextlib import contextmanager

import pytest
from pytest import approx
from support.tools import COMMAND, MIB, TESTS, codes, run_cli

import cuptiprof
from cuptiprof.formulas import SM_READS

SERVER = TESTS / "kernels/token_server.py"
WEIGHT_BYTES = 3 * 2 * 2048 * 8192 * 2  # which the prefill and each of four tokens read, and L2 cannot hold
BY_CALLS = ("--set", "sampled", "--profile-from-start", "off")


@contextmanager
def serving(*options, does=()):
    """Yields the command once it has served for a second. Its answers must not change."""
    command = [*COMMAND, "run", *map(str, options), SERVER, "60", *does]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            first = run.stdout.readline()
            yield run
            assert run.poll() is None
        finally:
            run.terminate()
            lines, errors = run.communicate(timeout=30)
            print(first, lines, errors)
    assert {line.split()[-1] for line in lines.splitlines() if "answer" in line} <= {first.split()[-1]}


def captured(run, path, *options):
    done = run_cli("capture", run.pid, "-o", path, *options)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return cuptiprof.load(path)


def check_requests(result):
    modules = {row.name: row for row in result.by_module()}
    layers = [modules[f"Sequential.*.{name}"] for name in ("up", "down")]
    assert sum(row.dram_read_bytes for row in layers) / result.step.count == approx(5 * WEIGHT_BYTES, rel=0.1)
    assert sum(row.time_ns for row in modules.values() if row.name.startswith("Sequential")) > 0.95 * sum(
        row.time_ns for row in modules.values()
    )
    assert [each.message for each in result.findings if each.code != "gpu-shared"] == []


def has_free_counters():
    return cuptiprof.profile("stream:size=16M", metrics=SM_READS, repeat=1).ranges[0][SM_READS].median >= 16 * MIB / 32


@pytest.mark.frameworks
def test_captures_have_counters_and_a_graphs_modules_and_leave_the_counters_free(torch, tmp_path):
    with serving("--on-demand") as run:
        assert has_free_counters()
        first, second = (captured(run, tmp_path / f"{number}.json") for number in range(2))
        assert has_free_counters()
    for result in (first, second):
        check_requests(result)
        assert "prefill" in {row.name for row in result.by_range()}
        launches = result.events.activity["start_ns"]
        assert launches.max() - launches.min() == approx(2e9, rel=0.1)
    assert (second.step.launches, second.step.kernel_ns) == approx(
        (first.step.launches, first.step.kernel_ns), rel=0.05
    )


@pytest.mark.frameworks
def test_a_dormant_server_uses_torch_profiler_and_is_captured_afterwards(torch, tmp_path):
    with serving("--on-demand", does=["torch.profiler"]) as run:
        records = int(next(line for line in run.stdout if "of its own" in line).split()[0])
        result = captured(run, tmp_path / "r.json")
    assert result.step.launches <= records < result.step.launches + 20  # with its copy, its fills and its range
    assert (result.by_kernel()[0].dram_read_bytes > 0, "not-measured" in codes(result)) == (True, True)


@pytest.mark.frameworks
def test_the_programs_own_calls_give_a_report_while_it_runs_on(torch, tmp_path):
    with serving(*BY_CALLS, "-o", tmp_path / "r.json", does=["start-stop"]) as run:
        next(line for line in run.stderr if "A step takes" in line)
        assert has_free_counters()
    check_requests(result := cuptiprof.load(tmp_path / "r.json"))
    assert (len(result.ranges), result.complete) == (100 * result.step.launches, True)


@pytest.mark.frameworks
def test_the_clock_gives_a_report_while_it_runs_on(torch, tmp_path):
    with serving("--delay", "9s", "--duration", "2s", "-o", tmp_path / "r.json") as run:
        next(line for line in run.stderr if "A step takes" in line)
        assert has_free_counters()
    check_requests(result := cuptiprof.load(tmp_path / "r.json"))
    launches = result.events.activity["start_ns"]
    assert launches.max() - launches.min() == approx(2e9, rel=0.1)


def test_a_native_programs_one_marked_launch(measure):
    [row] = measure(" ".join(BY_CALLS), "native", metrics=None).by_kernel()
    assert (row.launches, row.function, row.sampled_launches) == (1, "main", 1)
