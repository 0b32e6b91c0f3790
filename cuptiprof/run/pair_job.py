"""`contend` and `split` on two of a command's launches: the job, as both the supervisor and the process read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from cuptiprof import keywords
from cuptiprof.analysis.contention import SIDES
from cuptiprof.engine.job import Job
from cuptiprof.errors import InputError
from cuptiprof.expressions import Expression
from cuptiprof.keywords import Keywords
from cuptiprof.result import Result
from cuptiprof.workloads.spec import Launch

_NOT_YET_CAUGHT = dict.fromkeys(SIDES, Launch(lambda stream: None))


def patterns(given: Keywords) -> dict[str, Expression]:
    found = {side: keywords.kernel_pattern(side, given[side]) for side in SIDES}
    if lacking := [side for side, pattern in found.items() if not pattern]:
        raise InputError(
            f"With a command, --victim and --enemy each name one of its kernels. Add --{lacking[0]} REGEX; "
            "`cuptiprof run COMMAND` lists the kernels."
        )
    return {side: pattern for side, pattern in found.items() if pattern}


def launches_to_skip(given: Keywords) -> int:
    return keywords.whole("launch_skip", given["launch_skip"], 0, 1 << 62) or 0


def read_pair_job(
    given: Keywords, work: Mapping[str, Launch] = _NOT_YET_CAUGHT
) -> tuple[Job[Any], Callable[[Job[Any]], Result]]:
    """Returns the job, and what carries it out. Nothing is restored, since the program never goes on."""
    given = {**given, **work, "restore": False, "launch_skip": None}
    if given["experiment"] == "split":
        from cuptiprof.experiments.split.measure import measure_split
        from cuptiprof.experiments.split.mode import SplitMode

        return replace(Job.read(SplitMode.read(given), given), embedded=False), measure_split
    from cuptiprof.experiments.contention.measure import measure_contention
    from cuptiprof.experiments.contention.mode import ContentionMode

    return replace(Job.read(ContentionMode.read(given), given), embedded=False), measure_contention
