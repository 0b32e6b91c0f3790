"""A launch's replay undoes only what the launch did. Where that cannot be known, the launch keeps its first run."""

import ctypes
import itertools
import mmap
import os
import signal
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import numpy
import pytest
from support.fake.machine import Access
from support.tools import MIB, TESTS, run_python

import cuptiprof
from cuptiprof.engine.restore import arrays, device_copy, host_memory
from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.gpu import address_space
from cuptiprof.gpu.address_space import Allocation, Kind, Mapping
from cuptiprof.gpu.memory import AddressRange, AddressSet

PAGE = 2 * MIB


@pytest.fixture
def threads(monkeypatch):
    """The names of the other threads, as the test sets them. pytest has some of its own."""
    names = []
    monkeypatch.setattr(host_memory, "working_threads", lambda: names)
    return names


def by_kernel(work, **options):
    with cuptiprof.Profiler(per_kernel=True, metrics=[SM_READS, SM_READ_HITS], **{"repeat": 1, **options}) as prof:  # noqa: SIM117
        with prof.range("step"):
            work()
    return prof.result


def passes(result):
    return [sum(each[name].median is not None for name in (SM_READS, SM_READ_HITS)) for each in result]


def version(fake, array):
    fake.machine.drain()
    return array.allocation.version


def adding_one(memory):
    def add(*_):
        memory[0] = memory.raw[0] + 1

    return add


def test_beside_a_thread_only_device_memory_is_restored(fake, threads):
    data, _ = fake.array(MIB), fake.host_array(4)
    threads.append("loader")
    result = by_kernel(data.update, repeat=3)
    assert (passes(result), version(fake, data), "save" in fake.story) == ([2], 1, False)
    assert {launch.found for launch in fake.launches if launch.name == "update"} == {(0,)}


@pytest.mark.parametrize("after_runs", [1, 2, 4])
def test_a_write_to_pinned_memory_between_two_runs_is_kept_and_ends_the_replays(fake, threads, after_runs):
    data, pinned = fake.array(MIB), fake.host_array(4)
    threads.append("loader")
    result = by_kernel(data.update, repeat=3, progress=lambda done, total: done == after_runs and adding_one(pinned)())
    assert (pinned.raw[0], version(fake, data), fake.launched.count("update")) == (1, 1, after_runs + 1)
    assert (len(result.ranges[0][SM_READS].samples), "the thread loader" in result.omissions[0].message) == (1, True)


@pytest.mark.parametrize("kind", ["PINNED", "MANAGED"])
@pytest.mark.parametrize("is_alone", [True, False])
def test_a_kernel_that_writes_host_memory_is_replayed_only_if_nobody_else_could(fake, threads, kind, is_alone):
    memory = fake.host_array(4, kind)
    threads += [] if is_alone else ["loader"]
    result = by_kernel(lambda: fake.launch("add", action=adding_one(memory)))
    assert (memory.raw[0], passes(result)) == (1, [2 if is_alone else 1])
    assert ("got only one pass" in " ".join(str(result).split())) == (not is_alone)
    assert result.ranges[0].time_ns.median > 0


def test_a_kernel_that_is_given_pinned_memory_is_not_replayed_even_if_that_stays_the_same(fake, threads, monkeypatch):
    fake.host_array(4)
    threads.append("poller")
    monkeypatch.setattr("cuptiprof.engine.restore.launch_restorer.parameter_sizes", lambda kernel: [8])
    assert passes(by_kernel(lambda: fake.launch("post", reads=[Access(next(iter(fake.on_host)), 4, 1)]))) == [1]


@pytest.mark.parametrize("what", ["heap", "surface"])
def test_what_only_a_checkpoint_covers_is_not_replayed_beside_a_thread(fake, threads, what):
    def work():
        fake.has_heap = what == "heap"
        if what == "surface":
            fake.program_calls("cuSurfObjectCreate", output=1)
        fake.launch("work")

    fake.host_array(4)
    assert passes(by_kernel(work)) == [2]
    threads.append("loader")
    assert passes(by_kernel(work)) == [1]


