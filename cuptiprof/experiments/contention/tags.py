"""Puts a tag on either side of a pair, and says why where it cannot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial

from cuptiprof.analysis.contention import ENEMY, VICTIM
from cuptiprof.binaries.rewrite import tag_loads
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.cupti.status import MULTIPLE_SUBSCRIBERS, CuptiError
from cuptiprof.engine.restore.program_restorer import Undo
from cuptiprof.engine.restore.restorer import Restorer
from cuptiprof.engine.session import Session
from cuptiprof.engine.windows import KnownMemory, LaunchWindows, unknown_data, why_no_window, window_over, windows_over
from cuptiprof.errors import WorkloadError
from cuptiprof.experiments.contention.scenarios import Tag
from cuptiprof.experiments.launcher import Launcher
from cuptiprof.gpu.memory import AddressRange
from cuptiprof.gpu.stream import Stream
from cuptiprof.workloads.spec import PythonSpec

Rewrite = Callable[[str], str]
REWRITES: dict[str, Rewrite] = {"rewrite": tag_loads, "evict-first": partial(tag_loads, policy="evict_first")}


class Tags:
    """Ask for a tag's `obstacle` before using it. What it sets up lasts as long as `scope`."""

    def __init__(
        self, session: Session, launcher: Launcher, scope: ExitStack, setup: Callable[[], object] | None
    ) -> None:
        self._setup = setup or (lambda: None)
        self._session, self._launcher, self._scope = session, launcher, scope
        self._most = session.device.max_window_bytes
        self._sides = launcher.workloads
        self.listed = {side: launcher.builder.data_of(each.runnable.spec) for side, each in self._sides.items()}
        self._victims: dict[Tag, Callable[[Stream], None]] = {}
        self._subscriber: Subscriber | None = None
        self._on_launch: Callable[[LaunchCall], object] | None = None

    def restorer(self) -> Restorer:
        restorer = self._launcher.restorer(Undo.ALL)
        restorer.subscriber = self._subscriber
        return restorer

    def obstacle(self, tag: Tag) -> str | None:
        if tag.how != "window":
            return self._rewriting_obstacle(tag)
        if self._sides[tag.side].stream.window_bytes():
            return f"the {tag.side} sets an access-policy window of its own"
        if tag.side == ENEMY:
            return None if self._enemy_window else why_no_window(ENEMY, self.listed[ENEMY], self._most)
        return None if self.victim_data else unknown_data(VICTIM)

    def _rewriting_obstacle(self, tag: Tag) -> str | None:
        runnable = self._sides[tag.side].runnable
        if not runnable.has_ptx:
            return f"the {tag.side} is not PTX, so its loads cannot be rewritten"
        try:
            self._launcher.builder.rewritten(runnable, REWRITES[tag.how])
        except WorkloadError as error:
            return f"its rewritten PTX did not compile ({str(error).splitlines()[-1]})"
        return None

    def parts(self, tag: Tag) -> list[Tag]:
        """One window seldom reaches all of a victim's data, so each part of it is tagged in runs of its own."""
        if tag != Tag(VICTIM, "window"):
            return [tag]
        count = max(len(windows_over(data, self._most)) for data in self._data_by_launch)
        parts = [tag._replace(part=part) for part in range(count)]
        victim = self._sides[VICTIM]
        if isinstance(victim.runnable.spec, PythonSpec) and victim.runnable.spec.graph:
            for each in parts:  # a graph is captured in its first call, which must not be held
                with self._undone():
                    self.victim_launch(each)(victim.stream)
        return parts

    # The enemy

    @cached_property
    def _enemy_window(self) -> AddressRange | None:
        return window_over(self.listed[ENEMY], self._most, avoiding=self.listed[VICTIM])

    @contextmanager
    def on_enemy(self, tag: Tag | None) -> Iterator[None]:
        """Goes around its launches. Its rewriting is the `Enemy`'s own business."""
        with self._windowed(self._sides[ENEMY].stream, self._enemy_window if tag and tag.how == "window" else None):
            yield

    @contextmanager
    def _windowed(self, stream: Stream, window: AddressRange | None) -> Iterator[None]:
        if not window or stream.window_bytes():  # never in place of the user's
            yield
            return
        stream.set_window(window.start, window.size)
        yield
        stream.set_window(0, 0)

    # The victim

    @property
    def victim_data(self) -> list[AddressRange]:
        return [piece for data in self._data_by_launch for piece in data]

    @cached_property
    def _data_by_launch(self) -> list[list[AddressRange]]:
        """What is listed stands for every launch. Else the victim runs once, and its launches' arguments tell."""
        victim = self._sides[VICTIM]
        if self.listed[VICTIM] or not isinstance(spec := victim.runnable.spec, PythonSpec):
            return [self.listed[VICTIM]]
        try:
            subscriber = Subscriber(launch=self._hear_launch, launched=lambda _: self._windows.after())
        except CuptiError as error:
            if error.status != MULTIPLE_SUBSCRIBERS:  # torch.profiler keeps the callbacks once it has run
                raise
            return []
        self._subscriber = self._session.gpu.own(subscriber, self._scope)
        self._windows = LaunchWindows(KnownMemory())
        found: list[list[AddressRange]] = []
        with self._undone(), self._hearing(lambda launch: found.append(self._windows.data_of(launch))):
            spec.function(victim.stream)
        return found

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Goes around a run that is outside the measuring loop."""
        restorer = self.restorer()
        with restorer.guarding():
            restorer.begin()
            self._setup()
            self._session.gpu.wait()
            yield
            self._session.gpu.wait()
            restorer.finish()

    def victim_launch(self, tag: Tag | None) -> Callable[[Stream], None]:
        victim, builder = self._sides[VICTIM], self._launcher.builder
        if not tag:
            return victim.runnable.launch
        if tag not in self._victims:
            spec = victim.runnable.spec
            if tag.how != "window":
                self._victims[tag] = builder.rewritten(victim.runnable, REWRITES[tag.how])
            elif isinstance(spec, PythonSpec):  # a graph's kernels keep the windows that they were captured with
                windowed = replace(spec, function=partial(self._under_windows, spec.function, tag.part))
                self._victims[tag] = builder.build(windowed, victim.stream).launch
            else:
                self._victims[tag] = partial(self._under_windows, victim.runnable.launch, tag.part)
        return self._victims[tag]

    def _under_windows(self, launch: Callable[[Stream], object], part: int, stream: Stream) -> None:
        if listed := self.listed[VICTIM]:
            tagging = self._windowed(stream, windows_over(listed, self._most)[part])
        else:
            tagging = self._hearing(partial(self._give_window, part))
        with tagging:
            launch(stream)

    def _give_window(self, part: int, launch: LaunchCall) -> None:
        self._windows.before(launch, windows_over(self._windows.data_of(launch), self._most), part)

    @contextmanager
    def _hearing(self, on_launch: Callable[[LaunchCall], object]) -> Iterator[None]:
        self._on_launch = on_launch
        try:
            yield
        finally:
            self._on_launch = None

    def _hear_launch(self, launch: LaunchCall) -> None:
        if self._on_launch and launch.symbol:
            self._on_launch(launch)
