"""Building a native program, and timing commands from start to exit."""

import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def built(name, *flags):
    """Yields the path of that program of tests/programs. Meanwhile Python runs from bytecode, as after pip install."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("PYTHONPYCACHEPREFIX", folder)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        program, code = f"{folder}/{name}", Path(__file__).parents[1] / f"programs/{name}.cu"
        subprocess.run(["nvcc", "-arch=native", *flags, code, "-o", program], check=True)
        yield program


def median_seconds(command, runs, is_right=lambda output: True):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=600).stdout
        times.append(time.perf_counter() - start)
        assert is_right(output), output
    return statistics.median(times)
