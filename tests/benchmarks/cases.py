"""Measurements that each need a fresh process. It prints JSON: python cases.py CASE [RANGES]"""

import json
import resource
import statistics
import sys
import time
from contextlib import closing

from work import METRICS, SIZE, Work, call

import cuptiprof
from cuptiprof.cupti import abi, target
from cuptiprof.cupti.host import find_chip
from cuptiprof.cupti.ranges import RangeProfiler


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def further_ranges(measure, count):
    """The time for `count` ranges less that for one, past the first use's start-up."""
    measure(1)
    one = seconds(lambda: measure(1))
    total = seconds(lambda: measure(count))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"total": total, "each": (total - one) / (count - 1), "peak_mib": peak}


def ours(count):
    work = Work()

    def measure(ranges):
        with cuptiprof.Profiler(metrics=METRICS, repeat=1) as prof:
            for _ in prof.replays():
                for _ in range(ranges):
                    with prof.range("read"):
                        work()
        assert [each[METRICS[0]].median for each in prof.result] == [SIZE / 32] * ranges

    return further_ranges(measure, count)


def bare(count):
    """CUPTI's calls and nothing else: no warm-up, kernel times, time-outs or findings."""
    work = Work()
    flush, chip = Work(4 * work.attribute("L2_CACHE_SIZE")), find_chip(target.start(0))
    config, names = chip.schedule(METRICS), abi.names(METRICS)

    def measure(ranges):
        handle = abi.range_enable(int(work.context)).pRangeProfilerObject
        data = abi.Image(abi.range_data_size(handle, names, len(names), ranges, ranges).counterDataSize)
        abi.range_data_reset(handle, data.size, data.address)
        abi.range_configure(
            handle, config.image.size, config.image.address, data.size, data.address, 2, 3, ranges, 1, 1, 0, 1
        )
        for _ in range(config.passes):
            abi.range_start(handle)
            for number in range(ranges):
                flush()
                abi.range_push(handle, b"%d" % number)
                work()
                abi.range_pop(handle)
            abi.range_stop(handle)
            abi.range_decode(handle)
        assert [row[0] for row in chip.evaluate(data, METRICS, range(ranges))] == [SIZE / 32] * ranges
        abi.range_disable(handle)

    return further_ranges(measure, count)


def bare_passes(work, config):
    """The least that any measurement costs: CUPTI's Start, Stop and Decode for each pass, around one range."""
    profiler = RangeProfiler(int(work.context), config, 1)

    def measure():
        data = profiler.new_image(1)
        for _ in range(profiler.config.passes):
            profiler.start(data)
            profiler.push()
            work()
            profiler.pop()
            profiler.stop()

    with closing(profiler):
        return [seconds(measure) for _ in range(11)]


def latency():
    work = Work()
    by_function = [seconds(lambda: cuptiprof.profile(work, metrics=METRICS)) for _ in range(6)]
    with cuptiprof.Profiler(metrics=METRICS) as prof:
        on_open = [seconds(lambda: prof.profile(work)) for _ in range(11)]
    with cuptiprof.Profiler(metrics=METRICS, repeat=1) as prof:
        single = [seconds(lambda: prof.profile(work)) for _ in range(11)]
    bare = bare_passes(work, find_chip(target.start(0)).schedule(METRICS))
    found = {"function": by_function, "open": on_open, "single": single, "bare": bare}
    return {name: statistics.median(times[1:]) for name, times in found.items()}


def kernels():
    """Nanoseconds over 4 GiB: first with no profiler ever started, by events around 20 launches, then in a range."""
    size = 4 << 30
    work, other = Work(size), Work(size)

    def unprofiled(launch):
        start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
        for number in range(120):
            if number == 100:
                call("cuEventRecord", start, work.stream)
            launch()
        call("cuEventRecord", end, work.stream)
        call("cuEventSynchronize", end)
        return call("cuEventElapsedTime", start, end) * 1e6 / 20

    found = {
        "driver": unprofiled(lambda: call("cuMemcpyDtoDAsync", other.address, work.address, size, work.stream)),
        "unprofiled": unprofiled(work),
    }
    result = cuptiprof.profile([work, f"stream:size={size}", f"copy:size={size}"], metrics=METRICS, each=True)
    found |= {name: each.span_ns.median for name, each in zip(("profiled", "stream", "copy"), result, strict=True)}
    return found


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
