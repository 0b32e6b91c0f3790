"""Our own lists of metrics for the subjects of ncu's sections, under ncu's identifiers.

A title or a label that scripts look for in ncu's CSV is spelled as it is there.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cuptiprof.formulas import OF_PEAK

_WHILE_ACTIVE = ".avg.pct_of_peak_sustained_active"


class Subject(NamedTuple):
    """`header` is what a report leads with. `body` may have patterns and groups."""

    title: str
    header: Mapping[str, str]
    body: tuple[str, ...] = ()


def _arithmetic(*operations: str) -> tuple[str, ...]:
    return tuple(f"smsp__sass_thread_inst_executed_op_{each}_pred_on.sum" for each in operations)


_FP32 = r"regex:^smsp__sass_thread_inst_executed_op_f(add|mul|fma)2?_pred_on\.sum$"  # some chips have packed ones


def _roofline(kind: str, *work: str) -> Subject:
    traffic = ("dram__bytes.sum", "lts__t_bytes.sum", "l1tex__t_bytes.sum", "gpu__time_duration.sum")
    return Subject(f"Roofline inputs ({kind})", {}, (*work, *traffic))


# fmt: off
SUBJECTS = {
    "SpeedOfLight": Subject("GPU Speed Of Light Throughput", {
        "gpu__time_duration.sum": "Duration",
        f"sm__throughput{OF_PEAK}": "Compute (SM) Throughput",
        f"gpu__compute_memory_throughput{OF_PEAK}": "Memory Throughput",
        f"l1tex__throughput{_WHILE_ACTIVE}": "L1/TEX Cache Throughput",
        f"lts__throughput{OF_PEAK}": "L2 Cache Throughput",
        f"gpu__dram_throughput{OF_PEAK}": "DRAM Throughput",
        "gpc__cycles_elapsed.max": "Elapsed Cycles",
        "sm__cycles_active.avg": "SM Active Cycles",
        "gpc__cycles_elapsed.avg.per_second": "SM Frequency",
        "dram__cycles_elapsed.avg.per_second": "DRAM Frequency",
    }),
    "LaunchStats": Subject("Launch Statistics", {
        "launch__grid_size": "Grid Size",
        "launch__block_size": "Block Size",
        "launch__thread_count": "Threads",
        "launch__registers_per_thread": "Registers Per Thread",
        "launch__shared_mem_per_block_static": "Static Shared Memory Per Block",
        "launch__shared_mem_per_block_dynamic": "Dynamic Shared Memory Per Block",
        "launch__shared_mem_per_block_driver": "Driver Shared Memory Per Block",
        "launch__shared_mem_config_size": "Shared Memory Configuration Size",
        "launch__sm_count": "# SMs",
        "launch__waves_per_multiprocessor": "Waves Per SM",
    }),
    "Occupancy": Subject("Occupancy", {
        f"sm__warps_active{_WHILE_ACTIVE}": "Achieved Occupancy",
        "sm__maximum_warps_per_active_cycle_pct": "Theoretical Occupancy",
        "sm__warps_active.avg.per_cycle_active": "Achieved Active Warps Per SM",
        "sm__maximum_warps_avg_per_active_cycle": "Theoretical Active Warps per SM",
        "launch__occupancy_limit_registers": "Block Limit Registers",
        "launch__occupancy_limit_shared_mem": "Block Limit Shared Mem",
        "launch__occupancy_limit_warps": "Block Limit Warps",
        "launch__occupancy_limit_blocks": "Block Limit SM",
    }),
    "WorkloadDistribution": Subject("GPU and Memory Workload Distribution", {
        f"{unit}__cycles_active.avg": f"Average {name} Active Cycles"
        for unit, name in (("sm", "SM"), ("smsp", "SMSP"), ("l1tex", "L1"), ("lts", "L2"), ("dram", "DRAM"))
    }, (r"regex:^(sm|lts|dram)__cycles_active\.(min|max)$",)),
    "ComputeWorkloadAnalysis": Subject("Compute Workload Analysis", {
        f"sm__instruction_throughput{OF_PEAK}": "SM Busy",
        f"sm__inst_issued{OF_PEAK}": "Issue Slots Busy",
        "sm__inst_executed.avg.per_cycle_active": "Executed Ipc Active",
        "sm__inst_executed.avg.per_cycle_elapsed": "Executed Ipc Elapsed",
        "sm__inst_issued.avg.per_cycle_active": "Issued Ipc Active",
    }, (rf"regex:^sm__pipe_(alu|fma|fp64|tensor)_cycles_active(_v2)?{_WHILE_ACTIVE}$",)),
    "MemoryWorkloadAnalysis": Subject("Memory Workload Analysis", {
        "l1tex__t_sector_hit_rate.pct": "L1/TEX Hit Rate",
        "lts__t_sector_hit_rate.pct": "L2 Hit Rate",
        "l2.read_hit_pct": "L2 hit rate of the SMs' reads",
        "dram__bytes.sum.per_second": "Memory Throughput",
        f"gpu__compute_memory_access_throughput{OF_PEAK}": "Mem Busy",
        f"gpu__compute_memory_request_throughput{OF_PEAK}": "Max Bandwidth",
        f"sm__memory_throughput{OF_PEAK}": "Mem Pipes Busy",
    }),
    "MemoryWorkloadAnalysis_Chart": Subject("Memory Workload Analysis Chart", {}, ("group:memory__chart",)),
    "MemoryWorkloadAnalysis_Tables": Subject("Memory Workload Analysis Tables", {}, tuple(
        f"group:memory__{name}_table"
        for name in ("shared", "first_level_cache", "l2_cache", "l2_cache_evict_policy", "dram")
    )),
    "SchedulerStats": Subject("Scheduler Statistics", {
        "smsp__warps_active.avg.per_cycle_active": "Active Warps Per Scheduler",
        "smsp__warps_eligible.avg.per_cycle_active": "Eligible Warps Per Scheduler",
        "smsp__issue_active.avg.per_cycle_active": "Issued Warp Per Scheduler",
        f"smsp__issue_active{_WHILE_ACTIVE}": "One or More Eligible",
        f"smsp__issue_inst0{_WHILE_ACTIVE}": "No Eligible",
    }),
    "WarpStateStats": Subject("Warp State Statistics", {
        "smsp__thread_inst_executed_per_inst_executed.ratio": "Avg. Active Threads Per Warp",
        "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio": "Avg. Not Predicated Off Threads Per Warp",
        "smsp__average_warp_latency_per_inst_issued.ratio": "Warp Cycles Per Issued Instruction",
        "smsp__average_warps_active_per_inst_executed.ratio": "Warp Cycles Per Executed Instruction",
    }, (r"regex:^smsp__average_warps_issue_stalled_[a-z_]+_per_issue_active\.ratio$",)),
    "InstructionStats": Subject("Instruction Statistics", {
        "smsp__inst_executed.sum": "Executed Instructions",
        "smsp__inst_issued.sum": "Issued Instructions",
        "smsp__inst_executed.avg": "Avg. Executed Instructions Per Scheduler",
        "smsp__inst_issued.avg": "Avg. Issued Instructions Per Scheduler",
    }, (r"regex:^smsp__inst_executed_pipe_(alu|fma|fp16|fp64|lsu|xu)\.sum$",)),
    "SourceCounters": Subject("Source Counters", {
        "smsp__sass_average_branch_targets_threads_uniform.pct": "Branch Efficiency",
        "smsp__inst_executed_op_branch.sum": "Branch Instructions",
        **{
            f"l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_{operation}.ratio":
                f"Sectors for each global {word}"
            for operation, word in (("ld", "load"), ("st", "store"))
        },
    }),
    "SpeedOfLight_RooflineChart": _roofline("FP32, FP64", _FP32, *_arithmetic("dadd", "dmul", "dfma")),
    "SpeedOfLight_HierarchicalHalfRooflineChart": _roofline("FP16", *_arithmetic("hadd", "hmul", "hfma")),
    "SpeedOfLight_HierarchicalSingleRooflineChart": _roofline("FP32", _FP32),
    "SpeedOfLight_HierarchicalDoubleRooflineChart": _roofline("FP64", *_arithmetic("dadd", "dmul", "dfma")),
    "SpeedOfLight_HierarchicalTensorRooflineChart": _roofline(
        "tensor cores", r"regex:^sm__ops_path_tensor_src_(fp16|bf16|tf32|fp8|fp64|int8)(_dst_fp(16|32))?\.sum$"),
}

# Identifiers that have no list here, and why.
WITHOUT_LIST = {
    **dict.fromkeys(("PmSampling", "PmSampling_WarpStates"), "it is sampled over time, as `cuptiprof timeline` does"),
    **dict.fromkeys(
        ("Nvlink", "Nvlink_Tables", "Nvlink_Topology", "C2CLink"),
        "links are measured apart from other counters: `cuptiprof metrics nvl` lists theirs"),
    "NumaAffinity": "it describes the machine, as `nvidia-smi topo -m` does",
    "Tile": "it describes tile kernels' launches, which CUPTI does not",
}

_BASIC = ("SpeedOfLight", "LaunchStats", "Occupancy", "WorkloadDistribution")
SUBJECT_SETS = {
    "basic": _BASIC,
    "detailed": (
        *_BASIC, "ComputeWorkloadAnalysis", "MemoryWorkloadAnalysis", "MemoryWorkloadAnalysis_Chart", "SourceCounters",
        "SpeedOfLight_RooflineChart"),
    "full": tuple(SUBJECTS),
}
# fmt: on
