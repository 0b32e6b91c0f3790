"""Findings fire on the cases that they explain, and on no steady run."""

import itertools

from support.tools import MIB, codes, run_cli

import cuptiprof

HIT_RATE = "lts__t_sector_hit_rate.pct"


def message(result, code):
    return next(finding.message for finding in result.findings if finding.code == code)


def test_each_case_gets_its_finding():
    with cuptiprof.Profiler() as prof:
        assert "too-small" in codes(prof.profile("stream:size=512,threads=32"))
        assert "a factor of 2." in message(prof.profile("stride:size=256MiB,stride=256"), "fetch-granularity")
        assert "write-hits" in codes(prof.profile("copy:size=64MiB"))
    assert "too-small" in codes(cuptiprof.profile("stream:size=512,threads=32", metrics=HIT_RATE))


def test_work_that_changes_between_passes(host):
    calls = itertools.count()
    result = cuptiprof.profile(lambda: host.read((64 if next(calls) <= 5 else 256) * MIB), metrics=HIT_RATE, repeat=5)
    assert codes(result, "warning") >= {"passes-disagree"}
    assert "unstable" not in codes(result)


def test_no_false_alarms():
    with cuptiprof.Profiler() as prof:
        for _ in range(20):
            prof.profile(["stream:size=512MiB", "chase:size=512MiB", "copy:size=256MiB"], each=True)
    assert [finding for finding in prof.result.findings if finding.level == "warning"] == []


def test_another_process_is_noticed(host):
    done = run_cli("range", "stream", "--set", "dram", "--strict")
    assert done.returncode == 1
    assert "gpu-shared" in done.stdout


def test_verify_passes():
    done = run_cli("verify")
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "differs" not in done.stdout or "GH100" not in done.stdout
