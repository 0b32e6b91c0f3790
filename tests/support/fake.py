"""A stand-in for the driver and for CUPTI's device side, to inject failures and check the order of calls.

It keeps books on what is allocated and which streams wait. It runs no kernel, and its counts mean nothing.
"""

import ctypes
import itertools
from types import SimpleNamespace

from cuda.bindings import driver as real

from cuptiprof.counters import abi, activity, callbacks, target
from cuptiprof.gpu import device, driver, module, partition
from cuptiprof.gpu.system import System
from cuptiprof.measure import session

ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "L2_CACHE_SIZE": 50 << 20,
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "MAX_ACCESS_POLICY_WINDOW_SIZE": 128 << 20,
    "MAX_PERSISTING_L2_CACHE_SIZE": 30 << 20,
    "MPS_ENABLED": 0,
}
RELEASES = {
    "cuMemAlloc": "cuMemFree",
    "cuMemHostAlloc": "cuMemFreeHost",
    "cuEventCreate": "cuEventDestroy",
    "cuStreamCreateWithPriority": "cuStreamDestroy",
    "cuGreenCtxStreamCreate": "cuStreamDestroy",
    "cuptiRangeProfilerEnable": "cuptiRangeProfilerDisable",
    "cuptiProfilerHostInitialize": "cuptiProfilerHostDeinitialize",
    "cuptiPmSamplingEnable": "cuptiPmSamplingDisable",
    "cuptiCheckpointSave": "cuptiCheckpointFree",
    "cuptiSubscribe": "cuptiUnsubscribe",
}
PRIMARY = 7000
CACHED = (
    module._module,
    device._primary_context,
    device.device_count,
    partition._pieces,
    partition._partition,
    target.initialize,
    target.start,
)


