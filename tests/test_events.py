"""Traced launches are columns, in memory and in a file, and give all that a range for each would."""

import gzip
import json
import pickle
from collections import Counter
from dataclasses import replace

import pandas
import pytest
from support.tools import EXAMPLES, codes, recorded
from support.traces import lengthened

import cuptiprof
from cuptiprof import limits
from cuptiprof.analysis.findings import with_findings
from cuptiprof.events.join import merge
from cuptiprof.report import contents
from cuptiprof.result import Finding
from cuptiprof.result import file as result_file
from cuptiprof.result.events import TracedRanges

PROGRAM = """
data = FAKE.array(1 << 20)
graph = FAKE.graph_of(lambda stream: [data.read(stream, 32 * n, "node") for n in (1, 900)])
for step in range(5):
    push("step")
    data.read(3, 32 << 2 * step, "_Z5scaleIfEvPT_", shape=(1 + step, 2, 1, 64, 1, 1), dynamic_shared_bytes=48 * step)
    push(f"layer {step % 2}"), data.read(4, 3200 * (1 + step), "fill"), pop()
    FAKE.machine.now += 20_000_000 * (step == 3)
    FAKE.launch_graph(graph)
    pop()
data.read(size=64, name="fill")
"""


@pytest.fixture
def traced(fake, measure):
    fake.system = replace(fake.system, other_processes=2)
    return measure(PROGRAM, "--set", "time", "--record-nvtx", metrics=None)


@pytest.fixture
def repeated(fake):
    data, runs = fake.array(1 << 20), iter(range(100))

    def work():
        run = next(runs)
        data.read(name="unsteady", hold_ns=100_000 * run**2)
        data.read(name="steady", size=320)
        return run % 2 and data.read(name="sometimes", size=32)

    return cuptiprof.profile(work, per_kernel=True, set="time", repeat=5)


def as_rank(result, rank, launches):
    longer = lengthened(result, launches)
    origins = tuple(replace(each, process=replace(each.process, rank=rank, pid=rank)) for each in longer.events.origins)
    return replace(longer, ranges=TracedRanges((), replace(longer.events, origins=origins)))


@pytest.fixture(params=["traced", "repeated", "real", "ranks", "ranks with an omission"])
def result(request):
    if request.param in ("traced", "repeated"):
        return request.getfixturevalue(request.param)
    real = recorded("training-trace")
    if request.param == "real":
        return real
    omissions = (Finding("not-measured", "warning", "Some."),) * ("omission" in request.param)
    return replace(merge([as_rank(real, 1, 900), as_rank(real, 0, 500)]), omissions=omissions)


def is_of_gaps(block):
    return getattr(block, "header", [""])[0] == "gap"


def as_ranges(result):
    return replace(result, ranges=tuple(result.ranges))


def test_the_order_of_a_files_keys_does_not_matter(traced):
    """`jq -S` sorts them."""
    assert result_file.loads(json.dumps(json.loads(result_file.dumps(traced)), sort_keys=True)) == traced


def test_a_launch_keeps_its_start_its_stream_and_its_correlation_id(fake, traced):
    rows = pandas.DataFrame(traced.events.activity)
    assert list(rows["start_ns"]) == [each.start for each in fake.launches]
    assert list(rows["duration_ns"]) == [each.duration for each in fake.launches]
    assert list(rows["stream"][:2]) == [3, 4]
    assert list(rows["correlation"].diff()[1:4] > 0) == [True, True, False]  # a graph's kernels share theirs
    first, _, node, _, second = traced.ranges[:5]
    assert (first.evidence["start_ns"], first.evidence["correlation"]) == (rows["start_ns"][0], rows["correlation"][0])
    assert (first.grids[0].facts["stream"], "stream" in node.grids[0].facts) == (3, False)
    assert (second.path, second.occurrence, second.grids[0].kernels) == (
        ("step", "scale<float>"), 1, ("void scale<float>(float*)",),
    )  # fmt: skip
    assert [second.grids[0].facts[key] for key in ("grid", "block", "dynamic_shared_bytes")] == [
        [2, 2, 1],
        [64, 1, 1],
        48,
    ]


