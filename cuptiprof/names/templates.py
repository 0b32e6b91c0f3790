"""What a C++ kernel does, read from its name. In a library, a general kernel is given the operation as an argument."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from cuptiprof import limits

CUT = ".."  # where a short name leaves something out
SCOPE = re.compile(r"\b\w+::")
_TOKEN = re.compile(r"\w+|::|[<>,(){}]")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
# Words that could be in any kernel's name.
_FILLER = re.compile(r"(?:kernel|impl|cuda|gpu|functor)\d*", re.IGNORECASE)
_TYPE = re.compile(
    r"bool|char|short|long|complex|_*(?:nv_)?(?:u?int|[bt]?float|double|half|fp)(?:\d+(?:x\d+)?)?(?:_u?e\d\w*|_t)?",
    re.IGNORECASE,
)
_VALUE = re.compile(r"\d\w*|true|false|void|signed|unsigned")
# Arguments that describe the data or the tuning, and not the operation.
_PLUMBING = frozenset(
    {"array", "tuple", "traits", "metadata", "params", "policy", "config", "info", "calculator", "layout", "shape"}
    | {"type", "iterator", "state", "strided", "cast"}
)
# An argument that has only these words says how the operation is applied, and another says what it is.
_ADAPTER = frozenset({"a", "b", "unary", "binary", "ternary", "pointwise", "op", "scalar", "list", "tensor"})
# A kernel that does whatever it is given.
_WRAPPER = re.compile(r"elementwise|apply|launch|for_each|parallel|agent|transform(?!er)|^reduce$", re.IGNORECASE)


@dataclass
class _Term:
    """A name with its template arguments. Of `a::b::c<x>::d`, it is `c`, and its scope is `b`."""

    name: str = ""
    scope: str = ""
    arguments: list[_Term] = field(default_factory=list)
    is_closed: bool = False  # what follows is a member, or a lambda inside it


def gist(name: str) -> tuple[str, Sequence[str] | None]:
    """The kernel's own name, and the one argument that names its operation, if there is one."""
    kernel = _parsed(name)
    operation = _operation(kernel.arguments, limits.NESTING)
    if stem := without_filler(kernel.name):
        return stem, [without_filler(operation)] if operation else []
    # A name such as `Kernel2` only wraps the real one.
    return (operation, None) if operation else (kernel.scope or kernel.name or name, [])


def is_wrapper(stem: str) -> bool:
    return bool(_WRAPPER.search(stem))


def data_type(name: str) -> str:
    """The first type of a number that it names, or nothing."""
    return next((token.strip("_") for token in _TOKEN.findall(name) if _TYPE.fullmatch(token)), "")


def _parsed(name: str) -> _Term:
    """Passes over parameter lists and lambdas. Any text gives a term, balanced or not."""
    open_terms = [_Term()]
    skipped_depth = 0
    previous = ""
    for token in _TOKEN.findall(name):
        term = open_terms[-1]
        if token in "({":
            skipped_depth += 1
            term.is_closed = True
        elif token in ")}":
            skipped_depth = max(skipped_depth - 1, 0)
        elif skipped_depth or token == "const":
            continue
        elif token in ",>" and len(open_terms) > 1:
            open_terms[-2].arguments.append(open_terms.pop())
            open_terms[-1].is_closed = True
            open_terms += [_Term()] if token == "," else []
        elif token == "<":
            open_terms.append(_Term())
        elif token not in ("::", ",", ">") and not (previous == "::" and term.is_closed and term.name):
            open_terms[-1] = _Term(token, scope=term.name if previous == "::" else "")
        previous = token
    return open_terms[0]


def _operation(arguments: Sequence[_Term], depth: int) -> str | None:
    """The innermost name in the first argument that has one: wrappers go around the operation."""
    for term in arguments if depth else ():
        words = {word.lower() for word in _WORD.findall(without_filler(term.name))}
        if _VALUE.fullmatch(term.name) or _TYPE.fullmatch(term.name) or not words.isdisjoint(_PLUMBING):
            continue
        if inner := _operation(term.arguments, depth - 1):
            return inner
        if words - _ADAPTER:
            return term.name
    return None


def without_filler(name: str) -> str:
    kept = _WORD.sub(lambda word: "" if _FILLER.fullmatch(word[0]) else word[0], name)
    return re.sub("_+", "_", kept).strip("_")
