"""The known keys of a result's open-ended parts. Each may be absent, and a file may have others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict


class Environment(TypedDict, total=False):
    gpu: str
    chip: str
    driver: str
    cupti: str
    l2_bytes: int
    sm_count: int
    l2_halves: bool
    device: int
    host: str
    time: str
    mig: bool | None
    other_processes: int | None
    noise_floor: Mapping[str, float]


class Settings(TypedDict, total=False):
    cache: str
    repeat: int
    passes: int
    metrics: tuple[str, ...]
    sets: tuple[str, ...]
    labels: Mapping[str, str]
    pass_of: Mapping[str, int]
    fetch_granularity: int
    timing: str | None
    restored: bool
    serial: bool
    each: bool
    per_kernel: bool
    nvtx: bool
    program: str
    placement: str
    gap_ns: int
    persist_bytes: int
    after: bool
    enemy_once: bool
    stagger_ns: int


class Facts(TypedDict, total=False):
    signature: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    size_bytes: int
    footprint_bytes: int
    read_sectors: int
    write_sectors: int
    sms_requested: int | None
    sms_granted: int


class Workload(Facts, total=False):
    name: str
    spec: str
    point: Mapping[str, int | float | str]


class Uncertainty(TypedDict):
    hit_points: float
    hit_basis: str
    dram_read_bytes: float | None
    time_ns: float | None


class EnemyWork(TypedDict):
    amount: int
    unit: str


class Evidence(TypedDict, total=False):
    attribution: str | None
    rejected: Mapping[str, str]
    request_error_pct: float
    uncertainty: Uncertainty
    enemy_work: EnemyWork
    steady: tuple[bool, ...]
    shared_writes: tuple[str, ...]
    allocated_bytes: int
