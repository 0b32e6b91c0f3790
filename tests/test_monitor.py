"""`timeline --duration`. The stand-in's sample number n reads n, and the product drops number 0."""

import csv
import errno
import io
import json
import os
import re
import signal
import sys
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import cuptiprof
from cuptiprof.chips import EXAMPLES
from cuptiprof.cli import monitor as command
from cuptiprof.cli.exports import Exports
from cuptiprof.cupti.sampling import Sample
from cuptiprof.experiments import monitor
from cuptiprof.experiments.history import History
from cuptiprof.export.figures import main_figure
from cuptiprof.formulas import SM_ACTIVITY

READ = "dram.read_bytes"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(monitor, "POLL_SECONDS", 0)


def at_sample(fake, number, action):
    def others(name, current):
        if current == number and name == SM_ACTIVITY:
            action()
        return current

    fake.others = others


@pytest.mark.parametrize("chip", EXAMPLES)
def test_the_default_fits_one_pass_and_has_each_unit(cli, chip):
    plan = json.loads(cli("timeline", "--duration", "2min", "--dry-run", "--chip", chip, "--format", "json").out)
    assert (plan["passes"], plan["unavailable"], plan["settings"]["duration_ns"]) == (1, {}, 120 * 10**9)
    shares = [name.partition("__")[0] for name in plan["metrics"] if name.endswith("_elapsed")]
    assert shares == (["FBPA.TriageA.dramc", "lts", "sm"] if chip.startswith("TU") else ["dram", "lts", "sm", "sm"])
    assert READ in plan["metrics"]


def test_the_whole_gpu_is_watched_under_mps_too(fake, cli):
    fake.attributes["MPS_ENABLED"] = 1
    assert cli("timeline", "--duration", "1s").code == 0


def test_counts_are_added_and_shares_averaged_with_no_context_and_no_launch(fake, cli, tmp_path):
    done = cli("timeline", "--duration", "1s", "--format", "json", "--html", tmp_path / "p.html")
    result = cuptiprof.result.file.loads(done.out)
    series, [whole] = result.timeline, result.ranges
    assert (series.start_ns, series.end_ns[-1]) == (tuple(range(0, 10**9, 10**8)), 10**9)
    assert series.metrics[READ].samples == tuple(range(3, 40, 4))
    assert series.metrics[SM_ACTIVITY].samples == tuple(number + 0.5 for number in range(1, 20, 2))
    assert (whole[READ].median, whole[SM_ACTIVITY].median, whole.span_ns.median) == (210, 10.5, 10**9)
    assert (result.complete, result.findings, fake.launched, fake.live) == (True, [], [], [])
    assert "cuDevicePrimaryCtxRetain" not in fake.calls
    assert "tensor cores" in (tmp_path / "p.html").read_text()


def test_piped_it_streams_every_row_and_keeps_a_bounded_result(fake, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "MOST_KEPT", 8)
    printed = []
    at_sample(fake, 30, lambda: printed.append(sys.stdout.getvalue().count("\n")))
    done = cli("timeline", "--duration", "100ms", "--interval", "1ms", "-o", tmp_path / "r.json")
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert ([int(row[READ]) for row in rows], printed) == (list(range(1, 101)), [1 + 27])
    assert [int(row["end_ns"]) for row in rows] == list(range(10**6, 101 * 10**6, 10**6))
    assert "mean" in done.err and "50.5%" in done.err
    series = cuptiprof.load(tmp_path / "r.json").timeline
    assert (len(series.start_ns), series.interval_ns, sum(series.metrics[READ].samples)) == (7, 16 * 10**6, 5050)


def test_a_streamed_row_has_the_time_at_which_its_sample_ended(fake, cli):
    """The stand-in's clock starts at 0, and the sample that is dropped takes 50 ms."""
    rows = csv.DictReader(io.StringIO(cli("timeline", "--duration", "2s", "--interval", "1s").out))
    assert [datetime.fromisoformat(row["time"]).timestamp() for row in rows] == [1.05, 2.05]


def in_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)


@pytest.mark.parametrize("interval", ["100ms", "1s"])
def test_a_terminal_gets_a_live_view_and_then_the_summary(fake, cli, monkeypatch, interval):
    in_a_terminal(monkeypatch)
    out = cli("timeline", "--duration", "2s", "--interval", interval).out
    assert out.count("Ctrl-C ends it early") >= 3
    assert out.rindex(" now ") < out.index(" mean ")


def test_the_live_view_has_the_newest_sample_beside_the_peak(fake, cli, monkeypatch):
    in_a_terminal(monkeypatch)
    fake.others = lambda name, number: 20 if number <= 4 else 70 if number <= 10 else 40
    out = cli("timeline", "--duration", "1s").out
    *_, last_view, _ = re.findall(r"SMs active.*?([\d.]+%) +([\d.]+%)", out)
    assert last_view == ("40.0%", "70.0%")


