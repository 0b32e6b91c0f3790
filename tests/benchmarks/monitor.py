"""What `timeline --duration` reads of a known load in another process, and how much it slows it. It needs a GPU.

python tests/benchmarks/monitor.py
"""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import load

SECONDS, ROUNDS = 1.5, 3

alone, watched = [], []
with load.running() as steps:
    for _ in range(ROUNDS):
        began = time.time()
        time.sleep(SECONDS)
        alone.append((began, time.time()))
        watched.append(load.watch(f"{SECONDS}s"))

own_alone = statistics.mean(steps.bytes_per_second(*span) for span in alone)
own_watched = statistics.mean(steps.bytes_per_second(*span) for _, *span in watched)
read = statistics.mean(
    sum(float(row["dram.read_bytes"]) for row in rows) / (end - start) for rows, start, end in watched
)
longest_ms = 1e3 * max(later - earlier for earlier, later in zip(steps.ends[2:], steps.ends[3:], strict=False))
usual_ms = 1e3 * load.SIZE * load.READS_A_STEP / own_alone
for what, value, against, reference in (
    ("DRAM reads", read, "by the load's own clock", own_watched),
    ("the load's rate", own_watched, "unwatched", own_alone),
):
    print(
        f"| {what} | {value / 1e9:,.0f} GB/s | {against}: {reference / 1e9:,.0f} GB/s | {value / reference - 1:+.2%} |"
    )
print(f"| its longest step, with sampling's start and end | {longest_ms:.1f} ms | usual: {usual_ms:.1f} ms | |")
