"""Workloads set up on the GPU, each with its stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from cuptiprof.engine.clock import GridInfo
from cuptiprof.engine.session import Session
from cuptiprof.gpu.gate import Flag
from cuptiprof.gpu.partition import Partition, partitions
from cuptiprof.gpu.stream import Event, Stream
from cuptiprof.workloads.buffers import Buffers
from cuptiprof.workloads.runnable import Runnable, RunnableBuilder
from cuptiprof.workloads.spec import PythonSpec, Spec

MOST_HELD = 256  # launches; a held stream's queue is finite, and a full one blocks the host


def place(session: Session, specs: Sequence[Spec]) -> list[Partition | None]:
    """Workloads with `sms=` get those SMs to themselves, and the others share what is left."""
    counts = [spec.sms for spec in specs]
    return list(partitions(session.device, counts)) if any(counts) else [None] * len(specs)


class Launcher:
    def __init__(
        self,
        session: Session,
        specs: Sequence[Spec],
        scope: ExitStack,
        *,
        serial: bool = False,
        placed: Sequence[Partition | None] | None = None,
    ) -> None:
        gpu = session.gpu
        self.buffers = Buffers(gpu, session.stream, specs, scope, restore=session.options.restore is not False)
        self.workshop = RunnableBuilder(gpu, session.kernels, self.buffers, scope)
        self.gate = session.gate
        self._released = gpu.own(Event(timing=False), scope)
        self.streams: list[Stream] = []
        for partition in place(session, specs) if placed is None else placed:
            # Where a contest's grids share SMs, the first is the victim, and its blocks must not queue behind the rest.
            urgent = placed is not None and not self.streams
            shared = serial and self.streams
            self.streams.append(self.streams[0] if shared else gpu.own(Stream(gpu, partition, urgent=urgent), scope))
        self.runnables = [self.workshop.build(*pair) for pair in zip(specs, self.streams, strict=True)]
        self.lanes = [_lane(session, *pair) for pair in zip(self.runnables, self.streams, strict=True)]
        counts = [runnable.launches or MOST_HELD for runnable in self.runnables]
        self._held = len(specs) > 1 and not serial and sum(counts) < MOST_HELD

    def launch_all(self, timed: Callable[[int], Any]) -> None:
        """Launching takes longer than a short kernel runs, so hold the streams until everything is queued.

        Python code is never held: it may wait for its own work.
        """
        self.gate.reset()
        with self.gate.guarded():
            if self._held:
                # Streams that each poll the flag are sometimes run one after the other, so only one polls.
                self.streams[0].wait_for(self.gate.address(Flag.GO))
                self._released.record(self.streams[0])
            for index, (runnable, stream) in enumerate(zip(self.runnables, self.streams, strict=True)):
                if self._held and index:
                    self._released.hold(stream)
                with timed(index):
                    runnable.launch(stream)
            self.gate.set(Flag.GO)

    def launch(self, index: int, timed: Callable[[int], Any]) -> None:
        """One workload, as the only lane of its range."""
        with timed(0):
            self.runnables[index].launch(self.streams[index])


def _lane(session: Session, runnable: Runnable, stream: Stream) -> GridInfo:
    spec, facts = runnable.spec, dict(runnable.facts)
    if isinstance(spec, PythonSpec) and not spec.takes_stream:
        return GridInfo(spec.label)
    kernel = runnable.call.kernel.name if runnable.call else None
    if not stream.partition:
        return GridInfo(spec.label, stream, runnable.launches, facts, kernel=kernel)
    facts |= {"sms_requested": spec.sms, "sms_granted": stream.sm_count}
    return GridInfo(spec.label, stream, runnable.launches, facts, session.kernels.sm_ids(stream), kernel)
