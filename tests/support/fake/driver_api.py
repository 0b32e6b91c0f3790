"""The driver's functions, over the model in `machine`."""

import ctypes
import itertools
import math
import os
import struct
from dataclasses import dataclass
from types import SimpleNamespace

from cuda.bindings import driver as real

from cuptiprof.binaries.cubin import is_cubin, read_cubin
from cuptiprof.binaries.ptx import read_ptx
from cuptiprof.gpu import address_space, device, driver
from cuptiprof.gpu.address_space import Kind
from cuptiprof.gpu.memory import AddressRange
from support.fake.machine import SECTOR, SMS, Access, Allocation, Launch, Step

PRIMARY = 7000
MOST_POINTERS = 4
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "L2_CACHE_SIZE": 50 << 20,
    "MULTIPROCESSOR_COUNT": SMS,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 228 << 10,
    "MAX_ACCESS_POLICY_WINDOW_SIZE": 128 << 20,
    "MAX_PERSISTING_L2_CACHE_SIZE": 30 << 20,
    "MPS_ENABLED": 0,
    "CLOCK_RATE": 2_000_000,
    "MEMORY_CLOCK_RATE": 2_500_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
    "RESERVED_SHARED_MEMORY_PER_BLOCK": 1024,
}
SPIN_BURST_NS = 1000
_PROGRAMS = {}  # by image


@dataclass
class Function:
    """A loaded kernel."""

    name: str
    parameters: tuple
    tagged: bool
    built_in: bool
    variables: list  # the addresses of its module's, all of which it reads and writes
    evict_first: bool = False  # its loads leave other data in L2
    scatters: bool = False


