"""Programs, command lines and files that worked with a release still work. Add to these lists, and never take away."""

import dataclasses
import gzip
import json
import shlex

import pytest
from support.tools import DATA, EXAMPLES

import cuptiprof
from cuptiprof.result import file as result_file

# Release 0.1.0. Fields are in the order in which a constructor takes them.
NAMES = """Error Finding Grid InputError Launch Profiler Range Result UnavailableError Value WorkloadError __version__
contend load profile reserve_sms timeline"""
FIELDS = {
    "Finding": "code level message",
    "Grid": "name kernels duration_ns start_ns end_ns overlap sm_ids attribution metrics fingerprints facts",
    "Launch": "function name data",
    "Range": "name path occurrence point span_ns metrics counts grids findings evidence",
    "Result": "command ranges environment settings workloads timeline complete tool_version",
    "Value": "samples unit kind reason",
}
MEMBERS = {
    "Grid": "__iter__ __getitem__",
    "Profiler": "__enter__ __exit__ close profile range replays result",
    "Range": "__iter__ __contains__ __getitem__ get grid key",
    "Result": "__iter__ __contains__ __getitem__ _repr_html_ findings rows save select",
    "Value": "max median min values",
}
SECTION = DATA / "inputs/fragment.section"
SHARED = {
    "metrics": "dram.read_bytes", "set": "dram", "section": (), "repeat": 1, "cache": "warm", "setup": list,
    "restore": False, "fetch_granularity": 32, "device": 0, "timeout": "5s", "progress": slice,
}  # fmt: skip
COMPILING = {"include": ["."], "define": {"TILE": 32}}
BY_KERNEL = {"per_kernel": True, "kernel": "stream", "launch_skip": 0, "launch_count": 1}
WORK = {"work": "stream", "name": "step", "serial": True, "each": True, "sweep": "size=1M,2M", **COMPILING}
PAIR = {
    "victim": "stream:size=1M", "enemy": "stream", "victim_sms": 16, "enemy_sms": 64, "share_sms": False, "gap": "1us",
    "attribution": "tag", "after": False, "enemy_once": True, "persist": "1M", "sweep": "enemy.size=64M", **COMPILING,
}  # fmt: skip
MEASURING = [
    "--metrics dram.read_bytes --repeat 1 --cache cold --cache-control all --fetch-granularity 32 --timeout 5",
    "--set dram --format json --full -o r.json --html r.html --plot r.svg",
    "--set dram --csv --output r.json --device 0",
    "--dry-run --chip GH100 --strict",
]
KERNELS = ["--per-kernel -k . -s 0 -c 1 --set dram", "--per-kernel --kernel . --launch-skip 0 --launch-count 1"]
SWEEPING = "--no-restore -I . -D TILE=32 --repeat 1 --sweep"
COMMAND_LINES = [
    *(f"{command} {options}" for command in ("range", "contend", "timeline") for options in MEASURING),
    *(f"run {options} script.py" for options in MEASURING),
    *(f"{command} --section {SECTION} --dry-run" for command in ("range", "contend")),
    f"run --section {SECTION} --dry-run script.py",
    "timeline --section dram.section",
    *(f"range {options}" for options in KERNELS),
    f"range stream copy --serial --each {SWEEPING} copy.size=1M",
    f"contend --victim stream --enemy copy --share-sms --enemy-once --attribution tag {SWEEPING} enemy.size=1M",
    "contend --victim-sms 16 --enemy-sms 64 --gap 1us --after --persist 1M --repeat 1",
    *(f"run {options} script.py" for options in KERNELS),
    "run --replay kernel -m script --its-own-option",
    "run --nvtx --replay application --dry-run script.py",
    "timeline stream --interval 1ms --stagger 1ms -I . -D TILE=32 --trace t.json",
    "metrics dram --sampling --chip GH100 --format json",
    "metrics dram --device 0 --csv",
    f"report {EXAMPLES}/timeline.json --format json --full --html r.html --plot r.svg --trace t.json",
    f"report {EXAMPLES}/before.json {EXAMPLES}/after.json --csv",
    f"compare {EXAMPLES}/before.json {EXAMPLES}/before.json --fail-if time>+5% --format json --full --strict",
    f"compare {EXAMPLES}/before.json {EXAMPLES}/after.json --csv",
    "doctor --device 0 --format json",
    "doctor --csv",
    "--version",
    "-h",
]


def test_names_fields_and_members():
    assert set(NAMES.split()) <= set(cuptiprof.__all__)
    assert all(getattr(cuptiprof, name) for name in cuptiprof.__all__)
    for name, fields in FIELDS.items():
        now = [field.name for field in dataclasses.fields(getattr(cuptiprof, name))]
        assert now[: len(fields.split())] == fields.split()
    for name, members in MEMBERS.items():
        assert set(members.split()) <= set(dir(getattr(cuptiprof, name)))


