"""What is printed is whole and parses, or the command says why not."""

import os
import resource
import subprocess
import sys

import pytest
from support.tools import COMMAND, EXAMPLES, TESTS, run_cli

from cuptiprof import expressions
from cuptiprof.result import file as result_file

PRINTING_KERNEL = """
import ctypes, sys, pytest
from support.fake import Fake
from cuptiprof.cli import main

fake = Fake(pytest.MonkeyPatch())
launch = fake.cuLaunchKernel
fake.cuLaunchKernel = lambda *arguments: (ctypes.CDLL(None).printf(b"from a kernel\\n"), launch(*arguments))[1]
main.main()
"""


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("form", ["csv", "json", "table"])
def test_a_write_that_is_cut_short_is_an_error(tmp_path, form, unbuffered):
    with open(tmp_path / "out", "w") as out:
        done = subprocess.run(
            [*COMMAND, "report", EXAMPLES / "contend-sweep.json", "--format", form, "--full"],
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
        )
    assert (done.returncode, done.stderr.splitlines()[0][:36]) == (2, "error: Cannot write: file too large.")


def test_a_closed_stdout_is_bad_input():
    done = run_cli("report", EXAMPLES / "contend.json", preexec_fn=lambda: os.close(1))
    assert (done.returncode, "stdout is closed" in done.stderr) == (2, True)


def test_a_kernels_printf_stays_out_of_the_json():
    command = [sys.executable, "-c", PRINTING_KERNEL, "range", "stream", "--set", "dram", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=TESTS)
    assert result_file.loads(done.stdout).ranges[0].name == "stream"
    assert "from a kernel" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["metrics", "--chip", "GH100", "regex:(?a)(?u)a"],
        ["range", "--dry-run", "--chip", "GH100", "--per-kernel", "-k", "(?a)(?u)a"],
        ["run", "--dry-run", "--chip", "GH100", "-m", "__main__"],
    ],
)
def test_odd_input_gets_a_message(arguments):
    done = run_cli(*arguments)
    assert (done.returncode, done.stderr[:6], len(done.stderr.splitlines())) == (2, "error:", 1)


def test_one_match_cannot_take_for_ever(cli, monkeypatch):
    monkeypatch.setattr(expressions, "MOST_SECONDS", 0.05)
    done = cli("metrics", "--chip", "GH100", r"regex:(\w|\w\w?)*[!?]")
    assert (done.code, "takes too long" in done.err) == (2, True)
