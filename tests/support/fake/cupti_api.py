"""CUPTI's device side, over the model in `machine`. Its host side, which plans the passes, is the real one."""

import ctypes
import itertools
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

from cuptiprof.cupti import abi, callback_filter, callbacks, calls, nvtx, records
from support.fake import counts
from support.fake.driver_api import MOST_POINTERS
from support.fake.machine import HOST_NS

POP_NS = 40_000  # the host's part of every range
AUTO_NS = 800  # that an automatic range lasts beyond its kernel
_RECORD_BYTES = {10: 216, 1: 96}  # of a kernel's record and a copy's
_DIRECT = {  # libcupti's functions, and cupti-python's for them
    "cuptiActivityEnable": "activity_enable",
    "cuptiActivityDisable": "activity_disable",
    "cuptiActivityFlushAll": "activity_flush_all",
    "cuptiGetContextId": "get_context_id",
    "cuptiGetDeviceId": "get_device_id",
    "cuptiGetStreamIdEx": "get_stream_id_ex",
}
_IDLE_SAMPLES = 5  # before a sampled run, and after it


def identifier(handle):
    """CUPTI's ids have 32 bits."""
    return int(handle) % 1_000_003


@dataclass
class Counted:
    """One range, as the hardware saw it."""

    number: int  # among all the ranges so far
    pass_index: int
    start: int
    end: int = 0
    launches: list = field(default_factory=list)
    far_share: float = 0

    @property
    def names(self):
        return [launch.name for launch in self.launches if not launch.name.startswith("cuptiprof_")]

    def __getitem__(self, counter):
        sectors = counts.traffic(self.launches, self.far_share)
        return counts.count(counter, sectors, self.number, self.end - self.start)


