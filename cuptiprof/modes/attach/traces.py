"""`run --set time`: a guest logs CUPTI's buffers as they are, and their ranges are made outside the program."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from cuptiprof.cupti.records import Activity, Records
from cuptiprof.engine.job import Job
from cuptiprof.engine.pace import Stretch, paced, ranges_around, timed_range
from cuptiprof.events.shared_counts import SharedCounts
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.names.demangle import plain_name
from cuptiprof.result import Process, RangeSettings, Result
from cuptiprof.run.mode import ProgramMode


def as_line(records: Records, stretches: Sequence[Stretch]) -> list[Any]:
    """JSON data. `stretches` are those that have begun since the last line."""
    return [base64.b64encode(records.data).decode(), [*records.sizes.items()], [*records.names.items()], stretches]


def timed_result(
    lines: Iterable[Sequence[Any]], told: Result, process: Process, job: Job[ProgramMode], picker: Picker
) -> Result:
    """`told` has the process's environment and settings."""
    records: list[Activity] = []
    stretches = [Stretch(0, None)]
    for data, sizes, names, begun in lines:
        records += Records(base64.b64decode(data), dict(sizes), dict(names)).activities()
        stretches += (Stretch(*each) for each in begun)
    stretches.sort(key=lambda each: each.order)
    settings, choice = RangeSettings.of(told.settings), job.mode.choice
    processes = {device: replace(process, device=device) for device in {each.device for each in records}}
    ranges = []
    for kernel in paced(records):
        record = kernel.record
        if (around := ranges_around(stretches, record)) is None or not picker.offered(plain_name(record.name)):
            continue
        is_chosen = job.device in (None, record.device) and choice.matches(record.name) is not False
        if is_chosen and (not choice.goes_by_number or picker.pick_launch(record.name, record.shape, 0, record.device)):
            ranges.append(replace(timed_range([kernel], around), settings=settings, process=processes[record.device]))
    return replace(told, ranges=tuple(ranges), omissions=())


def new_picker(job: Job[ProgramMode]) -> Picker:
    """For all of a command's processes. Their stretches already say when the profiler was started."""
    return Picker(replace(job.mode.choice, from_start=None), SharedCounts(), None)
