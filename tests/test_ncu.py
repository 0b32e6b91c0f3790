"""`cuptiprof ncu`: ncu's command lines with ncu's meanings, and its CSV."""

import csv
import gzip
import shlex

import pandas
import pytest
from support.launches import by_kernel, launch, saved
from support.tools import DATA

import cuptiprof
from cuptiprof.cli.ncu import arguments
from cuptiprof.cli.ncu.paths import claim_output
from cuptiprof.launch_metrics import launch_value
from cuptiprof.ncu_rep.naming import BY_NAME

PROGRAM = """
import sys, threading
from builtins import FAKE
print("program", sys.argv[1:])

def launch(symbol, kibibytes):
    FAKE.array(kibibytes << 10).read(name=symbol, shape=(kibibytes, 1, 1, 64, 1, 1))

for size in range(1, 15):
    launch("_Z9my_gemm_2Pf", size)
launch("_Z11reduce_rowsPf", 20), launch("_Z6reduceIfEvPT_", 21), launch("_ZN2ns6reduceEPf", 22)
launch("_Z9tile_copyIfLi16EEvPT_", 23), launch("_Z9tile_copyIfLi32EEvPT_", 24), launch("_Z9tile_copyIfLi32EEvPT_", 25)
FAKE.nvtx("attention"), FAKE.nvtx("inner"), launch("softmax_rows", 30), launch("scale", 31), FAKE.nvtx(), FAKE.nvtx()
FAKE.nvtx("backward"), launch("softmax_rows", 32), FAKE.nvtx()
end = FAKE.nvtx_start("backward")
(thread := threading.Thread(target=lambda: [launch("grad", 33) for _ in "ab"])).start(), thread.join(), end()
FAKE.nvtx("overlap"), launch("left", 40), launch("right", 41), FAKE.nvtx()
FAKE.program_calls("cuProfilerStart"), launch("decode", 50), FAKE.program_calls("cuProfilerStop"), launch("after", 51)
"""
ALL = [*range(1, 15), *range(20, 26), 30, 31, 32, 33, 33, 40, 41, 50]
IDENTITY = "ID,Process ID,Process Name,Host Name,Kernel Name,Context,Stream,Block Size,Grid Size,Device,CC"
IDENTITY = IDENTITY.split(",")
SECTORS = "lts__t_sectors_srcunit_tex_op_read.sum"


