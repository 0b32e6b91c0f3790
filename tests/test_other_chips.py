"""Chips that the tests cannot run on: real counters from published reports, and plans from CUPTI's host library."""

import json
import os
from types import SimpleNamespace

import pytest
from support.launches import by_kernel, launch
from support.tools import TESTS

from cuptiprof import chips
from cuptiprof.analysis import attribution
from cuptiprof.cupti import callback_filter, status
from cuptiprof.cupti.host import chip_names, find_chip
from cuptiprof.launch_metrics import launch_value
from cuptiprof.loads import CEILINGS, LOADS, TENSOR_PIPE, load_counters
from cuptiprof.metrics.plan import Peak, Selection, make_plan

RECORDED = json.loads((TESTS / "data/other-chips.json").read_text())["launches"]
WITH_LOADS = [each for each in RECORDED if LOADS["l1"][0] in each["metrics"]]
GPU = "{0[gpu]}".format


def row_of(recorded, metrics):
    environment = {"peaks": {"flops.fp32": 100e9}}  # so that a FLOP a nanosecond is one percent
    [row] = by_kernel([launch("k", recorded["metrics"]["gpu__time_duration.sum"], metrics)], environment).by_kernel()
    return row


def plan(chip, *sets, **options):
    return make_plan(find_chip(chip), Selection(sets=sets, explained=False, **options))


@pytest.mark.parametrize("recorded", WITH_LOADS, ids=GPU)
@pytest.mark.parametrize("name", ["memory", "roofline"])
def test_the_counters_that_a_set_takes_come_near_ncus_speed_of_light_with_the_right_bound(recorded, name):
    """ncu does not take the patched kernel's counts, so the hardware's own stand in for them, and for its FLOPs."""
    metrics = dict(recorded["metrics"])
    *_, fma, fp64, patched_fp64 = LOADS["compute"]
    metrics[LOADS["issue"][1]], metrics[patched_fp64] = metrics[LOADS["issue"][0]], metrics[fp64]
    metrics.setdefault(TENSOR_PIPE[1], metrics[TENSOR_PIPE[0]])  # Ada's, under its new name
    taken = plan(recorded["chip"], name, launches=True).config.metrics
    flops = {"flops.fp32": metrics[fma] * metrics["gpu__time_duration.sum"]} if name == "roofline" else {}
    row = row_of(recorded, flops | {counter: metrics[counter] for counter in taken if counter in metrics})
    assert row.peak_pct == pytest.approx(max(metrics[headline] for headline in CEILINGS), abs=5)
    assert row.bound in recorded["bounds"]


def test_the_recordings_are_of_many_chips_and_have_their_sources():
    assert (len(WITH_LOADS), len({each["chip"] for each in RECORDED})) == (23, 12)
    assert all(each["source"]["repo"] and each["source"]["path"] for each in RECORDED)


@pytest.mark.parametrize("recorded", [each for each in RECORDED if each["chip"] == "AD107"], ids=GPU)
def test_a_geforces_gemm_has_its_true_load_whatever_it_accumulates_in(recorded):
    metrics = {name.replace("_active", "_elapsed"): value for name, value in recorded["metrics"].items()}
    taken = plan("AD107", "memory", launches=True).config.metrics
    row = row_of(recorded, {name: metrics[name] for name in taken if name in metrics})
    assert row.loads["compute"] > 89 > recorded["metrics"][[*CEILINGS][1]]


def test_ncus_headlines_are_enough_to_say_that_nothing_is_busy():
    [gb10] = (each for each in RECORDED if each["chip"] == "GB20B")
    assert row_of(gb10, gb10["metrics"]).bound == "latency"


@pytest.mark.parametrize("recorded", WITH_LOADS, ids=GPU)
def test_shared_memory_is_allocated_in_each_chips_own_steps(recorded):
    kinds = ("static", "dynamic", "driver")
    facts = {f"{kind}_shared_bytes": recorded["metrics"][f"launch__shared_mem_per_block_{kind}"] for kind in kinds}
    facts["shared_step_bytes"] = chips.family_of(recorded["chip"]).shared_step_bytes
    name = "launch__shared_mem_per_block_allocated"
    assert launch_value(name, facts) == recorded["metrics"][name]


def test_a_file_that_lacks_the_step_still_has_its_allocated_shared_memory():
    facts = {"static_shared_bytes": 4, "dynamic_shared_bytes": 0, "driver_shared_bytes": 1024}
    assert launch_value("launch__shared_mem_per_block_allocated", facts) == 1152


