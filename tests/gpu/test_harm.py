"""A replay undoes only what its kernel did. Each program must print what it prints by itself, as `measure` checks."""

import pytest
from support.tools import codes, run_cli, run_python

import cuptiprof
from cuptiprof.formulas import SM_READ_HITS, SM_READS

TWO_PASSES = f"{SM_READS},{SM_READ_HITS}"
QUICK = {"metrics": SM_READS, "repeat": 2}
IN_PLACE = """
import torch
x, y = torch.zeros(3, device="cuda"), torch.zeros(1 << 23, device="cuda")
for _ in range(2):
    y.add_(1), x.add_(y[-1].item())
print(x.tolist(), y[0].item())
"""
MANAGED = """
import cupy, signal
cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
x, ticks, calls = cupy.zeros(8), cupy.zeros(1), []
ticks += 0
signal.signal(signal.SIGALRM, lambda *_: (calls.append(1), ticks.__iadd__(1)))
signal.setitimer(signal.ITIMER_REAL, 0.03)
for _ in range(3):
    x += 1
while not calls:
    pass
print(int(x[0]), int(ticks[0]))
"""
CUPY_DRAWS = """
import cupy, cuptiprof
out = cupy.zeros(1000)

def same_as_plain(make, draw, setup=None):
    work = lambda: out.__setitem__(..., draw(generator))
    sums = []
    for measured in (False, True):
        generator = make()
        work()
        try:
            if measured:
                cuptiprof.profile(work, restore=True, setup=setup and (lambda: setup(generator)), set="dram", repeat=2)
            else:
                setup and setup(generator), work()
        except cuptiprof.InputError:
            print("refused", end=" ")
        sums.append((float(out.sum()), float(draw(generator).sum())))
    print(sums[0] == sums[1])

legacy = lambda: cupy.random.RandomState(0)
same_as_plain(legacy, lambda each: each.rand(1000))
same_as_plain(legacy, lambda each: each.rand(1000), lambda each: each.seed(1))
same_as_plain(legacy, lambda each: each.beta(1, 2, 1000))
same_as_plain(lambda: cupy.random.default_rng(0), lambda each: each.random(1000))
"""
HIDDEN = """
import threading, cupy, cuptiprof
runtime = cupy.cuda.runtime
add = cupy.RawKernel('extern "C" __global__ void add(int** table) { ++**table; }', "add")
pinned = cupy.cuda.alloc_pinned_memory(4)
threading.Thread(target=threading.Event().wait, daemon=True).start()
for name, free, *stream in [("malloc", runtime.free), ("mallocAsync", runtime.freeAsync, 0)]:
    blocks = [getattr(runtime, name)(1 << 16, *stream) for _ in range(96)]
    counter = blocks.pop(45)  # which is left alone in the middle of its page
    runtime.memset(counter, 0, 4), [free(each, *stream) for each in blocks]
    table = cupy.empty(1 << 20, "u8")
    table[0] = counter
    with cuptiprof.Profiler(per_kernel=True, metrics="l2.read_hit_pct", repeat=2) as prof, prof.range("step"):
        add((1,), (1,), (table,))
    runtime.memcpy(pinned.ptr, counter, 4, runtime.memcpyDeviceToHost)
    print(name, memoryview(pinned).cast("B")[0], not prof.result.omissions)
"""


def passes(result):
    """How many of the two passes each launch got."""
    return [sum(each[name].median is not None for name in (SM_READS, SM_READ_HITS)) for each in result]


@pytest.mark.parametrize("writer", ["pinned", "registered", "managed", "process"])
def test_what_others_write_to_host_memory_is_kept(measure, writer):
    result = measure("", f"harm {writer}", metrics=TWO_PASSES)
    assert (len(result.ranges), min(passes(result)), all(each.time_ns.median for each in result)) == (3, 1, True)
    assert "--replay application" in result.omissions[0].message


@pytest.mark.parametrize(
    ("programs", "wanted"),
    [
        ("traps heap surface handler", [2] * 10),
        ("every-kind printing pool", [2] * 15),
        ("writing-pinned surface heap", [1] * 6),
    ],
)
def test_a_launch_is_replayed_where_it_can_be_undone(measure, programs, wanted):
    result = measure("", f"harm {programs}", metrics=TWO_PASSES)
    assert (passes(result), "not-measured" in codes(result)) == (wanted, 1 in wanted)


def test_the_sampled_run_leaves_traps_alone_too(measure):
    assert len(measure("", "harm traps", metrics=None).ranges) == 3


