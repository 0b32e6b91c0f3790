"""Traces of any length, from a recorded one."""

from dataclasses import replace
from pathlib import Path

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
    """Without the host's name, or the paths in a traced process's command and in owners."""
    result = replace(result, environment={**result.environment, "host": "recorded"})

    def plain(process):
        return process and replace(process, host="recorded", command=process.executable)

    def short(owner):
        places = {name: getattr(owner, name, None) for name in ("place", "library")}
        named = {name: replace(each, file=Path(each.file).name) for name, each in places.items() if each}
        return owner and replace(owner, **named)

    if not (events := result.events):
        ranges = (replace(each, process=plain(each.process), owner=short(each.owner)) for each in result)
        return replace(result, ranges=tuple(ranges))

    origins = tuple(replace(each, process=plain(each.process)) for each in events.origins)
    labels = tuple(each._replace(process=plain(each.process)) for each in events.labels)
    events = replace(events, origins=origins, labels=labels, owners=tuple(map(short, events.owners)))
    return replace(result, ranges=TracedRanges((), events))
