"""A measurement that is over keeps none of the program's objects alive.

If it left them in a reference cycle, the garbage collector of a forked child could free them. That is a CUDA call for a
tensor, and aborts a DataLoader's worker.
"""

import gc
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
def without_garbage_collection():
    gc.freeze()  # which also spares each restoring run a search of pytest's objects
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


@pytest.mark.parametrize("ending", ["returns", "raises", "is refused", "meets a failing call"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_the_work_is_freed_at_once(fake, monkeypatch, name, ending):
    data, runs = fake.array(1 << 20), iter(range(1000))

    def work():
        data.read()
        if ending == "raises" and (next(runs) or "in_range" in name):
            raise KeyError

    if ending == "is refused":
        refusal = "cuptiprof.engine.restore.restorer.ProgramRestorer._hazard"
        monkeypatch.setattr(refusal, lambda _: "a thread may fill pinned memory")
    if ending == "meets a failing call":
        fake.failing["cuptiRangeProfilerStart"] = 999
    reference = weakref.ref(work)
    with suppress(KeyError, cuptiprof.Error):
        MEASUREMENTS[name](work)
    del work
    assert reference() is None
