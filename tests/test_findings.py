"""Findings, the memory report and `verify`, on results recorded on a real GPU."""

import json
from dataclasses import replace

import pytest
from support.tools import codes, recorded
from support.tuning import FAULTS, kernel

from cuptiprof import formulas
from cuptiprof.analysis.findings import RULES, with_findings
from cuptiprof.analysis.memory import level_traffic, pulls
from cuptiprof.analysis.range_view import RangeView
from cuptiprof.checks import verify
from cuptiprof.cupti.host import chip_names, find_chip
from cuptiprof.export.rows import to_csv
from cuptiprof.hierarchy import L1, L2
from cuptiprof.metrics.plan import Selection, make_plan
from cuptiprof.metrics.sets import SETS
from cuptiprof.result import Finding, Samples, Value
from cuptiprof.result import file as result_file


def changed(name, *, environment=(), settings=(), last=None):
    """A recorded result in other circumstances. `last` alters its last range."""
    result = recorded(name)
    ranges = (*result.ranges[:-1], last(result.ranges[-1]) if last else result.ranges[-1])
    ranges = tuple(replace(each, settings=replace(each.settings, **dict(settings))) for each in ranges)
    return replace(result, ranges=ranges, environment={**result.environment, **dict(environment)})


def with_evidence(**evidence):
    return lambda each: replace(each, evidence=evidence)


def scaled(result, counter, factor):
    def scale(values):
        return {
            name: replace(value, samples=tuple(each * factor for each in value.samples)) if name == counter else value
            for name, value in values.items()
        }

    ranges = (replace(each, metrics=scale(each.metrics), counts=scale(each.counts)) for each in result.ranges)
    return replace(result, ranges=tuple(ranges))


LACKING = {"l2.far_hit_sectors": Value((), "sector", "derived", "this chip's L2 is in one piece")}
SASS = {"sm__sass_inst_executed.sum": Value((1,), "instruction")}
CASES = {
    "unavailable": (lambda: changed("stream", last=lambda each: replace(each, metrics=LACKING)), "one piece"),
    "rate-out-of-range": (lambda: recorded("tiny"), "hits/(hits+misses), which cannot pass 100%, is"),
    "too-small": (lambda: recorded("tiny"), "x this work"),
    "passes-disagree": (lambda: recorded("shifting"), "in pass 2"),
    "unstable": (lambda: recorded("alternating"), "2,097,152 to 8,388,608"),
    "gpu-shared": (
        lambda: changed("stream", environment={"other_processes": 2}),
        "2 other processes were on this GPU. Processes take turns",
    ),
    "no-overlap": (lambda: recorded("contend-short"), "of the victim's time"),
    "shared-sms": (lambda: changed("contend", settings={"placement": "unplaced"}), "reserve_sms"),
    "not-attributable": (lambda: recorded("contend-refused"), "--after"),
    "partly-tagged": (
        lambda: changed("stream", settings={"victim": "k"}, last=with_evidence(attribution="x", coverage_pct=60)),
        "60% of the victim's reads",
    ),
    "lines-incomplete": (lambda: changed("stream", last=with_evidence(source={"overflowed": True})), "buffer was full"),
    "uncoalesced": (lambda: kernel(**FAULTS["uncoalesced"]), "32 sectors a request"),
    "bank-conflicts": (lambda: kernel(**FAULTS["bank-conflicts"]), "32-way"),
    "divergence": (lambda: kernel(**FAULTS["divergence"]), "8 of a warp's 32 threads"),
    "migration": (lambda: kernel(**FAULTS["migration"]), "brought 1 MiB of managed memory"),
    "spills": (lambda: kernel(**FAULTS["spills"]), "each has 256 B"),
    "few-blocks": (lambda: kernel(**FAULTS["few-blocks"]), "124 stay idle"),
    "low-occupancy": (lambda: kernel(**FAULTS["low-occupancy"]), "4 of its 64 warps"),
    "shared-buffer": (lambda: changed("stream", last=with_evidence(shared_writes=["y"])), "may write y"),
    "restore-fills-cache": (lambda: changed("stream", settings={"cache": "keep", "restored": True}), "--no-restore"),
    "restore-incomplete": (lambda: changed("stream", last=with_evidence(allocated_bytes=2 << 20)), "2 MiB"),
    "replays-differ": (lambda: changed("stream", last=with_evidence(differing_arrays=2)), "2 arrays"),
    "fetch-granularity": (lambda: recorded("stride"), "a factor of 2."),
    "write-hits": (lambda: recorded("copy"), "Reads alone hit 0.0%"),
    "far-partition": (lambda: recorded("far"), "other half"),
    "other-clients": (lambda: recorded("upload"), "copies"),
    "host-time": (lambda: changed("per-second", last=with_evidence(over_ns=1000)), "Kernels ran for 1 us of"),
    "slowed-by-metric": (lambda: changed("stream", last=lambda each: replace(each, metrics=SASS)), "slowed kernels"),
    "overlapping-ranges": (lambda: changed("stream", last=with_evidence(overlapping=["load"])), "had load open"),
    "cache-lost": (lambda: changed("stream", last=with_evidence(cache_lost=True)), "empties L2"),
    "whole-graph": (lambda: changed("stream", last=with_evidence(whole_graph="has loops")), "it has loops"),
    "left-partition": (lambda: changed("contend", last=with_evidence(escaped=["victim"])), "graph=True"),
    "other-context": (lambda: changed("stream", last=with_evidence(elsewhere=["scale"])), "scale ran in another"),
}


