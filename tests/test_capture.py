"""`run --on-demand` and `capture`, as real commands around a server on the stand-in."""

import json
import os
import resource
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from pytest import approx
from support.tools import COMMAND, IMPORT_PATH, MIB, TESTS, codes

import cuptiprof
from cuptiprof.run import capture, control, jobs

SERVER = TESTS / "support/server.py"
LAUNCH_LINE = next(at for at, line in enumerate(SERVER.read_text().split("\n"), 1) if line.endswith("# the launch"))
KERNELS = {f"k{number}" for number in range(8)}
pytestmark = pytest.mark.usefixtures("no_driver")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Job:
    """The server under `run --on-demand`, with a TMPDIR of its own that is too long for a socket's path."""

    def __init__(self, folder, *options, arguments=()):
        self.folder, self._errors = folder / ("t" * 110), folder / "errors"
        self.folder.mkdir(parents=True)
        with self._errors.open("w") as errors:
            self.run = subprocess.Popen(
                [*COMMAND, "run", "--on-demand", *options, sys.executable, SERVER, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env={**os.environ, "PYTHONPATH": IMPORT_PATH, "TMPDIR": str(self.folder)},
            )
        self.pid = self.run.stdout.readline().strip()

    @property
    def errors(self):
        return self._errors.read_text()

    def ask(self, expression):
        print(expression, file=self.run.stdin, flush=True)
        return self.run.stdout.readline().strip()

    def wait_until(self, *, is_dormant):
        wait_until(lambda: self.ask("is_dormant()" if is_dormant else "not FAKE.tracing") == str(is_dormant))

    def begin_capture(self, *options, **popen):
        """Returns the command, once the server is being traced."""
        words = [*COMMAND, "capture", str(self.run.pid), "--duration", "1h", *map(str, options)]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)
        self.wait_until(is_dormant=False)
        self.ask("[request() for _ in range(3)]")
        return process

    def end(self):
        self.run.communicate(timeout=60)
        return self.run.returncode


@pytest.fixture
def start(tmp_path):
    started = []

    def job(*options, **keywords):
        started.append(Job(tmp_path / str(len(started)), *options, **keywords))
        return started[-1]

    yield job
    for each in started:
        with suppress(ValueError):
            each.end()


@pytest.fixture
def job(start):
    return start()


@pytest.fixture
def captured(cli, tmp_path):
    def result(pid, *options, status=0):
        done = cli("capture", pid, "--duration", "1s", "-o", tmp_path / "c.json", *options)
        assert done.code == status, done.err
        return cuptiprof.load(tmp_path / "c.json"), done

    return result


def names(result):
    return {row.name for row in result.by_kernel()}


def test_a_dormant_job_is_captured_any_number_of_times_and_ends_as_it_would(job, captured, tmp_path):
    assert job.ask("is_dormant()") == "True"
    earlier_end = 0
    for pid in (job.run.pid, job.pid):
        result, done = captured(pid, "--trace", tmp_path / "t.json", "--html", tmp_path / "p.html")
        assert (names(result), result.step.launches, result.complete, done.err) == (KERNELS, 8, True, "")
        assert ("A step takes" in done.out, "Start-up" in done.out, job.ask("is_dormant()")) == (True, False, "True")
        assert "request" in {row.name for row in result.by_range()}
        assert [(row.file, row.line) for row in result.by_line()] == [(str(SERVER), LAUNCH_LINE)]
        assert result.events.activity["start_ns"].min() > earlier_end
        earlier_end = result.events.activity["start_ns"].max()
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"] and (tmp_path / "p.html").exists()
    job.ask("sys.exit(7)")
    assert (job.end(), list(job.folder.iterdir())) == (7, [])
    assert job.errors == f"note: Nothing is measured until `cuptiprof capture {job.run.pid}` asks.\n"


def test_a_capture_has_counters_and_the_lines_of_a_graph_from_the_start(fake, run, cli, tmp_path, monkeypatch):
    """All in this process, for the stand-in's sampler. The program runs whenever the capture has time to spare."""
    (tmp_path / "p.py").write_text("""
from builtins import FAKE
data = FAKE.array(1024)
data.read(name="start-up")
graph = FAKE.graph_of(lambda stream: data.read(stream, name="decode"))
FAKE.serve(lambda: (FAKE.launch_graph(graph), FAKE.array(4 << 20).read(name="prefill"), FAKE.slow_call()))
""")

    def serve(request):
        assert "start sampler" not in fake.calls
        monkeypatch.setattr("cuptiprof.cli.capture.import_report", lambda **_: [request() for _ in range(9)])
        assert cli("capture", os.getpid(), "--duration", "1s", "-o", "c.json").code == 0

    fake.serve = serve
    assert cli("run", "--on-demand", "p.py").code == 0
    rows = {row.name: row for row in cuptiprof.load("c.json").by_kernel()}
    assert (set(rows), rows["decode"].line) == ({"decode", "prefill"}, 5)
    assert rows["prefill"].dram_read_bytes / rows["prefill"].launches == approx(4 * MIB, rel=0.02)


