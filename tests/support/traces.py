"""Traces of any length, from a recorded one."""

from dataclasses import replace

import numpy

from cuptiprof.result.events import Events, TracedRanges


def lengthened(result, launches):
    """The result as if its program had gone on in the same way, up to that many launches."""
    rows = result.events.activity
    laps = numpy.arange(launches) // len(rows)
    longer = numpy.resize(rows, launches)
    longer["start_ns"] += laps * (rows["idle_ns"].sum() + rows["busy_ns"].sum())
    longer["correlation"] += (laps * (numpy.ptp(rows["correlation"]) + 1)).astype(numpy.uint32)
    return replace(result, ranges=TracedRanges((), Events.concatenate([replace(result.events, activity=longer)])))


def anonymous(result):
    """Without the host's name, or the paths in a traced process's command."""
    result = replace(result, environment={**result.environment, "host": "recorded"})

    def plain(process):
        return process and replace(process, host="recorded", command=process.executable)

    if not (events := result.events):
        return replace(result, ranges=tuple(replace(each, process=plain(each.process)) for each in result))

    origins = tuple(replace(each, process=plain(each.process)) for each in events.origins)
    labels = tuple(each._replace(process=plain(each.process)) for each in events.labels)
    return replace(result, ranges=TracedRanges((), replace(events, origins=origins, labels=labels)))
