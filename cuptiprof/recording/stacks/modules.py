"""The paths of the PyTorch modules on a stack."""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from cuptiprof.recording.stacks.frames import source_of

COMPILED = "_orig_mod"  # the only child of what torch.compile returns


class ModulePath(NamedTuple):
    """Where a module is in its model, as it is and with repeated layers folded."""

    whole: str
    folded: str

    def child(self, name: str, folded: str | None = None) -> ModulePath:
        return ModulePath(f"{self.whole}.{name}", f"{self.folded}.{folded or name}")


class Modules:
    """Learns the names of a model's modules when it first meets the model. It keeps none of them alive."""

    def __init__(self) -> None:
        self._paths: dict[int, tuple[weakref.ref[Any], ModulePath]] = {}  # by id, since a module may have no hash
        self._models: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # by their names

    def innermost(self, frames: Sequence[FrameType]) -> Any:
        """Returns that module, if there is one. From then on it has a `path`.

        One with no parameters that is no part of its caller may serve many callers, and so counts as its caller.
        """
        module = next(_called(frames), None)
        if module is None or self.path(module):
            return module
        caller = None
        for each in reversed(list(_called(frames))):
            outer, own = self.path(caller), getattr(each, COMPILED, each)
            if not self.path(each) and (not outer or _has_parameters(each)):
                self._learn(each, self.path(own) or self._new_path(own, outer), set())
            caller = each if self.path(each) else caller
        return caller

    def path(self, module: Any) -> ModulePath | None:
        reference, path = self._paths.get(id(module), (None, None))
        return path if reference and module is not None and reference() is module else None

    def _new_path(self, module: Any, outer: ModulePath | None) -> ModulePath:
        """A second model of one class, as a teacher is beside its student, gets a number."""
        kind = type(module).__name__
        if outer:
            return outer.child(kind)
        names = (kind if number == 1 else f"{kind}#{number}" for number in itertools.count(1))
        name = next(each for each in names if self.path(self._models.get(each)) != (each, each))
        self._models[name] = module
        return ModulePath(name, name)

    def _learn(self, module: Any, path: ModulePath, met: set[int]) -> None:
        """A module that has two names gets the first, or with no parameters none."""
        met.add(id(module))
        self._paths[id(module)] = weakref.ref(module), path
        children = list(module.named_children())
        numbered = Counter(type(child) for name, child in children if name.isdigit())
        for name, child in children:
            folded = None
            if name.isdigit() and numbered[type(child)] > 1:
                folded = "*" if len(numbered) == 1 else f"*{type(child).__name__}"
            if id(child) not in met:
                self._learn(child, path if name == COMPILED else path.child(name, folded), met)
            elif not _has_parameters(child):
                self._paths.pop(id(child), None)


def _has_parameters(module: Any) -> bool:
    return any(True for _ in module.parameters())


def _called(frames: Sequence[FrameType]) -> Iterator[Any]:
    """Yields the modules, from the innermost out.

    Reading a frame's locals keeps them alive until it ends. These frames have only what their callers hold too.
    """
    for frame in frames:
        if frame.f_code.co_name == "_call_impl" and source_of(frame).module == "torch.nn.modules.module":
            yield frame.f_locals["self"]
