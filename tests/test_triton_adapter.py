"""`Bench` in the real Triton, which compiles and tunes for the stand-in."""

import math
import statistics
import threading

import pytest
from pytest import approx
from support.fake.triton_driver import Tensor, TritonDriver
from support.scripts import HITS, SECTORS

import cuptiprof
from cuptiprof.adapters.triton import Bench

triton = pytest.importorskip("triton")
tl = triton.language

SIZE = 1 << 20
ONE_LAP = SIZE // 32
TAKEN, HELD = "cuptiRangeProfilerEnable", "cuptiRangeProfilerDisable"


@triton.jit
def read(data, size, laps: tl.constexpr):
    tl.static_assert(laps < 100)
    tl.store(data, tl.load(data + size) * laps)


@pytest.fixture
def driver(fake, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    monkeypatch.setattr(triton.runtime.driver, "_active", TritonDriver(fake))
    for chain in (triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook):
        monkeypatch.setattr(chain, "calls", [])
    yield triton.runtime.driver.active
    read.device_caches.clear()  # while there is a driver to unload the kernels


@pytest.fixture
def tune(fake, driver):
    """Tunes over numbers of laps, or whole configurations. Returns the autotuner."""

    def tuned(bench, *configs, size=SIZE, **options):
        configs = [triton.Config({"laps": each}) if isinstance(each, int) else each for each in configs or (2, 1, 4)]
        tuner = triton.autotune(configs, key=["size"], do_bench=bench, **options)(read)
        tuner[(1,)](Tensor(fake, size), size)
        return tuner

    return tuned


def medians(tuner):
    return [scores[0] for scores in tuner.configs_timings.values()]


def winner(tuner):
    return tuner.best_config.kwargs["laps"]


def test_one_profiler_ranks_all_and_is_freed_at_the_winner(fake, tune):
    bench = Bench(SECTORS)
    tuner = tune(bench)
    assert (medians(tuner), winner(tuner)) == ([2 * ONE_LAP, ONE_LAP, 4 * ONE_LAP], 1)
    assert [each[SECTORS].median for each in bench.ranges] == medians(tuner)
    assert (fake.calls.count(TAKEN), fake.live) == (1, [])
    assert triton.knobs.runtime.launch_enter_hook.calls == triton.knobs.runtime.launch_exit_hook.calls == []


def test_highest_is_best(tune):
    tuner = tune(Bench(HITS, highest=True))
    assert (medians(tuner), winner(tuner)) == ([-50, 0, -75], 4)


def test_time_is_in_milliseconds_and_needs_no_permission(fake, tune):
    fake.failing = dict.fromkeys(("cuptiProfilerInitialize", TAKEN), 35)
    tuner = tune(Bench(repeat=6))
    durations = [each.duration / 1e6 for each in fake.launches if each.name == "read" and each.laps == 4][-6:]
    low, _, _, high = statistics.quantiles(durations, n=5, method="inclusive")
    assert list(tuner.configs_timings.values())[2] == approx([statistics.median(durations), low, high], rel=1e-9)
    assert winner(tuner) == 1
    with pytest.raises(cuptiprof.UnavailableError, match="may not read GPU counters"):
        tune(Bench(SECTORS))


def test_a_function_scores(tune):
    tuner = tune(Bench(lambda measured: abs(measured[SECTORS].median - 2 * ONE_LAP), metrics=SECTORS))
    assert (medians(tuner), winner(tuner)) == ([0, ONE_LAP, 2 * ONE_LAP], 2)


@pytest.mark.parametrize("options", [{}, {"set": "dram"}], ids=str)
def test_a_mended_name_is_found(tune, options):
    assert medians(tune(Bench("L2.Read_Sectors", **options), 1, 2)) == [ONE_LAP, 2 * ONE_LAP]


def test_configurations_that_cannot_run_rank_last(fake, tune):
    tuner = tune(Bench(SECTORS, highest=True), 2, 100, triton.Config({"laps": 4}, num_warps=32), 1)
    assert (medians(tuner), winner(tuner)) == ([-2 * ONE_LAP, math.inf, math.inf, -ONE_LAP], 2)
    assert (fake.calls.count(TAKEN), fake.live) == (1, [])


def test_no_value_ranks_last_with_the_reason(tune, caplog):
    tuner = tune(Bench(HITS, highest=True), 0, 1)
    assert (medians(tuner), winner(tuner)) == ([math.inf, 0], 1)
    assert "there were no requests" in caplog.text


def test_hooks_run_but_are_not_measured(fake, tune):
    hooks = {"restore_value": ["data"], "reset_to_zero": ["data"]}
    bench = Bench(SECTORS, metrics=HITS)
    assert medians(tune(bench, 1, 2, **hooks)) == [ONE_LAP, 2 * ONE_LAP]
    assert bench.ranges[0][HITS].median == 0  # L2 was emptied after the copy
    assert fake.launched.count("clone") == fake.launched.count("copy") == fake.launched.count("read") - 1
    assert medians(tune(Bench(SECTORS, whole_call=True), 1, 2, **hooks)) == [4 * ONE_LAP, 5 * ONE_LAP]


def test_a_block_keeps_one_profiler_for_kernels_and_threads(fake, tune):
    with Bench(SECTORS) as bench:
        tune(bench, 1, 2)
        assert medians(tune(bench, 1, 2, size=SIZE // 2)) == [ONE_LAP / 2, ONE_LAP]
        assert (fake.calls.count(TAKEN), HELD in fake.live) == (1, True)
        backward = threading.Thread(target=tune, args=(bench, 4, 1))
        backward.start()
        backward.join()
    assert [each[SECTORS].median for each in bench.ranges[4:]] == [4 * ONE_LAP, ONE_LAP]
    assert fake.live == []


def test_a_block_is_for_one_gpu(driver, tune):
    with Bench() as bench:
        tune(bench)
        driver.device = 1
        with pytest.raises(cuptiprof.InputError, match="open on GPU 0, and this kernel is on GPU 1"):
            tune(bench)


@pytest.mark.parametrize("launch", [4, 13], ids=["inside a range", "in the second's first call"])
def test_a_failed_launch_frees_the_counters(fake, driver, tune, launch):
    bench, driver.refuses_launch = Bench(SECTORS), launch
    with pytest.raises(RuntimeError, match="invalid argument"):
        tune(bench)
    assert (len(bench.ranges), fake.live) == (launch // 13, [])
    assert winner(tune(bench)) == 1


def test_beside_another_measurement(tune, caplog):
    with cuptiprof.Profiler(metrics=SECTORS):
        tuner = tune(Bench(), 40, 1)
        with pytest.raises(cuptiprof.AlreadyOpenError, match="Call the kernel once before"):
            tune(Bench(SECTORS))
    assert winner(tuner) == 1
    assert caplog.text.count("Triton's own do_bench") == 1


def test_other_work_is_measured_whole(fake, driver):
    data = fake.array(SIZE)
    assert Bench(SECTORS)(lambda: (data.read(), data.read())) == 2 * ONE_LAP
    assert fake.live == []


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda tune: Bench(5), "by is 5"),
        (lambda tune: Bench(highest="yes"), "highest is 'yes'"),
        (lambda tune: Bench(repeats=3), "Did you mean repeat="),
        (lambda tune: Bench(per_kernel=True), "Leave it out"),
        (lambda tune: Bench()(print, quantiles=[50]), r"quantiles is \[50\]"),
        (lambda tune: tune(Bench("dram.red_bytes")), "dram.red_bytes"),
        (lambda tune: tune(Bench("dram__bytes_read")), "Choose from: .*dram__bytes_read.sum"),
        (lambda tune: tune(Bench(lambda measured: measured.span_ns, set="time")), "returned a Samples"),
    ],
)
def test_bad_input(fake, tune, use, message):
    with pytest.raises(cuptiprof.InputError, match=message):
        use(tune)
    assert fake.live == []