def test_a_launch_that_makes_the_heap_keeps_its_first_run(fake):
    result = by_kernel(lambda: [fake.launch("grow", action=lambda _: setattr(fake, "has_heap", True)) for _ in "ab"])
    assert (passes(result), "device heap" in result.omissions[0].message) == ([1, 2], True)


@pytest.mark.parametrize(("metric", "graphs"), [("launch__grid_size", 1), ("launch__shared_mem_config_size", 0)])
def test_the_heap_is_made_first_unless_its_graph_would_spoil_a_record(measure, fake, metric, graphs):
    measure("read(1)", metrics=f"{SM_READS},{SM_READ_HITS},{metric}")
    assert fake.calls.count("cuGraphInstantiate") == graphs


def test_the_search_is_told_of_arrays_that_are_older_than_the_profiler(fake, monkeypatch):
    behind_a_pointer, told = fake.array(4), set()
    search = lambda known, knows_all: told.update(known) or fake.writable_allocations(known, knows_all=knows_all)  # noqa: E731
    monkeypatch.setattr(address_space, "writable_allocations", search)
    by_kernel(lambda: fake.launch("work"))
    assert behind_a_pointer.allocation.address in told


def test_memory_that_is_shared_with_a_process_leaves_one_pass(measure, fake):
    code = "read(1); FAKE.program_calls('cuIpcOpenMemHandle_v2'); read(2)"
    result = measure(code, metrics=f"{SM_READS},{SM_READ_HITS}")
    assert (passes(result), "--replay application" in result.omissions[0].message) == ([2, 1], True)
    reasons = {result.ranges[1][name].reason for name in (SM_READS, SM_READ_HITS)}
    assert reasons == {None, "the launch could not be replayed safely, so it has only its first pass"}


def test_a_launch_that_takes_longer_than_the_time_out_is_not_replayed(measure, fake):
    code = "import time; FAKE.launch('long', action=lambda _: time.sleep(0.3))"
    result = measure(code, "--timeout", "0.2", metrics=f"{SM_READS},{SM_READ_HITS}")
    assert (passes(result), fake.launched.count("long"), result.complete) == ([1], 1, True)


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("function", ["cuptiRangeProfilerStart", "cuptiRangeProfilerStop", "cuptiCheckpointRestore"])
@pytest.mark.parametrize("turn", [1, 2])
def test_a_failure_among_the_replays_leaves_one_run(fake, monkeypatch, cache, function, turn):
    data, status_of = fake.array(MIB), fake.status_of
    fails = lambda name: name == function and fake.calls.count(name) == turn  # noqa: E731
    monkeypatch.setattr(fake, "status_of", lambda name: status_of(name) or 999 * fails(name))
    with pytest.raises(cuptiprof.Error):
        by_kernel(data.update, cache=cache, repeat=2)
    assert version(fake, data) == 1


@pytest.mark.parametrize("options", [["--set", "full"], ["--set", "memory", "--cache", "warm"]], ids=str)
def test_the_only_run_of_a_launch_is_a_counted_one(measure, fake, options):
    [only] = measure("FAKE.program_calls('cuIpcOpenMemHandle_v2'); read(2)", *options, metrics=None)
    assert (fake.launched.count("read"), only.time_ns.median > 0) == (1, True)


def copying(fake, target, source, size):
    fake.program_calls("cuMemcpyAsync", target, source, size)


def test_beside_a_thread_restore_puts_back_only_what_the_works_copies_wrote_and_read(fake, threads):
    """The work keeps a counter in the first byte, and reads a loss from the third. A thread counts in the second."""
    data, pinned = fake.array(MIB), fake.host_array(3)
    start, device, seen = ctypes.addressof(pinned), data.allocation.address, []
    threads.append("of C")

    def work():
        copying(fake, device, start, 1), data.update(), copying(fake, start, device, 1)
        copying(fake, start + 2, device, 1)
        seen.append(pinned.raw[2])
        pinned[0], pinned[2] = pinned.raw[0] + 1, 9

    progress = lambda done, total: pinned.__setitem__(1, pinned.raw[1] + 1)  # noqa: E731
    cuptiprof.profile(work, restore=True, metrics=SM_READS, repeat=3, progress=progress)
    assert (version(fake, data), list(pinned.raw), set(seen[1:])) == (1, [1, 3, 9], {9})


