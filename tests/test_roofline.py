"""What bounds a kernel, and the roofline in the page and the plot."""

import math
import re
from dataclasses import replace
from itertools import combinations

import pytest
from support.launches import H200, by_kernel, dram, grid, launch, loads, saved, times_only, training

from cuptiprof.export import summary_figures
from cuptiprof.loads import CEILINGS, LOADS

TWO_ROOFS = by_kernel(
    [
        launch("gemm", 6000, dram(2e6, 1e6) | {"flops.tensor_bf16": 3e9 - 1e6, "flops.fp32": 1e6} | loads(9, 9, 9, 70)),
        launch("add", 3000, dram(8e6, 4e6) | {"flops.fp32": 3e6, "flops.fp64": 0} | loads(None, 9, 9, 9)),
        launch("copy", 1000, dram(1e6, 1e6) | {"flops.fp32": 0}),
    ]
)


@pytest.mark.parametrize(
    ("percentages", "ns", "bound"),
    [
        ((80, 60, 10, 10), 9000, "dram"),
        ((60, 80, 10, 10), 9000, "l2"),
        ((10, 10, 50, 10), 9000, "l1"),
        ((40, 50, 76, 73), 9000, "compute"),
        ((40, 50, 76, 60), 9000, "l1"),
        ((10, 10, 10, 104), 1000, "compute"),
        ((49.9, 49, 49, 49), 5000, "latency"),
        ((49.9, 49, 49, 49), 4999, "launch"),
        ((None, 89, None, None), 9000, None),
        ((None, 90, None, None), 9000, "l2"),
        ((20, 40, 95, None), 9000, None),  # a GEMM whose tensor pass was never taken
        ((10, 10, None, 10), 9000, None),
        ((10, 10, None, 10), 1000, None),
        ((35, 20, 10, 5, 54), 9000, "issue"),  # a cast
        ((35, 20, 10, 5, 54, 64), 9000, "issue"),
        ((35, 20, 10, 62, 70), 9000, "compute"),
        ((5, 5, 10, 5, 55, 77), 9000, "compute"),
        ((5, 5, 10, 5, 30, 58), 9000, "compute"),
    ],
)
def test_the_verdict(percentages, ns, bound):
    [row] = by_kernel([launch("k", ns, loads(*percentages))] * 3).by_kernel()
    assert (row.bound, row.peak_pct) == (bound, pytest.approx(max(filter(None, percentages))))


def test_no_counters_give_no_verdict():
    [row] = times_only([launch("k", 1000)]).by_kernel()
    assert (row.bound, row.peak_pct, row.loads) == (None, None, {})


def test_a_long_launch_weighs_more_in_the_verdict():
    [row] = by_kernel([launch("k", 1000, loads(100, 0, 0, 0)), launch("k", 9000, loads(0, 0, 0, 60))]).by_kernel()
    assert (row.bound, row.loads) == ("compute", {"dram": 10, "l2": 0, "l1": 0, "compute": 54, "issue": 0})


def test_a_parts_load_is_that_of_its_busiest_counter():
    [row] = by_kernel([launch("k", 1000, dict(zip(LOADS["l2"], (20, 70, 30, 5), strict=True)))]).by_kernel()
    assert row.loads == {"l2": 70}


def test_flops_count_as_a_load_so_that_a_gemm_is_not_bound_by_issue():
    gemm = launch("k", 1000, loads(10, 10, 40, 0, 75) | {"flops.fp32": 0.65 * 67e12 / 1e6})
    [row] = by_kernel([gemm]).by_kernel()
    assert (row.bound, row.loads["compute"]) == ("compute", pytest.approx(65))


def test_a_pass_that_was_never_taken_leaves_no_flops_and_no_bound():
    tensor_pass = {LOADS["compute"][0]: None, "flops.tensor_bf16": None}
    [row] = by_kernel([launch("k", 9000, loads(10, 30, 70, 0, 9) | {"flops.fp32": 0} | tensor_pass)]).by_kernel()
    assert (row.flops, row.flops_per_second, row.bound, "compute" in row.loads) == (None, None, None, False)


@pytest.mark.parametrize(("memory", "sm", "bound"), [(70.5, 30, "dram"), (70, 80, None), (85, 30, None)])
def test_ncus_headlines_rule_the_other_parts_out(memory, sm, bound):
    metrics = dict(zip(CEILINGS, (memory, sm), strict=True)) | loads(70, None, None, None, None)
    assert by_kernel([launch("k", 9000, metrics)]).by_kernel()[0].bound == bound


@pytest.mark.parametrize(("gemm_ns", "bound"), [(9000, None), (21_000, "compute")])
def test_a_sum_of_kernels_gives_its_time_by_bound(cli, tmp_path, gemm_ns, bound):
    kernels = {
        "gemm": (gemm_ns, loads(9, 9, 9, 80)),
        "add": (7000, loads(80, 9, 9, 9)),
        "cast": (6000, loads(9, 9, 9, 0, 60)),
    }
    result = by_kernel([launch(name, ns, metrics, inside=("step",)) for name, (ns, metrics) in kernels.items()])
    [row] = result.by_range()
    assert (row.bound, list(row.time_by_bound.items())) == (
        bound,
        [("compute", gemm_ns), ("dram", 7000), ("issue", 6000)],
    )
    assert "time_by_bound.issue" in cli("report", saved(result, tmp_path), "--by", "range", "--csv").out
    assert bound or "41% compute, 32% dram" in cli("report", saved(result, tmp_path), "--by", "range").out


