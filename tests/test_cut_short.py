"""What a `Profiler` keeps when an exception cuts its work short, and what it says of the rest."""

import threading
from contextlib import ExitStack, suppress

import pytest
from support.scripts import SECTORS
from support.tools import codes

import cuptiprof
from cuptiprof import limits

AS_IT_RUNS = {"per_kernel": True, "metrics": SECTORS, "repeat": 1}
TRACED = {"per_kernel": True, "set": "time"}


def names(result):
    return [each.name for each in result]


def test_a_trace_that_lacks_repeats_is_dropped(fake):
    data, runs = fake.array(4096), iter(range(99))

    def work():
        data.read(name="fails")
        if next(runs) == 2:
            raise KeyError

    with cuptiprof.Profiler(**TRACED, repeat=4) as prof:
        with pytest.raises(KeyError) as raised:
            prof.profile(work)
        prof.profile(lambda: data.read(name="works"))
    assert not hasattr(raised.value, "partial_result")
    assert [(each.name, len(each.span_ns.values)) for each in prof.result] == [("works", 4)]


@pytest.mark.parametrize("options", [TRACED, AS_IT_RUNS])
def test_kernels_that_still_ran_at_an_exception_are_kept(fake, options):
    data = fake.array(4096)
    with cuptiprof.Profiler(**options) as prof, suppress(KeyError), prof.range("r"):
        data.read(name="first")
        data.read(name="second")
        raise KeyError
    assert (names(prof.result), prof.result.omissions) == (["first", "second"], ())


@pytest.mark.parametrize("options", [TRACED, AS_IT_RUNS, {"metrics": SECTORS}])
def test_what_an_interrupt_loses_on_a_busy_gpu_is_named(fake, options):
    with cuptiprof.Profiler(**options, timeout=0.05) as prof:
        with suppress(KeyboardInterrupt), prof.range("r"):
            fake.array(4096).read()
            fake.running = True
            raise KeyboardInterrupt
        fake.running = False
    assert "not-measured" in codes(prof.result)


def test_an_interrupted_wait_is_taken_up_again_to_keep_the_earlier_launches(fake):
    def interrupt():
        ending.start()
        raise KeyboardInterrupt

    data, ending = fake.array(4096), threading.Timer(0.5, setattr, [fake, "running", False])
    with cuptiprof.Profiler(**AS_IT_RUNS) as prof, pytest.raises(KeyboardInterrupt), prof.range("r"):
        data.read(name="first")
        fake.running = True
        prof._open.collector.session.gpu.wait(interrupt)
    assert (names(prof.result), prof.result.omissions) == (["first"], ())


def test_the_result_inside_a_range_has_its_launches_so_far(fake):
    data = fake.array(4096)
    with cuptiprof.Profiler(**AS_IT_RUNS) as prof, prof.range("r"):
        data.read(name="first")
        assert names(prof.result) == ["first"]
        data.read(name="second", size=64)
    assert [each[SECTORS].median for each in prof.result] == [128, 2]


def test_ranges_go_on_after_one_was_refused_as_too_deep(fake):
    data = fake.array(4096)
    with cuptiprof.Profiler(metrics=SECTORS) as prof, prof.range("outer"):
        data.read()
        with pytest.raises(cuptiprof.InputError, match="nested ranges"), ExitStack() as stack:
            for _ in range(limits.NESTING):
                stack.enter_context(prof.range("deep"))
        with prof.range("after"):
            data.read()
    assert (prof.result["outer"][SECTORS].median, prof.result["after"][SECTORS].median) == (256, 128)
