"""`run` on real processes: what a command keeps, its children and ranks, and an install without the C library."""

import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from support.tools import COMMAND, IMPORT_PATH, codes, run_cli

import cuptiprof

READS = ["--metrics", "l2.read_sectors"]
PRELUDE = """
import json, os, subprocess, sys, time
from support.fake.process import start_cuda

def read(kibibytes):
    start_cuda().array(kibibytes << 10).read()

def wait_for(path):
    deadline = time.monotonic() + 30
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.01)
"""
SELF_PORTRAIT = """
import atexit, os, pickle, sys
class Own: pass
os.chdir("/")
atexit.register(lambda: print(sys.argv, len(pickle.dumps(Own()))))
print(__file__, sys.path, sys.stdin.read(), os.environ["CUDA_VISIBLE_DEVICES"], sorted(globals()))
print("libcuda" in open("/proc/self/maps").read(), "sitecustomize" in sys.modules and sys.modules["sitecustomize"].own)
"""
# There may be no driver for a script to be checked against.
AS_IF_WITH_DRIVER = "from cuptiprof.run import supervisor; supervisor.driver.present = lambda: True"
WITHOUT_LIBRARY = "from cuptiprof.run import shim; shim.library = lambda: None"
pytestmark = pytest.mark.usefixtures("no_driver")


def patched(*patches):
    return [sys.executable, "-c", "\n".join([*patches, "from cuptiprof.cli.main import main; main()"])]


