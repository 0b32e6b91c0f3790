"""Work that is queued on held streams, and the run by itself that must come first."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from cuptiprof.analysis.intervals import busy_time
from cuptiprof.engine.collectors.clock import Clock
from cuptiprof.errors import InputError, WorkloadError
from cuptiprof.experiments.launcher import Workload
from cuptiprof.gpu.device import Gpu
from cuptiprof.gpu.gate import Gate
from cuptiprof.names.demangle import plain_name
from cuptiprof.workloads.runnable import STREAM_FIX


class Solo(NamedTuple):
    """One side's run by itself, past any first-call work."""

    launches: int
    gpu_ns: int
    host_seconds: float
    shared_bytes: int | None  # the most of an SM's memory that one of its kernels set aside, if that is known
    escaped: bool  # from its partition


def run_solo(gpu: Gpu, clock: Clock, workload: Workload, *, must_keep_to_stream: bool) -> Solo:
    """Call it in a replay that measures nothing."""
    side = workload.grid.name
    clock.begin([workload.grid])
    started = time.monotonic()
    workload.launch(clock.launching)
    gpu.wait()
    seconds = time.monotonic() - started
    clock.end()
    gpu.wait()
    [run] = clock.read()
    records, stream = run.records[side], workload.grid.stream
    if stream and must_keep_to_stream and (strays := clock.strays(records, stream)):
        names = ", ".join(dict.fromkeys(plain_name(each.name)[:60] for each in strays[:3]))
        raise InputError(f"The {side} launched work on another stream ({names}).\n{STREAM_FIX}")
    return Solo(
        launches=len(records),
        gpu_ns=busy_time([(each.start, each.end) for each in records]),
        host_seconds=seconds,
        shared_bytes=max((each.shared_bytes for each in records if each.shared_bytes is not None), default=None),
        escaped=run.escaped.get(side, False),
    )


@contextmanager
def holding(gate: Gate, patience: float | None) -> Iterator[None]:
    """Goes around launches on held streams, and releases those if anything goes wrong.

    Give the seconds after which the launches must be taken to wait for the GPU, or None if they cannot.
    """
    with gate.guarded(), gate.watched(patience) if patience else nullcontext():
        yield
    if gate.forced:
        raise WorkloadError(
            "A workload waited for the GPU while its stream was held back for the other. It synchronizes "
            "(.item(), .cpu(), synchronize, a new allocation) or queues over a thousand launches.\n"
            "Remove the wait, or capture the work with Launch(function, graph=True). "
            "contend's after=True (--after) works with any code."
        )
