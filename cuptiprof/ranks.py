"""This process's place among those of one job, as its launcher has told it."""

from __future__ import annotations

import os
import sys

# Under mpirun in a Slurm job, every rank has the same SLURM_PROCID.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
_RANK_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def this_rank() -> int | None:
    return next(iter(_numbers(_RANKS)), None)


def rank_count() -> int:
    """How many processes this one may exchange GPU data with, itself included."""
    counts = _numbers(_RANK_COUNTS)
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        counts.append(distributed.get_world_size())
    return max(counts, default=1)


def _numbers(variables: tuple[str, ...]) -> list[int]:
    return [int(os.environ[name]) for name in variables if os.environ.get(name, "").isdecimal()]
