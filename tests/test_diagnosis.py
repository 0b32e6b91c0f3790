"""Each reason why a machine cannot profile gets its cause and its cure, from every command."""

import dataclasses
import subprocess
import sys
from unittest import mock

import pytest
from support.tools import run_cli, tool

import cuptiprof
from cuptiprof.cupti import host, library
from cuptiprof.gpu.system import System, inspect_system

START = "cuptiRangeProfilerStart"
CASES = {
    "no GPU": (lambda fake: fake.failing.update(cuInit=100), ["no GPU", "--gpus all"]),
    "old driver": (lambda fake: setattr(fake, "cuda_version", 12080), ["too old", "580", "cu12"]),
    "older driver": (lambda fake: setattr(fake, "cuda_version", 12020), ["CUDA 12.2", "Update it to 580"]),
    "permission": (lambda fake: fake.failing.update({START: 35}), ["SYS_ADMIN", "RestrictProfilingToAdminUsers"]),
    "busy": (lambda fake: fake.failing.update({START: 26}), ["DCGM", "dcgmi profile --pause"]),
    "other tool": (lambda fake: fake.failing.update(cuptiProfilerInitialize=39), ["ncu", "Run without it"]),
    "MIG": (lambda fake: fake.failing.update(cuptiRangeProfilerEnable=43), ["MIG", "MIG off"]),
    "MIG, unexplained": (
        lambda fake: (fake.failing.update({START: 999}), setattr(fake, "system", System("580", True, False, 0))),
        ["MIG off"],
    ),
    "MPS": (lambda fake: fake.attributes.update(MPS_ENABLED=1), ["MPS", "nvidia-cuda-mps-control"]),
    "vGPU": (lambda fake: fake.support.update(vGpu=2), ["virtual GPU", "enable_profiling"]),
    "Volta": (lambda fake: fake.attributes.update(COMPUTE_CAPABILITY_MAJOR=7), ["7.0", "Turing"]),
}


@pytest.mark.parametrize("command", ["range", "doctor"])
@pytest.mark.parametrize("case", CASES)
def test_cause_and_cure(fake, cli, monkeypatch, command, case):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("cuptiprof.cupti.target.availability", lambda context: None)
    arrange, phrases = CASES[case]
    arrange(fake)
    done = cli(command)
    assert done.code == 3
    for phrase in phrases:
        assert phrase in " ".join((done.out + done.err).split())
    assert not fake.live


def test_main_job_with_no_driver(no_driver, tmp_path):
    done = run_cli("range", "--metrics", "lts__t_sector_hit_rate.pct", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith("error: No NVIDIA driver")
    assert len(done.stderr.splitlines()) <= 3


def test_doctor_with_no_driver_still_names_its_cupti(no_driver, cli):
    done = cli("doctor")
    assert done.code == 3
    assert "libcupti.so" in done.out
    assert "No NVIDIA driver" in done.out


@pytest.mark.parametrize("arguments", [["metrics"], ["range", "--dry-run"]])
@pytest.mark.parametrize("version", [130200, 0])  # 13.5 does not even tell its version
def test_cupti_that_needs_a_driver_is_never_called(no_driver, cli, monkeypatch, arguments, version):
    newer = dataclasses.replace(library.library(), api_version=version)
    monkeypatch.setattr(host, "library", lambda: newer)
    monkeypatch.setattr("cuptiprof.cupti.abi.status_of", lambda *args: pytest.fail("CUPTI was called"))
    done = cli(*arguments, "--chip", "GH100")
    assert done.code == 3
    assert "offline" in done.err


def test_fault_reported_by_cupti_is_traced_to_the_driver(fake, cli):
    stop = fake.cuptiRangeProfilerStop
    fake.cuptiRangeProfilerStop = lambda params: (
        stop(params),
        fake.failing.update(cuptiRangeProfilerDecodeData=999, cuCtxRecordEvent=700),
    )
    done = cli("range", "stream")
    assert done.code == 4
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in done.err


def test_cupti_that_crashes_without_a_driver_is_not_even_asked_its_version(no_driver, tmp_path):
    (tmp_path / "c.c").write_text(
        "void cuptiRangeProfilerEnable(){} void cuptiProfilerHostGetSinglePassSets(){}"
        "void cuptiGetVersion(){__builtin_trap();}"
    )
    subprocess.run([tool("cc"), "-shared", tmp_path / "c.c", "-o", tmp_path / "libcupti.so.13"], check=True)
    done = run_cli("metrics", "--chip", "GH100", env={"CUPTIPROF_LIBCUPTI": str(tmp_path / "libcupti.so.13")})
    assert (done.returncode, "offline" in done.stderr) == (3, True)


def test_a_driver_that_no_extra_helps_gets_one_cure(fake, cli):
    fake.cuda_version = 12020
    assert "cu12" not in cli("range").err


def test_no_room_to_empty_l2_is_not_blamed_on_the_users_buffers(fake):
    data, fake.failing["cuMemAlloc"] = fake.array(1024), 2
    with pytest.raises(cuptiprof.WorkloadError, match=r"200 MiB buffer that cuptiprof itself(.|\n)*--cache keep"):
        cuptiprof.profile(data.read)
    assert (
        cuptiprof.profile(data.read, metrics="l2.read_sectors", cache="keep").ranges[0]["l2.read_sectors"].median == 32
    )


@pytest.mark.parametrize(
    ("computing", "drawing", "others"), [([1], [], 0), ([1, 2], [2, 3], 2), ([], [], None), ([], [3], 1)]
)
def test_other_processes_include_a_display_and_are_unknown_in_an_empty_list(monkeypatch, computing, drawing, others):
    nvml = mock.Mock(NVMLError=KeyError)
    nvml.nvmlDeviceGetComputeRunningProcesses.return_value = [mock.Mock(pid=each) for each in computing]
    nvml.nvmlDeviceGetGraphicsRunningProcesses.return_value = [mock.Mock(pid=each) for each in drawing]
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert inspect_system(mock.Mock()).other_processes == others
