"""Catches a launch of each of two kernels as a program makes them, so that both can be launched again."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cuptiprof.analysis.contention import ENEMY, VICTIM
from cuptiprof.cupti.calls import CLUSTER_DIMENSION, COOPERATIVE, LaunchCall
from cuptiprof.engine.windows import KnownMemory
from cuptiprof.errors import Error, InputError
from cuptiprof.events.filter import MOST_SEEN
from cuptiprof.expressions import Expression
from cuptiprof.gpu.arguments import each_argument, memory_behind
from cuptiprof.gpu.device import context_id
from cuptiprof.gpu.memory import AddressRange, AddressSet
from cuptiprof.gpu.module import Grouping, KernelCall
from cuptiprof.gpu.occupancy import program_kernel
from cuptiprof.names.demangle import demangle, is_collective, plain_name
from cuptiprof.recording.inputs import InputSaver, SavedInputs
from cuptiprof.workloads.spec import Launch


@dataclass(frozen=True)
class _Bytes:
    """Device memory, as an array."""

    memory: AddressRange

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"typestr": "|u1", "shape": (self.memory.size,), "data": (self.memory.start, False)}


class Caught:
    """A launch with copies of its arguments. The memory that they point to stays the program's."""

    def __init__(self, launch: LaunchCall) -> None:
        assert launch.symbol
        self.name, self.context_id, shape = plain_name(launch.symbol), context_id(launch.context), launch.shape
        kernel = program_kernel(launch.kernel, launch.symbol)
        grid, block = (shape[0], shape[1], shape[2]), (shape[3], shape[4], shape[5])
        arguments = each_argument(kernel, *launch.values)
        self._call = KernelCall(kernel, grid, block, arguments, launch.shared_bytes, _grouping(launch))
        self._sizes = [len(each) for each in arguments]
        self._memory = self._memory_now()
        self._inputs: SavedInputs | None = None
        self.is_followed = False  # by another launch that the program made
        self._has_its_inputs = False  # as it found them, as far as its arguments point to them

    def _memory_now(self) -> list[AddressRange]:
        return memory_behind(self._sizes, self._call.pointers, 0)

    @property
    def has_its_memory(self) -> bool:
        return set(self._memory) <= set(self._memory_now())

    def save_inputs(self, saver: InputSaver, launch: LaunchCall) -> None:
        with suppress(Error):
            self._inputs = saver.save(self._memory, launch)

    def put_inputs_back(self, later: Caught, known: KnownMemory) -> None:
        """Leaves the memory of the later launch alone, be it shared or given to another array since."""
        if self._inputs:
            own, taken = (AddressSet(known.narrowed(each._memory, with_workspaces=True)) for each in (self, later))
            self._inputs.put_back(own, besides=taken)
            self._has_its_inputs = not any(map(taken.overlaps, own.ranges))

    def as_work(self, known: KnownMemory) -> Launch:
        return Launch(lambda stream: self._call(stream), data=[_Bytes(each) for each in known.narrowed(self._memory)])

    def __str__(self) -> str:
        launch = f"the program's {self.name}<<<{self._call.grid}, {self._call.block}>>>"
        if not self.is_followed:
            return launch
        if self._has_its_inputs:
            return f"{launch}, with only the memory behind its arguments put back as it was before later launches"
        return f"{launch}, whose inputs later launches may have changed"


def _grouping(launch: LaunchCall) -> Grouping:
    """A launch's other attributes concern its order, or are only wishes."""
    given = launch.attributes
    x, y, z = given.get(CLUSTER_DIMENSION, (0, 0, 0))[:3]
    is_cooperative = "Cooperative" in launch.function or bool(given.get(COOPERATIVE, [0])[0])
    return Grouping((x, y, z) if x else None, is_cooperative)


class PairCatcher:
    """Keeps each side's latest launch. Of a kernel that both patterns match, it takes two."""

    def __init__(self, patterns: Mapping[str, Expression], skip: int) -> None:
        """`skip` is the number of matching launches to pass over first."""
        self._patterns, self._skip = patterns, skip
        self._sides_of: dict[str, list[str]] = {}  # by symbol
        self.saver = InputSaver()
        self.caught: dict[str, Caught] = {}  # the earlier first
        self.seen: dict[str, None] = {}  # the first few names
        self.obstacle: str | None = None  # the latest, to a launch that matched

    def offer(self, launch: LaunchCall, *, in_graph: bool) -> None:
        """Takes a kernel's launch. Raises for one that can never be run again.

        A graph's kernel has no moment of its own at which its inputs could be saved.
        """
        symbol = launch.symbol or ""
        if symbol not in self._sides_of:
            self._sides_of[symbol] = [side for side, each in self._patterns.items() if each.found_in(demangle(symbol))]
            if len(self.seen) < MOST_SEEN:
                self.seen[plain_name(symbol)] = None
        if not (sides := self._sides_of[symbol]):
            for each in self.caught.values():
                each.is_followed = True
            return
        if self._skip:
            self._skip -= 1
            self.obstacle = "--launch-skip passed over some"
            return
        side = next((each for each in sides if each not in self.caught), sides[-1])
        if is_collective(symbol):
            raise InputError(
                f"The {side} {plain_name(symbol)} is NCCL's, and cannot run again without the other ranks. "
                "`cuptiprof run --by overlap` shows what it costs its neighbours."
            )
        try:
            caught = Caught(launch)
        except Error as error:
            self.obstacle = f"the driver would not describe {plain_name(symbol)} ({str(error).splitlines()[-1]})"
            return
        self.caught = {**{name: each for name, each in self.caught.items() if name != side}, side: caught}
        if not in_graph and not self.has_both(launch.context):
            caught.save_inputs(self.saver, launch)

    def has_both(self, context: int) -> bool:
        """Whether both can be launched in that context, which is current. Drops one that never can."""
        if len(self.caught) < len(self._patterns):
            return False
        for side in (VICTIM, ENEMY):
            if (each := self.caught[side]).context_id != context_id(context) or not each.has_its_memory:
                self.obstacle = f"the {side}'s memory had been freed by then, or belongs to another context"
                del self.caught[side]
        return len(self.caught) == len(self._patterns)
