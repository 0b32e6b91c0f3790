"""Time and memory of `report` and `compare` on large results: python tests/benchmarks/files.py

It needs no GPU, and prints three Markdown tables.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).parents[1]
# Each is written by a process of its own, since a child's peak memory starts from its parent's.
RANGES = f"""
import sys, cuptiprof
from dataclasses import replace
result, count = cuptiprof.load("{TESTS.parent}/docs/examples/capacity.json"), int(sys.argv[1])
ranges = (replace(result.ranges[n % len(result.ranges)], occurrence=n, point={{}}) for n in range(count))
replace(result, ranges=tuple(ranges)).save(sys.argv[2])
"""
LAUNCHES = f"""
import sys, cuptiprof
sys.path.append("{TESTS}")
from support.traces import lengthened
result = lengthened(cuptiprof.load("{TESTS}/data/training-trace.json.gz"), int(sys.argv[1]))
result.save(sys.argv[2]), result.save(sys.argv[2] + ".gz")
"""
# Every stream is always busy, so each launch overlaps a launch of every other stream.
STREAMS = f"""
import sys, numpy, cuptiprof
from dataclasses import replace
from cuptiprof.result.events import TracedRanges
sys.path.append("{TESTS}")
from support.traces import lengthened
result, streams = lengthened(cuptiprof.load("{TESTS}/data/training-trace.json.gz"), 400_000), int(sys.argv[1])
rows, [origin], apart_ns = result.events.activity, result.events.origins, 10_000
numbers = numpy.arange(len(rows))
rows["stream"], rows["start_ns"] = 1 + numbers % streams, rows["start_ns"][0] + apart_ns * numbers
rows["duration_ns"] = rows["beside_ns"] = apart_ns * streams
rows["busy_ns"], rows["idle_ns"] = apart_ns, 0
whole = replace(origin, settings=replace(origin.settings, all_launches=True))
replace(result, ranges=TracedRanges((), replace(result.events, origins=(whole,)))).save(sys.argv[2])
"""


def cost(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "cuptiprof", *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


with tempfile.TemporaryDirectory() as folder:
    path, page = f"{folder}/result.json", ["--html", f"{folder}/page.html"]
    row("traced launches", "bytes a launch", "with .gz", "`report`", "`report --html`", "`compare --by kernel`")
    row(*["---"] * 6)
    for count in (100_000, 1_000_000):
        subprocess.run([sys.executable, "-c", LAUNCHES, str(count), path], check=True)
        sizes = [f"{os.path.getsize(name) / count:.0f}" for name in (path, f"{path}.gz")]
        costs = cost("report", path), cost("report", path, *page), cost("compare", path, path, "--by", "kernel")
        row(f"{count:,}", *sizes, *costs)
    print()
    row("ranges", "file", "`report`", "`report --csv`", "`report --html`", "`compare`")
    row(*["---"] * 6)
    for count in (1_000, 10_000):
        subprocess.run([sys.executable, "-c", RANGES, str(count), path], check=True)
        reports = [cost("report", path, *flags) for flags in ([], ["--csv"], page)]
        row(f"{count:,}", f"{os.path.getsize(path) / 2**20:.1f} MiB", *reports, cost("compare", path, path))
    print()
    row("streams, for 400,000 launches", "`report`", "`report --by overlap`")
    row(*["---"] * 3)
    for count in (2, 32):
        subprocess.run([sys.executable, "-c", STREAMS, str(count), path], check=True)
        row(f"{count}", cost("report", path), cost("report", path, "--by", "overlap"))