@pytest.mark.parametrize("is_alone", [True, False])
def test_pinned_memory_that_changes_otherwise_is_restored_only_if_nobody_else_could_write_it(fake, threads, is_alone):
    data, counter = fake.array(MIB), fake.host_array(4)
    threads += [] if is_alone else ["loader"]
    work = lambda: (data.update(), fake.launch("add", action=adding_one(counter)))  # noqa: E731
    with nullcontext() if is_alone else pytest.raises(cuptiprof.InputError, match=r"pinned memory has changed.*loader"):
        cuptiprof.profile(work, restore=True, metrics=SM_READS, repeat=3)
    assert (version(fake, data), counter.raw[0]) == (1, 1)


@pytest.mark.parametrize("is_a_tensor", [False, True])
def test_a_buffer_that_is_filled_to_be_copied_is_no_state_unless_it_is_a_tensor(
    fake, threads, monkeypatch, is_a_tensor
):
    data, buffer = fake.array(MIB), fake.host_array(4)
    start = ctypes.addressof(buffer)
    monkeypatch.setattr(arrays, "pinned", lambda _: [AddressRange(start, start + 4)] * is_a_tensor)
    threads.append("of C")
    work = lambda: (adding_one(buffer)(), copying(fake, data.allocation.address, start, 4), data.update())  # noqa: E731
    with pytest.raises(cuptiprof.InputError, match="pinned memory") if is_a_tensor else nullcontext():
        cuptiprof.profile(work, restore=True, metrics=SM_READS, repeat=3)
    assert version(fake, data) == 1


@pytest.mark.parametrize("order", ["upload add", "add upload"])
def test_a_buffer_that_is_copied_and_that_a_kernel_updates_is_state(fake, threads, monkeypatch, order):
    data, buffer = fake.array(MIB), fake.host_array(4)
    threads.append("of C")
    monkeypatch.setattr("cuptiprof.engine.restore.program_state.parameter_sizes", lambda kernel: [8])
    given = [Access(next(iter(fake.on_host)), 4, 1)] if order == "add upload" else []
    steps = {
        "upload": lambda: copying(fake, data.allocation.address, ctypes.addressof(buffer), 4),
        "add": lambda: (fake.launch("add", reads=given, action=adding_one(buffer)), fake.machine.drain()),
    }
    with pytest.raises(cuptiprof.InputError, match="pinned memory has changed"):
        cuptiprof.profile(lambda: [steps[each]() for each in order.split()], restore=True, metrics=SM_READS, repeat=3)
    assert buffer.raw[0] == 1


@pytest.mark.parametrize(
    ("seeded_runs", "left"), [(0, 1), (1, 2), (99, None)], ids=["before", "at first use", "always"]
)
def test_work_that_draws_on_from_curand_is_refused_before_any_restore(fake, seeded_runs, left):
    data, runs = fake.array(MIB), itertools.count()

    def work():
        if next(runs) < seeded_runs:
            fake.launch("_Z20generate_seed_pseudoI10rng_configEvy")
        data.update(name="_Z13gen_sequencedI17curandStateXORWOWEvy")

    with pytest.raises(cuptiprof.InputError, match=r"cupy.random.*setup=") if left else nullcontext():
        cuptiprof.profile(work, restore=True, metrics=SM_READS, repeat=3)
    assert (version(fake, data), "restore" in fake.story) == (left or 1, not left)


def test_a_pool_that_has_more_than_was_found_is_not_restored_in_part(fake, threads, monkeypatch):
    fake.host_array(4), threads.append("loader")
    monkeypatch.setattr(address_space, "pools_have_more", lambda *_: True)
    result = by_kernel(lambda: fake.launch("work"))
    assert (passes(result), "memory pool" in result.omissions[0].message) == ([1], True)


