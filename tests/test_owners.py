"""Each launch's op, module and line: from stacks on the stand-in, and in the views."""

import builtins
import csv
import functools
import io
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx
from support import small_torch
from support.fake.driver_api import PRIMARY
from support.scripts import SECTORS
from support.tools import MIB, codes, run_python

import cuptiprof
from cuptiprof.analysis.owners import NO_MODULE, NO_STACK
from cuptiprof.analysis.program.lanes import lanes
from cuptiprof.events.log import MemoryLog
from cuptiprof.recording import trace_writer
from cuptiprof.recording.scopes import Scopes
from cuptiprof.recording.stacks import bursts, frames
from cuptiprof.recording.stacks.backward import ForwardLaunches
from cuptiprof.recording.stacks.finder import OwnerFinder
from cuptiprof.recording.stacks.host import HostLooks
from cuptiprof.recording.tracing import Tracing
from cuptiprof.result.owners import Owner

MODEL = """
from builtins import torch

class Linear(torch.Module):
    def __init__(self):
        self.weight = 1

    def forward(self):
        torch.op("gemm")  # linear

class Rotation(torch.Module):
    def forward(self):
        torch.op("rotate")

rotation = Rotation()

class Block(torch.Module):
    def __init__(self):
        self.up, self.down = Linear(), Linear()

    def forward(self):
        self.up()
        rotation()
        torch.op("slice", is_view=True)
        torch.op("gelu")  # activation
        self.down()

class Model(torch.Module):
    def __init__(self):
        self.layers, self.head = torch.Sequential(Block(), Block(), Block()), Linear()

    def forward(self):
        self.layers()
        self.head()

model = Model()

def train(steps):
    for step in range(steps):
        push("step")
        model()
        torch.op("loss")  # loss
        torch.backward()
        torch.step(lambda: read(8, "adam"))  # optimizer
        FAKE.slow_call()  # wait
        pop()
"""
OWN_LAUNCHES = {"Model.layers.*.up": 6, "Model.layers.*.down": 6, "Model.layers.*": 15, "Model.head": 2}


@pytest.fixture
def torch(fake, monkeypatch):
    """A kernel of the backward pass reads twice as much."""

    def launch(name):
        fake.context = fake.context or PRIMARY
        fake.array(2 * MIB if name.startswith("d_") else MIB).read(name=name)

    monkeypatch.setitem(frames._sources, small_torch.__file__, frames.Source(frames.Whose.PYTHON, ""))
    monkeypatch.setitem(frames._sources, __file__, frames.Source(frames.Whose.PYTHON, ""))
    monkeypatch.setattr(builtins, "torch", small_torch.install(monkeypatch, launch), raising=False)
    return builtins.torch


@pytest.fixture
def watch(measure, torch):
    return lambda code, *options, **expected: measure(MODEL + code, *options, metrics=None, **expected)


def line_of(comment):
    return next(at for at, text in enumerate(Path("p.py").read_text().splitlines(), 1) if text.endswith(f"# {comment}"))


def launches(rows, steps):
    return {row.name: row.launches / steps for row in rows}


