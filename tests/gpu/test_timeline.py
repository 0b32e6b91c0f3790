"""Known answers for `timeline`, and for `compare` on real runs."""

import json

import pytest
from pytest import approx
from support.tools import MIB, run_cli

import cuptiprof
from cuptiprof.cupti.library import library
from cuptiprof.formulas import DRAM_READ_SHARES, L2_SECTORS, SM_ACTIVITY

READ, WRITTEN = "dram.read_bytes", "dram.write_bytes"


def samples_bytes():
    return library().major > 12


def test_samples_add_up_to_the_range_counter():
    if not samples_bytes():
        pytest.skip("CUPTI 12 samples DRAM traffic only as a share of the peak")
    work = ["stream:size=2G,reps=2", "copy:size=2G"]
    [counted], sampled = (
        cuptiprof.profile(work, metrics=[READ, WRITTEN, L2_SECTORS], repeat=3),
        cuptiprof.timeline(work),
    )
    for name in (READ, WRITTEN):
        total = sum(sampled.timeline.metrics[name].samples)
        print(name, "sampled", total, "counted", counted[name].median)
        assert total == approx(counted[name].median, rel=0.03)
        assert sampled.ranges[0][name].median == total


def test_the_rise_lines_up_with_the_enemy(tmp_path):
    done = run_cli("timeline", "-o", "r.json", "--trace", "t.json", "--html", "p.html", cwd=tmp_path)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "whole GPU" in done.stdout
    series = cuptiprof.load(tmp_path / "r.json").timeline
    victim, enemy = series.launches
    assert victim.start_ns < enemy.start_ns < enemy.end_ns < victim.end_ns
    reads = series.metrics[READ if samples_bytes() else DRAM_READ_SHARES[-1]].samples
    high = [index for index, value in enumerate(reads) if value > max(reads) / 4]
    print(
        "samples from the enemy's start to the rise", (series.start_ns[high[0]] - enemy.start_ns) / series.interval_ns
    )
    assert series.start_ns[high[0]] == approx(enemy.start_ns, abs=2 * series.interval_ns)
    # A kernel's last few blocks make little traffic, but they do keep their SMs active.
    assert series.start_ns[high[-1]] < enemy.end_ns
    active = [end for end, share in zip(series.end_ns, series.metrics[SM_ACTIVITY].samples, strict=True) if share > 0.1]
    assert active[-1] == approx(victim.end_ns, abs=2 * series.interval_ns)
    assert {event["ph"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]} == {"M", "X", "C"}


def test_stagger_holds_behind_a_grid_on_every_sm():
    first, second = cuptiprof.timeline(["stream:size=4G,reps=4", "copy:size=1G"], stagger="500us").timeline.launches
    assert 450_000 < second.start_ns - first.start_ns < (first.end_ns - first.start_ns) / 2


def test_a_function_runs_once_at_the_interval_asked_for(host):
    result = cuptiprof.timeline(lambda: host.launch("increment", 512 * MIB), interval="20us")
    assert host.first_word() == 1
    assert result.timeline.interval_ns == approx(20_000, rel=0.01)
    if samples_bytes():
        assert result.ranges[0][READ].median == approx(512 * MIB, rel=0.03)


def test_overflow_names_a_longer_interval(host):
    with pytest.raises(cuptiprof.InputError, match="--interval"):
        cuptiprof.timeline(lambda: host.kernels.pause(0.3)(host.stream), interval="5us")
    assert cuptiprof.profile("stream:size=16M", metrics=READ).ranges[0][READ].median == approx(16 * MIB, rel=0.01)


def test_a_limit_ignores_noise_and_catches_a_tenth_more(cli, tmp_path):
    paths = [tmp_path / f"{name}.json" for name in ("old", "same", "more")]
    with cuptiprof.Profiler(metrics=[READ, "l2.read_hit_pct"]) as prof:
        for _ in range(20):
            for path, size in zip(paths, (100, 100, 110), strict=True):
                prof.profile(f"copy:size={size}M").save(path)
            codes = [cli("compare", paths[0], path, "--fail-if", f"{READ}>+5%").code for path in paths[1:]]
            assert codes == [0, 1]
