"""The portable metrics: formulas over a chip's own counters that mean the same on every chip."""

from __future__ import annotations

import functools
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from cuptiprof.chips import Family

Terms = Mapping[str, int]  # a sum of counters, each with a sign or a weight

SM_READS = "lts__t_sectors_srcunit_tex_op_read.sum"
SM_READ_REQUESTS = "lts__t_requests_srcunit_tex_op_read.sum"
SM_READ_HITS = "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum"
SM_READ_MISSES = "lts__t_sectors_srcunit_tex_op_read_lookup_miss.sum"
DELIVERED, CODE_FETCHES = "lrc__lts2lrc_sectors_op_read.sum", "lts__t_sectors_srcunit_gcc.sum"
READS_BESIDE_HITS = "l2.read_sectors_beside_hits"  # a count that `engine/steady_hits.py` works out from those
SM_WRITES = "lts__t_sectors_srcunit_tex_op_write.sum"
SM_WRITE_HITS = "lts__t_sectors_srcunit_tex_op_write_lookup_hit.sum"
FAR_HITS = "lts__t_sectors_srcunit_ltcfabric_op_read_lookup_hit.sum"
L2_SECTORS = "lts__t_sectors.sum"
SM_SECTORS = "lts__t_sectors_srcunit_tex.sum"
FABRIC_SECTORS = "lts__t_sectors_srcunit_ltcfabric.sum"
RANGE_TIME = "gpu__time_duration.sum"
SM_ACTIVITY = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"
OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"


def of_peak(*names: str) -> tuple[str, ...]:
    return tuple(name + OF_PEAK for name in names)


# What a timeline shows of each unit, with the best first. Turing fits only its Triage counters beside others.
DRAM_READ_SHARES = of_peak("FBPA.TriageA.dramc__read_throughput", "dram__read_throughput")
DRAM_WRITE_SHARES = of_peak("FBPA.TriageA.dramc__write_throughput", "dram__write_throughput")
DRAM_SHARES = of_peak("dram__bytes", "FBPA.TriageA.dramc__throughput", "dram__throughput", "dram__read_throughput")
L2_SHARES = of_peak("lts__t_sectors", "TriageA.lts__t_sector_throughput", "lts__t_sector_throughput")
TENSOR_SHARES = of_peak(*(f"sm__pipe_tensor_cycles_active{form}" for form in ("", "_v2", "_realtime")))
L1_LOADS = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"
L1_STORES = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
L1_FILLS = "l1tex__m_xbar2l1tex_read_sectors.sum"
WARPS_ACTIVE = "smsp__warps_active.sum"
WARPS_WAITING_FOR_MEMORY = "smsp__warps_issue_stalled_long_scoreboard.sum"
WARP_INSTRUCTIONS = "smsp__inst_executed.sum"
THREAD_INSTRUCTIONS = "smsp__thread_inst_executed_pred_on.sum"
# The cycles in which L1 gave registers 128 bytes at most, under its two names, and those in which it took as many.
LOADED_CYCLES = "l1tex__lsu_writeback_active_mem_lgds.sum", "l1tex__lsu_writeback_active_mem_lg.sum"
STORED_CYCLES = "sm__mio_pq_write_cycles_active_pipe_lsu.sum"
LOADS_TO_REGISTERS = "smsp__inst_executed_op_global_ld_pred_on_any.sum"  # the others copy to shared memory
# For each kind of access to shared memory: its wavefronts, and those of them that a bank conflict added.
SHARED_ACCESSES = {
    access: (
        f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{operation}.sum",
        f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{operation}.sum",
    )
    for access, operation in (("loads", "ld"), ("stores", "st"))
}
L1_LOAD_HITS = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld_lookup_hit.sum"


@functools.lru_cache(1024)
def spellings(counter: str) -> tuple[str, ...]:
    """A counter's names across chips, the given one first. GB20x has `dram__bytes_op_read` for `dram__bytes_read`."""
    match = re.fullmatch(r"(dram__(?:bytes|sectors))(_op)?(_(?:read|write)\b.*)", counter)
    return (counter, f"{match[1]}{'' if match[2] else '_op'}{match[3]}") if match else (counter,)


