"""`--source`: the replays in which instructions are sampled, and the one in which their accesses are counted."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from cuptiprof.cupti.callbacks import keeping_cubins
from cuptiprof.cupti.pc_sampling import MOST_SAMPLES, PcSampler, Stalls
from cuptiprof.cupti.sass import Accesses, SassCounter
from cuptiprof.cupti.status import CuptiError
from cuptiprof.engine.session import Session
from cuptiprof.names.demangle import OWN_PREFIX

ENOUGH_SAMPLES = 2000  # of each kernel that matters. A line's share is then good to about 2 points
_MATTERS = 0.02  # of a range's samples
_MOST_REPLAYS, _MOST_SECONDS = 200, 2.0
_LEAST_EXPONENT, _MOST_EXPONENT = 8, 31  # of the cycles between samples
_UNKNOWN_NS = 1e9  # what work is taken to last before it has been timed
_UNRECORDED = (
    "CUPTI keeps no samples of a kernel that ran, unsampled, once something had been measured by kernel. "
    "Measure it first in its process; with `run`, choose it by -k."
)


@dataclass
class Observed:
    """What was seen of one range's instructions."""

    stalls: Stalls = field(default_factory=Stalls)
    replays: int = 0  # that were sampled
    period_cycles: int | None = None
    accesses: Accesses = field(default_factory=dict)  # in one replay
    counted: tuple[str, ...] = ()  # the kinds of access
    obstacles: dict[str, str] = field(default_factory=dict)  # to each probe that could not be used


@contextmanager
def _noting_refusal(what: str, ranges: Sequence[Observed]) -> Iterator[None]:
    try:
        yield
    except CuptiError as error:
        for each in ranges:
            each.obstacles[what] = " ".join(str(error).split())


class Probe(ABC):
    """Watches ranges in replays that neither count nor time anything else."""

    name: str
    may_block_launches = False  # so no stream may be held back meanwhile

    def __init__(self, session: Session, *, sees_warm_up: bool = False) -> None:
        self._session, self.sees_warm_up = session, sees_warm_up

    def learn_kernels(self, scope: ExitStack) -> None:
        """Watches the launches made until `scope` ends, and keeps nothing."""
        if self.open([], _UNKNOWN_NS, scope):
            self._session.gpu.wait()
            self.start()
            scope.push(lambda failure, *_: None if failure else self._stop_when_idle())

    def _stop_when_idle(self) -> None:
        self._session.gpu.wait()
        self.stop(Observed())

    def open(self, ranges: Sequence[Observed], longest_ns: float, scope: ExitStack) -> bool:
        """If CUPTI refuses, the ranges say why, and the other measurements are kept."""
        with _noting_refusal("Line info", ranges):
            scope.enter_context(keeping_cubins())
        with _noting_refusal(self.name, ranges):
            self._open(longest_ns, scope)
            return True
        return False

    def replays(self, ranges: Sequence[Observed]) -> Iterator[None]:
        """Yields for each replay that it wants."""
        yield
        deadline = time.monotonic() + _MOST_SECONDS
        while any(map(self._wants_more, ranges)) and time.monotonic() < deadline:
            yield

    def _wants_more(self, observed: Observed) -> bool:
        return False

    @abstractmethod
    def _open(self, longest_ns: float, scope: ExitStack) -> None: ...

    @abstractmethod
    def start(self) -> None:
        """The GPU is idle, here and at `stop`."""

    @abstractmethod
    def stop(self, observed: Observed) -> None: ...


class Sampling(Probe):
    """Where warps spend their time. Kernels run together, as they do when they are counted."""

    name = "PC sampling"

    def _open(self, longest_ns: float, scope: ExitStack) -> None:
        session, device = self._session, self._session.device
        sm_cycles = longest_ns / 1e9 * device.clock_hz * device.sm_count
        needed = math.ceil(math.log2(max(sm_cycles / MOST_SAMPLES, 1)))
        self._exponent = min(max(needed, _LEAST_EXPONENT), _MOST_EXPONENT)
        self._sampler = session.gpu.own(PcSampler(session.context, self._exponent), scope)

    def _wants_more(self, observed: Observed) -> bool:
        if self.name in observed.obstacles or observed.stalls.overflowed:
            return False
        samples: dict[str, int] = {}
        for instruction, reasons in observed.stalls.at.items():
            if not instruction.function.startswith(OWN_PREFIX):
                samples[instruction.function] = samples.get(instruction.function, 0) + reasons.total()
        least = _MATTERS * sum(samples.values())
        fewest = min((count for count in samples.values() if count >= least), default=0)
        return fewest < ENOUGH_SAMPLES and observed.replays < _MOST_REPLAYS

    def start(self) -> None:
        self._sampler.start()

    def stop(self, observed: Observed) -> None:
        self._sampler.stop(observed.stalls)
        recorded = sum(reasons.total() for reasons in observed.stalls.at.values())
        if observed.stalls.unrecorded > max(recorded, ENOUGH_SAMPLES):
            observed.obstacles[self.name] = _UNRECORDED
        observed.replays += 1
        observed.period_cycles = 1 << self._exponent


class Patching(Probe):
    """What each instruction moves, which is the same in every replay."""

    name = "SASS metrics"
    may_block_launches = True

    def _open(self, longest_ns: float, scope: ExitStack) -> None:
        session = self._session
        self._counter = session.gpu.own(SassCounter(session.context, session.device.ordinal, session.chip.name), scope)

    def start(self) -> None:
        self._counter.start()

    def stop(self, observed: Observed) -> None:
        observed.accesses, observed.counted = self._counter.stop(), self._counter.counted
