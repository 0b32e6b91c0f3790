"""pytest's options, and the fixture `gpu_profile`. pytest imports this at every start, so it imports little."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import suppress

import pytest

import cuptiprof
from cuptiprof import AlreadyOpenError, UnavailableError
from cuptiprof.adapters.baselines import FOLDER
from cuptiprof.adapters.pytest_fixture import GpuProfile, give_up

_FLAGS = {
    "save": "Save the baselines that are missing.",
    "update": "Save each test's own baselines anew.",
    "strict": "Also fail on an undecided limit, or on a baseline that was measured differently.",
    "require-gpu": "Fail, and do not skip, where the GPU or its counters cannot be used.",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cuptiprof", "GPU limits (the gpu_profile fixture)")
    for name, meaning in _FLAGS.items():
        group.addoption(f"--cuptiprof-{name}", action="store_true", help=meaning)
    group.addoption("--cuptiprof-baselines", metavar="FOLDER", help=f"In place of {FOLDER} beside each test file.")


@pytest.fixture
def gpu_profile(request: pytest.FixtureRequest, _cuptiprof_gpu: None, _cuptiprof_turn: None) -> GpuProfile:
    """Call it with a function and limits. It measures the function, and fails the test if a limit is broken."""
    return GpuProfile(request.node)


@pytest.fixture(scope="session")
def _cuptiprof_gpu(pytestconfig: pytest.Config) -> None:
    """Skips before the test, or a fixture of its module, can trip over the missing GPU."""
    try:
        with suppress(AlreadyOpenError), cuptiprof.Profiler(set="time"):
            return
    except UnavailableError as error:
        give_up(pytestconfig, error)


@pytest.fixture
def _cuptiprof_turn(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """The counters serve one process, so xdist's workers take turns at these tests."""
    if not hasattr(pytestconfig, "workerinput"):
        yield
        return
    with open(tmp_path_factory.getbasetemp().parent / "cuptiprof.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # which, unlike flock, a forked child does not inherit
        yield
