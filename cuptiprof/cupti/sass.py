"""SASS metrics: what each memory instruction moved, counted by code that CUPTI patches into the kernel."""

from __future__ import annotations

import ctypes
import functools
from collections import Counter, defaultdict

from cuptiprof.cupti import abi
from cuptiprof.cupti.cubins import Instruction

# Each under its name in a result's lines.
METRICS = {
    "sectors": "smsp__sass_sectors_mem_global",
    "ideal_sectors": "smsp__sass_sectors_mem_global_ideal",
    "wavefronts": "smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared",
    "ideal_wavefronts": "smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared_ideal",
    "local_sectors": "smsp__sass_sectors_mem_local",
}
_WHOLE_GPU = 0

Accesses = dict[Instruction, Counter[str]]


@functools.cache
def _configured(ordinal: int, chip: str) -> dict[int, str]:
    """Each metric's name, by its id. It is never undone, because CUPTI 13.0 then refuses a second configuration."""
    answers = {key: abi.sass_metric.attempt(chip.encode(), name.encode()) for key, name in METRICS.items()}
    keys = {found.metric.metricId: key for key, (status, found) in answers.items() if not status}
    configs = (abi.SassConfig * len(keys))(*((metric, _WHOLE_GPU) for metric in keys))
    abi.sass_configure(len(configs), configs, ordinal)
    return keys


class SassCounter:
    """Counts a context's kernels between each `start` and `stop`. Those run slower, and spoil any other counts."""

    def __init__(self, context: int, ordinal: int, chip: str) -> None:
        self._context, self._keys, self._started = context, _configured(ordinal, chip), False

    @property
    def counted(self) -> tuple[str, ...]:
        """Those of `METRICS` that the chip has."""
        return tuple(self._keys.values())

    def close(self) -> None:
        if self._started:
            abi.sass_disable.attempt(self._context)

    def start(self) -> None:
        """Each kernel is patched at its first launch, which may wait for the GPU."""
        abi.sass_enable(self._context, enableLazyPatching=True)
        self._started = True

    def stop(self) -> Accesses:
        """The GPU must be idle."""
        accesses = self._read()
        self._started = False
        abi.sass_disable(self._context)
        return accesses

    def _read(self) -> Accesses:
        sizes, accesses = abi.sass_sizes(self._context), defaultdict[Instruction, Counter[str]](Counter)
        records = (abi.SassRecord * sizes.numOfPatchedInstructionRecords)()
        values = ((abi.SassValue * sizes.numOfInstances) * len(records))()
        for record, own in zip(records, values, strict=True):
            record.structSize, record.pInstanceValues = ctypes.sizeof(abi.SassRecord), own
        if len(records):
            abi.sass_read(self._context, len(records), sizes.numOfInstances, records)
        for record, own in zip(records, values, strict=True):
            for each in (each for each in own if each.value):
                accesses[Instruction.of(record)][self._keys[each.metricId]] += each.value
        return accesses
