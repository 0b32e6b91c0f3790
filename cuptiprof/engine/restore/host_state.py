"""The parts of a training step's state that lie on the host, where a checkpoint does not reach."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from typing import Any


def holds_state(kind: type) -> bool:
    """Whether `HostState` needs to see the objects of a class, besides the tensors."""
    return is_generator(kind) or _is_for_training(kind)


def _is_for_training(kind: type) -> bool:
    torch = sys.modules.get("torch")
    if not torch:
        return False
    return issubclass(kind, (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler))


def is_generator(kind: type) -> bool:
    """Of random numbers: Python's, NumPy's, CuPy's or PyTorch's."""
    kinds = [random.Random]
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += numpy_random.BitGenerator, numpy_random.RandomState
    if cupy_random := sys.modules.get("cupy.random"):
        kinds.append(cupy_random.RandomState)
    if torch := sys.modules.get("torch"):
        kinds.append(torch.Generator)
    return issubclass(kind, tuple(kinds)) and not issubclass(kind, random.SystemRandom)


def _saved_generator(generator: Any) -> Callable[[], object]:
    """Returns what puts it back."""
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    if type(generator).__module__.startswith("cupy"):  # it has a seed for CuPy's kernels, besides cuRAND's generator
        return partial(_put_back, vars(generator), dict(vars(generator)))
    if not hasattr(generator, "get_state"):  # a BitGenerator
        return partial(setattr, generator, "state", generator.state)
    options = {"legacy": False} if hasattr(generator, "randn") else {}  # NumPy's RandomState
    return partial(generator.set_state, generator.get_state(**options))


class HostState:
    """The random generators; and PyTorch's gradients, optimizers, schedules and loss scales."""

    def __init__(self, objects: Sequence[Any]) -> None:
        """`objects` are the program's arrays, and those for which `holds_state` is true."""
        generators = {id(each): each for each in objects if is_generator(type(each))}
        self._undo = [_saved_generator(each) for each in generators.values()]
        self._parameters: list[Any] = []
        self._optimizers: list[Any] = []
        self._scalers: list[Any] = []
        if torch := sys.modules.get("torch"):
            self._save_torch(torch, objects)

    def restore(self) -> None:
        """What an optimizer has built since is dropped, so that each replay builds it as the first call did."""
        for undo in self._undo:
            undo()

    def tensors(self) -> Iterator[Any]:
        """The gradients, optimizer state and loss scales of the moment, which `restore` takes care of."""
        yield from (value for scaler in self._scalers for value in vars(scaler).values())
        yield from (parameter.grad for parameter in self._parameters if parameter.grad is not None)
        for optimizer in self._optimizers:
            yield from (value for state in optimizer.state.values() for value in _as_dict(state).values())

    def _save_torch(self, torch: Any, objects: Sequence[Any]) -> None:
        self._undo += map(_saved_generator, (torch.default_generator, *torch.cuda.default_generators))
        for each in objects:
            if _is_for_training(type(each)):
                self._save_entries(torch, vars(each))
            if isinstance(each, torch.amp.GradScaler):
                self._scalers.append(each)
            if isinstance(each, torch.optim.Optimizer):
                self._optimizers.append(each)
                for entries in (each.state, *map(_as_dict, each.state.values()), *each.param_groups):
                    self._save_entries(torch, entries)
            elif isinstance(each, torch.Tensor) and each.is_leaf and each.requires_grad:
                self._parameters.append(each)
                self._undo.append(partial(setattr, each, "grad", each.grad))

    def _save_entries(self, torch: Any, entries: MutableMapping[Any, Any]) -> None:
        """Adam counts its steps in tensors on the host, and changes them in place."""
        self._undo.append(partial(_put_back, entries, dict(entries)))
        for value in entries.values():
            if isinstance(value, torch.Tensor) and value.device.type == "cpu":
                self._undo.append(partial(value.detach().copy_, value.detach().clone()))


def _as_dict(state: Any) -> dict[Any, Any]:
    return state if isinstance(state, dict) else {}


def _put_back(entries: MutableMapping[Any, Any], saved: dict[Any, Any]) -> None:
    entries.clear()
    entries.update(saved)
