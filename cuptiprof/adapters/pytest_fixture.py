"""What the fixture `gpu_profile` does for one test: it measures, checks limits, and keeps baselines."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import pytest

import cuptiprof
from cuptiprof import AlreadyOpenError, InputError, UnavailableError
from cuptiprof.adapters.baselines import FOLDER, BaselinePaths

_HOW_TO_UPDATE = "To replace it with this run's result, run pytest with --cuptiprof-update."
_HOW_TO_REPLACE = "To replace it with this run's result, delete it and run pytest with --cuptiprof-save."
View = Literal["kernel", "op", "module", "line"]


class LimitWarning(UserWarning):
    """A limit was undecided, or its baseline may not be comparable."""


def give_up(config: pytest.Config, error: UnavailableError) -> NoReturn:
    """Skips the test with the reason, or fails it where a GPU is required."""
    reason = f"cuptiprof cannot measure here: {' '.join(str(error).split())}"
    if config.getoption("cuptiprof_require_gpu"):
        raise pytest.fail.Exception(reason, pytrace=False) from None
    __tracebackhide__ = True  # so that the skip has the test's own place
    pytest.skip(reason)


class GpuProfile:
    """What the fixture `gpu_profile` gives a test."""

    def __init__(self, test: pytest.Item) -> None:
        self._test, self._config = test, test.config
        self._paths = _paths_of(test)

    def __call__(
        self,
        work: Any,
        *limits: str,
        baseline: cuptiprof.Result | str | os.PathLike[str] | None = None,
        by: View | None = None,
        name: str | None = None,
        **options: Any,
    ) -> cuptiprof.Result:
        """Measures as `cuptiprof.profile` does, by default just what the limits name, and returns the result.

        A limit with a sign is on the change from `baseline`, which by default is this test's own file.
        """
        __tracebackhide__ = True
        parsed = [cuptiprof.Limit(text) for text in limits]
        on_changes = [limit for limit in parsed if limit.needs_baseline]
        if baseline is not None and not on_changes:
            raise InputError("baseline= is for limits on a change, and there is none. Add one, such as 'time>+5%'.")
        if not isinstance(baseline, cuptiprof.Result | str | os.PathLike | None):
            raise InputError(f"baseline is {baseline!r}. Give a result, or the path of its file.")
        result = self._measure(work, name=name or "work", **_collecting(parsed, options))
        if limits and not any(each.grids for each in result.ranges):
            self._fail(result, ["The work launched nothing on the GPU, so no limit could break. Is its data there?"])
        self._hold([limit for limit in parsed if not limit.needs_baseline], result, None, by)
        if isinstance(baseline, cuptiprof.Result):
            self._hold(on_changes, result, baseline, by)
        elif baseline:
            path = self._test.path.parent / os.path.expanduser(baseline)
            self._hold_or_save(on_changes, result, path, by, is_own=False)
        elif on_changes:
            self._hold_or_save(on_changes, result, self._paths.next(result.environment["gpu"], name), by, is_own=True)
        return result

    def _measure(self, work: Any, **options: Any) -> cuptiprof.Result:
        __tracebackhide__ = True
        try:
            return cuptiprof.profile(work, **options)
        except AlreadyOpenError:
            raise  # the test's fault, not the machine's
        except UnavailableError as error:
            if _reads_counters(options.get("device")):
                raise  # this measurement failed, and a skip would hide that
            give_up(self._config, error)

    def _hold_or_save(
        self,
        limits: Sequence[cuptiprof.Limit],
        result: cuptiprof.Result,
        path: Path,
        by: View | None,
        *,
        is_own: bool,
    ) -> None:
        """A file that the test names may be another's result, or none, so only its own is ever overwritten."""
        if path.exists() and not (is_own and self._option("update")):
            advice = [f"The baseline is {path}.", _HOW_TO_UPDATE if is_own else _HOW_TO_REPLACE]
            try:
                self._hold(limits, result, cuptiprof.load(path), by, *advice)
            except InputError as error:
                self._fail(result, [str(error), *advice])
            return
        if not (self._option("save") or self._option("update")):
            self._fail(result, [f"There is no baseline {path}.", "Run pytest with --cuptiprof-save to make it."])
        for limit in limits:
            limit.check(result, result, by=by)  # refuses a limit that this baseline could never serve
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"The folder {path.parent} cannot be made: {error.strerror}."
            self._fail(result, [problem, "Name another with --cuptiprof-baselines, or in baseline=."])
        result.save(path)

    def _hold(
        self,
        limits: Sequence[cuptiprof.Limit],
        result: cuptiprof.Result,
        baseline: cuptiprof.Result | None,
        by: View | None,
        *advice: str,
    ) -> None:
        checked = [limit.check(result, baseline, by=by) for limit in limits]
        broken = [each.message for each in checked if each.verdict == "broken"]
        doubts = [each.message for each in checked if each.verdict == "undecided"]
        if baseline is not None:
            doubts += _differences(baseline, result, by)
        if broken or (doubts and self._option("strict")):
            self._fail(result, [*broken, *doubts, *advice])
        for doubt in doubts:
            self._test.warn(LimitWarning(doubt))

    def _fail(self, result: cuptiprof.Result, lines: Sequence[str]) -> NoReturn:
        self._test.add_report_section("call", "cuptiprof", str(result))
        raise pytest.fail.Exception("\n".join(lines), pytrace=False) from None

    def _option(self, name: str) -> bool:
        return bool(self._config.getoption(f"cuptiprof_{name}"))


def _reads_counters(device: int | None) -> bool:
    try:
        cuptiprof.profile("stream:size=1MiB", metrics="l2.read_sectors", repeat=1, device=device)
    except UnavailableError:
        return False
    return True


def _collecting(limits: Sequence[cuptiprof.Limit], options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the limits' metrics if they choose none. A glob picks from the default set."""
    if not limits or any(options.get(name) for name in ("metrics", "set", "section")):
        return options
    wanted = dict.fromkeys(limit.metric for limit in limits if limit.metric)
    if not wanted:
        return {**options, "set": "time"}
    names = [name for name in wanted if not set(name) & set("*?[")]
    return {**options, "metrics": names, "set": "memory" if len(names) < len(wanted) else None}


def _differences(baseline: cuptiprof.Result, result: cuptiprof.Result, by: View | None) -> list[str]:
    """Why the two may not be comparable."""
    comparison = cuptiprof.compare(baseline, result, by=by)
    found = list(comparison.warnings)
    for side, alone in (("old", comparison.only_old), ("new", comparison.only_new)):
        found += [f"No limit sees {each.name!r}, which only the {side} result has." for each in alone]
    return found


def _paths_of(test: pytest.Item) -> BaselinePaths:
    """Not from the test's id, which depends on pytest's root folder and on xdist's groups."""
    classes = [node.name for node in test.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, test.name])
    module = test.path.with_suffix("")
    folder = test.config.getoption("cuptiprof_baselines")
    if not folder:
        return BaselinePaths(module.parent / FOLDER, [module.name], name)
    parts = Path(os.path.relpath(module, test.config.rootpath)).parts
    return BaselinePaths(test.config.invocation_params.dir / os.path.expanduser(folder), parts, name)