class Driver:
    """The part of `Fake` that answers `cuda.bindings.driver`."""

    def __init__(self):
        self.attributes = dict(ATTRIBUTES)
        self.cuda_version = 13000
        self.limits = {device.FETCH_GRANULARITY: 64, device.PERSISTING_L2: 0}
        self.has_heap = False
        self.saved_copies = {}  # versions, by the address of their copy
        self.on_host = {}  # the program's pinned and managed memory: for each allocation, its kind
        self.context = 0
        self.running = False  # as if a kernel never ended
        self.windows = {}  # each stream's access-policy window
        self.priorities = {}
        self._handles = itertools.count(1 << 48, 1 << 40)  # also addresses, so they lie above all of the host's
        self._objects = {}  # modules, functions, descriptions and green contexts, by handle
        self._sms = {}  # of each stream in a partition
        self._green = {}  # the context of each
        self._events, self._contexts = {}, []
        self.carveouts = {}  # each kernel's preferred share of shared memory
        self.launch_attributes = []  # of each launch of ours that had any

    def call_driver(self, name, *args):
        if name == "cuGetErrorString":
            return 0, b"the driver's words"
        if status := self.status_of(name):
            return status, None
        if name == "cuGraphLaunch":
            return (self.launch_graph(*args),)
        if name == "cuMemGetAddressRange" and not self.allocation_with(*args):
            return 1, None, None
        if name == "cuGraphNodeFindInClone":
            return self.cuGraphNodeFindInClone(*args)
        if name == "cuGraphInstantiate":
            return self.instantiate(*args)
        if name == "cuFuncGetParamInfo":  # of a program's kernel, whose one parameter is a struct of addresses
            return (1, None, None) if args[1] else (0, 0, 8 * MOST_POINTERS)
        if name in ("cuCtxGetLimit", "cuCtxSetLimit") and "HEAP" in args[0].name:
            return (0, 8 << 20) if name == "cuCtxGetLimit" else (int(self.has_heap),)
        if name == "cuEventQuery":
            return (0 if self.machine.advance() and not self.running else driver.NOT_READY,)
        handler = getattr(self, name, None)
        output = handler(*args) if handler else next(self._handles)
        return (0, *output) if isinstance(output, tuple) else (0, output)

    def _new(self, value):
        handle = next(self._handles)
        self._objects[handle] = value
        return handle

    # Devices and contexts

    def cuCtxGetCurrent(self):
        return self.context

    def cuCtxSetCurrent(self, context):
        self.context = context

    def cuCtxPushCurrent(self, context):
        self._contexts.append(self.context)
        self.context = context

    def cuCtxPopCurrent(self):
        self.context = self._contexts.pop()

    def cuCtxGetId(self, context):
        return context

    def cuCtxGetDevice(self):
        return 0

    def cuDevicePrimaryCtxRetain(self, ordinal):
        return PRIMARY

    def cuDevicePrimaryCtxGetState(self, ordinal):
        return 0, 1

    def cuCtxResetPersistingL2Cache(self):
        """The driver does it with a kernel that it tells no one of."""
        self.program_calls("cuCtxResetPersistingL2Cache")
        self.launch_unannounced()

    def launch_unannounced(self):
        tracing, self.tracing, inside, self._inside = self.tracing, False, self._inside, None
        self.observe(Launch(0, name="cuptiprof_of_the_driver", context=self.context, start=0, end=0))
        self.tracing, self._inside = tracing, inside

    def cuDeviceGetCount(self):
        self.program_calls("cuDeviceGetCount")
        return 1

    def cuDeviceGetName(self, size, ordinal):
        return b"Fake GPU\0"

    def cuDeviceGetUuid(self, ordinal):
        return SimpleNamespace(bytes=int(os.environ.get("FAKE_GPU", os.getpid())).to_bytes(16, "big"))

    def cuDriverGetVersion(self):
        return self.cuda_version

    def cuDeviceTotalMem(self, ordinal):
        return 80 << 30

    def cuDeviceGetAttribute(self, key, ordinal):
        return self.attributes[key.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuCtxGetLimit(self, key):
        return 1024 if key.name == "CU_LIMIT_STACK_SIZE" else self.limits[key.name]

    def cuCtxSetLimit(self, key, value):
        self.limits[key.name] = value

    # SM partitions

    def cuDeviceGetDevResource(self, ordinal, kind):
        return _resource(range(SMS))

    def cuCtxGetDevResource(self, context, kind):
        return _resource(self._objects.get(context, range(SMS)))

    def cuDevSmResourceSplitByCount(self, most, whole, flags, least):
        groups = [_resource(range(first, first + 8)) for first in range(0, 120, 8)]
        return groups, len(groups), _resource(range(120, SMS))

    def cuDevResourceGenerateDesc(self, pieces, count):
        return self._new([sm for piece in pieces for sm in piece.ids])

    def cuGreenCtxCreate(self, description, ordinal, flags):
        return self._new(self._objects[description])

    def cuGreenCtxStreamCreate(self, context, flags, priority):
        stream = self.cuStreamCreateWithPriority(flags, priority)
        self._sms[stream], self._green[stream] = self._objects[context], context
        return stream

    def cuCtxFromGreenCtx(self, context):
        return context

    # Memory

    def cuMemGetInfo(self):
        return (70 << 30) - sum(each.size for each in self.machine.allocations.values()), 80 << 30

    def cuMemAlloc(self, size):
        address = next(self._handles)
        self.machine.allocations[address] = Allocation(address, size)
        self.program_calls("cuMemAlloc_v2", size, output=address)
        return address

    def cuMemFree(self, address):
        self.machine.drain()
        self.program_calls("cuMemFree_v2", address)
        del self.machine.allocations[address]

    def cuMemHostAlloc(self, size, flags):
        memory = ctypes.create_string_buffer(size)
        self.machine.pinned[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def host_array(self, size, kind="PINNED"):
        """Host memory of the program's that the GPU can reach. Unlike device memory, it has real contents."""
        memory = ctypes.create_string_buffer(size)
        allocation = Allocation(ctypes.addressof(memory), size)
        self.on_host[allocation] = memory, Kind[kind]
        self.program_calls("cuMemHostAlloc", size, output=allocation.address)
        return memory

    def writable_allocations(self, known, *, knows_all):
        kinds = dict.fromkeys(self.machine.allocations.values(), Kind.DEVICE)
        kinds |= {allocation: kind for allocation, (_, kind) in self.on_host.items()}
        found = [(AddressRange(each.address, each.address + each.size), kind) for each, kind in kinds.items()]
        return [address_space.Allocation(*each) for each in found]

    def cuMemcpyAsync(self, target, source, size, stream):
        """Between an allocation and a place in a copy of many."""
        saved = self.saved_copies
        if source in saved:
            self.story.append("copy back")
            self.machine.allocation_at(target).version = saved[source]
        else:
            saved[target] = self.machine.allocation_at(source).version

    def cuMemsetD8Async(self, address, byte, size, stream):
        self._overwrite("fill", address, size, stream, lambda: 0)

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        original = self.machine.allocation_at(source)
        self._overwrite("copy back", target, size, stream, lambda: original.version)

    def _overwrite(self, word, address, size, stream, version):
        allocation = self.machine.allocation_at(address)

        def overwrite(step):
            allocation.version, allocation.words = version(), {}
            self.machine.cache.use(allocation, size)

        self.story.append(word)
        self.machine.queue(Step(stream, action=overwrite))

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.note_launch("memcpy", stream, writes=[self.access(target, size)], on_sms=False)

    def cuMemcpyDtoH(self, target, source, size):
        self.machine.drain()
        words = (ctypes.c_uint32 * (size // 4)).from_address(target)
        allocation = self.machine.allocation_at(source)
        for offset, value in (allocation.words or {0: allocation.version}).items():
            words[offset // 4] = value

    # Streams and events

    def cuStreamCreateWithPriority(self, flags, priority):
        stream = next(self._handles)
        self.priorities[stream] = priority
        return stream

    def cuStreamWaitValue32(self, stream, address, value, flags):
        self.machine.queue(Step(stream, flag=address))

    def cuStreamWriteValue32(self, stream, address, value, flags):
        self.machine.queue(Step(stream, action=lambda step: self.machine.store(address, value, step.start)))

    def cuStreamGetAttribute(self, stream, key):
        return self.windows.get(stream) or real.CUstreamAttrValue()

    def cuStreamSetAttribute(self, stream, key, value):
        self.windows[stream] = value

    def cuEventRecord(self, event, stream):
        self._events[event] = (self.machine.queue(Step(stream)),)

    def cuCtxRecordEvent(self, context, event):
        self._events[event] = self.machine.unfinished()

    def cuStreamWaitEvent(self, stream, event, flags):
        self.machine.queue(Step(stream, after=self._events[event]))

    def cuEventElapsedTime(self, first, second):
        return (self._events[second][0].end - self._events[first][0].end) / 1e6

    # Kernels

    def cuModuleLoadDataEx(self, terminated, *options):
        image = terminated[:-1]
        if image not in _PROGRAMS:
            _PROGRAMS[image] = read_cubin(image, "") if is_cubin(image) else read_ptx(image.decode(), "")
        return self._new((image, {symbol: self.cuMemAlloc(4) for symbol in _PROGRAMS[image].variables}))

    def cuModuleGetFunction(self, module, symbol):
        (image, variables), name = self._objects[module], symbol.decode()
        [signature] = (each for each in _PROGRAMS[image].kernels if each.symbol == name)
        tagged, built_in = b"createpolicy.fractional.L2::evict_normal" in image, b".param .u32 reps" in image
        evict_first = b"fractional.L2::evict_first" in image or (built_in and b"ld.global.cs" in image)
        traits = evict_first, b"1, 1;  // scatter" in image
        return self._new(Function(name, signature.parameters, tagged, built_in, list(variables.values()), *traits))

    def cuModuleGetGlobal(self, module, symbol):
        return self._objects[module][1][symbol.decode()], 4

    def cuFuncGetAttribute(self, key, function):
        known = {"MAX_THREADS_PER_BLOCK": 1024, "NUM_REGS": 40, "SHARED_SIZE_BYTES": 200}
        return known.get(key.name.removeprefix("CU_FUNC_ATTRIBUTE_"), 0)

    def allocation_with(self, address):
        on_host = (each for each in self.on_host if 0 <= address - each.address < each.size)
        return self.machine.allocation_at(address) or next(on_host, None)

    def cuMemGetAddressRange(self, address):
        return (allocation := self.allocation_with(address)).address, allocation.size

    def cuFuncSetAttribute(self, function, key, value):
        if "CARVEOUT" in key.name:
            self.carveouts[self._objects[function].name] = value

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared):
        return min(2048 // threads, 32)

    def cuLaunchKernel(self, handle, *shape):
        if handle not in self._objects:
            return self.launch_programs_kernel(handle, shape[:6], *shape[7:9])
        function, (stream, pointers) = self._objects[handle], shape[7:9]
        addresses = (ctypes.c_void_p * len(function.parameters)).from_address(pointers)
        values = [
            int.from_bytes(ctypes.string_at(address, parameter.size), "little")
            for address, parameter in zip(addresses, function.parameters, strict=True)
        ]
        work = self._built_in(function, values, shape) if function.built_in else self._other(function, values, stream)
        work["dynamic_shared_bytes"] = shape[6]
        self.launch(function.name, stream, shape[:6], tagged=function.tagged, evicts=not function.evict_first, **work)
        return None

    def cuLaunchKernelEx(self, launch, handle, *arguments):
        given = {each.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_"): each.value for each in launch.attrs}
        self.launch_attributes.append(
            {
                key: value.cooperative
                if key == "COOPERATIVE"
                else tuple(getattr(value.clusterDim, axis) for axis in "xyz")
                for key, value in given.items()
            }
        )
        shape = (getattr(launch, f"{part}Dim{axis}") for part in ("grid", "block") for axis in "XYZ")
        self.cuLaunchKernel(handle, *shape, launch.sharedMemBytes, int(launch.hStream), *arguments)

    def access(self, address, size, sectors=None):
        return Access(self.machine.allocation_at(address), size, -(-size // SECTOR) if sectors is None else sectors)

    def _built_in(self, function, values, shape):
        """What one of the kernels in ptx/ does with these arguments."""
        kind, work = function.name.removesuffix("_enemy"), {"laps": values[-1]}
        if kind != function.name:
            state, flags, _, *values = values
            work |= {"state": state, "abort_flag": flags + 4}
            work["action"] = lambda launch: self.machine.store(flags, 1, launch.start)  # it is ready
        if kind == "spin":
            return {**work, "lap_ns": values[1] * max(values[0], SPIN_BURST_NS)}
        if kind == "paced":
            return {**work, **self._paced(values, math.prod(shape[:6]) // 32, function.scatters)}
        address, size = values[:2]
        if kind == "copy":
            return {**work, "reads": [self.access(address, values[2])], "writes": [self.access(*values[1:3])]}
        if kind == "chase":
            reads = [self.access(address, size * values[2], size)]
            return {**work, "reads": reads, "scattered": True, "one_by_one": (shape[0], shape[3]) == (16, 8)}
        if kind == "stride":
            return {**work, "reads": [self.access(address, size, -(-size // max(values[2], SECTOR)))]}
        whole = [self.access(address, size)] if size else []
        return {**work, "reads": whole * (kind != "write"), "writes": whole * (kind in ("write", "increment"))}

    def _paced(self, values, warps, scatters):
        address, near_read_bytes, near_write_bytes, far_bytes, *shares, period, steps, tensor, _ = values
        near_read, near_write, far_read, far_write = (round(each / 2**32 * steps * warps * 64) for each in shares)
        near_read, far_read = (each * (2 if scatters else 1) for each in (near_read, far_read))
        near = Allocation(address, near_read_bytes + near_write_bytes)  # its parts are cached each by itself
        far = Allocation(address + near.size, 2 * far_bytes)
        reads, writes = (
            [Access(part, part.size, sectors) for part, sectors in zip((near, far), flows, strict=True) if sectors]
            for flows in ((near_read, far_read), (near_write, far_write))
        )
        traits = {"tensor": bool(tensor), "scattered": scatters, "queued_reads": warps * (period <= 200)}
        return {"reads": reads, "writes": writes, "lap_ns": period * steps, **traits}

    def _stamp(self, launch, address):
        machine = self.machine
        words = struct.unpack("<4I", struct.pack("<QQ", machine.cycles_at(launch.start), launch.start))
        machine.allocation_at(address).words.update(zip(range(0, 16, 4), words, strict=True))

    def _other(self, function, values, stream):
        """A user's kernel reads every buffer that it is given, and writes those that it may."""
        if function.name in ("cuptiprof_pause", "hold"):
            return {"hold_ns": values[0]}
        if function.name == "cuptiprof_census":
            seen = {4 * sm: 1 for sm in self._sms.get(stream, range(SMS))}
            return {"action": lambda launch: self.machine.allocation_at(values[0]).words.update(seen)}
        if function.name == "cuptiprof_stamp":
            return {"action": lambda launch: self._stamp(launch, values[0])}
        if function.name.startswith("cuptiprof_"):
            return {}
        variables = [self.access(address, 4, sectors=0) for address in function.variables]
        work = {"reads": list(variables), "writes": variables}
        for value, parameter in zip(values, function.parameters, strict=True):
            if allocation := self.machine.allocations.get(value):
                work["reads"].append(self.access(value, allocation.size))
                work["writes"] += work["reads"][-1:] * parameter.written
        return work

    def note_launch(self, name, stream=0, **work):
        """Queues a launch of which no subscriber is told."""
        stream = int(stream)
        placed = {
            "sms": len(self._sms.get(stream, range(SMS))),
            "context": self._green.get(stream, self.context or PRIMARY),
        }
        if stream in self.windows:
            placed["window"] = self.windows[stream].accessPolicyWindow
        if self.cuStreamIsCapturing(stream):
            return self.capture(stream, name, {**placed, **work})
        launch = Launch(stream, name=name, **{**placed, **work})
        launch.urgent = self.priorities.get(stream, 0) < 0
        if window := launch.window:
            inside = {each: share for each in launch.reads if (share := self._share_inside(window, each))}
            if window.hitProp == real.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING:
                launch.persisting = inside
            elif not launch.by_tma:
                launch.windowed = inside
        self.launches.append(launch)
        self.story.append(name)
        self.observe(launch)
        return self.machine.queue(launch)

    def _share_inside(self, window, access):
        if window.num_bytes >= self.attributes["MAX_ACCESS_POLICY_WINDOW_SIZE"]:  # as on GH100, it has no effect
            return 0
        start, first = int(window.base_ptr), access.allocation.address
        return max(min(start + window.num_bytes, first + access.size) - max(start, first), 0) / access.size


def _resource(ids):
    return SimpleNamespace(sm=SimpleNamespace(smCount=len(ids)), ids=ids)


class Api:
    """The real module's types and constants, with the fake's functions."""

    def __init__(self, fake):
        self._fake = fake

    def __getattr__(self, name):
        found = getattr(real, name)  # so that a name which the real module lacks fails here too
        return (lambda *args: self._fake.call_driver(name, *args)) if name.startswith("cu") else found
