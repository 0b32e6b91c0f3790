"""However it was installed, cuptiprof measures a native program."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest
from pytest import approx
from support.installs import FORMS, install_all
from support.tools import cli_result

import cuptiprof
from cuptiprof.formulas import SM_READS
from cuptiprof.result.settings import ACTIVITY_RECORDS

TELL_AND_RUN = 'echo "$CUDA_INJECTION64_PATH"; echo "$CUPTIPROF_PATH"; exec "$0"'


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    return install_all(tmp_path_factory.mktemp("installs"))


@pytest.fixture
def without_cupti_python(tmp_path):
    """Variables with which a new process cannot import it."""
    (tmp_path / "cupti.py").write_text("raise ImportError('hidden')")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


@pytest.mark.parametrize("form", FORMS)
def test_a_known_count(installs, built, form):
    install = installs[form].result()
    options = ["--metrics", SM_READS, "-o", "r.json"]
    done = install.run("cuptiprof", "run", *options, "sh", "-c", TELL_AND_RUN, built / "native")
    assert done.returncode == 0, done.stderr
    shim, guests_path, printed = done.stdout.splitlines()
    guests_copy = PathFinder.find_spec("cuptiprof", guests_path.split(os.pathsep)).origin
    assert [Path(each).is_relative_to(install.folder) for each in (shim, guests_copy)] == [True, True]
    result = cuptiprof.load(install.folder.with_name("r.json"))
    assert (printed, [each[SM_READS].median for each in result]) == ("3", approx([2_097_152] * 3, rel=0.001))


def test_a_range_is_timed_alike_without_cupti_python(without_cupti_python):
    [usual] = cuptiprof.profile("stream:size=2G", metrics=SM_READS)
    [direct] = cli_result("range", "stream:size=2G", "--metrics", SM_READS, env=without_cupti_python)
    assert direct.settings.clock == ACTIVITY_RECORDS
    assert direct.span_ns.median == approx(usual.span_ns.median, rel=0.15)


def test_a_native_program_is_timed_without_cupti_python(measure, without_cupti_python, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", without_cupti_python["PYTHONPATH"])
    result = measure("--set time", "native", metrics=None)
    assert [(each.name, each.span_ns.median > 10_000) for each in result] == [("add_one", True)] * 3  # for 128 MiB