def test_ranges_act_as_a_tuple(traced):
    ranges, plain = traced.ranges, tuple(traced.ranges)
    assert (len(ranges), ranges[-1].name, ranges[1:9:3], ranges[3] is ranges[3]) == (21, "fill", plain[1:9:3], True)
    assert (ranges == plain, plain == ranges, ranges != plain[1:], ranges == list(plain)) == (True, True, True, False)
    assert (ranges + plain, plain + ranges, ranges * 2) == (plain * 2,) * 3
    assert (list(reversed(ranges)), ranges.index(plain[4]), plain[7] in ranges) == ([*plain[::-1]], 4, True)
    assert [each.occurrence for each in traced.select("step/layer 0/fill")] == [0, 1, 2]
    assert pickle.loads(pickle.dumps(traced)) == traced
    for index in (21, -22):
        with pytest.raises(IndexError):
            ranges[index]


def test_chosen_ranges_take_the_place_of_the_columns(traced):
    chosen = replace(traced, ranges=traced.ranges[:2])
    assert (chosen.events, len(result_file.loads(result_file.dumps(chosen)).ranges)) == (None, 2)


def test_columns_give_the_reports_that_ranges_would(result):
    plain = as_ranges(result)
    assert (result.by_kernel(), result.by_range()) == (plain.by_kernel(), plain.by_range())
    assert result.findings == plain.findings
    for full in (False, True):  # a trace's gaps are a table that ranges cannot give
        blocks = [contents.describe(each, full=full) for each in (result, plain)]
        assert Counter(repr(each) for each in blocks[0] if not is_of_gaps(each)) == Counter(map(repr, blocks[1]))
    changes = [cuptiprof.compare(each, each, by="kernel").changes for each in (result, plain)]
    assert changes[0] == changes[1] != []


def test_launches_are_numbered_and_have_findings_as_ranges_would(result):
    assert with_findings(merge([as_ranges(result)])).ranges == result.ranges