@pytest.fixture
def ncu(fake, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.FAKE", fake, raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(PROGRAM)

    def run(line, code=0):
        done = cli("ncu", *shlex.split(line))
        assert done.code == code, done.err
        done.rows = list(csv.DictReader(line for line in done.out.splitlines() if line.startswith('"')))
        return done

    return run


def blocks(result):
    return [each.grids[0].facts["grid"][0] for each in result]


def grids(rows):
    return [int(row["Grid Size"][1:].partition(",")[0]) for row in rows]


def test_everything_into_a_file(ncu):
    line = "--set full --import-source yes -c 2 -o heat app.py 4096 --set x"
    done = ncu(f"-f {line}")
    assert "program ['4096', '--set', 'x']" in done.out and "Section" not in done.out
    assert "--import-source has no effect" in done.err
    assert len(cuptiprof.load("heat.ncu-rep").settings["sections"]) == 17
    assert "Add -f" in ncu(line, 2).err
    assert "Section: Warp State Statistics" in ncu("-i heat.ncu-rep").out


def test_a_few_launches_of_one_family(ncu):
    done = ncu("--target-processes all --kernel-name regex:gemm --launch-skip 10 --launch-count 3 app.py --steps 20")
    launches = [line.split(", Context")[0].strip() for line in done.out.splitlines() if "Context" in line]
    assert launches == [f"my_gemm_2(float *) ({size}, 1, 1)x(64, 1, 1)" for size in (11, 12, 13)]
    assert done.out.count("Section: ") == 3 * 4
    assert ["Registers", "Per", "Thread", "register/thread", "40"] in map(str.split, done.out.splitlines())


def test_an_exact_name_and_sections_with_their_tables(ncu):
    line = "-k reduce -s 1 -c 1 --section SpeedOfLight --section MemoryWorkloadAnalysis_Tables"
    header, whole = ncu(f"{line} app.py").out, ncu(f"{line} --print-details all app.py").out
    assert "ns::reduce(float *) (22, 1, 1)" in header and "Occupancy" not in header
    for words in ("SM reads", "global loads", "mem_shared", "evict_first", "dram.read_bytes"):
        assert (words in header, words in whole) == (False, True)


def test_a_csv_file_for_a_script(ncu, tmp_path):
    (tmp_path / "bytes.csv").write_text("old")
    metrics = "dram__bytes_read.sum,dram__bytes_write.sum,gpu__time_duration.sum"
    assert (
        ncu(f"--csv --page raw --print-units base --log-file bytes.csv --metrics {metrics} app.py").out
        == "program []\n"
    )
    table = pandas.read_csv("bytes.csv", skiprows=2, keep_default_na=False)
    assert list(table.columns) == IDENTITY + sorted(table.columns[len(IDENTITY) :])
    assert list(table.loc[0, metrics.split(",")]) == ["byte", "byte", "ns"]
    assert list(table["launch__grid_size"][1:].astype(int)) == ALL
    assert {"launch__registers_per_thread", "launch__shared_mem_per_block_dynamic"} < set(table.columns)


def test_only_where_the_program_asks(ncu):
    [row] = ncu("--profile-from-start off --metrics lts__t_sector_hit_rate.pct --csv app.py").rows
    assert list(row) == [*IDENTITY, "Section Name", "Metric Name", "Metric Unit", "Metric Value"]
    assert [row[column] for column in ("Kernel Name", "Block Size", "CC", "Section Name", "Metric Unit")] == [
        "decode", "(64, 1, 1)", "9.0", "Command line profiler metrics", "%",
    ]  # fmt: skip


def test_inside_a_pushed_range(ncu):
    ncu('--nvtx --nvtx-include "attention/" -k regex:softmax --set detailed -f -o attention app.py')
    assert blocks(cuptiprof.load("attention.ncu-rep")) == [30]
    row = ncu("-i attention --nvtx --csv").rows[0]
    assert '"<default domain>:attention:none' in row[list(row)[4]]


def test_inside_a_started_range_with_a_summary(ncu):
    line = f"--nvtx --nvtx-include backward --metrics {SECTORS} --print-summary per-kernel"
    [row] = ncu(f"{line} --csv app.py").rows
    assert list(row.values())[3:] == [
        "grad", "(64, 1, 1)", "(33, 1, 1)", "0", "9.0", "2", "Command line profiler metrics", SECTORS, "sector",
        "1056.00", "1056.00", "1056.00",
    ]  # fmt: skip
    assert "Invocations 2" in ncu(f"{line} app.py").out


def test_a_summary_has_the_least_the_greatest_and_the_mean_of_the_launches_medians(ncu, tmp_path):
    saved(by_kernel([launch("k", 1000, {SECTORS: counts}) for counts in (20, 90, [70, 5, 10])]), tmp_path)
    [row] = ncu("-i r.json --print-summary per-kernel --csv").rows
    assert [row[key] for key in ("Invocations", "Minimum", "Maximum", "Average")] == ["3", "10.00", "90.00", "40.00"]


def test_a_columns_unit_suits_its_largest_value(ncu, tmp_path):
    name = "dram__bytes_read.sum"
    saved(by_kernel([launch("k", 1000, {name: size}) for size in (250_000, 3_500_000, 20_000)]), tmp_path)
    rows = ncu("-i r.json --page raw --print-units auto --csv").rows
    assert [row[name] for row in rows] == ["Mbyte", "0.250000", "3.500000", "0.020000"]


def test_caches_and_clocks_left_alone(ncu, fake):
    line = "--replay-mode=application --cache-control=none --clock-control=none --section=MemoryWorkloadAnalysis"
    done = ncu(f'{line} --export="warm run" --force-overwrite app.py 64')
    result = cuptiprof.load("warm run.ncu-rep")
    assert (blocks(result), done.out.count("program")) == (ALL, result.settings["passes"])
    assert {"cuptiprof_flush", "save"}.isdisjoint(fake.story) and "--clock-control" not in done.err


def test_one_instance_of_a_template_and_a_file_for_each_rank(ncu, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    line = "-k 'regex:tile_copy<.*32>' -c 1 --section 'regex:Memory.*' -o 'tiles_%q{RANK}_%i' app.py"
    assert "No kernels were profiled" in ncu(line).out
    ncu(f"--kernel-name-base demangled {line}")
    result = cuptiprof.load("tiles_0_2.ncu-rep")
    assert (blocks(result), len(result.settings["sections"])) == ([24], 3)


def test_concurrent_kernels_as_one_range(ncu):
    line = f'--replay-mode app-range --nvtx --nvtx-include "overlap/" --metrics {SECTORS},lts__t_sector_hit_rate.pct'
    _, row = ncu(f"{line} --csv app.py").rows
    assert (row["Kernel Name"], row["Metric Value"], "Grid Size" in row) == ("range", str(81 * 32), False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-k regex:gemm -c1", [1]),
        ("-k gemm", []),
        ("-k reduce", [21, 22]),
        ("-k 'regex:^reduce$'", [21, 22]),
        ("-k regex:^tile", [23, 24, 25]),
        ("-k regex:float", []),
        ("--kernel-name-base mangled -k _Z11reduce_rowsPf", [20]),
        ("--kernel-name-base=demangled -k 'reduce_rows(float *)'", [20]),
        ("--kernel-id :::2", [33]),
        ("--kernel-id ::regex:left|right:", [40, 41]),
        ("--launch-skip-before-match 18 -k tile_copy", [24, 25]),
        ("-s 27", [50]),
        ("-s 27 --disable-profiler-start-stop", [50, 51]),
        ("-c 1 --filter-mode per-launch-config -k grad --devices 0", [33]),
        ("--target-processes all --launch-c 1", [1]),
    ],
)
def test_which_launches(ncu, cli, options, expected):
    done = ncu(f"--csv --metrics {SECTORS} {options} app.py")
    assert grids(done.rows) == expected
    [same] = (line.partition("cuptiprof run ")[2] for line in done.err.splitlines() if "The same as" in line)
    assert cli("run", "-o", "same.json", *shlex.split(same)).code == 0
    assert blocks(cuptiprof.load("same.json")) == expected


@pytest.mark.parametrize(
    ("options", "cells"),
    [
        ("", ["Static Shared Memory Per Block", "byte/block", "200"]),
        ("--print-fp --print-metric-name name", ["launch__shared_mem_per_block_static", "byte/block", "200.00"]),
        ("--print-units auto", ["Shared Memory Configuration Size", "Kbyte", "65.54"]),
        ("--print-metric-name label-name", ["Threads (launch__thread_count)", "thread", "64"]),
    ],
)
def test_names_and_units(ncu, options, cells):
    assert cells in [list(row.values())[-3:] for row in ncu(f"--csv -c 1 --section LaunchStats {options} app.py").rows]


def test_dynamic_shared_memory_is_that_of_the_launch(ncu, tmp_path):
    (tmp_path / "shared.py").write_text("FAKE.launch('k', dynamic_shared_bytes=3000)")
    rows = ncu("--csv --section LaunchStats shared.py").rows
    assert {row["Metric Name"]: row["Metric Value"] for row in rows}["Dynamic Shared Memory Per Block"] == "3000"


def test_a_section_in_a_folder_of_ones_own(ncu, tmp_path):
    (tmp_path / "mine.section").write_text(
        f'Identifier: "Mine" DisplayName: "=Own" Header {{ Metrics {{ Label: "@Reads" Name: "{SECTORS}" }} }}'
    )
    [row] = ncu("--csv -c 1 --section-folder . --section Mine app.py").rows
    assert list(row.values())[-4:] == ["'=Own", "'@Reads", "sector", "32"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--range-filter :1:", "--launch-skip"),
        ("--python-include f", "NVTX"),
        ("--kernel-id :7::", "ncu's own ids"),
        ("--kernel-id 7", "CONTEXT:STREAM"),
        ("-k a --kernel-id ::b:", "named twice"),
        ("--devices 0,1", "one GPU"),
        ("--mode attach", "launch-and-attach"),
        ("--target-processes-filter exclude-tree:x", "exclude:"),
        ("--nvtx-include a/", "needs --nvtx"),
        ("--page pretty", "details, raw"),
        ("--profile-from-start maybe", "on, yes"),
        ("--check-exit-code maybe", "on, yes"),
        ("--metrcs x", "Did you mean --metrics"),
        ("--launch 3", "not a unique prefix"),
        ("-c many", "not a valid integer"),
        ("--set huge", "basic, detailed, full"),
        ("--log-file app.py", "would overwrite"),
        ("-i x --kernel-id :::1", "with --import"),
        ("--quiet", "Add -o"),
        ("-o ''", "does not name a file"),
        ("--replay-mode app-range -k x", "measures ranges"),
        ("--kernel-name-base demangled --rename-kernels-path r.yaml -k x", "--rename-kernels off"),
        ("--section 'regex:Launch)|(Stats'", "not a regular expression"),
        ("--kernel-id ':::1)|(2'", "not a regular expression"),
        ("--section-folder nowhere", "not a folder"),
        ("--kill yes -c 1 --filter-mode per-gpu", "over all launches"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_before_the_program_starts(ncu, options, words):
    done = ncu(f"{options} app.py", 2)
    assert (done.out, words in done.err) == ("", True), done.err


def test_a_config_file_is_not_ignored(ncu, tmp_path):
    (tmp_path / "config.ncu-cfg").write_text("[Launch-and-attach]\n-c = 1")
    assert "--config-file off" in ncu("app.py", 2).err
    assert ncu("--config-file off --dry-run --chip GH100 app.py").out.startswith("Plan for GH100")


def test_each_option_without_effect_gets_one_line(ncu):
    names = " ".join(arguments._WITHOUT_EFFECT.values()).split()
    done = ncu(
        " ".join(f"--{name}{'1' * name.endswith('=')}" for name in names) + " --clock-control base --dry-run app.py"
    )
    assert done.err.count("has no effect") == len(names) + 1


@pytest.mark.parametrize(
    "line", ["--set full", "--import-source yes", "--clock-control base", "--metrics device__attribute_x"]
)
def test_options_need_a_program(ncu, line):
    assert "no program" in ncu(line, 2).err


@pytest.mark.parametrize("line", ["--clock-control reset", "--list-rules", "--section-folder-restore"])
def test_a_command_that_is_complete_without_a_program_gets_its_note(ncu, line):
    assert "has no effect" in ncu(line).err


def test_the_programs_status_is_kept_unless_it_is_not_checked(ncu, tmp_path):
    (tmp_path / "fails.py").write_text("raise SystemExit(6)")
    assert ncu("fails.py", 6).out == ncu("--check-exit-code no fails.py").out


def test_our_own_error_gives_the_code_when_the_status_is_not_checked(ncu, fake, tmp_path):
    (tmp_path / "fails.py").write_text(PROGRAM + "sys.exit(6)")
    fake.failing["cuptiRangeProfilerDecodeData"] = 999
    assert "error: " in ncu("-c 1 fails.py", 6).err
    assert "error: " in ncu("--check-exit-code no -c 1 fails.py", 3).err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--list-sets", "detailed"),
        ("--list-sections", "Launch Statistics"),
        ("--list-chips", "gh100"),
        ("--list-metrics --section Occupancy", "Achieved Occupancy"),
        ("--query-metrics --chips gh100 --metrics dram__bytes_read", "Counter"),
        ("--query-metrics-mode suffix --chips gh100 --csv --metrics regex:dram__bytes_r", '"dram__bytes_read.sum","Co'),
        ("--version", "cuptiprof"),
        ("-h", "--range-filter"),
    ],
)
def test_lists(ncu, line, words):
    assert words in ncu(line).out


def test_the_help_names_each_refused_option(cli):
    page = "".join(cli("ncu", "--help").out.split())
    assert [name for name in " ".join(arguments._REFUSED.values()).split() if name.rstrip("=") not in page] == []


def test_filters_apply_to_an_imported_result(ncu):
    ncu(f"--set basic --metrics {SECTORS} -k regex:reduce -o saved app.py")
    rows = ncu(f"-i saved.ncu-rep --csv -k reduce -s 1 --metrics {SECTORS} --section Occupancy").rows
    assert (set(grids(rows)), {row["Section Name"] for row in rows}) == ({22}, {BY_NAME, "Occupancy"})


@pytest.mark.parametrize(
    ("pattern", "titles"),
    [("Launch", set()), ("Launch.*", {"Launch Statistics"}), ("Launch|Occupancy", {"Occupancy"})],
)
def test_a_pattern_must_match_the_whole_of_an_imported_sections_identifier(ncu, pattern, titles):
    ncu("-c 1 -o saved app.py")
    rows = ncu(f"-i saved --csv --section regex:{pattern}").rows
    assert {row["Section Name"] for row in rows} == titles


def test_imported_sections_may_be_a_list_in_any_case(ncu):
    ncu("-c 1 -o saved app.py")
    rows = ncu("-i saved --csv --section launchstats,Occupancy").rows
    assert {row["Section Name"] for row in rows} == {"Launch Statistics", "Occupancy"}


def test_a_result_of_the_first_release_keeps_its_kernels_names(ncu, tmp_path):
    (tmp_path / "old.json").write_bytes(gzip.decompress((DATA / "format-1/run.json.gz").read_bytes()))
    assert "cupy_fill" in {row["Kernel Name"] for row in ncu("-i old.json --csv").rows}


@pytest.mark.parametrize(
    "line", ["-f -o config.json app.py", "-i x --log-file app.py", "--log-file config.json app.py config.json"]
)
def test_no_file_of_the_users_is_overwritten(ncu, tmp_path, line):
    (tmp_path / "config.json").write_text('{"rate": 0.1}')
    ncu(line, 2)
    assert [(tmp_path / name).read_text() for name in ("config.json", "app.py")] == ['{"rate": 0.1}', PROGRAM]


def test_a_failure_leaves_no_stale_log_and_no_empty_result(ncu, tmp_path):
    (tmp_path / "log.csv").write_text("old figures")
    ncu("--metrics nothing --log-file log.csv -o saved app.py", 2)
    assert ((tmp_path / "log.csv").read_text(), (tmp_path / "saved.ncu-rep").exists()) == ("", False)


def test_ranks_that_start_together_get_their_own_numbers(ncu):
    assert [claim_output("r_%i", overwrite=False) for _ in "ab"] == ["r_1.ncu-rep", "r_2.ncu-rep"]


def test_options_in_a_file(ncu, tmp_path):
    (tmp_path / "options").write_text(
        f"--csv -k 'regex:left|right'\n--set none --metrics device__attribute_x,{SECTORS}"
    )
    assert grids(ncu("-c 1 @options app.py").rows) == [40]


def test_an_executable_script_keeps_its_own_interpreter(ncu, tmp_path):
    (tmp_path / "app.py").chmod(0o755)
    assert "env ./app.py" in ncu("--dry-run ./app.py").err


@pytest.mark.parametrize(
    ("options", "kind", "names", "noted"),
    [
        ("", "KERNEL", ["first", "second"], False),
        ("--graph-profiling node -k second", "KERNEL", ["second"], False),
        ("--graph-profiling graph", "KERNEL", ["graph"], False),
        ("", "WAIT_EVENT", ["graph"], True),
    ],
)
def test_a_graphs_kernels_are_results_unless_it_is_whole(ncu, tmp_path, options, kind, names, noted):
    work = f"lambda stream: (FAKE.launch('first', stream), FAKE.launch('second', stream, kind={kind!r}))"
    (tmp_path / "g.py").write_text(f"FAKE.launch_graph(FAKE.graph_of({work}))")
    done = ncu(f"--csv --metrics {SECTORS} {options} g.py")
    assert ([row["Kernel Name"] for row in done.rows], "are one result here" in done.err) == (names, noted)


def test_every_pass_runs_when_the_status_is_not_checked(ncu, tmp_path):
    (tmp_path / "fails.py").write_text(PROGRAM + "sys.exit(1)")
    line = "--replay-mode application --csv -c 1 --metrics lts__t_sector_hit_rate.pct fails.py"
    assert (len(ncu(line, 1).rows), len(ncu(f"--check-exit-code no {line}").rows)) == (0, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("""-k 'regex:"other|left"'""", [40]),
        ("""-k '"right"'""", [41]),
        ("""-k 'regex:other|"left"'""", []),
        ("--kernel-name-base demangled -k '::regex:^(decode|other)'", [50]),
    ],
)
def test_quotes_and_colons_in_a_filter_are_taken_as_ncu_takes_them(ncu, options, expected):
    assert grids(ncu(f"--csv --metrics {SECTORS} {options} app.py").rows) == expected
    ncu(f"--metrics {SECTORS} -s 25 -o saved app.py")
    assert grids(ncu(f"-i saved --csv {options}").rows) == expected