class Fake:
    def __init__(self, monkeypatch):
        self.attributes = dict(ATTRIBUTES)
        self.system = System("580.0", False, False, 0)
        self.cuda_version = 13000
        self.limits = {device.FETCH_GRANULARITY: 64, device.PERSISTING_L2: 0}
        self.support = {}
        self.calls, self.launched, self.live = [], [], []
        self.failing = {}  # a function's name, or a call's number, to the status that it returns
        self.context = 0
        self.running = False  # as if a kernel never ended
        self.capacity = None
        self._handles = itertools.count(1 << 20, 1 << 32)
        self._pinned, self._waits, self._names, self._images, self._stack = {}, [], {}, {}, []
        self._records, self.tracing, self._clock = [], False, itertools.count(1000, 1000)
        self._real_cupti = abi.status_of
        monkeypatch.setattr(driver, "present", lambda: True)
        for name in ("driver", "device", "memory", "module", "partition", "stream"):
            monkeypatch.setattr(f"cuptiprof.gpu.{name}.api", lambda: _Api(self))
        monkeypatch.setattr(driver, "call_raw", lambda name, *args: self.note_launch("replayed"))
        monkeypatch.setattr(abi, "status_of", self._cupti)
        monkeypatch.setattr(activity, "binding", self._activity_api)
        monkeypatch.setattr(session, "inspect_system", lambda _: self.system)
        self.forget()

    def forget(self):
        for function in CACHED:
            function.cache_clear()

    def waiting(self):
        """Streams that still wait on a flag."""
        return [address for address in self._waits if not ctypes.c_uint32.from_address(address).value]

    def _status(self, name):
        self.calls.append(name)
        status = self.failing.get(name) or self.failing.get(len(self.calls), 0)
        if name in RELEASES.values() and name in self.live:
            self.live.remove(name)
        if name in RELEASES and not status:
            self.live.append(RELEASES[name])
        return status

    def _driver(self, name, *args):
        if name == "cuGetErrorString":
            return 0, b"the driver's words"
        if status := self._status(name):
            return status, None
        if name == "cuEventQuery":
            self._waits = self.waiting()
            return (driver.NOT_READY if self.running or self._waits else 0,)
        handler = getattr(self, name, None)
        output = handler(*args) if handler else next(self._handles)
        return (0, *output) if isinstance(output, tuple) else (0, output)

    def cuCtxGetCurrent(self):
        return self.context

    def cuCtxSetCurrent(self, context):
        self.context = context

    def cuCtxPushCurrent(self, context):
        self._stack.append(self.context)
        self.context = context

    def cuCtxPopCurrent(self):
        self.context = self._stack.pop()

    def cuCtxGetId(self, context):
        return context

    def cuCtxGetDevice(self):
        return 0

    def cuDevicePrimaryCtxRetain(self, ordinal):
        return PRIMARY

    def cuDeviceGetCount(self):
        return 1

    def cuDeviceGetName(self, size, ordinal):
        return b"Fake GPU\0"

    def cuDeviceGetUuid(self, ordinal):
        return SimpleNamespace(bytes=bytes(16))

    def cuDriverGetVersion(self):
        return self.cuda_version

    def cuDeviceTotalMem(self, ordinal):
        return 80 << 30

    def cuMemGetInfo(self):
        return 70 << 30, 80 << 30

    def cuDeviceGetAttribute(self, key, ordinal):
        return self.attributes[key.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuCtxGetLimit(self, key):
        return self.limits[key.name]

    def cuCtxSetLimit(self, key, value):
        self.limits[key.name] = value

    def cuMemHostAlloc(self, size, flags):
        memory = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def cuStreamWaitValue32(self, stream, address, value, flags):
        self._waits.append(address)

    def cuStreamWriteValue32(self, stream, address, value, flags):
        if any(0 <= address - start < len(memory) for start, memory in self._pinned.items()):
            ctypes.c_uint32.from_address(address).value = value

    def cuStreamGetAttribute(self, stream, key):
        return real.CUstreamAttrValue()

    def cuModuleGetFunction(self, handle, name):
        self._names[handle := next(self._handles)] = name.decode()
        return handle

    def cuFuncGetAttribute(self, key, function):
        return 1024 if "MAX_THREADS" in key.name else 0

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared):
        return min(2048 // threads, 32)

    def cuEventElapsedTime(self, first, second):
        return next(self._clock) / 1e6

    def cuDeviceGetDevResource(self, ordinal, kind):
        return SimpleNamespace(sm=SimpleNamespace(smCount=132))

    def cuDevSmResourceSplitByCount(self, most, whole, flags, least):
        pieces = [SimpleNamespace(sm=SimpleNamespace(smCount=count)) for count in [8] * 15 + [12]]
        return pieces[:-1], 15, pieces[-1]

    def cuLaunchKernel(self, function, *shape):
        stream, pointers = shape[7:9]
        self.announce_launch(self._names[function], shape[:6])
        self.note_launch(self._names[function], stream)
        if self._names[function].endswith("_enemy"):  # it would say that it is ready
            flags = ctypes.cast(pointers, ctypes.POINTER(ctypes.POINTER(ctypes.c_uint64)))[1][0]
            self.cuStreamWriteValue32(stream, flags, 1, 0)

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.note_launch("memcpy", stream)

    def announce_launch(self, symbol, shape=(1,) * 6):
        """Tells a subscriber of a launch that is about to happen."""
        parameters = callbacks.LAUNCH_PARAMETERS["cuLaunchKernel"](0, *shape)
        data = abi.CallbackData(0, None, ctypes.addressof(parameters), None, symbol.encode(), self.context)
        self._call_back(1, callbacks.DRIVER_IDS["cuLaunchKernel"], data)

    def nvtx(self, name=None):
        """Pushes a range, or with no name pops one."""
        message = ctypes.c_char_p((name or "").encode())
        number = callbacks.NVTX_IDS["nvtxRangePushA" if name else "nvtxRangePop"]
        self._call_back(5, number, abi.NvtxData(None, ctypes.addressof(message)))

    def _call_back(self, domain, number, data):
        if "cuptiUnsubscribe" in self.live:
            self._callback(None, domain, number, ctypes.addressof(data))

    def note_launch(self, name, stream=0):
        self.launched.append(name)
        if self.tracing:
            start = next(self._clock)
            self._records.append(
                SimpleNamespace(
                    kind=10, name=name, correlation_id=start, start=start, end=start + 500,
                    stream_id=int(stream), device_id=0, graph_id=0,
                )
            )  # fmt: skip

    def _activity_api(self):
        def checked(name, action):
            def function(*args):
                if self._status(name):
                    raise RuntimeError(name)
                return action(*args)

            return function

        def flush(flag):
            records, self._records = self._records, []
            self._receive(records)

        actions = {
            "get_device_id": lambda context: 0,
            "get_stream_id_ex": lambda context, stream, per_thread: stream,
            "activity_register_callbacks": lambda request, receive: setattr(self, "_receive", receive),
            "activity_enable": lambda kind: setattr(self, "tracing", True),
            "activity_disable": lambda kind: setattr(self, "tracing", False),
            "activity_flush_all": flush,
        }
        return SimpleNamespace(
            ActivityKind=SimpleNamespace(CONCURRENT_KERNEL=10, MEMCPY=1, MEMSET=2),
            cuptiError=RuntimeError,
            **{name: checked(name, action) for name, action in actions.items()},
        )

    def _cupti(self, name, *args):
        if status := self._status(name):
            return status
        params = getattr(args[0], "_obj", None)
        if name == "cuptiSubscribe":
            self._callback = args[1]
        if handler := getattr(self, name, None):
            handler(params)
        elif name.startswith("cuptiProfilerHost"):
            return self._real_cupti(name, *args)
        return 0

    def cuptiDeviceGetChipName(self, params):
        params.pChipName = b"GH100"

    def cuptiProfilerDeviceSupported(self, params):
        for field, level in self.support.items():
            setattr(params, field, level)

    def cuptiRangeProfilerEnable(self, params):
        self.capacity, self._pass = None, 0

    # An image here holds its range count, then a bit for each pass that has been decoded into it.
    def cuptiRangeProfilerGetCounterDataSize(self, params):
        params.counterDataSize = 16

    def cuptiRangeProfilerSetConfig(self, params):
        self._image = (ctypes.c_uint64 * 2).from_address(params.pCounterDataImage)
        self.capacity = self.capacity or params.maxRangesPerPass
        self._passes = abi.host_passes(params.configSize, params.pConfig).numOfPasses

    def cuptiRangeProfilerStart(self, params):
        self._pushed = 0

    def cuptiRangeProfilerPushRange(self, params):
        self._pushed += 1

    def cuptiRangeProfilerStop(self, params):
        if self._pushed:
            self._image[0] = min(self._pushed, self.capacity)
            self._image[1] |= 1 << self._pass
        self._pass = (self._pass + 1) % self._passes

    def cuptiRangeProfilerGetCounterDataInfo(self, params):
        params.numTotalRanges = ctypes.c_uint64.from_address(params.pCounterDataImage).value

    def cuptiRangeProfilerCounterDataGetRangeInfo(self, params):
        params.rangeName = b"%d" % params.rangeIndex

    def cuptiProfilerHostEvaluateToGpuValues(self, params):
        decoded = ctypes.c_uint64.from_address(params.pCounterDataImage + 8).value
        whole = not decoded or decoded == (1 << self._passes) - 1
        for index in range(params.numMetrics):
            params.pMetricValues[index] = 1000.0 if whole else float("nan")

    def cuptiPmSamplingGetCounterDataSize(self, params):
        params.counterDataSize = 16

    def cuptiPmSamplingStart(self, params):
        self._sampled_from = next(self._clock)

    def cuptiPmSamplingDecodeData(self, params):
        params.decodeStopReason = 2

    def cuptiPmSamplingGetCounterDataInfo(self, params):
        params.numCompletedSamples = 20

    def cuptiPmSamplingCounterDataGetSampleInfo(self, params):
        params.startTimestamp = self._sampled_from + 1000 * params.sampleIndex
        params.endTimestamp = params.startTimestamp + 1000


class _Api:
    """The real module's types and constants, with the fake's functions."""

    def __init__(self, fake):
        self._fake = fake

    def __getattr__(self, name):
        return (lambda *args: self._fake._driver(name, *args)) if name.startswith("cu") else getattr(real, name)
