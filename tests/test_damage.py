"""After any mode, the program has computed what a plain run computes, or the mode has refused."""

import gc
import os
import random
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy
import pytest
from support.tools import MIB, codes

import cuptiprof
from cuptiprof.cupti.status import MULTIPLE_SUBSCRIBERS
from cuptiprof.engine.restore import guard
from cuptiprof.engine.restore.host_state import HostState

QUICK = {"metrics": "l1.load_sectors", "repeat": 2}


def restored(work, **options):
    return cuptiprof.profile(work, restore=True, **QUICK, **options)


def by_kernel(work, **options):
    with cuptiprof.Profiler(per_kernel=True, **QUICK, **options) as prof, prof.range("step"):
        work()
    return prof.result


def versions(fake, *arrays):
    fake.machine.drain()
    return [array.allocation.version for array in arrays]


@contextmanager
def loader(action=int):
    """Another thread. Yields a function that has it do `action` once, and waits for that."""
    turns, done = threading.Semaphore(0), threading.Semaphore(0)
    stopping = threading.Event()

    def serve():
        while turns.acquire() and not stopping.is_set():
            action()
            done.release()

    thread = threading.Thread(target=serve, name="loader")
    thread.start()
    try:
        yield lambda: (turns.release(), done.acquire())
    finally:
        stopping.set()
        turns.release()
        thread.join()


@pytest.mark.parametrize("cache", ["cold", "warm", "keep"])
def test_an_array_that_the_first_call_builds_in_pooled_memory_keeps_its_contents(fake, cache):
    pool, weights, built = fake.array(MIB).allocation, fake.array(MIB), []

    def step():
        if not built:
            built.append(type(weights)(fake, pool))
            built[0].update()
        built[0].read()
        weights.update()

    result = restored(step, cache=cache)
    assert versions(fake, built[0], weights) == [1, 1]
    assert {launch.found for launch in fake.launches if launch.name == "read"} == {(1,)}
    assert "replays-differ" not in codes(result)


def test_a_new_view_of_an_old_array_is_restored_with_it(fake):
    weights, views = fake.array(MIB), []

    def step():
        views[:] = [type(weights)(fake, weights.allocation)]
        views[0].update()

    restored(step)
    assert versions(fake, weights) == [1]


@pytest.mark.parametrize("per_kernel", [False, True])
def test_state_that_the_first_call_builds_is_refused_before_any_restore(fake, per_kernel):
    kind, pool, built, weights = type(fake.array(1)), fake.array(MIB).allocation, [], fake.array(MIB)

    def count():
        built[:] = built or [kind(fake, pool)]
        built[0].update(), weights.update()

    with pytest.raises(cuptiprof.InputError, match="changes an array that its first call built"):
        restored(count, per_kernel=per_kernel)
    assert (versions(fake, built[0], weights), "restore" in fake.story) == ([2, 2], False)


@pytest.mark.parametrize("exists", [True, False], ids=["from the start", "from the first call"])
@pytest.mark.parametrize("options", [{}, {"per_kernel": True}, {"per_kernel": True, "replay": "step"}], ids=str)
def test_an_array_that_is_replaced_by_its_successor_is_refused_before_any_restore(fake, exists, options):
    weights, cache = fake.array(MIB), [fake.array(MIB)] * exists

    def step():
        for each in cache:
            each.read()
        cache[:] = [fake.array(MIB)]
        weights.update()

    with pytest.raises(cuptiprof.InputError, match="replaces an array that it reads"):
        restored(step, **options)
    assert (versions(fake, weights), "restore" in fake.story) == ([2 - exists], False)


def test_arrays_and_generators_that_the_program_has_frozen_are_seen_too(fake):
    """Servers call gc.freeze() once they have started."""
    weights, cache, generator = fake.array(MIB), [fake.array(MIB)], random.Random(0)
    gc.freeze()
    try:
        restored(lambda: (weights.update(), generator.random()))
        with pytest.raises(cuptiprof.InputError, match="replaces an array"):
            restored(lambda: (cache[0].read(), cache.__setitem__(0, fake.array(MIB))))
        assert not any(each is weights for each in gc.get_objects())  # it is still frozen
    finally:
        gc.unfreeze()
    plain = random.Random(0)
    assert generator.random() == [plain.random(), plain.random()][1]


def test_an_output_may_take_the_place_of_the_last(fake):
    weights, output = fake.array(MIB), [fake.array(MIB)]

    def step():
        output[:] = [fake.array(MIB)]
        output[0].update(), weights.update()

    restored(step)
    assert versions(fake, weights) == [1]


