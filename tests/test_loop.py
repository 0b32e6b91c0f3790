"""The replay loop's ranges, its endings, and how it is misused."""

import threading
from contextlib import suppress

import pytest

import cuptiprof
from cuptiprof.engine import session
from cuptiprof.formulas import SM_READS

TWO_PASSES = "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum," + SM_READS
START = "cuptiRangeProfilerStart"


@pytest.mark.parametrize("count", [1, 256, 300, 600, 800])
def test_every_batch_gets_every_pass(fake, count):
    with cuptiprof.Profiler(metrics=TWO_PASSES, repeat=1, cache="keep") as prof:
        for _ in prof.replays():
            for _ in range(count):
                with prof.range("same"):
                    pass
    assert [each.occurrence for each in prof.result] == list(range(count))
    assert all(each[SM_READS].median is not None for each in prof.result)


def test_dropped_ranges_are_an_error(fake):
    with pytest.raises(cuptiprof.UnavailableError, match="returned 2 ranges"):
        cuptiprof.profile(lambda: setattr(fake, "capacity", 2), metrics=SM_READS)


def test_nested_ranges_are_in_push_order(fake):
    with cuptiprof.Profiler(metrics=TWO_PASSES, repeat=3) as prof:
        for _ in prof.replays():
            with prof.range("step"):
                for name in ("a", "b", "a"):
                    with prof.range(name):
                        fake.note_launch(name)
    assert [(each.path, each.occurrence) for each in prof.result] == [
        (("step",), 0), (("step", "a"), 0), (("step", "b"), 0), (("step", "a"), 1),
    ]  # fmt: skip
    assert prof.result["step"].grids[0].kernels == ("a", "b")
    assert prof.result["step/b"].span_ns.samples == (500,) * 6
    assert fake.calls.count(START) == 2


def test_each_workload_gets_its_own_launches(fake):
    work = [
        lambda: fake.note_launch("mine"),
        "upload:size=1k,reps=2",
        cuptiprof.Launch(lambda stream: None, name="idle"),
    ]
    [mixed] = cuptiprof.profile(work, metrics=SM_READS, repeat=2)
    assert [(grid.name, grid.kernels) for grid in mixed.grids] == [
        ("work", ("mine",)),
        ("upload", ("memcpy",)),
        ("idle", ()),
    ]
    [serial] = cuptiprof.profile(["stream", "copy", "stream"], metrics=SM_READS, serial=True)
    assert [(grid.name, grid.kernels) for grid in serial.grids] == [
        ("stream", ("stream",)), ("copy", ("copy",)), ("stream_2", ("stream",)),
    ]  # fmt: skip
    assert [grid.start_ns[0] for grid in serial.grids] == [0, *(grid.end_ns[0] for grid in serial.grids[:2])]


def after_each_pop(fake, action):
    pop = fake.cuptiRangeProfilerPopRange
    fake.cuptiRangeProfilerPopRange = lambda params: (pop(params), action())


def test_a_kernel_that_inherits_the_name_of_cuptis_own_keeps_its_time(fake):
    note = fake.note_launch
    fake.note_launch = lambda name, *rest, **work: note("WaitNs" if name == "write" else name, *rest, **work)
    after_each_pop(fake, lambda: note("WaitNs"))
    [grid] = cuptiprof.profile("write", metrics=SM_READS, repeat=2).ranges[0].grids
    durations = tuple(counted.launches[0].duration for counted in fake.ranges_of("WaitNs"))
    assert (grid.kernels, grid.duration_ns.samples) == (("write",), durations)


def test_cuptis_own_kernel_is_left_out_under_any_name(fake):
    after_each_pop(fake, lambda: fake.note_launch("inherited"))
    [grid] = cuptiprof.profile(lambda: fake.note_launch("mine"), metrics="l2.read_hit_pct", repeat=2).ranges[0].grids
    assert (grid.kernels, set(grid.duration_ns.samples)) == (("mine",), {500})


