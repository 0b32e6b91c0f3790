"""`compare` of sampled results by step, and of any two by op, module and line."""

import csv
import io
import json
from dataclasses import replace

import numpy
import pytest
from pytest import approx
from support.launches import H200, by_kernel, dram, launch, saved, table_rows

import cuptiprof
from cuptiprof.analysis.comparison import judge
from cuptiprof.analysis.means import Mean
from cuptiprof.result import Process, RangeSettings, Result
from cuptiprof.result.events import Events, Kernel, Origin, TracedRanges
from cuptiprof.result.owners import Owner, Place, checksum_of
from cuptiprof.result.tables import ACTIVITY, COUNTS

SETTINGS = {"per_kernel": True, "sets": ["sampled"], "all_launches": True}
US = 1000


def owned(op, module=None, place=None):
    path = module and f"Net.{module}"
    return Owner(op, path, path, place=place)


def sampled(step, steps=42, *, gap_ns=US, scale=lambda number: 1, ranks=1, error=0):
    """`step` has a (kernel, time, owner) for each launch, which reads a byte in each nanosecond.

    `scale` stretches the step of that number. The first and the last step are not steady.
    """
    names, owners = (list(dict.fromkeys(filter(None, column))) for column in list(zip(*step, strict=True))[::2])
    rows = numpy.zeros(steps * len(step), ACTIVITY)
    rows["kernel"] = [names.index(name) for name, _, _ in step] * steps
    rows["owner"] = [owners.index(owner) + 1 if owner else 0 for _, _, owner in step] * steps
    times = numpy.outer([scale(number) for number in range(steps)], [ns for _, ns, _ in step]).round().ravel()
    rows["duration_ns"] = rows["busy_ns"] = times
    rows["idle_ns"], rows["start_ns"] = gap_ns, numpy.cumsum(times + gap_ns) - times
    rows["correlation"] = rows["counts"] = 1 + numpy.arange(len(rows))
    counts = numpy.zeros(len(rows), COUNTS)
    counts["sampled_ns"] = counts["cycles"] = counts["dram_read_bytes"] = times
    counts["dram_read_bytes_error"] = error * times
    kernels = tuple(Kernel(name, (1, 1, 1), (32, 1, 1), 0, 0, 0) for name in names)
    origins = [Origin(Process(1 + rank, rank, 0), settings=RangeSettings.of(SETTINGS)) for rank in range(ranks)]
    parts = [Events(rows, kernels, ((),), (each,), counts=counts, owners=tuple(owners)) for each in origins]
    return Result("run", TracedRanges((), Events.concatenate(parts)), H200, SETTINGS)


GEMM = ("gemm", 100 * US, owned("mm", "proj"))
EAGER = [GEMM, *[("times", 2 * US, owned("mul", "norm")), ("cast", 4 * US, owned("copy_", "norm"))] * 15]
COMPILED = [GEMM, ("triton_0", 10 * US, owned("fused _to_copy, mul", "block"))]
SLOWER = [("gemm", 120 * US, GEMM[2]), *EAGER[1:]]


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return lambda old, new, *options: cli("compare", saved(old, tmp_path, "old"), saved(new, tmp_path, "new"), *options)


def figures(old, new, by, metric="span_ns"):
    changes = (each for each in cuptiprof.compare(old, new, by=by).changes if (each.by, each.metric) == (by, metric))
    return {each.range.name: (each.old.median, each.new.median, each.verdict) for each in changes}


