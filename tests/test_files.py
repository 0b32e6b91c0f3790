"""Result files: they survive, they are replaced whole, and a bad one is named as such."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy
import pytest
from support.tools import COMMAND, EXAMPLES, recorded

import cuptiprof
from cuptiprof.cupti.status import CuptiError
from cuptiprof.gpu.partition import PartitionsUnavailable
from cuptiprof.result import file as result_file

GOOD = (EXAMPLES / "contend.json").read_text()


@pytest.mark.parametrize("measure", [cuptiprof.profile, cuptiprof.contend, cuptiprof.timeline])
def test_a_result_survives_save_and_load(fake, tmp_path, measure):
    (result := measure(repeat=1)).save(tmp_path / "r.json")
    assert cuptiprof.load(tmp_path / "r.json") == result


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_again_by_an_editor_opens(tmp_path, encoding):
    text = "\ufeff" * encoding.endswith("be") + GOOD.replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode(encoding))
    assert cuptiprof.load(tmp_path / "r.json") == result_file.loads(GOOD)


def test_unknown_keys_are_ignored():
    data = json.loads(GOOD)
    data["later"] = data["ranges"][0]["later"] = data["ranges"][0]["grids"][0]["later"] = [1]
    assert result_file.loads(json.dumps(data)) == result_file.loads(GOOD)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        (GOOD[:5000], "cut short"),
        ('"ID","Kernel Name"', "not JSON"),
        ('{"traceEvents": []}', "not a cuptiprof result"),
        ("[" * 100_000, "not JSON"),
        (GOOD.replace('"format": 1', '"format": 3'), "Upgrade cuptiprof"),
        (GOOD.replace('"occurrence": 0', '"occurrence": NaN'), "damaged"),
        (GOOD.replace('"occurrence": 0', '"occurrence": "x"'), "ranges[0].occurrence should be a number"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_named(cli, tmp_path, text, words):
    (path := tmp_path / "bad.json").write_text(text)
    for done in (cli("report", path), cli("compare", EXAMPLES / "contend.json", path)):
        assert (done.code, done.out) == (2, "")
        assert "bad.json" in done.err and words in done.err


@pytest.mark.parametrize("target", ["no/such/folder.json", "."])
def test_the_output_path_is_checked_before_measuring(fake, cli, tmp_path, target):
    done = cli("range", "-o", tmp_path / target)
    assert (done.code, fake.launched) == (2, [])
    assert "Cannot write" in done.err


def test_an_input_is_never_overwritten(cli, tmp_path):
    (path := tmp_path / "r.json").write_text(GOOD)
    assert cli("report", path, "--html", path).code == 2
    assert path.read_text() == GOOD


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "r.json").write_text(GOOD)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(cuptiprof.InputError, match="no space left"):
        recorded("copy").save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], GOOD)


def test_ten_thousand_ranges_cost_in_step_with_their_number(cli, tmp_path):
    """Work is counted in function calls, which do not depend on the machine. benchmarks/files.py takes the time."""
    [one] = result = recorded("per-second")
    small = replace(one, counts={}, findings=(), grids=())

    def cost(count):
        path, calls = tmp_path / f"{count}.json", iter(range(1 << 60))
        replace(result, ranges=tuple(replace(small, occurrence=number) for number in range(count))).save(path)
        sys.setprofile(lambda frame, event, _: next(calls))
        try:
            assert cli("report", path).out.count("\n") > count
        finally:
            sys.setprofile(None)
        return next(calls)

    assert cost(10_000) < 11 * cost(1_000)


@pytest.mark.parametrize(("flag", "name"), [("--html", "r.json"), ("-o", "k.ptx")])
def test_a_result_or_a_kernel_is_not_replaced_by_another_kind_of_file(fake, cli, tmp_path, flag, name):
    (path := tmp_path / name).write_text(GOOD)
    assert cli("range", flag, path).code == 2
    assert path.read_text() == GOOD


def test_a_full_disk_is_no_bug():
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "report", EXAMPLES / "contend.json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_a_median_without_samples_is_kept():
    text = '{"format": 1, "command": "range", "ranges": [{"name": "a", "span_ns": {"median": 7, "samples": []}}]}'
    assert result_file.loads(text)["a"].span_ns.median == 7


@pytest.mark.parametrize(("yes", "no"), [(1, 0), (numpy.True_, numpy.False_)])
def test_numbers_and_numpys_types_as_options_are_saved_as_plain_ones(fake, tmp_path, yes, no):
    ranges = cuptiprof.profile(
        "increment:size=1M", metrics="l2.read_sectors", serial=yes, each=no, restore=no, repeat=1
    )
    contest = cuptiprof.contend(after=yes, enemy_once=no, victim_sms=numpy.int64(16), repeat=1)
    for result in (ranges, contest):
        result.save(tmp_path / "r.json")
        assert cuptiprof.load(tmp_path / "r.json").settings == result.settings
    assert (ranges.settings["restored"], ranges.settings["serial"], contest.settings["after"]) == (False, True, True)


def test_a_result_is_saved_where_load_looks(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    recorded("stream").save("~/r.json")
    assert cuptiprof.load("~/r.json") == recorded("stream")


def test_a_whole_path_finds_a_range_whose_name_a_child_shares(fake):
    with cuptiprof.Profiler(metrics="dram.read_bytes") as prof:
        with prof.range("step"), prof.range("x"):
            pass
        with prof.range("x"):
            pass
    assert (prof.result["x"].path, prof.result["step/x"].path) == (("x",), ("step", "x"))


def test_finding_things_in_a_result():
    contest, sweep = result_file.loads(GOOD), recorded("sweep")
    assert "together" in contest and "apart" not in contest
    assert "l2.read_hit_pct" in contest["together"].grid("victim")
    assert list(contest["together"]) == list(contest["together"].metrics)
    assert sweep.select(size="8MiB") == sweep.select(size=8 << 20) == [sweep.ranges[0]]
    with pytest.raises(KeyError, match="It has: size"):
        sweep.select(sz=1)


def every_error(kind=cuptiprof.Error):
    return [kind, *(each for child in kind.__subclasses__() for each in every_error(child))]


def test_every_error_can_be_pickled_with_its_partial_result():
    assert {CuptiError, PartitionsUnavailable} < set(every_error())
    for kind in every_error():
        error = kind("cuptiFunction", 26) if kind is CuptiError else kind("words")
        assert error.partial_result is None
        error.partial_result = recorded("copy")
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
