"""`compare --by kernel`: each name's launches are summed, and the sums are paired."""

import json
from dataclasses import replace

import pytest
from support.launches import NAMES, by_kernel, dram, graph, launch, saved, table_rows, training

import cuptiprof
from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.result import Finding


def timed(name, ns, read=0, **more):
    return launch(name, [ns - 1, ns, ns + 1], dram([read] * 3), **more)


OLD = by_kernel([timed("same", 9000), timed("gemm", 10_000, 100), timed("gemm", 10_000, 100), timed("gone", 1000)])
NEW = by_kernel([*[timed("gemm", 10_000, 100, inside=["step"])] * 3, timed("come", 6000), timed("same", 9000)])


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    return lambda old, new, *options: cli("compare", saved(old, tmp_path, "old"), saved(new, tmp_path, "new"), *options)


def changes(old, new):
    return {(each.range.name, each.metric): each for each in cuptiprof.compare(old, new, by="kernel").changes}


def test_names_pair_whatever_their_order_count_and_range(compare):
    done = compare(OLD, NEW, "--by", "kernel")
    rows = table_rows(done.out)
    assert list(rows)[:5] == ["kernel", "gemm", "come", "gone", "same"]
    assert rows["gemm"] == ["2 -> 3", "20 us", "30 us", "+10 us", "+50.0%", "higher"]
    assert rows["come"] == ["0 -> 1", "6 us", "+6 us", "only new"]
    assert rows["gone"] == ["1 -> 0", "1 us", "-1 us", "only old"]
    assert rows["same"] == ["1", "9 us", "9 us", "0 ns", "+0.0%", "same"]
    assert "All kernels: 30 us -> 45 us (+50.0%)" in done.out


def test_each_repeat_is_summed_by_itself_so_that_noise_shows():
    noisy = by_kernel([launch("k", [1000, 2000, 9000]), launch("k", [100, None, 300])])
    time = changes(noisy, by_kernel([timed("k", 4000)]))["k", "span_ns"]
    assert (time.old.samples, time.verdict) == ((1100, 2200, 9300), "unsure")


def test_a_sum_has_only_the_repeats_that_every_launch_has():
    result = by_kernel([launch("k", [1000, 2000, 9000]), launch("k", [100, 300])])
    assert changes(result, result)["k", "span_ns"].new.samples == (1100, 2300)


@pytest.mark.parametrize(
    ("metric", "unit", "floor"),
    [
        ("dram.read_bytes", "byte", 6400),
        ("dram__sectors_read.sum", "sector", 200),
        ("lts__t_sectors.sum", "sector", 50),
    ],
)
def test_each_launch_in_a_sum_brings_the_noise_floor_of_the_noisier_result(metric, unit, floor):
    def four_launches(count, noise):
        each = replace(launch("k", [1000] * 3), metrics={metric: cuptiprof.Value((count,) * 3, unit)})
        return by_kernel(
            [each] * 4, {"noise_floor": {"dram__bytes_read.sum": 6400 * noise, "lts__t_sectors.sum": 50 * noise}}
        )

    old = four_launches(0, noise=1)
    found = [changes(old, four_launches(count, noise=0.1))["k", metric] for count in (floor, floor + 1)]
    assert [(each.floor, each.verdict) for each in found] == [(4 * floor, "same"), (4 * floor, "higher")]


def test_rates_are_ratios_of_sums():
    pairs = [(9, 10), (19, 190)]
    result = by_kernel(
        [launch("k", 1, {"l2.read_hit_pct": 100 * hit / of}, {SM_READ_HITS: hit, SM_READS: of}) for hit, of in pairs]
    )
    assert changes(result, result)["k", "l2.read_hit_pct"].new.median == 14


def test_a_kernel_that_moved_into_a_graph_keeps_its_time_and_claims_no_fewer_bytes():
    loose = launch("k", 1000, dram(500))
    found = changes(by_kernel([loose] * 3), by_kernel([loose, graph([("k", 1000)] * 2, dram(1000))]))
    assert (found["k", "launches"].new.median, found["k", "span_ns"].verdict) == (3, "same")
    assert (found["k", "dram.read_bytes"].old.median, found["k", "dram.read_bytes"].new.median) == (1500, None)