def test_eager_against_compiled_leads_with_the_step_and_goes_on_by_op(compare):
    done = compare(sampled(EAGER), sampled(COMPILED, 62))
    rows, lines = table_rows(done.out.replace("\n  ", "\n")), done.out.splitlines()
    assert list(rows)[:2] == ["a step", "time"] and len(lines) <= 30 and max(map(len, lines)) <= 80
    assert rows["time"] == ["221 us", "112 us", "-109 us", "-49.3%", "lower"]
    assert rows["kernels"] == ["190 us", "110 us", "-80 us", "-42.1%", "lower"]
    assert rows["gaps"] == ["31 us", "2 us", "-29 us", "-93.5%", "lower"]
    assert rows["launches"] == ["31", "2", "-29", "-93.5%", "lower"]
    assert rows["dram.read_bytes"] == ["185.5 KiB", "107.4 KiB", "-78.12 KiB", "-42.1%", "lower"]
    assert list(rows)[-3:] == ["op", "fused copy_, mul", "mm"]
    assert rows["fused copy_, mul"] == ["30 -> 1", "90 us", "10 us", "-80 us", "-88.9%", "lower"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_step_is_the_mean_that_the_result_gives(ranks):
    result = sampled(EAGER, scale=lambda number: 3 if number % 10 == 5 else 1, ranks=ranks)
    step = {metric: each.new.median for metric, each in cuptiprof.compare(result, result).step.items()}
    assert step["span_ns"] == result.step.time_ns == 1.2 * 190 * US + 31 * US
    assert (step["kernels"], step["gaps"], step["launches"]) == (result.step.kernel_ns, result.step.gap_ns, 31)
    assert figures(result, result, "op")["mm"][0] == 120 * US
    changes = {(each.range.name, each.metric): each for each in cuptiprof.compare(result, result).changes}
    assert changes["mm", "span_ns"].new.usual == (100 * US,) * 10


@pytest.mark.parametrize(
    ("new", "by"),
    [(SLOWER, "module"), (COMPILED, "op"), ([(name, ns, None) for name, ns, _ in EAGER], "kernel")],
)
def test_the_view_is_the_one_that_pairs_up_best(new, by):
    assert cuptiprof.compare(sampled(EAGER), sampled(new)).by == by


def test_kernels_that_no_op_launched_go_by_kernel():
    result = sampled([(name, ns, owned(None)) for name, ns, _ in EAGER])
    assert cuptiprof.compare(result, result).by == "kernel"


def test_an_owner_on_one_side_counts_as_nothing_on_the_other():
    pair = sampled(EAGER), sampled(COMPILED)
    assert figures(*pair, "module") == {
        "Net.proj": (100 * US, 100 * US, "same"),
        "Net.norm": (90 * US, 0, "lower"),
        "Net.block": (0, 10 * US, "higher"),
    }
    assert figures(*pair, "module", "dram.read_bytes")["Net.norm"] == (approx(90_000), 0, "lower")


def test_the_rest_has_one_line_unless_all_are_asked_for(compare):
    old, new = (sampled([(f"k{n}", (n + 1) * ns, owned("mm", f"m{n}")) for n in range(13)]) for ns in (US, 2 * US))
    assert "and 3 more modules, +6 us together" in compare(old, new).out
    assert table_rows(compare(old, new, "--full").out)["m0"][1:4] == ["1 us", "2 us", "+1 us"]


def wandering(number):
    return 1 + 0.1 * numpy.sin(number / 400)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "code"),
    [
        (lambda n: 1, lambda n: 1.003, "same", 0),
        (lambda n: 1, lambda n: 1.008, "same", 0),  # which is over the noise floor
        (lambda n: 1, lambda n: 1.02, "higher", 1),
        (lambda n: 1 + n % 2 / 5, lambda n: 1.03 + n % 2 / 5, "higher", 1),
        (wandering, lambda n: 0.02 + wandering(n), "unsure", 0),
        (lambda n: 1, lambda n: 100 if 900 < n < 904 else 1, "unsure", 0),  # a stall is no regression
        (lambda n: 100 if 900 < n < 904 else 1, lambda n: 1.5, "higher", 1),  # and hides none
        (lambda n: 1.05, lambda n: 100 if 900 < n < 904 else 1, "unsure", 0),  # the mean and the usual step disagree
    ],
)
def test_steps_are_samples_but_thousands_make_no_drift_sure(old, new, verdict, code):
    pair = [sampled(COMPILED, 2500, scale=each) for each in (old, new)]
    assert cuptiprof.compare(*pair).step["span_ns"].verdict == figures(*pair, "op")["mm"][2] == verdict
    assert (cuptiprof.Limit("time>+0.1%").check(*pair[::-1]).verdict == "broken") == code