@pytest.mark.parametrize(
    "lacking",
    [
        "sm__inst_executed_pipe_fp32.avg.pct_of_peak_sustained_active",
        "lts__t_sectors.nothing",
        "regex:^nothing",
        "launch__cluster_scheduling_policy",
        "derived__l1tex__lsu_writeback_bytes_mem_lg.sum.per_second",
    ],
)
def test_a_metric_that_the_chip_lacks_is_left_out_with_a_note(ncu, cli, lacking):
    done = ncu(f"--csv -c 1 --metrics {SECTORS},{lacking} app.py")
    assert [row["Metric Name"] for row in done.rows] == [SECTORS]
    assert [line.endswith(lacking) for line in done.err.splitlines() if "Left out (" in line] == [True]
    assert cli("run", "--metrics", f"{SECTORS},{lacking}", "app.py").code == 2
    assert ncu(f"--metrics {SECTORS},{lacking},'regex:(' app.py", 2).out == ""


def test_names_that_only_ncus_report_has(ncu):
    port = "lts__lts2xbar_cycles_active.sum.per_second"
    names = "launch__registers_per_thread_allocated,sass__inst_executed_per_opcode,smsp__inst_executed.sum"
    rows = ncu(f"--csv -c 1 --metrics {names},derived__lts__lts2xbar_bytes.sum.per_second,{port} app.py").rows
    found = {row["Metric Name"]: float(row["Metric Value"]) for row in rows}
    assert found["launch__registers_per_thread_allocated"] == 40
    assert launch_value("launch__registers_per_thread_allocated", {"registers": 32, "block": (1, 1, 1)}) == 1024
    assert found["sass__inst_executed_per_opcode"] == found["smsp__inst_executed.sum"]
    assert found["derived__lts__lts2xbar_bytes.sum.per_second"] == pytest.approx(32 * found[port], abs=0.2)


