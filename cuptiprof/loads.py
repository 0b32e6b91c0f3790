"""The counters that say how busy each part of the GPU is. A part's load is the greatest of its percentages."""

from __future__ import annotations

from collections.abc import Container

from cuptiprof.chips import Family
from cuptiprof.formulas import of_peak

TENSOR_PIPE = _OLD_TENSOR, _NEW_TENSOR = of_peak("sm__pipe_tensor_cycles_active", "sm__pipe_tensor_cycles_active_v2")
_L1_REQUESTS, _FMA_PIPE = of_peak("l1tex__lsuin_requests", "sm__pipe_fma_cycles_active")
# Each against the peak of its own kind of dense matrix.
_TENSOR_OPERATIONS = of_peak(
    "sm__ops_path_tensor_src_fp16_bf16_tf32_dst_fp32",
    *(
        f"sm__ops_path_tensor_{operation}src_{source}_sparsity_off"
        for operation in ("", "op_hmma_")
        for source in ("fp16_dst_fp16", "fp16_dst_fp32", "bf16_dst_fp32", "tf32_dst_fp32")
    ),
)
# Counts of FLOPs patch the kernel, and the second of each pair comes with them. The first would take another pass.
_FP64 = of_peak("sm__pipe_fp64_cycles_active", "sm__sass_thread_inst_executed_op_fp64_pred_on")
_ISSUE = of_peak("sm__inst_executed", "sm__sass_inst_executed")

LOADS: dict[str, tuple[str, ...]] = {
    "dram": of_peak("gpu__dram_throughput"),
    "l2": of_peak("lts__d_sectors", "lts__t_sectors", "lts__lts2xbar_cycles_active", "lts__xbar2lts_cycles_active"),
    "l1": (*of_peak("l1tex__data_pipe_lsu_wavefronts"), _L1_REQUESTS),
    "compute": (*TENSOR_PIPE, *_TENSOR_OPERATIONS, _FMA_PIPE, *_FP64),
    "integer": of_peak("sm__pipe_alu_cycles_active"),
    "issue": _ISSUE,
}
# ncu's two headlines, each with the parts that cannot be busier than it.
CEILINGS = dict(
    zip(
        of_peak("gpu__compute_memory_throughput", "sm__throughput"),
        (("dram", "l2", "l1"), ("compute", "issue")),
        strict=True,
    )
)


def load_counters(chip: Container[str], family: Family, *, beside_flops: bool) -> list[str]:
    """Returns those that a chip needs. Beside counts of FLOPs, some would cost passes and tell nothing new."""
    needless = {pair[not beside_flops] for pair in (_FP64, _ISSUE)}
    if _NEW_TENSOR in chip:
        needless.add(_OLD_TENSOR)
    if beside_flops or not family.has_slow_accumulation:
        needless.update(_TENSOR_OPERATIONS)
    if beside_flops and family.issue_stands_for_fp32:
        needless.add(_FMA_PIPE)
    if beside_flops and not family.queues_l1_requests:
        needless.add(_L1_REQUESTS)
    return [name for names in LOADS.values() for name in names if name in chip and name not in needless]