@pytest.mark.parametrize("experiment", [cuptiprof.contend, cuptiprof.split])
@pytest.mark.parametrize("reads_last", [True, False], ids=["a cache", "an output"])
def test_an_experiment_refuses_a_cache_before_any_restore_and_takes_an_output(fake, experiment, reads_last):
    weights, pool = fake.array(MIB), [fake.array(MIB).allocation for _ in "ab"]
    kept = [] if reads_last else [type(weights)(fake, pool[0])]

    def step(stream):
        if reads_last and kept:
            kept[0].read(stream)
        pool.reverse()
        kept[:] = [type(weights)(fake, pool[0])]
        kept[0].update(stream), weights.update(stream)

    with pytest.raises(cuptiprof.InputError, match="replaces an array") if reads_last else ExitStack():
        experiment(cuptiprof.Launch(step), "stream:size=64M", restore=True, repeat=2)
    calls = fake.launched.count("update") // 2
    assert (versions(fake, weights), "restore" in fake.story) in (([0], True), ([calls], False))


@pytest.mark.parametrize("measure", [cuptiprof.contend, cuptiprof.split, cuptiprof.profile])
def test_an_optimizers_state_may_be_built_used_and_dropped(fake, monkeypatch, measure):
    weights, pool, state = fake.array(MIB), fake.array(MIB).allocation, []
    monkeypatch.setattr(HostState, "tensors", lambda self: iter(state))
    monkeypatch.setattr(HostState, "restore", lambda self: state.clear())

    def step(stream):
        state[:] = state or [type(weights)(fake, pool)]
        state[0].update(stream), weights.update(stream)

    is_pair = measure is not cuptiprof.profile
    measure(cuptiprof.Launch(step), *["stream:size=64M"] * is_pair, restore=True, repeat=2)
    assert versions(fake, weights) == [0 if is_pair else 1]


def test_a_list_that_grows_is_refused_before_any_restore(fake):
    losses = []
    with pytest.raises(cuptiprof.InputError, match="keeps more arrays"):
        restored(lambda: (losses.append(fake.array(4)), losses[-1].update()))
    assert versions(fake, *losses) == [1, 1]


def test_the_programs_own_generators_are_put_back(fake):
    def generators():
        return random.Random(1), numpy.random.default_rng(1), numpy.random.RandomState(1)

    own, plain, drawn = generators(), generators(), set()
    restored(lambda: (drawn.add(tuple(each.random() for each in own)), fake.launch("work")))
    assert drawn == {tuple(each.random() for each in plain)}
    assert [each.random() for each in own] == [each.random() for each in plain]


def test_pytorchs_generators_are_found_wherever_they_are_kept(fake):
    torch = pytest.importorskip("torch")
    local, nested = torch.Generator(), {"by name": (torch.Generator(),)}
    with cuptiprof.Profiler(restore=True, **QUICK) as prof:
        for _ in prof.replays():
            with prof.range("step"):
                drawn = torch.rand(1, generator=local).item(), torch.rand(1, generator=nested["by name"][0]).item()
    assert drawn == (torch.rand(1, generator=torch.Generator()).item(),) * 2


@pytest.mark.parametrize("measure", [cuptiprof.profile, partial(cuptiprof.profile, per_kernel=True), cuptiprof.contend])
def test_an_optimizers_update_is_refused_until_the_user_has_chosen(fake, measure):
    torch = pytest.importorskip("torch")
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    step = cuptiprof.Launch(lambda stream: (weight.sum().backward(), optimizer.step(), fake.launch("work", stream)))
    with pytest.raises(cuptiprof.InputError, match=r"\(SGD\)[^$]*record\(\).*restore=True.*restore=False"):
        measure(step)
    assert weight.item() == 1
    measure(step, restore=False)
    assert weight.item() < 0


def test_every_replay_draws_the_same_random_numbers_and_the_stream_goes_on_as_after_one(fake):
    def draw():
        return random.random(), numpy.random.random()

    random.seed(1), numpy.random.seed(1)
    plain = [draw(), draw()]
    random.seed(1), numpy.random.seed(1)
    drawn = set()
    restored(lambda: (drawn.add(draw()), fake.launch("work")))
    assert [*drawn, draw()] == plain


