"""Short names that stay distinct, and that say what a kernel does."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count, zip_longest

from cuptiprof.errors import printable
from cuptiprof.names import words
from cuptiprof.names.templates import CUT, SCOPE, data_type, gist, is_wrapper, without_filler
from cuptiprof.names.words import WORD, Rank, rank_of

_MOST_ROUNDS = 5
_TEMPLATE = re.compile(r"[^<]*\w<")
_CONSTANT = re.compile(r"\d+[ul]*|true|false")
_SYNTAX = frozenset({"const", "lambda", "operator", "unsigned"})


@dataclass(frozen=True)
class _Draft:
    """A short name in the making. Its marks are words of the whole name that tell it from its like."""

    whole: str  # as it is printed, with control characters spelled out
    stem: str
    operation: Sequence[str] | None = None  # a template has one or none
    marks: tuple[str, ...] = ()
    ranking: words.Ranking = words.by_meaning

    def written(self, most: int) -> str:
        """A wrapper's name gives way first, then the last marks, and only then what the kernel does."""
        operation = self.operation[0] if self.operation and is_wrapper(self.stem) else None
        for kept in range(len(self.marks), -1, -1):
            marks = self.marks[:kept]
            if len(in_full := self.stem + self._ending(self.stem, self.operation or (), marks)) <= most:
                return in_full
            ending = self._ending(self.stem, [operation] if operation else (), marks)
            start = words.cut(self.stem, most - len(ending), marks, self.ranking)
            if start and (marks or operation or len(start) > most // 2):  # or else a long word has been lost
                return start + ending
            if operation and len(unwrapped := operation + self._ending(operation, (), marks)) <= most:
                return unwrapped
        return words.cut(operation or "", most) or words.without_middle(operation or self.stem, most)

    def _ending(self, stem: str, listed: Sequence[str], marks: Sequence[str]) -> str:
        """Returns what follows that stem: the `listed` arguments, and the marks that neither has."""
        shown = WORD.findall(" ".join((stem, *listed)))
        added = [*listed, *(mark for mark in marks if mark not in shown)]
        if self.operation is None:
            return "".join(CUT + mark for mark in added)
        return f"<{','.join(added)}>" if added else ""


def of_kernels(names: Iterable[str], most: int) -> dict[str, str]:
    """For each C++ name, one of at most `most` characters that no other gets."""
    return _distinct({name: _kernel_draft(name, most) for name in sorted(set(names))}, most)


def of_ranges(paths: Iterable[str], most: int) -> dict[str, str]:
    """The same for users' own text, which is only ever cut."""
    drafts = {path: _Draft(printable(path), printable(path), ranking=words.by_place) for path in sorted(set(paths))}
    return _distinct(drafts, most)


def _kernel_draft(name: str, most: int) -> _Draft:
    whole = printable(name)
    unscoped = SCOPE.sub("", whole)
    is_template = whole == name and _TEMPLATE.match(name)
    if not is_template or (len(unscoped) <= most and unscoped.count("<") == 1):
        return _Draft(whole, unscoped or whole)
    return _Draft(whole, *gist(name))


def _distinct(drafts: dict[str, _Draft], most: int) -> dict[str, str]:
    """A mark may push another word out, and so make a name like a third. That is why it takes rounds."""
    short = {name: draft.written(most) for name, draft in drafts.items()}
    for _ in range(_MOST_ROUNDS):
        for alike in _clashes(short):
            for name, draft in zip(alike, _told_apart([drafts[name] for name in alike], most), strict=True):
                drafts[name], short[name] = draft, draft.written(most)
    taken = set(short.values())
    for alike in _clashes(short):
        endings = (f" [{number}]" for number in count(1))
        for name in alike:
            numbered = (drafts[name].written(most - len(ending)) + ending for ending in endings)
            short[name] = next(text for text in numbered if text not in taken)
            taken.add(short[name])
    return short


def _clashes(short: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, text in short.items():
        groups[text].append(name)
    return [alike for alike in groups.values() if len(alike) > 1]


def _told_apart(alike: Sequence[_Draft], most: int) -> list[_Draft]:
    if all(len(draft.whole) <= most for draft in alike):
        return [_Draft(draft.whole, draft.whole) for draft in alike]
    return [
        replace(draft, marks=(*draft.marks, mark)) if mark and mark not in draft.marks else draft
        for draft, mark in zip(alike, _differences(alike), strict=True)
    ]


def _differences(alike: Sequence[_Draft]) -> Sequence[str]:
    """Returns a word for each, or nothing: its direction, else its data's type, else another word, else a number."""
    own = [_telling_words(draft) for draft in alike]
    holders = Counter(word for each in own for word in each)
    rarest = [
        min((word for word in each if holders[word] < len(alike)), key=lambda word: holders[word], default="")
        for each in own
    ]
    directions = [next((word for word in each if rank_of(word) == Rank.DIRECTION), "") for each in own]
    types = ["" if draft.operation is None else data_type(draft.whole) for draft in alike]
    in_order = zip_longest(*([*map(without_filler, WORD.findall(draft.whole))] for draft in alike), fillvalue="")
    return next((each for each in (directions, types, rarest, *in_order) if len(set(each)) > 1), [""] * len(alike))


def _telling_words(draft: _Draft) -> list[str]:
    """Those that say the most come first. A template's constants and namespaces say too little."""
    if draft.operation is None:
        found = WORD.findall(draft.stem)
    else:
        found = WORD.findall(without_filler(SCOPE.sub("", draft.whole)))
        found = [word for word in found if word not in _SYNTAX and not _CONSTANT.fullmatch(word)]
    return sorted(dict.fromkeys(found), key=lambda word: min(rank_of(word), Rank.PLAIN))
