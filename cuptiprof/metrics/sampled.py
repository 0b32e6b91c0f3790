"""The counters that a sampled run takes, and how each becomes an amount that adds up over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cuptiprof.cupti.host import Chip, Config
from cuptiprof.errors import UnavailableError
from cuptiprof.formulas import OF_PEAK, spellings
from cuptiprof.units import SECTOR_BYTES


class Source(NamedTuple):
    """The counters that can give one column, with the best first. A load becomes the time that it takes at its peak."""

    counters: tuple[str, ...]
    scale: int = 1

    def amount(self, value: float, nanoseconds: int) -> float:
        return value / 100 * nanoseconds if self.counters[0].endswith(OF_PEAK) else value * self.scale


def _load(*names: str) -> Source:
    return Source(tuple(name + OF_PEAK for name in names))


# The first that fit one pass are taken. Sampling cannot do without the first three.
SOURCES = {
    "active_ns": _load("sm__cycles_active"),
    "dispatches": Source(("gr__dispatch_count.sum",)),
    "cycles": Source(("gpc__cycles_elapsed.avg",)),
    "dram_read_bytes": Source(spellings("dram__bytes_read.sum")),
    "dram_write_bytes": Source(spellings("dram__bytes_write.sum")),
    "l2_bytes": Source(("lts__t_sectors.sum",), SECTOR_BYTES),
    "l2_ns": _load("lts__t_sectors"),
    "tensor_ns": _load("sm__pipe_tensor_cycles_active_realtime", "sm__pipe_tensor_cycles_active"),
    "issue_ns": _load("sm__inst_executed_realtime"),
    "l1_ns": _load("l1tex__data_pipe_lsu_wavefronts"),
    "warps_ns": _load("tpc__warps_active_shader_cs_realtime", "sm__warps_active_realtime"),
    "delivered_bytes": Source(
        tuple(f"{group}l1tex__m_xbar2l1tex_read_sectors_realtime.sum" for group in ("", "SM_A.TriageCompute.")),
        SECTOR_BYTES,
    ),
    "fma_ns": _load(
        "sm__inst_executed_pipe_fma_realtime",
        "TPC.TriageCompute.sm__inst_executed_pipe_fma_realtime",
        "TPC.TriageCompute.sm__pipe_fma_cycles_active_realtime",
    ),
    "fp64_ns": _load("TPC.TriageCompute.sm__pipe_fp64_cycles_active_realtime", "sm__pipe_fp64_cycles_active"),
}
_ESSENTIAL = tuple(SOURCES)[:3]


class SampledPlan(NamedTuple):
    """The columns that a chip can sample together. `config.metrics` has the counter of each."""

    chip: Chip
    columns: Sequence[str]
    config: Config


def plan_sampled(chip: Chip) -> SampledPlan:
    """Asks CUPTI's scheduler about each counter, since listing a chip's counters takes longer."""
    columns: list[str] = []
    config = None
    for column, source in SOURCES.items():
        wider = (chip.schedule((*(config.metrics if config else ()), name)) for name in source.counters)
        if fitting := next((each for each in wider if each and each.passes == 1), None):
            config = fitting
            columns.append(column)
    if not config or not set(_ESSENTIAL) <= set(columns):
        raise UnavailableError(f"This CUPTI cannot sample the counters of {chip.name}. Upgrade it to 13.0 or later.")
    return SampledPlan(chip, columns, config)
