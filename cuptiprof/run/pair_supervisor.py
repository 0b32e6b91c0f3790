"""Starts a command for `contend` or `split`, and gets the result from the process that launched both kernels."""

from __future__ import annotations

import logging
import os
import signal
import time
from collections.abc import Sequence
from typing import Any

from cuptiprof import scratch
from cuptiprof.analysis.contention import SIDES
from cuptiprof.engine.job import Job
from cuptiprof.engine.progress import LONG_SECONDS
from cuptiprof.errors import InputError, shown, some
from cuptiprof.events.log import SUFFIX, Counted, FollowedLog, Status
from cuptiprof.keywords import Keywords
from cuptiprof.result import Result
from cuptiprof.run import child
from cuptiprof.run.command import Command
from cuptiprof.run.config import RunConfig
from cuptiprof.run.supervisor import check_metrics, check_start, command_variables, portable_selection

_WILL_END = "The program runs until it launches both kernels, and is then ended: the experiments change their memory."
_UNDER_WAY = "The experiments have run for %.0f s. Each kernel runs some hundred times; a lower --repeat is faster."


class _Waiting:
    """Says every so often that the experiments are still under way, since the program has fallen silent."""

    def __init__(self, config: RunConfig) -> None:
        self._claim, self._due_seconds = config.claim, LONG_SECONDS / 2

    def tell(self) -> None:
        if self._claim.exists() and (seconds := time.time() - self._claim.stat().st_mtime) > self._due_seconds:
            self._due_seconds = seconds + LONG_SECONDS
            logging.getLogger("cuptiprof").warning(_UNDER_WAY, seconds)


def measure_pair(job: Job[Any], given: Keywords, command: Command) -> Result:
    """`job` is from `read_pair_job`, with no launch caught yet."""
    start = command.start()
    with scratch.folder() as folder:
        keywords = {**given, **portable_selection(job.selection, folder), "command": []}
        check_metrics(job, keywords)
        check_start(start)
        logging.getLogger("cuptiprof").warning("%s", _WILL_END)
        config = RunConfig(keywords, folder, 0, os.getpid(), "")
        config.run_folder.mkdir()
        ending = child.run_command(start, command_variables(config, nvtx=False, xla=False), _Waiting(config).tell)
        logs = [FollowedLog(path) for path in config.run_folder.glob(f"*{SUFFIX}")]
        events = [(log, event) for log in logs for event in log.new_events()]
        lost = next(filter(None, (log.write_failure for log in logs)), None)
    result = next((event.part for _, event in events if isinstance(event, Counted)), None)
    statuses = list({log: event for log, event in events if isinstance(event, Status)}.values())
    if failure := next(filter(None, (status.failure for status in statuses)), None if result else lost):
        failure.partial_result = result
        raise failure
    if result:
        return result
    if ending.asked_to_end or ending.status == -signal.SIGINT:
        raise KeyboardInterrupt
    raise InputError(_why_no_pair(given, statuses, ending.status))


def _why_no_pair(given: Keywords, statuses: Sequence[Status], exit_status: int) -> str:
    ended = f"The program ended with status {exit_status}" if exit_status else "The program ended"
    nearest = max(statuses, key=lambda status: (len(status.caught), len(status.seen)), default=Status())
    if not nearest.seen and not nearest.obstacle:
        return f"{ended}, and no process of it was heard to launch a kernel. See what `cuptiprof run` says of it."
    if len(nearest.caught) == len(SIDES):
        return f"{ended} during the experiments. Check that each kernel can be launched again by itself."
    wanted = " and ".join(f"--{side} {shown(given[side])}" for side in SIDES if side not in nearest.caught)
    obstacle = f" Also, {nearest.obstacle}." if nearest.obstacle else ""
    return (
        f"{ended} with no launch for {wanted}.{obstacle}\nName two of one process's kernels: {some(nearest.seen, 8)}."
    )
