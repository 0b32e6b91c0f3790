"""Without a cupti-python that fits, libcupti is called directly, and nothing is lost."""

import subprocess
import sys

import pytest
from support.tools import MIB, run_python, tool

import cuptiprof
from cuptiprof.cupti import activity, direct, library
from cuptiprof.formulas import SM_READS
from cuptiprof.result.settings import ACTIVITY_RECORDS

BINDING = activity.binding  # which the stand-in GPU replaces
SIGNATURES = {
    "cuptiActivityEnable": "CUpti_ActivityKind",
    "cuptiActivityDisable": "CUpti_ActivityKind",
    "cuptiActivityFlushAll": "uint32_t",
    "cuptiGetContextId": "CUcontext, uint32_t*",
    "cuptiGetDeviceId": "CUcontext, uint32_t*",
    "cuptiGetStreamIdEx": "CUcontext, CUstream, uint8_t, uint32_t*",
}


@pytest.fixture
def without_cupti_python(fake, monkeypatch):
    monkeypatch.setattr(activity, "binding", BINDING)
    monkeypatch.setitem(sys.modules, "cupti", None)


def test_the_calls_match_the_headers(tmp_path):
    lines = ["#include <cupti.h>"]
    lines += [f"static_assert(CUPTI_ACTIVITY_KIND_{kind.name} == {kind.value});" for kind in direct.ActivityKind]
    lines += [f"CUptiResult (*check_{name})({parameters}) = {name};" for name, parameters in SIGNATURES.items()]
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    include = library.library().path.parent.with_name("include")
    command = [tool("g++"), "-std=c++17", "-fsyntax-only", f"-I{include}", tmp_path / "check.cpp"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_times_still_come_from_activity_records(fake, without_cupti_python):
    [each] = cuptiprof.profile(fake.array(MIB).read, metrics=SM_READS, repeat=1)
    launch = fake.counted[-1].launches[0]
    assert (each.settings.clock, each.span_ns.median) == (ACTIVITY_RECORDS, launch.end - launch.start)
    assert {"cuptiActivityEnable", "cuptiActivityFlushAll", "cuptiActivityDisable"} <= set(fake.calls)


def test_handles_keep_all_64_bits(fake, without_cupti_python):
    handles = (0x7F00_0000_1000, 0x7F00_0000_2000)
    through_binding = fake.activity_api()
    assert activity.identifiers(*handles) == {
        "context": through_binding.get_context_id(handles[0]),
        "stream": through_binding.get_stream_id_ex(*handles, 0),
    }


def test_events_stand_in_when_a_direct_call_fails(fake, without_cupti_python):
    fake.failing["cuptiActivityEnable"] = 39
    result = cuptiprof.profile("stream", metrics=SM_READS, repeat=1)
    assert result.settings["timing"].startswith("CUDA events, because CUPTI's activity records did not start")


@pytest.mark.parametrize(
    ("major", "words"),
    [(None, "it is not installed"), (11, "it is for CUDA 11"), (library.library().major, "it does not import")],
)
def test_doctor_says_why_and_what_is_missing(without_cupti_python, cli, monkeypatch, major, words):
    monkeypatch.setattr(activity, "installed_major", lambda *names: major)
    said = " ".join(cli("doctor").out.split())
    assert f"cupti-python: ok not used: {words}" in said
    assert "No feature is missing" in said


@pytest.mark.parametrize("major", [12, 13])
def test_of_two_wheels_the_one_that_fits_the_bindings_is_chosen(tmp_path, major):
    for name in ("cuda/__init__.py", "nvidia/cu13/lib/libcupti.so.13", "nvidia/cuda_cupti/lib/libcupti.so.12"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (tmp_path / f"cuda_bindings-{major}.0.0.dist-info").mkdir()
    code = "import sys; sys.modules.pop('cuda', 0); from cuptiprof.cupti.library import chosen; print(chosen()[0].name)"
    assert run_python(code, env={"PYTHONPATH": str(tmp_path), "CUPTIPROF_LIBCUPTI": ""}) == f"libcupti.so.{major}\n"
