"""The findings that name a fix: each fires with its numbers, and only where it could matter."""

from dataclasses import replace

import pytest
from support.tools import codes, recorded, words
from support.tuning import FAULTS, LADDER, LOADS, STORES, faults_in_order, kernel

from cuptiprof import formulas, loads
from cuptiprof.analysis.findings import with_findings
from cuptiprof.hierarchy import L1
from cuptiprof.result import Line

TRANSPOSE, TILE, SPILL, FEW, OCCUPANCY, DIVERGENT, MIGRATING = FAULTS.values()


@pytest.mark.parametrize("code", FAULTS)
def test_each_fault_gets_its_finding_and_no_other(code):
    assert codes(kernel(**FAULTS[code])) == {code}


@pytest.mark.parametrize("fault", [TRANSPOSE, TILE, SPILL], ids=["sectors", "wavefronts", "local"])
def test_waste_that_is_little_of_the_time_is_not_mentioned(fault):
    assert codes(kernel(**fault, nanoseconds=5e6)) == set()


@pytest.mark.parametrize("code", FAULTS)
def test_built_ins_are_as_they_are_by_design(code):
    fault = FAULTS[code]
    assert codes(kernel(**{**fault, "facts": {**fault.get("facts", {}), "size_bytes": 1}})) == set()


@pytest.mark.parametrize(
    ("capability", "sectors", "fires"), [("9.0", 16, False), ("9.0", 32, True), ("10.0", 32, False)]
)
def test_the_widest_coalesced_access_is_not_uncoalesced(capability, sectors, fires):
    counts = dict(zip(STORES, (1e6, sectors * 1e6), strict=True))
    assert bool(codes(kernel(counts=counts, capability=capability))) == fires


def test_a_line_that_is_known_to_be_ideal_overrules_the_counters():
    assert codes(kernel(**TRANSPOSE, lines=[Line("k.cu", 3, sectors=1 << 24, ideal_sectors=1 << 24)])) == set()


def test_the_numbers():
    [conflicts], [few] = kernel(**TILE).findings, kernel(**FEW).findings
    assert (conflicts.data["factor"], conflicts.data["least_ns"]) == (32, 31 * 2**19 / (132 * 2))
    assert "32-way" in conflicts.message
    assert few.data == {"blocks": 8, "sms": 132, "at_stake_ns": pytest.approx(250_000 * 124 / 132)}


@pytest.mark.parametrize(
    ("facts", "limit"),
    [({"registers": 255, "block": [128, 1, 1]}, "registers"), ({}, "shared memory")],
)
def test_occupancy_names_its_limit(facts, limit):
    [finding] = kernel(**{**OCCUPANCY, "facts": {**OCCUPANCY["facts"], **facts}}).findings
    assert finding.data["limit"] == limit


@pytest.mark.parametrize(
    "change",
    [{LOADS[0]: 0, LOADS[1]: 0}, {formulas.WARPS_WAITING_FOR_MEMORY: 10}, {"dram.read_bytes": 1e9}],
    ids=["loads by TMA", "busy with arithmetic", "bound by DRAM"],
)
def test_few_warps_are_no_fault_unless_they_wait_for_their_loads(change):
    assert codes(kernel(**{**OCCUPANCY, "counts": {**OCCUPANCY["counts"], **change}})) == set()


def test_a_short_kernel_or_a_nearly_full_gpu_has_enough_blocks():
    assert codes(kernel(**FEW, nanoseconds=5000)) == codes(kernel(facts={"grid": [128, 1, 1]})) == set()


@pytest.mark.parametrize(("factor", "said"), [(1, False), (4, True)])
def test_requests_that_were_merged_before_l2_are_explained(factor, said):
    result = recorded("stream")
    [each], misses = result.ranges, L1.counter("misses", *L1.rows["global loads"])
    more = replace(each[misses], samples=tuple(factor * sample for sample in each[misses].samples))
    text = words(replace(result, ranges=(replace(each, metrics={**each.metrics, misses: more}),)))
    assert ("merged before L2" in text) == said


@pytest.mark.parametrize(
    ("counts", "is_named"),
    [
        ({formulas.WARPS_ACTIVE: 2 * 5e5}, True),
        ({formulas.WARPS_ACTIVE: 2e8}, False),  # with the 131,072 warps that it launched
        ({loads.LOADS["issue"][1]: 0.2}, True),
        ({loads.LOADS["issue"][1]: 4}, False),
        ({}, False),
    ],
)
def test_few_blocks_needs_evidence_that_the_kernel_launched_no_others(counts, is_named):
    assert ("few-blocks" in codes(kernel(counts, {"grid": [1, 1, 1]}))) == is_named


@pytest.mark.parametrize(
    ("wavefronts", "conflicts", "is_named"), [(6e7, 2.2e7, True), (6e7, 1.4e7, False), (2e7, 8e6, False)]
)
def test_conflicts_that_cost_a_third_of_a_gemm_are_named(wavefronts, conflicts, is_named):
    """The kernel has 6.6e7 cycles on all SMs."""
    counts = dict(zip(formulas.SHARED_ACCESSES["loads"], (wavefronts, conflicts), strict=True))
    assert ("bank-conflicts" in codes(kernel(counts))) == is_named


@pytest.mark.parametrize(
    ("hits", "misses", "from_dram", "is_named"),
    [(0, 2e6, 2e6, True), (5e5, 1e6, 1e6, False), (0, 1.5e6, 1e6, False), (2e5, 1.6e6, 1.6e6, True)],
    ids=["every other sector", "the neighbour is read next", "the other half had them", "some are read next"],
)
def test_fetch_granularity_needs_sectors_from_dram_that_nobody_read(hits, misses, from_dram, is_named):
    counts = {formulas.SM_READS: 1e6, formulas.SM_READ_HITS: hits, formulas.SM_READ_MISSES: misses}
    assert ("fetch-granularity" in codes(kernel(counts | {"dram.read_bytes": 32 * from_dram}))) == is_named


def test_each_rung_of_the_recorded_ladder_has_its_own_fault_first():
    result = with_findings(recorded("ladder"))
    assert {each.name: faults_in_order(each)[:1] for each in result} == LADDER


@pytest.mark.parametrize(
    ("cycles", "to_registers", "used"),
    [(1, 1, 8), (2, 1, 16), (4, 1, None), (0.01, 0, None), (0.5, 0.5, 20), (None, 1, None)],
    ids=["4 bytes", "8 bytes", "16 bytes", "copies to shared memory", "half of them copies", "an older result"],
)
def test_loads_of_16_sectors_are_judged_by_the_bytes_that_they_use(cycles, to_registers, used):
    requests = 1 << 21
    counts = {LOADS[0]: requests, LOADS[1]: 16 * requests, formulas.LOADS_TO_REGISTERS: to_registers * requests}
    counts |= {formulas.LOADED_CYCLES[1]: cycles * requests} if cycles else {}
    assert [each.data["most_used_bytes"] for each in kernel(counts).findings] == ([used] if used else [])


def test_idle_threads_are_no_fault_where_memory_is_the_limit_or_the_block_has_no_more():
    assert codes(kernel({**DIVERGENT["counts"], loads.LOADS["l1"][0]: 90})) == set()
    assert codes(kernel(**DIVERGENT, facts={"block": [8, 1, 1]})) == set()


def test_a_small_migration_is_no_cause_of_a_long_time():
    assert codes(kernel(**MIGRATING, nanoseconds=50e6)) == set()
