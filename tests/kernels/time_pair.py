"""Prints each side's slowdown by CUDA events. The file that it is given makes `pair` and a stream for each side."""

import json
import runpy
import statistics
import sys

import torch


def time_calls(work, streams, calls):
    """Milliseconds a call of each function, on its stream, while all of them are running."""
    marks = [[torch.cuda.Event(enable_timing=True) for _ in range(count + 1)] for count in calls]
    order = sorted((call / count, side, call) for side, count in enumerate(calls) for call in range(count + 1))
    for _, side, call in order:
        with torch.cuda.stream(streams[side]):
            if call:
                work[side]()
            else:
                torch.cuda._sleep(100_000_000)  # cycles, in which the host queues the rest
            marks[side][call].record()
    for stream in streams:
        stream.synchronize()
    times = [[marks[0][0].elapsed_time(mark) for mark in side] for side in marks]
    start, end = max(side[0] for side in times), min(side[-1] for side in times)
    inside = [[time for time in side if start <= time <= end] for side in times]
    return [(side[-1] - side[0]) / max(len(side) - 1, 1) if side else 0 for side in inside]


def medians(*arguments):
    """The first run is a warm-up."""
    runs = [time_calls(*arguments) for _ in range(4)][1:]
    return [statistics.median(side) for side in zip(*runs, strict=True)]


made = runpy.run_path(sys.argv[1])
work = list(made["pair"].values())
streams = [torch.cuda.ExternalStream(int(made[f"{side}_stream"])) for side in ("victim", "enemy")]
alone = [medians([each], [torch.cuda.current_stream()], [8])[0] for each in work]
print(json.dumps([time / base for time, base in zip(medians(work, streams, [48, 12]), alone, strict=True)]))
