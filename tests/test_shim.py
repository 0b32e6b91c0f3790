"""The C library in a native program: how it loads, and what becomes of the result however the program ends."""

import signal
import subprocess
import sys

import pytest
from support.tools import TESTS, run_cli

import cuptiprof
from cuptiprof.run import shim

PRELUDE = f"import sys; sys.path[:] = {sys.path}; from support.fake.process import *; FAKE.context = PRIMARY"
STAND_IN = ("boot-with", PRELUDE, "cuda")
READ = "FAKE.array(1024).read()"
RETAIN = "FAKE.program_calls('cuDevicePrimaryCtxRetain', 0, output=1)"
RELEASE = "FAKE.program_calls('cuDevicePrimaryCtxRelease_v2', 0)"
SAVING_LATE = "import cuptiprof.recording.counters as counters; counters._FREE_SAVING_SECONDS = -1e9"
SLOW_BOOT = """
import ctypes, os, signal, threading, time
signal.alarm(10)  # ends a deadlock
enter = ctypes.PyDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection  # which keeps the GIL
inside = threading.Event()
say = lambda: os.write(1, b"in")
steps = [say, lambda: (inside.set(), time.sleep(0.5))]  # each boot takes the last
os.environ["CUPTIPROF_BOOT"] = "steps.pop()()"
thread = threading.Thread(target=enter)
thread.start()
inside.wait()
"""
ENTER_IN_CHILD = """
if not fork():
    signal.alarm(10)
    enter()
    os._exit(0)
os.wait()
thread.join()
"""
pytestmark = pytest.mark.usefixtures("no_driver")


def build(path, *flags):
    subprocess.run(["gcc", *flags, TESTS / "programs/host.c", "-o", path, "-ldl", "-lm", "-pthread"], check=True)
    return path


def in_python_host(*lines):
    """With no sitecustomize, so that only the library boots."""
    return run_cli("run", sys.executable, "-S", "-c", "\n".join(lines)).stdout


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return build(tmp_path_factory.mktemp("host") / "host")


@pytest.fixture
def measured(host, tmp_path):
    def run(*steps, options=(), env=None):
        arguments = ["run", "--metrics", "l2.read_sectors", "-o", tmp_path / "r.json", *options, host, *steps]
        done = run_cli(*arguments, env=env)
        assert "Traceback" not in done.stderr
        done.result = cuptiprof.load(tmp_path / "r.json") if (tmp_path / "r.json").exists() else None
        return done

    return run


def test_it_was_built():
    assert shim.obstacle() is None


@pytest.mark.parametrize("start", ["cuda", "cuda-in-threads"])
def test_the_program_keeps_its_signals_and_its_locale(measured, start):
    done = measured("describe", start, "import signal, subprocess", "describe", env={"LC_ALL": "C.UTF-8"})
    assert done.stdout == "1 1 C\n" * 2
    assert (done.returncode, done.stderr.count("error: ")) == (3, 1)


