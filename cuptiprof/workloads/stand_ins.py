"""`paced` and `spin`: built-ins that load one part of the GPU by a set amount, in place of a real enemy."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from cuptiprof.errors import InputError, shown
from cuptiprof.launch_metrics import WARP
from cuptiprof.units import SECTOR_BYTES, parse_bandwidth, parse_count, parse_seconds
from cuptiprof.workloads.kernels import u32, u64
from cuptiprof.workloads.spec import BufferSpec, BuiltinSpec

RATES = ("l2_read", "l2_write", "dram_read", "dram_write")
LAP_NS = 100_000  # of `paced`
BURST_INSTRUCTIONS = 256  # of `spin`, in each thread
_CHUNK = 2048  # the bytes that a warp of `paced` moves at a time
SCATTERED_READS = 4 * WARP  # that it has in flight instead, each of one sector
_SCATTERED_SPAN = SCATTERED_READS * 128  # the lines of those
_FEWEST_STEPS = 10
_PRODUCTS = 8  # between two looks at the time
_FAR_L2_SIZES = 4
_NEAR_L2_SHARE = 16
_MOST_RATE = 1e15
_MOST_WORD = (1 << 32) - 1
_DEFAULT_OPERATIONS = "16k"


@dataclass(frozen=True)
class Rates:
    """Bytes a second. L2's include those that go on to DRAM."""

    l2_read: float = 0
    l2_write: float = 0
    dram_read: float = 0
    dram_write: float = 0

    @property
    def flows(self) -> tuple[float, ...]:
        """Near reads, near writes, far reads and far writes, as paced.ptx takes them."""
        near = (self.l2_read - self.dram_read, self.l2_write - self.dram_write)
        return (*(max(each, 0) for each in near), self.dram_read, self.dram_write)


@dataclass(frozen=True)
class PacedSpec(BuiltinSpec):
    """Its `size` is that of the data which it keeps in L2."""

    rates: Rates
    evicts: bool
    tensor: bool
    scatters: bool
    far_bytes: int  # of each of the two parts that it streams through

    def arguments(self, address: int, threads: int) -> list[bytes]:
        """All but `reps`, for a grid of that many threads."""
        chunks = chunks_a_lap(self.rates, threads // WARP, scatters=self.scatters)
        steps = min(max(math.ceil(max(chunks)), _FEWEST_STEPS), LAP_NS)
        period = LAP_NS // steps
        shares = [min(round(each * period / LAP_NS * 2**32), _MOST_WORD) for each in chunks]
        near_reads, near_writes, *_ = self.rates.flows
        count = self.size // (unit := _unit(scatters=self.scatters))
        written = min(max(round(count * near_writes / (near_reads + near_writes or 1)), 1), count - 1)
        parts = ((count - written) * unit, written * unit, self.far_bytes)
        return [*u64(address), *u32(*parts, *shares, period, steps, _PRODUCTS * self.tensor)]

    def rewritten(self, ptx: str) -> str:
        """`.cs` marks a line as the first to be evicted."""
        if self.scatters:
            ptx = ptx.replace("1, 0;  // scatter", "1, 1;  // scatter")
        return ptx if self.evicts else re.sub(r"\.(?:cg|wb)(\..*// far)", r".cs\1", ptx)


def chunks_a_lap(rates: Rates, warps: int, *, scatters: bool) -> list[float]:
    """Returns how many chunks of each flow a warp of `paced` must move."""
    read_bytes = SCATTERED_READS * SECTOR_BYTES if scatters else _CHUNK
    sizes = (read_bytes, _CHUNK, read_bytes, _CHUNK)
    return [rate * LAP_NS / 1e9 / warps / size for rate, size in zip(rates.flows, sizes, strict=True)]


def _unit(*, scatters: bool) -> int:
    """Of the parts of `paced`'s buffer."""
    return _SCATTERED_SPAN if scatters else _CHUNK


@dataclass(frozen=True)
class SpinSpec(BuiltinSpec):
    """Each of its `reps` is that many bursts, spread over at least that time."""

    bursts: int
    lap_ns: int
    shared_bytes: int

    def arguments(self) -> list[bytes]:
        """All but `reps`."""
        return u32(self.lap_ns // self.bursts, self.bursts)


def least_near_bytes(l2_bytes: int) -> int:
    """Little of L2, but enough that SMs seldom ask for one line at once, which would merge their requests."""
    return l2_bytes // _NEAR_L2_SHARE


def parse_paced(
    common: BuiltinSpec, given: Mapping[str, str], l2_bytes: int, *, evicts: bool, tensor: bool, scatters: bool
) -> PacedSpec:
    rates, unit = (
        Rates(*(parse_bandwidth(given.get(name, "0"), name, _MOST_RATE) for name in RATES)),
        _unit(scatters=scatters),
    )
    size = least_near_bytes(l2_bytes)
    if "size" in given:
        size = parse_count(given["size"], "size", l2_bytes, least=2 * unit, most=1 << 30)
    size = size // unit * unit
    if common.threads and common.threads % WARP:
        raise InputError(f"threads is {common.threads}, and paced needs whole warps. Give a multiple of {WARP}.")
    far_bytes = _FAR_L2_SIZES * l2_bytes // unit * unit if any(astuple(rates)[2:]) else unit
    fields = {**vars(common), "size": size, "buffers": (BufferSpec(size + 2 * far_bytes),)}
    return PacedSpec(**fields, rates=rates, evicts=evicts, tensor=tensor, scatters=scatters, far_bytes=far_bytes)


def parse_spin(common: BuiltinSpec, given: Mapping[str, str]) -> SpinSpec:
    operations = parse_count(given.get("ops", _DEFAULT_OPERATIONS), "ops", most=_MOST_WORD)
    lap_ns = round(1e9 * parse_seconds(given.get("time", "0"), "time"))
    if lap_ns > 1e9:
        raise InputError(f"time is {shown(given['time'])}, and one rep may last 1 s. Give less, and more reps.")
    return SpinSpec(
        **{**vars(common), "size": 0, "buffers": ()},
        bursts=math.ceil(operations / BURST_INSTRUCTIONS),
        lap_ns=lap_ns,
        shared_bytes=parse_count(given.get("shared", "0"), "shared", least=0, most=1 << 20),
    )