@pytest.mark.parametrize("code", RULES)
def test_each_finding_fires_and_appears_in_every_output(code):
    build, words = CASES[code]
    result = with_findings(build())
    assert any(finding.code == code and words in finding.message for finding in result.findings)
    assert all(finding.data for finding in result.findings)
    assert [each.data for each in result_file.loads(result_file.dumps(result)).findings] == [
        each.data for each in result.findings
    ]
    for output in (str(result), to_csv(result.rows()), result_file.dumps(result)):
        assert code in output


def test_a_finding_has_its_numbers_and_is_still_hashable():
    [finding] = with_findings(recorded("stride")).findings
    assert finding.data == {"wanted_sectors": 1 << 20, "fetched_sectors": 2 << 20, "fetch_bytes": 64}
    assert {finding} == {Finding(finding.code, finding.level, finding.message)}


def test_partitions_that_overlap_name_the_known_cause():
    def overlapping(together):
        victim, enemy = together.grid("victim"), together.grid("enemy")
        return replace(together, grids=(replace(victim, sm_ids=(0, 1, 130, 131)), replace(enemy, sm_ids=(2, 130, 131))))

    result = with_findings(changed("contend", last=overlapping))
    [finding] = [each for each in result["together"].findings if each.code == "shared-sms"]
    assert finding.data["common_sms"] == 2
    assert "dynamic parallelism" in finding.message


def test_findings_go_by_codes_and_not_by_words():
    def reworded(each):
        return replace(
            each, metrics={name: replace(value, reason="other words") for name, value in each.metrics.items()}
        )

    assert "unavailable" not in codes(with_findings(changed("upload", last=reworded)))
    worded_like_one = {"l2.read_hit_pct": Value((), "percent", "derived", "undefined on this chip")}
    assert "unavailable" in codes(
        with_findings(changed("stream", last=lambda each: replace(each, metrics=worded_like_one)))
    )


def test_clean_results_are_quiet():
    assert codes(with_findings(recorded("stream"))) == set()
    for name in ("copy", "stride", "sweep", "contend", "contend-difference", "contend-after"):
        assert codes(with_findings(recorded(name)), "warning") == set(), name


def test_different_kernels_between_passes():
    def other_kernels(each):
        return replace(each, grids=(replace(each.grids[0], fingerprints=("10:aa", "20:bb")),))

    [finding] = with_findings(changed("stream", last=other_kernels)).findings
    assert (finding.code, "10, 20" in finding.message) == ("passes-disagree", True)


def test_rates_are_never_clamped_and_need_requests():
    assert recorded("tiny").ranges[0]["lts__t_sector_hit_rate.pct"].max > 100
    undefined = recorded("upload").ranges[0]["l2.read_hit_pct"]
    assert undefined.median is None
    assert undefined.reason.startswith("undefined")


