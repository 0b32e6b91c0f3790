"""Each driver and CUPTI call fails in turn."""

import gc

import pytest

import cuptiprof
from cuptiprof.gpu import device

CALLERS_CONTEXT = 4242
QUICK = {"repeat": 1, "fetch_granularity": 32, "timeout": 2}


def once():
    with cuptiprof.Profiler(metrics="l2.read_sectors", cache="cold") as prof, prof.range("a"), prof.range("b"):
        pass


SCENES = {
    "range": lambda: cuptiprof.profile(
        ["increment:size=1M,sms=8", "upload:size=1k"], metrics="l2.read_hit_pct", **QUICK
    ),
    "restore": lambda: cuptiprof.profile(lambda: None, metrics="l1.load_sectors", restore=True, **QUICK),
    "per kernel": lambda: cuptiprof.profile("stream", metrics="l1.load_sectors", per_kernel=True, **QUICK),
    "replayed launch": lambda: cuptiprof.profile("stream", metrics="l2.read_hit_pct", per_kernel=True, **QUICK),
    "steps": lambda: cuptiprof.profile("stream", metrics="l2.read_hit_pct", per_kernel=True, replay="step", **QUICK),
    "traced": lambda: cuptiprof.profile("stream", set="time", per_kernel=True, **QUICK),
    "once": once,
    "contend": lambda: cuptiprof.contend(persist="1M", attribution="tag", **QUICK),
    "timeline": lambda: cuptiprof.timeline(stagger=0, **QUICK),
}
# The failure of these leaves what they would have undone. Nothing can be done about that but to go on.
UNDOING = {"cuCtxSetLimit", "cuCtxSetCurrent", "cuCtxPopCurrent"}


@pytest.fixture(autouse=True)
def without_pytests_objects(monkeypatch):
    """Each of the many restoring runs would search them all for the program's arrays."""
    monkeypatch.setattr("cuptiprof.engine.restore.arrays._FROZEN_BY_PYTHON", 1 << 60)
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("callers_context", [0, CALLERS_CONTEXT])
@pytest.mark.parametrize("scene", SCENES)
def test_every_call_may_fail(fake, scene, callers_context):
    def run(failing):
        fake.forget()
        fake.calls, fake.failing, fake.context = [], failing, callers_context
        fake.limits = {device.FETCH_GRANULARITY: 64, device.PERSISTING_L2: 0}
        SCENES[scene]()

    run({})  # fills the caches of metric names, so that later runs make the same calls
    run({})
    calls, limits, contexts = list(fake.calls), dict(fake.limits), {callers_context, fake.context}
    assert limits == {device.FETCH_GRANULARITY: 64, device.PERSISTING_L2: 0}
    # A call that follows the same two as an earlier one is a further turn of the same loop.
    places = {tuple(calls[max(at - 2, 0) : at + 1]): at for at in reversed(range(len(calls)))}
    raised = 0
    for at in sorted(places.values())[:: 1 if callers_context else 3]:
        where = f"call {at + 1}, {calls[at]}"
        try:
            run({at + 1: 999})
        except cuptiprof.Error as error:
            raised += 1
            assert "\n" in str(error) or "(" in str(error), where
        assert (fake.live, fake.waiting()) == ([], []), where
        if calls[at] not in UNDOING:
            assert fake.limits == limits, where
            assert fake.context in contexts, where
    assert raised > len(places) / 6
    run({})
