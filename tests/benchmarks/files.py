"""Time and memory of `report` and `compare` on large results: python tests/benchmarks/files.py

It needs no GPU, and prints a Markdown table.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "docs/examples/capacity.json"
# In a process of its own, since a child's peak memory starts from its parent's.
WRITE = """
import sys, cuptiprof
from dataclasses import replace
result, count = cuptiprof.load(sys.argv[1]), int(sys.argv[2])
ranges = (replace(result.ranges[n % len(result.ranges)], occurrence=n, point={}) for n in range(count))
replace(result, ranges=tuple(ranges)).save(sys.argv[3])
"""


def cost(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "cuptiprof", *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


print("| ranges | file | `report` | `report --csv` | `report --html` | `compare` |", "| --- " * 6 + "|", sep="\n")
with tempfile.TemporaryDirectory() as folder:
    for count in (1_000, 10_000):
        path = f"{folder}/{count}.json"
        subprocess.run([sys.executable, "-c", WRITE, SOURCE, str(count), path], check=True)
        reports = [cost("report", path, *flags) for flags in ([], ["--csv"], ["--html", f"{folder}/page.html"])]
        cells = [f"{count:,}", f"{os.path.getsize(path) / 2**20:.1f} MiB", *reports, cost("compare", path, path)]
        print(f"| {' | '.join(cells)} |", flush=True)
