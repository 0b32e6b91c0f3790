"""What the whole GPU did in some spans of time, from the samples that a result has kept."""

from __future__ import annotations

import numpy

from cuptiprof.analysis.cover import Cover
from cuptiprof.analysis.program.company import Company
from cuptiprof.result.events import Events
from cuptiprof.result.tables import AMOUNTS, Numbers, Reals, as_matrix, ends, with_label

WHOLLY_SAMPLED = 0.99  # of a span, for it to count as sampled
_LOADS = {"l2": ("l2_ns",), "l1": ("l1_ns",), "compute": ("tensor_ns", "fma_ns", "fp64_ns"), "issue": ("issue_ns",)}
_READS, _WRITES = AMOUNTS.index("dram_read_bytes"), AMOUNTS.index("dram_write_bytes")


class Meanwhile:
    """A sample's amounts are taken to be spread evenly over the time in which it had any work."""

    def __init__(self, company: Company, events: Events) -> None:
        rows = with_label(events.samples, events.labels, lambda label: label.process == company.lane.process)
        rows = numpy.concatenate([numpy.zeros(1, rows.dtype), numpy.sort(rows, order="start_ns")])  # before all times
        self._starts, self._ends, self._amounts = rows["start_ns"], ends(rows), as_matrix(rows, AMOUNTS)
        self._earlier = numpy.cumsum(self._amounts, axis=0) - self._amounts
        self._sampled, self._busy = Cover(self._starts, self._ends), Cover(company.starts, company.ends)

    def _until(self, times: Numbers) -> tuple[Reals, Reals]:
        """Returns the amounts up to each time, and how far they may be off."""
        at = numpy.searchsorted(self._starts, times, "right") - 1
        starts, stops = self._starts[at], self._ends[at]
        busy_so_far = self._busy.within(starts, times.clip(starts, stops))
        part = (busy_so_far / self._busy.within(starts, stops).clip(1))[:, None]
        return self._earlier[at] + part * self._amounts[at], part * (1 - part) * self._amounts[at]

    def reads(self, starts: Numbers, stops: Numbers) -> tuple[Reals, Reals]:
        """Returns the bytes that DRAM read in each span, or NaN unless all of it was sampled, and their error."""
        (before, first_error), (after, last_error) = self._until(starts), self._until(stops)
        is_whole = self._sampled.within(starts, stops) >= WHOLLY_SAMPLED * (stops - starts).clip(1)
        errors = numpy.hypot(first_error[:, _READS], last_error[:, _READS])
        return numpy.where(is_whole, (after - before)[:, _READS], numpy.nan), errors

    def loads(self, starts: Numbers, stops: Numbers, dram_peak: float | None) -> dict[str, float]:
        """Returns each known part's load, in percent of its peak, over the spans as far as they were sampled."""
        if not (time_ns := int(self._sampled.within(starts, stops).sum())):
            return {}
        amounts = (self._until(stops)[0] - self._until(starts)[0]).sum(axis=0)
        times = {part: numpy.fmax.reduce(amounts[[*map(AMOUNTS.index, names)]]) for part, names in _LOADS.items()}
        if dram_peak:
            times = {"dram": 1e9 * (amounts[_READS] + amounts[_WRITES]) / dram_peak, **times}
        return {part: float(100 * busy_ns / time_ns) for part, busy_ns in times.items() if not numpy.isnan(busy_ns)}
