"""A row for each kernel name or range: its sums, its table, its JSON and CSV, and the GPU's idle time."""

import csv
import io
import json
import re
from dataclasses import replace

import pandas
import pytest
from support.launches import by_kernel, dram, graph, grid, launch, loads, saved, table_rows, times_only, training
from support.tools import recorded

import cuptiprof
from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.result import Finding, Process, Result

GRAPH_SCRIPT = """
from builtins import FAKE
data = FAKE.array(1024)
graph = FAKE.graph_of(lambda stream: [data.read(stream, name=name) for name in ("a", "b", "a")])
FAKE.launch_graph(graph)
data.read(name="b")
"""


def gemm(ns, read, written, flops, hit, of):
    metrics = dram(read, written) | {"flops.fp32": flops, "l2.read_hit_pct": 100 * hit / of}
    return launch("gemm", ns, metrics, {SM_READ_HITS: hit, SM_READS: of})


def gap(name, idle_ns, busy_ns, **more):
    return launch(name, busy_ns, evidence={"idle_ns": idle_ns, "busy_ns": busy_ns}, **more)


def brief(rows):
    return [(row.name, row.launches, row.time_ns, row.share_pct) for row in rows]


# The means of gemm's ratios would be 2,500 GB/s, 50%, 3 TFLOP/s and 1.5 operations a byte.
MIXED = by_kernel(
    [launch("copy", 2000, dram(4e6, 4e6)), gemm(1000, 3e6, 1e6, 4e6, 9, 10), gemm(7000, 5e6, 2e6, 14e6, 19, 190)]
)


@pytest.fixture
def report(cli, tmp_path, monkeypatch):
    def run(result, *options, columns=120):
        monkeypatch.setenv("COLUMNS", str(columns))
        done = cli("report", saved(result, tmp_path), *options)
        assert done.code == 0, done.err
        return done.out

    return run


def test_the_longest_total_leads():
    result = by_kernel([launch("once", 3000), *[launch("often", 1000)] * 6, launch("brief", 1000)])
    assert brief(result.by_kernel()) == [("often", 6, 6000, 60), ("once", 1, 3000, 30), ("brief", 1, 1000, 10)]


def test_rates_are_ratios_of_sums():
    row = MIXED.by_kernel()[0]
    assert (row.dram_bytes, row.flops, row.mean_ns) == (11e6, 18e6, 4000)
    assert (row.dram_bytes_per_second, row.flops_per_second, row.l2_hit_pct) == (1375e9, 2.25e12, 14)
    assert row.flops_per_dram_byte == 18 / 11


def test_a_rate_with_no_counts_behind_it_is_weighted_by_time():
    result = by_kernel([launch("k", 1000, {"x.pct": 90}), launch("k", 3000, {"x.pct": 10})])
    assert result.by_kernel()[0].metrics == {"x.pct": 30}


def test_each_launch_gives_its_median():
    result = by_kernel([launch("k", [900, 1000, 9000], dram([10, 20, 90])), launch("k", [None, 500], dram(5))])
    [row] = result.by_kernel()
    assert (row.time_ns, row.dram_bytes) == (1500, 25)


def test_a_rate_is_over_the_launches_that_have_both_its_parts(report):
    result = by_kernel([launch("k", 1000, dram(2000)), launch("k", None, dram(7000)), launch("k", 5000, dram(None))])
    [row] = result.by_kernel()
    assert (row.time_ns, row.mean_ns, row.dram_bytes, row.dram_bytes_per_second) == (6000, 3000, 9000, 2e9)
    assert "No time was recorded for 1 launch." in report(result, "--by", "kernel")


@pytest.mark.parametrize("ns", [0, None])
def test_without_time_there_is_no_share_or_rate(report, ns):
    result = by_kernel([launch("k", ns, dram(64) | {"flops.fp32": 8})] * 9)
    [row] = json.loads(report(result, "--by", "kernel", "--format", "json"))["kernels"]
    assert [row[key] for key in ("share_pct", "dram_bytes_per_second", "flops_per_second", "bound")] == [None] * 4
    assert table_rows(report(result))["k"][:3] == ["9", "n/a" if ns is None else "0 ns", "n/a"]


def test_the_table(report):
    rows = table_rows(report(MIXED, "--by", "kernel"))
    assert rows["kernel"] == ["launches", "time", "share", "DRAM GB/s", "L2 hit", "FLOP/s", "of peak"]
    assert rows["gemm"] == ["2", "8 us", "80.0%", "1,375", "14%", "2.25 T", "29%"]
    assert rows["copy"] == ["1", "2 us", "20.0%", "4,000", "n/a", "n/a", "83%"]  # and no bound: its L2 could be busier


