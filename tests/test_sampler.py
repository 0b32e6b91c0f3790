"""When the sampler takes its windows, on a clock that the test turns, and how it is started and told."""

import threading
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import numpy
import pytest

from cuptiprof.analysis.cover import Cover
from cuptiprof.chips import family_of
from cuptiprof.cupti import abi
from cuptiprof.cupti.host import chip_names, find_chip
from cuptiprof.cupti.sampling import BufferOverflow, Sampler
from cuptiprof.events.launch_notes import LAUNCH, PAUSE, LaunchNotes, claim
from cuptiprof.events.log import MemoryLog
from cuptiprof.metrics.sampled import SOURCES, plan_sampled
from cuptiprof.sampler import client, service, windows
from cuptiprof.sampler.intervals import USUAL_NS, Intervals

US, MS, S = 10**3, 10**6, 10**9
OPENING_NS, BUFFER_SAMPLES = 300 * MS, 18_000


@dataclass
class Hardware:
    """Stands for the clock, the program's notes and `Sampler` at once. Kernels run at given times, whatever it does."""

    starts: numpy.ndarray
    ends: numpy.ndarray
    until: int
    heard: int = 1 << 60  # launches, after which one in each 50 ms is
    decoding_ns: int = 80 * US  # a sample
    preparing_ns: int = 0  # a sample
    first_launch_ns: int = 0  # from its note to its start
    is_brief: bool = True
    overflows_at: int | None = None  # that decode
    has_partial_samples: bool = False  # each window's first lacks its counters
    is_queued: bool = False  # all at once, so that the first launch alone is noted

    def __post_init__(self):
        self.now, self.interval_ns, self.is_waited_for = 1, 0, True
        self.intervals, self.rooms, self.decodes = [], [], 0
        times = self.starts
        rare = numpy.unique(times[self.heard :] // (50 * MS), return_index=True)[1] + self.heard
        self._notes = [(LAUNCH, int(time) - 10 * US) for time in (*times[: self.heard], *times[rare])]
        self._notes[0] = (LAUNCH, self._notes[0][1] - self.first_launch_ns)
        del self._notes[1 if self.is_queued else len(self._notes) :]
        self._notes.append((PAUSE, int(self.ends[-1]) + MS))
        self._read_at = self._stopped_at = None

    def open(self, ordinal, chip, config, interval_ns, buffer_bytes):
        self.interval_ns, self._read_at, self._room = interval_ns, None, None
        self.intervals.append(interval_ns)
        return self

    def configure(self):
        self.now += OPENING_NS

    def close(self):
        pass

    def start(self):
        assert self._read_at is None, "the last samples must be taken before a start"
        self._read_at, self._stopped_at = self.now, None

    def halt(self):
        self._stopped_at = self.now

    @property
    def backlog(self):
        return self.backlog_at(self.now)

    def backlog_at(self, time):
        return max(min(time, self._stopped_at or self.now) - self._read_at, 0) // self.interval_ns + 16

    def prepare(self, count):
        self.rooms.append(count)
        self.now += count * self.preparing_ns * (count != self._room)
        self._room = count

    def discard(self):
        return self._take(16)

    def decode(self):
        self.decodes, self._room = self.decodes + 1, None
        if self.decodes == self.overflows_at:
            raise BufferOverflow
        decoded = self._take(self.rooms[-1])
        self.decoded_until = decoded.spans[-1][1] if decoded.spans else 0
        self.now += self.decoding_ns * (len(decoded.spans) + 1)
        return decoded

    def _take(self, room):
        assert self.backlog < BUFFER_SAMPLES
        dropped = max(self.backlog - 16 - room, 0)
        edges = self._read_at + self.interval_ns * numpy.arange(min(self.backlog - 16, room) + 1)
        self._read_at = None if self._stopped_at else self.now if dropped else int(edges[-1])
        self.now += 3 * MS + dropped * 10 * US
        begun = numpy.diff(numpy.searchsorted(self.starts, edges))
        is_busy = numpy.searchsorted(self.starts, edges[1:]) > numpy.searchsorted(self.ends, edges[:-1], "right")
        rows = numpy.stack([100.0 * is_busy, begun], axis=1).tolist()
        if self.has_partial_samples and rows:
            rows[0] = [numpy.nan] * 2
        spans = list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))
        return SimpleNamespace(
            spans=spans, values=lambda names, numbers: [rows[number][: len(names)] for number in numbers]
        )

    def read(self):
        due = [each for each in self._notes[:5000] if each[1] <= self.now]
        del self._notes[: len(due)]
        return due

    def release_waiting(self):
        was, self.is_waited_for = self.is_waited_for, False
        return was and self.is_brief

    def is_set(self):
        return self.now >= self.until

    def wait(self, seconds):
        self.now += round(seconds * S)
        return self.is_set()


