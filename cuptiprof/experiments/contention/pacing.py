"""The workloads of `paced` that stand in for an enemy's traffic."""

from __future__ import annotations

import math
from dataclasses import asdict, astuple, dataclass, field, replace

from cuptiprof.experiments.contention.pair import Setup
from cuptiprof.launch_metrics import WARP
from cuptiprof.units import SECTOR_BYTES
from cuptiprof.workloads.stand_ins import LAP_NS, SCATTERED_READS, Rates, chunks_a_lap, least_near_bytes

LEAST_RATE = 1e9  # bytes a second. A stand-in leaves out what is slower
_SHARED_WARPS, _OWN_WARPS = 16, 32  # in an SM at most: a quarter of one that is shared, or all that fit
_UNQUEUED_READ_NS = 1000
_EAGER_STEP_NS = 200  # less than any read takes


@dataclass(frozen=True)
class Pacing:
    """One stand-in. Each warp waits for its last reads before it makes more, so `warps` bounds those in flight."""

    rates: Rates = field(default_factory=Rates)
    scatters: bool = False
    tensor: bool = False
    evicts: bool = True
    kept_bytes: int = 0
    warps: int | None = None
    haste: float = 1  # by which it tries to outdo `rates`

    def eager(self, warps: int) -> Pacing:
        """Returns one whose warps never pause, so that it is paced by the memory's queues alone."""
        steps = max(chunks_a_lap(self.rates, warps, scatters=self.scatters))
        return replace(self, warps=warps, haste=LAP_NS / _EAGER_STEP_NS / steps)

    def workload(self, setup: Setup) -> str:
        device, rates = setup.session.device, Rates(*(self.haste * each for each in astuple(self.rates)))
        options = [f"{name}={rate / 1e9:.0f}GB/s" for name, rate in asdict(rates).items() if rate >= LEAST_RATE]
        if self.kept_bytes > least_near_bytes(device.l2_bytes):
            options.append(f"size={self.kept_bytes // 1024}KiB")
        if not self.evicts and (rates.dram_read or rates.dram_write):
            options.append("evict=off")
        options += (f"{name}=on" for name, is_on in (("tensor", self.tensor), ("scatter", self.scatters)) if is_on)
        if warps := self.warps or self._warps_for_its_rates():
            in_a_block = math.ceil(min(warps, most_warps(setup)) / _sms(setup))
            options += f"blocks={min(round(warps / in_a_block), _sms(setup))}", f"threads={WARP * in_a_block}"
        elif not any(setup.partitions):
            options.append(f"blocks={device.sm_count}")
        return f"paced:{','.join(options)}".rstrip(":")

    def _warps_for_its_rates(self) -> int | None:
        """Scattered reads saturate DRAM at low rates. With all its warps it would then queue more than the enemy."""
        if not self.scatters or self.tensor:
            return None
        chunks = self.rates.l2_read / (SCATTERED_READS * SECTOR_BYTES) * _UNQUEUED_READ_NS / 1e9
        return math.ceil(chunks * (1 + self.rates.l2_write / max(self.rates.l2_read, 1)))


def most_warps(setup: Setup) -> int:
    return _sms(setup) * (_OWN_WARPS if setup.partitions[1] else _SHARED_WARPS)


def _sms(setup: Setup) -> int:
    return setup.partitions[1].sm_count if setup.partitions[1] else setup.session.device.sm_count
