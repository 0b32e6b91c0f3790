"""Knows a kernel again by any name that cuptiprof, ncu or its author gives it."""

from __future__ import annotations

import functools
import re

from cuptiprof.errors import InputError, shown
from cuptiprof.expressions import Expression
from cuptiprof.lexing import split_top_level
from cuptiprof.names.templates import CUT, SCOPE, gist, without_filler
from cuptiprof.names.words import LEAST_START, WORD

_UNSAID = re.compile(r"^void |\(anonymous namespace\)::|<unnamed>::|\[abi:\w+\]|\bconst\b|\([\w ]+\)(?=-?\d)")
_NUMBER = re.compile(r"\b(\d+)[ul]+\b", re.IGNORECASE)
_ORDINAL = re.compile(r" \[\d+\]$")  # tells apart kernels whose short names are the same
_CXX_NAME = re.compile(r"(?:\(anonymous namespace\)::|<unnamed>::)?\w[\w :<>,.*&()\[\]{}#-]*")
_LONGEST = 4096
_NEVER_SHORTENED = 20  # characters, for which any table has room


def split_parameters(demangled: str) -> tuple[str, str | None]:
    """The qualified name, and the parameter list where there is one."""
    text = demangled.removeprefix("void ").replace("(anonymous namespace)::", "")
    depth = 0
    for at in range(len(text) - 1, -1, -1) if text.endswith(")") else ():
        depth += {")": 1, "(": -1}.get(text[at], 0)
        if not depth:
            return re.sub(r"\[abi:\w+\]", "", text[:at]), text[at + 1 : -1]
    return text, None


def spells(text: str, demangled: str) -> bool:
    """Whether it is the whole name, however numbers, `const` and spaces are written: `fold<32>` for `fold<32u>`."""
    forms = [_canonical(each) for each in (demangled, split_parameters(demangled)[0])]
    return _canonical(text) in [*forms, *(SCOPE.sub("", form) for form in forms)]


def _canonical(text: str) -> str:
    text = _NUMBER.sub(r"\1", _UNSAID.sub("", text.strip()))
    text = re.sub(r"\b(true|false)\b", lambda found: str(int(found[0] == "true")), text)
    return "".join(text.split())


def abbreviates(text: str, demangled: str) -> bool:
    """Whether a table could show the kernel so, as in `vectorized..<Mul,AUnary>` or `direct_copy<float>`."""
    name = split_parameters(demangled)[0]
    text, unscoped = _ORDINAL.sub("", text.strip()), SCOPE.sub("", name)
    if len(unscoped) <= _NEVER_SHORTENED and unscoped.count("<") < 2:
        return False
    stem, operation = gist(name)
    stems = (stem, *(operation or ()))
    written, bracket, inside = text.removesuffix(">").partition("<")
    if text != unscoped and bracket and any(_is_cut_from(written, each, name) for each in stems):
        return _are_marks_of(unscoped, inside) and _has_words(name, inside)
    return any(_is_cut_from(text, whole, name) for whole in (name, unscoped, *stems))


def _are_marks_of(name: str, listed: str) -> bool:
    """Whether it is a few words that tell it from its like, and not another instance's arguments."""
    marks = listed.split(",")
    numbers = iter(re.findall(r"\b\d+", name))
    in_order = all(mark.rstrip("ul") in numbers for mark in marks if mark.rstrip("ul").isdecimal())
    has_fewer = name.count("<") > 1 or "(" in name or len(marks) <= name.count(",") or len(marks) == 1
    return in_order and has_fewer and len(set(marks)) == len(marks) and " " not in listed


def _is_cut_from(text: str, whole: str, name: str) -> bool:
    """Whether it is the start of `whole`, and then either its end or words from anywhere in `name`."""
    start, cut, rest = text.partition(CUT)
    if not cut or len(start) < LEAST_START or not whole.startswith(start):
        return text == whole
    return whole[len(start) :].endswith(rest) or _has_words(name, rest)


def _has_words(name: str, listed: str) -> bool:
    wanted = set(WORD.findall(listed))
    return bool(wanted) and wanted <= {*WORD.findall(name), *WORD.findall(without_filler(name))}


class KernelPattern(Expression):
    """A regular expression to search a demangled name for, or a name as it was printed."""

    def __init__(self, text: str, *, called: str) -> None:
        self._name = text if _is_name(text) else None
        try:
            super().__init__(text.removeprefix("regex:"), called=called)
        except InputError:
            if not self._name or "(" not in text:
                raise
            super().__init__(re.escape(text), called=shown(text))  # such as `f(float**)`

    def found_in(self, name: str) -> bool:
        return super().found_in(name) or bool(self._name and _names(self._name, name))


def _is_name(text: str) -> bool:
    if len(text) > _LONGEST or text.startswith("regex:") or ".*" in text or not _CXX_NAME.fullmatch(text):
        return False
    try:
        split_top_level(text)
    except InputError:
        return False
    return True


@functools.lru_cache(4096)
def _names(text: str, demangled: str) -> bool:
    return spells(text, demangled) or abbreviates(text, demangled)
