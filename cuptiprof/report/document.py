"""A report as plain blocks, which the terminal and the HTML page each lay out in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cuptiprof.result import Finding


@dataclass(frozen=True)
class Heading:
    """The title of what follows."""

    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph. A quiet one is a footnote."""

    text: str
    quiet: bool = False


@dataclass(frozen=True)
class Table:
    """`align` has a letter for each column, l or r. Columns past its end are right-aligned."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = "l"
    folds: bool = False  # whether a header may take two lines, to make room
    trails: bool = False  # whether its last column is text that may be cut short, or put on a line of its own
    code: bool = False  # whether that text is source code, for a page


@dataclass(frozen=True)
class Notice:
    """A finding, with the ranges that it is about."""

    finding: Finding
    where: str = ""


@dataclass(frozen=True)
class Code:
    """Lines to be copied, which are never wrapped."""

    text: str
    attached: bool = False  # whether it belongs to the text before it, so that no space parts them


Block = Heading | Text | Table | Notice | Code