def test_a_breakdown_has_the_counters_of_its_inner_throughputs(ncu):
    share = ".avg.pct_of_peak_sustained_elapsed"
    rows = ncu(f"--csv -c 1 --metrics breakdown:gpu__compute_memory_throughput{share} app.py").rows
    names = {row["Metric Name"].removesuffix(share) for row in rows}
    assert {"dram__cycles_active", "l1tex__lsuin_requests", "lts__t_tag_requests"} < names and len(names) == 24


def test_the_full_sets_tables_are_titled_and_labelled(ncu, cli):
    ncu("--set full -c 1 -o saved app.py")
    assert ncu("-i saved --print-details body").out.count("Table Name : ") == 31
    rows = {(row["Body Item Label"], row["Metric Name"]) for row in ncu("-i saved --csv --print-details all").rows}
    assert rows > {
        ("", "Total L2 Elapsed Cycles"),
        ("Memory Throughput Breakdown", "L2: T Sectors"),
        ("Pipe Utilization (% of active cycles)", "Tensor (FP)"),
        ("Pipe Utilization (% of peak instructions executed over elapsed cycles)", "TMA"),
        ("Warp State (All Cycles)", "Stall Long Scoreboard"),
        ("Impact of Varying Block Size", "Occupancy with 128 threads"),
    }
    short, whole = (cli("report", "saved.ncu-rep", *options).out for options in ((), ("--full",)))
    assert ("Waves Per SM" in short, "Stall Wait" in short, "Stall Wait" in whole) == (True, False, True)