@dataclass(frozen=True)
class Formula:
    """`scale` times a sum of counters, divided by another sum if it is a rate."""

    unit: str
    about: str
    over: Terms
    under: Terms = field(default_factory=dict)
    scale: int = 1
    lacking: str = "this chip lacks its counters"
    error: str | None = None  # for an estimate: how far off it was measured to be
    otherwise: Formula | None = None  # for chips that lack these counters

    @property
    def counters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.over, *self.under)))

    @property
    def is_share_of_reads(self) -> bool:
        """Whether it sets L2's hits against the SMs' reads, and so takes `READS_BESIDE_HITS` where that is known."""
        return SM_READ_HITS in self.over and SM_READS in self.under

    def on(self, chip: Container[str]) -> Formula | None:
        """The formula in a chip's own spelling, or None if the chip lacks one of its counters."""
        local = {name: next((each for each in spellings(name) if each in chip), "") for name in self.counters}
        if not all(local.values()):
            return self.otherwise and self.otherwise.on(chip)
        over, under = ({local[name]: sign for name, sign in terms.items()} for terms in (self.over, self.under))
        return replace(self, over=over, under=under)

    def evaluate(self, counts: Mapping[str, float]) -> float | None:
        """None for a rate with nothing behind it. The value is never clamped."""
        if self.is_share_of_reads and READS_BESIDE_HITS in counts:
            counts = {**counts, SM_READS: counts[READS_BESIDE_HITS]}
        over, under = (sum(sign * counts[name] for name, sign in terms.items()) for terms in (self.over, self.under))
        if not self.under:
            return float(self.scale * over)
        return self.scale * over / under if under else None

    def __str__(self) -> str:
        def written(terms: Terms) -> str:
            signed = ({1: "+", -1: "-"}.get(weight, f"+ {weight} *") + f" {name}" for name, weight in terms.items())
            text = " ".join(signed).removeprefix("+ ")
            return f"({text})" if len(terms) > 1 and (self.under or self.scale != 1) else text

        scale = f"{self.scale} * " if self.scale != 1 else ""
        return scale + written(self.over) + (f" / {written(self.under)}" if self.under else "")


def percent(about: str, over: Terms, under: Terms) -> Formula:
    return Formula("percent", about, over, under, 100)


def _arithmetic(precision: str, letter: str, *, lanes: int = 1) -> Formula:
    """A fused multiply-add is two operations, and a 16-bit instruction works on two numbers."""
    weights = {"add": lanes, "mul": lanes, "fma": 2 * lanes}
    terms = {f"sm__sass_thread_inst_executed_op_{letter}{name}_pred_on.sum": each for name, each in weights.items()}
    return Formula("flop", f"{precision} operations outside the tensor cores", terms)


def _with_packed(plain: Formula) -> Formula:
    """GB100 and its like also have FP32 instructions that work on two numbers."""
    packed = {name.replace("_pred_on", "2_pred_on"): 2 * weight for name, weight in plain.over.items()}
    return replace(plain, over={**plain.over, **packed}, otherwise=plain)


def _tensor(precision: str, *choices: str) -> Formula:
    """Chips split a precision differently. Each choice lists the sources that together make it up."""
    first, *others = choices
    return Formula(
        "flop",
        f"{precision} operations in the tensor cores",
        {f"sm__ops_path_tensor_src_{source}.sum": 1 for source in first.split()},
        lacking=f"this chip's tensor cores have no {precision}",
        otherwise=_tensor(precision, *others) if others else None,
    )


FP16_FLOPS = "flops.fp16"
# fmt: off
FLOPS: dict[str, Formula] = {
    "flops.fp64": _arithmetic("FP64", "d"),
    "flops.fp32": _with_packed(_arithmetic("FP32", "f")),
    FP16_FLOPS: _arithmetic("FP16 and BF16", "h", lanes=2),
    "flops.tensor_fp64": _tensor("FP64", "fp64"),
    "flops.tensor_tf32": _tensor("TF32", "tf32_dst_fp32"),
    "flops.tensor_bf16": _tensor("BF16", "bf16_dst_fp32"),
    "flops.tensor_fp16": _tensor(
        "FP16", "fp16", "fp16_dst_fp16 fp16_dst_fp32", "fp16_dst_fp16 fp16_bf16_tf32_dst_fp32"),
    "flops.tensor_fp8": _tensor(
        "FP8", "fp8", "fp8_dst_fp16 fp8_dst_fp32", "fp4_fp6_fp8_dst_fp16 fp4_fp6_fp8_dst_fp32"),
    "flops.tensor_fp4": _tensor("FP4", "fp4_dst_fp32 fp4_fp6_dst_fp16 fp4_fp6_dst_fp32", "fp4_dst_fp32"),
}