def test_a_terminal_that_closes_loses_nothing(fake, cli, tmp_path, monkeypatch):
    """Writes to it fail, and its second signal comes while the result is being saved."""

    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    def hang_up():
        monkeypatch.setattr(command.Live, "stop", refuse)
        os.kill(os.getpid(), signal.SIGHUP)

    def write(*arguments):
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        return really_write(*arguments)

    in_a_terminal(monkeypatch)
    really_write = Exports.write
    monkeypatch.setattr(Exports, "write", write)
    monkeypatch.setattr(command.Live, "start", lambda live: None)  # which takes stdout over until it is stopped
    at_sample(fake, 22, hang_up)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    done = cli("timeline", "--duration", "1h", "-o", tmp_path / "r.json")
    assert signal.signal(signal.SIGHUP, before) == signal.SIG_DFL
    assert (done.code, cuptiprof.load(tmp_path / "r.json").ranges[0][READ].median) == (130, 210)


def test_a_share_and_a_bandwidth_have_a_panel_each(fake):
    panels = {each.title: (each.unit, len(each.series)) for each in main_figure({"": cuptiprof.timeline(duration=1)})}
    assert (panels["DRAM traffic"], panels["DRAM reads and writes"]) == (("percent", 1), ("byte/second", 2))


def test_a_comparison_asks_for_no_repeats(fake):
    changes = cuptiprof.compare(cuptiprof.timeline(duration=1), cuptiprof.timeline(duration=2)).changes
    assert {each.reason for each in changes} == {"a timeline is one run, which cannot show the noise"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_what_was_sampled(fake, cli, tmp_path, number):
    before = signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    at_sample(fake, 22, lambda: os.kill(os.getpid(), number))
    done = cli("timeline", "--duration", "1h", "-o", tmp_path / "r.json")
    signal.signal(number, before)
    result = cuptiprof.load(tmp_path / "r.json")
    assert (done.code, result.complete, result.ranges[0][READ].median, fake.live) == (130, False, 210, [])
    assert "ended before its 3600 s were up" in done.err


def test_an_interrupt_in_the_first_interval_loses_nothing(fake, cli, tmp_path):
    at_sample(fake, 1001, lambda: os.kill(os.getpid(), signal.SIGINT))
    done = cli("timeline", "--duration", "1h", "--interval", "1min", "-o", tmp_path / "r.json")
    series = cuptiprof.load(tmp_path / "r.json").timeline
    assert (done.out, series.end_ns, series.metrics[READ].samples) == ("", (50 * 10**9,), (sum(range(1001)),))


def test_the_file_is_written_as_it_goes(fake, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "SAVE_SECONDS", 0)
    found = []
    at_sample(fake, 15, lambda: found.append(cuptiprof.load(tmp_path / "r.json")))
    cli("timeline", "--duration", "1s", "-o", tmp_path / "r.json")
    assert [(each.complete, each.ranges[0][READ].median) for each in found] == [(False, sum(range(14)))]


def test_from_python_with_progress_and_a_failure_that_keeps_the_rest(fake):
    steps = []
    result = cuptiprof.timeline(duration=0.5, interval="250ms", metrics=READ, progress=lambda *step: steps.append(step))
    assert (result.timeline.metrics[READ].samples, steps[-1]) == ((15, 40), (5 * 10**8,) * 2)
    at_sample(fake, 10, lambda: fake.failing.update(cuptiPmSamplingDecodeData=999))
    with pytest.raises(cuptiprof.Error) as caught:
        cuptiprof.timeline(duration="1h")
    assert caught.value.partial_result.ranges[0][READ].median == sum(range(14))


def test_it_does_not_wait_for_ever_for_samples(fake):
    fake.samples_a_read = 0
    with pytest.raises(cuptiprof.UnavailableError, match="no samples"):
        cuptiprof.timeline(duration="1h", timeout=0.01)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("1s stream", "there is no workload"),
        ("1s --stagger 1ms", "there is no stagger"),
        ("1s --cache warm", "there is no cache"),
        ("0", "from 1ms"),
        ("soon", "not a time"),
        ("1s --interval 2s", "longer than the duration"),
        ("1s --interval 10us", "from 1ms"),
        ("1s --repeat 2", "one run"),
        ("1s --metrics sm__cycles_active.max", "cannot be summed or averaged"),
    ],
)
def test_bad_input(fake, cli, arguments, words):
    done = cli("timeline", "--duration", *arguments.split())
    assert (done.code, words in done.err, "cuptiPmSamplingStart" in fake.calls) == (2, True, False)


@given(st.lists(st.lists(st.tuples(st.integers(1, 50), st.integers(0, 100)), max_size=20), min_size=1, max_size=6))
def test_a_history_stays_bounded_and_keeps_totals_and_means(batches):
    history, now, added = History(4), 0, []
    for batch in batches:
        samples = [Sample(now, now := now + time, {"a.sum": value, "b_elapsed": value}) for time, value in batch]
        history.extend(samples)
        added += samples
    kept = history.samples

    def sums(samples):
        counts = sum(each.values["a.sum"] for each in samples)
        return counts, sum(each.values["b_elapsed"] * (each.end - each.start) for each in samples)

    assert len(kept) == -(-len(added) // history.stride) <= 4
    assert sums(kept) == approx(sums(added))
