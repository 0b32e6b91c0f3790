"""A native program under cuptiprof and under ncu, each as a whole process: python tests/benchmarks/native.py

It needs a GPU, nvcc and ncu, takes about 40 s, and prints a Markdown table.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from work import METRICS

RUNS = 5
SECTORS = "2097152"  # that each of its three kernels reads
CASES = {"three metrics in two passes": METRICS, "one metric": METRICS[:1]}


def wall(*command, sectors=0):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        output = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ).stdout
        times.append(time.perf_counter() - start)
        assert "3" in output.splitlines() and output.replace(",", "").count(SECTORS) >= sectors, output
    return statistics.median(times)


with tempfile.TemporaryDirectory() as folder:
    os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)  # as after `pip install`, which compiles to bytecode
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    program = f"{folder}/native"
    subprocess.run(
        ["nvcc", "-arch=native", Path(__file__).parents[1] / "programs/native.cu", "-o", program], check=True
    )
    print("| three kernels, whole process | `cuptiprof ncu` | ncu | ratio |\n|---|---|---|---|")
    for name, metrics in CASES.items():
        options = ["--clock-control", "none", "--metrics", ",".join(metrics), program]
        ours = wall(sys.executable, "-m", "cuptiprof", "ncu", *options, sectors=3)
        theirs = wall("ncu", *options, sectors=3)
        print(f"| {name} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.2f}x faster |", flush=True)
    print(f"| no profiler | {wall(program):.2f} s | | |")
