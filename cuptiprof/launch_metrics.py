"""ncu's metrics of a single launch that are facts, not counters. Each follows from a grid's `facts`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Facts = Mapping[str, Any]
WARP = 32
_SCHEDULERS = 4  # in an SM, each with its share of the registers
_SMS_OF_A_TPC = 2
_REGISTER_STEP = 256  # in which a warp's registers are allocated
_USUAL_SHARED_STEP = 128  # bytes, for a file that does not say


class LaunchMetric(NamedTuple):
    """One such metric. `of` raises a KeyError for a graph, which has no shape."""

    unit: str
    of: Callable[[Facts], float]


def _fact(unit: str, *keys: str | int) -> LaunchMetric:
    def of(facts: Any) -> Any:
        for key in keys:
            facts = facts[key]
        return facts

    return LaunchMetric(unit, of)


def _blocks(facts: Facts) -> float:
    return float(math.prod(facts["grid"]))


def _threads(facts: Facts) -> float:
    return float(math.prod(facts["block"]))


def _shared(facts: Facts) -> float:
    return float(facts["static_shared_bytes"] + facts["dynamic_shared_bytes"] + facts["driver_shared_bytes"])


def _shared_allocated(facts: Facts) -> float:
    step = facts.get("shared_step_bytes", _USUAL_SHARED_STEP)
    return float(step * math.ceil(_shared(facts) / step))


def _blocks_by_shared(facts: Facts) -> float:
    allocated = _shared_allocated(facts)
    return float(facts["shared_config_bytes"] // allocated if allocated else facts["sm_blocks"])


def _warps(facts: Facts) -> int:
    return math.ceil(_threads(facts) / WARP)


def _registers_of_a_warp(facts: Facts) -> int:
    return _REGISTER_STEP * math.ceil(float(facts["registers"]) * WARP / _REGISTER_STEP)


def _blocks_by_registers(facts: Facts) -> float:
    warps_of_a_scheduler = facts["sm_registers"] // _SCHEDULERS // _registers_of_a_warp(facts)
    return float(warps_of_a_scheduler * _SCHEDULERS // _warps(facts))


def _warps_per_sm(facts: Facts) -> float:
    return float(facts["blocks_per_sm"] * _warps(facts))


def _occupancy_with(resource: str, amount: int) -> LaunchMetric:
    """The occupancy that the launch would have with that much of one resource, and all of the SM's shared memory."""
    changes: Mapping[str, Facts] = {
        "registers": {"registers": amount},
        "threads": {"block": (amount,)},
        "shared_kib": {"static_shared_bytes": amount << 10, "dynamic_shared_bytes": 0},
    }

    def of(given: Facts) -> float:
        facts = {**given, **changes[resource], "shared_config_bytes": given["sm_shared_bytes"]}
        limits = facts["sm_blocks"], facts["sm_warps"] // _warps(facts), _blocks_by_registers(facts)
        return float(100 * min(*limits, _blocks_by_shared(facts)) * _warps(facts) / facts["sm_warps"])

    return LaunchMetric("percent", of)


# fmt: off
# By resource, the metrics that tell the occupancy with another amount of it, and those amounts.
WHAT_IF = {
    resource: {f"occupancy.with_{amount}_{resource}_pct": amount for amount in amounts}
    for resource, amounts in {
        "registers": (32, 40, 48, 64, 80, 96, 128, 168, 255),
        "threads": (32, 64, 128, 256, 512, 1024),
        "shared_kib": (0, 8, 16, 32, 48, 64, 96),
    }.items()
}
LAUNCH_METRICS = {
    "launch__grid_size": LaunchMetric("", _blocks),
    "launch__block_size": LaunchMetric("", _threads),
    "launch__thread_count": LaunchMetric("thread", lambda facts: _blocks(facts) * _threads(facts)),
    **{f"launch__grid_dim_{axis}": _fact("", "grid", at) for at, axis in enumerate("xyz")},
    **{f"launch__block_dim_{axis}": _fact("block", "block", at) for at, axis in enumerate("xyz")},
    "launch__registers_per_thread": _fact("register/thread", "registers"),
    "launch__registers_per_thread_allocated": LaunchMetric(  # as in ncu, a part-filled warp's go to the threads there
        "register/thread", lambda facts: _registers_of_a_warp(facts) * _warps(facts) // _threads(facts)),
    "launch__shared_mem_per_block": LaunchMetric("byte/block", _shared),
    "launch__shared_mem_per_block_allocated": LaunchMetric("byte/block", _shared_allocated),
    **{
        f"launch__shared_mem_per_block_{kind}": _fact("byte/block", f"{kind}_shared_bytes")
        for kind in ("static", "dynamic", "driver")
    },
    "launch__shared_mem_config_size": _fact("byte", "shared_config_bytes"),
    "launch__sm_count": _fact("SM", "sm_count"),
    "launch__tpc_count": LaunchMetric("", lambda facts: facts["sm_count"] // _SMS_OF_A_TPC),
    "launch__context_id": _fact("", "context"),
    "launch__stream_id": _fact("", "stream"),
    "launch__stack_size": _fact("byte", "stack_bytes"),
    "launch__persisting_l2_cache_size": _fact("byte", "persisting_l2_bytes"),
    "launch__waves_per_multiprocessor": LaunchMetric(
        "", lambda facts: _blocks(facts) / (facts["blocks_per_sm"] * facts["sm_count"])),
    "launch__occupancy_limit_blocks": _fact("block", "sm_blocks"),
    "launch__occupancy_limit_warps": LaunchMetric("block", lambda facts: facts["sm_warps"] // _warps(facts)),
    "launch__occupancy_limit_registers": LaunchMetric("block", _blocks_by_registers),
    "launch__occupancy_limit_shared_mem": LaunchMetric("block", _blocks_by_shared),
    "sm__maximum_warps_avg_per_active_cycle": LaunchMetric("warp", _warps_per_sm),
    "sm__maximum_warps_per_active_cycle_pct": LaunchMetric(
        "percent", lambda facts: 100 * _warps_per_sm(facts) / facts["sm_warps"]),
    "smsp__maximum_warps_avg_per_active_cycle": LaunchMetric("warp", lambda facts: _warps_per_sm(facts) / _SCHEDULERS),
    **{name: _occupancy_with(kind, amount) for kind, names in WHAT_IF.items() for name, amount in names.items()},
}
# fmt: on

# Only a kernel's activity record tells how the driver divided the SM's memory for it.
FROM_RECORDS = ("launch__shared_mem_config_size", "launch__occupancy_limit_shared_mem")


def launch_value(name: str, facts: Facts) -> float | None:
    try:
        return float(LAUNCH_METRICS[name].of(facts))
    except (LookupError, ZeroDivisionError):
        return None
