"""`run` and `Profiler` give the same launches, values and findings, for each program on each schedule.

They are meant to differ in their defaults for the cache and the repeats, so both are stated here.
"""

import re
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import pytest
from support.scripts import HITS, SECTORS

import cuptiprof

STEPS = 12


def plain(fake, scope, data):
    for sectors in (1, 2, 4, 8):
        data.read(size=32 * sectors, name="ab"[sectors > 2], shape=(sectors, 1, 1, 64, 1, 1))


def nested(fake, scope, data):
    data.read(size=32)
    with scope("attention"):
        data.read(size=64)
        with scope("softmax"):
            data.read(size=128, name="b")
    data.read(size=256)


def with_collectives(fake, scope, data):
    for sectors, name in enumerate(("a", "ncclDevKernel_AllReduce", "b", "c", "ncclDevKernel_Broadcast", "b"), 1):
        data.read(size=32 * sectors, name=name)


def numbered(fake, scope, data):
    data.batches = getattr(data, "batches", 0) + 1
    with scope(f"batch {data.batches}"):
        data.read(size=96, name="b")


def with_a_graph(fake, scope, data):
    if not hasattr(data, "graph"):
        data.graph = fake.graph_of(lambda stream: [data.read(stream, 32 * n, "ab"[n % 2]) for n in (1, 2, 3)])
    data.read(size=512)
    fake.launch_graph(data.graph)


def with_a_whole_graph(fake, scope, data):
    if not hasattr(data, "graph"):
        data.graph = fake.graph_of(lambda stream: data.read(stream, 64, "b", kind="CONDITIONAL"))
    fake.launch_graph(data.graph)
    data.read(size=512, name="b")


def wasteful(fake, scope, data):
    data.read(size=32, name="b", shape=(2, 1, 1, 64, 1, 1), hold_ns=1_000_000)


class Schedule(NamedTuple):
    options: str  # of `run`
    keywords: dict  # of `Profiler`, for the same
    steps: int = 1  # that the command runs
    replays: bool = False  # the `Profiler` runs the work in its loop


ONE, TWO = f"--metrics {SECTORS}", f"--metrics {SECTORS},{HITS}"
KERNELS = {"per_kernel": True, "repeat": 1, "cache": "cold"}
BY_STEP = {**KERNELS, "metrics": [SECTORS, HITS], "replay": "step"}
TIMES = {"per_kernel": True, "set": "time"}
BY_KERNEL = {
    "once": Schedule(f"--per-kernel {ONE}", {**KERNELS, "metrics": SECTORS}),
    "once, cache kept": Schedule(f"--per-kernel {ONE} --cache keep", {**KERNELS, "metrics": SECTORS, "cache": "keep"}),
    "replayed": Schedule(f"--per-kernel {TWO} --repeat 2", {**KERNELS, "metrics": [SECTORS, HITS], "repeat": 2}),
    "by step": Schedule(f"--step step {TWO} --cache cold", BY_STEP, STEPS, replays=True),
    "by run": Schedule(f"--per-kernel --replay application {TWO} --cache cold", BY_STEP, replays=True),
    "traced": Schedule("--per-kernel --set time", TIMES),
    "traced by step": Schedule("--step step --set time", {**TIMES, "repeat": 3}, 2, replays=True),
}
BY_RANGE = {
    "once": Schedule(ONE, {"metrics": SECTORS}),
    "by run": Schedule(
        f"--replay application {TWO} --cache cold", {"metrics": [SECTORS, HITS], "repeat": 1}, replays=True
    ),
    "timed": Schedule("--set time", {"set": "time"}),
}
FILTERS = {
    "": {},
    "-k ^b": {"kernel": "^b"},
    "-s 2 -c 1": {"launch_skip": 2, "launch_count": 1},
    "-s 1 -c 2": {"launch_skip": 1, "launch_count": 2},
}
CASES = [
    *product([plain, nested, with_collectives, with_a_graph], FILTERS),
    *product([numbered, with_a_whole_graph, wasteful], ["", "-k ^b"]),
]


@pytest.fixture
def through_run(fake, measure):
    def measured(program, schedule, options=""):
        @contextmanager
        def scope(name):
            fake.nvtx(name)
            yield
            fake.nvtx()

        def main():
            data = fake.array(1024)
            for _ in range(schedule.steps):
                with scope("step"):
                    program(fake, scope, data)

        fake.main = main
        return measure("FAKE.main()", "--nvtx", *schedule.options.split(), *options.split(), metrics=None)

    return measured


@pytest.fixture
def through_profiler(fake):
    def measured(program, schedule, **keywords):
        data = fake.array(1024)
        with cuptiprof.Profiler(**schedule.keywords, **keywords) as prof:
            for _ in prof.replays() if schedule.replays else [None]:
                with prof.range("step"):
                    program(fake, prof.range, data)
        return prof.result

    return measured


def outcome(result):
    """All that the entries must agree on. Times differ by a few nanoseconds from launch to launch."""
    ranges = [
        (
            re.sub(r"\d+", "N", "/".join(each.path)),
            each.occurrence,
            {name: value.samples for name, value in each.metrics.items()},
            round(each.grids[0].duration_ns.median / 100_000),
            [(grid.kernels, grid.facts.get("grid")) for grid in each.grids],
            sorted(finding.code for finding in each.findings),
            "idle_ns" in each.evidence and not each.settings.by_step,
        )
        for each in result
    ]
    return ranges, [(each.code, each.data) for each in result.omissions]


@pytest.fixture(autouse=True)
def beside_another_process(fake):
    """So that every launch has a finding."""
    fake.system = replace(fake.system, other_processes=1)


@pytest.mark.parametrize(("program", "options"), CASES, ids=lambda each: getattr(each, "__name__", each))
@pytest.mark.parametrize("schedule", BY_KERNEL)
def test_by_kernel(through_run, through_profiler, schedule, program, options):
    ours = through_profiler(program, BY_KERNEL[schedule], **FILTERS[options])
    assert outcome(through_run(program, BY_KERNEL[schedule], options)) == outcome(ours)
    assert ours.ranges
    assert all("gpu-shared" in [finding.code for finding in each.findings] for each in ours)


@pytest.mark.parametrize("program", [plain, nested, with_collectives, with_a_graph], ids=lambda each: each.__name__)
@pytest.mark.parametrize("schedule", BY_RANGE)
def test_by_range(through_run, through_profiler, schedule, program):
    ours = through_profiler(program, BY_RANGE[schedule])
    assert outcome(through_run(program, BY_RANGE[schedule])) == outcome(ours)
    assert ours.ranges[0].name == "step"


@pytest.mark.parametrize("schedule", BY_KERNEL)
def test_a_collective_has_its_number_like_any_launch(through_run, schedule):
    assert [each.name for each in through_run(with_collectives, BY_KERNEL[schedule], "-s 2 -c 1")] == ["b"]


def test_a_launch_in_numbered_ranges_is_one_launch(through_profiler):
    [launch] = through_profiler(numbered, BY_KERNEL["traced by step"])
    assert (launch.path, len(launch.time_ns.samples)) == (("step", "batch 2", "b"), 3)
