"""Cuts a name between its words, and keeps those that say the most."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum

from cuptiprof.names.templates import CUT

LEAST_START = 5  # characters, by which a short name is known again as a filter
# It ends at punctuation, at a capital as in `SoftMax`, and before a size as in `tilesize128x64`.
WORD = re.compile(r"[^\W_](?:(?!(?<=[a-z])[A-Z][a-z]|(?<=[a-z]{4})\d+x\d)[^\W_])*")
_MOST_CUTS = 2
_DIRECTION = re.compile(r"(?i)forward|backward|fwd|bwd|[fb]prop|[dw]?grad")
_WORK = re.compile(r"(?i).*(gem[mv]|conv\d|norm|softmax).*|conv|attention|attn|sdpa|fmha|flash|reduce|sort|scan|fft")
_BUILD = re.compile(
    r"(?i).*\d.*|..?|(?-i:[^aeiouyA-Z]+)|generated|native|fused|vectorized|unrolled|specialized|template|"
    r"execute|kernel|knob|.+size|.*mma"
)
_SIZE = re.compile(r"\d+x\d.*")


class Rank(IntEnum):
    """How much a word says, from the most to the least."""

    DIRECTION = 0  # forward or backward
    WORK = 1
    TILE = 2
    PLAIN = 3
    BUILD = 4  # how the kernel was made or tuned


Ranking = Callable[[Sequence[str]], list[Rank]]


def rank_of(word: str) -> Rank:
    if _DIRECTION.fullmatch(word):
        return Rank.DIRECTION
    if _WORK.fullmatch(word):
        return Rank.WORK
    return Rank.BUILD if _BUILD.fullmatch(word) else Rank.PLAIN


def by_meaning(words: Sequence[str]) -> list[Rank]:
    """Two numbers say more than the rest: the first size, which is the tile's, and a compiler's count at the end."""
    ranks = [*map(rank_of, words)]
    if tile := next((at for at, word in enumerate(words) if _SIZE.fullmatch(word)), None):
        ranks[tile] = Rank.TILE
    if len(words) > 1 and words[-1].isdecimal() and words[-2].isalpha():
        ranks[-1] = Rank.WORK
    return ranks


def by_place(words: Sequence[str]) -> list[Rank]:
    """For a path, whose end says the most."""
    return [Rank.WORK if at == len(words) else Rank.BUILD for at in range(1, len(words) + 1)]


def cut(text: str, most: int, needed: Collection[str] = (), ranking: Ranking = by_meaning) -> str | None:
    """Keeps its start, the `needed` words and then the best that fit. Returns None if the first two do not."""
    if len(text) <= most:
        return text
    if not (found := list(WORD.finditer(text))):
        return None
    words = [each[0] for each in found]
    starts, ends = [0, *(each.start() for each in found[1:])], [*(each.end() for each in found[:-1]), len(text)]

    def runs(kept: Collection[int]) -> list[str]:
        firsts, lasts = (sorted(at for at in kept if at + side not in kept) for side in (-1, 1))
        pieces = [text[starts[first] : ends[last]] for first, last in zip(firsts, lasts, strict=True)]
        return pieces if len(pieces) > 1 or lasts == [len(words) - 1] else [*pieces, ""]

    kept = {at for at in range(len(words)) if not at or ends[at - 1] < LEAST_START}
    kept |= {words.index(word) for word in needed if word in words}
    if len(CUT.join(runs(kept))) > most:
        return None
    ranks = ranking(words)
    best_first = sorted(range(len(words)), key=lambda at: (ranks[at], -at))
    for at in (*best_first, *range(len(words))):  # the second round lengthens the runs to their right
        joins = not kept.isdisjoint((at - 1, at + 1))
        if joins or ranks[at] < Rank.BUILD:
            pieces = runs(kept | {at})
            if len(CUT.join(pieces)) <= most and (joins or ranks[at] <= Rank.WORK or len(pieces) <= _MOST_CUTS + 1):
                kept.add(at)
    return CUT.join(runs(kept))


def without_middle(text: str, most: int) -> str:
    """For a text whose words are too long to keep."""
    if len(text) <= most:
        return text
    kept = max(most - len(CUT), 0)
    tail = kept // 3
    return text[: kept - tail] + CUT + text[len(text) - tail :]
