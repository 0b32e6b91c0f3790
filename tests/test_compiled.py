"""From a line of Inductor's code to the module and the line of its source nodes."""

import sys
from types import SimpleNamespace

import pytest
from support import small_torch

from cuptiprof.events.log import MemoryLog
from cuptiprof.recording.scopes import Scopes
from cuptiprof.recording.stacks import frames
from cuptiprof.recording.stacks.finder import OwnerFinder

GENERATED = """
def call(launch):
    # Topologically Sorted Source Nodes: [{}], Original ATen: [aten.view, aten.sin, aten.mul]
    stream0 = 0
    launch()  # kernel.run(
    launch()
"""
LISTING = """
class GraphModule(torch.nn.Module):
    def forward(self, tangent):
         # File: /home/model.py:12 in forward, code: x = self.act(x)
        mul_7: "bf16[8][1]cuda:0" = torch.ops.aten.mul.Tensor(tangent, 2)
        # No stacktrace found for following nodes
        sin = torch.ops.aten.cos.default(mul_7)
"""


class Graph:
    def __init__(self, nodes):
        self.graph = SimpleNamespace(nodes=nodes)

    def named_parameters(self):
        return []


def node(name, line, *paths):
    stack = f'  File "/home/model.py", line 30, in forward\n    x\n  File "/home/model.py", line {line}, in forward\n'
    modules = {path: (f"L['self']{path}", Graph) for path in paths}
    return SimpleNamespace(name=name, meta={"stack_trace": stack, "nn_module_stack": modules})


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Returns the owners of the two launches in generated code with those source nodes, called by a layer."""
    finder, found = OwnerFinder(MemoryLog("run"), Scopes(per_thread=True)), []
    torch = small_torch.install(monkeypatch, None)
    view = SimpleNamespace(overloads=lambda: ["default"], default=SimpleNamespace(is_view=True))
    package = SimpleNamespace(__file__="/torch/__init__.py", ops=SimpleNamespace(aten=SimpleNamespace(view=view)))
    monkeypatch.setitem(sys.modules, "torch", package)
    monkeypatch.setitem(frames._sources, __file__, frames.Source(frames.Whose.PYTHON, ""))
    dynamo = {"__name__": "torch._dynamo.eval_frame"}
    exec(compile("def _fn(fn): fn()", "/torch/_dynamo/eval_frame.py", "exec"), dynamo)
    graph = Graph([node("sin", 11, ".mlp", ".mlp.up"), node("mul", 12, ".mlp", ".mlp._modules['act']")])

    def module(**children):
        made = torch.Module()
        vars(made).update(children)
        return made

    layers = [module(mlp=module(up=module(), act=module())) for _ in range(2)]
    model = torch.Sequential(*layers)

    def run(names, *, backward=False):
        (path := tmp_path / f"{len(found)}.py").write_text(GENERATED.format(names))
        generated = {"__name__": "torch._inductor.runtime.compile_tasks.abc"}
        exec(compile(path.read_text(), path, "exec"), generated)

        def function():
            generated["call"](lambda: found.append(finder.find("triton")))

        if backward:
            function.inductor_post_grad_graph_str = LISTING
            torch.core._current_autograd_node = lambda: SimpleNamespace(name=str, _sequence_nr=int)
            dynamo["_fn"](function)
            return found[-2:]
        function.named_parameters = graph.named_parameters
        for layer in layers:
            layer.forward = lambda: dynamo["_fn"](function)
        model()
        return found[-2:]

    return run


def test_a_fused_kernel_has_its_ops_its_last_line_and_the_module_around_all_its_nodes(compiled):
    fused, other = compiled("sin, mul")
    assert (fused.op, fused.nodes, fused.place.line) == ("fused mul, sin", ("sin", "mul"), 12)
    assert (fused.module, fused.folded) == ("Sequential.1.mlp", "Sequential.*.mlp")
    assert (other.op, other.nodes, other.module) == (None, (), "Sequential.1")  # the comment is not about it
    assert compiled("mul")[0].module == "Sequential.1.mlp.act"


def test_the_backward_pass_goes_by_inductors_listing_and_not_by_names(compiled):
    compiled("sin")
    listed, unlisted = (compiled(names, backward=True)[0] for names in ("mul_7", "sin"))
    assert (listed.stage, listed.folded, listed.place.line) == ("backward", "Sequential.*.mlp.act", 12)
    assert listed.module == "Sequential.*.mlp.act"  # one graph served both layers
    assert (unlisted.module, unlisted.op) == (None, "fused mul, sin")