def test_stacks_of_a_few_steps_name_the_launches_of_all(watch):
    result = watch("train(60)")
    steps, rows = result.step.count, result.events.activity
    assert launches(result.by_module(), steps) == {**OWN_LAUNCHES, NO_MODULE: 2, "optimizer": 1}
    unfolded = launches(result.by_module(full=True), steps)
    assert [unfolded[f"Model.layers.{at}{name}"] for at in range(3) for name in ("", ".up", ".down")] == [5, 2, 2] * 3
    assert (rows["owner"].all(), rows["heard"].sum() // 32, steps) == (True, 8, 59 - 8)
    assert not rows["heard"][lanes(result.events)[0].steady_places].any() and not result.step.is_slowed


def test_the_backward_pass_is_charged_to_its_forward_line_and_shown_beside_it(watch):
    result = watch("train(60)")
    at_line = {row.line: row for row in result.by_line()}
    linear, steps = at_line[line_of("linear")], result.step.count
    assert (linear.launches / steps, linear.dram_read_bytes / steps / MIB) == (14, approx(7 * 3, rel=0.02))
    assert (Path(linear.file).name, linear.function, linear.forward_ns + linear.backward_ns) == (
        "p.py",
        "forward",
        linear.time_ns,
    )
    assert linear.backward_ns > 1.3 * linear.forward_ns
    assert at_line[line_of("activation")].launches / steps == 3 * 3  # with the backward pass of the view before it
    update = {row.name: row for row in result.by_module()}["optimizer"]
    assert (at_line[line_of("loss")].launches / steps, update.forward_ns, update.backward_ns) == (2, 0, 0)


def test_exact_counts_have_the_same_owners(measure, torch):
    result = measure(MODEL + "train(3)", "--step", "step")
    assert launches(result.by_module(), 1) == {**OWN_LAUNCHES, NO_MODULE: 2, "optimizer": 1}
    head = {row.name: row for row in result.by_module()}["Model.head"]
    assert (head.metrics[SECTORS] * 32 / MIB, head.line) == (approx(3, rel=0.02), line_of("linear"))


def test_a_replayed_launch_has_its_line_and_a_librarys_beside_it(measure, torch):
    result = measure("from builtins import torch\ntorch.call(lambda: None), torch.call(FAKE.array(64).read)  # here")
    [row] = result.by_line()
    assert (row.name, row.library_function) == (f"p.py:{line_of('here')} > library.py:2", "call")


def test_record_takes_stacks_unless_told_not_to(fake):
    def recorded(**options):
        with cuptiprof.record(**options) as recording:
            fake.array(MIB).read(name="scale")
        return recording.result

    [row] = recorded().by_op()
    assert (row.name, row.file, row.function) == ("kernel scale", __file__, "recorded")
    with pytest.raises(cuptiprof.InputError, match="has no call stacks, so its ops are not known"):
        recorded(stacks=False).by_op()


GRAPHS = """
def body(stream):
    data.read(stream, name="scale")  # first
    data.read(stream, name="add")
    data.read(stream, name="scale")  # second
    FAKE.note_launch("unheard", stream, shape=(1,) * 6)

def other(stream):
    data.read(stream, name="scale")  # third

data = FAKE.array(1 << 20)
graphs = FAKE.graph_of(body), FAKE.graph_of(other)
for step in range(3):
    push("step")
    for graph in graphs:
        FAKE.launch_graph(graph)  # launch
    pop()
"""


@pytest.mark.parametrize("options", [(), ("--step", "step", "--metrics", SECTORS)], ids=["sampled", "exact"])
def test_a_graphs_kernels_have_the_lines_of_their_capture(measure, options):
    result = measure(GRAPHS, *options, metrics=None)
    found = [(each.name, each.owner.place.line) for each in result][:5]
    first, second, third, launch = map(line_of, ("first", "second", "third", "launch"))
    assert found == [("scale", first), ("add", first + 1), ("scale", second), ("unheard", launch), ("scale", third)]


def test_a_later_phase_is_heard_once_a_check_meets_it(watch, monkeypatch):
    monkeypatch.setattr(trace_writer, "_TICK_SECONDS", 1000)
    made = []
    monkeypatch.setattr(
        bursts.Bursts, "resume", lambda own, resume=bursts.Bursts.resume: (made.append(own), resume(own))
    )
    monkeypatch.setattr(builtins, "check", lambda: made[0].check(), raising=False)
    code = """
train(12)
model(), torch.op("loss"), check(), torch.backward()
FAKE.array(64).read(name="once")
for number in range(700):
    if number == 20:
        check()
    FAKE.array(64).read(name="late")  # late
"""
    result = watch(code)
    rows = result.events.activity
    late = [each for each in result if each.name == "late"]
    assert {each.owner.place.line for each in late} == {line_of("late")}
    assert (result["once"].owner, rows["heard"][-700:].nonzero()[0][[0, -1]].tolist()) == (None, [20, 532])
    assert not rows["heard"][32 * 10 : -700].any()  # a check in the midst of a backward pass begins no burst


def test_what_has_no_owner_is_one_row_that_says_why(watch, monkeypatch):
    monkeypatch.setattr(trace_writer, "_TICK_SECONDS", 1000)
    result = watch("for _ in range(300): read(8, 'a')\nread(800_000, 'b'), read(800_000, 'c')")
    for rows in (result.by_op(), result.by_module(), result.by_line()):
        assert launches(rows, 1)[NO_STACK] == 2


def test_a_failure_to_read_a_stack_costs_only_owners(watch, torch, fake):
    torch.core._current_autograd_node = lambda: 1 / 0
    result = watch("train(2)")
    assert (len(fake.launched), len(result.ranges), codes(result)) == (64, 64, {"not-measured"})
    assert "ZeroDivisionError" in result.findings[0].message


def test_the_views_as_tables_json_and_csv(watch, cli):
    result = watch("train(60)")
    table = cli("report", "r.json", "--by", "module").out
    assert "\nlayers.*.up " in table and "backward" in table and "Model.layers" not in table
    assert "\nlayers.2.up " in cli("report", "r.json", "--by", "module", "--full").out
    listed = json.loads(cli("report", "r.json", "--by", "module", "--full", "--format", "json").out)["modules"]
    assert [row["name"] for row in listed] == [row.name for row in result.by_module(full=True)]
    first, *_ = csv.DictReader(io.StringIO(cli("report", "r.json", "--by", "line", "--csv").out))
    assert (first["line"], first["function"], float(first["backward_ns"]) > 0) == (
        str(line_of("linear")),
        "forward",
        True,
    )
    assert f"p.py:{line_of('linear')} " in cli("report", "r.json").out  # in the table of kernels


def test_a_line_has_its_text_until_that_is_edited(watch, cli):
    watch("train(60)")
    assert f'p.py:{line_of("linear")}  torch.op("gemm")' in cli("report", "r.json", "--by", "line").out
    assert "torch.op" not in Path("r.json").read_text()
    Path("p.py").write_text(Path("p.py").read_text().replace('op("gemm")', 'op("other work")'))
    table = cli("report", "r.json", "--by", "line").out
    assert ('op("gelu")' in table, "other work" in table, 'op("gemm")' in table) == (True, False, False)


@pytest.mark.parametrize("option", ["--no-stacks", "--set=time"])
def test_a_run_without_stacks_refuses_those_views(watch, cli, option):
    result = watch("train(6)", option)
    assert (result.events.owners, result.events.activity["heard"].any()) == ((), False)
    for done in (cli("report", "r.json", "--by", "line"), cli("run", option, "--by", "op", "p.py")):
        assert (done.code, option.replace("=", " ") in done.err) == (2, True)


@pytest.mark.parametrize(("gap_ns", "advised"), [(100_000, []), (400_000, []), (5_000_000, ["host"])])
def test_steps_that_were_all_slowed_by_their_stacks_say_so_and_blame_only_long_gaps(watch, cli, gap_ns, advised):
    result = watch(f"for _ in range(6): train(1); FAKE.machine.now += {gap_ns}")
    of_host = [each.code for each in result.advice if each.code in ("wait", "launches", "host")]
    assert (result.step.is_slowed, of_host) == (True, advised)
    assert "--no-stacks" in cli("report", "r.json").out


def test_a_copy_and_a_wait_have_their_lines_in_every_step(watch):
    result = watch("for _ in range(40):\n    train(1)\n    FAKE.slow_call('cuMemcpyDtoH_v2', 900_000)  # copy")
    gap = result.by_gap()[0]
    assert (gap.detail, gap.line, gap.count) == ("inside cuMemcpyDtoH", line_of("copy"), result.step.count)
    assert result.step.count < 35


@pytest.mark.parametrize(
    ("call", "stage"),
    [
        ("torch.fetch(wait)", "loader"),
        ("torch.get_data(wait)", "loader-wait"),
        ("torch.get_data(lambda: torch.fetch(wait))", "loader"),  # as when it unpacks a batch that has come
    ],
)
def test_the_host_is_seen_where_it_waits(torch, tmp_path, call, stage):
    owner = seen_waiting(script := tmp_path / "loop.py", f"def main():\n    {call}\n", torch=torch)
    assert (owner.stage, owner.place.file, owner.place.line) == (stage, str(script), 2)
    assert Path(owner.library.file).name == "dataloader.py"


@pytest.mark.parametrize("decorator", ["", "@functools.wraps(print)"])
def test_a_function_that_has_only_been_entered_has_not_kept_the_gpu_waiting(tmp_path, decorator):
    code = f"""\
def main():
    sys.setprofile(eval("lambda *_: wait()", dict(wait=wait)))  # which stops the thread where Python gives up the GIL
    entered()
{decorator}
def entered():
    pass
"""
    assert seen_waiting(tmp_path / "loop.py", code, sys=sys, functools=functools).place.line == 3


def seen_waiting(script, code, **names):
    """Returns the owner that a look finds while the code's `main`, on another thread, is in `wait()`."""
    script.write_text(code)
    names["wait"] = (ended := threading.Event()).wait
    exec(compile(code, script, "exec"), names)
    (thread := threading.Thread(target=names["main"])).start()
    finder = OwnerFinder(MemoryLog("run"), Scopes(per_thread=True))
    finder.thread, looks, seen = thread.ident, HostLooks(finder), []
    while len(seen) < 2:
        before = time.time_ns()
        looks.wait(ended, 0.02)
        seen += looks.take()
    ended.set()
    time_ns, owner = seen[-1]
    assert before < time_ns < time.time_ns()
    return owner


NATIVE = {
    "libcuda.so.1": 'extern "C" void cuLaunchKernel(void (*callback)()) { callback(); }',
    "app.so": """
        extern "C" void cuLaunchKernel(void (*)());
        typedef void (*Callback)();
        extern "C" void cudaLaunchKernel(Callback callback) { cuLaunchKernel(callback); }
        void __device_stub__scale(Callback callback) { cudaLaunchKernel(callback); }
        void scale(Callback callback) { __device_stub__scale(callback); }
        namespace solver { static void relax(Callback callback) { scale(callback); } }
        extern "C" void start(Callback callback) { solver::relax(callback); }""",
    "libtorch_cpu.so": """
        extern "C" void cuLaunchKernel(void (*)());
        namespace at::_ops {
          struct add__Tensor { static void redispatch(void (*)()); };
          void add__Tensor::redispatch(void (*callback)()) { cuLaunchKernel(callback); }
          struct linear { static void call(void (*)()); };
          void linear::call(void (*callback)()) { add__Tensor::redispatch(callback); }
        }
        extern "C" void start(void (*callback)()) { at::_ops::linear::call(callback); }""",
}
IN_CALLBACK = """
import ctypes, sys
from cuptiprof.recording.stacks.native import NativeStack
stack = NativeStack()
def callback():
    place = stack.launching_function("_Z5scalePFvvE")
    print(stack.op(), place and place.function, place and place.file.endswith("/app.so"))
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
for path in sys.argv[2:]:
    ctypes.CDLL(path).start(ctypes.CFUNCTYPE(None)(callback))
"""


def test_a_native_stack_has_the_function_that_launched_and_the_innermost_op(tmp_path):
    for name, source in NATIVE.items():
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
    of_app, of_op = run_python(IN_CALLBACK, *(tmp_path / name for name in NATIVE)).splitlines()
    assert (of_app, of_op.split()[0]) == ("None solver::relax True", "add__Tensor")


def test_xla_names_its_ops_in_ranges(measure):
    code = """
push("Thunk:#name=jit(step)/transpose(jvp(block0))/dot_general,hlo_op=custom-call.1#", "TSL")
read(8, "gemm")
pop("TSL")
"""
    [launch] = measure(code, "--by", "op")
    assert (launch.owner.op, launch.owner.module, launch.owner.stage) == ("dot_general", "step.block0", "backward")


def test_after_a_break_the_first_launch_is_not_taken_for_that_of_the_latest_node():
    forward, (loss, ones) = ForwardLaunches(), (Owner("loss"), Owner("ones"))
    node = SimpleNamespace(_sequence_nr=lambda: 4)
    forward.add(5, loss, in_backward=False)
    assert forward.of_node(node, ()) == loss
    forward.forget()
    forward.add(5, ones, in_backward=False)
    assert forward.of_node(node, ()) is None


def test_a_rare_launch_or_copy_never_gets_its_neighbours_owner(watch, monkeypatch):
    monkeypatch.setattr(trace_writer, "_TICK_SECONDS", 1000)
    code = """
for number in range(1, 60):
    model(), torch.op("loss"), torch.backward()
    FAKE.slow_call("cuMemcpyDtoH_v2", 10_000)
    if number % 20 == 0:
        read(8, "adam"), model.head(), read(8, "splitKreduce")
        FAKE.slow_call("cuMemcpyDtoH_v2", 900_000)
"""
    result = watch(code)
    assert {each.owner for each in result if each.name == "adam"} == {None}
    spans = result.events.spans
    assert spans["owner"][spans["duration_ns"] > 900_000].tolist() == [0, 0]


@pytest.mark.parametrize("name", ["splitKreduce", "lean_reduction_kernel"])
def test_a_split_kernels_reduction_goes_with_it_even_if_it_was_never_heard(watch, monkeypatch, name):
    monkeypatch.setattr(trace_writer, "_TICK_SECONDS", 1000)
    result = watch(f"for n in range(40): model(), n > 30 and read(8, '{name}'), torch.op('loss'), torch.backward()")
    assert {each.owner.module for each in result if each.name == name} == {"Model.head"}


def test_another_threads_copy_takes_neither_the_backward_pass_nor_the_looks(watch, monkeypatch):
    made = []
    monkeypatch.setattr(
        "cuptiprof.recording.stacks.traced.HostLooks", lambda finder: made.append(finder) or HostLooks(finder)
    )
    copy = "in_a_thread(lambda: (read(8, 'prefetch'), FAKE.slow_call('cuMemcpyHtoD_v2')))"
    result = watch(f"for _ in range(3): model(), {copy}, torch.backward()\n{copy}")
    assert {each.owner.module for each in result if each.name == "d_gelu"} == {f"Model.layers.{at}" for at in range(3)}
    assert made[0].thread == threading.get_ident()


def test_two_models_of_one_class_and_a_module_that_layers_share(watch):
    code = """
other = Model()
for _, block in other.layers.named_children():
    block.shared = rotation
model(), other()
"""
    result = watch(code)
    assert [each.owner.module for each in result if each.name == "rotate"] == [
        f"{model}.layers.{at}" for model in ("Model", "Model#2") for at in range(3)
    ]


def test_a_program_that_captures_in_every_step_is_soon_left_alone(measure):
    code = """
data = FAKE.array(64)
for _ in range(20):
    graph = FAKE.graph_of(lambda stream: data.read(stream))  # capture
    FAKE.launch_graph(graph)
    FAKE.program_calls("cuGraphExecDestroy", graph)
"""
    assert [each.owner.place.line == line_of("capture") for each in measure(code, metrics=None)] == [True] * 8 + [
        False
    ] * 12


def test_a_program_that_keeps_updating_graphs_which_it_did_not_capture_is_soon_left_alone(fake, watch):
    code = """
read(8), FAKE.graph_of(lambda stream: None)
for _ in range(9):
    FAKE.program_calls("cuGraphExecUpdate_v2", 77, 78)
FAKE.is_heard = "cuGraphExecUpdate_v2" in __import__("cuptiprof").cupti.callbacks.Subscriber.current._heard
"""
    watch(code)
    assert not fake.is_heard


def test_a_program_that_captures_parts_of_its_graph_again_in_every_step_is_soon_left_alone(measure, monkeypatch):
    """As XLA does with its calls of cuBLAS. In the end, a capture costs no stack, and the recorder does no work."""
    code = """
data = FAKE.array(64)
graph = FAKE.graph_of(lambda stream: data.read(stream))
for step in range(30):
    note(step)
    for _ in range(3):
        FAKE.captured(lambda stream: data.read(stream, name="part"))
    note(None)
    FAKE.launch_graph(graph)
"""
    steps, stacks, work = [None], [], []
    find, catch_up = OwnerFinder.find, Tracing.catch_up
    monkeypatch.setattr(trace_writer, "_TICK_SECONDS", 1000)
    monkeypatch.setattr(builtins, "note", steps.append, raising=False)
    monkeypatch.setattr(OwnerFinder, "find", lambda *args: (stacks.append(steps[-1]), find(*args))[1])
    monkeypatch.setattr(Tracing, "catch_up", lambda own: (work.append(steps[-1]), catch_up(own)))
    measure(code, metrics=None)
    assert [step for step in stacks if step is not None] == sorted([*range(8)] * 3)
    assert set(work) == {None, *range(16)}  # until the sampler has been told of enough launches


def test_graphs_that_are_all_captured_first_and_instantiated_when_needed_keep_their_lines(measure):
    code = """
data = FAKE.array(64)
for source in [FAKE.captured(lambda stream: data.read(stream)) for _ in range(20)]:  # capture
    graph = FAKE.cuGraphInstantiate(source, 0)
    FAKE.launch_graph(graph), FAKE.launch_graph(graph)
"""
    assert [each.owner.place.line for each in measure(code, metrics=None)] == [line_of("capture")] * 40
