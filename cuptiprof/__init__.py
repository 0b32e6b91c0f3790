"""Reads NVIDIA GPU hardware counters in-process, over kernels that really run together.

Importing starts nothing: the driver and CUPTI are loaded by the first measurement.

PYTEST_DONT_REWRITE: without this word, pytest warns when a package with a plugin was imported before it started.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from cuptiprof.errors import AlreadyOpenError, Error, InputError, UnavailableError, WorkloadError
from cuptiprof.version import VERSION as __version__

if TYPE_CHECKING:
    from cuptiprof.analysis.comparison import compare
    from cuptiprof.api import Profiler, Recording, contend, profile, record, reserve_sms, split, timeline
    from cuptiprof.checks.limit import Limit
    from cuptiprof.result import Cause, Finding, Grid, Line, Range, Result, Samples, SharingPlan, Timeline, Value
    from cuptiprof.result.file import load
    from cuptiprof.workloads.spec import Launch

__all__ = [
    "AlreadyOpenError",
    "Cause",
    "Error",
    "Finding",
    "Grid",
    "InputError",
    "Launch",
    "Limit",
    "Line",
    "Profiler",
    "Range",
    "Recording",
    "Result",
    "Samples",
    "SharingPlan",
    "Timeline",
    "UnavailableError",
    "Value",
    "WorkloadError",
    "__version__",
    "compare",
    "contend",
    "load",
    "profile",
    "record",
    "reserve_sms",
    "split",
    "timeline",
]

# A checkout keeps cli/ and ptx/ beside this package, and shadows an installed copy when Python starts in it.
if os.path.exists(os.path.join(_root := os.path.dirname(__path__[0]), "ptx", "enemy.ptx")):
    __path__.append(_root)

_HOMES = {
    "analysis.comparison": ("compare",),
    "api": ("Profiler", "Recording", "contend", "profile", "record", "reserve_sms", "split", "timeline"),
    "checks.limit": ("Limit",),
    "result": ("Cause", "Finding", "Grid", "Line", "Range", "Result", "Samples", "SharingPlan", "Timeline", "Value"),
    "result.file": ("load",),
    "workloads.spec": ("Launch",),
}

if not TYPE_CHECKING:  # a type checker would take any name to exist

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"cuptiprof.{module}"), name)
        raise AttributeError(f"module 'cuptiprof' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
