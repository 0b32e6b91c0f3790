"""What a checkpoint alone gets wrong about a Python program: its state on the host, and the arrays that it builds."""

from __future__ import annotations

import gc
import sys
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any

from cuptiprof.cupti.calls import DriverCall
from cuptiprof.engine.restore import arrays
from cuptiprof.engine.restore.arrays import Array
from cuptiprof.engine.restore.curand import CurandUse
from cuptiprof.engine.restore.host_state import HostState, holds_state, is_generator
from cuptiprof.engine.restore.pinned_state import PinnedState
from cuptiprof.engine.session import Session
from cuptiprof.gpu.arguments import parameter_sizes, possible_addresses
from cuptiprof.gpu.memory import AddressRange, AddressSet, Buffer, read_bytes
from cuptiprof.gpu.occupancy import program_kernel

_SAMPLE_BYTES = 1 << 16  # of each array, to tell whether two runs left the same


class ProgramState:
    """The host program as it was before the work first ran: its state on the host, and which arrays it had."""

    def __init__(self, session: Session, *, hears_uses: bool) -> None:
        """Without `hears_uses`, `note_use` is never called, and every array is taken to be used."""
        self._gpu, self._stream, self._hears_uses = session.gpu, session.stream, hears_uses
        gc.collect()
        objects = _objects(frozen_too=True)
        generators = arrays.untracked_objects(is_generator) if "torch" in sys.modules else []  # only its are untracked
        self.host = HostState([*objects, *generators])
        self.pinned_arrays = arrays.pinned(objects)
        self.pinned, self.curand = PinnedState(self.pinned_arrays), CurandUse()
        self._arrays = arrays.on_gpu(objects)
        self._blocks = arrays.pool_blocks()
        self._watched: list[Array] = []  # in order of address
        self._used: list[Array] = []  # by a launch or a copy, while they lived
        self._sizes: dict[int, list[int]] = {}  # of each kernel's parameters
        self._left: dict[Array, int] = {}  # what `outcome` last found, with each one's digest
        self._is_copying = False  # so the calls that are heard are not the work's
        self._watch(self._arrays)

    @property
    def on_gpu(self) -> list[AddressRange]:
        """The memory of the arrays that it had, and that have been found since."""
        return [array.memory for array in self._watched]

    def _watch(self, added: Sequence[Array]) -> None:
        self._watched = sorted([*self._watched, *added], key=lambda array: array.memory)
        self._reach = list(accumulate((array.memory.end for array in self._watched), max))
        if not self._hears_uses:
            self._used += added

    def watch_new_arrays(self) -> list[Array]:
        """Returns those that have been built since. Their use counts too from now on, unless `host` puts them back.

        Collect garbage first.
        """
        new, restored = self._built(_objects()), arrays.on_gpu(list(self.host.tensors()))
        covered = AddressSet(array.memory for array in restored)
        self._watch([array for array in new if not covered.overlaps(array.memory)])
        return new

    def note_use(self, call: DriverCall) -> None:
        """Takes a launch or a copy that is about to be made."""
        if self._is_copying:
            return
        addresses = self._addresses_in(call)
        self.pinned.note_use(call, addresses)
        self.curand.note_use(call)
        for address in addresses:
            place = bisect_right(self._watched, address, key=lambda array: array.memory.start) - 1
            while place >= 0 and address < self._reach[place]:
                array, place = self._watched[place], place - 1
                if address < array.memory.end and array.owner() is not None:
                    self._used.append(array)

    def _addresses_in(self, call: DriverCall) -> Collection[int]:
        launch = call.launch
        if not launch or not launch.symbol:
            return call.argument(0), call.argument(1)
        if launch.kernel not in self._sizes:
            self._sizes[launch.kernel] = parameter_sizes(program_kernel(launch.kernel, launch.symbol))
        return possible_addresses(self._sizes[launch.kernel], *launch.values)

    def has_replaced_an_array(self) -> bool:
        """Whether the work has used one and dropped it. The next run would use its successor, which a restore wipes."""
        self._used = list({id(array): array for array in self._used}.values())
        dropped = [array.memory for array in self._used if array.owner() is None]
        if not dropped:
            return False
        alive = AddressSet(array.memory for array in self._arrays if array.owner() is not None)  # as a view's base is
        return not all(map(alive.overlaps, dropped))

    @contextmanager
    def keeping_new_arrays(self) -> Iterator[None]:
        """Goes around a restore. The arrays that have been built since, and are still in use, keep their contents.

        Collect garbage first.
        """
        new = self.watch_new_arrays()
        built = [*(array.memory for array in new), *(arrays.pool_blocks() - self._blocks)]
        with self._copying(), ExitStack() as scope:
            self._gpu.wait()
            copies = {memory: self._gpu.own(Buffer(memory.size), scope) for memory in AddressSet(built).ranges}
            for memory, copy in copies.items():
                copy.copy_from(memory.start, self._stream)
            yield
            for memory, copy in copies.items():
                copy.copy_to(memory.start, self._stream)
            self._gpu.wait()

    @contextmanager
    def _copying(self) -> Iterator[None]:
        self._is_copying = True
        try:
            yield
        finally:
            self._is_copying = False

    def outcome(self) -> Counter[tuple[int, int]]:
        """A digest of the arrays that the work has built and left. Every run of it should leave the same."""
        self._left = self._digests()
        self._watch(list(self._left))
        return Counter((array.memory.size, digest) for array, digest in self._left.items())

    def change_since_outcome(self) -> str:
        """Says how a further run has built on what the last one left, if it has."""
        before, now = self._left, self._digests()
        if any(now.get(array, digest) != digest for array, digest in before.items()):
            return "the work changes an array that its first call built. Call it once before measuring"
        if len(now) > len(before):
            return "each call of the work keeps more arrays, as in a list that grows. Drop them, or clear it in setup="
        return ""

    def _digests(self) -> dict[Array, int]:
        gc.collect()
        built = self._built(_objects(), besides=list(self.host.tensors()))
        self._gpu.wait()
        with self._copying():
            samples = {each: read_bytes(each.memory.start, min(each.memory.size, _SAMPLE_BYTES)) for each in built}
        return {array: zlib.crc32(sample) for array, sample in samples.items()}

    def _built(self, objects: Sequence[Any], besides: Sequence[Any] = ()) -> list[Array]:
        """A new view of an old array is not new, and a new array in the place of one that has gone is."""
        old = [array for array in self._arrays if array.owner() is not None]
        taken = AddressSet(array.memory for array in (*old, *arrays.on_gpu(besides)))
        return [array for array in arrays.on_gpu(objects) if not taken.overlaps(array.memory)]


def _objects(*, frozen_too: bool = False) -> list[Any]:
    return arrays.live_objects(lambda kind: arrays.is_array(kind) or holds_state(kind), frozen_too=frozen_too)
