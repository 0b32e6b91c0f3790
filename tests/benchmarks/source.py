"""`--source` against ncu's SourceCounters section, each as a whole process. It needs a GPU, nvcc and ncu.

python tests/benchmarks/source.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 3


def wall(*command):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


with tempfile.TemporaryDirectory() as folder:
    os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)  # as after `pip install`, which compiles to bytecode
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    program, code = f"{folder}/transposes", Path(__file__).parents[1] / "programs/transposes.cu"
    subprocess.run(["nvcc", "-arch=native", "-lineinfo", code, "-o", program], check=True)
    print("| whole process | `run --source` | ncu |\n|---|---|---|")
    for name, chosen in {"one kernel": ["-k", "naive"], "two kernels": []}.items():
        ours = wall(sys.executable, "-m", "cuptiprof", "run", "--source", "--set", "dram", *chosen, program)
        theirs = wall("ncu", "--clock-control", "none", "--section", "SourceCounters", *chosen, program)
        print(f"| {name} | {ours:.2f} s | {theirs:.2f} s |", flush=True)
