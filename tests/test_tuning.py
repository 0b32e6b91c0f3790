"""The findings that name a fix: each fires with its numbers, and only where it could matter."""

from dataclasses import replace

import pytest
from support.tools import codes, recorded, words
from support.tuning import FAULTS, LOADS, STORES, kernel

from cuptiprof import formulas
from cuptiprof.hierarchy import L1
from cuptiprof.result import Line

TRANSPOSE, TILE, SPILL, FEW, OCCUPANCY = FAULTS.values()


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
    assert few.data == {"blocks": 8, "sms": 132}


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
