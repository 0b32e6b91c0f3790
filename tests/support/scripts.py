"""Programs for `run` on the stand-in. Each is some code after `PRELUDE`."""

from cuptiprof.formulas import SM_READ_HITS, SM_READS

PRELUDE = """
import threading
from builtins import FAKE
push, pop, start = FAKE.nvtx, lambda domain=None: FAKE.nvtx(None, domain), FAKE.nvtx_start
run = FAKE.runs = getattr(FAKE, "runs", 0) + 1

def read(sectors, name="read", blocks=1):
    data = FAKE.array(32 * sectors)
    data.read(name=name, shape=(blocks, 1, 1, 96, 1, 1))
    return data

def in_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()

def profiler(word):
    FAKE.program_calls(f"cuProfiler{word}")
"""
SECTORS, HITS = "l2.read_sectors", "l2.read_hit_pct"
TWO_PASSES = [SM_READS, SM_READ_HITS]
BY_STEP = {"per_kernel": True, "replay": "step", "metrics": TWO_PASSES, "repeat": 1}


def loop(body, steps=8):
    return f"for step in range({steps}):\n    push('step'); {body}; pop()\n"


def sectors(result):
    return [each[SECTORS].median for each in result]


def by_path(result):
    return {"/".join(each.path): each[SECTORS].median for each in result}