def test_a_copy_of_over_two_gibibytes_is_whole():
    memory = mmap.mmap(-1, (1 << 31) + 4096, mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    copy = host_memory.HostCopy([AddressRange(start, start + len(memory))])
    assert copy.changed() == []
    memory[-1] = 1
    assert len(copy.changed()) == 1


def test_a_signal_handler_runs_after_the_replays(fake):
    data, ticks, runs_seen = fake.array(MIB), fake.array(4), []

    def handler(number, frame):
        runs_seen.append(fake.launched.count("update"))
        ticks.update(name="tick")

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        by_kernel(data.update, progress=lambda done, total: done == 1 and os.kill(os.getpid(), signal.SIGUSR1))
        assert signal.getsignal(signal.SIGUSR1) is handler
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (runs_seen, version(fake, ticks), version(fake, data)) == ([2], 1, 1)


def test_a_handler_in_c_is_held_back_too_and_stays_in_place():
    code = """
import ctypes, os, signal
from cuptiprof.engine.restore.signals import deferring_handlers
libc = ctypes.CDLL(None)
libc.signal(signal.SIGUSR1, libc.putchar)  # which prints a line break, the signal's number
libc.setbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None)
for _ in range(2):
    with deferring_handlers(of_c_too=True):
        os.kill(os.getpid(), signal.SIGUSR1)
        os.write(1, b"inside")
os.kill(os.getpid(), signal.SIGUSR1)
"""
    assert run_python(code) == "inside\ninside\n\n"


def test_replays_print_nothing_and_the_programs_threads_go_on_printing():
    code = f"""
import ctypes, sys, threading; sys.path.append({str(TESTS)!r})
from support.fake.process import FAKE
import cuptiprof
libc = ctypes.CDLL(None)

def in_thread(text, name=b"worker"):
    (thread := threading.Thread(target=lambda: (libc.prctl(15, name), libc.printf(text)))).start()
    thread.join()

progress = lambda done, total: in_thread(b"thread ")
with cuptiprof.Profiler(per_kernel=True, metrics="l2.read_hit_pct", repeat=1, progress=progress) as prof:
    with prof.range("step"):
        FAKE.launch("greet", action=lambda _: in_thread(b"kernel ", b"cuda-EvtHandlr"))
libc.printf(b"end")
"""
    assert run_python(code) == "kernel thread thread end"


def test_numpys_threads_alone_are_no_writers():
    code = """
import numpy, threading, time
from cuptiprof.engine.restore.threads import native_threads, working_threads
print(len(native_threads()), len(working_threads()))
threading.Thread(target=time.sleep, args=[9], daemon=True).start()
print(len(working_threads()))
"""
    pool = min(len(os.sched_getaffinity(0)), 2) - 1
    assert run_python(code, env={"OPENBLAS_NUM_THREADS": "2"}) == f"{pool} 0\n{pool + 1}\n"


def test_shared_host_memory_may_have_another_process_as_its_writer(threads, tmp_path):
    def writers(memory, *, registered=False):
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        return host_memory.other_writers(
            [Allocation(AddressRange(start, start + 8), Kind.PINNED)], [start] * registered
        )

    (tmp_path / "file").write_bytes(bytes(4096))
    with open(tmp_path / "file", "r+b") as file:
        assert writers(mmap.mmap(file.fileno(), 0)) == ["another process"]
    assert writers(mmap.mmap(-1, 4096, mmap.MAP_PRIVATE), registered=True) == []
    assert writers(mmap.mmap(-1, 4096), registered=True) == ["another process"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
        assert writers(mmap.mmap(-1, 4096)) == ["another process"]


def test_a_copy_waits_for_a_loader_that_is_finishing_its_batch():
    memory = ctypes.create_string_buffer(8)
    copy = host_memory.HostCopy([AddressRange(ctypes.addressof(memory), ctypes.addressof(memory) + 8)])
    memory[7] = 1
    assert len(copy.changed()) == 1
    copy.catch_up(1)
    assert copy.changed() == []
    memory[0], memory[2], memory[3] = 5, 6, 7
    copy.restore(AddressSet([AddressRange(0, ctypes.addressof(memory) + 3)]))
    assert list(memory.raw) == [0, 0, 0, 7, 0, 0, 0, 1]


@pytest.mark.parametrize("room", [0, 3 * MIB + 100, 45 * MIB, 200 * MIB])
def test_a_copy_of_device_memory_is_whole_wherever_its_parts_lie(monkeypatch, room):
    """Here device memory is the host's, so that it has real contents."""
    arrays = [numpy.zeros(size, numpy.uint8) for size in (15, 40 * MIB + 77, 5 * MIB, 64 * MIB)]
    arrays[0][:], arrays[1][[0, 6 * MIB - 1, -1]], arrays[2][-1], arrays[3][20 * MIB : 30 * MIB] = 1, 2, 3, 4
    memory = {AddressRange(each.ctypes.data, each.ctypes.data + each.size): each for each in arrays}
    before, buffers = [each.copy() for each in arrays], []

    def buffer(size):
        buffers.append(numpy.empty(size, numpy.uint8))
        return SimpleNamespace(address=buffers[-1].ctypes.data)

    def used_chunks(self, part):
        return memory[part][: part.size // PAGE * PAGE].reshape(-1, PAGE).any(axis=1).tolist()

    actions = {"cuMemcpyAsync": ctypes.memmove, "cuMemsetD8Async": ctypes.memset}
    monkeypatch.setattr(device_copy, "call", lambda name, *arguments: actions[name](*arguments[:3]))
    monkeypatch.setattr(device_copy, "Buffer", buffer)
    monkeypatch.setattr(device_copy.DeviceCopy, "_used_chunks", used_chunks)
    gpu = SimpleNamespace(free_bytes=lambda: (1 << 30) + room, own=lambda made, scope: made, wait=int)
    copy = device_copy.DeviceCopy(SimpleNamespace(gpu=gpu, stream=SimpleNamespace(handle=0)), list(memory))
    for each in arrays:
        each += 9
    copy.restore()
    assert all(map(numpy.array_equal, arrays, before))
    copied = sum(each.size for each in buffers)
    assert (copied <= room, (copied + len(copy._host_memory)) // MIB) == (True, 109 if room > 109 * MIB else 19)


@pytest.mark.parametrize("knows_all", [True, False])
def test_the_search_finds_large_small_and_known_allocations(monkeypatch, knows_all):
    large, tail = AddressRange(10 * PAGE, 11 * PAGE + 1000), AddressRange(11 * PAGE + 4096, 11 * PAGE + 5000)
    variables = [AddressRange(20 * PAGE + at, 20 * PAGE + at + 15) for at in (0, 0x300, PAGE - 0x100)]
    after_a_hole = [AddressRange(30 * PAGE + at, 30 * PAGE + at + 4) for at in (0x200, 0x4000)]
    unknown = [AddressRange(page * PAGE + 0x400, page * PAGE + 0x404) for page in (33, 41) if not knows_all]
    everything = [large, tail, *variables, *after_a_hole, *unknown]

    def at(self, address):
        return next((each for each in everything if each.start <= address < each.end), None)

    monkeypatch.setattr(address_space._Search, "__init__", lambda self: None)
    monkeypatch.setattr(address_space._Search, "at", at)
    monkeypatch.setattr(address_space, "_kind_of", lambda address: Kind.DEVICE)
    monkeypatch.setattr(address_space, "_pages_with_room", lambda: {33})
    reserved = Mapping(AddressRange(9 * PAGE - 4096, 40 * PAGE), "---p", "")
    pinned = Mapping(AddressRange(41 * PAGE, 42 * PAGE), "rw-s", "/dev/zero (deleted)")
    monkeypatch.setattr(address_space, "mappings", lambda: [reserved, pinned])
    known = [each.start for each in (large, tail, *after_a_hole)] if knows_all else [after_a_hole[1].start + 2]
    known += [each.start for each in address_space.behind_gaps()]
    assert [each.memory for each in address_space.writable_allocations(known, knows_all=knows_all)] == everything
