"""`contend` and `split` on a program's own launches: a native process with the stand-in, through the real C library."""

import os
import struct
import subprocess
import sys
import time
from ctypes import addressof, c_uint64, c_void_p, create_string_buffer
from types import SimpleNamespace

import pytest
from support.tools import MIB, TESTS, run_cli

import cuptiprof
from cuptiprof.cupti import calls
from cuptiprof.gpu import arguments
from cuptiprof.gpu.module import Grouping, Kernel
from cuptiprof.recording import caught
from cuptiprof.run import pair_supervisor

PRELUDE = f"import sys; sys.path[:] = {sys.path}; from support.fake.process import *; FAKE.context = PRIMARY"
ARRAYS = f"import builtins; builtins.small, builtins.large = FAKE.array({4 * MIB}), FAKE.array({100 * MIB})"
LOOKUP, SCAN = "small.read(name='lookup', shape=(8, 1, 1, 32, 1, 1))", "large.read(name='scan')"
NAMES = ("--victim", "lookup", "--enemy", "scan")
WENT_ON = "print('went on', flush=True)"
pytestmark = pytest.mark.usefixtures("no_driver")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "host"
    subprocess.run(["gcc", TESTS / "programs/host.c", "-o", path, "-ldl", "-lm", "-pthread"], check=True)
    return path


@pytest.fixture
def in_program(host, tmp_path):
    def run(options, *steps, command="contend", launcher=()):
        program = [*launcher, host, "boot-with", PRELUDE, "cuda", ARRAYS, *steps, WENT_ON]
        done = run_cli(command, *options, "--repeat", 2, "-o", tmp_path / "r.json", "--", *program)
        print(done.stderr)  # which pytest shows with a failure
        assert "Traceback" not in done.stderr
        done.result = cuptiprof.load(tmp_path / "r.json") if (tmp_path / "r.json").exists() else None
        done.words = " ".join(done.stderr.split())
        return done

    return run


def own_reads(result):
    return [result[side]["l2.read_sectors"].median * 32 / MIB for side in ("victim", "enemy")]


def test_the_latest_victim_before_the_enemy_is_measured_and_the_program_is_ended(in_program):
    warm_up = "small.read(size=1024, name='lookup')"
    done = in_program([*NAMES, "--why"], warm_up, "print('began', flush=True)", LOOKUP, SCAN)
    assert (done.returncode, done.stdout, done.result.command) == (0, "began\n", "contend"), done.stderr
    victim, enemy = own_reads(done.result)
    assert (victim, enemy % 100, bool(done.result["together"].causes)) == (4, 0, True)
    assert done.words.startswith("note: The program runs until it launches both kernels, and is then ended")
    assert "victim: the program's lookup<<<(8, 1, 1), (32, 1, 1)>>>" in done.words


def test_source_goes_with_a_programs_launches(in_program):
    done = in_program([*NAMES, "--source"], LOOKUP, SCAN)
    assert (done.returncode, "source" in done.result["together"].evidence) == (0, True), done.stderr


def test_split_ends_the_shell_around_it_too(in_program):
    shell = ("sh", "-c", '"$@"; echo shell went on', "sh")
    done = in_program(NAMES, SCAN, LOOKUP, command="split", launcher=shell)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert sum(plan.recommended for plan in done.result.plans) == 1


def test_one_kernel_may_be_both_and_early_launches_can_be_passed_over(in_program):
    sizes = (f"small.read(size={number * MIB}, name='lookup')" for number in (1, 2, 3, 4))
    done = in_program(["--victim", "lookup", "--enemy", "look", "-s", 1], *sizes)
    victim, enemy = own_reads(done.result)
    assert (victim, enemy % 3) == (2, 0)


def test_a_launch_whose_memory_has_been_freed_is_not_run_again(in_program):
    freed = "gone = FAKE.array(1024); gone.read(name='lookup'); FAKE.cuMemFree(gone.allocation.address)"
    done = in_program(NAMES, freed, SCAN)
    assert (done.returncode, done.stdout, done.result) == (2, "went on\n", None)
    assert "no launch for --victim 'lookup'. Also, the victim's memory had been freed" in done.words
    assert own_reads(in_program(NAMES, freed, SCAN, LOOKUP).result)[0] == 4


