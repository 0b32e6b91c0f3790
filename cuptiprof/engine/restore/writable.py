"""The memory that kernels can write, who else could write it, and so which kind of copy may restore it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.cupti.checkpoint import Checkpoint
from cuptiprof.engine.restore.device_copy import DeviceCopy
from cuptiprof.engine.restore.host_memory import other_writers
from cuptiprof.engine.waiting import announced
from cuptiprof.gpu import address_space, heap
from cuptiprof.gpu.address_space import Allocation, Kind
from cuptiprof.gpu.memory import AddressRange, AddressSet

if TYPE_CHECKING:
    from cuptiprof.engine.session import Session

Snapshot = Checkpoint | DeviceCopy
_SLOW_SAVE = "Still copying the GPU's memory, to restore it from. What does not fit there goes to the host."
_MANAGED = "the program has managed memory that something else could write meanwhile"
_OUT_OF_REACH = "the program has {}, which can be restored only with host memory that something else could write"


class Writable(NamedTuple):
    """What a restore must cover at one moment."""

    on_device: Sequence[AddressRange]
    on_host: Sequence[AddressRange]
    managed: Sequence[AddressRange]  # which are among those
    writers: Sequence[str]  # who could write host memory meanwhile. If there are any, it is left alone
    has_heap: bool
    obstacle: str | None  # why neither kind of copy would be right

    def snapshot(self, session: Session) -> Snapshot:
        """Copies all of it, or beside other writers only the device's. The GPU must be idle."""
        with announced(_SLOW_SAVE):
            return DeviceCopy(session, self.on_device) if self.writers else Checkpoint(session.context)


class Allocations:
    """The program's allocations, from the calls that were heard and from a search of its addresses."""

    def __init__(self, *, hears_all: bool) -> None:
        """With `hears_all`, it is told of calls from before the program's first allocation."""
        self._hears_all = hears_all
        self._addresses: set[int] = set()  # that are known to be in use
        self._registered: set[int] = set()  # those of them that are the program's own host memory
        self._may_have_hidden = not hears_all  # allocations that a search would miss
        self._has_surfaces = False
        self._found: tuple[int, list[Allocation]] | None = None  # a context's, for as long as they must be right
        self._kernels: set[int] = set()  # that have been launched
        self._tried_for_heap: set[int] = set()

    def search_again(self) -> None:
        """Call it when allocations may have been made or freed."""
        self._found = None

    def note_unheard_calls(self) -> None:
        """Call it when calls may have gone unheard."""
        self._may_have_hidden = not self._hears_all
        self.search_again()

    def note_allocation(self, address: int, *, is_registered: bool) -> None:
        self._addresses.add(address)
        if is_registered:
            self._registered.add(address)

    def note_free(self, address: int) -> None:
        self._addresses.discard(address)
        self._registered.discard(address)

    def note_surface(self) -> None:
        self._has_surfaces = True

    def note_unheard(self, memory: Iterable[AddressRange]) -> None:
        """Takes memory that was allocated while nobody listened."""
        self._addresses.update(each.start for each in memory)

    def note_launch(self, launch: LaunchCall) -> None:
        """Takes every launch. A kernel's first can load its module's variables, and a graph's can allocate."""
        if not launch.symbol or launch.kernel not in self._kernels:
            self._kernels.add(launch.kernel)
            self.search_again()

    def is_new_to_heap(self, launch: LaunchCall) -> bool:
        """Whether this is the first time that it is asked about that kernel."""
        is_new = launch.kernel not in self._tried_for_heap
        self._tried_for_heap.add(launch.kernel)
        return is_new

    def writable(self, session: Session, given: Sequence[AddressRange]) -> Writable:
        """`given` is some memory that is known to be in use."""
        everything, has_heap = self._all(session, given), heap.has_heap()
        on_device = [each.memory for each in everything if each.kind is Kind.DEVICE]
        on_host = [each for each in everything if each.kind is not Kind.DEVICE]
        writers, obstacle = other_writers(on_host, self._registered), None
        managed = [each.memory for each in on_host if each.kind is Kind.MANAGED]
        if writers and managed:
            obstacle = _MANAGED  # reading it to see whether it has changed would move it
        elif writers and (part := self._beyond_a_device_copy(session, on_device, has_heap=has_heap)):
            obstacle = _OUT_OF_REACH.format(part)
        return Writable(on_device, [each.memory for each in on_host], managed, writers, has_heap, obstacle)

    def _beyond_a_device_copy(self, session: Session, found: Sequence[AddressRange], *, has_heap: bool) -> str | None:
        if has_heap:
            return "a device heap"
        if self._has_surfaces or (not self._hears_all and address_space.has_surfaces()):
            return "surfaces"
        if not self._hears_all and address_space.pools_have_more(found, session.device.ordinal):
            return "small allocations in a memory pool from before it was measured"
        return None

    def _all(self, session: Session, given: Sequence[AddressRange]) -> list[Allocation]:
        """Leaves out the gate, which is cuptiprof's own."""
        context = session.gpu.context_id
        if self._found and self._found[0] == context:
            found = AddressSet(each.memory for each in self._found[1])
            if all(found.overlaps(each) or each.start in self._addresses for each in given):
                return self._found[1]
        if self._may_have_hidden:
            self._may_have_hidden = False
            self.note_unheard(address_space.behind_gaps())
        if not self._hears_all:
            self.note_unheard(given)
        everything = address_space.writable_allocations(set(self._addresses), knows_all=self._hears_all)
        self._found = context, [each for each in everything if not session.is_gate(each.memory.start)]
        return self._found[1]