def test_the_only_job_needs_no_pid_and_several_are_listed(start, cli, monkeypatch):
    own, everyones = [], jobs.running_jobs  # other tests have jobs too
    monkeypatch.setattr(jobs, "running_jobs", lambda: [job for job in everyones() if job.pid in own])
    done = cli("capture")
    assert (done.code, "run --on-demand" in done.err, "timeline --duration" in done.err) == (2, True, True)
    own.append(start().run.pid)
    assert "k7" in cli("capture", "--duration", "1s").out
    own.append(start().run.pid)
    done = cli("capture")
    assert (done.code, [f"cuptiprof capture {pid} " in done.err for pid in own]) == (2, [True, True])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("capture OWN", "was not started for captures.\nStart it with `cuptiprof run --on-demand"),
        ("capture 99999999", "There is no process 99999999"),
        ("capture server", "'server' is not a valid integer"),
        ("capture --duration soon", "--duration is 'soon', which is not a time"),
        ("capture --duration 0", "Give a time from 1ms"),
        ("capture -o train.py", "train.py', which is a program"),
        ("run --on-demand -o r.json train.py", "Give --output to `cuptiprof capture`"),
        ("run --on-demand --duration 2s train.py", "Give --duration to `cuptiprof capture`"),
        ("run --on-demand --delay 2s train.py", "Leave --delay out"),
        ("run --on-demand --set time train.py", "Leave --set time out"),
        ("run --on-demand --set sampled -k fill train.py", "Leave --kernel out"),
        ("run --on-demand --set memory train.py", "--on-demand is for a program at its own pace"),
    ],
)
def test_what_cannot_be_captured(fake, run, cli, line, words):
    done = cli(*line.replace("OWN", str(os.getpid())).split())
    assert (done.code, words in done.err, fake.launches) == (2, True, [])


def test_a_view_that_needs_stacks_is_refused_before_the_job_is_woken(start, cli):
    done = cli("capture", start("--no-stacks").pid, "--by", "line", "--duration", "1h")
    assert (done.code, "--no-stacks takes none" in done.err) == (2, True)


def test_only_the_jobs_own_user_can_ask(job, cli, monkeypatch, tmp_path):
    [member] = [each for each in jobs.find_job(job.run.pid).members if each.gpu]
    assert stat.S_IMODE(member.folder.stat().st_mode) == 0o700
    job.ask("setattr(os, 'geteuid', lambda: 4242)")  # so that this test is another user to it
    with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionError):
        connection.connect(str(member.folder / jobs.SOCKET))
        connection.sendall(json.dumps(control.Request(str(tmp_path), None, 60)._asdict()).encode() + b"\n")
        assert connection.recv(1) == b""
    assert (job.ask("is_dormant()"), list(tmp_path.glob("*.log"))) == ("True", [])
    monkeypatch.setattr(os, "geteuid", lambda: 4242)
    assert "is another user's" in cli("capture", job.pid).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_capture_reports_what_it_has(job, tmp_path, number):
    process = job.begin_capture("-o", tmp_path / "c.json")
    process.send_signal(number)
    out, errors = process.communicate(timeout=60)
    assert (process.returncode, "k7" in out, "runs on" in errors, job.ask("is_dormant()")) == (130, True, True, "True")
    assert (names(result := cuptiprof.load(tmp_path / "c.json")), result.complete) == (KERNELS, False)
    assert "went away" not in job.errors


def test_a_second_capture_is_refused_and_a_killed_one_leaves_the_job_dormant(job, cli, captured):
    first = job.begin_capture()
    second = cli("capture", job.pid)
    assert (second.code, "being captured already" in second.err, job.ask("FAKE.tracing")) == (3, True, "True")
    first.kill(), first.communicate()
    job.wait_until(is_dormant=True)
    wait_until(lambda: "A capture went away" in job.errors)
    assert names(captured(job.pid)[0]) == KERNELS


def test_a_suspended_capture_keeps_the_job_awake_no_longer_than_it_asked(job):
    process = job.begin_capture("--duration", "2s")
    process.send_signal(signal.SIGSTOP)
    job.wait_until(is_dormant=True)
    process.send_signal(signal.SIGCONT)
    assert ("k7" in process.communicate(timeout=60)[0], process.returncode) == (True, 0)


