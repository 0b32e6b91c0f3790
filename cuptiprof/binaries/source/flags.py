"""Flags as they are pasted from a build line, less those about its targets, its output and its host code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

RELOCATABLE = "-rdc=true"
_TARGETS = ("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code")
_OUTPUTS = ("-o", "--output-file", "-x", "--x", "-c", "--compile", "-shared", "--shared", "-ptx", "-cubin", "-fatbin")
_INCLUDE = ("-I", "--include-path")
_RDC = ("-rdc", "--relocatable-device-code")
_HOST = ("-Xcompiler", "--compiler-options", "-ccbin", "--compiler-bindir")
_WITH_VALUE = frozenset({*_TARGETS, *_OUTPUTS[:4], *_INCLUDE, *_RDC, *_HOST, "-std", "--std"})
_NOT_FOR_NVRTC = re.compile(rf"-O\d|-g|-l(?!ineinfo).+|-L.+|--?(expt|extended)-.+|({'|'.join(_HOST)})=.*", re.DOTALL)


class Flags(NamedTuple):
    """Include folders are kept apart, so that their headers can be watched."""

    include: tuple[str, ...]
    others: tuple[str, ...]


def sort_out(words: Sequence[str]) -> Flags:
    include, others = [], []
    for flag in _with_values(words):
        name, _, value = flag.partition("=")
        if name in _INCLUDE or flag.startswith("-I"):
            include += (value if name in _INCLUDE else flag[2:]).split(",")
        elif flag in ("-dc", "--device-c") or (name in _RDC and value == "true"):
            others.append(RELOCATABLE)
        elif name not in (*_TARGETS, *_OUTPUTS):
            others.append(flag)
    return Flags(tuple(include), tuple(others))


def for_nvrtc(flags: Sequence[str]) -> list[str]:
    return [flag for flag in flags if not _NOT_FOR_NVRTC.fullmatch(flag)]


def _with_values(words: Sequence[str]) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        yield f"{word}={next(remaining, '')}" if word in _WITH_VALUE else word