@pytest.fixture
def sample(monkeypatch):
    """Returns the hardware, and each window's samples as their starts and ends."""

    def sampled(starts, length, *, by_cycles=False, **options):
        starts = numpy.array(starts) + S
        hardware = Hardware(starts, starts + length, starts[-1] + length + 100 * MS, **options)
        monkeypatch.setattr(windows, "Sampler", hardware.open)
        monkeypatch.setattr(windows, "time", SimpleNamespace(monotonic=lambda: hardware.now / S))
        monkeypatch.setattr(windows, "now_ns", lambda: hardware.now)
        chip = SimpleNamespace(name="GH100", family=family_of("TU104" if by_cycles else "GH100"))
        plan = SimpleNamespace(chip=chip, columns=["active_ns", "dispatches"], config=SimpleNamespace(metrics=(0, 1)))
        log = MemoryLog("run")
        taker = windows.Windows(0, "gpu", plan, hardware, log, hardware, 40 * US)
        taker.run()
        taker.close()
        hardware.set_ups = log.set_ups
        return hardware, [numpy.frombuffer(each.times, numpy.int64).reshape(-1, 2) for each in log.windows]

    return sampled


def seen(hardware, taken):
    """Whether each launch lies wholly in samples."""
    return Cover(*numpy.concatenate(taken).T).within(hardware.starts, hardware.ends) == hardware.ends - hardware.starts


@pytest.mark.parametrize(
    "starts",
    [[0], [0, 2 * MS, 30 * MS], [0, 700 * MS, 701 * MS, 3 * S], range(0, 300 * MS, MS), range(0, 8 * S, 400 * MS)],
    ids=["once", "at once", "far apart", "dense", "sparse"],
)
def test_every_launch_of_a_short_program_is_sampled(sample, starts):
    hardware, taken = sample(list(starts), 600 * US)
    assert seen(hardware, taken).all()
    assert hardware.intervals == [40 * US]


def test_a_sample_that_lacks_its_counters_does_not_end_the_sampling(sample):
    hardware, taken = sample(range(0, 3 * S, 100 * US), 90 * US, heard=256, has_partial_samples=True)
    assert taken[-1].max() > hardware.ends[-1] - S


@pytest.mark.parametrize("first_launch_ms", [0, 2, 6, 12, 18])
@pytest.mark.parametrize("phase_us", range(0, 8000, 1300))
def test_a_slow_host_waits_for_a_launch_to_run_before_it_decodes(sample, first_launch_ms, phase_us):
    """There, making room again takes longer than the room lasts. So a launch that was missed would end the watch."""
    starts = [phase_us * US + each for each in (0, 150 * US, 500 * MS, 501 * MS)]
    slow = {"decoding_ns": 200 * US, "preparing_ns": 60 * US, "first_launch_ns": first_launch_ms * MS}
    assert seen(*sample(starts, 120 * US, **slow)).all()