def test_an_optimizer_a_schedule_and_gradients_end_as_after_one_step(fake):
    torch = pytest.importorskip("torch")

    def train(first):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
        optimizer = torch.optim.Adam(model.parameters(), lr=0)  # the weights are on the host, and would not be restored
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)

        def step():
            model(torch.ones(4)).sum().backward()
            optimizer.step()
            schedule.step()
            fake.launch("work")

        first(step)
        state = optimizer.state[model[0].weight]
        return state["step"].item(), state["exp_avg"].tolist(), model[0].weight.grad.tolist(), schedule.last_epoch

    assert train(restored) == train(lambda step: step())


@pytest.mark.parametrize("heard", [True, False], ids=["heard", "beside torch.profiler"])
def test_freeing_what_a_checkpoint_covers_stops_short_of_the_restore(fake, heard):
    data, cached = fake.array(MIB), [fake.cuMemAlloc(MIB)]
    fake.failing = {} if heard else {"cuptiSubscribe": MULTIPLE_SUBSCRIBERS}

    def work():
        data.update()
        fake.cuMemFree(cached.pop())

    with pytest.raises(cuptiprof.InputError, match="freed memory"):
        restored(work)
    assert "restore" not in fake.story
    assert versions(fake, data) == [1]


def test_scratch_memory_may_come_and_go_inside_a_replay(fake):
    data = fake.array(MIB)
    restored(lambda: (fake.cuMemFree(fake.cuMemAlloc(MIB)), data.update()))
    assert versions(fake, data) == [1]


def test_a_restore_never_undoes_another_threads_work(fake):
    data, slots = fake.array(MIB), fake.array(MIB)
    with loader(slots.update) as load, pytest.raises(cuptiprof.InputError, match=r"another thread.*loader"):
        restored(lambda: (data.update(), load()))
    assert versions(fake, data, slots) == [1, 1]


def test_an_idle_thread_is_no_reason_to_refuse(fake):
    data = fake.array(MIB)
    with loader():
        restored(data.update)
    assert versions(fake, data) == [1]


def test_another_threads_copy_waits_while_a_launch_is_replayed(fake):
    data, slots = fake.array(MIB), fake.array(MIB)

    def copy():
        fake.program_calls("cuMemcpyHtoDAsync_v2")
        slots.allocation.version += 1

    copier = threading.Thread(target=copy)

    def mid_replay(done, total):
        if done == 1:
            copier.start()
            copier.join(0.2)

    with cuptiprof.Profiler(per_kernel=True, progress=mid_replay, **QUICK) as prof, prof.range("step"):
        data.update()
        copier.join()
    assert versions(fake, data, slots) == [1, 1]


@pytest.mark.parametrize("call", ["cuCtxEnablePeerAccess", "cuMulticastCreate"])
def test_launches_are_not_replayed_once_memory_is_shared_with_a_peer(fake, call):
    result = by_kernel(lambda: (fake.launch("before"), fake.program_calls(call), fake.launch("all_reduce")))
    assert [each.name for each in result] == ["before"]
    assert fake.launched.count("all_reduce") == 1
    assert any("all_reduce" in each.message and "--nvtx" in each.message for each in result.findings)


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_one_of_several_ranks_refuses_to_replay_before_anything_runs(fake, run, cli, monkeypatch, variable):
    monkeypatch.setenv(variable, "8")
    done = run("--set", "memory", "train.py")
    assert (done.code, done.out) == (2, "")
    assert "8 ranks" in done.err and "--replay application" in done.err
    with pytest.raises(cuptiprof.InputError, match="8 ranks"):
        restored(lambda: fake.launch("work"))
    assert not fake.launches
    assert run("--nvtx", "train.py").code == run("train.py").code == run("--per-kernel", "train.py").code == 0
    assert (len(cuptiprof.load("r.json").ranges), "save" in fake.story) == (4, False)
    assert cli("range", "stream:size=1M", "--per-kernel", "--set", "dram", "-o", "own.json").code == 0
    assert cuptiprof.load("own.json").ranges


@pytest.mark.parametrize(("kind", "launches"), [("KERNEL", 2), ("MEM_ALLOC", 1), ("HOST", 1)])
def test_a_graph_that_cannot_run_twice_is_launched_once_and_named(fake, kind, launches):
    fake.obeys_replacements = False  # so that each is measured whole

    def work():
        fake.launch_graph(fake.graph_of(lambda stream: fake.launch("node", stream, kind=kind)))

    result = by_kernel(work)
    assert fake.launched.count("node") == launches
    assert ("not-measured" in codes(result)) == (launches == 1)


