"""How far sampled DRAM reads are from exact counts, and how much each varies: python tests/benchmarks/accuracy.py

It needs a GPU and PyTorch, and prints a Markdown table. Both ways take turns on one model, since what a kernel finds in
L2 depends on where its arrays lie. Given a folder, it also saves each result there, with its samples.
"""

import runpy
import statistics
import sys
from pathlib import Path

import cuptiprof

RUNS, STEPS, LEAST_SHARE = 8, 150, 0.01
FOLDER = Path(sys.argv[1]) if sys.argv[1:] else None
LOOP = runpy.run_path(str(Path(__file__).parents[1] / "kernels/training_loop.py"))


def reads_in_a_step(result, steps, name):
    """By kernel."""
    if FOLDER:
        result.save(FOLDER / f"{name}.json.gz")
    return {row.name: row.dram_read_bytes / steps for row in result.by_kernel() if row.dram_read_bytes}


def spread(runs, kernel, mean):
    errors = [run[kernel] / mean - 1 for run in runs if kernel in run]
    return f"{min(errors):+.1%} to {max(errors):+.1%} in {len(errors)} runs" if errors else "n/a"


step, _ = LOOP["make_step"]()
LOOP["train"](step, 8)
sampled, exact = [], []
for run in range(RUNS):
    with cuptiprof.record() as recording:
        LOOP["train"](step, STEPS)
    sampled.append(reads_in_a_step(recording.result, recording.result.step.count, f"sampled-{run}"))
    counted = cuptiprof.profile(
        step, metrics=["dram.read_bytes"], per_kernel=True, replay="step", restore=False, cache="keep", repeat=1
    )
    exact.append(reads_in_a_step(counted, 1, f"exact-{run}"))

means = {kernel: statistics.mean(run.get(kernel, 0) for run in exact) for kernel in exact[0]}
print("| kernel | the mean exact count | exact counts | sampled |\n|---|---|---|---|")
for kernel, mean in means.items():
    if mean > LEAST_SHARE * sum(means.values()):
        cells = (kernel[:70], f"{mean / 2**20:.1f} MiB", spread(exact, kernel, mean), spread(sampled, kernel, mean))
        print(f"| {' | '.join(cells)} |")
