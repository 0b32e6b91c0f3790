"""Builds a file without its host code, where that fails to compile or only makes the build slow."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cuptiprof import scratch
from cuptiprof.binaries.source import headers
from cuptiprof.binaries.source.declarations import Unbalanced, declarations_in
from cuptiprof.binaries.source.host_code import Division, Part, divide, parts_of
from cuptiprof.binaries.source.preprocessor import WORD, Macros, code_of, open_conditions, without_directives
from cuptiprof.binaries.source.request import Built, Request, Unusable
from cuptiprof.binaries.source.sources import Include, Source, numbered_as, read_sources, write_copies
from cuptiprof.errors import WorkloadError, some

Build = Callable[[Request], tuple[Built, list[str] | None]]

_PLACE = re.compile(
    r"^(.+?)\((\d+)\): (?:catastrophic )?error"  # from the CUDA front end
    r"|^(?:In file included| +) from (.+?):(\d+)[:,]"  # a step on the way to an error of the host's preprocessor
    r"|^(.+?):(\d+):\d+: (?!warning|note)",  # and that error
    re.MULTILINE,
)
_INSTANTIATED_IN = re.compile(r"\bat line \d+ of (.+)")
# Kernels use these without asking where PyTorch, or another header that is now left out, brought them in.
_USUAL_HEADERS = """
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <type_traits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#ifndef FLT_MAX  // as under NVRTC
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#endif
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
"""
_NAMES_PYTORCH = re.compile(r"\b(torch|at|c10)\s*::")
_WAY_ROUND = (
    "Put the lines that only the host needs between `#ifndef KERNEL_ONLY` and `#endif`, and add -D KERNEL_ONLY. "
    "Or give the PTX or cubin from your own build, or profile the whole program with `cuptiprof run`."
)


class _Place(NamedTuple):
    """A line that a compiler's message names."""

    source: Source | None  # None in a library's header
    line: int


def build_device_code(request: Request, build: Build, failure: WorkloadError) -> tuple[Built, list[str] | None]:
    """`failure` is that of the whole file."""
    return _Reduction(request, build).build_with_less(failure)


def build_without_pytorch(request: Request, build: Build) -> tuple[Built, list[str] | None] | None:
    """Spares an extension PyTorch's headers, which take nvcc half a minute. None if its kernels may depend on them."""
    if not headers.has_only_pytorch(headers.reach_of(request)):
        return None
    reduction = _Reduction(request, build)
    if not reduction.leave_out_pytorch():
        return None
    with suppress(WorkloadError, Unusable):  # which the whole file will show again, if it is to blame
        try:
            built, read = reduction.build()
        except WorkloadError as failure:
            built, read = reduction.build_with_less(failure)
        return built._replace(note=None), read
    return None