@pytest.mark.parametrize(
    ("options", "steps", "words"),
    [
        (
            NAMES,
            [LOOKUP, "small.read(name='other')"],
            "no launch for --enemy 'scan'. Name two of one process's kernels",
        ),
        (NAMES, [], "no process of it was heard to launch"),
        (("--victim", "lookup", "--enemy", "nccl"), ["small.read(name='ncclDevKernel')"], "is NCCL's, and cannot run"),
        (NAMES[:2], [LOOKUP], "Add --enemy REGEX"),
        (("--victim", "(", "--enemy", "scan"), [LOOKUP], "victim='('"),
        ((*NAMES, "--why", "--after"), [LOOKUP], "Give one of the two"),
        ((*NAMES, "-s", "-1"), [LOOKUP], "launch_skip"),
    ],
    ids=["no enemy", "no launch", "a collective", "one side", "a bad pattern", "options", "a bad count"],
)
def test_refusals(in_program, options, steps, words):
    done = in_program(options, *steps)
    assert (done.returncode, words in done.words, done.result) == (2, True, None), done.stderr


def test_a_failure_in_the_experiments_is_reported_and_the_program_still_ends(in_program):
    done = in_program(NAMES, LOOKUP, "FAKE.failing['cuLaunchKernel'] = 719", SCAN)
    assert (done.returncode, done.stdout, "A kernel faulted" in done.words) == (4, "", True), done.stderr


MEANWHILE = """
import os, signal, threading, time
def meanwhile():
    while sum(launch.name == 'lookup' for launch in FAKE.launches) < 5:
        time.sleep(0.001)
    {action}
threading.Thread(target=meanwhile).start()
"""


def test_no_thread_copies_out_what_the_experiments_have_changed(in_program):
    saving = MEANWHILE.format(action="FAKE.program_calls('cuMemcpyDtoHAsync_v2'); print('saved', flush=True)")
    done = in_program([*NAMES, "--why"], saving, LOOKUP, SCAN)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(("name", "has_result"), [("SIGTERM", False), ("SIGUSR1", True)])
def test_no_signal_handler_of_the_programs_runs_during_the_experiments(in_program, name, has_result):
    handling = f"import signal; signal.signal(signal.{name}, lambda *_: print('saved', flush=True))"
    done = in_program(
        [*NAMES, "--why"], handling, MEANWHILE.format(action=f"os.kill(os.getpid(), signal.{name})"), LOOKUP, SCAN
    )
    assert (done.stdout, bool(done.result), done.returncode == 0) == ("", has_result, has_result), done.stderr


STOPPED_WITH_A_STREAM_HELD = """
import subprocess, time
def hold_and_stop(*arguments):
    del FAKE.cuStreamWaitValue32
    FAKE.cuStreamWaitValue32(*arguments)
    subprocess.run(['sh', '-c', 'kill -STOP $PPID; sleep 2; kill -CONT $PPID'])
    time.sleep(0.05)  # in which the watchdog has its turn
    print('continued', flush=True)
FAKE.cuStreamWaitValue32 = hold_and_stop
"""


@pytest.mark.parametrize("command", ["contend", "split"])
def test_a_pause_of_the_program_is_not_taken_for_a_workload_that_waits(in_program, command):
    done = in_program(NAMES, STOPPED_WITH_A_STREAM_HELD, LOOKUP, SCAN, command=command)
    assert (done.returncode, done.stdout) == (0, "continued\n")
    assert done.result.command == command


def test_memory_that_goes_just_before_the_experiments_is_not_used(in_program):
    freeing = (
        "from cuptiprof.run import pair_process\n"
        "pair_process.import_slow_modules = lambda: FAKE.cuMemFree(small.allocation.address)"
    )
    done = in_program(NAMES, freeing, LOOKUP, SCAN)
    assert (done.returncode, done.result, "the victim's memory had been freed" in done.words) == (2, None, True)


FOUND = "FAKE.observe = lambda launch: launch.name == '{}' and print(small.allocation.version, flush=True)"


@pytest.mark.parametrize("earlier", ["lookup", "scan"])
def test_the_earlier_launch_finds_its_memory_as_it_was(in_program, earlier):
    first, second = (
        f"small.read(name='{earlier}')",
        f"large.read(name='{'scan' if earlier == 'lookup' else 'lookup'}')",
    )
    update = "small.update(), FAKE.machine.drain()"
    done = in_program(NAMES, first, update, first, update, FOUND.format(earlier), second)
    assert (set(done.stdout.split()), "behind its arguments put back" in done.words) == ({"1"}, True), done.stderr


