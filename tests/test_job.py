"""What was asked is checked in one place, so a dry run refuses what a real one does."""

import inspect
import json

import pytest

import cuptiprof

REFUSED = [
    ("range --serial stream:sms=8 copy", "--each instead"),
    ("range stream:sms=128 copy:sms=16", "do not fit"),
    ("range --repeat 0", "repeat is 0"),
    ("range -k gemm", "per-kernel"),
    ("contend --gap 40s", "gap is 40 s, over half the time-out"),
    ("contend --enemy-sms 132", "do not fit"),
    ("contend --persist 1GiB", "can set aside"),
    ("contend --after --attribution tag", "nothing to attribute"),
    ("contend --share-sms --victim-sms 8", "Give one of the two"),
    ("timeline --repeat 0", "repeat is 0"),
    ("timeline --repeat 2", "one run"),
    ("timeline stream:sms=128 copy:sms=16", "do not fit"),
    ("run --nvtx --cache warm script.py", "keep or cold"),
    ("run --profiler-ranges -k x script.py", "no kernel or NVTX option"),
    ("run missing.py", "Cannot run"),
]


@pytest.mark.parametrize(("line", "words"), REFUSED)
def test_a_dry_run_and_a_real_one_refuse_alike(fake, cli, tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").touch()
    command, *rest = line.split()
    dry, real = cli(command, "--dry-run", *rest), cli(command, *rest)
    assert (dry.code, real.code, fake.launched) == (2, 2, [])
    assert words in dry.err == real.err


@pytest.mark.parametrize("name", ["profile", "contend", "timeline", "Profiler"])
def test_keywords_are_spelled_out_and_an_unknown_one_is_bad_input(name):
    function = getattr(cuptiprof, name)
    parameters = inspect.signature(function).parameters
    assert {"metrics", "repeat", "timeout"} < set(parameters)
    assert all(each.kind is not each.VAR_KEYWORD for each in parameters.values())
    with pytest.raises(cuptiprof.InputError, match=r"no option repeats= here\. Did you mean repeat="):
        function(repeats=3)


def test_each_range_keeps_its_own_settings(fake, tmp_path):
    with cuptiprof.Profiler(metrics="l2.read_sectors", repeat=3) as prof:
        prof.profile(["stream", "increment"], serial=True)
        with prof.range("bare"):
            pass
        prof.profile("write")
    prof.result.save(tmp_path / "r.json")
    loaded = cuptiprof.load(tmp_path / "r.json")
    assert loaded == prof.result
    assert [(each.settings.cache, each.settings.repeat, each.settings.serial) for each in loaded] == [
        ("cold", 3, True),
        ("keep", 1, None),
        ("cold", 3, False),
    ]
    assert [each.settings.restored for each in loaded] == [True, False, False]
    data = json.loads((tmp_path / "r.json").read_text())
    for each in data["ranges"]:  # as release 0.1.0 saved it
        del each["settings"]
    (tmp_path / "old.json").write_text(json.dumps(data))
    assert not [
        each for each in cuptiprof.compare(cuptiprof.load(tmp_path / "old.json"), loaded).warnings if "differs" in each
    ]
