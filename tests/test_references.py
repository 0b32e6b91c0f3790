"""A measurement that is over keeps none of the program's objects alive, least of all across a fork.

Freeing a tensor can be a CUDA call, which aborts a forked child such as a DataLoader's worker.
"""

import gc
import os
import weakref
from contextlib import suppress
from functools import partial

import pytest

import cuptiprof

OPTIONS = {"metrics": "l2.read_sectors", "repeat": 2}
WAYS = {
    "by range": {},
    "warm": {"cache": "warm"},
    "restored": {"restore": True},
    "by kernel": {"per_kernel": True},
    "by kernel, restored": {"per_kernel": True, "restore": True},
    "as it runs": {"per_kernel": True, "repeat": 1},
    "by step": {"per_kernel": True, "replay": "step"},
    "traced": {"per_kernel": True, "metrics": None, "set": "time"},
}


def as_function(work, **options):
    return cuptiprof.profile(work, setup=lambda: work, progress=lambda *_: work, **options)


def on_profiler(work, **options):
    with cuptiprof.Profiler(**options) as prof:
        return prof.profile(work)


def in_replays(work, **options):
    with cuptiprof.Profiler(setup=lambda: work, **options) as prof:
        for _ in prof.replays():
            with prof.range("step"):
                work()
    return prof.result


def in_range(work, **options):
    with cuptiprof.Profiler(**options) as prof, prof.range("step"):
        work()
    return prof.result


MEASUREMENTS = {
    f"{entry.__name__}, {way}": partial(entry, **OPTIONS | options)
    for entry in (as_function, on_profiler, in_replays, in_range)
    for way, options in WAYS.items()
}
MEASUREMENTS["timeline"] = cuptiprof.timeline
MEASUREMENTS["contend"] = partial(cuptiprof.contend, restore=True, repeat=2, after=True)


@pytest.fixture(autouse=True)
def without_garbage_collection(monkeypatch):
    monkeypatch.setattr("cuptiprof.engine.restore.arrays._FROZEN_BY_PYTHON", 1 << 60)
    gc.freeze()  # which also spares each restoring run a search of pytest's objects
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


def is_alive_in_a_forked_child(reference):
    if not (pid := os.fork()):
        os._exit(reference() is not None)
    return bool(os.waitpid(pid, 0)[1])


@pytest.mark.parametrize("ending", ["returns", "raises", "is refused"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_the_work_is_freed_at_once(fake, monkeypatch, name, ending):
    data, runs = fake.array(1 << 20), iter(range(1000))

    def work():
        data.read()
        if ending == "raises" and (next(runs) or "in_range" in name):
            raise KeyError

    if ending == "is refused":
        refusal = "cuptiprof.engine.restore.program_restorer.ProgramRestorer._hazard"
        monkeypatch.setattr(refusal, lambda _: "a thread may fill pinned memory")
    reference = weakref.ref(work)
    with suppress(KeyError, cuptiprof.InputError):
        MEASUREMENTS[name](work)
    del work
    assert reference() is None


@pytest.mark.parametrize("failing", [{}, {"cuptiRangeProfilerStart": 999}], ids=["returns", "a call fails"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_work_in_a_cycle_is_freed_before_a_fork(fake, name, failing):
    """Whether a failure's traceback makes a cycle depends on Python's version, so the work has one of its own."""
    data, fake.failing = fake.array(1 << 20), failing

    def work():
        data.read()

    work.itself, reference = work, weakref.ref(work)
    with suppress(cuptiprof.Error):
        MEASUREMENTS[name](work)
    del work
    assert not is_alive_in_a_forked_child(reference)


def test_only_the_first_fork_after_a_measurement_pays_for_that(fake, monkeypatch):
    cuptiprof.profile(fake.array(4096).read, **OPTIONS)
    collections = []
    monkeypatch.setattr(gc, "collect", lambda: collections.append(1))
    for _ in range(3):
        is_alive_in_a_forked_child(lambda: None)
    assert len(collections) == 1
