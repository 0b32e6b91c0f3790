"""A comparison as a self-contained page."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from cuptiprof.export.markup import escape, folded, to_html
from cuptiprof.export.page import framed
from cuptiprof.report.document import Block


def to_page(old: str, new: str, lead: Iterable[Block], details: Mapping[str, Iterable[Block]]) -> str:
    """`old` and `new` are the files' names. Each of the `details` is folded under its title."""
    body = to_html(lead) + "".join(folded(title, blocks) for title, blocks in details.items())
    return framed(escape(f"compare: {old} -> {new}"), "", f"<section>{body}</section>")
