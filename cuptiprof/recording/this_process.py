"""Who the measured process is."""

from __future__ import annotations

import os
from pathlib import Path

from cuptiprof.names.commands import without_arguments
from cuptiprof.ranks import this_rank
from cuptiprof.result import Process


def this_process() -> Process:
    arguments = [os.fsdecode(each) for each in Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]] or ["?"]
    executable = os.path.basename(arguments[0])
    return Process(os.getpid(), this_rank(), None, without_arguments(arguments), executable, os.uname().nodename)