@pytest.mark.parametrize("last_ms", [9, 40])
def test_idle_time_after_a_programs_end_is_not_decoded(sample, last_ms):
    """The program ends before a slow host decodes its first launch, or meanwhile."""
    hardware, taken = sample([0, last_ms * MS], 600 * US, decoding_ns=400 * US)
    assert (seen(hardware, taken).all(), hardware.decoded_until - hardware.ends[-1] < 2 * MS) == (True, True)


def test_a_long_run_has_ever_fewer_windows_in_every_phase(sample):
    hardware, taken = sample(range(0, 120 * S, 100 * US), 80 * US, heard=256, is_brief=False)
    begins = numpy.array([each[0, 0] for each in taken]) - S
    in_twentieths = numpy.histogram(begins, 20, (0, 120 * S))[0]
    assert (in_twentieths.min() >= 1, len(taken) < 190, max(hardware.rooms) <= 6000) == (True, True, True)
    assert max(hardware.rooms[20:]) <= 2500
    assert set(hardware.intervals) == {40 * US, 10 * US, 50 * US}


@pytest.mark.parametrize("step_ms", range(20, 50, 3))
def test_a_brief_loop_has_each_launch_of_its_step_in_some_window(sample, step_ms):
    """Short windows alone can all miss the same part, such as the optimizer."""
    per_step = step_ms * 20
    starts = [0, *range(2 * S, 2 * S + 30 * step_ms * MS, 50 * US)]
    hardware, taken = sample(starts, 30 * US, heard=256, is_brief=False, decoding_ns=150 * US)
    assert seen(hardware, taken)[1:].reshape(-1, per_step).any(axis=0).all()


@pytest.mark.parametrize("apart_ms", [110, 145, 170])
def test_windows_are_not_spent_on_gaps(sample, apart_ms):
    """A step launches for 30 ms, and then copies or waits for its data."""
    starts = [0, *(2 * S + step * apart_ms * MS + at for step in range(25) for at in range(0, 30 * MS, 50 * US))]
    hardware, taken = sample(starts, 30 * US, heard=256, is_brief=False, decoding_ns=150 * US)
    assert seen(hardware, taken)[1:].reshape(25, -1).any(axis=0).all()
    assert hardware.decodes - len(taken) <= 1  # which had no work, since it began just as a step's ended


@pytest.mark.parametrize("pause_ms", [*range(600, 1500, 100), 30_000])
def test_a_brief_loop_is_sampled_however_long_the_compiler_took(sample, pause_ms):
    tuning = range(0, 100 * MS, 200 * US)
    starts = [*tuning, *(100 * MS + pause_ms * MS + at for at in range(0, 120 * MS, 70 * US))]
    hardware, taken = sample(starts, 60 * US, heard=256, is_brief=False)
    assert seen(hardware, taken)[len(tuning) :].sum() > 150


@pytest.mark.parametrize("decoding_us", [80, 150, 250])
@pytest.mark.parametrize("pause_ms", range(50, 600, 75))
def test_a_brief_loop_is_sampled_however_soon_it_follows_a_scripts_first_launches(sample, pause_ms, decoding_us):
    """It fills its arrays, loads a library, and then works for 0.4 s."""
    starts = [0, 2 * MS, 15 * MS, 30 * MS, *(pause_ms * MS + at for at in range(0, 400 * MS, 300 * US))]
    hardware, taken = sample(starts, 250 * US, heard=256, is_brief=False, decoding_ns=decoding_us * US)
    assert seen(hardware, taken)[4:].sum() > 20


