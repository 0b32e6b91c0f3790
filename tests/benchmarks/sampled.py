"""What the bare `run` costs a program, beside a plain run and other profilers: python tests/benchmarks/sampled.py

It needs a GPU, PyTorch, nvcc and ncu, and prints a Markdown table. An argument sets the number of runs of each.
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from whole_process import built

TESTS = Path(__file__).parents[1]
RUNS = int(sys.argv[1]) if sys.argv[1:] else 3
RUN = [sys.executable, "-m", "cuptiprof", "run"]
LOOP = [TESTS / "kernels/training_loop.py", "--steps", 100, "--tokens", 16384, 128]
STEPS = ("a step of 16,384 tokens, bound by the GPU", "a step of 128 tokens, bound by launches")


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
    row("what", "no profiler", "`cuptiprof run`", "against")
    row(*["---"] * 4)
    plain, ours, theirs = medians([sys.executable, *LOOP], [*RUN, *LOOP], [sys.executable, *LOOP, "--torch-profiler"])
    for place, name in enumerate(STEPS, 1):
        slower = [f"{each[place]:.2f} ms, {each[place] / plain[place] - 1:+.1%}" for each in (ours, theirs)]
        row(name, f"{plain[place]:.2f} ms", slower[0], f"torch.profiler: {slower[1]}")
    row("that whole process", f"{plain[0]:.1f} s", f"{ours[0]:.1f} s", f"torch.profiler: {theirs[0]:.1f} s")

    ncu = ["ncu", "--clock-control", "none", "--metrics", "dram__bytes_read.sum", native]
    [plain], [ours], [theirs] = medians([native], [*RUN, native], ncu, runs=RUNS + 2)
    against = f"ncu, one metric: {theirs:.2f} s, {theirs / ours:.2f}x"
    row("a native program of three kernels", f"{plain:.2f} s", f"{ours:.2f} s", against)