class _Reduction:
    """What has been left out of a file so far. It only grows, so the attempts come to an end."""

    def __init__(self, request: Request, build: Build) -> None:
        self._request, self._build = request, build
        self._sources = read_sources(request)
        self._main = next(iter(self._sources.values()))
        given = "\n".join(f"#define {macro.replace('=', ' ', 1)}" for macro in _macros_given(request))
        self._macros = Macros([code_of(given), *(each.code for each in self._sources.values())])
        self._parts: dict[Source, list[Part]] = {}  # of the kernel file, and of each header that had an error
        self._unbalanced: list[Source] = []
        self._refused: set[Part] = set()
        self._headers: dict[str, str] = {}  # that are missing or do not compile, as written, each with its error
        self._adds_usual_headers = False
        self._division = Division()

    def leave_out_pytorch(self) -> bool:
        """Leaves out its headers and all host code. Returns whether the kernels are the same if the rest compiles."""
        for source in self._sources.values():
            self._split(source)
            included = (each.written for each in source.includes if each.written[1:].startswith(headers.OF_PYTORCH))
            self._headers.update(dict.fromkeys(included, "is slow to compile"))
        self._adds_usual_headers = True
        self._divide()
        may_differ = self._unbalanced or any(map(_may_depend_on_pytorch, self._division.kept))
        return "__global__" in self._division.used and not may_differ and not self._open_conditions()

    def build_with_less(self, failure: WorkloadError) -> tuple[Built, list[str] | None]:
        """Leaves out more for as long as the compiler's errors point at host code."""
        while self._learn_from(failure):
            try:
                return self.build()
            except WorkloadError as error:
                if self._misses_a_refused_part(error, failure):
                    break  # the earlier error was in something that device code needs
                failure = error
        raise WorkloadError("\n".join([str(failure), *self._advice(failure)]))

    def _learn_from(self, failure: WorkloadError) -> bool:
        """Leaves out what the errors point at. Returns whether another attempt may end differently."""
        places = list(self._places(failure))
        was_out = set(self._division.host)
        for source in dict.fromkeys([self._main, *(each.source for each in places if each.source)]):
            self._split(source)
        broken = self._broken_headers(failure, places)
        self._headers.update(broken)
        self._divide()
        self._refused.update(part for part in self._kept_at(places) if part.may_go_if_refused)
        self._divide()
        if "__global__" not in self._division.used or self._doubt():
            return False
        newly_out = [part for part in self._division.host if part not in was_out]
        only_in_kept_code = places and all(place.source and not _parts_at(newly_out, [place]) for place in places)
        if broken or (newly_out and not only_in_kept_code):
            return True
        if not self._adds_usual_headers and (self._headers or _NAMES_PYTORCH.search(self._main.code)):
            self._adds_usual_headers = True
            return bool(re.search(r"is undefined|has no member|must be a class or namespace", str(failure)))
        return False

    def build(self) -> tuple[Built, list[str] | None]:
        texts = {source: self._text_of(source) for source in self._sources.values()}
        with scratch.folder() as folder:
            text = write_copies(self._sources, texts, folder)
            if self._adds_usual_headers:
                text = _USUAL_HEADERS + numbered_as(self._main.path, text)
            built, read = self._build(replace(self._request, text=text))
        if read is not None:  # with the places where a missing header may yet be put
            read = [*headers.reach_of(self._request).places, *(each for each in read if not each.startswith(folder))]
        return built._replace(note=self._note(), uninstantiated=self._division.templates_launched_by_host()), read

    def _misses_a_refused_part(self, error: WorkloadError, earlier: WorkloadError) -> bool:
        """Whether code that had no error before has one now, and names something that the compiler refused."""
        new = set(self._places(error)) - set(self._places(earlier))
        failing = {word for part in self._kept_at(list(new)) for word in WORD.findall(part.code)}
        return any(failing.intersection(part.declaration.names) for part in self._refused)

    def _advice(self, failure: WorkloadError) -> Iterator[str]:
        """Says what was left out that device code may need, and what could not be left out."""
        places = list(self._places(failure))
        if doubt := self._doubt():
            yield doubt
        elif self._headers and "__global__" in self._division.used:
            yield "That was without the host code, and without these headers, in case the kernel needs one:"
            yield from (f"  {written}: {error}" for written, error in self._headers.items())
        for source in self._unbalanced:
            yield (
                f"The brackets in {source.path} do not pair up, so its host code could not be left out. "
                f"Check them first. If they are right and host code is in the way: {_WAY_ROUND}"
            )
        if needed := [
            part for part in _parts_at([*self._division.kept, *self._refused], places) if not _is_all_device_code(part)
        ]:
            name = next(iter([*needed[0].declaration.names, *WORD.findall(needed[0].head)]), "that declaration")
            yield (
                f"Host code is left out where it can be, but device code depends on {name}, so all of that must "
                f"compile. If its host code is in the way: {_WAY_ROUND}"
            )
        if any(part.is_device_code and _NAMES_PYTORCH.search(part.code) for part in self._kept_at(places)):
            yield "Device code that uses PyTorch's types needs nvcc, PyTorch itself, and `#include <torch/types.h>`."

    def _split(self, source: Source) -> None:
        if source not in self._parts and source not in self._unbalanced:
            try:
                self._parts[source] = list(parts_of(source, declarations_in(source.code, self._macros), self._macros))
            except Unbalanced:
                self._unbalanced.append(source)

    def _divide(self) -> None:
        whole = [without_directives(each.code) for each in self._sources.values() if each not in self._parts]
        also_kept = self._macros.with_bodies("\n;".join([self._request.kernel or "", *whole]))
        self._division = divide(self._parts, also_kept, self._refused)

    def _text_of(self, source: Source) -> str:
        spans = [part.span for part in self._division.host if part.source is source]
        spans += [_name_of(each, source) for each in source.includes if each.written in self._headers]
        return source.without(spans) if spans else source.text

    def _places(self, failure: WorkloadError) -> Iterator[_Place]:
        for found in _PLACE.finditer(str(failure)):
            path, line = filter(None, found.groups())
            if os.path.isabs(path):  # and not the line that asks for a template's instance
                yield _Place(self._sources.get(os.path.realpath(path)), int(line))

    def _kept_at(self, places: list[_Place]) -> list[Part]:
        return _parts_at(self._division.kept, places)

    def _broken_headers(self, failure: WorkloadError, places: list[_Place]) -> dict[str, str]:
        """Returns the libraries' headers that the errors come from, each with its error."""
        named = [
            include.written
            for source, line in places
            for include in (source.includes if source else ())
            if source and source.touches(include.span, line) and not include.path
        ]
        users = {os.path.realpath(path) for path in _INSTANTIATED_IN.findall(str(failure))} & self._sources.keys()
        if not named and not users and any(place.source is None for place in places):
            return self._headers_that_fail_alone()
        return {written: _first_error(failure) for written in named if written not in self._headers}

    def _headers_that_fail_alone(self) -> dict[str, str]:
        """NVRTC does not say which #include led to an error, so each is tried after those that compiled."""
        working, broken = "", {}
        includes = (each for source in self._sources.values() for each in source.includes)
        for written in dict.fromkeys(each.written for each in includes if not each.path):
            if written not in self._headers:
                text = f"{working}#include {written}\n"
                try:
                    self._build(replace(self._request, text=text, kernel=None))
                    working = text
                except WorkloadError as error:
                    broken[written] = _first_error(error)
        return broken

    def _open_conditions(self) -> list[str]:
        """Returns the macros that device code tests, and that a header which is left out might have defined."""
        if not self._headers:
            return []
        given = {macro.partition("=")[0] for macro in _macros_given(self._request)}
        codes = (code_of(self._text_of(source)) for source in self._sources.values())
        return list(dict.fromkeys(name for code in codes for name in open_conditions(code, self._division.used, given)))

    def _doubt(self) -> str | None:
        """A header in quotes is the project's own. Building without its settings would measure another kernel."""
        own = [each for each in self._headers if each.startswith('"')]
        if not own or not (macros := self._open_conditions()):
            return None
        return (
            f"{some(own)} could not be left out, since it may define {some(macros)}, which the device code tests. "
            "If only host code needs that header, remove its #include."
        )

    def _note(self) -> str:
        note = f"{self._request.path} does not compile as a whole, so its host code was left out"
        if self._headers:
            note += f", with {some(list(self._headers))}"
        if macros := self._open_conditions():
            return f"{note}. The device code tests {some(macros)}: if those headers set any of that, give it with -D."
        return f"{note}."


def _may_depend_on_pytorch(part: Part) -> bool:
    """Host code makes a template kernel's instances, and `using` can change which function a kernel calls."""
    words = set(WORD.findall(part.code))
    return {"template", "__global__"} <= words or ("using" in words and not words.isdisjoint(("torch", "at", "c10")))


def _macros_given(request: Request) -> list[str]:
    return [*request.define, *(flag[2:] for flag in request.flags if flag.startswith("-D"))]


def _first_error(failure: WorkloadError) -> str:
    lines = str(failure).splitlines()
    return next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[-1])


def _parts_at(parts: list[Part], places: list[_Place]) -> list[Part]:
    return [
        part for source, line in places for part in parts if part.source is source and source.touches(part.span, line)
    ]


def _name_of(include: Include, source: Source) -> tuple[int, int]:
    """Returns the span of the directive without the comment after it, which may go on in the next line."""
    start, end = include.span
    return start, source.code.index(include.written, start, end) + len(include.written)


def _is_all_device_code(part: Part) -> bool:
    return part.is_device_code and bool(part.declaration.names)
