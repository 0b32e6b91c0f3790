"""A result on stdout or in a log file, as ncu's options ask."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .. import output
from .arguments import Arguments
from .translation import numbered_path

if TYPE_CHECKING:
    from cuptiprof.result import Process, Result


class Printer:
    """Findings go to stderr, so that what is printed has only what ncu's readers expect."""

    def __init__(self, given: Arguments) -> None:
        from cuptiprof import files
        from cuptiprof.binaries.spellings import SPELLINGS
        from cuptiprof.export.ncu_pages import Style

        self.notes: list[str] = []
        self._csv, self._quiet = "csv" in given, "quiet" in given
        self._prints_result = "export" not in given or any(name in given for name in ("page", "csv", "print-summary"))
        page = given.choice("page", "details", "raw", "source", "session")
        if page in ("source", "session"):
            self.notes.append(f"--page {page} is taken as details: there is no such page here.")
        summary = given.choice("print-summary", "none", "per-kernel", "per-gpu", "per-nvtx")
        if summary == "per-nvtx":
            self.notes.append("--print-summary per-nvtx is taken as per-kernel.")
        units = given.choice("print-units", *(("base", "auto") if self._csv else ("auto", "base")))
        self._style = Style(
            raw=page == "raw",
            parts="all" if "details-all" in given else given.choice("print-details", "header", "body", "all"),
            names=given.choice("print-metric-name", "label", "name", "label-name"),
            scaled=units == "auto",
            fractions="print-fp" in given,
            summary=None if summary == "none" else summary,
            nvtx="nvtx" in given,
            spell=SPELLINGS[given.choice("print-kernel-base", "demangled", "function", "mangled")],
        )
        log = given.last("log-file")
        self._stream = sys.stderr if log == "stderr" else sys.stdout
        self.log_file = None if log in (None, "stdout", "stderr") else numbered_path(log)
        if self.log_file:
            files.check_writable(self.log_file)

    def show(self, result: Result, processes: Sequence[Process] = (), saved: str | None = None) -> None:
        from cuptiprof import files
        from cuptiprof.export import ncu_csv, ncu_text
        from cuptiprof.report import contents

        text = "".join(f"{line}\n" for line in _progress(result, processes, saved))
        if self._prints_result and result.ranges:
            text += ncu_csv.to_csv(result, self._style) if self._csv else ncu_text.to_text(result, self._style)
        if self.log_file:
            files.write(self.log_file, "" if self._quiet else text)
        elif not self._quiet:
            self._stream.write(text)
            self._stream.flush()
        if not self._quiet and (notices := list(contents.notices(result))):
            output.print_blocks(notices, sys.stderr)


def _progress(result: Result, processes: Sequence[Process], saved: str | None) -> Iterator[str]:
    """Scripts skip these lines by their prefix or by their number, so there are as many as ncu has."""
    from cuptiprof.report.document import printable

    yield from (f"==PROF== Connected to process {each.pid} ({printable(each.executable)})" for each in processes)
    yield from (f"==PROF== Disconnected from process {each.pid}" for each in processes)
    if not result.ranges:
        yield "==WARNING== No kernels were profiled."
    if saved:
        yield f"==PROF== Report: {printable(saved)}"
