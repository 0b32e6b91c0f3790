"""Short names that stay distinct, and that say what a kernel does."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, zip_longest

from cuptiprof.errors import printable
from cuptiprof.names.templates import CUT, SCOPE, gist

_MOST_MARKS = 3
_LEAST_STEM = 10  # characters
_TEMPLATE = re.compile(r"[^<]*\w<")
_TOKEN = re.compile(r"[^\W_]+")
_CONSTANT = re.compile(r"\d+[ul]*|true|false")
_LABEL_OF_SIZE = re.compile(r"^[a-z]{4,}(?=\d+x\d)")  # as in tilesize128x64


@dataclass
class _Draft:
    """A short name in the making. Its marks are words of the whole name that tell it from its like."""

    name: str
    whole: str  # as it is printed, with control characters spelled out
    stem: str
    arguments: Sequence[str] | None = None  # for a template
    marks: list[str] = field(default_factory=list)

    def written(self, most: int) -> str:
        if self.arguments is None and not self.marks:
            return _without_middle(self.stem, most)
        if self.arguments is None:
            ending = "".join(CUT + mark for mark in self.marks)
            return _without_middle(self.stem[: max(most - len(ending), _LEAST_STEM)] + ending, most)
        inside = ",".join(dict.fromkeys((*self.arguments, *self.marks)))
        ending = f"<{_without_middle(inside, most - _LEAST_STEM - 2)}>" if inside else ""
        return _without_middle(self.stem, most - len(ending)) + ending


def of_kernels(names: Iterable[str], most: int) -> dict[str, str]:
    """For each C++ name, one of at most `most` characters that no other gets."""
    return _distinct([_kernel_draft(name, most) for name in sorted(set(names))], most)


def of_ranges(paths: Iterable[str], most: int) -> dict[str, str]:
    """The same for users' own text, which is only ever cut."""
    return _distinct([_Draft(path, printable(path), printable(path)) for path in sorted(set(paths))], most)


def _kernel_draft(name: str, most: int) -> _Draft:
    whole = printable(name)
    unscoped = SCOPE.sub("", whole)
    is_template = whole == name and _TEMPLATE.match(name)
    if not is_template or (len(unscoped) <= most and unscoped.count("<") == 1):
        return _Draft(name, whole, unscoped or whole)
    return _Draft(name, whole, *gist(name))


def _distinct(drafts: Sequence[_Draft], most: int) -> dict[str, str]:
    for alike in _groups(drafts, lambda draft: draft.written(most)):
        if len(alike) > 1 and all(len(draft.whole) <= most for draft in alike):
            for draft in alike:
                draft.stem, draft.arguments = draft.whole, None
        else:
            _mark(alike, _MOST_MARKS)
    groups = _groups(drafts, lambda draft: draft.written(most))
    short = {alike[0].name: alike[0].written(most) for alike in groups if len(alike) == 1}
    taken = set(short.values())
    for alike in (alike for alike in groups if len(alike) > 1):
        endings = (f" [{number}]" for number in count(1))
        for draft in alike:
            numbered = (draft.written(most - len(ending)) + ending for ending in endings)
            short[draft.name] = next(name for name in numbered if name not in taken)
            taken.add(short[draft.name])
    return short


def _groups(drafts: Iterable[_Draft], key: Callable[[_Draft], str]) -> list[list[_Draft]]:
    groups = defaultdict(list)
    for draft in drafts:
        groups[key(draft)].append(draft)
    return list(groups.values())


def _mark(alike: Sequence[_Draft], most_marks: int) -> None:
    """Adds the first word in which they differ, and goes on among those that share it."""
    if len(alike) < 2 or not most_marks or not (differing := _first_difference(alike)):
        return
    for draft in alike:
        if word := differing[draft.whole]:
            draft.marks.append(_LABEL_OF_SIZE.sub("", word))
    for still_alike in _groups(alike, lambda draft: differing[draft.whole]):
        _mark(still_alike, most_marks - 1)


def _first_difference(alike: Sequence[_Draft]) -> dict[str, str]:
    """A type says more than a number or a namespace does, so those come second."""
    for split in (_telling_words, _TOKEN.findall):
        for words in zip_longest(*(split(draft.whole) for draft in alike), fillvalue=""):
            if len(set(words)) > 1:
                return {draft.whole: word for draft, word in zip(alike, words, strict=True)}
    return {}


def _telling_words(name: str) -> list[str]:
    return [word for word in _TOKEN.findall(SCOPE.sub("", name)) if not _CONSTANT.fullmatch(word)]


def _without_middle(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    kept = max(most - len(CUT), 0)
    tail = kept // 3
    return text[: kept - tail] + CUT + text[len(text) - tail :]
