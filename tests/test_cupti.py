"""The real CUPTI host library, and our declarations against its headers."""

import ctypes
import gzip
import json
import math
import subprocess

import pytest
from support.tools import DATA, ROOT, tool

from cuptiprof.cupti import abi, calls, host, library, nvtx
from cuptiprof.cupti.ranges import indices_in_order
from cuptiprof.errors import InputError, UnavailableError
from cuptiprof.formulas import FLOPS, PORTABLE, SM_READS, SM_SECTORS
from cuptiprof.metrics.plan import Selection, make_plan

ATTRIBUTES = ("COOPERATIVE", "CLUSTER_DIMENSION")
HEADERS = ["range_profiler", "profiler_host", "profiler_target", "pmsampling", "checkpoint", "target", "callbacks"]
HEADERS += ["pcsampling", "sass_metrics"]
ONE_PIECE_L2 = ("TU", "GA102", "GA103", "GA104", "GA106", "GA107", "GA10B", "AD", "GB10B", "GB2")
NO_DRAM = ("GA10B", "GB10B", "GB20B")


def test_structs_match_the_headers(tmp_path):
    functions = [each for each in vars(abi).values() if isinstance(each, abi.Function)]
    plain = [each for each in vars(abi).values() if isinstance(each, type) and issubclass(each, ctypes.Structure)]
    lines = ["#include <cstddef>", "#include <cupti.h>", *(f"#include <cupti_{name}.h>" for name in HEADERS)]
    lines.append("#include <nvperf_cuda_host.h>")
    lines.append("using namespace NV::Cupti::Checkpoint;")
    lines += [f"static_assert(CUPTI_DRIVER_TRACE_CBID_{name} == {id_});" for name, id_ in calls.LAUNCH_IDS.items()]
    lines += [f"static_assert(CUPTI_CBID_NVTX_{name} == {id_});" for name, id_ in nvtx.NVTX_IDS.items()]
    lines += [f"static_assert(CU_LAUNCH_ATTRIBUTE_{name} == {vars(calls)[name]});" for name in ATTRIBUTES]
    plain += [
        calls.LaunchConfig,
        calls.LaunchAttribute,
        calls.AccessGrant,
        *calls.LAUNCH_PARAMETERS.values(),
    ]
    for struct in [*plain, *(function.struct for function in functions)]:
        for name, _ in struct._fields_:
            field, c_name = getattr(struct, name), struct.__name__
            lines.append(f"static_assert(offsetof({c_name}, {name}) == {field.offset});")
            lines.append(f"static_assert(sizeof({c_name}::{name}) == {field.size});")
    for function in functions:
        c_name = function.struct.__name__
        macro = c_name + ("Size" if isinstance(function, abi.PcFunction) else "_STRUCT_SIZE")
        lines.append(f"static_assert({macro} == {function.size});")
        status = "NVPA_Status" if function.name.startswith("NVPW") else "CUptiResult"
        lines.append(f"{status} (*check_{function.name})({c_name}*) = {function.name};")
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    include = library.library().path.parent.with_name("include")
    done = subprocess.run(
        [tool("g++"), "-std=c++17", "-fsyntax-only", f"-I{include}", tmp_path / "check.cpp"],
        capture_output=True,
        text=True,
    )
    assert len(functions) > 30
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("path", sorted((ROOT / "ptx").glob("*.ptx")), ids=lambda path: path.name)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_ptx_assembles(path, architecture, tmp_path):
    subprocess.run([tool("ptxas"), f"-arch={architecture}", path, "-o", tmp_path / "out.cubin"], check=True)
    assert (tmp_path / "out.cubin").stat().st_size


@pytest.mark.parametrize("chip", host.chip_names())
def test_portable_metrics_resolve(chip):
    names = tuple(name for name, formula in PORTABLE.items() if not formula.error and name not in FLOPS)
    plan = make_plan(host.find_chip(chip), Selection(names))
    expected = {"l2.far_hit_sectors"} if chip.startswith(ONE_PIECE_L2) else set()
    expected |= {"dram.write_bytes"} if chip in NO_DRAM else set()
    assert {metric.name for metric in plan.metrics if metric.unavailable} == expected
    assert 2 <= plan.passes <= 3


def test_counts_behind_a_rate_cost_no_pass():
    plan = make_plan(host.find_chip("GH100"), Selection(("lts__t_sector_hit_rate.pct",)))
    assert plan.passes == 2
    assert {"lts__t_sectors.sum", "lts__t_sectors_lookup_hit.sum"} <= set(plan.config.metrics)
    assert [(metric.name, metric.unit) for metric in plan.metrics] == [("lts__t_sector_hit_rate.pct", "percent")]


@pytest.mark.parametrize(
    ("metric", "wanted"), [("lts__t_sector_hit_rate.pct", True), ("dram.read_bytes", True), ("l2.read_hit_pct", False)]
)
def test_other_clients_are_counted_only_beside_totals(metric, wanted):
    assert (SM_SECTORS in make_plan(host.find_chip("GH100"), Selection((metric,))).config.metrics) == wanted


def test_nothing_collectable_is_an_error():
    with pytest.raises(InputError, match="one piece"):
        make_plan(host.find_chip("TU102"), Selection(("l2.far_hit_sectors",)))


@pytest.fixture
def recorded():
    facts = json.loads((DATA / "counters.json").read_text())
    recorded = gzip.decompress((DATA / "counters.bin.gz").read_bytes())
    image = abi.Image(len(recorded))
    image.view[:] = recorded
    return host.find_chip(facts["chip"]), image, facts


def test_recorded_image_evaluates_as_on_the_gpu(recorded):
    chip, image, facts = recorded
    rows = chip.evaluate(image, facts["metrics"], indices_in_order(image, len(facts["rows"])))
    assert rows == facts["rows"]
    assert rows[-1][facts["metrics"].index(SM_READS)] == (16 << 20) / 32


def test_recorded_image_lacks_other_metrics_and_ranges(recorded):
    chip, image, facts = recorded
    assert math.isnan(chip.evaluate(image, ["sm__inst_executed.sum"], [0])[0][0])
    with pytest.raises(UnavailableError, match="no count can be trusted"):
        indices_in_order(image, len(facts["rows"]) + 1)


def test_metrics_command(cli):
    done = cli("metrics", "--chip", "gb202", "--format", "json", "dram", "bytes", "read")
    entries = {entry["name"]: entry for entry in json.loads(done.out)}
    assert entries["dram.read_bytes"]["formula"] == "dram__bytes_op_read.sum"
    assert entries["dram__bytes_op_read"]["unit"] == "byte"
    assert "DRAM" in entries["dram__bytes_op_read"]["description"]
    assert ".pct" in cli("metrics", "--chip", "GH100", "lts__t_sector_hit_rate.pct").out
    assert cli("metrics", "--chip", "GH100", "--csv", "lts__t_sector_op_*").out.count("\n") == 7
    unknown = cli("metrics", "--chip", "H100")
    assert unknown.code == 2
    assert "GH100" in unknown.err


def test_a_struct_has_zeroed_room_for_a_newer_cupti(monkeypatch):
    seen = []
    monkeypatch.setattr(abi, "status_of", lambda name, pointer: seen.append(ctypes.string_at(pointer, 256)) or 0)
    abi.host_open(1, b"GH100")
    assert not any(seen[0][abi.host_open.size :])
