"""Which of a process's kernels and copies ran beside which, and which kernels had to wait for SMs."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy

from cuptiprof.analysis.cover import beside_others, one_after_another
from cuptiprof.analysis.program.lanes import Lane, is_wait
from cuptiprof.names.demangle import plain_name
from cuptiprof.result.events import Events, Table
from cuptiprof.result.tables import COPY, FILL, MOST_BESIDE, Flags, Numbers, ends, has_label

ANOTHER_PROCESS = "another process"
_BRIEF_NS = 10_000  # a wait or a copy that is shorter is of no account


class Meetings(NamedTuple):
    """Each piece of work with each neighbour's name, and the time that it spent beside or behind those."""

    work: Numbers
    name: Numbers
    time: Numbers


class Company:
    """The work of one lane: its launches, by their start, and then its copies and fills."""

    def __init__(self, lane: Lane, events: Events) -> None:
        self.lane, self._events = lane, events
        self.transfers = transfers = lane.spans_of(lambda label: label.kind in (COPY, FILL))
        launches = lane.launches
        self.is_launch: Flags = numpy.arange(len(launches) + len(transfers)) < len(launches)
        self.ends = numpy.concatenate([ends(launches), ends(transfers)])
        self.streams = numpy.concatenate([launches["stream"], transfers["lane"]]).astype(numpy.int64)
        starts = numpy.concatenate([launches["start_ns"], transfers["start_ns"]])
        self.starts = one_after_another(starts, self.ends, self.streams)
        self.durations = self.ends - self.starts
        self._order = numpy.argsort(self.starts, kind="stable")
        self._earlier, self._later = self._overlapping_pairs()
        self.names = Table[str]()

    def _overlapping_pairs(self) -> tuple[Numbers, Numbers]:
        """Returns, for each pair, the one that started first and the other."""
        order, places = self._order, numpy.arange(len(self._order))
        counts = (numpy.searchsorted(self.starts[order], self.ends[order]) - places - 1).clip(0)
        first = numpy.repeat(places, counts)
        second = first + 1 + numpy.arange(len(first)) - numpy.repeat(numpy.cumsum(counts) - counts, counts)
        return order[first], order[second]

    @property
    def has_overlaps(self) -> bool:
        return bool(len(self._earlier) or self.lane.launches["beside_ns"].any())

    @cached_property
    def name_numbers(self) -> Numbers:
        """Each one's place in `names`."""
        of_kernels = self.names.numbers(plain_name(each.symbol) for each in self._events.kernels)
        labels = self._events.labels
        of_labels = self.names.numbers(f"{COPY}: {each.name}" if each.kind == COPY else each.name for each in labels)
        return numpy.concatenate([of_kernels[self.lane.launches["kernel"]], of_labels[self.transfers["label"]]])

    @cached_property
    def _holders(self) -> tuple[Numbers, Numbers]:
        """The work that held the SMs for each, and how long each is known to have waited for it.

        One that starts while another still runs does not depend on that. It may on anything that has ended by then.
        """
        uses_sms = ~has_label(self.transfers, self._events.labels, lambda label: "host" in label.name)
        may_wait = numpy.concatenate([self.is_launch[self.is_launch], uses_sms])[self._earlier]
        may_wait &= self.is_launch[self._later]
        waiting, firsts = numpy.unique(self._later[may_wait], return_index=True)
        holders, waits = numpy.zeros((2, len(self.starts)), numpy.int64)
        holders[waiting] = self._earlier[may_wait][firsts]
        starts, stops = self.starts[waiting], numpy.concatenate([[0], numpy.sort(self.ends)])
        last_end = stops[numpy.searchsorted(stops, starts, "right") - 1]
        ready = numpy.maximum.reduce([self._launched_by()[waiting], self.starts[holders[waiting]], last_end])
        waits[waiting] = numpy.where(starts - ready >= _BRIEF_NS, starts - ready, 0)
        return holders, waits

    def _launched_by(self) -> Numbers:
        """Returns a time by which each launch had been made: a later one had started, or the host was awaiting it.

        While one thread waits, another may launch. Correlation ids tell which call came first.
        """
        launches = self.lane.launches
        order = numpy.argsort(launches["correlation"], kind="stable")
        earliest = numpy.minimum.accumulate(launches["start_ns"][order][::-1])[::-1]
        known: Numbers = earliest[numpy.searchsorted(launches["correlation"][order], launches["correlation"])]
        if len(waits := numpy.sort(self.lane.spans_of(is_wait), order="start_ns")):
            latest = waits[(numpy.searchsorted(waits["start_ns"], launches["start_ns"]) - 1).clip(0)]
            came_later = (latest["correlation"] > 0) & (latest["correlation"] < launches["correlation"])
            is_awaited = (ends(latest) >= ends(launches)) & ~came_later
            known = numpy.where(is_awaited, numpy.minimum(known, latest["start_ns"]), known)
        return known

    @property
    def waits(self) -> Numbers:
        return self._holders[1]

    @cached_property
    def of_other_processes(self) -> Numbers:
        """How long each spent beside their kernels, and none of its own process's."""
        launches = self.lane.launches
        starts = one_after_another(launches["start_ns"], ends(launches), launches["stream"].astype(numpy.int64))
        beside = (launches["beside_ns"] - beside_others(starts, ends(launches))).clip(0)
        return numpy.concatenate([beside, numpy.zeros(len(self.transfers), numpy.int64)])

    @cached_property
    def is_brief_transfer(self) -> Flags:
        return ~self.is_launch & (self.durations < _BRIEF_NS)

    @cached_property
    def is_alone(self) -> Flags:
        disturbed = beside_others(self.starts, self.ends) + self.waits + self.of_other_processes
        return numpy.asarray((disturbed <= MOST_BESIDE * self.durations) | self.is_brief_transfer, bool)

    def meetings(self) -> Meetings:
        """Returns them by work, with each one's main neighbour first."""
        earlier, later, names, (holders, waits) = self._earlier, self._later, self.name_numbers, self._holders
        shared = numpy.minimum(self.ends[earlier], self.ends[later]) - self.starts[later]
        waiting, sharing = numpy.flatnonzero(waits), numpy.flatnonzero(self.of_other_processes)
        work = numpy.concatenate([earlier, later, waiting, sharing])
        other = self.names.numbers([ANOTHER_PROCESS]).repeat(len(sharing))
        name = numpy.concatenate([names[later], names[earlier], names[holders[waiting]], other])
        name_count = name.max(initial=0) + 1
        pairs, numbers = numpy.unique(work * name_count + name, return_inverse=True)
        times = numpy.concatenate([shared, shared, waits[waiting], self.of_other_processes[sharing]])
        time = numpy.bincount(numbers, times).astype(numpy.int64)
        work, name = numpy.divmod(pairs, name_count)
        order = numpy.lexsort((-time, work))
        return Meetings(work[order], name[order], time[order])

    @cached_property
    def episodes(self) -> Numbers:
        """Numbers the stretches of work in which each piece overlaps an earlier one."""
        reached = numpy.maximum.accumulate(self.ends[self._order])
        numbers = numpy.zeros(len(self._order), numpy.int64)
        numbers[self._order[1:]] = numpy.cumsum(self.starts[self._order[1:]] >= reached[:-1])
        return numbers
