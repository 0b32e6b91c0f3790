"""The fixture `gpu_profile`, in a pytest of its own that finds it by its entry point."""

import pytest
from support.tools import IMPORT_PATH

import cuptiprof
from cuptiprof.adapters.baselines import BaselinePaths

pytest_plugins = ["pytester"]

PRELUDE = """
import os, pytest, cuptiprof
from builtins import FAKE
LAPS = int(os.environ.get("LAPS", 1))
def read(laps=LAPS):
    data = FAKE.array(1 << 20)
    return lambda: data.read(laps=laps)
"""
AGAINST_A_BASELINE = """
def test_read(gpu_profile):
    gpu_profile(read(), "l2.read_sectors>+5%", "l2.read_sectors>100k", cache=os.environ.get("CACHE"))
"""


@pytest.fixture
def run_tests(pytester, monkeypatch):
    """Runs some tests on the stand-in. Keywords become variables of their environment."""
    monkeypatch.setenv("PYTHONPATH", IMPORT_PATH)

    def run(code, *options, **variables):
        pytester.makepyfile(test_it=PRELUDE + code)
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return pytester.runpytest_subprocess("-p", "support.fake.process", "-rA", *options, timeout=120)

    return run


def test_limits(run_tests):
    done = run_tests(
        """
def test_held(gpu_profile):
    result = gpu_profile(read(), "l2.read_sectors>32k", "l2.read_hit_pct>0")
    assert {name: result["work"][name].median for name in result["work"]} == {
        "l2.read_sectors": 32768, "l2.read_hit_pct": 0}
def test_broken(gpu_profile):
    gpu_profile(read(2), "l2.read_sectors>32k")
def test_glob(gpu_profile):
    gpu_profile(read(), "dram.*>2MiB", repeat=1)
def test_against_another_function(gpu_profile):
    gpu_profile(read(3), "l2.read_sectors>+5%", baseline=gpu_profile(read(), metrics="l2.read_sectors"))
def test_against_a_file(gpu_profile, monkeypatch, tmp_path):
    gpu_profile(read(), metrics="l2.read_sectors").save("old.json")
    monkeypatch.chdir(tmp_path)
    gpu_profile(read(4), "l2.read_sectors>+5%", baseline="old.json")
def test_by_kernel(gpu_profile):
    once = read()
    gpu_profile(lambda: (once(), once()), "read:launches>1", per_kernel=True, by="kernel")
def test_bad_input(gpu_profile):
    with pytest.raises(cuptiprof.InputError, match="there is none"):
        gpu_profile(read(), "time>1s", baseline="old.json")
    with pytest.raises(cuptiprof.InputError, match="baseline is 5"):
        gpu_profile(read(), "time>+1s", baseline=5)
    with cuptiprof.Profiler(set="time"), pytest.raises(cuptiprof.AlreadyOpenError):
        gpu_profile(read(), "time>1s")
"""
    )
    done.assert_outcomes(passed=3, failed=4)
    done.stdout.fnmatch_lines(
        [
            "Limit l2.read_sectors>32k: BROKEN*",
            "work, l2.read_sectors: 65,536",
            "*Captured cuptiprof call*",
            "work, l2.read_sectors: 32,768 -> 98,304 (+200.0%)",
            "work, l2.read_sectors: 32,768 -> 131,072 (+300.0%)",
            "read, launches: 2",
        ]
    )


def test_the_life_of_a_baseline(run_tests, pytester):
    path = pytester.path / "cuptiprof-baselines/Fake-GPU/test_it/test_read.json"

    def ends(*options, **variables):
        done = run_tests(AGAINST_A_BASELINE, *options, **variables)
        laps = path.exists() and cuptiprof.load(path)["work"]["l2.read_sectors"].median / 32768
        return (done.ret, laps), done.stdout.str()

    ending, text = ends()
    assert (ending, "--cuptiprof-save" in text) == ((1, False), True)
    assert ends("--cuptiprof-save")[0] == (0, 1)
    ending, text = ends("--cuptiprof-save", LAPS=2)
    assert (ending, "32,768 -> 65,536" in text, str(path) in text) == ((1, 1), True, True)
    assert ends("--cuptiprof-update", LAPS=4)[0] == (1, 1)  # past the limit on the value
    assert ends("--cuptiprof-update", LAPS=2)[0] == (0, 2)
    ending, text = ends(LAPS=2, CACHE="warm")
    assert (ending, "LimitWarning: The cache" in text) == ((0, 2), True)
    assert ends("--cuptiprof-strict", LAPS=2, CACHE="warm")[0] == (1, 2)