def test_each_launchs_repeats_are_its_samples(repeated):
    assert [(each.name, len(each.time_ns.samples), codes(each)) for each in repeated] == [
        ("unsteady", 5, {"unstable"}), ("steady", 5, set()), ("sometimes", 3, set()),
    ]  # fmt: skip
    assert [time // 100_000 for time in repeated["unsteady"].time_ns.samples] == [1, 4, 9, 16, 25]


@pytest.mark.parametrize("name", ["r.json", "r.json.gz"])
def test_it_survives_save_and_load(result, tmp_path, name):
    result.save(tmp_path / name)
    again = cuptiprof.load(tmp_path / name)
    assert (again == result, again.events.activity.tolist()) == (True, result.events.activity.tolist())


@pytest.mark.parametrize("options", [[], ["--by", "range"], ["--html", "r.html"]], ids=" ".join)
def test_a_long_trace_is_small_and_is_summed_without_a_range_for_each_launch(cli, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    long = lengthened(recorded("training-trace"), 100_000)  # more than one batch
    long.save("r.json")
    assert (tmp_path / "r.json").stat().st_size < 150 * 100_000
    built, build = [], TracedRanges._build
    monkeypatch.setattr(TracedRanges, "_build", lambda *args: built.append(1) or build(*args))
    assert cli("report", "r.json", *options).code == cli("compare", "r.json", "r.json", "--by", "kernel").code == 0
    assert 0 < len(built) < 1000
    assert (cuptiprof.load("r.json").events.activity == long.events.activity).all()


def test_by_launch_json_has_a_range_for_each(traced, cli):
    columns, listed = (
        json.loads(cli("report", "r.json", "--format", "json", *by).out) for by in ([], ["--by", "launch"])
    )
    assert (columns["ranges"], "events" in listed) == ([], False)
    assert [each["span_ns"]["median"] for each in listed["ranges"]] == columns["events"][0]["activity"]["duration_ns"]


def test_a_trace_merges_with_counted_launches(traced, measure):
    counted = measure("read(1, 'fill')")
    merged = merge([traced, counted])
    assert [each.occurrence for each in merged if each.path == ("fill",)] == [0, 1]
    assert result_file.loads(result_file.dumps(merged)) == merged
    assert {row.name: row.launches for row in merged.by_kernel()} == {"fill": 7, "node": 10, "scale<float>": 5}


def test_a_later_batch_adds_to_the_tables(traced):
    data = json.loads(result_file.dumps(traced))
    [first] = data["events"]
    activity = {name: column[-1:] for name, column in first["activity"].items()}
    activity |= {"kernel": [len(first["kernels"]["symbol"])], "scope": [len(first["scopes"])]}
    kernels = {name: column[-1:] for name, column in first["kernels"].items()} | {"symbol": [len(first["names"])]}
    data["events"].append(
        {"names": ["late"], "kernels": kernels, "scopes": [[len(first["names"])]], "activity": activity}
    )
    assert result_file.loads(json.dumps(data)).ranges[-1].path == ("late", "late")


@pytest.mark.parametrize(
    ("part", "key", "value", "words"),
    [
        ("activity", "kernel", [99] * 21, "events has no kernel 99"),
        ("activity", "duration_ns", [1], "21 values of kernel and 1 of duration_ns"),
        ("activity", "stream", [-1] * 21, "stream in events is out of range"),
        ("activity", "start_ns", [1 << 63] * 21, "start_ns in events is out of range"),
        ("activity", "sample", [1] * 21, "begins with a repeat"),
        ("activity", "scope", ["a"] * 21, "should be a number, not text"),
        ("kernels", "symbol", [-1] * 8, "events has no name -1"),
    ],
)
def test_damaged_columns_are_named(traced, cli, tmp_path, part, key, value, words):
    data = json.loads(result_file.dumps(traced))
    data["events"][0][part][key] = value
    (tmp_path / "bad.json").write_text(json.dumps(data))
    done = cli("report", "bad.json")
    assert (done.code, "bad.json" in done.err, words in " ".join(done.err.split())) == (2, True, True)


def test_counts_by_shape_tell_shared_memory_apart(measure):
    code = "[FAKE.launch(f'k{n}', dynamic_shared_bytes=size) for n, size in enumerate((0, 0, 64, 64))]"
    for chosen in ("time", "dram"):
        result = measure(code, "--set", chosen, "-c", "1", "--count-by", "shape", metrics=None)
        assert [each.name for each in result] == ["k0", "k2"]


def test_launches_outside_the_chosen_ranges_are_skipped_before_a_match_too(measure):
    code = "read(1, 'a'), read(1, 'b'), push('step'), read(1, 'c'), read(1, 'd'), pop()"
    for chosen in ("time", "dram"):
        result = measure(code, "--set", chosen, "--skip-before-match", "3", "--nvtx-include", "step/", metrics=None)
        assert [each.name for each in result] == ["d"]


# Compressed files


def test_a_compressed_file_is_a_whole_result_while_the_program_runs(run, cli):
    done = cli(
        "run", "--set", "dram", "-o", "r.json.gz", "train.py", "import shutil; shutil.copy('r.json.gz', 'left.gz')"
    )
    left, final = (json.load(gzip.open(name)) for name in ("left.gz", "r.json.gz"))  # noqa: SIM115
    assert (done.code, left["complete"], final["complete"], left["ranges"]) == (0, False, True, final["ranges"])
    assert len(left["ranges"]) == 4


def test_a_file_is_unpacked_by_what_it_holds_and_not_by_its_name(tmp_path):
    text = (EXAMPLES / "contend.json").read_bytes()
    (tmp_path / "packed.json").write_bytes(gzip.compress(text))
    (tmp_path / "plain.json.gz").write_bytes(text)
    assert cuptiprof.load(tmp_path / "packed.json") == cuptiprof.load(tmp_path / "plain.json.gz")


@pytest.mark.parametrize("damage", [lambda data: data[:500], lambda data: data[:40] + bytes(40) + data[80:]])
def test_a_damaged_compressed_file_is_named(cli, tmp_path, damage):
    (path := tmp_path / "r.json.gz").write_bytes(damage(gzip.compress((EXAMPLES / "contend.json").read_bytes())))
    done = cli("report", path)
    assert (done.code, "r.json.gz' is cut short or damaged" in " ".join(done.err.split())) == (2, True)


def test_the_limit_on_a_file_holds_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESULT_FILE_BYTES", 10_000)
    (path := tmp_path / "r.json.gz").write_bytes(gzip.compress(b" " * 100_000))
    with pytest.raises(cuptiprof.InputError, match="over the limit"):
        cuptiprof.load(path)


def test_a_compressed_result_is_not_replaced_by_a_page(cli, tmp_path):
    recorded("copy").save(path := tmp_path / "r.json.gz")
    assert cli("report", EXAMPLES / "contend.json", "--html", path).code == 2
    assert cuptiprof.load(path) == recorded("copy")
