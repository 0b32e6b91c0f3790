"""A `do_bench` for `triton.autotune`, which ranks configurations by time or by any metric."""

from __future__ import annotations

import logging
import math
import numbers
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import cuptiprof
from cuptiprof import AlreadyOpenError, InputError
from cuptiprof.adapters.tuning import SharedProfiler, busy_ms

TIME = "time"
_RANGE = "configuration"
_log = logging.getLogger("cuptiprof")


class Bench:
    """Give it to `triton.autotune` as `do_bench=`. Further keywords are those of `Profiler`.

    `by` is "time", a metric, or a function that scores a `Range`. With `highest`, scores are negated, since Triton
    takes the lowest. With `whole_call`, the work of Triton's hooks is measured along with the launch.

    The counters are held from the first configuration until Triton launches the winner, or in a `with` block until
    its end. `ranges` has what was measured, in order.
    """

    def __init__(
        self,
        by: str | Callable[[cuptiprof.Range], float | None] = TIME,
        *,
        highest: bool = False,
        whole_call: bool = False,
        **options: Any,
    ) -> None:
        if not callable(by) and not (isinstance(by, str) and by):
            raise InputError(f"by is {by!r}. Give 'time', a metric such as 'dram.read_bytes', or a function.")
        for name, flag in (("highest", highest), ("whole_call", whole_call)):
            if flag not in (True, False):
                raise InputError(f"{name} is {flag!r}. Choose from True, False.")
        self._by, self._sign, self._whole_call = by, -1 if highest else 1, whole_call
        self._shared = SharedProfiler(**_collecting(by, options))
        self._turn = threading.RLock()
        self._waits_in: threading.Thread | None = None  # the thread that is to launch the winner
        self._has_stood_in = False
        self.ranges: list[cuptiprof.Range] = []

    def __enter__(self) -> Bench:
        self._shared.keep()
        return self

    def __exit__(self, *error: object) -> None:
        self._shared.let_go()

    def __call__(self, fn: Callable[[], object], quantiles: Sequence[float] | None = None) -> float | list[float]:
        """The median score, or its quantiles, as from `triton.testing.do_bench`. Times are in milliseconds."""
        shares = [0.5] if quantiles is None else list(quantiles)
        if not all(isinstance(share, numbers.Real) and 0 <= share <= 1 for share in shares):
            raise InputError(f"quantiles is {quantiles!r}. Give numbers from 0 to 1, such as (0.5, 0.2, 0.8).")
        with self._turn, self._measuring():
            scores = sorted(self._sign * score for score in self._scores(fn))
        found = [_quantile(scores, share) for share in shares]
        return found[0] if len(found) == 1 else found

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        """After most errors no winner is launched, so the counters are freed at once."""
        from triton.compiler.errors import CompileTimeAssertionFailure
        from triton.runtime.errors import OutOfResources, PTXASError

        self._waits_in = None
        try:
            yield
        except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
            raise  # Triton goes on to the next configuration
        except BaseException:
            self._shared.release()
            raise
        finally:
            self._waits_in = threading.current_thread()

    def _scores(self, fn: Callable[[], object]) -> list[float]:
        from triton.runtime import driver

        launches = _count_launches(fn)  # a configuration that cannot run fails here, outside any range
        take = partial(_measure, fn, launch_alone=launches == 1 and not self._whole_call)
        try:
            measured = self._shared.measure(take, driver.active.get_current_device())
        except AlreadyOpenError:
            return self._scores_beside_another_measurement(fn)
        self.ranges.append(measured)
        if launches:
            _launch_hooks().launch_exit_hook.add(self._release_after_winner)
        else:
            self._shared.release()
        value = self._value(measured)
        if not value.values:
            _log.warning("A configuration has no score, and ranks last: %s", value.reason)
        return value.values

    def _value(self, measured: cuptiprof.Range) -> cuptiprof.Value:
        if self._by == TIME:
            return cuptiprof.Value(busy_ms(measured).samples, reason="it ran no kernel")
        if isinstance(self._by, str):
            return _named(self._by, measured)
        score = self._by(measured)
        if score is not None and not isinstance(score, numbers.Real):
            raise InputError(f"The function by= returned a {type(score).__name__}. Return a number, such as a .median.")
        is_missing = score is None or math.isnan(score)
        return cuptiprof.Value(() if is_missing else (score,), reason=f"the function returned {score}")

    def _scores_beside_another_measurement(self, fn: Callable[[], object]) -> list[float]:
        from triton.runtime import driver

        if self._by != TIME:
            raise AlreadyOpenError(
                f"Triton cannot tune by {self._by!r} while another cuptiprof measurement is open in this process.\n"
                "Call the kernel once before that starts. For `cuptiprof run`, give triton.autotune "
                "cache_results=True, and run the program once by itself."
            ) from None
        if not self._has_stood_in:
            _log.warning("Another measurement is open, so Triton's own do_bench times the configurations.")
            self._has_stood_in = True
        return list(driver.active.get_benchmarker()(fn, return_mode="all"))

    def _release_after_winner(self, _launch: object) -> None:
        """Triton does not say when it has tried the last configuration, but its next launch is the winner's."""
        if threading.current_thread() is self._waits_in:
            _launch_hooks().launch_exit_hook.remove(self._release_after_winner)  # safe: they are called last first
            self._shared.release()


