"""Sharing out real samples: five windows of an H200 that serves a transformer, with the launches in them.

A decode step is a graph of kernels that take 2 to 12 us, and some start before the last has ended. The first three
windows have an interval of 10 us, and the others of 2 us.

`training-samples.npz` has some steps of kernels/training_loop.py on an H200, sampled every 20 us and every 2 us, and
the exact DRAM reads of each launch of its step.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy
import pytest
from pytest import approx
from support.tools import DATA, recorded

from cuptiprof.analysis.program.alignment import Samples
from cuptiprof.analysis.program.shares import Work, share_out
from cuptiprof.events.log import Window
from cuptiprof.events.windows import Traced, with_counts
from cuptiprof.result.events import TracedRanges
from cuptiprof.result.tables import AMOUNTS

COARSE, FINE = (0, 1, 2), (3, 4)
TRAINING = numpy.load(DATA / "training-samples.npz")
WEIGHT_BYTES = 2048 * 2048 * 2
# Each of these reads one of a layer's matrices, in multiples of the least, and next to nothing else.
DECODING = {"64x16_64x16_2x1_v_bz_relubias": 4, "64x16_64x16_4x1_v_bz_splitK": 4, "64x16_64x16_4x1_v_bz_bias": 3}


def rows(numbers, shift=0, lacking=None):
    result, stored = recorded("server-launches"), dict(numpy.load(DATA / "server-windows.npz"))
    columns = stored["columns"].tolist()
    if lacking:
        stored["amounts0"].reshape(-1, len(columns))[100, columns.index(lacking)] = numpy.nan
    windows = [
        Window("gpu", "GH100", columns, (stored[f"times{at}"] + shift).tobytes(), stored[f"amounts{at}"].tobytes())
        for at in numbers
    ]
    events = replace(result.events, activity=result.events.activity.copy())
    [events], lost = with_counts([Traced(SimpleNamespace(start=SimpleNamespace(gpus=["gpu"])), events)], windows)
    assert lost == 0
    return {row.name: row for row in replace(result, ranges=TracedRanges((), events)).by_kernel()}


@pytest.mark.parametrize(("numbers", "shift"), [(COARSE, 0), (FINE, 0), (FINE, 7000)], ids=["coarse", "fine", "late"])
def test_a_gemm_of_16_rows_reads_its_weights(numbers, shift):
    found = rows(numbers, shift)
    for name, matrices in DECODING.items():
        [row] = (row for each, row in found.items() if name in each)
        assert (row.dram_read_bytes / row.launches, row.bound) == (approx(matrices * WEIGHT_BYTES, rel=0.025), "dram")


@pytest.mark.parametrize("column", ["active_ns", "dispatches", "dram_read_bytes"])
def test_a_sample_that_lacks_a_counter_costs_only_itself(column):
    whole, found = rows(COARSE), rows(COARSE, lacking=column)
    for name in (name for name in whole if any(part in name for part in DECODING)):
        assert found[name].dram_read_bytes == approx(whole[name].dram_read_bytes, rel=0.01)


def test_the_two_intervals_agree_within_their_uncertainties():
    coarse, fine = rows(COARSE), rows(FINE)
    known = [name for name, row in coarse.items() if None not in (row.dram_read_bytes, fine[name].dram_read_bytes)]
    assert len(known) >= 10
    for name in known:
        allowed = coarse[name].uncertainty["dram_read_bytes"] + fine[name].uncertainty["dram_read_bytes"]
        assert coarse[name].dram_read_bytes == approx(fine[name].dram_read_bytes, abs=allowed), name


def test_a_large_gemm_is_bound_by_its_tensor_cores_and_lowers_the_clock():
    found = rows(COARSE)
    gemm, norm = (next(row for name, row in found.items() if part in name) for part in ("256x128", "layer_norm"))
    flops = gemm.tensor_pct / 100 * gemm.mean_ns / 1e9 * gemm.clock_hz * 132 * 4096  # a cycle, in each SM
    assert (gemm.bound, flops) == ("compute", approx(2 * 1024 * 2048 * 8192, rel=0.04))
    assert gemm.clock_hz < 0.9 * norm.clock_hz


def shared_training(which):
    """Returns each whole launch's place in the step, and its counts."""
    starts, durations, kinds, lanes, is_host_copy, places = TRAINING[f"{which}_work"]
    (begins, lengths), columns = TRAINING[f"{which}_times"], ("cycles", "dram_read_bytes", "tensor_ns")
    amounts = numpy.zeros((len(begins), len(AMOUNTS)))
    amounts[:, [*map(AMOUNTS.index, columns)]] = TRAINING[f"{which}_amounts"].T
    work = Work(starts, starts + durations, kinds, lanes, is_host_copy > 0)
    sampled, counts = share_out(work, Samples(begins, begins + lengths, amounts))
    is_whole = (places[sampled] >= 0) & (counts["sampled_ns"] == durations[sampled])
    return places[sampled][is_whole], counts[is_whole]


