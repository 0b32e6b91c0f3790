"""Blocks as HTML. All text is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable

from cuptiprof.errors import printable
from cuptiprof.report.document import Block, Code, Heading, Notice, Table, Text


def escape(text: object) -> str:
    return html.escape(printable(str(text)))


def to_html(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_element, blocks))


def folded(title: str, blocks: Iterable[Block]) -> str:
    return f"<details><summary>{escape(title)}</summary>{to_html(blocks)}</details>"


def _element(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h3>{escape(text)}</h3>"
        case Text(text, quiet):
            return f'<p class="quiet">{escape(text)}</p>' if quiet else f"<p>{escape(text)}</p>"
        case Code(text, attached):
            kind = "scroll attached" if attached else "scroll"
            return f'<pre class="{kind}">' + "\n".join(map(escape, text.split("\n"))) + "</pre>"
        case Notice(finding, where):
            level, place = escape(finding.level), f" ({escape(where)})" if where else ""
            title = f"<strong>{level}: {escape(finding.code)}</strong>{place}"
            return f'<p class="finding {level}">{title}<br>{escape(finding.message)}</p>'
    head, body = (
        _row("th", block.header, block) * any(block.header),
        "\n".join(_row("td", row, block) for row in block.rows),
    )
    kind = ' class="code"' * block.code
    return f'<div class="scroll"><table{kind}><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _row(tag: str, cells: Iterable[str], table: Table) -> str:
    # Inline, because a notebook has no style sheet of ours. Right is the default there and in our pages.
    left = ' style="text-align:left"'
    parts = (
        f"<{tag}{left * (table.align[at : at + 1] == 'l')}>{escape(cell)}</{tag}>" for at, cell in enumerate(cells)
    )
    return f"<tr>{''.join(parts)}</tr>"
