"""By kernel: each launch that the filters pick gets a range, as it runs or from replays before it."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from cuptiprof.binaries.signature import demangle
from cuptiprof.binaries.spellings import SPELLINGS
from cuptiprof.cupti.callbacks import Intercepted
from cuptiprof.engine.job import Job
from cuptiprof.engine.nesting import OpenRange
from cuptiprof.engine.watch import Hazard, Watch
from cuptiprof.gpu.device import current_context, current_ordinal, in_partition
from cuptiprof.modes import single_launch
from cuptiprof.modes.attach.guest.marks import Marks
from cuptiprof.modes.attach.guest.picker import Picker
from cuptiprof.modes.attach.guest.station import NO_TURN, Station
from cuptiprof.modes.attach.mode import WITHOUT_REPLAY, ProgramMode
from cuptiprof.modes.single_launch import PassedOver
from cuptiprof.result import GRAPH

_PARTITION = Hazard("they ran in a green context, which CUPTI does not count by itself. Use --nvtx around them")
_IN_GRAPH = Hazard("-k cannot see the kernels inside a graph. Use -k 'graph launch' to measure graphs whole")


class Launches:
    """Between `before` and `after`, a launch that runs once has the GPU to itself."""

    def __init__(self, job: Job[ProgramMode], station: Station, picker: Picker, marks: Marks, watch: Watch) -> None:
        self._job, self._choice = job, job.mode.choice
        self._station, self._picker, self._marks, self._watch = station, picker, marks, watch
        self._passed_over = PassedOver(station.results, WITHOUT_REPLAY)
        self._under_way: OpenRange | None = None
        self._alone = ExitStack()

    def before(self, launch: Intercepted) -> bool:
        """Returns whether the launch itself is being counted, so that `after` must follow."""
        if single_launch.only_goes_into_graph(launch) or not (key := self._pick(launch)):
            return False
        if launch.during_capture:
            self._passed_over.add(launch, single_launch.CAPTURE)
        elif launch.context != current_context() or in_partition():
            self._passed_over.add(launch, _PARTITION)
        elif not self._station.take():
            self._passed_over.add(launch, Hazard(NO_TURN))
        else:
            with ExitStack() as alone:
                self._measure(launch, key, quiet=alone.enter_context(self._watch.alone()))
                if self._under_way:
                    self._alone = alone.pop_all()
        return self._under_way is not None

    def after(self, *, succeeded: bool) -> None:
        with self._alone:
            launch, self._under_way = self._under_way, None
            if launch:
                self._station.leave(launch, keep=succeeded)

    def let_go(self) -> None:
        """After a failure, other threads must not be kept waiting."""
        self._under_way = None
        self._alone.close()

    def _pick(self, launch: Intercepted) -> str | None:
        name = single_launch.name_of(launch)
        if not self._picker.offered(name) or not self._in_chosen_ranges() or not current_context():
            return None
        if self._job.device not in (None, device := current_ordinal()):
            return None
        if self._choice.kernel and not self._choice.kernel.found_in(self._as_searched(launch)):
            if not launch.symbol:
                self._passed_over.add(launch, _IN_GRAPH)
            return None
        if single_launch.is_collective(launch):
            self._passed_over.add(launch, single_launch.COLLECTIVE)
            return None
        shape = f"<<<{launch.shape[:3]}, {launch.shape[3:]}>>>" if launch.shape else ""
        what = f"{demangle(launch.symbol or name)}{shape} on GPU {device}"
        return self._picker.pick(what, gpu=str(device), shape=f"{shape}{launch.shared_bytes}")

    def _in_chosen_ranges(self) -> bool:
        return not self._choice.nvtx or self._choice.nvtx.takes_launch(self._marks.around())

    def _as_searched(self, launch: Intercepted) -> str:
        spell = SPELLINGS.get(self._choice.name_base or "", demangle)
        return spell(launch.symbol) if launch.symbol else GRAPH

    def _measure(self, launch: Intercepted, key: str, *, quiet: bool) -> None:
        station, collector = self._station, self._station.collector
        device = collector.session.device
        hazard = None if quiet else single_launch.STUCK_THREAD
        if station.replays_launches:
            hazard = hazard or single_launch.hazard_of_replay(launch, self._watch, device)
        if hazard:
            self._passed_over.add(launch, hazard)
            return
        grid = single_launch.describe(launch, device)
        path = (*self._enclosing_names(), grid.name)
        evidence = {**station.number(), **({"nvtx": self._marks.as_evidence()} if self._job.mode.hears_nvtx else {})}
        if not station.replays_launches:
            self._under_way = OpenRange(path, grid, evidence, key)
            station.enter(self._under_way)
            station.resume()
            return

        def replay() -> None:
            measured = single_launch.replay(launch, grid, collector, station.cache, self._job, self._watch)
            station.add(replace(each, path=path, evidence=each.evidence | evidence) for each in measured)

        station.measuring(replay)

    def _enclosing_names(self) -> list[str]:
        marks = (*self._marks.started, *self._marks.stack) if self._job.mode.nvtx else ()
        return [str(mark.label) for mark in marks if not mark.is_a_librarys]