@pytest.mark.parametrize("name", chip_names())
def test_every_chip_has_each_parts_load(name):
    chip = find_chip(name)
    assert chips.family_with(chip.capability) == chip.family
    assert ("dram__cycles_active" in chip.base_metrics) != chip.family.is_integrated
    for beside_flops in (False, True):
        taken = set(load_counters(chip, chip.family, beside_flops=beside_flops))
        lacking = {part for part, counters in LOADS.items() if taken.isdisjoint(counters)}
        assert lacking == ({"dram"} if chip.family.is_integrated else set())
        assert len(taken & set(TENSOR_PIPE)) == 1


@pytest.mark.parametrize(("chip", "is_needed"), [("TU104", True), ("GA100", True), ("GH100", False)])
def test_the_fp32_pipe_is_measured_where_additions_can_fill_it_at_half_of_the_flops_and_of_issue(chip, is_needed):
    assert any("pipe_fma" in name for name in plan(chip, "roofline").config.metrics) == is_needed


def test_ada_gets_its_new_tensor_counter():
    assert TENSOR_PIPE[1] in plan("AD102", "roofline").config.metrics


@pytest.mark.parametrize(("chip", "flops"), [("GB100", 1 + 2 * 10 + 2 * 100 + 4 * 1000), ("GH100", 1 + 2 * 10)])
def test_packed_fp32_instructions_count_twice(chip, flops):
    [fp32] = (each for each in plan(chip, "roofline").metrics if each.name == "flops.fp32")
    done = {"fadd": 1, "ffma": 10, "fmul2": 100, "ffma2": 1000}
    assert fp32.formula.evaluate({name: done.get(name.split("_")[-3], 0) for name in fp32.counters}) == flops
    assert plan(chip, "roofline").peaks["flops.fp32"] == (("sm__sass_thread_inst_executed_op_ffma_pred_on.sum",), 2)


@pytest.mark.parametrize(
    ("done", "peak"), [({}, 200), ({"fp32": 9}, 100), ({"fp16": 9}, 200), ({"fp16": 4, "fp32": 2}, 150)]
)
def test_a_roof_is_that_of_the_counter_that_did_the_work(done, peak):
    constants = {"fp16.peak_sustained": 400, "fp32.peak_sustained": 200}
    assert Peak(("fp16", "fp32"), 0.5).each_cycle(constants, done) == pytest.approx(peak)


def test_an_integrated_chips_dram_is_the_hosts_memory():
    reads, writes = make_plan(find_chip("GB20B"), Selection(("dram.read_bytes", "dram.write_bytes"))).metrics
    assert (reads.formula.evaluate({"lts__d_sectors_fill_sysmem.sum": 3}), bool(writes.unavailable)) == (96, True)
    subtracted = [
        any("sysmem" in name for name in attribution.counters(chips.family_of(each))) for each in ("GB20B", "GB202")
    ]
    assert subtracted == [False, True]
    environment = {"capability": "12.1", "peaks": {"dram": 1e12}}
    [row] = by_kernel([launch("k", 1000, {"dram.read_bytes": 0.95e6})], environment).by_kernel()
    assert (row.bound, row.dram_bytes) == ("dram", None)


def test_a_timeline_names_range_only_for_what_that_can_measure(cli):
    lines = " ".join(cli("timeline", "--dry-run", "--chip", "GB20B").out.split())
    assert "dram.write_bytes unavailable: this chip has no DRAM counters" in lines


@pytest.mark.parametrize(
    ("chip", "interval", "code"), [("GA100", "19us", 2), ("TU104", "20us", 0), ("GA102", "1us", 0)]
)
def test_an_interval_below_the_hardwares_least_is_refused(cli, chip, interval, code):
    done = cli("timeline", "--dry-run", "--chip", chip, "--interval", interval)
    assert (done.code, "20us or more" in done.err) == (code, bool(code))


@pytest.mark.parametrize("chip", ["GB202", "TU104"])
def test_watching_has_drams_traffic(cli, chip):
    out = cli("timeline", "--dry-run", "--chip", chip, "--duration", "2s").out
    assert ("dram.read_bytes" in out, "dram.write_bytes" in out, "unavailable" in out) == (True, True, False)


def test_wsl_has_its_own_cure_and_clock(monkeypatch):
    assert "Control Panel" not in status.no_permission()
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release="5.15.167.4-microsoft-standard-WSL2"))
    assert ("Control Panel" in status.no_permission(), "modprobe" in status.no_permission()) == (True, False)
    assert callback_filter.default_clock().__name__ == "cuptiprof_now"


def test_a_virtual_gpu_is_not_told_to_enable_sampling():
    assert "enable_profiling" in str(status.CuptiError("cuptiRangeProfilerEnable", 33))
    assert "cannot be sampled" in str(status.CuptiError("cuptiPmSamplingEnable", 33))
