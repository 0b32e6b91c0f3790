"""`Observer` in the real Kernel Tuner, with a backend on the stand-in."""

import json
import statistics

import numpy as np
import pytest
from support.scripts import HITS, SECTORS

import cuptiprof
from cuptiprof.adapters.kernel_tuner import Observer

SIZE = 1 << 20
ONE_LAP = SIZE // 32
TAKEN = "cuptiRangeProfilerEnable"
SOURCE = "__global__ void read(float *data) {}"


@pytest.fixture
def tune(fake, monkeypatch, tmp_path):
    tune_kernel = pytest.importorskip("kernel_tuner").tune_kernel  # not at collection: it imports PyTorch if it can
    from support.fake.tuner_backend import backend_on

    monkeypatch.chdir(tmp_path)  # Kernel Tuner leaves a failed kernel's source there
    monkeypatch.setattr("kernel_tuner.backends.nvcuda.CudaFunctions", backend_on(fake))

    def tuned(observer, laps=(2, 1, 4), threads=(128,), **options):
        space = {"block_size_x": list(threads), "laps": list(laps)}
        data = np.zeros(SIZE // 4, np.float32)
        return tune_kernel("read", SOURCE, data.size, [data], space, lang="nvcuda", observers=[observer], **options)

    return tuned


def by_laps(results, key):
    return {each["laps"]: each[key] for each in results if "__error__" not in each}


def test_metrics_of_two_passes_are_results_and_objectives(fake, tune):
    with Observer([SECTORS, HITS], repeat=3) as observer:
        derived = {"laps seen": lambda result: result[SECTORS] / ONE_LAP}
        results, environment = tune(observer, metrics=derived, objective=HITS, objective_higher_is_better=True)
    assert by_laps(results, "laps seen") == {1: 1, 2: 2, 4: 4}
    assert by_laps(results, HITS) == {1: 0, 2: 50, 4: 75}
    assert environment["best_config"]["laps"] == 4
    assert {each.name for each in observer.ranges} == {f"block_size_x=128, laps={laps}" for laps in (1, 2, 4)}
    assert observer.ranges[0].settings.passes == 2
    assert (fake.calls.count(TAKEN), fake.live) == (1, [])


def test_kernel_tuners_own_iterations_are_not_counted(fake, tune):
    observer = Observer(SECTORS, repeat=2)
    tune(observer, laps=[1], iterations=5)
    reads = [each for each in fake.launches if each.name == "read"]
    counted = [launch for each in fake.counted for launch in each.launches]
    assert [each in counted for each in reads] == 2 * ([False] * 6 + [True] * 2)  # it warms up with a configuration
    assert fake.live == []


def test_times_alone_need_no_permission(fake, tune):
    fake.failing = dict.fromkeys(("cuptiProfilerInitialize", TAKEN), 35)
    [result], _ = tune(Observer(set="time", repeat=3), laps=[2])
    durations = [each.duration / 1e6 for each in fake.launches if each.name == "read"]
    assert result["kernel_time"] == statistics.median(durations[-3:])


def test_a_launch_that_fails_is_skipped_and_the_rest_is_cached(fake, tune, tmp_path):
    with Observer(SECTORS) as observer:
        results, _ = tune(observer, laps=[1, 2], threads=[1024, 128], cache="cache.json")
    assert sorted(each["block_size_x"] for each in results if "__error__" in each) == [1024, 1024]
    assert by_laps(results, SECTORS) == {1: ONE_LAP, 2: 2 * ONE_LAP}
    assert json.loads((tmp_path / "cache.json").read_text())["cache"]["128,2"][SECTORS] == 2 * ONE_LAP
    assert fake.calls.count(TAKEN) == 1


def test_no_value_is_none_with_the_reason(tune, caplog):
    results, environment = tune(Observer(HITS), laps=[0, 2], objective=HITS, objective_higher_is_better=False)
    assert by_laps(results, HITS) == {0: None, 2: 50}
    assert environment["best_config"]["laps"] == 2
    assert "laps=0: undefined: there were no requests" in caplog.text


def test_bad_use(fake, tune):
    with pytest.raises(cuptiprof.InputError, match="cache is 'hot'"):
        Observer(cache="hot")
    with pytest.raises(cuptiprof.InputError, match="has seen no launch"):
        Observer(SECTORS).get_results()
    with Observer(SECTORS) as observer:
        tune(observer, laps=[1])
        with pytest.raises(cuptiprof.InputError, match="a `with` block for each GPU"):
            tune(observer, laps=[1], device=1)
    assert fake.live == []
