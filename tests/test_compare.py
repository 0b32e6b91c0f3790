"""`compare`: verdicts from raw samples, and limits for CI."""

import json
import random
from dataclasses import replace
from functools import partial

import pytest
from support.launches import by_kernel, launch, saved, table_rows
from support.tools import EXAMPLES, recorded

import cuptiprof
from cuptiprof.analysis.comparison import compare, judge
from cuptiprof.result import Samples

BEFORE, AFTER = EXAMPLES / "before.json", EXAMPLES / "after.json"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([100, 100, 100], [100, 100.5, 101], "same"),
        ([100, 101, 99], [110, 111, 109], "higher"),
        ([100, 101, 99], [90, 91, 89], "lower"),
        ([50, 100, 150], [60, 110, 160], "unsure"),
        ([50, 100, 150], [50, 100, 150], "unsure"),
        ([100] * 9 + [900], [110] * 9 + [0], "higher"),
        ([100], [100], "same"),
        ([100], [200], "unsure"),
        ([0, 0, 0], [5, 5, 5], "higher"),
        ([None], [1, 1, 1], "unsure"),
    ],
)
def test_verdicts(old, new, verdict):
    assert judge(Samples(tuple(old)), Samples(tuple(new)))[0] == verdict


@pytest.mark.parametrize(("old_count", "new_count"), [(3, 3), (3, 4), (4, 4), (3, 10), (5, 5), (6, 6)])
@pytest.mark.parametrize("noise", ["gauss", "skewed"])
def test_few_repeats_call_at_most_one_unchanged_value_in_twenty_changed(old_count, new_count, noise):
    generator = random.Random(0)

    def draw(count):
        spread = {"gauss": lambda: generator.gauss(0, 10), "skewed": lambda: generator.expovariate(0.02)}[noise]
        return Samples(tuple(100 + spread() for _ in range(count)))

    assert sum(judge(draw(old_count), draw(new_count))[0] in ("higher", "lower") for _ in range(2000)) <= 100


@pytest.mark.parametrize("new", [(200, 202, 198), (180, 200, 230), (199, 201, 900)])
def test_a_steady_doubling_shows_in_three_repeats(new):
    assert judge(Samples((95, 100, 110)), Samples(new))[0] == "higher"


def test_a_limit_on_time_holds_for_the_kernels_that_the_hosts_gaps_would_hide(fake, cli, tmp_path):
    data = fake.array(1 << 20)

    def step(laps):
        data.read(laps=laps)
        fake.machine.now += 10_000_000
        data.read(laps=laps)

    for name, laps in (("old", 50), ("new", 100)):
        cuptiprof.profile(partial(step, laps), set="dram", repeat=3, name="step").save(tmp_path / name)
    done = cli("compare", tmp_path / "old", tmp_path / "new", "--fail-if", "time>+10%")
    assert (done.code, "step, busy: " in done.out, "step, time: " in done.out) == (1, True, False)
    assert cli("compare", tmp_path / "old", tmp_path / "new", "--fail-if", "span_ns>+10%").code == 0


@pytest.mark.parametrize(
    ("swapped", "words"),
    [(["a=copy", "b=stream"], "workloads differ"), (["b=copy", "a=stream"], "another order")],
)
def test_swapped_workloads_are_pointed_out(fake, swapped, words):
    old, new = (cuptiprof.profile(work, set="dram", each=True) for work in (["a=stream", "b=copy"], swapped))
    assert words in " ".join(cuptiprof.compare(old, new).warnings)


def test_swapped_sides_are_pointed_out(fake):
    old, new = (cuptiprof.contend(*pair, repeat=1) for pair in (("stream", "copy"), ("copy", "stream")))
    assert "victim as stream; enemy as copy against victim as copy" in cuptiprof.compare(old, new).warnings[0]


def test_noise_alone_is_rarely_called_a_change():
    generator = random.Random(0)

    def draw(mean):
        return Samples(tuple(generator.gauss(mean, 5) for _ in range(10)))

    assert sum(judge(draw(100), draw(100))[0] in ("higher", "lower") for _ in range(1000)) < 10
    assert sum(judge(draw(100), draw(120))[0] == "higher" for _ in range(1000)) > 980


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("dram.read_bytes>+5%", 1),
        ("dram.read_bytes > 5 %", 1),
        ("dram.read_bytes>+15%", 0),
        ("dram.read_bytes<-5%", 0),
        ("dram.read_bytes>+9MiB", 1),
        ("dram.read_bytes>+11MiB", 0),
        ("stream:DRAM.*>+5%", 1),
        ("time>+1us", 1),
        ("time>+1ms", 0),
        ("l2.read_hit_pct<-3", 0),
    ],
)
def test_limits(cli, limit, code):
    done = cli("compare", BEFORE, AFTER, "--fail-if", limit)
    assert (done.code, "BROKEN" in done.out) == (code, bool(code))
    assert cli("compare", BEFORE, BEFORE, "--fail-if", limit).code == 0


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("dram.reed_bytes>+5%", "matches no value"),
        ("other:dram.read_bytes>+5%", "matches no value"),
        ("dram.read_bytes", "Write it in quotes"),
        ("dram.read_bytes>5", "a value or a change"),
        ("l2.read_hit_pct>5%", "a value or a change"),
        ("dram.read_bytes>+5us", "is a time"),
        ("l2.read_sectors>+1MiB", "is a size, and l2.read_sectors is not"),
    ],
)
def test_bad_limits(cli, limit, words):
    done = cli("compare", BEFORE, AFTER, "--fail-if", limit)
    assert (done.code, done.out) == (2, "")
    assert words in done.err


