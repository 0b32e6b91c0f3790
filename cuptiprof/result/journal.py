"""A result file that grows while a program runs, so that nothing is lost however its process ends."""

from __future__ import annotations

from dataclasses import replace

from cuptiprof import files
from cuptiprof.result import file
from cuptiprof.result.data import Result
from cuptiprof.result.settings import RangeSettings


class Journal:
    """After each call the file is a whole result, marked incomplete."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._shared: RangeSettings | None = None  # the file's own settings, once it has been written

    def start(self, result: Result) -> None:
        files.write(self._path, file.dumps(replace(result, complete=False)))
        self._shared = RangeSettings.of(result.settings)

    def append(self, result: Result) -> None:
        """Adds its ranges, of which there must be some, and writes nothing that is there already."""
        if self._shared is None:
            self.start(result)
        else:
            lines = file.range_lines(result.ranges, self._shared)
            files.insert_before_ending(self._path, f",\n{lines}", file.ENDING)
