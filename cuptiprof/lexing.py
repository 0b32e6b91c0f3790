"""Splitting lists whose items have brackets of their own."""

from __future__ import annotations

from cuptiprof import limits
from cuptiprof.errors import InputError, shown

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}


def split_top_level(text: str, opening: str = "([{") -> list[str]:
    """The comma-separated items, stripped. A trailing comma is allowed."""
    closing = {_CLOSING[each] for each in opening}
    items: list[str] = []
    expected: list[str] = []
    start = 0
    for at, character in enumerate(text):
        if character in opening:
            expected.append(_CLOSING[character])
            limits.require(len(expected), limits.NESTING, "nested brackets", "Flatten them.")
        elif character in closing and (not expected or expected.pop() != character):
            raise InputError(f"{shown(text)} has a {character!r} that closes nothing. Check its brackets.")
        elif character == "," and not expected:
            items.append(text[start:at].strip())
            start = at + 1
    if expected:
        raise InputError(f"{shown(text)} lacks a closing {expected[-1]!r}. Add it.")
    return [*items, last] if (last := text[start:].strip()) else items
