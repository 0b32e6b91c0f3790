"""cuptiprof against ncu and a bare loop of CUPTI calls, on the same work: python tests/benchmarks/speed.py

It needs a GPU, ncu, nvcc and PyTorch, takes about five minutes, and prints Markdown tables.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import model
from whole_process import median_seconds
from work import METRICS, SIZE

HERE = Path(__file__).parent
CUPTIPROF = [sys.executable, "-m", "cuptiprof"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=3, help="of each whole process; the median counts")
parser.add_argument("--ncu-ranges", type=int, default=30, help="from which ncu's cost of a further range is taken")
parser.add_argument("--ncu-kernels", type=int, help="of a model's step that ncu takes, if not all")
parser.add_argument("--only", choices=("ranges", "model", "launches"), nargs="+", help="of the three tables")
options = parser.parse_args()

# Both sides run from bytecode, as after `pip install`. Where an image has none, importing numpy takes 0.25 s longer.
bytecode = tempfile.TemporaryDirectory()
os.environ.setdefault("PYTHONPYCACHEPREFIX", bytecode.name)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout


def wall(*command, runs=options.runs, expect=""):
    return median_seconds(list(map(str, command)), runs, lambda output: expect in output.replace(",", ""))


def ncu(mode, ranges, **runs):
    flags = ["--clock-control", "none", "--replay-mode", mode, "--metrics", ",".join(METRICS)]
    return wall("ncu", *flags, sys.executable, HERE / "work.py", ranges, expect=str(SIZE // 32), **runs)


def case(*arguments):
    return json.loads(run(sys.executable, HERE / "cases.py", *arguments))


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def ranges():
    times = case("kernels")

    whole = wall(*CUPTIPROF, "range", f"stream:size={SIZE}", "--metrics", ",".join(METRICS), expect=str(SIZE // 32))
    first = {mode: ncu(mode, 1) for mode in ("kernel", "range")}
    modes = "ncu: {kernel:.2f} s by kernel, {range:.2f} s by range".format_map(first)
    yield ("whole process, one range", f"{whole:.2f} s", modes, f"{min(first.values()) / whole:.2f}x faster")
    yield ("", "", f"no profiler: {wall(sys.executable, HERE / 'work.py', 1):.2f} s", "")

    thousand, bare = case("ours", 1000), case("bare", 1000)
    each = 1e3 * thousand["each"]
    further = {
        mode: 1e3 * (ncu(mode, 1 + options.ncu_ranges, runs=1) - first[mode]) / options.ncu_ranges for mode in first
    }
    modes = "ncu: {kernel:.0f} ms by kernel, {range:.0f} ms by range".format_map(further)
    yield ("each further range, of 1,000", f"{each:.2f} ms", modes, f"{min(further.values()) / each:.0f}x faster")
    yield ("", "", f"bare loop: {1e3 * bare['each']:.2f} ms", f"{thousand['each'] / bare['each']:.2f}x the time")

    many = case("ours", 10_000)
    yield (
        "10,000 ranges",
        f"{many['total']:.1f} s",
        f"1,000 ranges: {thousand['total']:.2f} s",
        f"{many['total'] / thousand['total']:.1f}x the time, {many['peak_mib'] - thousand['peak_mib']:.0f} MiB more",
    )

    latency = {name: f"{1e3 * value:.0f} ms" for name, value in case("latency").items()}
    ours, floor = "{open} for 10 repeats, {single} for 1", "bare CUPTI calls for 1: {bare}"
    yield ("a further measurement on an open `Profiler`", ours.format_map(latency), floor.format_map(latency), "")
    yield ("a further `profile()`", latency["function"], "", "")

    driver = 2 * (4 << 30) / times["driver"]
    for name, buffers in (("stream", 1), ("copy", 2)):
        rate = buffers * (4 << 30) / times[name]
        yield (
            f"`{name}` over 4 GiB",
            f"{rate:,.0f} GB/s",
            f"the driver's copy: {driver:,.0f} GB/s",
            f"{rate / driver:.0%}",
        )
    change = f"{times['profiled'] / times['unprofiled'] - 1:+.1%}"
    yield (
        "a kernel's time in a range",
        f"{times['profiled'] / 1e3:.1f} us",
        f"no profiler: {times['unprofiled'] / 1e3:.1f} us",
        change,
    )

    idle = f"`python -c pass`: {1e3 * wall(sys.executable, '-c', 'pass', runs=5):.0f} ms"
    yield ("`cuptiprof --help`", f"{1e3 * wall(*CUPTIPROF, '--help', runs=5):.0f} ms", idle, "")
    yield (
        "`import cuptiprof`, whole process",
        f"{1e3 * wall(sys.executable, '-c', 'import cuptiprof', runs=5):.0f} ms",
        idle,
        "",
    )


environment = json.loads(run(*CUPTIPROF, "range", "stream", "--set", "dram", "--format", "json"))["environment"]
print("{gpu}, driver {driver}, CUPTI {cupti}".format_map(environment), run("ncu", "--version").splitlines()[-1])
tables = {
    "model": lambda: model.rows(options.ncu_kernels),
    "launches": lambda: [model.many_launches()],
    "ranges": ranges,
}
for name in options.only or tables:
    print()
    row("what", "cuptiprof", "against", "ratio")
    row(*["---"] * 4)
    for cells in tables[name]():
        row(*cells)
