"""What stands between a launch's angle brackets: `<<<GRID, BLOCK[, SHARED][, cluster=SHAPE][, cooperative]>>>`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from cuptiprof.binaries.signature import Signature
from cuptiprof.errors import InputError, shown
from cuptiprof.gpu.device import Device
from cuptiprof.gpu.module import Grouping, Shape
from cuptiprof.lexing import split_top_level
from cuptiprof.units import parse_count

MOST_THREADS = 1024
MOST_GRID = ((1 << 31) - 1, 65535, 65535)
_MOST_BLOCK = (1024, 1024, 64)
_MOST_IN_CLUSTER = 16
_FIRST_WITH_CLUSTERS = 90
_OPTION = re.compile(r"(cluster|cooperative)\s*(?:=(.*))?", re.DOTALL)
_TRUTH = {"true": True, "false": False}


class Configuration(NamedTuple):
    """A launch's shape, checked against its kernel."""

    grid: Shape
    block: Shape
    shared_bytes: int
    grouping: Grouping


def parse_configuration(
    text: str, signature: Signature, device: Device | None, capability: int, warn: Callable[[str], None]
) -> Configuration:
    parts = split_top_level(text)
    options = {option[1]: (option[2] or "").strip() for option in map(_OPTION.fullmatch, parts) if option}
    sizes = [part for part in parts if not _OPTION.fullmatch(part)]
    if len(sizes) not in (2, 3) or len(sizes) + len(options) != len(parts):
        raise InputError(
            f"<<<{text[:80]}>>> must be <<<GRID,BLOCK>>> or <<<GRID,BLOCK,SHARED_BYTES>>>. "
            "`cluster=SHAPE` and `cooperative` may follow, once each."
        )
    grid, block = _shape(sizes[0], "The grid", MOST_GRID), _block(sizes[1], signature)
    room = device.shared_bytes_per_block if device else (1 << 31) - 1
    shared_bytes = parse_count(sizes[2], "Shared memory", least=0, most=room) if sizes[2:] else 0
    if signature.uses_dynamic_shared and not sizes[2:]:
        warn(
            f"{signature.name} uses dynamic shared memory and is given none. Write <<<GRID,BLOCK,BYTES>>>; "
            "for Triton, BYTES is the compiled kernel's metadata.shared."
        )
    cluster = _cluster(options.get("cluster"), grid, signature, capability)
    if signature.reaches_cluster and not cluster:
        warn(f"{signature.name} works across a cluster and is given none. Write <<<GRID,BLOCK,cluster=BLOCKS>>>.")
    grouping = Grouping(cluster, _is_cooperative(options.get("cooperative"), signature))
    return Configuration(grid, block, shared_bytes, grouping)


def _block(text: str, signature: Signature) -> Shape:
    block = _shape(text, "The block", _MOST_BLOCK)
    threads, most = math.prod(block), min(signature.max_threads or MOST_THREADS, MOST_THREADS)
    if signature.required_block not in (None, block):
        raise InputError(f"The block is {block}, and the kernel requires {signature.required_block} (.reqntid).")
    if threads > most:
        why = "the kernel's own limit (.maxntid)" if most < MOST_THREADS else "the limit"
        raise InputError(f"The block has {threads:,} threads, and {why} is {most:,}. Use a smaller block.")
    return block


def _cluster(text: str | None, grid: Shape, signature: Signature, capability: int) -> Shape | None:
    required = signature.required_cluster
    cluster = required if text is None else _shape(text, "The cluster", (_MOST_IN_CLUSTER,) * 3)
    if not cluster:
        if signature.needs_cluster:
            raise InputError("The kernel must be launched in clusters. Write <<<GRID,BLOCK,cluster=BLOCKS>>>.")
        return None
    if capability < _FIRST_WITH_CLUSTERS:
        raise InputError(f"Clusters need sm_{_FIRST_WITH_CLUSTERS}, and this GPU is sm_{capability}. Use none.")
    if required not in (None, cluster):
        raise InputError(f"The cluster is {cluster}, and the kernel requires {required}. Leave cluster= out.")
    if math.prod(cluster) > _MOST_IN_CLUSTER:
        raise InputError(f"The cluster has {math.prod(cluster)} blocks. Use at most {_MOST_IN_CLUSTER}.")
    if any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
        raise InputError(f"The grid is {grid}, which clusters of {cluster} do not divide. Round the grid up.")
    return cluster


def _is_cooperative(text: str | None, signature: Signature) -> bool:
    if text and text.lower() not in _TRUTH:
        raise InputError(f"cooperative is {shown(text)}. Write `cooperative`, or `cooperative=false`.")
    return signature.syncs_grid if text is None else _TRUTH.get(text.lower(), True)


def _shape(text: str, what: str, most: Shape) -> Shape:
    listed = re.fullmatch(r"(?:dim3\s*)?\((.*)\)", text, re.DOTALL)
    parts = split_top_level(listed[1]) if listed and ("," in text or text.startswith("dim3")) else [text]
    if not 1 <= len(parts) <= 3:
        raise InputError(f"{what} is {shown(text)}. Give one to three sizes, like 256 or (32,4).")
    x, y, z = (
        parse_count(part, f"{what}'s {axis}", most=limit)
        for part, axis, limit in zip([*parts, "1", "1"], "xyz", most, strict=False)
    )
    return x, y, z
