"""A small model of a GPU: memory that remembers writes, an L2 that forgets, and streams that take turns in time.

Nothing runs when it is queued. `Machine.advance` runs what can run, in the order of time.
"""

import ctypes
import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

SECTOR = 32
SMS = 132
EMPTY_NS = 500  # a launch that touches no memory
HOST_NS = 1000  # from one launch to the host's next
HIT_NS, MISS_NS = 0.01, 0.04  # for each sector, on the whole GPU
CYCLES_A_NS = 2
TENSOR_SLOWNESS = 1.25


@dataclass(eq=False)
class Allocation:
    """Device memory. Its contents are just the number of launches that have written it since it was filled."""

    address: int
    size: int
    version: int = 0
    words: dict = field(default_factory=dict)  # by offset: the few values that the host reads back


class Access(NamedTuple):
    """The sectors that one lap of a kernel touches, in the first `size` bytes of an allocation."""

    allocation: Allocation
    size: int
    sectors: int


@dataclass(eq=False)
class Step:
    """Something queued on a stream. It starts once the steps in `after` have ended and its flag is set."""

    stream: int
    after: tuple = ()
    flag: int | None = None
    action: object = None
    queued: int = 0
    start: int | None = None
    end: int | None = None


@dataclass(eq=False)
class Launch(Step):
    """A kernel or a copy: what it was asked to do and, once it has run, what it found."""

    name: str = ""
    reads: tuple = ()
    writes: tuple = ()
    shape: tuple = (1,) * 6
    static_shared_bytes: int = 0  # of each block
    dynamic_shared_bytes: int = 0
    flops: dict = field(default_factory=dict)  # what each of those counters reads
    laps: int = 1
    tagged: bool = False
    sms: int = SMS
    context: int = 0
    in_graph: bool = False
    graph: int = 0  # that one's handle
    node: int = 0  # and its place there
    fills_sms: bool = False  # no other grid's kernel can start until it has ended
    traced: bool = False
    patched: bool = False  # for a sass metric
    host_sectors: int = 0  # that it reads from pinned memory, besides `reads`
    hold_ns: int = EMPTY_NS
    least_ns: int = 0  # until an enemy that floods the scheduler has started its last block
    on_sms: bool = True  # a copy goes through L2 too, but no SM asks for it
    state: int | None = None  # a built-in enemy's, as in enemy.ptx
    abort_flag: int | None = None
    window: object = None  # its stream's, at the launch
    windowed: dict = field(default_factory=dict)  # the share of each of `reads` that it tags
    persisting: tuple = ()  # and those that it keeps in L2, whatever runs beside them
    by_tma: bool = False  # so no window tags it
    evicts: bool = True  # else it takes no room in L2 from others
    urgent: bool = False  # it does not wait for a kernel that fills the SMs
    tensor: float = 0  # it lowers the clock of every kernel that starts beside it: at 1, by TENSOR_SLOWNESS
    lap_ns: int = 0  # the time of each lap, where that is set
    scattered: bool = False  # each of its requests reads one sector, not four
    queued_reads: int = 0  # warps' worth, which lengthen every other kernel's
    one_by_one: bool = False  # it has so few reads in flight that each takes 1,000 times as long
    slowness: float = 1  # from what ran beside it
    hits_by_access: dict = field(default_factory=dict)  # in the first lap, and in each later one
    found: tuple = ()  # the version of each allocation that it read
    first_hits: int = 0
    later_hits: int = 0  # in each lap after the first

    @property
    def read_sectors(self):
        return self.laps * sum(access.sectors for access in self.reads) + self.host_sectors

    @property
    def write_sectors(self):
        return self.laps * sum(access.sectors for access in self.writes)

    @property
    def hits(self):
        return self.first_hits + (self.laps - 1) * self.later_hits

    @property
    def tagged_reads(self):
        """Its tagged sectors, and how many of them hit."""
        if self.tagged:
            return self.read_sectors, self.hits
        sectors = hits = 0
        for access, share in self.windowed.items():
            first, later = self.hits_by_access.get(access, (0, 0))
            sectors += round(share * self.laps * access.sectors)
            hits += round(share * (first + (self.laps - 1) * later))
        return sectors, hits

    @property
    def footprint(self):
        return sum({access.allocation: access.size for access in (*self.reads, *self.writes)}.values())

    @property
    def duration(self):
        return self.end - self.start