def test_imported_csv_is_scaled_and_a_live_one_is_not(ncu):
    live = ncu("--csv -c 1 --section SpeedOfLight -o saved app.py")
    [unit, scaled] = (
        row["Metric Unit"]
        for done in (live, ncu("-i saved --csv"))
        for row in done.rows
        if row["Metric Name"] == "Duration"
    )
    assert (unit, scaled) == ("ns", "us")


def test_a_name_in_json_keeps_our_own_file(ncu, tmp_path):
    ncu("-c 1 -o saved.json app.py")
    assert (tmp_path / "saved.json").read_text().startswith('{\n "format"')


def test_only_f_replaces_a_report_that_ncu_wrote(ncu, tmp_path):
    (path := tmp_path / "r.ncu-repz").write_bytes((DATA / "exported.ncu-repz").read_bytes())
    assert "Add -f" in ncu("-c 1 -o r.ncu-repz app.py", 2).err
    ncu("-f -c 1 -o r.ncu-repz app.py")
    assert blocks(cuptiprof.load(path)) == [1]


def test_a_section_is_measured_when_the_only_metric_beside_it_is_lacking(ncu):
    rows = ncu("--csv -c 1 --section Occupancy --metrics sm__nothing.sum app.py").rows
    assert {row["Section Name"] for row in rows} == {"Occupancy"}


def test_a_breakdown_begins_with_its_busiest_part(ncu):
    rows = ncu("--csv -c 1 --section SpeedOfLight --print-details body app.py").rows
    shares = [float(row["Metric Value"]) for row in rows if row["Body Item Label"] == "Compute Throughput Breakdown"]
    assert shares == sorted(shares, reverse=True) and len(set(shares)) > 10


def test_two_sections_may_share_a_title(ncu, tmp_path):
    for name, metric in (("A", SECTORS), ("B", "dram__bytes_read.sum")):
        text = (
            f'Identifier: "{name}" DisplayName: "Mine" Header {{ Metrics {{ Label: "Of {name}" Name: "{metric}" }} }}'
        )
        (tmp_path / f"{name}.section").write_text(text)
    ncu("-c 1 --section-folder . --section A --section B -o saved app.py")
    for name in "AB":
        assert [row["Metric Name"] for row in ncu(f"-i saved --csv --section {name}").rows] == [f"Of {name}"]
