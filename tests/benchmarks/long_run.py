"""What the bare `run` holds while a program runs for long: python tests/benchmarks/long_run.py COMMAND

It needs a GPU, and prints a Markdown table of the peaks so far in MiB, with a row each time that the run has doubled.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

MIB, FIRST_SECONDS = 1 << 20, 20
COLUMNS = ("cuptiprof", "its sampler", "the program", "temporary files", "the result")


def memory(process):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) << 10


def sizes(process, folder):
    """Yields each column's name and bytes."""
    yield "the result", sum(path.stat().st_size for path in folder.glob("result.json"))
    yield "temporary files", sum(path.stat().st_size for path in folder.glob("*/**/*"))
    yield "cuptiprof", memory(process)
    for child in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it has gone
            if f"PPid:\t{process}\n" in (child / "status").read_text():
                is_sampler = b"cuptiprof.sampler" in (child / "cmdline").read_bytes()
                yield COLUMNS[1 if is_sampler else 2], memory(child.name)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


with tempfile.TemporaryDirectory() as name:
    folder, peaks, due = Path(name), Counter(), FIRST_SECONDS
    command = ["env", f"TMPDIR={name}", sys.executable, "-m", "cuptiprof", "run", "-o", folder / "result.json"]
    row("after", *COLUMNS)
    row(*["---"] * 6)
    began, run = time.monotonic(), subprocess.Popen([*command, *sys.argv[1:]], stdout=sys.stderr)
    while run.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            run.wait(0.2)
        with suppress(OSError, IndexError):  # a process or a file has gone
            for column, size in sizes(run.pid, folder):
                peaks[column] = max(peaks[column], size)
        if (seconds := time.monotonic() - began) > due or run.returncode is not None:
            row(f"{seconds:.0f} s", *(peaks[column] // MIB for column in COLUMNS))
            due *= 2