def test_memory_that_the_later_launch_has_too_is_left_as_it_is_and_that_is_said(in_program):
    done = in_program(
        NAMES, LOOKUP, "small.update(), FAKE.machine.drain()", FOUND.format("scan"), "small.read(name='scan')"
    )
    victim, enemy = done.result.workloads
    assert ("later launches may have changed" in victim["spec"], enemy["spec"].endswith(">>>")) == (True, True)
    assert set(done.stdout.split()) == {"1"}


def test_inputs_are_not_saved_in_room_that_the_program_may_need(in_program):
    done = in_program(
        NAMES, "FAKE.array(69 << 30)", f"FAKE.array({400 * MIB}).read(name='scan')", "small.update()", LOOKUP
    )
    assert "later launches may have changed" in done.result.workloads[1]["spec"], done.stderr


def test_the_copies_of_all_streams_together_leave_most_of_the_room(in_program):
    launches = (
        "big = FAKE.array(1 << 30)\nfor _ in range(32): big.read(FAKE.cuStreamCreateWithPriority(1, 0), name='scan')"
    )
    free = "print(FAKE.cuMemGetInfo()[0] >> 30, flush=True)"
    done = in_program(NAMES, launches, free, f"FAKE.observe = lambda launch: launch.name == 'scan' and {free}", LOOKUP)
    meanwhile, *_, in_experiments = map(int, done.stdout.split())
    assert (meanwhile, in_experiments) == (51, 68)


def test_nothing_from_before_a_reset_is_used(in_program):
    reset = "FAKE.machine.drain(); FAKE.saved_copies.clear(); FAKE.cuCtxGetId = lambda context: 77"
    places = "print(*FAKE.saved_copies, flush=True)"
    assert "another context" in in_program(NAMES, LOOKUP, reset, SCAN).words
    before, after = in_program(NAMES, LOOKUP, places, reset, LOOKUP, places, SCAN).stdout.split()
    assert before != after


def test_long_experiments_are_not_silent(tmp_path, caplog):
    waiting = pair_supervisor._Waiting(SimpleNamespace(claim=tmp_path / "claimed"))
    waiting.tell()
    (tmp_path / "claimed").touch(), waiting.tell()
    os.utime(tmp_path / "claimed", (time.time() - 60,) * 2), waiting.tell(), waiting.tell()
    assert [message.partition(".")[0] for message in caplog.messages] == ["The experiments have run for 60 s"]


def test_a_module_is_named_as_for_run(cli):
    assert "There is no module 'nowhere'" in cli("contend", *NAMES, "--", "-m", "nowhere").err


def test_without_a_command_there_are_no_launches_to_pass_over(cli):
    done = cli("contend", "-s", 3)
    assert (done.code, "Add `-- COMMAND`" in done.err) == (2, True)


def test_a_cluster_and_a_cooperative_launch_stay_so():
    attributes = (calls.LaunchAttribute * 3)((6, b"", (1,)), (4, b"", (2, 1, 1)), (2, b"", (1,)))
    config = calls.LaunchConfig(attrs=addressof(attributes), numAttrs=3)

    def grouping(function):
        return caught._grouping(calls.LaunchCall(function, (c_void_p(addressof(config)),), "k", (), 1))

    assert grouping("cuLaunchKernelEx_ptsz") == Grouping((2, 1, 1), True)
    assert (grouping("cuLaunchKernel"), grouping("cuLaunchCooperativeKernel")) == (Grouping(), Grouping(None, True))
    config.attrs, config.numAttrs = None, 0
    assert grouping("cuLaunchKernelEx") == Grouping()


def test_arguments_in_one_buffer_are_parted_at_their_offsets(monkeypatch):
    monkeypatch.setattr(arguments, "_layout", lambda kernel: [(0, 4), (8, 8)])
    packed, size = create_string_buffer(struct.pack("<I4xQ", 7, 9)), c_uint64(16)
    extra = (c_uint64 * 5)(1, addressof(packed), 2, addressof(size), 0)
    assert arguments.each_argument(Kernel(0, "k"), 0, addressof(extra)) == [struct.pack("<I", 7), struct.pack("<Q", 9)]
