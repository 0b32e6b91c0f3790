"""A pause of the process, as by Ctrl-Z or a busy host, is not blamed on the work."""

import itertools
import time

import pytest

import cuptiprof
from cuptiprof.deadline import Deadline
from cuptiprof.experiments import monitor
from cuptiprof.gpu import driver

HOUR = 3600


@pytest.fixture
def pause(monkeypatch):
    """Moves the clock on, as a pause would."""
    pauses, real = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(pauses))
    return pauses.append


@pytest.mark.parametrize(
    ("gaps", "checks"),
    [([], 80), ([HOUR], 61), ([1] * 5 + [HOUR], 26), ([HOUR] * 4, 4)],
    ids=["steady", "a pause at once", "a pause halfway", "only pauses"],
)
def test_a_pause_takes_a_quarter_of_a_deadline(monkeypatch, gaps, checks):
    times = itertools.accumulate(itertools.chain([0], gaps, itertools.repeat(0.125)))
    monkeypatch.setattr(time, "monotonic", lambda: next(times))
    deadline = Deadline(10)
    assert next(number for number in itertools.count(1) if deadline.has_passed()) == checks


def test_a_wait_for_the_gpu_does_not_time_out(fake, pause, monkeypatch):
    attempt, queries = driver.attempt, itertools.count()

    def paused_after_first_query(name, *args):
        if name == "cuEventQuery" and not next(queries):
            pause(HOUR)
            return (driver.NOT_READY,)
        return attempt(name, *args)

    monkeypatch.setattr(driver, "attempt", paused_after_first_query)
    [measured] = cuptiprof.profile("stream:size=1M", metrics="l2.read_sectors", repeat=1)
    assert (measured["l2.read_sectors"].median, next(queries) > 1) == ((1 << 20) // 32, True)


def slow_victim_and_brief_enemy(fake, at_each_enemy):
    victim = cuptiprof.Launch(lambda stream: fake.note_launch("victim", stream, hold_ns=2_000_000))
    enemy = cuptiprof.Launch(lambda stream: (fake.note_launch("enemy", stream, hold_ns=100_000), at_each_enemy()))
    return cuptiprof.contend(victim, enemy, repeat=1)


def test_an_enemy_does_not_reach_its_cap(fake, pause):
    launches = itertools.count()
    result = slow_victim_and_brief_enemy(fake, lambda: next(launches) == 6 and pause(HOUR))
    assert result["together"].grids[0].overlap == pytest.approx(1)


def test_an_enemy_that_the_victim_outlasts_reaches_its_cap(fake, pause):
    launches = itertools.count()
    with pytest.raises(cuptiprof.WorkloadError, match="time cap of 2 s"):
        slow_victim_and_brief_enemy(fake, lambda: next(launches) >= 6 and pause(0.25))


def test_a_timeline_waits_on_for_its_samples(fake, pause, monkeypatch):
    decode, usual, reads = fake.cuptiPmSamplingDecodeData, fake.samples_a_read, itertools.count()

    def paused_in_an_empty_read(params):
        fake.samples_a_read = usual
        if next(reads) == 1:
            fake.samples_a_read = 0
            pause(HOUR)
        decode(params)

    monkeypatch.setattr(monitor, "POLL_SECONDS", 0)
    monkeypatch.setattr(fake, "cuptiPmSamplingDecodeData", paused_in_an_empty_read)
    result = cuptiprof.timeline(duration="1s", interval="10ms")
    assert (result.ranges[0]["dram.read_bytes"].median, next(reads) > 2) == (sum(range(101)), True)


def test_a_pattern_is_not_called_slow(cli, monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count(0, HOUR).__next__)
    done = cli("metrics", "--chip", "GH100", "regex:^dram__bytes_read$")
    assert (done.code, "dram__bytes_read" in done.out) == (0, True), done.err