@pytest.mark.parametrize("where", ["profiler", "range", "replays"])
def test_a_forked_child_that_leaves_makes_no_call_to_the_gpu(fake, monkeypatch, where):
    def leave_as_child(here):
        if here == where:
            monkeypatch.setattr(os, "getpid", lambda: -1)
            fake.calls.clear()
            raise SystemExit

    with pytest.raises(SystemExit), cuptiprof.Profiler(restore=where == "replays", metrics="l1.load_sectors") as prof:
        for _ in prof.replays() if where == "replays" else [None]:
            with prof.range("step"):
                fake.launch("work")
                leave_as_child("replays")
                leave_as_child("range")
        leave_as_child("profiler")
    assert [name for name in fake.calls if not name.startswith("cuptiProfilerHost")] == []


@pytest.mark.parametrize("after", [False, True])
def test_contend_keeps_what_the_first_call_builds_and_undoes_every_run(fake, after):
    pool, weights, built = fake.array(MIB).allocation, fake.array(MIB), []

    def step(stream):
        if not built:
            built.append(type(weights)(fake, pool))
            built[0].update(stream)
        built[0].read(stream)
        weights.update(stream)

    cuptiprof.contend(cuptiprof.Launch(step), "stream:size=64M", restore=True, repeat=2, after=after)
    assert versions(fake, built[0], weights) == [1, 0]
    assert {launch.found for launch in fake.launches if launch.name == "read"} == {(1,)}


def test_contend_refuses_before_it_runs_the_work_again(fake):
    weights, cached = fake.array(MIB), [fake.cuMemAlloc(MIB)]
    victim = cuptiprof.Launch(lambda stream: (weights.update(stream), cached and fake.cuMemFree(cached.pop())))
    with pytest.raises(cuptiprof.InputError, match="freed memory"):
        cuptiprof.contend(victim, "stream:size=64M", restore=True)
    assert versions(fake, weights) == [1]


def test_the_garbage_collector_frees_nothing_under_a_launchs_checkpoint(fake):
    collecting = set()
    by_kernel(lambda: fake.launch("work"), progress=lambda *_: collecting.add(gc.isenabled()))
    assert (collecting, gc.isenabled()) == ({False}, True)


def test_a_graph_is_not_restored(fake):
    with pytest.raises(cuptiprof.InputError, match="setup="):
        restored(cuptiprof.Launch(fake.array(MIB).update, graph=True))
    assert not fake.launches


def test_threads_that_cannot_be_heard_are_a_reason_to_refuse(fake):
    fake.failing = {"cuptiSubscribe": MULTIPLE_SUBSCRIBERS}
    with loader(), pytest.raises(cuptiprof.InputError, match=r"cannot be seen \(loader\). Nothing has run"):
        restored(fake.array(MIB).update)


def test_a_thread_that_the_first_call_starts_is_watched_too(fake):
    slots = fake.array(MIB)
    with ExitStack() as threads, pytest.raises(cuptiprof.InputError, match="another thread"):
        restored(lambda: threads.enter_context(loader(slots.update))())
    assert versions(fake, slots) == [1]


def test_sharing_is_remembered_from_the_warm_up_and_from_range_to_range(fake):
    first_call = ["cuCtxEnablePeerAccess"]
    with cuptiprof.Profiler(per_kernel=True, **QUICK) as prof:
        for _ in prof.replays():
            for name in "ab":
                with prof.range(name):
                    first_call and fake.program_calls(first_call.pop())
                    fake.launch("all_reduce")
    assert (fake.launched.count("all_reduce"), codes(prof.result)) == (4, {"not-measured"})


def test_a_stream_that_the_program_was_given_outlives_the_measurement_and_is_used_again(fake, monkeypatch):
    data, given, destroyed = fake.array(MIB), [], []
    monkeypatch.setattr(fake, "cuStreamDestroy", destroyed.append, raising=False)

    def work(stream):
        given.append((int(stream), stream.window_bytes()))
        stream.set_window(data.allocation.address, MIB)
        data.read(stream)

    for _ in range(2):
        cuptiprof.profile(cuptiprof.Launch(work), metrics="l1.load_sectors", repeat=1)
    handle = given[0][0]
    assert given == [(handle, 0), (handle, MIB)] * 2
    assert destroyed and handle not in destroyed


def test_no_python_runs_while_the_runtime_loads_a_library():
    """It holds a lock then, and a thread of CuPy's may wait for that while it holds Python."""
    heard = guard.watched(writes=True)
    assert ("cuMemAlloc_v2" in heard, [name for name in heard if name.startswith("cuLibraryLoad")]) == (True, [])
