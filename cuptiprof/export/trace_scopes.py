"""The stage, the modules and the op of a stream's work, as slices that lie inside each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy

from cuptiprof.export.module_paths import nested_names
from cuptiprof.result.events import Table
from cuptiprof.result.owners import FORWARD, Owner
from cuptiprof.result.tables import Numbers

Scope = tuple[str, str]  # a category and a name


class Scopes:
    """Knows each owner's scope at each depth, by a number that is the same only if those around it are too."""

    def __init__(self, owners: Sequence[Owner]) -> None:
        paths = [(), *map(_path, owners)]  # as the column `owner` counts
        known = Table[tuple[Scope, ...]]()
        known.number(())  # 0 is for an owner that has no scope so deep
        self._levels = [
            known.numbers(path[: depth + 1] if depth < len(path) else () for path in paths)
            for depth in range(max(map(len, paths)))
        ]
        self._heads = {number: {"cat": path[-1][0], "name": path[-1][1]} for number, path in enumerate(known) if path}

    def runs(self, owners: Numbers, parts: Numbers) -> Iterator[tuple[list[dict[str, str]], Numbers, Numbers]]:
        """Yields, for each depth from the outermost, its slices' heads with the places of their first and last rows.

        A scope goes on for as long as consecutive rows share it, and lie in one of the `parts`.
        """
        for level in self._levels:
            numbers = level[owners]
            begins = numpy.append(True, (numbers[1:] != numbers[:-1]) | (parts[1:] != parts[:-1]))
            firsts = numpy.flatnonzero(begins & (numbers > 0))
            lasts = numpy.flatnonzero(numpy.roll(begins, -1) & (numbers > 0))
            if len(firsts):
                yield [self._heads[number] for number in numbers[firsts].tolist()], firsts, lasts


def _path(owner: Owner) -> tuple[Scope, ...]:
    """A launch that is known only by its line, as a native program's is, belongs to no forward pass."""
    modules = [("module", name) for name in nested_names(owner.module)] if owner.module else []
    inner = [*modules, ("op", owner.op)] if owner.op else modules
    return (("stage", owner.stage), *inner) if inner or owner.stage != FORWARD else ()
