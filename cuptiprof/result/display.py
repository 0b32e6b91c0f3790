"""A result as text, HTML and rows. Only this file imports upwards, and only when a result is shown."""

from __future__ import annotations

from typing import Any

from cuptiprof.result.data import Result


def as_text(result: Result) -> str:
    from cuptiprof.report import contents, terminal

    return terminal.to_text(contents.describe(result))


def as_html(result: Result) -> str:
    from cuptiprof.export import markup
    from cuptiprof.report import contents

    return markup.to_html(contents.describe(result))


def as_rows(result: Result) -> list[dict[str, Any]]:
    from cuptiprof.export import rows

    return list(rows.flatten(result))
