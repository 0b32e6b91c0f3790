"""The C code before CUPTI's callbacks: what reaches Python, and in what state."""

import threading
import time

import numpy
import pytest
from support.tools import TESTS, run_python

from cuptiprof.cupti import abi, callback_filter
from cuptiprof.cupti.callbacks import Subscriber, driver_functions

WAIT, COPY = "cuStreamSynchronize", "cuMemcpyDtoH_v2"


@pytest.fixture
def subscriber(fake, monkeypatch):
    monkeypatch.setattr(fake, "on_models_clock", lambda taken: taken)
    heard = []
    made = Subscriber(nvtx=heard.append, ignores_domain=lambda name: name == "TSL")
    made.heard = heard
    yield made
    made.close()


def taken(subscriber):
    return numpy.frombuffer(subscriber.take_calls(), numpy.dtype(callback_filter.TimedCall))


def test_a_timed_call_reaches_python_only_if_it_is_listened_for(fake, subscriber, monkeypatch):
    reached, on_driver = [], Subscriber._on_driver
    monkeypatch.setattr(Subscriber, "_on_driver", lambda *args: (reached.append(args[1]), on_driver(*args)))
    subscriber.time_calls([driver_functions()[name] for name in (WAIT, COPY)])
    subscriber.listen_for({COPY}, lambda call: None)
    before = time.time_ns()
    fake.program_calls(WAIT), fake.program_calls(COPY)
    subscriber.listen_for((), next(iter(subscriber._listeners)))
    fake.program_calls(COPY)
    calls = taken(subscriber)
    assert reached == [COPY, COPY]  # one call's entry and return
    assert calls["function"].tolist() == [driver_functions()[name] for name in (WAIT, COPY, COPY)]
    times = [before, *numpy.ravel(calls[["start", "end"]].tolist()).tolist(), time.time_ns()]
    assert (times, set(calls["thread"])) == (sorted(times), {threading.get_native_id()})
    assert numpy.diff(calls["correlation"]).tolist() == [1, 1]
    assert not len(taken(subscriber))


def test_the_latest_calls_are_kept_when_nobody_takes_them(fake, subscriber):
    wait, copy = (driver_functions()[name] for name in (WAIT, COPY))
    subscriber.time_calls([wait, copy])
    entry, leaving = abi.CallbackData(0), abi.CallbackData(1)
    for function in [wait] * 70_000 + [copy]:
        fake._call_back(1, function, entry), fake._call_back(1, function, leaving)
    calls = taken(subscriber)
    assert (len(calls), calls["function"][-1], (numpy.diff(calls["start"].astype(int)) >= 0).all()) == (
        65536,
        copy,
        True,
    )


def test_an_ignored_domains_ranges_never_reach_python(fake, subscriber):
    for domain in ("TSL", "mine", None):
        fake.nvtx("work", domain), fake.nvtx(None, domain)
    assert [call.domain for call in subscriber.heard] == ["mine", "mine", "", ""]


def test_without_the_library_everything_is_heard_and_nothing_is_timed(fake, monkeypatch):
    monkeypatch.setattr(callback_filter, "_library", lambda: None)
    heard = []
    subscriber = Subscriber(nvtx=heard.append, ignores_domain=lambda name: True)
    subscriber.time_calls([driver_functions()[WAIT]])
    fake.slow_call(WAIT), fake.nvtx("work", "TSL")
    subscriber.close()
    assert (subscriber.take_calls(), [call.name for call in heard]) == (b"", ["work"])


def test_a_callback_neither_traps_nor_leaves_a_flag():
    code = f"""
import ctypes, sys; sys.path.append({str(TESTS)!r})
from support.fake.process import FAKE
from cuptiprof.cupti.callbacks import Subscriber
libm, large, got = ctypes.CDLL("libm.so.6"), 1e308, []
subscriber = Subscriber(nvtx=lambda call: got.append(large * 10))
libm.feclearexcept(-1), libm.feenableexcept(-1)
FAKE.nvtx("work")
flags, traps = libm.fetestexcept(-1), libm.fedisableexcept(-1)
print(got, flags, traps != 0)
"""
    assert run_python(code) == "[inf] 0 True\n"
