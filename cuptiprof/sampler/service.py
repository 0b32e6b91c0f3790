"""The sampler's own process: a thread for each GPU that the program asks about. It makes no CUDA context."""

from __future__ import annotations

import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from cuptiprof.cupti import target
from cuptiprof.cupti.host import find_chip
from cuptiprof.errors import Error, UnavailableError
from cuptiprof.events.launch_notes import LaunchNotes, gpus_in
from cuptiprof.events.log import FileLog, Log
from cuptiprof.gpu import driver
from cuptiprof.metrics.sampled import plan_sampled
from cuptiprof.sampler.windows import Windows

_POLL_SECONDS = 0.005
_HIDDEN = "The program used a GPU that cuptiprof cannot see. Give cuptiprof the program's CUDA_VISIBLE_DEVICES."


def main(folder: str, first_interval_ns: str) -> None:
    """Serves until stdin has a line, or ends as it does if the parent dies."""
    ending = threading.Event()

    def wait_for_end() -> None:
        sys.stdin.readline()
        ending.set()

    threading.Thread(target=wait_for_end, daemon=True).start()
    serve(Path(folder), ending, int(first_interval_ns))


def serve(folder: Path, ending: threading.Event, first_interval_ns: int) -> None:
    log, threads = FileLog(folder), dict[str, threading.Thread]()
    visible: list[str] = []
    with suppress(Error):  # it shows again if the program asks about a GPU
        visible = driver.visible_gpus()
    # Of several GPUs only those in use are taken. A single one is set up while the program starts.
    wanted = set(visible) if len(visible) == 1 else set()
    while True:
        for gpu in wanted - threads.keys():
            threads[gpu] = threading.Thread(target=_serve_gpu, args=(gpu, folder, log, ending, first_interval_ns))
            threads[gpu].start()
        if ending.wait(_POLL_SECONDS):
            break
        wanted = gpus_in(folder)
    for thread in threads.values():
        thread.join()


def _serve_gpu(gpu: str, folder: Path, log: Log, ending: threading.Event, first_interval_ns: int) -> None:
    """After a failure it says why, if the GPU is in use, and keeps no process waiting."""
    notes = LaunchNotes(folder, gpu)
    try:
        if gpu not in (visible := driver.visible_gpus()):
            raise UnavailableError(_HIDDEN)
        plan = plan_sampled(find_chip(target.start(visible.index(gpu), sampling=True), sampling=True))
        with closing(Windows(visible.index(gpu), gpu, plan, notes, log, ending, first_interval_ns)) as windows:
            windows.run()
    except Exception as error:
        while gpu not in gpus_in(folder) and not ending.wait(_POLL_SECONDS):
            pass
        if gpu in gpus_in(folder):
            log.omit_samples(str(error) if isinstance(error, Error) else f"The sampler failed: {error!r}")
        while not ending.wait(_POLL_SECONDS):
            notes.release_waiting()
