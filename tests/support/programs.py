"""Traced programs made up launch by launch, and samples of them with known amounts."""

from contextlib import contextmanager

import numpy

from cuptiprof.events.gaps import idle_and_busy
from cuptiprof.result import Process, RangeSettings, Result
from cuptiprof.result.events import Events, Kernel, Origin, Table, TracedRanges
from cuptiprof.result.tables import ACTIVITY, CALL, LOOK, SPANS, Label, ends

US, MS = 1000, 1_000_000
SETTINGS = RangeSettings(sets=("sampled",), per_kernel=True, all_launches=True, program="train.py")


class Program:
    """One process on one GPU. Each launch follows the last after `gap`, as does each span."""

    def __init__(self, pid=1):
        self.now, self._process = 1_700_000_000 * 10**9, Process(pid, device=0)
        self._launches, self._spans, self._calls = [], [], 0
        self.stream, self._streams, self._lanes = 0, [], []
        self.owner, self._owners, self._spans_owners = None, [], []  # the first is that of what comes next

    def launch(self, name, length=20 * US, *, gap=US, blocks=1, in_graph=False):
        self._calls += not in_graph
        self._launches.append((Kernel(name, (blocks, 1, 1), (32, 1, 1), 0, 0, 0), self.now + gap, length, self._calls))
        self._streams.append(self.stream)
        self._owners.append(self.owner)
        self.now += gap + length

    def launches(self, names, **options):
        for name in names:
            self.launch(name, **options)

    def graph(self, names):
        self._calls += 1
        self.launches(names, in_graph=True)

    def span(self, kind, name, length, *, early=0):
        """One that began `early` is still under way."""
        process = Process(self._process.pid) if kind in (CALL, LOOK) else self._process
        self._spans.append((Label(kind, name, process), self.now - early, early + length, self._calls * (kind == CALL)))
        self._lanes.append(self.stream)
        self._spans_owners.append(self.owner)
        self.now += length

    @contextmanager
    def aside(self, stream=1):
        """What is launched inside runs on that stream, and what follows does not wait for it."""
        now, self.stream = self.now, stream
        yield
        self.now, self.stream = now, 0

    @contextmanager
    def waiting(self):
        """One thread waits from now until the block's end, and another makes the launches inside."""
        start, self._calls = self.now, self._calls + 1
        correlation = self._calls
        yield
        self._spans.append(
            (Label(CALL, "cuStreamSynchronize", Process(self._process.pid)), start, self.now - start, correlation)
        )
        self._lanes.append(0)
        self._spans_owners.append(self.owner)

    def wait(self):
        self.span(CALL, "cudaStreamSynchronize", 0, early=50 * US)

    def result(self):
        kernels, labels = Table(), Table()
        rows, spans = numpy.zeros(len(self._launches), ACTIVITY), numpy.zeros(len(self._spans), SPANS)
        described, rows["start_ns"], rows["duration_ns"], rows["correlation"] = zip(*self._launches, strict=True)
        rows["kernel"], rows["stream"], spans["lane"] = kernels.numbers(described), self._streams, self._lanes
        rows["idle_ns"], rows["busy_ns"] = idle_and_busy(rows["start_ns"], ends(rows), rows["origin"])
        if self._spans:
            described, spans["start_ns"], spans["duration_ns"], spans["correlation"] = zip(*self._spans, strict=True)
            spans["label"] = labels.numbers(described)
        owners = Table()
        owners.number(None)
        rows["owner"], spans["owner"] = owners.numbers(self._owners), owners.numbers(self._spans_owners)
        origin = Origin(self._process, settings=SETTINGS)
        events = Events(rows, tuple(kernels), ((),), (origin,), tuple(labels), spans, owners=tuple(owners)[1:])
        return Result("run", TracedRanges((), events), {"gpu": "GPU"}, SETTINGS.as_dict())