def test_the_margin_is_that_of_ten_batches():
    result = sampled([GEMM], 42, scale=lambda number: 1.1 if number > 20 else 1)
    assert cuptiprof.compare(result, result).step["kernels"].new.margin == approx(2.262 * 5000 / 3)
    assert [judge(Mean((100,), margin=3), Mean((new,), margin=4))[0] for new in (104.9, 105.1)] == ["unsure", "higher"]


@pytest.mark.parametrize(("error", "verdict", "code"), [(0, "higher", 1), (3, "unsure", 0)])
def test_bytes_are_judged_with_their_uncertainty(compare, error, verdict, code):
    pair = sampled(EAGER, error=error), sampled(SLOWER, error=error)
    assert cuptiprof.compare(*pair).step["dram.read_bytes"].verdict == verdict
    done = compare(*pair, "--fail-if", "dram.read_bytes>+5%")
    assert (done.code, "too uncertain" in done.out) == (code, not code)


def test_without_a_loop_totals_are_compared_and_counts_are_still_sure(compare):
    pair = sampled(EAGER, 1), sampled(COMPILED, 1)
    assert figures(*pair, "op")["fused copy_, mul"] == (90 * US, 10 * US, "unsure")
    assert figures(*pair, "op", "launches")["fused copy_, mul"] == (30, 1, "lower")
    assert "totals over whole runs" in compare(*pair).out
    assert "both have a loop" in compare(*pair, "--fail-if", "step:time>+5%").err


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("step:time>+8%", 1),
        ("step:time>+10%", 0),
        ("time>+10%", 0),  # the step alone
        ("time>+10% --by op", 1),  # and here each op too
        ("*:time>+10%", 1),
        ("step:kernels>+19us", 1),
        ("gaps>+1%", 0),
        ("launches>+0", 0),
        ("gem*:time>+19%", 1),
        ("mm:time>+19%", 1),
        ("mm:time>+21%", 0),
        ("proj:time>+19%", 1),
        ("Net.proj:dram.read_bytes>+19KiB", 1),
        ("norm:time>+1%", 0),
        ("s*:time>+1%", 2),  # no glob means the step
        ("mm:time>+1% --by module", 2),
    ],
)
def test_limits(compare, options, code):
    assert compare(sampled(EAGER), sampled(SLOWER), "--fail-if", *options.split()).code == code


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ("launches>+0", "held"),
        ("mul:launches<-20", "broken"),
        ("block:time>+5us", "broken"),
        ("*i*:launches>+5", "undecided"),
    ],
)
def test_limits_where_kernels_have_other_names(limit, verdict):
    old = sampled([*EAGER, ("fill", US, owned("fill_"))])
    new = sampled([*COMPILED, ("fill", US, owned("fill_"))])
    assert cuptiprof.Limit(limit).check(new, old).verdict == verdict


def test_a_limit_that_matches_nothing_says_what_there_is(compare):
    pair = sampled(EAGER), sampled(SLOWER)
    error = compare(*pair, "--by", "module", "--fail-if", "Net.nrom:time>+5%").err
    assert "No module in both is called 'Net.nrom'. They have: Net.norm," in error
    assert "They have: gaps," in compare(*pair, "--fail-if", "step:gap>+5%").err


def test_json_csv_and_the_page_have_the_view(compare, tmp_path):
    pair, options = (sampled(EAGER), sampled(SLOWER)), ("--by", "op", "--fail-if", "mm:time>+5%")
    data = json.loads(compare(*pair, *options, "--format", "json").out)
    assert (data["by"], data["per_step"], {each["by"] for each in data["changes"]}) == ("op", True, {"step", "op"})
    rows = csv.DictReader(io.StringIO(compare(*pair, *options, "--csv").out))
    [row] = (each for each in rows if each["breaks_limit"] == "True")
    assert (row["by"], row["range"], float(row["change"]), float(row["new_margin"])) == ("op", "mm", 20 * US, 0)
    marked = sampled([("gemm", US, owned("<script>", "proj")), *EAGER[1:]])
    assert compare(pair[0], marked, "--html", tmp_path / "c.html").code == 0
    page = (tmp_path / "c.html").read_text()
    assert page.index("221 us") < page.index("Every op") and "&lt;script&gt;" in page and "<script>" not in page
    assert "would overwrite" in compare(*pair, "--html", tmp_path / "old.json").err