class Cache:
    """An L2 that evicts the allocation used longest ago."""

    def __init__(self, capacity):
        self.capacity = capacity
        self._held = {}  # bytes of each allocation, oldest first

    def use(self, allocation, size):
        """Brings the first `size` bytes in, and returns the share of them that was there."""
        held = self._held.pop(allocation, 0)
        self._held[allocation] = min(max(size, held), self.capacity)
        while sum(self._held.values()) > self.capacity:
            del self._held[next(iter(self._held))]
        return min(held / size, 1) if 0 < size <= self.capacity else 0


class Machine:
    """One GPU, with its clock."""

    def __init__(self, l2_bytes):
        self.cache = Cache(l2_bytes)
        self.allocations = {}  # by address
        self.pinned = {}
        self.now = 0  # the host's time
        self._queues = defaultdict(deque)
        self._last = {}  # each stream's newest step
        self._written = {}  # when the GPU last stored to an address
        self._running = []
        self._launches = 0
        self._host_can_see = False
        self._cycles = self._stamped = 0
        # By what share a kernel is slowed: for each sector a nanosecond that another moves through L2 or DRAM, and by
        # another's large blocks on all SMs, and for each of its `queued_reads`.
        self.interference = {"l2": 0, "dram": 0, "sm": 0, "queue": 0}
        self.block_ns = 0  # to hand out one block. A kernel that is bound by that holds up every other

    def allocation_at(self, address):
        return next((each for each in self.allocations.values() if 0 <= address - each.address < each.size), None)

    def load(self, address):
        if allocation := self.allocation_at(address):
            return allocation.words.get(address - allocation.address, 0)
        return ctypes.c_uint32.from_address(address).value

    def store(self, address, value, time):
        self._written[address] = time
        if allocation := self.allocation_at(address):
            allocation.words[address - allocation.address] = value
        elif any(0 <= address - start < len(memory) for start, memory in self.pinned.items()):
            ctypes.c_uint32.from_address(address).value = value
            self._host_can_see = True

    def queue(self, step):
        if step.stream in self._last:
            step.after += (self._last[step.stream],)
        step.queued = self.now
        self._last[step.stream] = step
        self._queues[step.stream].append(step)
        if isinstance(step, Launch):
            self.now += HOST_NS
        return step

    def unfinished(self, stream=None):
        """The newest step of one stream, or of each, unless it has ended."""
        return tuple(step for each, step in self._last.items() if stream in (None, each) and step.end is None)

    def blocked(self):
        """The flags that streams still wait on."""
        flags = (step.flag for queue in self._queues.values() for step in queue)
        return [flag for flag in flags if flag and not self.load(flag)]

    def advance(self):
        """Runs until nothing can, or until the host has something new to see. Returns whether all is done."""
        self._host_can_see = False
        while not self._host_can_see and (ready := self._ready()):
            time, step = min(ready, key=lambda pair: (pair[0], pair[1].queued))
            self._queues[step.stream].popleft()
            self._run(step, time)
            self.now = max(self.now, time)
        if self.unfinished():
            return False
        self.now = max([self.now, *(step.end for step in self._last.values())])
        self._last.clear()
        self._running.clear()
        return True

    def drain(self):
        while not self.advance() and self._ready():
            pass

    def _ready(self):
        """Each stream's next step with its start time, if nothing holds it back."""
        self._end_enemies()
        ready = []
        for queue in filter(None, self._queues.values()):
            step = queue[0]
            ends = [earlier.end for earlier in step.after]
            if None in ends or (step.flag and not self.load(step.flag)):
                continue
            released = self._written.get(step.flag, 0) if step.flag else 0
            if isinstance(step, Launch) and step.reads and not step.urgent:
                ends += [each.end for each in self._running if each.fills_sms and each.context == step.context]
            ready.append((max(step.queued, released, self.now if step.flag else 0, *ends), step))
        return ready

    def _run(self, step, time):
        step.start, step.after = time, ()
        if isinstance(step, Launch):
            self._touch_memory(step)
            self._running.append(step)
        if not getattr(step, "state", None):
            step.end = time + (self._time_of(step) if isinstance(step, Launch) else 0)
        if step.action:
            step.action(step)

    def _touch_memory(self, launch):
        beside = [each for each in self._running if each.end is None or each.end > launch.start]
        self._running = beside
        crowding = [each for each in beside if each.evicts]
        fits = sum(each.footprint for each in (launch, *crowding)) <= self.cache.capacity
        launch.slowness = self._slowness_beside(beside)
        floods = [each for each in beside if each.end and each.duration == self._time_for_blocks(each) > 0]
        launch.least_ns = max((each.end - launch.start for each in floods), default=0)
        launch.found = tuple(access.allocation.version for access in launch.reads)
        for access in launch.reads:
            first = round(access.sectors * self._use(launch, access))
            later = access.sectors * (access.size <= self.cache.capacity if launch.lap_ns else fits)
            if access in launch.persisting:
                first = later = access.sectors
            launch.hits_by_access[access] = first, later
            launch.first_hits += first
            launch.later_hits += later
        for access in launch.writes:
            self._use(launch, access)
            access.allocation.version += 1
        if launch.reads or launch.writes:  # so that no two runs of a kernel take quite the same time
            self._launches += 1
            launch.hold_ns += self._launches

    def _use(self, launch, access):
        return self.cache.use(access.allocation, access.size) if launch.evicts else 0

    def _slowness_beside(self, others):
        """Each of `interference`'s effects multiplies a kernel's time."""
        slowness = _clock_slowness(others)
        for other in others:
            lap_ns = other.lap_ns or self._time_of(other) / other.laps
            accesses = (*other.reads, *other.writes)
            to_dram = sum(each.sectors for each in accesses if each.size > self.cache.capacity)
            slowness *= 1 + self.interference["l2"] * sum(each.sectors for each in accesses) / lap_ns
            slowness *= 1 + self.interference["dram"] * to_dram / lap_ns
            slowness *= 1 + self.interference["sm"] * (other.sms == SMS and other.shape[3] > 512)
            slowness *= 1 + self.interference["queue"] * other.queued_reads
        return slowness

    def cycles_at(self, time):
        """An SM's count, which is right from one stamp to the next."""
        slowness = _clock_slowness(each for each in self._running if each.end is None or each.end > time)
        self._cycles += round(CYCLES_A_NS * (time - self._stamped) / slowness)
        self._stamped = time
        return self._cycles

    def _time_for_blocks(self, launch):
        return round(self.block_ns * math.prod(launch.shape[:3]))

    def _time_of(self, launch):
        return max(self._time_for_work(launch), self._time_for_blocks(launch), launch.least_ns)

    def _time_for_work(self, launch):
        if launch.lap_ns:
            return launch.hold_ns + round(launch.laps * launch.lap_ns * (1 if launch.state else launch.slowness))
        slow = launch.read_sectors - launch.hits + launch.write_sectors
        on_all_sms = (HIT_NS * launch.hits + MISS_NS * slow) * launch.slowness * (1000 if launch.one_by_one else 1)
        return launch.hold_ns + (1 + launch.patched) * round(on_all_sms * SMS / launch.sms)

    def _end_enemies(self):
        """A built-in enemy does its fixed laps, and then more until it is told to stop."""
        for enemy in (each for each in self._running if each.end is None):
            stop = enemy.state + 4
            if not self.load(stop) and not self.load(enemy.abort_flag):
                continue
            while enemy.start + self._time_of(enemy) < self._written.get(stop, 0):
                enemy.laps += 1
                self.store(enemy.state + 8, enemy.laps, 0)
            enemy.end = enemy.start + self._time_of(enemy)


def _clock_slowness(launches):
    return 1 + (TENSOR_SLOWNESS - 1) * max((each.tensor for each in launches), default=0)
