"""Which of a command's launches are measured, and what they are called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cuptiprof.cupti.callbacks import LaunchCall, Subscriber
from cuptiprof.engine.job import Job
from cuptiprof.engine.progress import Progress
from cuptiprof.engine.restore.guard import MemoryGuard
from cuptiprof.gpu.device import current_context, current_ordinal
from cuptiprof.gpu.graph_nodes import Node
from cuptiprof.modes.attach.guest.marks import Marks
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.modes.attach.guest.station import Station
from cuptiprof.modes.launches import Launches
from cuptiprof.recording import single_launch
from cuptiprof.run.mode import ProgramMode


class CommandLaunches(Launches):
    """Applies `run`'s filters."""

    WITHOUT_REPLAY = "--replay application, --step, --set one-pass and --nvtx each measure without replaying a launch."
    FASTER = (
        "Each launch is being replayed. --step NAME, --replay application and --set one-pass replay none, and are "
        "far faster; --set time gives times alone."
    )

    def __init__(
        self,
        job: Job[ProgramMode],
        station: Station,
        picker: Picker,
        marks: Marks,
        watch: MemoryGuard,
        subscriber: Subscriber,
    ) -> None:
        super().__init__(job, station, watch, subscriber)
        self._mode, self._choice = job.mode, job.mode.choice
        self._station, self._picker, self._marks = station, picker, marks
        self.steps = station.steps
        if not job.mode.rerun and not job.mode.step:  # else the runs or the steps are what is counted
            self.progress = Progress("launches", self._choice.count if self._choice.count_by == "all" else None)

    def _may_pick(self) -> bool:
        return self._picker.started and self._in_chosen_ranges() and bool(current_context())

    def _matches(self, symbol: str | None) -> bool | None:
        return self._choice.matches(symbol)

    def _opens(self, nodes: Sequence[Node]) -> bool:
        return not self._mode.whole_graphs and super()._opens(nodes)

    def _pick(self, launch: LaunchCall) -> str | None:
        if not self._picker.offered(single_launch.name_of(launch)) or not self._may_pick():
            return None
        if self._job.device not in (None, device := current_ordinal()) or self._matches(launch.symbol) is False:
            return None
        if single_launch.is_collective(launch.symbol):
            self.passed_over.add(launch, single_launch.COLLECTIVE)
            return None
        return self._picker.pick_launch(launch.symbol, launch.shape, launch.shared_bytes, device)

    def _in_chosen_ranges(self) -> bool:
        return not self._choice.nvtx or self._choice.nvtx.takes_launch(self._marks.around())

    def _around(self) -> Sequence[str]:
        return self._marks.names() if self._mode.nvtx else ()

    def _evidence(self) -> dict[str, Any]:
        marks = {"nvtx": self._marks.as_evidence()} if self._mode.records_nvtx else {}
        return {**self._station.number(), **marks}
