"""What differs between families of chips, where neither the driver nor CUPTI says."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """The chips of one compute capability."""

    capability: int  # 90 for 9.0
    shared_step_bytes: int = 128  # in which a block's shared memory is allocated
    widest_access_bytes: int = 16  # that one thread can load or store
    has_sparse_peaks: bool = True  # the tensor cores' peaks are for matrices of which half is zeros
    has_slow_accumulation: bool = False  # a GeForce accumulates in FP32 at half rate, which its pipe's load hides
    issue_stands_for_fp32: bool = True  # a full FP32 pipe takes every slot of instruction issue
    queues_l1_requests: bool = True  # L1 can be at its peak of requests while its data path is half idle
    least_sampling_cycles: int = 0  # where the interval is counted in cycles, of a clock between 1 and 2 GHz
    is_integrated: bool = False  # its DRAM is the host's, and has no counters


# By the start of a chip's name; the first that fits.
FAMILIES: dict[str, Family] = {
    "TU": Family(
        75,
        shared_step_bytes=256,
        has_sparse_peaks=False,
        issue_stands_for_fp32=False,
        least_sampling_cycles=20_000,
        has_slow_accumulation=True,
    ),
    "GA100": Family(80, issue_stands_for_fp32=False, least_sampling_cycles=20_000),
    "GA10B": Family(87, is_integrated=True),
    "GA": Family(86, has_slow_accumulation=True),
    "AD": Family(89, has_slow_accumulation=True),
    "GH": Family(90, queues_l1_requests=False),
    "GB10B": Family(110, widest_access_bytes=32, is_integrated=True),
    "GB10": Family(100, widest_access_bytes=32, issue_stands_for_fp32=False),
    "GB11": Family(103, widest_access_bytes=32, issue_stands_for_fp32=False),
    "GB20B": Family(121, widest_access_bytes=32, is_integrated=True, has_slow_accumulation=True),
    "": Family(120, widest_access_bytes=32, has_slow_accumulation=True),
}
EXAMPLES = ("GH100", "GB100", "GB202", "AD102", "GA100", "GA102", "TU102")  # a chip of each kind
PRODUCTS = {
    "GH100": "H100 H200 H800 GH200 SM_90", "GA100": "A100 A800 A30 SM_80", "GB100": "B100 B200 GB200 SM_100",
    "AD102": "L40 L40S SM_89", "AD104": "L4", "GA102": "A10 A40 SM_86", "TU104": "T4 SM_75", "GB202": "SM_120",
}  # fmt: skip


def family_of(chip: str) -> Family:
    return next(family for start, family in FAMILIES.items() if chip.startswith(start))


def family_with(capability: int) -> Family:
    """One that is not listed is taken to be like the nearest older one, or else like the oldest."""
    older = (family for family in FAMILIES.values() if family.capability <= capability)
    return max(older, key=lambda family: family.capability, default=FAMILIES["TU"])