@pytest.mark.parametrize("name", ["stream", "copy", "stride"])
@pytest.mark.parametrize("level", [L1, L2], ids=["L1", "L2"])
def test_rows_add_up_to_the_hardwares_total(name, level):
    result = recorded(name)
    [each] = result.ranges
    found = level_traffic(RangeView(result, each), level)
    assert sum(row.sectors for row in found.rows) == each[level.counter("sectors")].median
    assert sum(row.hits for row in found.rows) == each[level.counter("hits")].median
    assert abs(found.row("other").sectors) < 0.02 * found.total.sectors
    assert found.rows[0].hit_pct + sum(points for _, points in pulls(found)) == pytest.approx(found.total.hit_pct)


@pytest.mark.parametrize("name", ["stream", "copy", "tiny", "upload", "sweep", "contend", "contend-sweep"])
def test_reports_fit_80_columns(name):
    assert max(map(len, str(recorded(name)).splitlines())) <= 80


def test_memory_report_explains_the_headline():
    text = " ".join(str(recorded("copy")).split())
    assert text.index("global loads") < text.index("SM reads") < text.index("over kernel time")
    assert "SM writes +33." in text


@pytest.mark.parametrize("chip", chip_names())
def test_sets_resolve_on_every_chip(chip):
    found = find_chip(chip)
    most_passes = {"dram": 1, "one-pass": 1, "time": 0, "roofline": 11 if chip.startswith("GB") else 6}
    for name in SETS:
        plan = make_plan(found, Selection(sets=(name,)))
        assert not any(metric.unavailable for metric in plan.metrics)
        assert plan.passes <= most_passes.get(name, 10 if name == "memory" else 9)
    collected = set(make_plan(found, Selection()).config.metrics)
    assert {each for level in (L1, L2) for each in level.counters() if "ltcfabric" not in each} <= collected


def verdicts(name, result):
    return {outcome.verdict for outcome in verify.EXPERIMENTS[name].judge(result)}


@pytest.mark.parametrize("name", verify.EXPERIMENTS)
def test_verify_passes_on_recorded_counts(name):
    assert verdicts(name, recorded(f"verify-{name}")) <= {"pass", "info"}


@pytest.mark.parametrize(
    ("name", "counter", "factor", "verdict"),
    [
        ("cold", formulas.SM_READS, 1.01, "FAIL"),
        ("cold", "dram__bytes_read.sum", 1.05, "FAIL"),
        ("warm", formulas.SM_READ_HITS, 0.5, "FAIL"),
        ("kept", formulas.SM_READ_HITS, 0.5, "FAIL"),
        ("fetch-64", "dram__bytes_read.sum", 0.25, "FAIL"),
        ("fetch-128", "dram__bytes_read.sum", 0.5, "differs"),
        ("bypass", formulas.SM_READS, 2, "FAIL"),
        ("capacity", formulas.SM_READ_HITS, 0, "FAIL"),
        ("attribution", "dram.read_bytes", 1.2, "FAIL"),
        ("victim-tag", formulas.SM_READ_HITS, 1.2, "FAIL"),
    ],
)
def test_verify_fails_on_wrong_counts(name, counter, factor, verdict):
    assert verdicts(name, scaled(recorded(f"verify-{name}"), counter, factor)) - {"pass", "info"} == {verdict}


@pytest.mark.parametrize("cause", ["dram-bandwidth", "unexplained"])
def test_verify_fails_on_a_wrong_cause(cause):
    def swollen(each):
        causes = (replace(one, ns=Samples((1e9,))) if one.cause == cause else one for one in each.causes)
        return replace(each, causes=tuple(causes))

    assert "FAIL" in verdicts("why", changed("verify-why", last=swollen))


def test_verify_exits_1_on_wrong_counts(fake, cli):
    done = cli("verify", "--format", "json")
    assert done.code == 1
    assert "FAIL" in {outcome["verdict"] for outcome in json.loads(done.out)}


def test_a_victim_that_its_enemy_keeps_out_is_not_called_alone():
    short = recorded("contend-short")
    victim, enemy = short["together"].grids
    waited = replace(victim, latency_ns=Samples(tuple(3 * ns for ns in victim.duration_ns.samples)))
    kept_out = replace(short, ranges=(*short.ranges[:2], replace(short["together"], grids=(waited, enemy))))
    assert ["no-overlap" in codes(with_findings(each)) for each in (short, kept_out)] == [True, False]
