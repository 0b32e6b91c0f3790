"""CUPTI's PC sampling and SASS metrics. A kernel waits at one instruction for its memory, and works at another."""

import ctypes
import itertools
import zlib
from collections import Counter
from dataclasses import dataclass, field

from cuptiprof.cupti import abi
from cuptiprof.cupti.sass import METRICS
from support.fake.machine import CYCLES_A_NS

_PREFIX = "smsp__pcsamp_warps_issue_stalled_"
REASONS = ["smsp__pcsamp_sample_count", *(_PREFIX + each for each in ("long_scoreboard", "wait", "wait_not_issued"))]
_WAITS, _WORKS, _TWIN = 1, 2, 3
_METRIC_IDS = {name: number for number, name in enumerate(METRICS.values(), 100)}
_LIVES = itertools.count()


@dataclass
class Code:
    """A kernel's instructions, by offset. Its time in `hold_ns` goes to `works`, and the rest to `waits`."""

    cubin: bytes = b""
    waits: tuple = (0x10,)
    works: int = 0x20
    accesses: dict = field(default_factory=dict)  # for each offset, by the names in a result's lines


class Source:
    """The part of `Fake` that knows instructions. `code` has those of each kernel name."""

    def __init__(self):
        self.code = {}
        self._life = next(_LIVES)  # so that its modules are not an earlier stand-in's
        self.dropped_samples = 0  # at each stop
        self.overflows = False  # which loses every sample
        self.sampled, self.patched = [], []  # the launches between each start and its stop
        self.can_be_sampled = {}  # by name: not if it ran unsampled first, once there had been an automatic range
        self.has_been_automatic = False
        self._watching, self._pending = None, []

    def _cubin(self, launch):
        return self.code.get(launch.name, Code()).cubin or launch.name.encode()

    def _checksum(self, launch):
        return zlib.crc32(self._cubin(launch))

    def cuptiGetCubinCrc(self, params):
        address = ctypes.c_void_p.from_buffer(params, type(params).cubin.offset).value
        params.cubinCrc = zlib.crc32(ctypes.string_at(address, params.cubinSize))

    def show_module(self, launch):
        self._shown = self._cubin(launch)
        module = abi.ModuleData(
            self._checksum(launch) ^ self._life, len(self._shown), ctypes.cast(self._shown, ctypes.c_void_p)
        )
        self._call_back(3, 8, abi.ResourceData(None, None, ctypes.addressof(module)))

    def cuptiSassMetricsSetConfig(self, params):
        assert self.calls.count("cuptiSassMetricsSetConfig") == 1, "CUPTI refuses a second"

    def _begin(self, story):
        assert not {"cuptiRangeProfilerDisable"} & set(self.live), "the counters exclude this"
        assert not self.tracing, "tracing spoils this"
        assert not self.machine.unfinished()
        self.story.append(story)
        self._watching = len(self.launches)

    def _end(self, story):
        assert not self.machine.unfinished()
        self.story.append(story)
        first, self._watching = self._watching, None
        return self.launches[first:]

    def cuptiPCSamplingGetNumStallReasons(self, params):
        params.numStallReasons[0] = len(REASONS)

    def cuptiPCSamplingGetStallReasons(self, params):
        for index, name in enumerate(REASONS):
            params.stallReasonIndex[index] = index
            ctypes.memmove(params.stallReasons[index], name.encode(), len(name))

    def cuptiPCSamplingSetConfigurationAttribute(self, params):
        given = params.pPCSamplingConfigurationInfo[: params.numAttributes]
        settings = {each.attributeType: each.attributeData[0] for each in given}
        self._period, self._buffer = 1 << settings[1], abi.PcData.from_address(settings[8])

    def cuptiPCSamplingStart(self, params):
        self._begin("{")

    def cuptiPCSamplingStop(self, params):
        self.sampled.append(launches := self._end("}"))
        self._buffer.hardwareBufferFull = self.overflows
        if self.overflows:
            return
        for launch in (each for each in launches if self.can_be_sampled.setdefault(each.name, True)):
            code, rate = self.code.get(launch.name, Code()), launch.sms * CYCLES_A_NS / self._period
            work, wait = (
                round(rate * launch.hold_ns),
                round(rate * (launch.duration - launch.hold_ns) / len(code.waits)),
            )
            place = (self._checksum(launch), launch.name.encode())
            self._pending.append((*place, code.works, {_WORKS: work, _TWIN: work, 0: work}))
            self._pending += [(*place, offset, {_WAITS: wait}) for offset in code.waits]
        self.cuptiPCSamplingGetData(None)
        unknown = [each for each in launches if not self.can_be_sampled[each.name]]
        self._buffer.nonUsrKernelsTotalSamples = (
            sum(each.sms * CYCLES_A_NS * each.duration for each in unknown) // self._period
        )
        self._buffer.droppedSamples = self.dropped_samples

    def cuptiPCSamplingGetData(self, params):
        data = self._buffer
        now, self._pending = self._pending[: data.collectNumPcs], self._pending[data.collectNumPcs :]
        data.totalNumPcs, data.remainingNumPcs = len(now), len(self._pending)
        for record, (checksum, name, offset, counts) in zip(data.pPcData[: len(now)], now, strict=True):
            record.cubinCrc, record.pcOffset, record.stallReasonCount = checksum, offset, len(counts)
            record.functionName = self._texts.setdefault(name, name)
            for at, pair in enumerate(counts.items()):
                record.stallReason[at] = pair

    def cuptiSassMetricsGetProperties(self, params):
        params.metric.metricId = _METRIC_IDS[params.pMetricName.decode()]

    def cuptiSassMetricsEnable(self, params):
        assert "cuptiPCSamplingDisable" not in self.live
        self._begin("<")

    def cuptiSassMetricsGetDataProperties(self, params):
        self.patched.append(launches := self._end(">"))
        self._counted = {}
        for launch in launches:
            for offset, counts in self.code.get(launch.name, Code()).accesses.items():
                self._counted.setdefault((self._checksum(launch), launch.name.encode(), offset), Counter()).update(
                    counts
                )
        params.numOfPatchedInstructionRecords, params.numOfInstances = len(self._counted), len(METRICS)

    def cuptiSassMetricsFlushData(self, params):
        for record, (place, counts) in zip(
            params.pMetricsData[: len(self._counted)], self._counted.items(), strict=True
        ):
            record.cubinCrc, record.functionName, record.pcOffset = place
            for at, (key, name) in enumerate(METRICS.items()):
                record.pInstanceValues[at] = _METRIC_IDS[name], counts[key]