@pytest.mark.parametrize("limit", [0, 20_000], ids=["at once", "midway"])
def test_a_full_disk_costs_that_capture_alone(job, cli, captured, limit):
    resource.prlimit(int(job.pid), resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    done = cli("capture", job.pid, "--duration", "1h")
    assert (done.code, "Cannot write temporary files" in done.err, job.ask("is_dormant()")) == (3, True, "True")
    resource.prlimit(int(job.pid), resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert names(captured(job.pid)[0]) == KERNELS


def test_workers_that_start_and_end_meanwhile(job, tmp_path):
    leaving, killed = (int(job.ask(f"({name} := start_worker()).pid")) for name in ("leaving", "killed"))
    process = job.begin_capture("-o", tmp_path / "c.json", env={**os.environ, "TMPDIR": str(tmp_path)})
    late = int(job.ask("(late := start_worker()).pid"))
    wait_until(lambda: sum(path.stat().st_size > 1000 for path in tmp_path.glob("cuptiprof-*/*/*.log")) == 4)
    job.ask("[each.stdin.write(b'request()\\n') and each.stdin.flush() for each in (leaving, late)]")
    job.ask("late.stdout.readline(), leaving.communicate(), killed.kill(), killed.wait()")
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    result = cuptiprof.load(tmp_path / "c.json")
    assert {each.process.pid for each in result.origins} - {killed} == {int(job.pid), leaving, late}
    assert f"(pid {leaving}) ended during the capture" in errors
    assert [each.data["pid"] for each in result.omissions if "ended abruptly" in each.message] == [killed]
    assert job.ask("is_dormant()") == "True"


def test_the_job_outlives_its_supervisor_and_can_still_be_captured(job, captured):
    job.run.kill(), job.run.wait()
    result, done = captured(job.pid)
    assert (names(result), "No `cuptiprof run` of job" in done.err, job.ask("is_dormant()")) == (KERNELS, True, "True")


def test_a_job_with_no_work_or_no_context_yet(start, cli):
    late = start(arguments=["late"])
    assert "had not begun to use a GPU" in cli("capture", late.run.pid, "--duration", "10ms").err
    late.ask(""), late.ask("(is_busy := False)")
    assert "launched no kernel in 300 ms" in cli("capture", late.run.pid, "--duration", "300ms").err


def test_a_process_that_does_not_answer_is_named(job, cli, captured, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(capture, "_PATIENCE_SECONDS", 0.1)
        os.kill(int(job.pid), signal.SIGSTOP)
        done = cli("capture", job.pid, "--duration", "50ms")
        os.kill(int(job.pid), signal.SIGCONT)
    assert (done.code, f"Process {job.pid} did not answer" in done.err) == (3, True)
    assert names(captured(job.pid)[0]) == KERNELS


def test_a_pause_of_the_capture_itself_is_not_blamed_on_the_job(job, captured, monkeypatch):
    ask, real = capture.Capture._ask, time.monotonic

    def ask_and_pause(*arguments):
        ask(*arguments)
        monkeypatch.setattr(time, "monotonic", lambda: real() + 3600)

    monkeypatch.setattr(capture.Capture, "_ask", ask_and_pause)
    result, done = captured(job.pid)
    assert (result.complete, done.err) == (True, "")


def give_proton(job):
    job.ask("sys.modules.update({'triton.profiler': (proton := type(sys)('proton'))})")
    job.ask("setattr(proton, 'start', lambda: ('cuptiUnsubscribe' in FAKE.live, FAKE.tracing))")
    job.ask("sys.modules['cuptiprof.run.start']._arrival.measured._counters.on_start()")  # as if imported before


def test_the_programs_own_profiler_comes_first_and_later_captures_do_without_callbacks(job, cli, captured):
    give_proton(job)
    process = job.begin_capture()
    assert job.ask("proton.start()") == "(False, False)"
    out, errors = process.communicate(timeout=60)
    assert (process.returncode, "k7" in out, "through triton.profiler" in errors) == (3, True, True)

    job.ask("setattr(FAKE, 'tracing', True), (is_busy := False)")
    assert "another tool is tracing" in cli("capture", job.pid, "--duration", "1h").err
    assert job.ask("FAKE.tracing, setattr(FAKE, 'tracing', False), (is_busy := True)") == "(True, None, True)"
    result, _ = captured(job.pid)
    assert (names(result), codes(result), result.step.launches) == (KERNELS, {"not-measured"}, 8)
    assert job.end() == 0


def test_a_profiler_that_starts_inside_a_graphs_capture_does_not_hang_the_job(job):
    give_proton(job)
    process = job.begin_capture()
    assert job.ask("FAKE.graph_of(lambda stream: proton.start()) > 0") == "True"
    process.communicate(timeout=60)
    assert (process.returncode, job.end()) == (3, 0)


def test_a_process_that_had_a_profiler_before_its_first_kernel_is_named(start, cli):
    late = start(arguments=["late"])
    late.ask("proton")
    done = cli("capture", late.run.pid, "--duration", "1h")
    assert (done.code, "through triton.profiler" in done.err) == (3, True)


def test_a_failure_to_begin_costs_that_capture_alone(job, cli, captured):
    job.ask("FAKE.failing.update(cuptiActivityEnable=999)")
    assert cli("capture", job.pid, "--duration", "1h").code == 3
    job.ask("FAKE.failing.clear()")
    assert names(captured(job.pid)[0]) == KERNELS


def test_a_job_whose_files_have_been_removed_is_told_from_one_that_was_not_started_so(job, cli):
    shutil.rmtree(job.folder)
    assert "was started for captures, but cannot be reached" in cli("capture", job.pid).err
