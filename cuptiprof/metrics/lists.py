"""Metric lists as people type, paste and save them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from cuptiprof import files, limits
from cuptiprof.errors import InputError, shown

_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_TOKEN = re.compile(
    rf"""
      (?:\#|//)[^\n]* | ```\w*(?=\n)  # a comment, or a fence
    | --metrics\b=? | \bmetric[ ](?:name|unit|value)\b | \b[a-z]\w{{0,30}}[ ]?=  # what a list was copied with
    | (?P<line>\n)
    | [{_QUOTES}]@(?P<quoted_file>[^{_QUOTES}\n]+) | @(?P<file>[^\s,;]*)
    | (?P<pattern>regex:(?:\{{\d*,\d*\}}|[^\s,;{_QUOTES}])*)
    | (?P<number>[-+]?\d[\d,.']*(?:e[-+]?\d+)?(?!\w))
    | (?P<word>[^\s,;\\()\[\]{{}}|\#{_QUOTES}]+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_UNIT = re.compile(
    r"%|pct|percent|[kmgtnu]?(?:i?b|bytes?|hz|s|seconds?)|(?:sector|request|cycle|warp|thread|block|wavefront)s?|inst",
    re.IGNORECASE,
)
_DECORATION = "-*=+\u2022"  # bullets, and the rules of a pasted table


def read_lists(texts: Sequence[str], notes: list[str]) -> list[str]:
    """The names in order, with each @FILE replaced by those in it. What is dropped is added to `notes`."""
    names: list[str] = []
    dropped: dict[str, None] = {}
    opened: set[str] = set()

    def read(text: str, folder: str, depth: int) -> None:
        limits.require(depth, limits.NESTING, "nested metric files", "Put the names in one file.")
        for kind, item in _items(text):
            if kind == "name":
                names.append(item)
                limits.require(len(names), limits.LIST_ENTRIES, "entries in a metric list", "Is it the right file?")
            elif kind == "extra":
                dropped[item] = None
            else:
                read_file(os.path.join(folder, os.path.expanduser(item)) if item else "", depth)

    def read_file(path: str, depth: int) -> None:
        if not path:
            raise InputError("@ must be followed by a file's path, like @metrics.txt.")
        text = files.read_text(path)
        if (real := os.path.realpath(path)) in opened:
            return
        opened.add(real)
        if "\0" in text:
            raise InputError(f"{shown(path, 200)} is not text in UTF-8, or in UTF-16 with a BOM. Save it as UTF-8.")
        if re.search(r"\bMetrics\s*:?\s*\{", text):
            raise InputError(f"{shown(path, 200)} is a section file. Give it with --section.")
        read(text, os.path.dirname(path), depth + 1)

    for text in texts:
        if text.startswith("@") and os.path.isfile(os.path.expanduser(text[1:])):  # its path may have any character
            read_file(text[1:], 0)
        else:
            read(text, "", 0)
    if texts and not names:
        raise InputError(f"{shown(', '.join(texts), 200)} names no metric. `cuptiprof metrics` lists them.")
    if dropped:
        notes.append(f"Ignored as units or values: {' '.join(list(dropped)[:20])}")
    return names


def _items(text: str) -> Iterator[tuple[str, str]]:
    """Each name, file and extra. An extra is a unit or a number that follows a name on its line."""
    after_name = False
    for token in _TOKEN.finditer(_INVISIBLE.sub("", text)):
        kind = token.lastgroup
        item = token[kind] if kind else ""
        if kind == "line":
            after_name = False
        elif kind in ("file", "quoted_file"):
            yield "file", item
        elif after_name and (kind == "number" or all(map(_UNIT.fullmatch, item.split("/")))):
            yield "extra", item
        elif item.strip(_DECORATION):
            after_name = True
            yield "name", item if kind == "pattern" else item.rstrip(".:") or item