def test_what_proves_nothing_fails_with_the_fix_and_no_file_is_lost(run_tests, pytester):
    code = """
import pathlib
def test_nothing_ran(gpu_profile):
    gpu_profile(lambda: None, "l2.read_sectors>1M")
def test_a_named_baseline_stays(gpu_profile):
    gpu_profile(read(), metrics="l2.read_sectors").save("release.json")
    gpu_profile(read(3), "l2.read_sectors>+5%", baseline="~/release.json")
def test_no_result(gpu_profile):
    pathlib.Path("notes.txt").write_text("mine")
    gpu_profile(read(), "time>+5%", baseline="notes.txt")
def test_no_folder(gpu_profile):
    gpu_profile(read(), "time>+5%", baseline="notes.txt/old.json")
def test_a_failed_measurement(gpu_profile):
    def work():
        raise cuptiprof.UnavailableError("this one alone")
    gpu_profile(work, "l2.read_sectors>1M")
"""
    done = run_tests(code, "--cuptiprof-update", HOME=pytester.path)
    done.assert_outcomes(failed=5)
    done.stdout.fnmatch_lines(
        [
            "The work launched nothing on the GPU*",
            "work, l2.read_sectors: 32,768 -> 98,304*",
            "The baseline is *notes.txt.",
            "*delete it and run pytest with --cuptiprof-save.",
            "The folder *notes.txt cannot be made*",
            "E *this one alone",
        ]
    )
    assert (pytester.path / "notes.txt").read_text() == "mine"
    assert cuptiprof.load(pytester.path / "release.json")["work"]["l2.read_sectors"].median == 32768


def test_workers_take_turns_and_each_measurement_has_a_file(run_tests, pytester):
    code = """
import pathlib, time
class TestAll:
    @pytest.mark.parametrize("case", ["a/b", "a:b", "../../x", "y" * 300], ids=str)
    def test_read(self, gpu_profile, case):
        pathlib.Path("turn").touch(exist_ok=False)
        for name in (None, None, "named"):
            gpu_profile(read(), "time>+5%", name=name, repeat=1)
        time.sleep(0.3)
        os.remove("turn")
"""
    run_tests(code, "-n2", "--cuptiprof-save", "--cuptiprof-baselines=kept").assert_outcomes(passed=4)
    files = list(pytester.path.rglob("TestAll.test_read*.json"))
    assert (len(files), {each.parent for each in files}) == (12, {pytester.path / "kept/Fake-GPU/test_it"})


@pytest.mark.parametrize("call", ["cuptiProfilerInitialize", "cuptiRangeProfilerEnable"])
def test_without_permission_only_times_are_measured(run_tests, call):
    done = run_tests(
        f"""
FAKE.failing = dict({call}=35)
def test_time(gpu_profile):
    gpu_profile(read(), "time>1s")
def test_counters(gpu_profile):
    gpu_profile(read(), "dram.read_bytes>2MiB")
"""
    )
    done.assert_outcomes(passed=1, skipped=1)
    done.stdout.fnmatch_lines(["SKIPPED*test_it.py*may not read GPU counters*"])


def test_without_a_gpu(pytester, no_driver):
    pytester.makepyfile(
        """
import pytest
@pytest.fixture(scope="module")
def tensor():
    raise RuntimeError("no CUDA")
def test_on_the_gpu(tensor, gpu_profile):
    gpu_profile(tensor.sum, "time>1s")
def test_other():
    assert True
"""
    )
    done = pytester.runpytest_subprocess("-rs")
    done.assert_outcomes(passed=1, skipped=1)
    done.stdout.fnmatch_lines(["SKIPPED*test_without_a_gpu.py*cuptiprof cannot measure here*driver*"])
    pytester.runpytest_subprocess("--cuptiprof-require-gpu").assert_outcomes(passed=1, errors=1)


def test_other_tests_load_nothing_of_the_profiler(pytester):
    pytester.makepyfile(
        """
import sys
def test_modules():
    assert "cuptiprof.adapters.pytest_plugin" in sys.modules
    assert {"cuptiprof.api", "cuptiprof.result", "numpy", "cuda.bindings", "cupti"} & set(sys.modules) == set()
"""
    )
    script = pytester.makepyfile(start="import sys, cuptiprof, pytest; sys.exit(pytest.main(['-W', 'error']))")
    pytester.runpython(script).assert_outcomes(passed=1)


def test_file_names(tmp_path):
    paths = BaselinePaths(tmp_path, ["..", "test_it"], "test_sum[f32-1024]")
    names = [paths.next("NVIDIA H200", name).relative_to(tmp_path) for name in (None, "fwd", None, "a/b", "a b")]
    assert [each.name for each in names[:3]] == [f"test_sum[f32-1024]{end}.json" for end in ("", "@fwd", "~2")]
    assert len(set(names)) == 5
    assert all(len(each.parts) == 4 and each.parts[0] == "NVIDIA-H200" and ".." not in each.parts for each in names)