def test_json_has_every_change_and_remarks_go_to_stderr(cli):
    done = cli("compare", BEFORE, AFTER, "--format", "json", "--fail-if", "dram.read_bytes>+5%")
    [change] = (each for each in json.loads(done.out)["changes"] if each["breaks_limit"])
    assert (change["metric"], change["verdict"], round(change["change_pct"])) == ("dram.read_bytes", "higher", 10)
    assert "The workloads differ" in done.err


def test_a_rate_moves_by_points_from_its_old_median_to_its_new(cli, tmp_path):
    sides = {"old": [41, 40, 36], "new": [49, 57, 50]}
    paths = [saved(by_kernel([launch("k", 1000, {"x.pct": rates})]), tmp_path, side) for side, rates in sides.items()]
    assert table_rows(cli("compare", *paths).out)["x.pct"] == ["40.0%", "50.0%", "+10.0 points", "higher"]
    change = json.loads(cli("compare", *paths, "--format", "json").out)["changes"][0]
    assert [change[key] for key in ("metric", "old", "new", "change", "change_pct")] == ["x.pct", 40, 50, 10, 25]


def with_settings(result, **settings):
    return replace(result, ranges=tuple(replace(each, settings=replace(each.settings, **settings)) for each in result))


@pytest.mark.parametrize("name", ["restored", "serial", "each", "per_kernel", "nvtx", "after", "enemy_once"])
def test_every_switch_is_compared(name):
    old = cuptiprof.load(BEFORE)
    assert cuptiprof.compare(old, with_settings(old, **{name: True})).warnings == [
        f"The setting {name} differs: off against True."
    ]


def test_compare_takes_results():
    with pytest.raises(cuptiprof.InputError, match=r"'old.json', not a Result.*cuptiprof.load"):
        cuptiprof.compare("old.json", cuptiprof.load(AFTER))


def test_a_contests_ranges_and_grids_are_found_by_name():
    result = recorded("contend-sweep")
    shuffled = [replace(each, grids=each.grids[::-1]) for each in sorted(result, key=lambda each: each.name)]
    tables, _, _ = str(result).partition("note:")
    assert str(replace(result, ranges=tuple(shuffled))).startswith(tables)


def test_other_conditions_are_pointed_out():
    old = cuptiprof.load(BEFORE)
    assert compare(old, old).warnings == []
    new = replace(with_settings(old, cache="warm"), environment={**old.environment, "chip": "GA100"})
    assert compare(old, new).warnings == [
        "The chip differs: GH100 against GA100.",
        "The cache policy differs: cold against warm.",
    ]


def test_ranges_pair_by_key_and_not_by_place():
    old = recorded("sweep")
    found = compare(old, replace(old, ranges=old.ranges[:0:-1]))
    assert {change.difference for change in found.changes} == {0}
    assert (found.only_old, found.only_new) == ([old.ranges[0]], [])


def test_a_contests_victim_is_compared_and_its_enemys_traffic_is_not():
    changes = compare(recorded("contend"), recorded("contend-difference")).changes
    reads = {
        change.grid: change
        for change in changes
        if (change.range.name, change.metric) == ("together", "l2.read_sectors")
    }
    assert (reads["victim"].verdict, reads[None].comparable) == ("same", False)


def scaled(tmp_path, factors, metric="dram.read_bytes"):
    [each] = result = cuptiprof.load(BEFORE)
    samples = tuple(factor and factor * value for factor, value in zip(factors, each[metric].samples, strict=True))
    changed = replace(each, metrics={**each.metrics, metric: replace(each[metric], samples=samples)})
    replace(result, ranges=(changed,)).save(tmp_path / "new.json")
    return tmp_path / "new.json"


@pytest.mark.parametrize(
    ("factors", "limit", "verdict"),
    [
        ([1.008] * 10, "+0.5%", "broken"),
        ([1.008] * 10, "+100KiB", "broken"),
        ([3] * 8 + [1] * 2, "+5%", "broken"),
        ([0.5, 2] * 5, "+5%", "undecided"),
        ([1.008] * 10, "+5%", "held"),
    ],
)
def test_a_limit_is_judged_by_its_own_size(cli, tmp_path, factors, limit, verdict):
    command = ["compare", BEFORE, scaled(tmp_path, factors), "--fail-if", f"dram.read_bytes>{limit}"]
    done = cli(*command, "--format", "json")
    assert (json.loads(done.out)["limits"][0]["verdict"], done.code) == (verdict, verdict == "broken")
    assert cli(*command, "--strict").code == (verdict != "held")


def test_a_partial_or_ambiguous_result_passes_no_limit(cli, tmp_path):
    result = cuptiprof.load(BEFORE)
    for bad, words in (
        (replace(result, complete=False), "partial"),
        (replace(result, ranges=result.ranges * 2), "twice"),
    ):
        bad.save(tmp_path / "new.json")
        done = cli("compare", BEFORE, tmp_path / "new.json", "--fail-if", "time>+5%")
        assert done.code == 2
        assert words in done.err


@pytest.mark.parametrize(("scope", "checked"), [("victim", 4), ("together:victim", 2)])
def test_a_limit_on_a_grid(cli, scope, checked):
    """The victim has a time and a busy time, alone and together."""
    path = EXAMPLES / "contend.json"
    done = cli("compare", path, path, "--fail-if", f"{scope}:time>+5%", "--format", "json")
    assert json.loads(done.out)["limits"][0]["checked"] == checked
