"""Gives traced launches their counters, from the windows in which their GPU was sampled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy

from cuptiprof.analysis.cover import Cover, beside_others, one_after_another
from cuptiprof.analysis.program.alignment import Samples, best_shift, has_other_work
from cuptiprof.analysis.program.kinds import by_neighbours, numbered
from cuptiprof.analysis.program.shares import Work, share_out
from cuptiprof.events.log import Trace, Window
from cuptiprof.result import Process
from cuptiprof.result.events import Events, Table
from cuptiprof.result.tables import (
    AMOUNTS,
    BETWEEN_PERIODS,
    COPY,
    FILL,
    GPU,
    SAMPLES,
    UNTRACED,
    Label,
    Numbers,
    Rows,
    ends,
    has_label,
    is_thinned_out,
    set_matrix,
    with_label,
)

_MOST_SAMPLES = 100_000  # of one GPU that are shared out, which takes a second
_MOST_KEPT = 30_000  # of them in the result, for a trace's tracks
_MARGIN_NS = 10_000_000  # before a whole run's first launch and after its last, in which other work is looked for
_ACTIVE = AMOUNTS.index("active_ns")


class Traced(NamedTuple):
    """A trace with all its launches, before any filter. An origin's number is that of its GPU in the process."""

    trace: Trace
    events: Events


class _Share(NamedTuple):
    """What one process ran on one GPU."""

    number: int  # of its trace
    device: int
    places: Numbers  # of its launches
    transfers: Rows
    thinned_out: Rows
    between_periods: Rows


def with_counts(traced: Sequence[Traced], windows: Sequence[Window]) -> tuple[list[Events], float]:
    """Returns each trace's events with their counters, and the most that any GPU lost of its windows to other work."""
    found, most_lost = [each.events for each in traced], 0.0
    for gpu in dict.fromkeys(window.gpu for window in windows):
        if not (shares := list(_shares_of(gpu, traced))):
            continue
        work, own_windows = _work(shares, found), [each for each in windows if each.gpu == gpu]
        has_periods = any(origin.settings.periods for events in found for origin in events.origins)
        clean, lost = _clean_windows(own_windows, work, shares, 0 if has_periods else _MARGIN_NS)
        most_lost = max(most_lost, lost)
        _note_overlaps(found, shares, work)
        if clean:
            _add_counts(found, shares, *share_out(work, _joined(_spread(clean, _MOST_SAMPLES))))
            number, device = shares[0].number, shares[0].device
            found[number] = _with_samples(found[number], device, _spread(clean, _MOST_KEPT))
    return found, most_lost


def _shares_of(gpu: str, traced: Sequence[Traced]) -> Iterator[_Share]:
    for number, (trace, events) in enumerate(traced):
        if gpu in trace.start.gpus:
            device = trace.start.gpus.index(gpu)
            if len(places := numpy.flatnonzero(events.activity["origin"] == device)):
                transfers = _transfers(events, events.origins[device].process)
                thinned_out = with_label(events.spans, events.labels, is_thinned_out)
                paused = with_label(events.spans, events.labels, lambda each: each[:2] == (UNTRACED, BETWEEN_PERIODS))
                yield _Share(number, device, places, transfers, thinned_out, paused)


def _transfers(events: Events, process: Process | None) -> Rows:
    return with_label(events.spans, events.labels, lambda each: each.kind in (COPY, FILL) and each.process == process)


def _work(shares: Sequence[_Share], found: Sequence[Events]) -> Work:
    """Returns all the launches, in the order of the shares, and then the copies and fills."""
    launches = [found[each.number].activity[each.places] for each in shares]
    transfers = [each.transfers for each in shares]
    tables = [*launches, *transfers]
    owners = numpy.repeat(numpy.arange(len(tables)), [len(rows) for rows in tables])
    kinds = [*map(by_neighbours, launches), *(rows["label"] for rows in transfers)]
    lanes = [*(rows["stream"] for rows in launches), *(rows["lane"] for rows in transfers)]
    is_host_copy = [numpy.zeros(len(rows), bool) for rows in launches]
    for each in shares:
        is_host_copy.append(has_label(each.transfers, found[each.number].labels, lambda label: "host" in label.name))
    return Work(
        starts=numpy.concatenate([rows["start_ns"] for rows in tables]),
        ends=numpy.concatenate([ends(rows) for rows in tables]),
        kinds=numbered(owners, numpy.concatenate(kinds)),
        lanes=numbered(owners, numpy.concatenate(lanes)),
        is_host_copy=numpy.concatenate(is_host_copy),
    )


