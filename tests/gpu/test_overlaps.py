"""Who slows whom in a program that is run as it is, against its own events."""

import re
import statistics
import subprocess

import pytest
from pytest import approx
from support.tools import TESTS, run_cli

import cuptiprof


def test_the_bare_command_names_the_pair_and_its_slowdown(built, tmp_path):
    plain = subprocess.run([built / "chasers"], capture_output=True, text=True, check=True)
    times = [float(each) for each in re.findall(r"^victim (\S+)$", plain.stderr, re.MULTILINE)]
    done = run_cli("run", "-o", tmp_path / "r.json", built / "chasers")
    assert re.search(r"^victim takes .* beside enemy", done.stderr, re.MULTILINE), done.stderr
    first = cuptiprof.load(tmp_path / "r.json").by_overlap()[0]
    assert first.beside_ns / first.alone_ns == approx(
        statistics.median(times[5:]) / statistics.median(times[:5]), rel=0.1
    )


@pytest.mark.frameworks
def test_gemms_wait_for_the_sms_of_a_sum_and_of_a_copy(torch, tmp_path):
    done = run_cli("run", "-o", tmp_path / "r.json", TESTS / "kernels/side_stream.py")
    first, second, *_ = cuptiprof.load(tmp_path / "r.json").by_overlap()
    assert (first.beside, "reduce" in second.beside) == ("copy: device to device", True), done.stderr
    assert (first.saturated, second.saturated, first.kernel) == ("sms", "sms", second.kernel)
