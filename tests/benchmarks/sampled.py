"""What the bare `run` costs a program, beside a plain run and other profilers: python tests/benchmarks/sampled.py

It needs a GPU, PyTorch, nvcc and ncu, and prints Markdown tables. A number sets the runs of each command. With --parts
it also times `run` without stacks, and without samples either, to show which part of it costs a given host the most.
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from whole_process import built

TESTS = Path(__file__).parents[1]
RUNS = next((int(word) for word in sys.argv[1:] if word.isdigit()), 3)
RUN = [sys.executable, "-m", "cuptiprof", "run"]
LOOP = [TESTS / "kernels/training_loop.py", "--steps", 100, "--tokens", 16384, 128]
PARTS = ("--no-stacks", "--no-stacks --set time") if "--parts" in sys.argv else ()
TRAININGS = {
    "no profiler": [sys.executable, *LOOP],
    "`cuptiprof run`": [*RUN, *LOOP],
    **{f"`cuptiprof run {options}`": [*RUN, *options.split(), *LOOP] for options in PARTS},
    "torch.profiler": [sys.executable, *LOOP, "--torch-profiler"],
}


def medians(*commands, runs=RUNS):
    """Returns for each command its seconds, and then the milliseconds of each of its loops' steps. They take turns."""
    found = [[] for _ in commands]
    for _ in range(runs):
        for own, command in zip(found, commands, strict=True):
            start = time.perf_counter()
            done = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
            steps = map(float, re.findall(r"^step (\S+)$", done.stderr, re.MULTILINE))
            own.append((time.perf_counter() - start, *steps))
    return [[*map(statistics.median, zip(*own, strict=True))] for own in found]


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


with built("native") as native:
    row("training", "a step of 16,384 tokens", "a step of 128 tokens", "the whole process")
    row(*["---"] * 4)
    found = medians(*TRAININGS.values())
    for name, (seconds, *steps) in zip(TRAININGS, found, strict=True):
        cells = (f"{each:.2f} ms, {each / plain - 1:+.1%}" for each, plain in zip(steps, found[0][1:], strict=True))
        row(name, *cells, f"{seconds:.1f} s")

    ncu = ["ncu", "--clock-control", "none", "--metrics", "dram__bytes_read.sum", native]
    [plain], [ours], [theirs] = medians([native], [*RUN, native], ncu, runs=RUNS + 2)
    print()
    row("the whole process", "no profiler", "`cuptiprof run`", "ncu, one metric")
    row(*["---"] * 4)
    row("a native program of three kernels", f"{plain:.2f} s", f"{ours:.2f} s", f"{theirs:.2f} s, {theirs / ours:.2f}x")
