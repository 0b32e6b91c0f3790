"""A comparison as a self-contained page."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from cuptiprof.export.markup import escape, to_html
from cuptiprof.export.page import _HEAD
from cuptiprof.report.document import Block


def to_page(old: str, new: str, lead: Iterable[Block], details: Mapping[str, Iterable[Block]]) -> str:
    """`old` and `new` are the files' names. Each of the `details` is folded under its title."""
    title, style = escape(f"compare: {old} -> {new}"), Path(__file__).with_name("page.css").read_text()
    folded = (f"<details><summary>{escape(name)}</summary>{to_html(each)}</details>" for name, each in details.items())
    return (
        f"{_HEAD}\n<title>cuptiprof {title}</title><style>\n{style}</style></head>\n"
        f'<body><header><h1><span class="quiet">cuptiprof</span> {title}</h1></header>\n'
        f"<section>{to_html(lead)}{''.join(folded)}</section></body></html>\n"
    )
