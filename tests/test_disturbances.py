"""By kernel, when an interrupt, an error or another thread comes in the middle of a pass."""

import ctypes
import os
import signal
import threading
import time
from contextlib import nullcontext, suppress

import pytest
from support.scripts import BY_STEP, HITS, SECTORS, loop
from support.tools import codes

import cuptiprof
from cuptiprof.cupti import calls
from cuptiprof.gpu.graph_nodes import KernelNode


def started(work):
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


@pytest.mark.parametrize("caught", [False, True])
def test_an_interrupt_in_a_callback_ends_the_measurement(fake, monkeypatch, caught):
    def work():
        with suppress(KeyboardInterrupt) if caught else nullcontext():
            fake.launch("kernel")
            time.sleep(0.2 * caught)

    start = fake.cuptiRangeProfilerStart
    monkeypatch.setattr(fake, "cuptiRangeProfilerStart", lambda at: (start(at), os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(cuptiprof.WorkloadError if caught else KeyboardInterrupt):
        cuptiprof.profile(work, **BY_STEP)
    assert fake.launched.count("kernel") == 3


@pytest.mark.parametrize(
    ("mishap", "status"),
    [("FAKE.failing['cuptiRangeProfilerStart'] = 999", 3), ("FAKE.cuptiRangeProfilerStart = interrupt", 130)],
)
def test_finished_repeats_are_kept(measure, mishap, status):
    code = "import os, signal, time\ninterrupt = lambda _: (os.kill(os.getpid(), signal.SIGINT), time.sleep(1))\n"
    code += loop(f"step == 3 and exec({mishap!r}); read(4)") + "time.sleep(0.3)"
    result = measure(code, "--step", "step", "--repeat", "5", status=status)
    assert result.ranges[0][SECTORS].samples == (4, 4)


def test_an_exit_inside_a_step_is_no_difference_between_steps(measure):
    body = "read(4); step == 2 and exit(); read(8, 'late')"
    result = measure(loop(body), "--step", "step", metrics=f"{SECTORS},{HITS}")
    assert [each[HITS].median for each in result] == [0, None]
    assert "runs-differ" not in codes(result)


@pytest.mark.parametrize(
    ("owner", "method"), [(KernelNode, "prepare"), (calls.LaunchCall, "replace_graph")], ids=["node", "graph"]
)
def test_after_an_interrupt_each_node_has_run_once(fake, monkeypatch, owner, method):
    def interrupted(*_):
        monkeypatch.setattr(owner, method, usual)
        raise KeyboardInterrupt

    usual = getattr(owner, method)
    with cuptiprof.Profiler(**BY_STEP) as prof:
        graph = fake.graph_of(lambda stream: [fake.launch(name, stream) for name in "abc"])
        with pytest.raises(KeyboardInterrupt):
            for number, _ in enumerate(prof.replays()):
                if number == 2:
                    monkeypatch.setattr(owner, method, interrupted)
                fake.launch_graph(graph)
    assert [name for name in fake.launched if name in "abc"] == list("abc" * 3)


def test_an_error_beside_a_long_kernel_leaves_no_pass_open_for_a_graph(fake):
    graph = fake.graph_of(lambda stream: fake.launch("node", stream))
    ending = threading.Timer(0.6, setattr, [fake, "running", False])
    with cuptiprof.Profiler(**BY_STEP) as prof:
        for number, _ in enumerate(prof.replays()):
            fake.launch("kernel")
            if number == 2:
                fake.running = True
                ending.start()
                break
        ending.join()
        fake.launch_graph(graph)
    assert fake.launched.count("node") == 1


def test_another_threads_graph_waits_while_the_counters_are_taken(fake, monkeypatch):
    graph = fake.graph_of(lambda stream: fake.launch("node", stream))
    start, threads = fake.cuptiRangeProfilerStart, []

    def start_beside_a_graph(parameters):
        start(parameters)
        if not threads:
            threads.append(started(lambda: fake.launch_graph(graph)))
            threads[0].join(0.2)

    monkeypatch.setattr(fake, "cuptiRangeProfilerStart", start_beside_a_graph)
    cuptiprof.profile(lambda: [fake.launch("kernel"), *(each.join() for each in threads)], cache="keep", **BY_STEP)
    assert fake.launched.count("node") == 1


@pytest.mark.parametrize(
    "call",
    [
        ("cuMemcpyDtoH_v2", (ctypes.c_uint64 * 4)()),
        ("cuLaunchKernel", calls.LAUNCH_PARAMETERS["cuLaunchKernel"](*[1] * 7), "other"),
    ],
    ids=["copy", "launch"],
)
def test_a_range_may_end_during_another_threads_call(fake, call):
    inside, paths = threading.Event(), []

    def slow_call():
        with fake.heard(*call):
            inside.set()
            time.sleep(0.2)

    def two_ranges():
        with cuptiprof.Profiler(per_kernel=True, kernel="wanted", metrics=SECTORS, repeat=1, timeout=2) as prof:
            with prof.range("first"):
                thread = started(slow_call)
                inside.wait()
            thread.join()
            with prof.range("second"):
                fake.launch("wanted")
        paths.extend(each.path for each in prof.result)

    started(two_ranges).join(30)  # so that a deadlock fails the test
    assert paths == [("second", "wanted")]
