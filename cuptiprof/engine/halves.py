"""Takes the FP16 instructions that only move a number out of the count of FP16 operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

from cuptiprof.binaries.halves import Fp16Code, fp16_code
from cuptiprof.cupti import cubins

Launch = tuple[str, Sequence[int]]  # a symbol, with its grid and then its block
_COUNTERS = {name: f"sm__sass_thread_inst_executed_op_h{name}_pred_on.sum" for name in ("add", "mul", "fma")}


def without_moves(counts: Mapping[str, float], launches: Sequence[Launch]) -> dict[str, float]:
    """Returns the counts of those launches' arithmetic. It is exact unless one operation serves both purposes.

    Then each move is taken to run once in each thread, since loops keep their constants in registers.
    """
    found, known_cubins = dict(counts), len(cubins.known().by_checksum)
    kernels = [(_code_of(symbol, known_cubins), math.prod(shape)) for symbol, shape in launches]
    known = [(code, threads) for code, threads in kernels if code]
    for operation, counter in _COUNTERS.items():
        moves = sum(code.moves[operation] * threads for code, threads in known)
        everything = sum(code.all[operation] * threads for code, threads in known)
        if moves and len(known) == len(kernels):
            count = counts[counter]
            found[counter] -= count if moves == everything else min(count * moves / everything, moves)
    return found


@functools.lru_cache(4096)
def _code_of(symbol: str, known_cubins: int) -> Fp16Code | None:
    """Among kernels with one name, as Triton makes, it is the one with the most arithmetic."""
    candidates = [code[symbol] for checksum in list(cubins.known().by_checksum) if symbol in (code := _read(checksum))]
    return max(candidates, key=lambda code: (code.all - code.moves).total(), default=None)


@functools.cache
def _read(checksum: int) -> dict[str, Fp16Code]:
    return fp16_code(cubins.known().by_checksum[checksum])