def test_an_estimate_is_marked_and_a_named_metric_gets_a_column(report):
    launches = [launch("k", 1000, {"l2.read_hit_estimate_pct": 40, "x.sum": 3})] * 9
    text = report(by_kernel(launches, metrics=["x.sum"]))
    assert table_rows(text)["kernel"][3:] == ["L2 hit", "x.sum"]
    assert table_rows(text)["k"][3:] == ["~40%", "27"]
    assert "~ marks an estimate" in text


@pytest.mark.parametrize(
    ("count", "options", "summed"), [(8, [], False), (9, [], True), (9, ["--by", "launch"], False)]
)
def test_it_leads_for_more_than_eight_launches(report, count, options, summed):
    assert ("share" in report(by_kernel([launch("k", 1000)] * count), *options)) == summed


def test_a_sweep_is_summed_only_on_request(report):
    result = by_kernel([launch("k", 1000, point={"n": n}) for n in range(9)])
    assert "share" not in report(result)
    assert "points are added together" in report(result, "--by", "kernel")


def test_the_shortest_kernels_share_a_row(report):
    result = by_kernel([launch(f"k{n}", 1000 * n) for n in range(1, 21)])
    assert table_rows(report(result))["5 more kernels"] == ["5", "15 us", "7.1%"]
    assert table_rows(report(result, "--full"))["k1"][:3] == ["1", "1 us", "0.5%"]


def test_the_shared_row_counts_every_launch(report):
    result = by_kernel(
        [*(launch(f"k{n}", 6000) for n in range(15)), *[launch("a", 2000)] * 2, *[launch("b", 1000)] * 6]
    )
    assert table_rows(report(result))["2 more kernels"] == ["8", "10 us", "10.0%"]


@pytest.mark.parametrize("columns", [80, 120])
@pytest.mark.parametrize("by", ["kernel", "range"])
def test_it_fits_the_terminal(report, by, columns):
    assert max(map(len, report(training(), "--by", by, columns=columns).splitlines())) <= columns


def test_json_csv_and_pandas_have_the_same_rows(report):
    keys = ["name", "launches", "time_ns", "share_pct", "bound"]
    expected = [["gemm", 2, 8000, 80, None], ["copy", 1, 2000, 20, None]]
    kernels = json.loads(report(MIXED, "--by", "kernel", "--format", "json"))["kernels"]
    assert [[row[key] for key in keys] for row in kernels] == expected
    lines = list(csv.DictReader(io.StringIO(report(MIXED, "--by", "kernel", "--csv"))))
    assert [[row[key] for key in keys] for row in lines] == [[str(cell or "") for cell in row] for row in expected]
    assert [row["dram.read_bytes"] for row in lines] == ["8000000", "4000000"]
    assert pandas.DataFrame(MIXED.by_kernel())["time_ns"].tolist() == [8000, 2000]