def test_a_lost_time_is_no_gain(compare):
    old = by_kernel([timed("k", 1000), timed("k", 1000), timed("j", 5000)])
    new = by_kernel([timed("k", 1000), launch("k", None), timed("j", 5000)])
    done = compare(old, new, "--by", "kernel")
    assert table_rows(done.out)["k"] == ["2", "2 us", "n/a", "n/a", "n/a", "unsure"]
    assert "The 1 kernel with times: 5 us -> 5 us (+0.0%)" in done.out


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--fail-if", "gem*:time>+40%"], 1),
        (["--fail-if", "gem*:time>+60%"], 0),
        (["--fail-if", "same:time>+1%"], 0),
        (["--fail-if", "launches>+0"], 1),
        (["--fail-if", "gone:time>+1%"], 2),
        (["--strict"], 1),
    ],
)
def test_limits(compare, options, code):
    assert compare(OLD, NEW, "--by", "kernel", *options).code == code


@pytest.mark.parametrize(("limit", "verdict"), [("launches>+5", "undecided"), ("same:launches>+5", "held")])
def test_a_new_kernel_leaves_a_limit_that_names_it_undecided(compare, limit, verdict):
    done = compare(OLD, NEW, "--by", "kernel", "--fail-if", limit)
    assert (done.code, f"Limit {limit}: {verdict}" in done.out) == (0, True)
    assert ("come, launches: n/a -> 1 (n/a), not counted: only the new result" in done.out) == (verdict != "held")
    assert cuptiprof.Limit(limit).check(NEW, OLD, by="kernel").verdict == verdict


@pytest.mark.parametrize(("code", "doubts"), [("few-blocks", 0), ("unstable", 2)])
def test_a_kernels_fault_is_no_doubt_about_the_comparison(code, doubts):
    result = by_kernel([replace(timed("k", 1000), findings=(Finding(code, "warning", ""),))])
    assert [each.code for each in result.findings] == [code]
    assert len(cuptiprof.compare(result, result).warnings) == doubts


def test_a_chip_that_one_result_does_not_name_is_no_difference():
    on = {chip: replace(OLD, environment={"chip": chip}) for chip in ("GH100", "GA100", None)}
    assert cuptiprof.compare(on["GH100"], on[None]).warnings == []
    assert cuptiprof.compare(on["GH100"], on["GA100"]).warnings == ["The chip differs: GH100 against GA100."]


def test_tables_shorten_names_while_limits_and_json_have_them_whole(compare):
    pair = training(1), training(2)
    done = compare(*pair, "--by", "kernel", "--fail-if", "at::native::*Gelu*:time>+5%")
    assert (done.code, "vectorized_elementwise<Gelu>, time: 350 us -> 700 us" in done.out) == (1, True)
    assert "and 3 more kernels, +5.199 us together" in done.out
    data = json.loads(compare(*pair, "--by", "kernel", "--format", "json").out)
    assert {each["range"] for each in data["changes"]} == set(NAMES.values())


def test_gains_and_losses_that_are_not_shown_cancel(compare):
    old = by_kernel([timed(f"k{n}", 10_000) for n in range(17)])
    new = by_kernel([timed(f"k{n}", ns) for n, ns in enumerate([20_000] * 15 + [11_000, 7000])])
    assert "and 2 more kernels, -2 us together" in compare(old, new, "--by", "kernel").out


def test_many_launches_paired_one_by_one_get_a_hint(compare):
    assert "--by kernel sums them" in compare(training(1), training(1)).out
    assert "--by kernel" not in compare(OLD, NEW).out


def test_totals_over_ranges_are_refused(compare):
    done = compare(OLD, by_kernel([timed("step", 1000)], per_kernel=False), "--by", "kernel")
    assert (done.code, "The new result has totals over ranges" in done.err) == (2, True)