def _cover(spans: Iterable[Rows]) -> Cover:
    rows = numpy.concatenate(list(spans))
    return Cover(rows["start_ns"], ends(rows))


def _clean_windows(
    windows: Sequence[Window], work: Work, shares: Sequence[_Share], margin_ns: int
) -> tuple[list[Samples], float]:
    """Returns the windows that show only this work, on its clock, and the share of them that shows more.

    If most show more, none is kept: a time slice that another process takes in the midst of a kernel can go unseen.
    """
    busy, ordered = Cover(work.starts, work.ends), numpy.sort(work.starts)
    first, last = ordered[0] - margin_ns, work.ends.max() + margin_ns
    missing, paused = _cover(each.thinned_out for each in shares), _cover(each.between_periods for each in shares)
    clean, mixed = [], 0
    for window in windows:
        starts, stops = numpy.frombuffer(window.times, numpy.int64).reshape(-1, 2).T
        is_traced = (stops > first) & (starts < last) & (stops > starts) & (missing.within(starts, stops) == 0)
        is_traced &= paused.within(starts, stops) < stops - starts  # a period's first and last launch need its edges
        logged = numpy.frombuffer(window.amounts, numpy.float32).reshape(len(starts), -1)
        lacking = numpy.isnan(logged).sum(axis=1)
        is_traced &= lacking == lacking.min()  # or one sample without a counter would take it from all launches
        if not is_traced.any():
            continue
        taken = logged[is_traced].astype(float)
        columns, nothing = dict(zip(window.columns, taken.T, strict=True)), numpy.full(len(taken), numpy.nan)
        amounts = numpy.stack([columns.get(name, nothing) for name in AMOUNTS], axis=1)
        samples = Samples(starts[is_traced], stops[is_traced], amounts)
        shift = best_shift(samples, amounts[:, _ACTIVE], busy)
        samples = Samples(samples.starts + shift, samples.ends + shift, amounts)
        launches = int(numpy.diff(numpy.searchsorted(ordered, [samples.starts[0], samples.ends[-1]]))[0])
        if has_other_work(samples, amounts[:, _ACTIVE], busy, columns["dispatches"].sum(), launches):
            mixed += 1
        else:
            clean.append(samples)
    return ([], 1.0) if mixed > len(clean) else (clean, mixed / max(mixed + len(clean), 1))


def _spread(windows: Sequence[Samples], most: int) -> Sequence[Samples]:
    """Returns every so many windows, for there to be about that many samples at most."""
    return windows[:: -(-sum(len(each.starts) for each in windows) // most)]


def _joined(windows: Sequence[Samples]) -> Samples:
    return Samples(*map(numpy.concatenate, zip(*windows, strict=True)))


def _firsts(shares: Sequence[_Share]) -> list[int]:
    """Returns where each one's launches begin in the work, and where the last one's end."""
    return list(accumulate((len(each.places) for each in shares), initial=0))


def _note_overlaps(found: Sequence[Events], shares: Sequence[_Share], work: Work) -> None:
    firsts = _firsts(shares)
    starts, stops, streams = (each[: firsts[-1]] for each in (work.starts, work.ends, work.lanes))
    beside_ns = beside_others(one_after_another(starts, stops, streams), stops)
    for share, (first, end) in zip(shares, pairwise(firsts), strict=True):
        found[share.number].activity["beside_ns"][share.places] = beside_ns[first:end]


def _add_counts(found: list[Events], shares: Sequence[_Share], sampled: Numbers, counts: Rows) -> None:
    for share, (first, end) in zip(shares, pairwise(_firsts(shares)), strict=True):
        events, is_own = found[share.number], (sampled >= first) & (sampled < end)
        launches = share.places[sampled[is_own] - first]
        events.activity["counts"][launches] = len(events.counts) + 1 + numpy.arange(len(launches))
        found[share.number] = replace(events, counts=numpy.concatenate([events.counts, counts[is_own]]))


def _with_samples(events: Events, device: int, windows: Sequence[Samples]) -> Events:
    labels, samples = Table[Label](), _joined(windows)
    rows = numpy.zeros(len(samples.starts), SAMPLES)
    rows["label"] = labels.numbers([*events.labels, Label(GPU, "counters", events.origins[device].process)])[-1]
    rows["start_ns"], rows["duration_ns"] = samples.starts, samples.ends - samples.starts
    set_matrix(rows, AMOUNTS, samples.amounts)
    return replace(events, labels=tuple(labels), samples=numpy.concatenate([events.samples, rows]))