@pytest.mark.parametrize("apart_ms", range(78, 130, 8))  # a window and its decoding take 76
def test_a_loop_that_waits_for_its_host_has_most_of_its_launches_sampled(sample, apart_ms):
    """A trainer on padded batches: bursts of 130 launches in 16 ms, whose GEMMs differ from step to step."""
    starts = [0, *(2 * S + burst * apart_ms * MS + at for burst in range(40) for at in range(0, 16 * MS, 123 * US))]
    hardware, taken = sample(starts, 20 * US, heard=256, is_brief=False, decoding_ns=100 * US, preparing_ns=22 * US)
    assert seen(hardware, taken)[len(starts) // 2 :].mean() > 0.7
    assert hardware.intervals == [40 * US, 10 * US, 40 * US]


def test_sparse_work_has_the_usual_interval_now_and_then_and_once_it_is_dense():
    intervals, chosen = Intervals(), []
    for launches in [100] * 70 + [500]:
        intervals.learn(intervals.next_samples * intervals.next_ns, launches * 25 * US, launches)
        chosen.append(intervals.next_ns // US)
    assert chosen == [10] * 3 + [40] * 56 + [10] * 4 + [40] * 7 + [10]


def test_rare_brief_work_is_sampled_in_the_end(sample):
    """Each request is over before a window that it opens has begun."""
    starts = [*range(0, S, 100 * US), *range(2 * S, 40 * S, 97 * MS)]
    hardware, taken = sample(starts, 80 * US, heard=256, is_brief=False)
    assert seen(hardware, taken)[10_000:].any()


def test_work_that_was_queued_long_ago_is_sampled(sample):
    hardware, taken = sample(range(0, 3 * S, 10 * MS), 10 * MS, is_brief=False, is_queued=True)
    assert seen(hardware, taken)[200:].any()


def test_an_overflow_costs_one_window(sample):
    runs = [sample(range(0, 9 * S, 100 * US), 80 * US, overflows_at=at) for at in (None, 5)]
    assert [hardware.decodes - len(taken) for hardware, taken in runs] == [0, 1]
    assert len(runs[0][1]) - 4 <= len(runs[1][1])  # opening the sampler again takes as long as a few


def test_each_change_of_the_interval_is_logged_with_its_time(sample):
    hardware, taken = sample(range(0, 4 * S, 20 * US), 18 * US)
    starts, ends = numpy.array([(each.start_ns, each.end_ns) for each in hardware.set_ups]).T
    assert len(hardware.intervals) > 2 and (ends - starts).tolist() == [OPENING_NS] * len(hardware.intervals)
    assert not Cover(*numpy.concatenate(taken).T).within(starts, ends).any()


def test_turing_keeps_to_its_least_interval(sample):
    hardware, _ = sample(range(0, 4 * S, 10 * US), 8 * US, heard=256, by_cycles=True)
    assert min(hardware.intervals) == 20_000


@pytest.mark.parametrize(("apart_us", "expected_us"), [(4, [10, 2, 10]), (40, [10, 5, 25]), (3000, [500])])
def test_intervals_follow_the_kernels_lengths(apart_us, expected_us):
    intervals, chosen = Intervals(), []
    for _ in range(20):
        window_ns = 1500 * intervals.next_ns
        intervals.learn(window_ns, window_ns, window_ns // (apart_us * US) - 1)
        chosen += [intervals.next_ns // US] * (chosen[-1:] != [intervals.next_ns // US])
    assert chosen == expected_us
    intervals.start_over()
    assert intervals.next_ns == USUAL_NS


@pytest.mark.parametrize("name", chip_names())
def test_every_chip_has_a_plan_of_one_pass(name):
    plan = plan_sampled(find_chip(name, sampling=True))
    lacking = SOURCES.keys() - set(plan.columns)
    of_a_board_with_no_dram = {"dram_read_bytes", "dram_write_bytes"} if name.endswith("B") else set()
    assert lacking <= {"delivered_bytes", "fma_ns", "fp64_ns", "tensor_ns"} | of_a_board_with_no_dram
    assert (plan.config.passes, "tensor_ns" in lacking) == (1, name in ("TU102", "TU104", "TU106"))
    assert not lacking or name != "GH100"


def test_a_load_becomes_time_at_its_peak_and_sectors_become_bytes():
    assert (SOURCES["tensor_ns"].amount(25, 8000), SOURCES["l2_bytes"].amount(10, 8000)) == (2000, 320)


def test_notes_reach_the_sampler_once_and_in_order(tmp_path):
    writer, reader = LaunchNotes(tmp_path, "gpu"), LaunchNotes(tmp_path, "gpu")
    writer.write(LAUNCH), writer.write(PAUSE), LaunchNotes(tmp_path, "other").write(LAUNCH)
    (first, early), (second, late) = reader.read()
    assert (first, second, early <= late, reader.read()) == (LAUNCH, PAUSE, True, [])


@pytest.mark.parametrize(
    ("gpu", "status", "words"),
    [("gpu0", 35, "may not read GPU counters"), ("gpu0", 999, "another client"), ("hidden", 0, "cannot see")],
)
def test_a_sampler_that_fails_says_why_and_holds_no_process_up(fake, tmp_path, monkeypatch, gpu, status, words):
    monkeypatch.setattr("cuptiprof.events.launch_notes._PATIENCE_SECONDS", 60)
    fake.failing[abi.sampling_configure.name] = status
    ending, notes = threading.Event(), LaunchNotes(tmp_path, gpu)
    serving = threading.Thread(target=service.serve, args=(tmp_path, ending, 40 * US))
    serving.start()
    with claim(tmp_path):
        notes.wait_for_sampler(may_be_brief=False)
    was_released = not notes.is_waited_for
    ending.set(), serving.join()
    [finding] = client.read_log(tmp_path).omissions.values()
    assert (was_released, finding.code, words in finding.message) == (True, "not-sampled", True)
    assert "cuptiPmSamplingDisable" not in fake.live


def test_a_failure_on_a_gpu_that_is_not_used_is_no_finding(fake, tmp_path):
    fake.failing[abi.sampling_configure.name] = 35
    (ending := threading.Event()).set()
    service.serve(tmp_path, ending, 40 * US)
    assert (abi.sampling_configure.name in fake.calls, client.read_log(tmp_path).omissions) == (True, {})


def test_a_sampler_that_dies_is_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr("cuptiprof.events.launch_notes._PATIENCE_SECONDS", 10**6)
    monkeypatch.setattr(client, "_START", "raise SystemExit('out of luck')")
    process = client.SamplerProcess(tmp_path / "sampler")
    LaunchNotes(tmp_path / "sampler", "gpu").wait_for_sampler(may_be_brief=False)  # which its death ends
    [finding] = process.finish().omissions.values()
    assert finding.message.endswith("The sampler ended with status 1. out of luck")


def test_room_that_is_still_empty_is_not_made_again(fake, monkeypatch):
    plan, emptied = plan_sampled(find_chip("GH100", sampling=True)), []
    monkeypatch.setattr(abi, "sampling_data_reset", lambda *arguments: emptied.append(len(emptied)))
    with closing(Sampler(0, plan.chip, plan.config, 10 * US)) as sampler:
        sampler.prepare(100), sampler.prepare(100), sampler.start(), sampler.halt()
        assert emptied == [0]
        sampler.decode(), sampler.prepare(100), sampler.prepare(200)
        assert emptied == [0, 1, 2]


def test_the_scraps_of_a_full_image_are_left_out_of_the_next(fake, monkeypatch):
    def times(handle, address, size, index):
        """As on an H200: the scraps all have one old time."""
        return SimpleNamespace(startTimestamp=index * US * (index > 3), endTimestamp=(index + 1) * US * (index > 3))

    plan = plan_sampled(find_chip("GH100", sampling=True))
    monkeypatch.setattr(abi, "sampling_times", times)
    with closing(Sampler(0, plan.chip, plan.config, 10 * US)) as sampler:
        sampler.prepare(100), sampler.start(), sampler.halt()
        decoded = sampler.decode()
    assert (decoded.first, decoded.spans[0]) == (4, (4 * US, 5 * US))