PORTABLE: dict[str, Formula] = {
    "l1.load_sectors": Formula("sector", "Sectors that global loads asked L1 for", {L1_LOADS: 1}),
    "l1.load_hit_pct": percent("Share of global loads' sectors that hit in L1", {L1_LOAD_HITS: 1}, {L1_LOADS: 1}),
    "l2.read_sectors": Formula("sector", "Sectors that SMs read from L2", {SM_READS: 1}),
    "l2.read_hit_pct": percent("Share of SMs' reads that hit in L2", {SM_READ_HITS: 1}, {SM_READS: 1}),
    # Not the miss counter, which includes sectors that nobody requested.
    "l2.read_miss_pct": percent(
        "Share of SMs' reads that did not hit in L2", {SM_READS: 1, SM_READ_HITS: -1}, {SM_READS: 1}),
    # Hits and reads never fit one pass, so these divide by something that does.
    "l2.read_hit_estimate_pct": Formula(
        "percent", "l2.read_hit_pct, estimated in one pass",
        {SM_READ_HITS: 1}, {DELIVERED: 1}, 100,
        error="an estimate; on GH100 it was within 0.5 points of l2.read_hit_pct on eight workloads",
        otherwise=Formula(
            "percent", "l2.read_hit_pct, estimated in one pass",
            {"lts__t_requests_srcunit_tex_op_read_lookup_hit.sum": 1}, {SM_READ_REQUESTS: 1},
            100, error="a rough estimate, by requests; on GH100, exact for scans and otherwise up to 35 points high")),
    "l2.write_sectors": Formula("sector", "Sectors that SMs wrote to L2", {SM_WRITES: 1}),
    "l2.far_hit_sectors": Formula(
        "sector", "Reads that missed in the near half of L2 and hit in the far half", {FAR_HITS: 1},
        lacking="this chip's L2 is in one piece"),
    "dram.read_bytes": Formula(
        "byte", "Bytes read from DRAM", {"dram__bytes_read.sum": 1}, lacking="this chip has no DRAM counters"),
    "dram.write_bytes": Formula(
        "byte", "Bytes written to DRAM", {"dram__bytes_write.sum": 1}, lacking="this chip has no DRAM counters"),
    **FLOPS,
}
_OF_INTEGRATED_CHIPS = {
    "dram.read_bytes": Formula(
        "byte", "Bytes that L2 fetched from the memory that the chip shares with the host",
        {"lts__d_sectors_fill_sysmem.sum": 1}, scale=32, lacking="this chip has no DRAM counters"),
}
# fmt: on


def portable_metrics(family: Family) -> Mapping[str, Formula]:
    return PORTABLE | _OF_INTEGRATED_CHIPS if family.is_integrated else PORTABLE


def is_additive(name: str) -> bool:
    """Whether a counter's value over a stretch of time is the sum of those over its parts."""
    return name.endswith((".sum", ".avg"))


def counts_sms_alone(name: str) -> bool:
    return "_srcunit_tex" in name


def counts_all_clients(name: str) -> bool:
    """Whether an L2 counter takes in more than the SMs' own requests, and so a launch's noise."""
    return name.startswith("lts__t_") and not counts_sms_alone(name)


def is_instrumented(name: str) -> bool:
    """Whether a metric is taken by patching the kernel, which slows it."""
    return "_sass_" in name


def clashes_with_tracing(name: str) -> bool:
    """Tracing adds 8 instructions to each warp, and makes instrumented metrics read 0."""
    return is_instrumented(name) or bool(re.search(r"_(?:inst|issue)[_.]", name))


@functools.lru_cache(8192)
def time_exponent(name: str) -> int:
    """-1 for a metric that is divided by its range's duration, 1 for one that is in step with it, and else 0."""
    base, _, suffix = name.partition(".")
    is_duration = bool(re.search(r"__cycles_(?:elapsed|in_frame|in_region)$|__time_duration", base))
    _, _, submetric = suffix.partition(".")
    if not submetric:
        return int(is_duration)
    if submetric.startswith("peak_"):  # the most that could have been counted
        return submetric.partition(".")[0].endswith("_elapsed") - submetric.endswith(".per_second")
    return is_duration - submetric.endswith(("per_second", "_elapsed"))


@functools.lru_cache(1024)
def counts_behind(name: str) -> tuple[str, str, str] | None:
    """The hit, total and miss counters of a hit rate, whether the chip's own or a portable one."""
    if match := re.fullmatch(r"((?:lts|l1tex)__t_(?:sector|request))(\w*)_hit_rate\.(?:pct|ratio)", name):
        total = f"{match[1]}s{match[2]}"
    elif name in PORTABLE and PORTABLE[name].under and not PORTABLE[name].error:
        total = next(iter(PORTABLE[name].under)).removesuffix(".sum")
    else:
        return None
    return f"{total}_lookup_hit.sum", f"{total}.sum", f"{total}_lookup_miss.sum"