def test_a_range_of_unlike_kernels_is_not_called_idle():
    grids = (replace(grid("work", 90_000), kernels=("gemm", "add")),)
    assert (
        by_kernel([launch("step", 90_000, loads(40, 10, 10, 40), grids=grids)], per_kernel=False).by_range()[0].bound
        is None
    )


def test_the_hosts_gaps_do_not_make_a_short_kernel_a_long_one():
    step = launch("step", 90_000, loads(10, 10, 10, 10), grids=(grid("k", 2000),))
    assert by_kernel([step], per_kernel=False).by_range()[0].bound == "launch"


@pytest.mark.parametrize(("environment", "found"), [(H200, ("dram", 95)), ({}, (None, None))])
def test_bytes_give_drams_load_where_its_peak_is_known(environment, found):
    [row] = by_kernel([launch("k", 1000, dram(3.96e6, 0.6e6))], environment).by_kernel()
    assert (row.bound, row.peak_pct) == found


def test_dots_and_the_roofs_that_were_used():
    chart = summary_figures.chart(TWO_ROOFS)
    assert [roof.label for roof in chart.roofs] == ["tensor BF16: 989 TFLOP/s", "FP32: 67 TFLOP/s"]
    assert [(spot.name, spot.share_pct, spot.place, spot.remark) for spot in chart.spots] == [
        ("gemm", 60, (1000, 500e12), "bound by compute"),
        ("add", 30, (0.25, 1e12), "bound by dram"),
        ("copy", 10, None, "no FLOPs, so no dot"),
    ]
    assert [spot.colour for spot in chart.spots[:2]] == [roof.colour for roof in chart.roofs]


def test_roofs_start_on_drams_slope_and_everything_is_inside_the_axes():
    chart = summary_figures.chart(TWO_ROOFS)
    assert chart.line(chart.roofs[0])[0] == chart.slope[1] == (989e12 / 4.8e12, 989e12)
    assert chart.slope[0][1] / chart.slope[0][0] == pytest.approx(4.8e12)
    assert chart.x.low < 0.25 < 1000 < chart.x.high
    assert chart.y.low < 1e12 < 989e12 < chart.y.high


def test_precisions_with_one_peak_share_a_roof():
    peaks = {"dram": 1e12, "flops.fp32": 67e12, "flops.tensor_fp64": 66e12}
    result = by_kernel([launch("k", 1, dram(1) | {"flops.fp32": 1, "flops.tensor_fp64": 1})], {"peaks": peaks})
    assert [roof.name for roof in summary_figures.chart(result).roofs] == ["FP32, tensor FP64"]


def test_the_numbers_of_dots_in_one_place_stand_apart():
    chart = summary_figures.chart(by_kernel([launch(name, 1, dram(1) | {"flops.fp32": 1}) for name in "abcd"]))
    numbers = [(chart.x.place(x), chart.y.place(y)) for _, _, (x, y) in chart.numbers()]
    assert min(math.dist(*pair) for pair in combinations(numbers, 2)) > 0.02


def test_without_flops_the_chart_is_of_times():
    chart = summary_figures.chart(times_only([launch(f"k{n}", 1000 * n) for n in range(1, 21)]))
    assert [(row.name, row.text) for row in (chart.rows[0], chart.rows[-1])] == [
        ("k20", "20 us, 9.5%"), ("5 more kernels", "15 us, 7.1%"),
    ]  # fmt: skip


def test_ranges_that_were_measured_whole_get_a_roofline():
    result = by_kernel([launch("step", 1000, dram(500) | {"flops.fp32": 1000})], per_kernel=False)
    chart = summary_figures.chart(result)
    assert (chart.title, chart.spots[0].place) == ("Roofline by range", (2, 1e9))


@pytest.mark.parametrize(("option", "name"), [("--html", "r.html"), ("--plot", "r.svg")])
def test_the_page_and_the_plot_draw_it(cli, tmp_path, option, name):
    assert cli("report", saved(training(), tmp_path), option, tmp_path / name).code == 0
    text = (tmp_path / name).read_text()
    wanted = ["Roofline by kernel", "DRAM: 4.8 TB/s", "tensor BF16: 989 TFLOP/s", "flash_fwd", "no FLOPs, so no dot"]
    assert [words for words in wanted if words not in text] == []


def test_the_page_puts_a_faster_denser_kernel_up_and_to_the_right(cli, tmp_path):
    cli("report", saved(TWO_ROOFS, tmp_path), "--html", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    dots = re.findall(r'class="spot c\d" style="left:([\d.]+)%;bottom:([\d.]+)%;width:(\d+)pt', page)
    gemm, add = ([*map(float, dot)] for dot in dots)
    assert [first > second for first, second in zip(gemm, add, strict=True)] == [True] * 3