class Cupti:
    """The part of `Fake` that answers libcupti and cupti-python."""

    def __init__(self):
        self._work_of = {}  # each kernel that the program has launched, by its handle
        self.support = {}
        self.capacity = None
        self.image_order = reversed  # of an image's ranges, so that they must be found by name
        self.far_share = 0
        self.tracing = False
        self.refuses_serial_records = True  # while it is tracing, as CUPTI 13.3 does not
        self.counted = []  # every range, in push order
        self._inside = self._held = None
        self.lends_at_launch = False  # as CUPTI does. Then other threads can flush too, though the model has no lock
        self._images = [None]  # a counter image holds just its place in this list
        self.chip_name = b"GH100"
        self.samples_a_read = 7  # while sampling goes on
        self.others = lambda name, number: number  # what other processes add to a counter in each sample
        self._traced, self._announced, self._checkpoints = [], [], {}
        self._graphs, self._enabled = {}, set()
        self._automatic = self._in_pass = False
        self._orders, self._texts = itertools.count(1), {}
        self._heard_launches = {}  # the id of each thread's that is under way
        self._call_times = {}  # of each slow call, by its function: the model's start and end
        self._real_cupti = abi.status_of

    def call_cupti(self, name, *args):
        if status := self.status_of(name):
            return status
        if name == "cuptiActivityRegisterCallbacks":
            self._lend, self._take_back = args
        if name == "cuptiActivityGetNextRecord":
            return self._next_record(*args)
        if name in ("cuptiActivityEnable", "cuptiActivityDisable") and args[0] == 3:  # kernels, one at a time
            return 14 if self.tracing and self.refuses_serial_records else 0
        if name == "cuptiActivityEnableAndDump":
            return self._dump()
        if name in ("cuptiActivityEnable", "cuptiActivityDisable") and args[0] == 8:  # the GPU's own record
            return 0
        if name == "cuptiGetGraphExecId":
            args[1]._obj.value = identifier(args[0].value)
            return 0
        if name in _DIRECT:
            return self._direct_call(_DIRECT[name], *args)
        if name == "cuptiSubscribe":
            self._callback, self._enabled = ctypes.cast(args[1], abi.Callback), set()
            self._user_data = ctypes.cast(args[2], ctypes.c_void_p)
        if name == "cuptiEnableCallback":
            (self._enabled.add if args[0] else self._enabled.discard)(args[2:])
        if name == "cuptiEnableAllDomains":
            self._enabled.clear()
        if handler := getattr(self, name, None):
            handler(getattr(args[0], "_obj", None))
        elif name.startswith(("cuptiProfilerHost", "NVPW_InitializeHost")) or "_MetricsEvaluator_" in name:
            return self._real_cupti(name, *args)
        return 0

    def observe(self, launch):
        launch.traced = self.tracing
        self.show_module(launch)
        if self._inside and launch.context in (self._counted_context, *self._green.values()):
            self._inside.launches.append(launch)
            launch.patched = any("_sass_" in name for name in self._counters)
        if self._automatic and self._in_pass and launch.on_sms and launch.context == self._counted_context:
            assert not launch.in_graph, "a graph under automatic ranges kills the context"
            self.has_been_automatic = True
            launch.after += self.machine.unfinished()
            launch.patched = any("_sass_" in name for name in self._counters) and self._pass == self._passes - 1
            self.counted.append(Counted(len(self.counted), self._pass, 0, 0, [launch], self.far_share))
            self._pushed.append((self._first_name + len(self._pushed), self.counted[-1]))
        if self.has_been_automatic and self._watching is None:
            self.can_be_sampled.setdefault(launch.name, False)
        if self.tracing:
            self._held = self._held or (self.lends_at_launch and self._borrow())
            self._traced.append((self._graph_order if launch.in_graph else self._order_of_call(), launch))
        elif launch.in_graph:
            self._overwrite_last_traced(launch)

    def _overwrite_last_traced(self, launch):
        """A graph's node has one place for its times, which is read only at its next traced launch, or at a flush."""
        for at, (order, earlier) in reversed(list(enumerate(traced := self._traced))):
            if (earlier.in_graph, earlier.node) == (launch.in_graph, launch.node):
                traced[at] = order, launch
                return

    def _order_of_call(self):
        """A launch has the id of the call that was heard for it, if there is one."""
        return self._heard_launches.pop(threading.get_ident(), None) or next(self._orders)

    def cuptiDeviceGetChipName(self, params):
        params.pChipName = self.chip_name

    def cuptiProfilerDeviceSupported(self, params):
        for name, level in self.support.items():
            setattr(params, name, level)

    # Callbacks

    def launch(self, symbol, stream=0, shape=(1,) * 6, numbers=(), **work):
        """Launches a kernel as a program would: a subscriber is told first, and may launch it too."""
        self._announced.append(lambda: self.note_launch(symbol, stream, shape=shape, **work))
        parameters = calls.LAUNCH_PARAMETERS["cuLaunchKernel"](len(self._announced), *shape, hStream=int(stream))
        self._work_of[parameters.f] = symbol, work
        parameters.sharedMemBytes = work.get("dynamic_shared_bytes", 0)
        accesses = (*work.get("reads", ()), *work.get("writes", ()))
        addresses = (ctypes.c_uint64 * MOST_POINTERS)(
            *[*numbers, *(each.allocation.address for each in accesses)][:MOST_POINTERS]
        )
        argument = ctypes.c_void_p(ctypes.addressof(addresses))
        parameters.kernelParams = ctypes.addressof(argument)
        with self.heard("cuLaunchKernel", parameters, symbol):
            return self._announced[parameters.f - 1]()

    def cuKernelGetFunction(self, kernel):
        return int(kernel)

    def launch_programs_kernel(self, handle, shape, stream, pointers):
        """As cuptiprof does with a launch that it has caught. It must have kept the first argument."""
        symbol, work = self._work_of[handle]
        argument = ctypes.c_uint64.from_address(ctypes.c_void_p.from_address(pointers).value).value
        assert [argument] == [each.allocation.address for each in work["reads"][:1]]
        self.launch(symbol, stream, shape, **work)

    def launch_in_vain(self, symbol):
        """The driver turns it down."""
        with self.heard("cuLaunchKernel", calls.LAUNCH_PARAMETERS["cuLaunchKernel"](99, *(1,) * 6), symbol, status=1):
            pass

    def launch_graph(self, graph, stream=0):
        """Returns the status. As with the driver, what is launched is what the arguments say after the callback."""
        self._graphs[graph] = lambda: self.run_graph(graph, stream)
        arguments = (ctypes.c_uint64 * 2)(graph, int(stream))
        with self.heard("cuGraphLaunch", arguments):
            launched = arguments[0] if self.obeys_replacements else graph
            if launched:
                self.run_graph(launched, stream)
        return 0 if launched else 1

    @contextmanager
    def heard(self, function, parameters, symbol="", status=0):
        """Tells a subscriber of a call's beginning and of its end.

        If the callback is turned off in between, CUPTI misses the end, and gives all later calls this one's id.
        """
        number, status = callbacks.driver_functions()[function], ctypes.c_int(status)
        pointers = ctypes.addressof(parameters), ctypes.addressof(status)
        rest = symbol.encode(), self.context, 0, None, (order := next(self._orders))
        was_enabled = (1, number) in self._enabled
        self._call_back(1, number, abi.CallbackData(0, None, *pointers, *rest))
        if "Launch" in function and not self._in_pass:
            self._heard_launches[threading.get_ident()] = order
        yield
        self._heard_launches.pop(threading.get_ident(), None)
        if was_enabled and self._enabled and (1, number) not in self._enabled and "Launch" not in function:
            self._orders = itertools.repeat(order)
        self._call_back(1, number, abi.CallbackData(1, None, *pointers, *rest))

    def program_calls(self, function, *arguments, output=None):
        """Tells a subscriber of a call, whose first argument may point to an output."""
        stored = ctypes.c_uint64(output or 0)
        words = [ctypes.addressof(stored)] * (output is not None) + list(arguments)
        with self.heard(function, (ctypes.c_uint64 * 4)(*words)):
            pass

    def slow_call(self, function="cuStreamSynchronize", nanoseconds=0):
        """The host waits for the GPU, and then stays that much longer in the call."""
        start = self.machine.now
        self.machine.drain()
        self.machine.now += nanoseconds
        self._call_times.setdefault(callbacks.driver_functions()[function], []).append((start, self.machine.now))
        self.program_calls(function, 0, output=0)

    def on_models_clock(self, taken):
        """The calls are timed by the real clock. This keeps those of `slow_call`, and gives them the model's times."""
        kept = []
        for offset in range(0, len(taken), ctypes.sizeof(callback_filter.TimedCall)):
            call = callback_filter.TimedCall.from_buffer_copy(taken, offset)
            if times := self._call_times.get(call.function):
                call.start, call.end = times.pop(0)
                kept.append(bytes(call))
        return b"".join(kept)

    def launch_again(self, function, kernel, *arguments):
        if function == "cuLaunchHostFunc":
            return self.story.append("host")
        if function == "cuLaunchKernelEx":
            return self.launch_node(kernel, *arguments)
        return (self._graphs.get(kernel.value) or self._announced[kernel.value - 1])()

    def nvtx(self, name=None, domain=None):
        """Pushes a range, or with no name pops one."""
        if not domain:
            self._call_nvtx("nvtxRangePushA" if name else "nvtxRangePop", name)
        elif name:
            attributes = (ctypes.c_char_p * 6)(None, None, None, None, 1, name.encode())
            self._call_nvtx("nvtxDomainRangePushEx", self._domain(domain), ctypes.addressof(attributes))
        else:
            self._call_nvtx("nvtxDomainRangePop", self._domain(domain))

    def nvtx_start(self, name):
        """Returns what ends the range."""
        number = self._call_nvtx("nvtxRangeStartA", name)
        return lambda: self._call_nvtx("nvtxRangeEnd", number)

    def _domain(self, name):
        """As with CUPTI, each call gives a new handle."""
        return self._call_nvtx("nvtxDomainCreateA", name)

    def _call_nvtx(self, function, *arguments):
        words = (ctypes.c_char_p * 2)(*(each.encode() if isinstance(each, str) else each for each in arguments))
        returned = ctypes.c_uint64(next(self._handles))
        data = abi.NvtxData(None, ctypes.addressof(words), ctypes.addressof(returned))
        self._call_back(5, nvtx.NVTX_IDS[function], data)
        return returned.value

    def _call_back(self, domain, number, data):
        if "cuptiUnsubscribe" in self.live and (domain, number) in self._enabled:
            self._callback(self._user_data, domain, number, ctypes.addressof(data))

    # Activity records

    def activity_api(self):
        def checked(name, action):
            def function(*args):
                if self.status_of(name):
                    raise RuntimeError(name)
                return action(*args)

            return function

        actions = {
            "get_context_id": identifier,
            "get_device_id": lambda context: 0,
            "get_stream_id_ex": lambda context, stream, per_thread: identifier(stream),
            "activity_enable": lambda kind: setattr(self, "tracing", True),
            "activity_disable": lambda kind: setattr(self, "tracing", False),
            "activity_flush_all": self._hand_over_records,
        }
        return SimpleNamespace(
            ActivityKind=SimpleNamespace(CONCURRENT_KERNEL=records.KERNEL, MEMCPY=1, MEMSET=2, MEMCPY2=22),
            cuptiError=RuntimeError,
            **{name: checked(name, action) for name, action in actions.items()},
        )

    def _direct_call(self, name, *args):
        function = getattr(self.activity_api(), name)
        if name.startswith("get_"):
            *inputs, output = args
            output._obj.value = function(*(each.value or 0 for each in inputs))
        else:
            function(*args)
        return 0

    def _hand_over_records(self, flag):
        """Newest first, since CUPTI promises no order. A kernel that has not ended has no times."""
        is_elsewhere = threading.current_thread() is not threading.main_thread()
        if not flag and is_elsewhere and not (self.lends_at_launch and all(each.end for _, each in self._traced[:])):
            return  # without the flag such a kernel's buffer stays
        if self._held:
            held, self._held = self._held, None
            self._take_back(None, 0, *held, 0)
        traced, self._traced = self._traced, []
        while traced:
            address, size = self._borrow()
            data = b"".join(self._record(*traced.pop()) for _ in range(min(len(traced), size.value // 216)))
            ctypes.memmove(address, data, len(data))
            self._take_back(None, 0, address, size, len(data))

    def _borrow(self):
        address, size, most = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        self._lend(*map(ctypes.byref, (address, size, most)))
        return address, size

    def _dump(self):
        """The record is left out, as only its buffer matters."""
        self._take_back(None, 0, *self._borrow(), 0)
        return 0

    def take_records(self):
        """As another tool does, which registers its own buffers."""
        self.machine.drain()
        self._hand_over_records(1)
        self._take_back = lambda *_: None

    def _record(self, order, launch):
        record = abi.KernelRecord(records.KERNEL) if launch.on_sms else abi.CopyRecord(1)
        record.correlationId, record.start, record.end = order, launch.start or 0, launch.end or 0
        record.streamId, record.contextId, record.graphId = map(
            identifier, (launch.stream, launch.context, launch.graph or launch.in_graph)
        )
        record.graphNodeId = record.graphId << 32 | launch.node
        if launch.on_sms:
            text = self._texts.setdefault(launch.name, ctypes.create_string_buffer(launch.name.encode()))
            record.name, record.sharedMemoryExecuted, record.registersPerThread = ctypes.addressof(text), 64 << 10, 40
            record.gridX, record.gridY, record.gridZ, record.blockX, record.blockY, record.blockZ = launch.shape
            record.staticSharedMemory = launch.static_shared_bytes
            record.dynamicSharedMemory = launch.dynamic_shared_bytes
        return bytes(record).ljust(_RECORD_BYTES[record.kind], b"\0")

    def _next_record(self, address, filled, pointer):
        record = pointer._obj
        record.value += _RECORD_BYTES[ctypes.c_int.from_address(record.value).value]
        return 0 if record.value < address.value + filled.value else 12

    # The Range Profiler

    def cuptiRangeProfilerEnable(self, params):
        self.capacity, self._pass, self._counted_context, self._first_name = None, 0, params.ctx, 0

    def cuptiRangeProfilerGetCounterDataSize(self, params):
        self._counters = abi.strings(params.pMetricNames, params.numMetrics)
        self._last_room = params.maxNumOfRanges
        params.counterDataSize = 16  # its number among the images, and the ranges that it has room for

    def cuptiRangeProfilerCounterDataImageInitialize(self, params):
        (ctypes.c_uint64 * 2).from_address(params.pCounterData)[:] = 0, self._last_room

    def cuptiRangeProfilerSetConfig(self, params):
        self._image = ctypes.c_uint64.from_address(params.pCounterDataImage)
        self._room = ctypes.c_uint64.from_address(params.pCounterDataImage + 8).value
        if not self.capacity:
            self._automatic = params.range == 1
        self.capacity = self.capacity or params.maxRangesPerPass
        self._passes = abi.host_passes(params.configSize, params.pConfig).numOfPasses

    def cuptiRangeProfilerStart(self, params):
        self.story.append("(")
        self._pushed, self._in_pass = [], True

    def cuptiRangeProfilerPushRange(self, params):
        assert not self._automatic
        self.story.append("[")
        self.machine.drain()
        self._inside = Counted(len(self.counted), self._pass, self.machine.now, far_share=self.far_share)
        self._pushed.append((int(params.pRangeName), self._inside))
        self.counted.append(self._inside)

    def cuptiRangeProfilerPopRange(self, params):
        self.story.append("]")
        self.machine.drain()
        self.machine.now += POP_NS
        self._inside.end, self._inside = self.machine.now, None

    def cuptiRangeProfilerStop(self, params):
        """Each range of the image gets the counters of this pass."""
        self.story.append(")")
        self._in_pass = False
        self.machine.drain()
        for _, counted in self._pushed if self._automatic else ():
            counted.start, counted.end = counted.launches[0].start, counted.launches[0].end + AUTO_NS
        if self._pushed and not self._image.value:
            self._image.value = len(self._images)
            self._images.append({})
        own = [name for name in self._counters if counts.pass_of(name, self._counters, self._passes) == self._pass]
        for number, counted in self.image_order(self._pushed[: min(self.capacity, self._room)]):
            row = self._images[self._image.value].setdefault(number, {})
            assert row.keys().isdisjoint(own), "CUPTI would add this range to the one that had its name"
            row.update(dict.fromkeys(own, counted))
        self._pass = (self._pass + 1) % self._passes
        if not self._pass:
            self._first_name += len(self._pushed)

    def NVPW_CounterDataCombiner_Create(self, params):
        """The image is a copy, so it gets rows of its own."""
        image = ctypes.c_uint64.from_address(params.pCounterDataDst)
        self._combined = {name: dict(row) for name, row in self._images[image.value].items()}
        image.value = len(self._images)
        self._images.append(self._combined)

    def NVPW_CounterDataCombiner_AccumulateIntoRange(self, params):
        rows = self._images[ctypes.c_uint64.from_address(params.pCounterDataSrc).value]
        source, target = list(rows.values())[params.rangeIndexSrc], list(self._combined.values())[params.rangeIndexDst]
        assert target.keys().isdisjoint(source), "a pass that was taken twice would be averaged"
        target.update(source)

    def _rows(self, params):
        return self._images[ctypes.c_uint64.from_address(params.pCounterDataImage).value] or {}

    def cuptiRangeProfilerGetCounterDataInfo(self, params):
        params.numTotalRanges = len(self._rows(params))

    def cuptiRangeProfilerCounterDataGetRangeInfo(self, params):
        params.rangeName = b"%d" % list(self._rows(params))[params.rangeIndex]

    def cuptiProfilerHostEvaluateToGpuValues(self, params):
        row = list(self._rows(params).values())[params.rangeIndex]
        for index, name in enumerate(abi.strings(params.ppMetricNames, params.numMetrics)):
            params.pMetricValues[index] = row[name][name] if name in row else float("nan")

    # Checkpoints

    def cuptiCheckpointSave(self, state):
        self.story.append("save")
        saved = {allocation: allocation.version for allocation in self.machine.allocations.values()}
        self._checkpoints[ctypes.addressof(state)] = saved
        self._saved_on_host = [(memory, memory.raw) for memory, _ in self.on_host.values()]

    def cuptiCheckpointRestore(self, state):
        self.story.append("restore")
        for memory, contents in self._saved_on_host:
            memory.raw = contents
        for allocation, version in self._checkpoints[ctypes.addressof(state)].items():
            assert allocation.address in self.machine.allocations, "restoring freed memory kills the context"
            if allocation.version != version:
                allocation.version = version
                self.machine.cache.use(allocation, allocation.size)

    # PM sampling

    def cuptiPmSamplingSetConfig(self, params):
        self._interval = params.samplingInterval

    def cuptiPmSamplingGetCounterDataSize(self, params):
        self._counters = abi.strings(params.pMetricNames, params.numMetrics)
        params.counterDataSize = 8

    def cuptiPmSamplingStart(self, params):
        self.story.append("(")
        self._sampled, self._decoded_to = None, 0
        self._sampled_from, self._first_sampled = self.machine.now, len(self.launches)
        self.machine.now += _IDLE_SAMPLES * self._interval + HOST_NS

    def cuptiPmSamplingStop(self, params):
        self.story.append(")")
        self._sampled = self.launches[self._first_sampled :]
        self.machine.now += _IDLE_SAMPLES * self._interval

    def cuptiPmSamplingDecodeData(self, params):
        """A launch's traffic all falls in the sample in which it starts."""
        if self._sampled is None:  # it is still sampling
            self._sampled_from, rows = self._decoded_to, {}
            for number in range(self.samples_a_read):
                start, self._decoded_to = self._decoded_to, self._decoded_to + self._interval
                rows[number] = {name: self.others(name, start // self._interval) for name in self._counters}
                rows[number] = dict.fromkeys(self._counters, rows[number])
            ctypes.c_uint64.from_address(params.pCounterDataImage).value = len(self._images)
            self._images[-1:] = [None, rows] if self._images else [rows]
            return
        rows = {}
        for number, start in enumerate(range(self._sampled_from, self.machine.now, self._interval)):
            end = start + self._interval
            started = [launch for launch in self._sampled if start <= launch.start < end]
            rows[number] = dict.fromkeys(self._counters, Counted(0, 0, start, end, started))
        ctypes.c_uint64.from_address(params.pCounterDataImage).value = len(self._images)
        self._images.append(rows)
        params.decodeStopReason = 2

    def cuptiPmSamplingGetCounterDataInfo(self, params):
        params.numCompletedSamples = len(self._rows(params))

    def cuptiPmSamplingCounterDataGetSampleInfo(self, params):
        params.startTimestamp = self._sampled_from + self._interval * params.sampleIndex
        params.endTimestamp = params.startTimestamp + self._interval