def test_a_programs_work_is_never_launched_with_tracing_paused(fake):
    traced = []
    with cuptiprof.Profiler(metrics="l2.read_hit_pct", cache="warm", repeat=2) as prof:
        for _ in prof.replays():
            traced.append(fake.tracing)
            with prof.range("r"):
                traced.append(fake.tracing)
    assert set(traced) == {True}


def test_nvml_is_asked_on_the_callers_thread(fake, monkeypatch):
    threads = []
    monkeypatch.setattr(session, "inspect_system", lambda _: threads.append(threading.current_thread()) or fake.system)
    cuptiprof.profile("stream", metrics=SM_READS, repeat=1)
    assert threads == [threading.current_thread()]


def test_a_lost_time_is_pointed_out(fake):
    note = fake.note_launch
    fake.note_launch = lambda name, *rest, **work: name == "write" or note(name, *rest, **work)
    result = cuptiprof.profile("write", metrics=SM_READS, repeat=2)
    assert result.ranges[0].grid("write").duration_ns.median is None
    assert "No time for write" in str(result)


def test_replays_must_agree(fake):
    with cuptiprof.Profiler(metrics=SM_READS) as prof:
        with pytest.raises(cuptiprof.InputError, match="unexpected range 'step 1'"):
            for number, _ in enumerate(prof.replays()):
                with prof.range(f"step {number}"):
                    pass
        with pytest.raises(cuptiprof.InputError, match="has no range"):
            list(prof.replays())
        assert len(prof.profile("stream").ranges) == 1


def test_break_abandons_the_loop_and_the_profiler_goes_on(fake):
    with cuptiprof.Profiler(metrics=TWO_PASSES) as prof:
        for number, _ in enumerate(prof.replays()):
            with prof.range("dropped"):
                pass
            if number == 3:
                break
        prof.profile("stream")
    assert [each.name for each in prof.result] == ["stream"]
    assert prof.result["stream"][SM_READS].median is not None
    assert not fake.live


def test_bare_ranges_take_one_sample_and_parents_add_up(fake):
    with cuptiprof.Profiler(metrics=[SM_READS, "sm__warps_active.avg.pct_of_peak_sustained_active"]) as prof:
        with prof.range("outer"), prof.range("inner"):
            fake.array(1024).read(name="kernel")
        outer, inner = prof.result.ranges
        with pytest.raises(KeyError), prof.range("raises"):
            raise KeyError
    assert outer[SM_READS].samples == inner[SM_READS].samples == (32,)
    assert "cannot be added up" in outer["sm__warps_active.avg.pct_of_peak_sustained_active"].reason
    assert outer.grids[0].kernels == ("kernel",)
    assert [each.name for each in prof.result] == ["outer", "inner", "raises"]
    assert "cuptiprof_flush" not in fake.launched


def test_bare_range_on_two_passes_shows_the_loop(fake):
    with cuptiprof.Profiler(metrics=TWO_PASSES) as prof:
        with pytest.raises(cuptiprof.InputError, match=r"for _ in prof.replays\(\)"), prof.range("step"):
            pass
        assert not prof.result.ranges


def test_second_profiler_and_other_threads_are_refused(fake):
    errors = []

    def use():
        with pytest.raises(cuptiprof.InputError, match="belongs to the thread") as error:
            prof.profile("stream")
        errors.append(error)

    with cuptiprof.Profiler(metrics=SM_READS) as prof:
        with pytest.raises(cuptiprof.UnavailableError, match="Another cuptiprof measurement"):
            cuptiprof.profile("stream")
        thread = threading.Thread(target=use)
        thread.start()
        thread.join()
    assert errors
    with pytest.raises(cuptiprof.InputError, match="not open"):
        prof.replays()


def test_time_out_skips_blocking_clean_up_until_the_kernel_ends(fake):
    with pytest.raises(cuptiprof.WorkloadError, match=r"time-out of 0\.01 s"):
        cuptiprof.profile(["stream", lambda: setattr(fake, "running", True)], metrics=SM_READS, timeout=0.01)
    assert "cuMemFree" not in fake.calls
    with pytest.raises(cuptiprof.UnavailableError, match="still running"):
        cuptiprof.profile("stream", timeout=0.01)
    fake.running = False
    cuptiprof.profile("stream", metrics=SM_READS)
    assert not fake.live


