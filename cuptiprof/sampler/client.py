"""Starts the sampler's process, ends it, and reads what it has logged."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from cuptiprof.deadline import watchdog
from cuptiprof.events.launch_notes import claim
from cuptiprof.events.log import SUFFIX, FollowedLog, MemoryLog
from cuptiprof.import_path import import_path

_PATIENCE_SECONDS = 10.0  # for its last window, which takes a second at most
_FIRST_INTERVAL_NS = 40_000  # which reaches a third of a second without a break
_DONE = "done"
_START = f"""
import os, sys
sys.prefix, *sys.path = sys.argv[3:]  # which spares it the time that `site` takes
from cuptiprof.gpu.driver import start_early
start_early(None)
from cuptiprof.cupti.preload import preload
preload()
from cuptiprof.exit import leave_at_once
from cuptiprof.sampler.service import main
main(*sys.argv[1:3])
os.write(2, b"\\n{_DONE}")
os.close(2)
leave_at_once(0)
"""


class SamplerProcess:
    """Serves the processes that write their notes into `folder`, from construction until `finish`."""

    def __init__(
        self, folder: Path, first_interval_ns: int = _FIRST_INTERVAL_NS, *, sees_all_gpus: bool = False
    ) -> None:
        hidden = ("CUDA_VISIBLE_DEVICES",) if sees_all_gpus else ()
        folder.mkdir(exist_ok=True)
        self._folder = folder
        with claim(folder) as claimed:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-c", _START, folder, str(first_interval_ns), sys.prefix, *import_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={name: value for name, value in os.environ.items() if name not in hidden},
                pass_fds=[claimed.fileno()],
                start_new_session=True,  # so that Ctrl-C does not cost its last window
            )

    def end(self) -> None:
        """Has it take no more windows."""
        assert self._process.stdin
        with suppress(OSError, ValueError):  # it has died, or has been told before
            self._process.stdin.write(b"\n")  # since a child that was forked meanwhile keeps the pipe open
            self._process.stdin.close()

    def finish(self) -> MemoryLog:
        """Returns its windows, and the reasons for any that are missing. The counters are free by then.

        Its exit is left to another thread, since the driver takes long over that.
        """
        self.end()
        try:
            assert self._process.stderr
            with watchdog(_PATIENCE_SECONDS, self._process.kill), self._process.stderr as errors:
                last_words = "".join(errors.read().decode(errors="replace").splitlines()[-1:])
        finally:
            threading.Thread(target=self._reap, name="cuptiprof-reaper", daemon=True).start()
        log = read_log(self._folder)
        if last_words != _DONE:
            log.omit_samples(f"The sampler ended with status {self._process.wait()}. {last_words}".strip())
        return log

    def _reap(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE_SECONDS)
        self._process.kill()


def read_log(folder: Path) -> MemoryLog:
    log = MemoryLog("run")
    for path in folder.glob(f"*{SUFFIX}"):
        for event in (followed := FollowedLog(path)).new_events():
            log.write(event)
        if failure := followed.write_failure:
            log.omit_samples(str(failure))
    return log
