"""A metric's unit as ncu spells it. A report stores none, so it is told from the metric's name."""

from __future__ import annotations

import functools
import re

# The first pattern that is found in a name, less its suffixes, gives the unit. Some counts have none in ncu.
# fmt: off
_UNITS = (
    (r"^device__|^idc__requests", ""),
    (r"__t_set_conflicts|__[di]cc_requests|__imc_requests", "cycle"),
    (r"_pct$", "%"),
    (r"^launch__(block_dim|occupancy_limit|cluster_max_potential)_", "block"),
    (r"^launch__cluster_max_active", "cluster"),
    (r"^launch__shared_mem_per_block", "byte/block"),
    (r"^launch__(shared_mem_config|persisting_l2_cache)_size", "byte"),
    (r"^launch__sm_count", "SM"),
    (r"registers_per_thread", "register/thread"),
    (r"^launch__thread_count|^derived__avg_thread", "thread"),
    (r"^(launch|numa|nvlink)__|^sass__.*_per_opcode|_hit_rate|_per_warp_active$|__average_t_sector_", ""),
    (r"bank_conflicts|data_bank_(reads|writes)|__ops_path_|l1tex_+t_(requests|set_)|__issue_active_per", ""),
    (r"thread_inst_executed\w*_per_inst_executed", ""),
    (r"__time_|_interval_time$", "ns"),
    (r"bytes_per_sector", "byte/sector"),
    (r"bytes_per_cta", "byte/block"),
    (r"bytes", "byte"),
    (r"^memory_l[12]_", "sectors"),
    (r"wavefronts", ""),
    (r"__average_threads_launched_per_warp", "thread/warp"),
    (r"__average_(inst\w+_per_warp$|warp_latency_issue_)", "inst/warp"),
    (r"_latency_per_inst_|__average_warps_active_per_inst_", "cycle"),
    (r"__average_warps_issue_stalled_", "inst"),
    (r"__inst_issued_per_issue_active", "inst/cycle"),
    (r"branch_targets|_pcsamp_.*branch", "branches"),
    (r"cycles|_latency", "cycle"),
    (r"sectors", "sector"),
    (r"tag_requests", "tag"),
    (r"requests", "request"),
    (r"warps", "warp"),
    (r"inst_(executed|issued)", "inst"),
    (r"ctas", "block"),
    (r"threads", "thread"),
    (r"_registers_", "register"),
    (r"_passes", "pass"),
    (r"_active|_stalled|__issue_|_busy", "cycle"),
)
# fmt: on
_OUR_WORDS = {"%": "percent", "ns": "nanosecond", "s": "second", "inst": "instruction", "hz": "cycle/second"}
_NCU_WORDS = {ours: theirs for theirs, ours in _OUR_WORDS.items()}


@functools.lru_cache(8192)
def ncu_unit(metric: str) -> str:
    """Returns `byte/s` for `dram__bytes_read.sum.per_second`."""
    base, _, suffixes = re.sub(r"^(\w+[.:])*(?=\w+__)", "", metric).partition(".")
    if "pct" in suffixes:
        return "%"
    unit = next((unit for pattern, unit in _UNITS if re.search(pattern, base)), "")
    if base.startswith("derived__"):  # its suffixes are just part of its name
        return unit
    if suffixes.endswith("per_second"):
        return "hz" if unit == "cycle" else f"{unit or 1}/s"
    if "per_cycle_" in suffixes or suffixes.endswith("peak_sustained"):
        return {"cycle": "", "warp": "warp"}.get(unit, f"{unit or 1}/cycle")
    return unit


def in_our_words(unit: str) -> str:
    return "/".join(_OUR_WORDS.get(word, word) for word in unit.split("/"))


def in_ncus_words(unit: str) -> str:
    return _NCU_WORDS.get(unit) or "/".join(_NCU_WORDS.get(word, word) for word in unit.split("/"))