def exact(*launches):
    return by_kernel([launch("k", [ns] * 3, dram([ns] * 3), owner=owner) for owner, ns in launches])


def ops(**times):
    return exact(
        *((owned(name.replace("__", ", ").replace("fused_", "fused ")), ns * US) for name, ns in times.items())
    )


def test_fusions_with_an_op_in_common_are_one_row_and_others_stay_apart():
    old = ops(add=1, mul=2, cos=4, silu=8, addmm=16, fused_exp__mul=32)
    new = ops(fused_add__mul=1, fused_cos__mul=2, add=1, fused_addmm__silu=4, addmm=16, fused_exp__mul=32)
    assert {name: each[:2] for name, each in figures(old, new, "op").items()} == {
        "fused cos, add, mul": (7 * US, 4 * US),
        "fused silu": (8 * US, 4 * US),
        "addmm": (16 * US, 16 * US),
        "fused exp, mul": (32 * US, 32 * US),
    }


def test_exact_results_keep_their_repeats_and_metrics(compare):
    pair = exact((owned("mm", "a"), 9000), (owned("mm", "b"), 2000)), exact((owned("mm", "a"), 9000))
    assert figures(*pair, "op", "dram.read_bytes") == {"mm": (11_000, 9000, "lower")}
    assert figures(*pair, "module", "dram.read_bytes")["Net.b"] == (2000, 0, "lower")
    assert compare(*pair, "--by", "module", "--strict").code == 0
    unowned = replace(pair[1], ranges=(launch("k", 1),))
    assert "The new result has no call stacks" in compare(pair[0], unowned, "--by", "line").err


def lines(file, first, *texts):
    """Each line takes a microsecond for each of its characters."""
    places = [(Place(file, first + at, "f", checksum_of(text)), text) for at, text in enumerate(texts)]
    return exact(*((owned("mm", place=place), len(text) * US) for place, text in places))


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lines("/b/a.py", 11, "x", "yy", "x", "zzz"), {11: (1, 1), 12: (2, 2), 13: (1, 1), 14: (3, 3)}),
        (lines("/b/a.py", 10, "zzz", "x", "yy", "x"), {10: (3, 3), 11: (1, 1), 12: (2, 2), 13: (1, 1)}),
        (lines("/b/a.py", 20, "x", "edited", "x", "zzz"), {20: (1, 1), 21: (2, 6), 22: (1, 1), 23: (3, 3)}),
        (lines("/b/a.py", 10, "x", "x", "zzz"), {10: (1, 1), 11: (1, 1), 12: (3, 3), "11 (old)": (2, 0)}),
        (lines("/b/renamed.py", 1, "x", "yy", "x", "zzz"), {1: (1, 1), 2: (2, 2), 3: (1, 1), 4: (3, 3)}),
    ],
)
def test_lines_are_paired_by_their_text_under_their_new_numbers(new, expected):
    found = figures(lines("/a/a.py", 10, "x", "yy", "x", "zzz"), new, "line")
    times = {name.partition(":")[2]: (old / US, new / US) for name, (old, new, _) in found.items()}
    assert times == {str(line): each for line, each in expected.items()}


def test_a_limit_names_a_line_by_its_new_number(compare):
    pair = lines("a.py", 10, "x", "yy"), lines("a.py", 20, "x", "edited")
    assert [compare(*pair, "--by", "line", "--fail-if", f"a.py:{n}:time>+5%").code for n in (20, 21, 11)] == [0, 1, 2]