def test_a_kernel_prints_before_its_assertion_fails(built):
    done = run_cli("run", "--metrics", TWO_PASSES, built / "harm", "assert")
    assert (done.returncode, done.stdout) == (9, "the value is 0\ncudaErrorAssert\n")
    assert done.stderr.count("Assertion") == 1


@pytest.mark.parametrize(("options", "metrics"), [("", TWO_PASSES), ("--nvtx", SM_READS)])
def test_the_time_out_does_not_end_the_program(measure, options, metrics):
    [only] = measure(f"{options} --timeout 0.2", "harm long", metrics=metrics)
    assert only.time_ns.median == pytest.approx(6e8, rel=0.01)


@pytest.mark.frameworks
@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorchs_launches_are_replayed_beside_its_threads_and_pinned_memory(torch, tmp_path, allocator):
    (tmp_path / "p.py").write_text(IN_PLACE)
    arguments = "run", "--metrics", TWO_PASSES, "-o", "r.json", "p.py"
    done = run_cli(*arguments, cwd=tmp_path, env={"PYTORCH_CUDA_ALLOC_CONF": allocator})
    assert done.stdout == "[3.0, 3.0, 3.0] 2.0\n", done.stderr
    assert passes(cuptiprof.load(tmp_path / "r.json")) == [2] * 6, done.stderr


@pytest.mark.frameworks
def test_a_python_program_with_managed_memory_and_a_signal_handler(torch, tmp_path):
    (tmp_path / "p.py").write_text(MANAGED)
    done = run_cli("run", "--metrics", TWO_PASSES, "-o", "r.json", "p.py", cwd=tmp_path)
    assert (done.stdout, set(passes(cuptiprof.load(tmp_path / "r.json")))) == ("3 1\n", {2}), done.stderr


@pytest.mark.frameworks
def test_an_array_that_is_replaced_by_its_successor_is_refused_after_one_call(torch):
    state = {"cache": torch.ones(1, 1024, device="cuda"), "output": torch.ones(8, device="cuda")}

    def grow():
        state["cache"] = torch.cat([state["cache"], state["cache"][-1:] + 1])

    with pytest.raises(cuptiprof.InputError, match="replaces an array"):
        cuptiprof.profile(grow, restore=True, **QUICK)
    assert state["cache"][:, 0].tolist() == [1, 2]

    cuptiprof.profile(lambda: state.update(output=state["cache"].add_(1) * 2), restore=True, **QUICK)
    assert (state["cache"][:, 0].tolist(), state["output"][:, 0].tolist()) == ([2, 3], [4, 6])


@pytest.mark.frameworks
def test_a_generator_of_the_programs_own_and_state_that_is_offloaded_are_put_back(torch):
    generator, counts = torch.Generator("cuda"), torch.zeros(4).pin_memory()

    def draw():
        counts.copy_(counts.cuda() + 1)
        return torch.rand(4, device="cuda", generator=generator).sum().item()

    generator.manual_seed(0)
    _, second = draw(), draw()
    generator.manual_seed(0)
    cuptiprof.profile(draw, restore=True, **QUICK)
    assert (draw(), counts.tolist()) == (second, [4] * 4)

    with pytest.raises(cuptiprof.InputError, match="pinned memory has changed"):  # which any thread could have done
        cuptiprof.profile(lambda: (counts.add_(1), torch.ones(4, device="cuda").sum().item()), restore=True, **QUICK)
    assert counts.tolist() == [5] * 4


@pytest.mark.frameworks
def test_cupys_generators_end_as_after_one_call_or_are_refused(torch):
    assert run_python(CUPY_DRAWS) == "refused True\nTrue\nTrue\nTrue\n"


@pytest.mark.frameworks
def test_a_small_allocation_from_before_a_profiler_is_found_or_keeps_one_pass(torch):
    assert run_python(HIDDEN) == "malloc 1 True\nmallocAsync 1 False\n"


@pytest.mark.frameworks
def test_a_training_step_is_refused_before_its_update(torch):
    weight = torch.ones(4, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)

    def step():
        optimizer.zero_grad(), weight.sum().backward(), optimizer.step()

    with pytest.raises(cuptiprof.InputError, match=r"record\(\).*restore=True.*restore=False"):
        cuptiprof.profile(step, **QUICK)
    assert weight.tolist() == [1] * 4
    cuptiprof.profile(step, restore=False, **QUICK)
    assert weight.tolist() == [-2] * 4