def test_later_fields_are_optional():
    for name, fields in FIELDS.items():
        for field in dataclasses.fields(getattr(cuptiprof, name))[len(fields.split()) :]:
            assert field.default is not dataclasses.MISSING or callable(field.default_factory), field.name
    assert cuptiprof.Launch(print, name="a", data=[]).name == "a"


def test_exceptions_keep_their_exit_codes():
    kinds = (cuptiprof.Error, cuptiprof.InputError, cuptiprof.UnavailableError, cuptiprof.WorkloadError)
    assert [kind.exit_code for kind in kinds] == [70, 2, 3, 4]
    assert all(issubclass(kind, cuptiprof.Error) for kind in kinds)


@pytest.mark.parametrize(
    ("function", "keywords", "ranges"),
    [
        ("profile", WORK | SHARED | BY_KERNEL, 1),
        ("contend", PAIR | SHARED, 3),
        ("timeline", {"work": "stream", "interval": "1ms", "stagger": 0, **COMPILING, **SHARED}, 1),
    ],
)
def test_keywords(fake, function, keywords, ranges):
    result = getattr(cuptiprof, function)(**keywords)
    assert len(result.ranges) // len({str(each.point) for each in result}) == ranges
    assert (result.settings["cache"], result.settings["fetch_granularity"]) == ("warm", 32)


def test_none_is_every_shared_keywords_default(fake):
    result = cuptiprof.profile("stream", **dict.fromkeys(SHARED | BY_KERNEL))
    assert result.settings == cuptiprof.profile("stream").settings


def test_positional_arguments_and_the_profiler(fake, tmp_path):
    assert cuptiprof.reserve_sms(16, None, device=0) == (16, 116)
    assert len(cuptiprof.contend("stream:size=1M", "stream", repeat=1).ranges) == 3
    assert cuptiprof.timeline("stream").timeline.launches[0].grid == "stream"
    with cuptiprof.Profiler(**SHARED, **BY_KERNEL) as prof:
        assert len(prof.profile(**WORK).ranges) == 2
        for _ in prof.replays():
            with prof.range(name="loop"):
                pass
    prof.result.save(path=tmp_path / "r.json")
    assert len(cuptiprof.load(path=tmp_path / "r.json").select("step/stream", occurrence=0, size="1MiB")) == 1


@pytest.mark.parametrize("line", COMMAND_LINES, ids=lambda line: line[:60])
def test_command_lines(fake, cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.FAKE", fake, raising=False)
    (tmp_path / "script.py").write_text("FAKE.array(1 << 20).read()")
    (tmp_path / "dram.section").write_text('Metrics { Name: "dram__bytes_read.sum" }')
    done = cli(*shlex.split(line))
    assert done.code == 0, done.err


@pytest.mark.parametrize("options", ["--device 0 --format json", "--csv"])
def test_verify_takes_its_options(fake, cli, options):
    assert "verdict" in cli("verify", *options.split()).out


def holds(new, old):
    """Whether JSON data has all that `old` has. Later versions may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


SAVED_BY_0_1 = {name: name for name in ("range", "contend", "run", "timeline")}
SAVED_BY_0_2 = {"split": "split", "profiler-time": "range"} | {
    f"run-{mode}": "run" for mode in ("time", "step", "nvtx", "source")
}


@pytest.mark.parametrize(("name", "command"), (SAVED_BY_0_1 | SAVED_BY_0_2).items())
def test_format_1_opens_whole(name, command):
    """These files stand for those that users have saved. Never record them again."""
    text = gzip.decompress((DATA / f"format-1/{name}.json.gz").read_bytes()).decode()
    result = result_file.loads(text)
    assert (result.command, json.loads(text)["format"]) == (command, 1)
    assert holds(json.loads(result_file.dumps(result)), {**json.loads(text), "format": result_file.FORMAT})
    assert result.environment["gpu"] in str(result)
    assert cuptiprof.load(DATA / f"format-1/{name}.json.gz") == result


def test_a_trace_in_format_1_has_its_sums_and_its_gaps():
    saved = json.loads(gzip.decompress((DATA / "format-1/run-time.json.gz").read_bytes()))["ranges"]
    result = cuptiprof.load(DATA / "format-1/run-time.json.gz")
    assert sum(row.time_ns for row in result.by_kernel()) == sum(each["span_ns"]["median"] for each in saved)
    assert [row.launches for row in result.by_kernel()] == [7, 4, 1]
    assert (result.events, "No kernel ran for" in str(result)) == (None, True)