@pytest.mark.parametrize(
    ("name", "in_table", "in_csv", "in_page"),
    [
        ("<script>x</script>", "<script>x</script>", "<script>x</script>", "&lt;script&gt;x&lt;/script&gt;"),
        ("[red]x[/]", "[red]x[/]", "[red]x[/]", "[red]x[/]"),
        ("=1+1", "=1+1", "'=1+1", "=1+1"),
        ("a\x1b[2J\n", r"a\x1b[2J\n", r"a\x1b[2J\n", r"a\x1b[2J\n"),
    ],
)
@pytest.mark.parametrize("by", ["kernel", "range"])
def test_a_name_stays_text(report, tmp_path, by, name, in_table, in_csv, in_page):
    result = by_kernel([launch(name, 1000, dram(8) | {"flops.fp32": 8}, inside=[name])] * 9)
    assert table_rows(report(result, "--by", by))[in_table][0] == "9"
    assert report(result, "--by", by, "--csv").splitlines()[1].startswith(f"{in_csv},9,")
    assert json.loads(report(result, "--by", by, "--format", "json"))[f"{by}s"][0]["name"] == name
    report(result, "--html", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert (f">{in_page}</td>" in page, "<script" in page, "\x1b" in page) == (True, False, False)


def test_100_000_launches():
    ranges = [launch(f"k{n}", 1000 * n, dram(n), inside=["step"]) for n in (1, 3)]
    shared = by_kernel(ranges)
    result = Result("run", shared.ranges * 50_000, shared.environment, shared.settings)
    assert brief(result.by_kernel()) == [("k3", 50_000, 150e6, 75), ("k1", 50_000, 50e6, 25)]
    assert table_rows(str(result))["k3"][:3] == ["50,000", "150 ms", "75.0%"]


def test_a_file_of_the_first_release(cli, tmp_path):
    rows = recorded("format-1/run").by_kernel()
    assert [(row.name, round(row.share_pct), row.bound) for row in rows[1:2]] == [("cupy_fill", 45, None)]
    done = cli("report", saved(recorded("format-1/range"), tmp_path), "--by", "kernel")
    assert (done.code, done.out) == (2, "")
    assert "r.json' has totals over ranges" in done.err


# Ranges


def test_a_range_includes_those_inside_it():
    launches = [
        launch("k", 1000, dram(1000), inside=["step"]),
        launch("k", 2000, dram(8000), inside=["step", "forward"]),
        launch("j", 3000, dram(3000), inside=["step", "forward"]),
        launch("k", 2500, inside=["forward"]),
        launch("k", 1500),
    ]
    rows = by_kernel(launches).by_range()
    assert brief(rows) == [
        ("step", 3, 6000, 60), ("step/forward", 2, 5000, 50), ("forward", 1, 2500, 25), ("(no range)", 1, 1500, 15),
    ]  # fmt: skip
    assert [row.dram_bytes_per_second for row in rows] == [2e9, 2.2e9, None, None]


def test_ranges_that_were_measured_whole():
    ranges = [launch("step", 4000), launch("forward", 1000, inside=["step"])] * 2
    result = by_kernel(ranges, per_kernel=False)
    assert brief(result.by_range()) == [("step", 2, 8000, 100), ("step/forward", 2, 2000, 25)]
    with pytest.raises(cuptiprof.InputError, match="--per-kernel"):
        result.by_kernel()


def test_a_ranges_percent_of_peak_is_weighted_by_the_time_in_which_kernels_ran():
    mostly_gaps = launch("step", 9000, loads(90, 0, 0, 0), grids=(grid("k", 1000),))
    [row] = by_kernel([mostly_gaps, launch("step", 3000, loads(10, 0, 0, 0))], per_kernel=False).by_range()
    assert (row.time_ns, row.peak_pct) == (12_000, 30)


def test_the_rates_of_concurrent_grids_are_over_their_span():
    both = launch("both", 4000, dram(8000), grids=(grid("a", 1000), grid("b", 3500)))
    assert by_kernel([both], per_kernel=False).by_range()[0].dram_bytes_per_second == 2e9


def test_recorded_ranges_are_named_as_in_a_path():
    around = {"thread": 1, "started": [["", "epoch"]], "pushed": [["lib", "step"], ["", ""]]}
    rows = by_kernel([launch("k", 1000, evidence={"nvtx": around})]).by_range()
    assert [row.name for row in rows] == ["epoch", "epoch/lib@step", "epoch/lib@step/(unnamed)"]


@pytest.mark.parametrize("options", [["--record-nvtx"], ["--by", "range"], ["--nvtx", "--per-kernel"]])
def test_run_keeps_the_ranges_around_each_launch(run, options):
    assert run(*options, "--set", "dram", "train.py").code == 0
    launches = {row.name: row.launches for row in cuptiprof.load("r.json").by_range()}
    assert launches == {"step": 4, "step/_Z5scalePf": 3, "step/fill": 1}


def test_the_hint_is_for_a_run_that_did_not_record_ranges(report):
    none_open = {"nvtx": {"thread": 1, "started": [], "pushed": []}}
    assert "`run --record-nvtx`" in report(MIXED, "--by", "range")
    assert "inside a range.\n" in report(by_kernel([launch("k", 1, evidence=none_open)]), "--by", "range")


# Graphs that were measured whole


def test_a_graphs_kernels_have_times_and_no_counters(report):
    whole = graph([("a", 1000), ("b", 4000), ("a", 2000)], dram(1e9))
    result = by_kernel([whole, launch("b", 3000, dram(6000))])
    b, a = result.by_kernel()
    assert brief([b, a]) == [("b", 2, 7000, 70), ("a", 2, 3000, 30)]
    assert (b.dram_bytes_per_second, a.dram_bytes_per_second) == (2e9, None)
    assert "No counters for 3 launches in graphs" in report(result, "--by", "kernel")


def test_a_graphs_counters_count_for_its_range_over_its_own_time():
    whole = graph([("a", 3000), ("a", 3000)], dram(8000) | loads(60, 0, 0, 0), busy_ns=4000, inside=["step"])
    [row] = by_kernel([whole]).by_range()
    assert (row.launches, row.time_ns, row.dram_bytes_per_second, row.bound) == (2, 6000, 2e9, "dram")


def test_a_ranges_mean_is_of_each_kernel_in_its_graphs():
    launches = [graph([("a", 1000), ("b", 2000)], inside=["step"]), launch("c", 9000, inside=["step"])]
    assert by_kernel(launches).by_range()[0].mean_ns == 4000


def test_a_graph_whose_kernels_are_unknown_is_one_launch():
    assert brief(by_kernel([graph([], busy_ns=500)]).by_kernel()) == [("graph launch", 1, 500, 100)]


@pytest.mark.parametrize(("kernels", "summed"), [(8, False), (9, True)])
def test_a_graphs_kernels_count_as_launches(kernels, summed):
    assert ("share" in str(by_kernel([graph([("a", 1000)] * kernels)]))) == summed


@pytest.mark.parametrize("graphs", ["whole", "kernels"])
def test_run_gives_a_graphs_kernels_either_way(run, tmp_path, graphs):
    (tmp_path / "graph.py").write_text(GRAPH_SCRIPT)
    assert run("--graphs", graphs, "--set", "dram", "graph.py").code == 0
    rows = {row.name: (row.launches, row.launches_without_counters) for row in cuptiprof.load("r.json").by_kernel()}
    assert rows == ({"a": (2, 2), "b": (2, 1)} if graphs == "whole" else {"a": (2, 0), "b": (2, 0)})


# Idle time


@pytest.mark.parametrize("by", ["kernel", "range", "launch"])
def test_idle_time(report, by):
    text = report(times_only([gap("a", 0, 2000), gap("b", 1000, 3000), gap("a", 3000, 1000)]), "--by", by)
    assert "No kernel ran for 4 us of 10 us (40%).\n" in text
    assert "sat idle" not in text


def test_long_gaps_are_told_apart(report):
    text = report(times_only([gap("a", 30_000_000, 5_000_000), gap("a", 10_000_000, 5_000_000)]))
    assert "40 ms of 50 ms (80%). Of that, 30 ms is in 1 gap over 10 ms" in text


def test_long_gaps_are_added_up(report):
    text = report(times_only([gap("a", ms * 1_000_000, 1_000_000) for ms in (30, 4, 12)]))
    assert "Of that, 42 ms is in 2 gaps over 10 ms" in text


def test_of_many_processes_those_with_the_greatest_idle_share_are_shown(report):
    longest = gap("a", 9000, 81_000, process=Process(7, 0))
    text = report(times_only([longest, *(gap("a", 1000, 1000, process=Process(7 + n, n)) for n in range(1, 9))]))
    assert (text.count("(50%)"), "(10%)" in text, "and 1 more process," in text) == (8, False, True)


def test_each_process_has_its_own_idle_time(report):
    ranks = [Process(7 + rank, rank, device=rank) for rank in (0, 1)]
    text = report(times_only([gap("a", 1000, 3000, process=ranks[0]), gap("a", 3000, 1000, process=ranks[1])]))
    assert "No kernel of rank 0 on GPU 0 ran for 1 us of 4 us (25%)." in text
    assert "No kernel of rank 1 on GPU 1 ran for 3 us of 4 us (75%)." in text


def test_serialized_launches_claim_no_idle_time(report):
    text = report(training())
    assert "No kernel ran" not in text
    assert "--set sampled or --step shows" in text


def test_steps_give_idle_time_beside_counters(fake):
    data = fake.array(1024)
    result = cuptiprof.profile(lambda: [data.read() for _ in range(9)], per_kernel=True, replay="step", set="dram")
    assert result.by_kernel()[0].dram_bytes is not None
    assert "No kernel ran for" in str(result)


@pytest.mark.parametrize(("ns", "spelled_out"), [(500, False), (2000, True)])
def test_a_summary_spells_out_only_the_warnings_on_much_of_the_time(cli, tmp_path, ns, spelled_out):
    findings = (Finding("too-small", "warning", "Hardly any traffic."), Finding("write-hits", "note", "All hit."))
    result = by_kernel([launch("plain", 1000)] * 9 + [replace(launch("odd", ns), findings=findings)])
    text = str(result)
    assert ("Hardly any traffic." in text, "too-small (1)" in text) == (spelled_out, not spelled_out)
    assert ("All hit." in text, "write-hits" in text) == (False, False)
    result.save(tmp_path / "r.json")
    assert "All hit." in cli("report", tmp_path / "r.json", "--by", "launch").out


def with_fault(name, ns, code, **data):
    return replace(launch(name, ns), findings=(Finding(code, "warning", f"{name} of {ns}.", data),))


def test_faults_come_first_by_their_time_at_stake_and_only_the_first_few(report):
    launches = [
        replace(launch("odd", 90_000), findings=(Finding("unstable", "warning", "It varies."),)),
        with_fault("once", 50_000, "spills", least_ns=30_000),
        *(with_fault("often", ns, "uncoalesced", least_ns=ns / 2) for ns in [9000] * 9 + [19_000]),
        with_fault("slight", 80_000, "bank-conflicts", least_ns=5000),
        with_fault("narrow", 40_000, "few-blocks", at_stake_ns=35_000),
    ]
    text = report(by_kernel(launches))
    assert re.findall(r"\w+ of \d+\.|It varies", text) == [
        "often of 19000.",
        "narrow of 40000.",
        "once of 50000.",
        "It varies",
    ]
    assert ("often and 9 more, 50 us at stake in all" in text, "1 smaller fault: bank-conflicts" in text) == (
        True,
        True,
    )
    assert "slight of 80000." in report(by_kernel(launches), "--full")


def test_a_fault_in_a_hundredth_of_the_time_has_no_place_in_a_summary(report):
    text = report(by_kernel([launch("k", 100_000)] * 9 + [with_fault("tiny", 9000, "spills", least_ns=8000)]))
    assert ("tiny of" in text, "1 smaller fault: spills" in text) == (False, True)


def test_a_whole_graphs_patched_counts_are_null_in_an_older_file_too(tmp_path):
    counted = {"flops.fp32": 0, "flops.tensor_bf16": 5e6, "sm__sass_inst_executed.sum": [0, 0], "dram.read_bytes": 0}
    result = cuptiprof.load(saved(by_kernel([graph([("k", 1000)], counted), launch("k", 1000, counted)]), tmp_path))
    assert [[each[name].median for name in counted] for each in result] == [[None, 5e6, None, 0], [0, 5e6, 0, 0]]
    assert "measured whole" in result.ranges[0]["flops.fp32"].reason


# Ranks


def ranks(microseconds):
    """From each path's times in each rank."""
    ranges = [
        launch(path.split("/")[-1], 1000 * us, inside=path.split("/")[:-1], process=Process(7 + rank, rank))
        for path, by_rank in microseconds.items()
        for rank, times in enumerate(by_rank)
        for us in times
    ]
    return by_kernel(ranges, per_kernel=False)


UNEVEN = {"load": [[9], [11], [21]], "step": [[4, 12, 5], [3, 3, 3], [8, 8, 8]], "step/attn": [[2], [1], [1]]}


def test_each_range_has_its_spread_over_ranks_and_the_longest_in_all_leads(report):
    rows = table_rows(report(ranks(UNEVEN)))
    assert [(name, row) for name, row in rows.items() if name in UNEVEN] == [
        ("step", ["3 us", "5 us", "8 us", "2"]),
        ("load", ["9 us", "11 us", "21 us", "2"]),
        ("step/attn", ["1 us", "1 us", "2 us", "0"]),
    ]


def test_the_slowest_rank_is_held_against_the_median_one_in_outermost_ranges(report):
    """They take 30, 20 and 45 us."""
    assert "The slowest is rank 2: 50.0% over the median rank, in all its ranges." in report(ranks(UNEVEN))


def test_an_omission_elsewhere_does_not_change_which_rank_is_slowest(report):
    result = ranks({"step": [[1, 1, 100], [2, 2, 2]]})
    for omissions in ((), (Finding("not-measured", "warning", "NCCL's."),)):
        assert "The slowest is rank 0: 88.9% over" in report(replace(result, omissions=omissions))


def test_where_work_went_unmeasured_ranks_are_compared_in_each_occurrence_of_what_all_have(report):
    """One load and three steps take 24, 20 and 45 us."""
    skipped = Finding("not-measured", "warning", "Rank 2 did not get its turn.")
    times = UNEVEN | {"step": [[5] * 3, [3] * 3, [8] * 3], "save": [[30], [70], []]}
    result = replace(ranks(times), omissions=(skipped,))
    assert "The slowest is rank 2: 87.5% over the median rank, in the ranges that all ranks have." in report(result)