def _collecting(by: object, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with what the score needs among the metrics."""
    if not isinstance(by, str):
        return options
    if by == TIME:
        is_chosen = any(options.get(name) for name in ("metrics", "set", "section"))
        return options if is_chosen else {**options, "set": TIME}
    others = options.get("metrics") or []
    return {**options, "metrics": [by, *others] if isinstance(others, list | tuple) else [by, others]}


def _named(name: str, measured: cuptiprof.Range) -> cuptiprof.Value:
    """A name that cuptiprof has mended, or found in another chip's spelling, is known by being the only one named."""
    if name in measured:
        return measured[name]
    if len(named := measured.settings.metrics) == 1:
        return measured[named[0]]
    raise InputError(f"by is {name!r}, which is not one metric's name. Choose from: {', '.join(list(measured)[:20])}.")


def _quantile(ordered: Sequence[float], share: float) -> float:
    """Linear between the two nearest. With no score it is infinite, as for a configuration that cannot run."""
    if not ordered:
        return math.inf
    place = share * (len(ordered) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(below if below == above else below + (above - below) * (place % 1))


def _count_launches(fn: Callable[[], object]) -> int:
    """Calls it, and counts its Triton kernels."""
    launches: list[None] = []
    with _around_launches(before=lambda: None, after=lambda: launches.append(None)):
        fn()
    return len(launches)


def _measure(fn: Callable[[], object], profiler: cuptiprof.Profiler, *, launch_alone: bool) -> cuptiprof.Range:
    for _ in profiler.replays():
        with ExitStack() as counted:
            start = partial(counted.enter_context, profiler.range(_RANGE))
            if launch_alone:
                with _around_launches(before=start, after=counted.close):
                    fn()
            else:
                start()
                fn()
    return profiler.result.ranges[-1]


@contextmanager
def _around_launches(before: Callable[[], object], after: Callable[[], object]) -> Iterator[None]:
    """For each Triton kernel that this thread launches."""
    hooks, thread = _launch_hooks(), threading.current_thread()

    def in_this_thread(action: Callable[[], object], _launch: object) -> None:
        if threading.current_thread() is thread:
            action()

    with ExitStack() as scope:
        for chain, action in ((hooks.launch_enter_hook, before), (hooks.launch_exit_hook, after)):
            hook = partial(in_this_thread, action)
            chain.add(hook)
            scope.callback(chain.remove, hook)
        yield


def _launch_hooks() -> Any:
    import triton

    runtime = getattr(getattr(triton, "knobs", None), "runtime", None)
    if not all(hasattr(getattr(runtime, f"launch_{end}_hook", None), "add") for end in ("enter", "exit")):
        raise cuptiprof.UnavailableError(
            f"Triton {triton.__version__} has no chain of launch hooks here. Install Triton 3.6 or newer, and use "
            "`.add()` on triton.knobs.runtime.launch_enter_hook and launch_exit_hook instead of assigning to them."
        )
    return runtime
