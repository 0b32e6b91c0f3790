"""cuptiprof against ncu and a bare loop of CUPTI calls, on the same work: python tests/benchmarks/speed.py

It needs a GPU and ncu, takes about a minute, and prints a Markdown table.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from work import METRICS, SIZE

HERE = Path(__file__).parent
CUPTIPROF = [sys.executable, "-m", "cuptiprof"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=3, help="of each whole process; the median counts")
parser.add_argument("--ncu-ranges", type=int, default=30, help="from which ncu's cost of a further range is taken")
options = parser.parse_args()

# Both sides run from bytecode, as after `pip install`. Where an image has none, importing numpy takes 0.25 s longer.
bytecode = tempfile.TemporaryDirectory()
os.environ.setdefault("PYTHONPYCACHEPREFIX", bytecode.name)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout


def wall(*command, runs=options.runs, expect=""):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        assert expect in run(*command).replace(",", "")
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ncu(mode, ranges, **runs):
    flags = ["--clock-control", "none", "--replay-mode", mode, "--metrics", ",".join(METRICS)]
    return wall("ncu", *flags, sys.executable, HERE / "work.py", ranges, expect=str(SIZE // 32), **runs)


def case(*arguments):
    return json.loads(run(sys.executable, HERE / "cases.py", *arguments))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


times = case("kernels")
print(
    "{gpu}, driver {driver}, CUPTI {cupti}".format_map(times["environment"]), run("ncu", "--version").splitlines()[-1]
)
row("what", "cuptiprof", "against", "ratio")
row(*["---"] * 4)

whole = wall(*CUPTIPROF, "range", f"stream:size={SIZE}", "--metrics", ",".join(METRICS), expect=str(SIZE // 32))
first = {mode: ncu(mode, 1) for mode in ("kernel", "range")}
modes = "ncu: {kernel:.2f} s by kernel, {range:.2f} s by range".format_map(first)
row("whole process, one range", f"{whole:.2f} s", modes, f"{min(first.values()) / whole:.2f}x faster")
row("", "", f"no profiler: {wall(sys.executable, HERE / 'work.py', 1):.2f} s", "")

thousand, bare = case("ours", 1000), case("bare", 1000)
each = 1e3 * thousand["each"]
further = {mode: 1e3 * (ncu(mode, 1 + options.ncu_ranges, runs=1) - first[mode]) / options.ncu_ranges for mode in first}
modes = "ncu: {kernel:.0f} ms by kernel, {range:.0f} ms by range".format_map(further)
row("each further range, of 1,000", f"{each:.2f} ms", modes, f"{min(further.values()) / each:.0f}x faster")
row("", "", f"bare loop: {1e3 * bare['each']:.2f} ms", f"{thousand['each'] / bare['each']:.2f}x the time")

many = case("ours", 10_000)
row(
    "10,000 ranges",
    f"{many['total']:.1f} s",
    f"1,000 ranges: {thousand['total']:.2f} s",
    f"{many['total'] / thousand['total']:.1f}x the time, {many['peak_mib'] - thousand['peak_mib']:.0f} MiB more",
)

latency = {name: f"{1e3 * value:.0f} ms" for name, value in case("latency").items()}
ours, floor = "{open} for 10 repeats, {single} for 1", "bare CUPTI calls for 1: {bare}"
row("a further measurement on an open `Profiler`", ours.format_map(latency), floor.format_map(latency), "")
row("a further `profile()`", latency["function"], "", "")
row("default `contend`, whole process", f"{wall(*CUPTIPROF, 'contend'):.2f} s", "", "")

driver = 2 * (4 << 30) / times["driver"]
for name, buffers in (("stream", 1), ("copy", 2)):
    rate = buffers * (4 << 30) / times[name]
    row(f"`{name}` over 4 GiB", f"{rate:,.0f} GB/s", f"the driver's copy: {driver:,.0f} GB/s", f"{rate / driver:.0%}")
change = f"{times['profiled'] / times['unprofiled'] - 1:+.1%}"
row(
    "a kernel's time in a range",
    f"{times['profiled'] / 1e3:.1f} us",
    f"no profiler: {times['unprofiled'] / 1e3:.1f} us",
    change,
)

idle = f"`python -c pass`: {1e3 * wall(sys.executable, '-c', 'pass', runs=5):.0f} ms"
row("`cuptiprof --help`", f"{1e3 * wall(*CUPTIPROF, '--help', runs=5):.0f} ms", idle, "")
row(
    "`import cuptiprof`, whole process",
    f"{1e3 * wall(sys.executable, '-c', 'import cuptiprof', runs=5):.0f} ms",
    idle,
    "",
)
