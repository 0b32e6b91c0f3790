"""A result as text, HTML, rows and sums. Only this file imports upwards, and only when a result is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cuptiprof.result.data import Result

if TYPE_CHECKING:
    from cuptiprof.analysis.program.advice import Advice as Advice
    from cuptiprof.analysis.program.gaps import GapRow as GapRow
    from cuptiprof.analysis.program.gaps import Step as Step
    from cuptiprof.analysis.program.overlaps import OverlapRow as OverlapRow
    from cuptiprof.analysis.summary_row import SummaryRow as SummaryRow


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


def as_summary(result: Result, by: str, *, full: bool = False) -> list[SummaryRow]:
    from cuptiprof.analysis import kernel_summary

    return kernel_summary.summarize(result, by, full=full)


def as_gaps(result: Result) -> list[GapRow]:
    from cuptiprof.analysis import views

    return views.gaps(result)


def as_overlaps(result: Result) -> list[OverlapRow]:
    from cuptiprof.analysis import views

    return views.overlaps(result)


def as_step(result: Result) -> Step | None:
    from cuptiprof.analysis import views

    return views.step(result)


def as_advice(result: Result) -> list[Advice]:
    from cuptiprof.analysis import views

    return views.advice(result)
