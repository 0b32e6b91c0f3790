"""Running the command line, and finding the tools and files that tests use."""

import csv
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cuptiprof.formulas import SM_READS
from cuptiprof.result import file as result_file

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
DATA = TESTS / "data"
EXAMPLES = ROOT / "docs/examples"
COMMAND = [sys.executable, "-m", "cuptiprof"]
IMPORT_PATH = os.pathsep.join(sys.path)  # with which a new process finds `support`
MIB = 1 << 20
GIB = 1 << 30


def run_cli(*arguments, timeout=120, env=None, **options):
    """The real command, in a process of its own."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        **options,
    )


def cli_result(*arguments, **options):
    done = run_cli(*arguments, "--format", "json", **options)
    assert done.returncode == 0, done.stderr
    return result_file.loads(done.stdout)


def recorded(name):
    """A result that tests/record.py measured on a real GPU."""
    return result_file.load(DATA / f"{name}.json.gz")


def run_python(code, *arguments, timeout=180, env=None):
    """Runs code in a new process, and returns what it printed."""
    command = [sys.executable, *(["-c", code] if isinstance(code, str) else [str(code)]), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env={**os.environ, **(env or {})})
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def tool(name, in_wheels=True):
    """A program from NVIDIA's wheels or the PATH. The test is skipped without it."""
    wheels = os.pathsep.join(str(Path(folder, "nvidia/cu13/bin")) for folder in sys.path if in_wheels)
    return shutil.which(name, path=wheels) or shutil.which(name) or pytest.skip(f"{name} is not installed")


def ncu(metrics, command, *options):
    """Nsight Compute's row for each kernel of a command."""
    arguments = ["--clock-control", "none", "--csv", "--page", "raw", "--print-units", "base", *options]
    done = subprocess.run(
        [tool("ncu"), *arguments, "--metrics", ",".join(metrics), *map(str, command)],
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert '"ID"' in done.stdout, done.stdout + done.stderr
    table = [line for line in done.stdout[done.stdout.index('"ID"') :].splitlines() if line.startswith('"')]
    rows = list(csv.DictReader(io.StringIO("\n".join(table))))[1:]  # the first row holds units
    return [
        {**row, **{name: float(row[name].replace(",", "").replace("n/a", "") or "nan") for name in metrics}}
        for row in rows
    ]


def codes(found, level=None):
    """The codes of a result's or a range's findings."""
    return {finding.code for finding in found.findings if level in (None, finding.level)}


def mebibytes(ranges):
    """What the SMs read from L2 in each."""
    return [round(each[SM_READS].median * 32 / MIB, 2) for each in ranges]


def words(result):
    """Its report, without the line breaks."""
    return " ".join(str(result).split())


def marked_line(mark, path=TESTS / "kernels/lines.cu"):
    """The number of the line that ends in that comment."""
    [number] = [at for at, line in enumerate(path.read_text().split("\n"), 1) if line.endswith(f"// {mark}")]
    return number
