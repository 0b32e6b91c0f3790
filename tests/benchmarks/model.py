"""Each way of measuring by kernel, and ncu, on a transformer's step. speed.py calls `rows`.

As a script it prints the seconds that `profile()` takes for a step of each number of layers: python model.py 24 240
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from work import METRICS

import cuptiprof

TESTS = Path(__file__).parents[1]
MODEL = [sys.executable, TESTS / "kernels/transformer.py"]
LAYERS, MORE_LAYERS = 24, 480  # the cost of a further kernel is taken between the two
TWO_PASSES = ["--metrics", ",".join(METRICS)]
IN_STEP = ["--nvtx-include", "step/"]
TOKENS = {"32,768 tokens, bound by the GPU": 32768, "128 tokens, bound by launches": 128}


class Run:
    """A whole process."""

    def __init__(self, *command):
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )
        with process.stdout:
            self.output = process.stdout.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        self.seconds, self.peak_mib = time.perf_counter() - start, usage.ru_maxrss / 1024
        assert not process.returncode, command


def ours(*arguments):
    return Run(sys.executable, "-m", "cuptiprof", "run", *arguments)


def rows(ncu_kernels):
    """With `ncu_kernels`, ncu and kernel replay take only that many, and ncu's whole process is left out."""
    plain = Run(*MODEL, "--steps", 4)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        ours("--set", "time", *IN_STEP, "-o", file.name, *MODEL)
        kernels = len(cuptiprof.load(file.name).ranges)
    replayed = ncu_kernels or kernels
    further = (kernels - 1) * (MORE_LAYERS / LAYERS - 1)
    ncu = ["ncu", "--clock-control", "none", "--nvtx", *IN_STEP, *TWO_PASSES]
    first, whole = (Run(*ncu, "-c", count, *MODEL).seconds for count in (1, replayed))
    theirs = (whole - first) / (replayed - 1)

    def each(way, seconds):
        return (
            f"{way}, each further kernel",
            f"{1e3 * seconds:.2f} ms",
            f"ncu: {1e3 * theirs:.0f} ms",
            f"{theirs / seconds:.1f}x faster",
        )

    def short_and_long(*options, steps=1):
        return [ours(*options, *MODEL, "--steps", steps, "--layers", layers) for layers in (LAYERS, MORE_LAYERS)]

    short, long = map(float, Run(sys.executable, __file__, LAYERS, MORE_LAYERS).output.split())
    yield each('`replay="step"`', (long - short) / further)
    yield f"the same, all {kernels} kernels of a step", f"{short:.2f} s", "", ""
    short, long = short_and_long(*IN_STEP, "--set", "one-pass")
    yield each("`run --set one-pass`", (long.seconds - short.seconds) / further)
    short, long = short_and_long("--step", "step", *TWO_PASSES, steps=4)
    assert short.output == plain.output
    yield each("`run --step`", (long.seconds - short.seconds) / further)
    yield "the same, whole process", f"{short.seconds:.1f} s", f"no profiler: {plain.seconds:.1f} s", ""
    one, all_ = (ours(*IN_STEP, *TWO_PASSES, "-c", count, *MODEL).seconds for count in (1, replayed))
    yield each("`run --replay kernel`", (all_ - one) / (replayed - 1))
    again = ours("--replay", "application", *IN_STEP, *TWO_PASSES, *MODEL).seconds
    against = ("", "") if ncu_kernels else (f"ncu: {whole:.1f} s", f"{whole / again:.1f}x faster")
    yield "`run --replay application`, whole process", f"{again:.1f} s", *against
    yield from paces()


def paces():
    program = [*MODEL, "--steps", 60, "--pace", *TOKENS.values()]
    pairs = [(ours("--set", "time", *program), Run(*program)) for _ in range(2)]
    for place, size in enumerate(TOKENS):
        traced, plain = (
            statistics.fmean(float(run.output.split()[place]) for run in runs) for runs in zip(*pairs, strict=True)
        )
        yield (
            f"`run --set time`, a step of {size}",
            f"{1e3 * traced:.2f} ms",
            f"no profiler: {1e3 * plain:.2f} ms",
            f"{traced / plain - 1:+.1%}",
        )


def many_launches():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["nvcc", "-arch=native", TESTS / "programs/many.cu", "-o", f"{folder}/many"], check=True)
        few, many = (
            ours("--set", "dram", "--cache", "keep", f"{folder}/many", count, 1) for count in (10_000, 100_000)
        )
    words = "{0.seconds:.1f} s, {0.peak_mib:.0f} MiB".format
    return (
        "`run --set dram`, 100,000 launches",
        words(many),
        f"10,000: {words(few)}",
        f"{many.seconds / few.seconds:.1f}x the time",
    )


def profile_seconds(layers):
    sys.path.insert(0, str(TESTS / "kernels"))
    from transformer import make_step

    step, _ = make_step(layers)
    step()
    start = time.perf_counter()
    result = cuptiprof.profile(step, per_kernel=True, replay="step", metrics=METRICS, repeat=1)
    seconds = time.perf_counter() - start
    assert all(each[name].median is not None for each in result for name in METRICS)
    return seconds


if __name__ == "__main__":
    profile_seconds(1)  # loads CUPTI
    print(*(profile_seconds(int(layers)) for layers in sys.argv[1:]))