@pytest.fixture
def python(tmp_path, monkeypatch):
    """A command that runs some code with the stand-in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", IMPORT_PATH)

    def command(code, name="p.py"):
        (tmp_path / name).write_text(PRELUDE + textwrap.dedent(code))
        return [sys.executable, name]

    return command


def measure(*arguments, **options):
    done = run_cli("run", *READS, "-o", "r.json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return cuptiprof.load("r.json"), done


def kibibytes(result):
    return [each["l2.read_sectors"].median / 32 for each in result]


@pytest.mark.parametrize("patches", [[], [WITHOUT_LIBRARY]], ids=["with the library", "without"])
@pytest.mark.parametrize("words", [["sub/s.py", "-k", "a b"], ["-m", "sub.s", "x"]], ids=["script", "module"])
def test_a_script_sees_what_python_would_show_it(tmp_path, patches, words):
    for folder, name, text in (("sub", "s.py", SELF_PORTRAIT), ("own", "sitecustomize.py", "own = 'its own'")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(text)
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "3", "PYTHONPATH": str(tmp_path / "own")}
    plain, measured = (
        subprocess.run([*start, *words], cwd=tmp_path, env=env, input="typed", capture_output=True, text=True)
        for start in ([sys.executable], [*patched(AS_IF_WITH_DRIVER, *patches), "run"])
    )
    assert "False its own" in plain.stdout
    assert measured.stdout == plain.stdout


def test_a_shell_script_and_its_children_give_one_result(python, tmp_path):
    python("read(1); subprocess.run([sys.executable, 'child.py']); read(2)")
    python("read(3)", "child.py")
    (tmp_path / "job.sh").write_text(f"echo start; {sys.executable} p.py; {sys.executable} child.py")
    result, done = measure("job.sh")
    assert (done.stdout, kibibytes(result), [each.occurrence for each in result]) == (
        "start\n",
        [1, 2, 3, 3],
        [0, 1, 2, 3],
    )
    assert [each.process.command.split()[-1] for each in result] == ["p.py", "p.py", "child.py", "child.py"]
    assert len({each.process.pid for each in result}) == 3
    assert list(json.loads((tmp_path / "r.json").read_text())["ranges"][0]["process"])[:4] == [
        "pid", "rank", "device", "command",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        (["-s", "1", "-c", "2"], [2, 3]),
        (["--no-children"], [1, 2, 5]),
        (["--process", "other"], [3, 4]),
        (["--process", "exclude:regex:^oth"], [1, 2, 5]),
        (["-s", "1", "-c", "2", "--replay", "application", "--repeat", "2"], [2, 3]),
    ],
    ids=lambda value: " ".join(map(str, value)),
)
def test_filters_cover_all_processes(python, options, sizes):
    python("read(3), read(4)", "child.py")
    child = (
        "subprocess.run(['bash', '-c', f'exec -a {os.path.dirname(sys.executable)}/other {sys.executable} child.py'])"
    )
    assert kibibytes(measure(*options, *python(f"read(1), read(2), {child}, read(5)"))[0]) == sizes


def test_kill_ends_the_process_at_the_count(python):
    result, done = measure("-c", "1", "--kill", *python("print('before'); read(1); print('after')"))
    assert (kibibytes(result), done.stdout) == ([1], "before\n")


def test_a_forked_worker_is_read_out_although_it_runs_no_exit_handlers(python):
    code = """
        import multiprocessing
        from cuptiprof.recording import counters
        counters._FREE_SAVING_SECONDS = -1e9
        worker = multiprocessing.get_context("fork").Process(target=read, args=[3])
        worker.start(), worker.join()
        read(1)
        print(os.waitstatus_to_exitcode(os.waitpid(os.fork() or sys.exit(6), 0)[1]))
    """
    result, done = measure(*python(code))
    assert (kibibytes(result), result.complete, done.stdout) == ([3, 1], True, "6\n")


def test_without_the_library_python_is_still_measured(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import support.fake.process")
    env = {**os.environ, "PYTHONPATH": f"{tmp_path}:{IMPORT_PATH}"}
    code = "os.waitpid(os.fork() or (read(2), os._exit(0)), 0); read(1)"
    subprocess.run([*patched(WITHOUT_LIBRARY), "run", *READS, "-o", "r.json", *python(code)], env=env, check=True)
    result = cuptiprof.load("r.json")
    assert (kibibytes(result), ["forked" in each.message for each in result.omissions]) == ([1], [True])


def test_a_python_that_lacks_cuptiprof_borrows_it(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    code = """
import ctypes, os, importlib.util as found
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
print([bool(found.find_spec(name)) for name in ("cuptiprof", "cuda", "click")])
"""
    done = run_cli("run", tmp_path / "bare/bin/python", "-c", code, cwd=tmp_path, env={"PYTHONPATH": ""})
    assert (done.stdout, "cuptiSubscribe" in done.stderr) == ("[True, True, False]\n", True)


def test_a_command_that_launches_nothing_says_so_and_keeps_its_status():
    quiet, failed = run_cli("run", "true"), run_cli("run", "sh", "-c", "exit 9")
    assert (quiet.returncode, "launched no kernel" in quiet.stderr, failed.returncode) == (0, True, 9)


def test_descriptors_reach_the_command():
    reader, writer = os.pipe()
    assert run_cli("run", "bash", "-c", f"echo through >&{writer}", pass_fds=[writer]).returncode == 0
    assert os.read(reader, 100) == b"through\n"


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_reaches_the_command_and_the_result_survives(python, tmp_path, sent):
    command = [*COMMAND, "run", *READS, "-o", "r.json", *python("read(1); wait_for('never'); print('outlived')")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "r.json").exists():
            time.sleep(0.01)
        process.send_signal(sent)
        assert (process.stdout.read(), process.wait()) == (b"", -sent)
    result = cuptiprof.load("r.json")
    assert (kibibytes(result), result.complete) == ([1], False)


@pytest.mark.parametrize("options", [[], ["--replay", "application", "--repeat", "2"]], ids=["once", "replayed"])
def test_ctrl_c_reaches_the_command_once(python, options):
    code = """
        import signal
        got = []
        signal.signal(signal.SIGINT, lambda *_: got.append(1))
        read(1), print("ready", flush=True)
        while not got: time.sleep(0.01)
        time.sleep(0.3), print(len(got))
    """
    master, terminal = pty.openpty()
    command = ["setsid", "--ctty", *COMMAND, "run", *READS, *options, *python(code)]
    with subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        os.write(master, b"\x03")
        out, err = process.communicate()
    assert (out, process.returncode, err.endswith("interrupted\n")) == ("1\n", 130 * bool(options), bool(options))


def test_each_run_reads_the_same_stdin(python, tmp_path):
    (tmp_path / "in").write_text("2")
    with open(tmp_path / "in") as stdin:
        result, _ = measure("--replay", "application", "--repeat", "2", *python("read(int(input()))"), stdin=stdin)
    assert result.ranges[0]["l2.read_sectors"].samples == (64, 64)


def test_a_process_that_outlives_the_command_is_named(python, tmp_path):
    python("read(1); open('measured', 'w'); wait_for('over')", "child.py")
    code = "subprocess.Popen([sys.executable, 'child.py'], stdout=-3, stderr=-3); wait_for('measured')"
    result, _ = measure(*python(code))
    (tmp_path / "over").touch()
    assert (kibibytes(result), "still running" in result.omissions[0].message) == ([1], True)


def ranks(python, code):
    """Two that share a GPU, as under mpirun in a Slurm job."""
    python("rank = int(os.environ['OMPI_COMM_WORLD_RANK'])\n" + textwrap.dedent(code), "rank.py")
    shared = f"FAKE_GPU={os.getpid() << 32} SLURM_PROCID=0 OMPI_COMM_WORLD_SIZE=2"
    return ["sh", "-c", f"for r in 1 0; do {shared} OMPI_COMM_WORLD_RANK=$r {sys.executable} rank.py & done; wait"]


def test_ranks_take_turns_even_when_the_holder_waits_for_the_other(python):
    code = """
        for step in range(2):
            read(1024 << rank)
            open(f"{step}-{rank}", "w"), wait_for(f"{step}-{1 - rank}")
    """
    result, done = measure(*ranks(python, code))
    assert [(each.process.rank, size) for each, size in zip(result, kibibytes(result), strict=True)] == [
        (0, 1024), (0, 1024), (1, 2048), (1, 2048),
    ]  # fmt: skip
    assert ("The slowest is rank 1" in done.stderr, codes(result, "warning")) == (True, set())


def test_a_rank_that_cannot_get_its_turn_is_skipped_with_the_reason(python):
    code = """
        fake = start_cuda()
        wait_for("inside") if rank else None
        fake.nvtx("step"), read(1), open("inside", "w")
        open("through", "w") if rank else wait_for("through")
        fake.nvtx()
    """
    result, _ = measure("--nvtx", "--timeout", "0.6", *ranks(python, code))
    [skipped] = result.omissions
    assert ([each.process.rank for each in result], skipped.data) == ([0], {"ranges": {"step": 1}})
    assert "rank 1" in skipped.message and "kept the counters" in skipped.message


@pytest.mark.parametrize(("victims", "measured", "skipped"), [([0], 0, 0), ([1], 1, 0), ([0, 1], 0, 2)])
def test_the_first_process_to_launch_the_victim_has_the_counters_and_none_waits(python, victims, measured, skipped):
    """Rank 0 launches first, and ends only after rank 1. The time-out is such that a wait would never end."""
    code = f"""
        from cuptiprof.recording import turns
        turns._LONGEST_WAIT_SECONDS = 10**6
        fake = start_cuda()
        data = fake.array(1 << 20)
        wait_for("begun") if rank else None
        for name in ("fill", *["lookup" if rank in {victims} else "scan"] * 2):
            data.read(name=name)
        open("begun" if rank == 0 else "through", "w"), wait_for("through")
    """
    done = run_cli("run", "--victim", "lookup", "--timeout", 3600, "-o", "r.json", *ranks(python, code), timeout=100)
    result = cuptiprof.load("r.json")
    [whole] = (each for each in result if each.path == ("program",))
    assert (whole.process.rank, whole.grid("victim")["l2.read_sectors"].median) == (measured, 65536), done.stderr
    assert sum(each.data.get("launches", 0) for each in result.omissions) == skipped


@pytest.mark.parametrize(("victims", "first", "mebibytes"), [([0], "run", 3), ([0], "1 - run", 2), ([0, 1], "run", 3)])
def test_a_later_run_counts_the_same_process_from_the_same_launch(python, victims, first, mebibytes):
    """The ranks start in another order in each run. Each takes one pass, which is all that the stand-in can."""
    code = f"""
        from cuptiprof.analysis import tagged_kernels
        tagged_kernels.EXACT_COUNTERS = tagged_kernels.ONE_PASS_COUNTERS
        fake, run = start_cuda(), json.loads(os.environ["CUPTIPROF_CONFIG"])["run"]
        data, is_first = fake.array(1 << 20), rank == {first}
        None if is_first else wait_for(f"begun{{run}}")
        for name in ("fill", *["lookup" if rank in {victims} else "scan"] * 2):
            fake.nvtx("step") if rank else None, data.read(name=name), fake.nvtx() if rank else None
        open(f"begun{{run}}" if is_first else f"through{{run}}", "w"), wait_for(f"through{{run}}")
    """
    result, _ = measure("--victim", "lookup", "--replay", "application", "--repeat", "2", *ranks(python, code))
    [whole] = (each for each in result if each.path == ("program",))
    assert (whole.process.rank, whole["l2.read_sectors"].samples) == (0, (mebibytes * 32768,) * 2)
    assert any("totals of `program` begin with launch 2" in each.message for each in result.omissions) == (
        mebibytes == 2
    )


def test_ranks_on_other_hosts_save_files_that_report_merges(python, tmp_path, cli):
    elsewhere = "os.environ['CUPTIPROF_CONFIG'] = os.environ['CUPTIPROF_CONFIG'].replace('cuptiprof-', 'not-here-')"
    _, done = measure(*ranks(python, f"{elsewhere}; read(4096 >> rank)"))
    files = sorted(tmp_path.glob(f"r-{os.uname().nodename}-*.json"))
    assert (len(files), done.stderr.count("Saved ")) == (2, 2)
    assert "The slowest is rank 0" in cli("report", *files).out
    merged = json.loads(cli("report", "--merge", "--format", "json", *files).out)
    assert [(each["process"]["rank"], each["occurrence"]) for each in merged["ranges"]] == [(0, 0), (1, 0)]
    assert len(json.loads(cli("report", "--format", "json", *files).out)) == 2


def test_a_rank_on_another_host_keeps_the_ending_of_a_compressed_file(python, tmp_path):
    elsewhere = "os.environ['CUPTIPROF_CONFIG'] = os.environ['CUPTIPROF_CONFIG'].replace('cuptiprof-', 'not-here-')"
    run_cli("run", *READS, "-o", "r.json.gz", *python(f"{elsewhere}; read(64)"))
    [path] = tmp_path.glob(f"r-{os.uname().nodename}-*.json.gz")
    assert (path.read_bytes()[:2], kibibytes(cuptiprof.load(path))) == (b"\x1f\x8b", [64])


@pytest.mark.parametrize("raised", ["SystemExit(0)", "TimeoutError"])
def test_what_a_signal_handler_raises_during_a_measurement_reaches_the_program(python, raised):
    code = f"""
        import signal
        def handler(*given): raise {raised}
        signal.signal(signal.SIGTERM, handler)
        read(1)
        fake = start_cuda()
        fake.cuptiRangeProfilerDecodeData = lambda _: signal.raise_signal(signal.SIGTERM)
        try:
            read(2), time.sleep(20)
        except BaseException as error:
            print(type(error).__name__)
    """
    result, done = measure(*python(code))
    assert (done.stdout, kibibytes(result), result.complete) == (raised.partition("(")[0] + "\n", [1], False)


def test_workers_are_matched_by_the_order_in_which_they_were_made(python):
    code = """
        late = len(os.listdir("runs")) % 2
        open(f"runs/{os.getpid()}", "w")
        for number in range(2):
            if not os.fork():
                wait_for(f"{os.getppid()}-first") if number == late else None
                read(1 << 4 * number), open(f"{os.getppid()}-first", "w")
                sys.exit()
        os.wait(), os.wait()
    """
    os.mkdir("runs")
    result, _ = measure("--replay", "application", "--repeat", "2", *python(code))
    assert sorted(each["l2.read_sectors"].samples for each in result) == [(32, 32), (512, 512)]


def test_a_process_that_only_starts_cuda_is_no_difference_between_runs(python):
    code = "os.waitpid(os.fork() or (start_cuda(), sys.exit()), 0); read(1)"
    assert kibibytes(measure("--replay", "application", "--repeat", "2", *python(code))[0]) == [1]


def test_kill_ends_the_whole_command_at_the_same_place_in_every_run(python):
    python("read(1); print('set up')", "setup.py"), python("read(2); print('too far')")
    script = f"{sys.executable} setup.py; {sys.executable} p.py; echo too far"
    result, done = measure(
        "-s", "1", "-c", "1", "--kill", "--replay", "application", "--repeat", "2", "sh", "-c", script
    )
    assert (kibibytes(result), done.stdout) == ([2], "set up\n" * 2)


def test_a_range_that_is_open_at_an_abrupt_end_is_counted(python):
    result, _ = measure("--nvtx", *python("start_cuda().nvtx('main'); read(1); os._exit(0)"))
    assert (result.complete, "before 1 of its ranges" in result.omissions[0].message) == (False, True)


def test_a_module_beside_the_script_is_not_taken_for_the_standard_one(tmp_path):
    (tmp_path / "statistics.py").write_text("print('imported')")
    (tmp_path / "s.py").write_text(
        "import ctypes, os; ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection()"
    )
    done = run_cli("run", sys.executable, tmp_path / "s.py")
    assert (done.stdout, "cuptiSubscribe" in done.stderr) == ("", True)


def test_with_threads_no_python_runs_inside_cuinit(python):
    """Another thread could be holding Python while it waits for cuInit."""
    code = """
        import threading
        threading.Thread().start()
        os.environ["CUPTIPROF_BOOT"] = "print('inside')"
        read(1)
    """
    result, done = measure(*python(code))
    assert (kibibytes(result), done.stdout) == ([1], "")


def test_a_signal_to_the_whole_group_is_not_sent_again(python):
    code = """
        import signal
        got = []
        signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
        os.kill(os.getppid(), signal.SIGSTOP), subprocess.run(["kill", "-USR1", "0"])
        os.kill(os.getppid(), signal.SIGCONT), time.sleep(0.5), print(len(got))
    """
    assert run_cli("run", *python(code), start_new_session=True).stdout == "1\n"


def test_the_command_gets_our_callers_settings_and_a_long_line():
    done = run_cli(
        "run",
        "sh",
        "-c",
        "exit 9",
        *["argument"] * 20_000,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert done.returncode == 9
    assert (
        "LC_CTYPE"
        not in subprocess.run([*COMMAND, "run", "/usr/bin/env"], env={}, capture_output=True, text=True).stdout
    )


def test_ranks_are_compared_with_themselves_and_a_straggler_is_found(python):
    first, _ = measure(*ranks(python, "read(1 << rank), read(1 << rank)"))
    second, done = measure(*ranks(python, "[read(1 << rank) for _ in range(6 - 4 * rank)]"))
    assert {each.percent for each in cuptiprof.compare(first, second).changes if each.metric == READS[1]} == {0}
    assert "The slowest is rank 0" in done.stderr