def test_failed_sweep_keeps_its_finished_points(fake, cli, tmp_path):
    allocate = fake.cuMemAlloc
    fake.cuMemAlloc = lambda size: fake.failing.update({"cuMemAlloc": 2} if size == 2 << 20 else {}) or allocate(size)
    done = cli("range", "stream", "--sweep", "size=1M..8M", "--metrics", SM_READS, "-o", tmp_path / "r.json")
    assert done.code == 4
    assert "out of memory" in done.err
    assert "Partial result" in done.out
    saved = cuptiprof.load(tmp_path / "r.json")
    assert not saved.complete
    assert [each.point for each in saved] == [{"size": 1 << 20}, {"size": 2 << 20}]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeat": 0}, "repeat is 0"),
        ({"repeat": 2.5}, "repeat is 2.5"),
        ({"cache": "hot"}, "cold, warm, keep"),
        ({"fetch_granularity": 48}, "32, 64, 128"),
        ({"timeout": -1}, "not a time"),
        ({"setup": 3}, "not a function"),
        ({"metric": "x"}, "Did you mean metrics="),
        ({"metrics": 3}, "not text"),
        ({"device": 4}, "no device 4"),
        ({"set": "all"}, "set is 'all'"),
        ({"name": 128}, "must be text, not 128"),
        ({"serial": "no"}, "serial is 'no'"),
        ({"per_kernel": True, "kernel": ["gemm"]}, "regular expression as a string"),
    ],
)
def test_bad_options(fake, options, words):
    with pytest.raises(cuptiprof.InputError, match=words):
        cuptiprof.profile("stream", **options)
    assert not fake.launched


def test_an_exception_waits_for_running_work_and_so_frees_everything(fake):
    def work():
        fake.running = True
        threading.Timer(0.4, setattr, (fake, "running", False)).start()
        raise ValueError

    with pytest.raises(ValueError):
        cuptiprof.profile(work, fetch_granularity=32)
    assert (fake.live, set(fake.limits.values())) == ([], {64, 0})


def test_a_range_that_could_not_be_left_voids_the_loop(fake):
    with cuptiprof.Profiler(metrics=SM_READS, timeout=0.05) as prof, pytest.raises(cuptiprof.Error, match="void"):
        for number, _ in enumerate(prof.replays()):
            with suppress(ValueError), prof.range("a"):
                if number == 1:
                    fake.running = True
                    raise ValueError
            fake.running = False


@pytest.mark.parametrize("ending", [GeneratorExit, KeyboardInterrupt, SystemExit])
def test_bare_ranges_outlive_any_exception(fake, ending):
    with suppress(ending), cuptiprof.Profiler(metrics=SM_READS) as prof:
        with suppress(ending), prof.range("first"):
            raise ending
        with prof.range("second"):
            raise ending
    assert [each.path for each in prof.result] == [("first",), ("second",)]


def test_each_measurement_of_a_profiler_describes_itself(fake):
    with cuptiprof.Profiler(metrics=SM_READS, repeat=3) as prof:
        prof.profile("stream")
        with prof.range("bare"):
            pass
        last = prof.profile("write")
    assert ([each["name"] for each in last.workloads], last.settings["cache"]) == (["write"], "cold")
    assert (len(prof.result.workloads), prof.result.settings["cache"]) == (2, "mixed")


def test_a_kernels_shared_memory_limit_is_only_ever_raised(fake, tmp_path):
    (path := tmp_path / "k.ptx").write_text(".version 7.0\n.target sm_75\n.visible .entry k(){ret;}")
    limits = [48 << 10]
    fake.cuFuncGetAttribute = lambda key, function: limits[-1]
    fake.cuFuncSetAttribute = lambda function, key, value: limits.append(value)
    cuptiprof.profile([f"{path}<<<1,32,{size}K>>>()" for size in (100, 64)], metrics=SM_READS, repeat=1)
    assert limits[-1] == 100 << 10