def test_kernels_as_short_as_a_sample_read_their_exact_counts():
    """A reduction of 29 us reads nothing in its last 9, and the GEMM after it reads from its start."""
    places, counts = shared_training("coarse")
    means = numpy.bincount(places, counts["dram_read_bytes"]) / numpy.bincount(places)
    found, exact = (numpy.bincount(TRAINING["name_at"], each) for each in (means, TRAINING["exact_reads"]))
    is_large = exact > 0.01 * exact.sum()
    assert (is_large.sum(), found[is_large]) == (26, approx(exact[is_large], rel=0.02))


def test_a_short_gemm_has_its_tensor_cycles_though_the_clock_dips_while_they_run():
    places, counts = shared_training("fine")
    gemm = counts[["64x128_64x8" in name for name in TRAINING["names"][TRAINING["name_at"][places]]]]
    flops = gemm["tensor_ns"] / gemm["sampled_ns"] * gemm["cycles"] * 132 * 4096
    assert flops.mean() == approx(2 * 1024 * 1024 * 8192, rel=0.005)


def test_a_kernel_that_runs_once_keeps_its_bytes_wherever_a_sample_ends():
    """Reads of 512 and 16 MiB follow each other as on an H200, where DRAM's rate swings by 8% from sample to sample."""
    random, edges, sizes = numpy.random.default_rng(0), numpy.arange(0, 400_001, 40_000), (512 << 20, 16 << 20)
    for phase in range(0, 40_000, 200):
        starts = numpy.array([100_000, 228_300]) + phase
        ends = starts + numpy.array([127_000, 5_800])
        done = ((edges - starts[:, None] - 900) / (ends - starts - 1900)[:, None]).clip(0, 1)  # it fills and drains
        long, short = numpy.diff(done) * [1 + 0.028 * random.choice([1, 1, -2], 10), numpy.ones(10)]
        amounts = numpy.zeros((10, len(AMOUNTS)))
        amounts[:, AMOUNTS.index("dram_read_bytes")] = sizes[0] * long / long.sum() + sizes[1] * short
        work = Work(starts, ends, numpy.arange(2), numpy.zeros(2, int), numpy.zeros(2, bool))
        _, counts = share_out(work, Samples(edges[:-1], edges[1:], amounts))
        assert counts["dram_read_bytes"][0] == approx(sizes[0], rel=0.02), phase


def test_a_short_kernel_is_not_charged_less_for_the_idle_end_of_the_last():
    """As seen on an H200: one sample has the last 1.7 us of a read of 512 MiB, and all of a read of 16 MiB."""
    edges, starts = numpy.arange(-33_665, 166_336, 40_000), numpy.array([0, 159_072])
    amounts = numpy.zeros((5, len(AMOUNTS)))
    amounts[:, AMOUNTS.index("dram_read_bytes")] = [*numpy.diff(edges[:5].clip(0)) / edges[4] * (512 << 20), 16_802_048]
    work = Work(starts, numpy.array([128_000, 164_960]), numpy.arange(2), numpy.zeros(2, int), numpy.zeros(2, bool))
    _, [_, brief] = share_out(work, Samples(edges[:-1], edges[1:], amounts))
    assert brief["dram_read_bytes"] == approx(16 << 20, abs=float(brief["dram_read_bytes_error"]))
