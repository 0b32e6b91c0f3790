"""Results of one kernel with chosen counts, and the counts of each fault that has a finding."""

from cuptiprof import formulas
from cuptiprof.analysis.findings import TUNING, with_findings
from cuptiprof.hierarchy import L1
from cuptiprof.result import Grid, Range, Result, Samples, Value

LOADS, STORES = (
    [L1.counter(column, *L1.rows[row]) for column in ("requests", "sectors")]
    for row in ("global loads", "global stores")
)
_SOUND = {
    "grid": [1024, 1, 1], "block": [64, 1, 1], "registers": 32, "local_bytes": 0, "static_shared_bytes": 0,
    "dynamic_shared_bytes": 0, "sm_count": 132, "sm_warps": 64, "sm_blocks": 32, "sm_registers": 65536,
    "blocks_per_sm": 32,
}  # fmt: skip
FAULTS = {
    "uncoalesced": {"counts": dict(zip(STORES, (1 << 19, 1 << 24), strict=True))},
    "bank-conflicts": {"counts": dict(zip(formulas.SHARED_ACCESSES["loads"], (32 << 19, 31 << 19), strict=True))},
    "spills": {"counts": {L1.counter("sectors", *L1.rows["local loads"]): 2e7}, "facts": {"local_bytes": 256}},
    "few-blocks": {"facts": {"grid": [8, 1, 1]}, "counts": {formulas.WARPS_ACTIVE: 16 * 5e5}},
    "low-occupancy": {
        "counts": {LOADS[0]: 2e5, LOADS[1]: 8e5, formulas.WARPS_ACTIVE: 100, formulas.WARPS_WAITING_FOR_MEMORY: 66},
        "facts": {"dynamic_shared_bytes": 100 << 10, "blocks_per_sm": 2},
    },
    "divergence": {"counts": {formulas.WARP_INSTRUCTIONS: 1e8, formulas.THREAD_INSTRUCTIONS: 8e8}},
    "migration": {"evidence": {"migrated_bytes": 1 << 20}},
}


def kernel(counts=(), facts=(), lines=(), nanoseconds=250_000, capability="9.0", evidence=()):
    time = Samples((nanoseconds,))
    grid = Grid("k", duration_ns=time, facts={**_SOUND, **dict(facts)}, lines=tuple(lines))
    values = {name: Value((count,)) for name, count in dict(counts).items()}
    environment = {"sm_count": 132, "clock_hz": 2e9, "capability": capability, "peaks": {"dram": 4e12}}
    measured = Range("k", span_ns=time, counts=values, grids=(grid,), evidence=dict(evidence))
    return with_findings(Result("range", (measured,), environment))


# What each kernel of tests/programs/ladder.cu is to be told first.
LADDER = {
    "gemm_uncoalesced": ["uncoalesced"], "gemm_bank_conflicts": ["bank-conflicts"], "gemm_padded": [],
    "gemm_spills": ["spills"], "gemm_few_blocks": ["few-blocks"], "gemm_adjacent": ["bank-conflicts"], "gemm_tuned": [],
    "sum_uncoalesced": ["uncoalesced"], "sum_divergence": ["divergence"], "sum_bank_conflicts": ["bank-conflicts"],
    "sum_few_blocks": ["few-blocks"], "sum_tuned": [],
}  # fmt: skip


def faults_in_order(measured):
    faults = [each for each in measured.findings if each.code in TUNING]
    faults.sort(key=lambda each: -each.data.get("at_stake_ns", each.data.get("least_ns")))
    return [each.code for each in faults]
