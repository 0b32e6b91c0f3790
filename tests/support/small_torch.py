"""As much of PyTorch as its stacks show: modules, autograd's numbered nodes, an optimizer and a loader."""

import sys
import threading
from types import ModuleType, SimpleNamespace

SOURCES = {
    "torch.nn.modules.module": """
class Module:
    def __call__(self, *arguments):
        return self._call_impl(*arguments)

    def _call_impl(self, *arguments):
        return self.forward(*arguments)

    def named_children(self):
        return [(name, each) for name, each in vars(self).items() if isinstance(each, Module)]

    def parameters(self):
        return [vars(self)["weight"]] if "weight" in vars(self) else []

class Sequential(Module):
    def __init__(self, *layers):
        vars(self).update((str(number), each) for number, each in enumerate(layers))

    def forward(self):
        for _, each in self.named_children():
            each()
""",
    "torch.optim.optimizer": "def step(update):\n    update()",
    "torch.utils.data.dataloader": """
def fetch(load):
    load()

def _try_get_data(get):
    get()

get_data = _try_get_data
""",
    "library": "def call(work):\n    work()",
}


class Autograd:
    """`launch` gets a kernel's name."""

    def __init__(self, launch):
        self._launch, self._local, self._tape = launch, threading.local(), []

    def number(self):
        return getattr(self._local, "number", 0)

    def node(self):
        return getattr(self._local, "node", None)

    def op(self, name, *, is_view=False):
        """Its backward pass launches d_NAME."""
        self._tape.append((name, self.number()))
        self._local.number = self.number() + 1
        if not is_view:
            self._launch(name)

    def backward(self):
        def run():
            while self._tape:
                name, number = self._tape.pop()
                self._local.node = SimpleNamespace(name=lambda name=name: name, _sequence_nr=lambda at=number: at)
                self._launch(f"d_{name}")

        (thread := threading.Thread(target=run)).start()
        thread.join()


def install(monkeypatch, launch):
    """Returns all its names together."""
    autograd, names = Autograd(launch), {}
    for name, source in SOURCES.items():
        module = ModuleType(name)
        exec(compile(source, f"/site-packages/{name.replace('.', '/')}.py", "exec"), vars(module))
        names |= {key: value for key, value in vars(module).items() if not key.startswith("_")}
    core = SimpleNamespace(_current_autograd_node=autograd.node, _autograd=SimpleNamespace())
    core._autograd._get_sequence_nr = autograd.number
    monkeypatch.setitem(sys.modules, "torch._C", core)
    return SimpleNamespace(**names, op=autograd.op, backward=autograd.backward, core=core)