def test_a_signal_that_is_ignored_stays_ignored(host):
    done = run_cli("run", host, "cuda", "describe", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    assert done.stdout == "0 1 C\n"


def test_the_programs_own_python_variables_do_not_reach_ours(host):
    done = run_cli(
        "run", "env", "PYTHONHOME=/nowhere", "PYTHONPATH=/nowhere", host, "cuda", "import os; os.write(1, b'in')"
    )
    assert done.stdout == "in"


def test_what_is_still_with_cupti_is_read_out_at_exit(measured, host):
    done = measured(*STAND_IN, SAVING_LATE, READ, "fork", READ)
    assert (done.returncode, done.stdout, done.result.complete) == (0, "child 6\n", True)
    assert [each["l2.read_sectors"].median for each in done.result] == [32, 32]
    assert {(each.process.executable, each.process.rank, each.process.device) for each in done.result} == {
        ("host", None, 0)
    }


@pytest.mark.parametrize(("ending", "status"), [("exit-7", 7), ("abort", -signal.SIGABRT), ("_exit", 0)])
def test_each_ending_keeps_its_status_and_the_ranges(measured, ending, status):
    done = measured(*STAND_IN, READ, ending)
    assert (done.returncode, len(done.result.ranges), done.result.complete) == (status, 1, not status)


def test_ranges_that_an_abrupt_end_loses_are_counted(measured):
    done = measured(*STAND_IN, READ, SAVING_LATE, READ, READ, "_exit")
    assert (len(done.result.ranges), done.result.complete) == (1, False)
    assert "before 2 of its ranges were read out" in done.result.omissions[0].message


def test_exec_starts_afresh_in_the_same_process(measured):
    done = measured(*STAND_IN, READ, "exec", "cuda", READ, READ)
    assert [each.occurrence for each in done.result] == [0, 1, 2]
    assert len({each.process.pid for each in done.result}) == 1


def test_a_pass_that_is_lost_with_its_process_is_an_error(measured):
    done = measured(*STAND_IN, READ, "_exit", options=["--replay", "application"])
    assert (done.returncode, "without running exit handlers in run 1" in done.stderr) == (4, True)


@pytest.mark.parametrize(
    ("version", "words"),
    [("3.1.4", "another Python"), (sys.version.split()[0], "had not started")],
    ids=["3.1", "ours"],
)
def test_a_program_with_a_python_of_its_own_runs_on_and_is_named(tmp_path, version, words):
    host = build(tmp_path / "other", f'-DPYTHON_VERSION="{version}"', "-rdynamic")
    done = run_cli("run", "-o", tmp_path / "r.json", host, "cuda", "describe")
    [finding] = cuptiprof.load(tmp_path / "r.json").findings
    assert (done.returncode, done.stdout) == (0, "1 1 C\n")
    assert (finding.code, finding.data["executable"], words in finding.message) == ("not-measured", "other", True)


def test_without_libpython_the_program_runs_and_the_error_says_what_to_install(host):
    done = run_cli("run", "env", "CUPTIPROF_LIBPYTHON=/nowhere.so", host, "cuda", "describe")
    assert (done.returncode, done.stdout, "apt install libpython3" in done.stderr) == (3, "1 1 C\n", True)


@pytest.mark.parametrize(("missing", "words"), [("library", "apt install gcc"), ("libpython", "apt install libpython")])
def test_run_and_doctor_say_what_to_install(cli, monkeypatch, missing, words):
    monkeypatch.setattr(shim, missing, lambda: None)
    assert words in " ".join(cli("doctor").out.split())
    assert words in cli("run", "true").err


def test_a_thread_other_than_the_one_that_started_cuda_can_fork(measured):
    assert measured("boot-with", PRELUDE, "cuda-in-threads", "fork").stdout == "child 6\n"


def test_a_python_that_the_program_loaded_privately_is_left_alone(measured):
    done = measured("load", shim.libpython(), "cuda", "describe")
    assert (done.stdout, "privately" in done.result.omissions[0].message) == ("1 1 C\n", True)


def test_threads_boot_one_at_a_time(measured):
    slowly = "import os, time; os.write(1, b'('); time.sleep(0.1); os.write(1, b')')"
    assert measured("boot-with", slowly, "cuda-in-threads").stdout == "()" * 4


def test_a_thread_that_holds_the_gil_lets_another_finish_its_boot():
    assert in_python_host(SLOW_BOOT, "enter()") == "in"


@pytest.mark.parametrize(
    ("steps", "heard"),
    [
        ("start_cuda()", "True True"),
        ("thread(), start_cuda()", "False False"),
        ("start_cuda(), thread()", "True False"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--set", "dram"]], ids=str)
def test_no_python_runs_inside_the_drivers_start_once_a_thread_could_wait_for_that(tmp_path, steps, heard, options):
    """It prints whether there is a callback inside cuInit, and whether making a context calls Python."""
    code = f"""{PRELUDE}
import threading
from cuptiprof.cupti.callbacks import Subscriber
from cuptiprof.run import start
thread = lambda: threading.Thread(target=int).start()
{steps}
heard, on_driver = [], Subscriber._on_driver
Subscriber._on_driver = lambda *args: (heard.append(args[1]), on_driver(*args))
{RETAIN}, {RETAIN}, {READ}, {RETAIN}, {RELEASE}, {RELEASE}
print((3, 5) in FAKE._enabled, "cuDevicePrimaryCtxRetain" in heard)
assert start._arrival.measured._counters.session and start._arrival.measured._recorder.subscriber.references == {{0: 1}}
"""
    done = run_cli("run", *options, "sh", "-c", '"$0" -c "$1"', sys.executable, code)
    assert (done.stdout, done.returncode) == (f"{heard}\n", 0), done.stderr


@pytest.mark.parametrize(
    ("before", "in_child", "is_named"),
    [("pass", f"start_cuda(), {RETAIN}", True), (f"start_cuda(), {RETAIN}", RELEASE, False)],
    ids=["it starts CUDA", "its parent had"],
)
def test_a_child_that_is_forked_after_a_thread_is_named_if_it_uses_cuda(before, in_child, is_named):
    code = f"""{PRELUDE}
import os, threading
(thread := threading.Thread(target=int)).start(), thread.join()
{before}
if not os.fork():
    {in_child}, os._exit(0)
os.wait()
"""
    done = run_cli("run", "--nvtx", "--set", "time", "sh", "-c", '"$0" -c "$1"', sys.executable, code)
    assert ("it was forked" in " ".join(done.stderr.split())) == is_named, done.stderr


def test_a_child_that_is_forked_during_a_boot_can_boot(measured):
    assert in_python_host(SLOW_BOOT, "fork = os.fork", ENTER_IN_CHILD) == "in"
    assert measured("cuda", SLOW_BOOT, "fork = ctypes.CDLL(None).fork", ENTER_IN_CHILD).stdout == "in"


def test_a_boot_can_enter_the_library_again():
    assert in_python_host(SLOW_BOOT, "thread.join()", "steps += [say, enter]", "enter()") == "in"


def test_floating_point_traps_are_off_while_cuptiprof_starts_and_ends(host):
    overflow = "print(float('1e308') * 10, flush=True)"
    at_exit = (
        "import cuptiprof.run.process as p; finish = p.MeasuredProcess.finish\n"
        f"p.MeasuredProcess.finish = lambda self: ({overflow}, finish(self))"
    )
    done = run_cli("run", host, "trap", "boot-with", f"{PRELUDE}\n{at_exit}\n{overflow}", "cuda", "traps")
    assert (done.returncode, done.stdout) == (0, "inf\n1 0\ninf\n")


def test_a_native_programs_arguments_are_not_saved(host, tmp_path):
    done = run_cli("run", "--set", "dram", "-o", tmp_path / "r.json", host, *STAND_IN, f"{READ}  # hunter2")
    assert (done.returncode, "hunter2" in (tmp_path / "r.json").read_text()) == (0, False)
    assert cuptiprof.load(tmp_path / "r.json").ranges[0].process.command == str(host)
