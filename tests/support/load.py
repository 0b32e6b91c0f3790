"""Another process that reads DRAM at a steady rate, and knows that rate from its own clock."""

import bisect
import csv
import io
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime

from support.tools import GIB, IMPORT_PATH, run_cli

SIZE, READS_A_STEP, MOST_SECONDS = 2 * GIB, 8, 120


class Steps:
    """When each step of the load ended. It is filled in once the load has."""

    def __init__(self):
        self.ends = []

    def bytes_per_second(self, start, end):
        inside = self.ends[bisect.bisect(self.ends, start) : bisect.bisect(self.ends, end)]
        return (len(inside) - 1) * READS_A_STEP * SIZE / (inside[-1] - inside[0])


@contextmanager
def running():
    steps, code = Steps(), f"import sys; sys.path[:0] = {IMPORT_PATH!r}.split(':'); import support.load as m; m.run()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as load:
        assert load.stdout.readline() == b"ready\n"
        yield steps
        steps.ends = list(map(float, load.communicate()[0].split()))


def watch(*arguments):
    """The rows of `timeline --duration`, and when they start and end."""
    done = run_cli("timeline", "--duration", *arguments)
    assert done.returncode == 0, done.stderr
    print(done.stderr)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    end = datetime.fromisoformat(rows[-1]["time"]).timestamp()
    return rows, end - int(rows[-1]["end_ns"]) / 1e9, end


def run():
    from support.device import Host

    ends = []
    with Host(SIZE) as host:
        deadline = time.time() + MOST_SECONDS
        while time.time() < deadline and not select.select([sys.stdin], [], [], 0)[0]:
            for _ in range(READS_A_STEP):
                host.read(SIZE)
            host.gpu.wait()
            ends.append(time.time())
            if len(ends) == 2:
                print("ready", flush=True)
    print(*ends)
