"""`split`, on a model in which a kernel's time goes with its SMs."""

import csv
import io
import json
import re
from dataclasses import replace

import pytest
from support.fake.driver_api import Api
from support.launches import table_rows
from support.tools import MIB

import cuptiprof
from cuptiprof import InputError, Launch, Result, SharingPlan
from cuptiprof.analysis import sharing
from cuptiprof.experiments.split.measure import _Search
from cuptiprof.report.split import set_up
from cuptiprof.result import Samples

WORK = "stream:size=4M,reps=200"


@pytest.fixture
def hogs(fake):
    """On shared SMs, one that starts beside the other takes 2.5 times as long."""
    fake.machine.interference["sm"] = 1.5
    wide = {"laps": 200, "shape": (132, 1, 1, 1024, 1, 1)}
    first, second = fake.array(4 * MIB), fake.array(4 * MIB)
    return Launch(lambda stream: first.read(stream, **wide)), Launch(lambda stream: second.read(stream, **wide))


def chosen(result):
    return next((plan for plan in result.plans if plan.recommended), None)


def test_every_plan_is_timed_and_splits_follow_the_closed_form(fake):
    result = cuptiprof.split(WORK, WORK, repeat=2)
    splits = [plan for plan in result.plans if plan.plan == "split"]
    assert [plan.plan for plan in result.plans[:3]] == ["in-turn", "shared", "priority"]
    assert [(plan.victim_sms, plan.enemy_sms) for plan in splits] == [(sms, 132 - sms) for sms in range(8, 128, 8)]
    for plan in splits:
        closed_form = [132 / plan.victim_sms, 132 / plan.enemy_sms]
        assert [plan.victim_slowdown, plan.enemy_slowdown] == pytest.approx(closed_form, rel=0.02)
    assert result.plans[0].victim_slowdown == pytest.approx(2, rel=0.02)


def test_it_never_touches_the_counters(fake):
    fake.failing["cuptiRangeProfilerEnable"] = fake.failing["cuptiProfilerInitialize"] = 35
    assert chosen(cuptiprof.split(WORK, WORK, repeat=1))
    assert not fake.live


def test_a_limit_gives_the_enemy_all_that_the_victim_can_spare(hogs):
    plan = chosen(cuptiprof.split(*hogs, max_slowdown="1.7x", repeat=2))
    assert (plan.plan, plan.victim_sms, plan.confirmed) == ("split", 80, True)


def test_in_turn_is_said_plainly(hogs):
    result = cuptiprof.split(*hogs, repeat=2)
    assert chosen(result).plan == "in-turn"
    assert "Run them in turn" in str(result)
    assert "To set it up" not in str(result)


def test_a_limit_that_nothing_meets_recommends_nothing(hogs):
    result = cuptiprof.split(*hogs, max_slowdown=1.01, repeat=2)
    assert chosen(result) is None
    assert "No plan keeps the victim within 1.01x" in str(result)
    assert "Give the victim 120 SMs" in str(result)


def test_a_plan_that_won_by_luck_loses_when_it_is_measured_again(hogs, monkeypatch):
    def lucky(self, arrangement, *, closely, honest=_Search._time):
        plan = honest(self, arrangement, closely=closely)
        return replace(plan, victim_slowdown=1.0) if plan.victim_sms == 16 and not closely else plan

    monkeypatch.setattr(_Search, "_time", lucky)
    result = cuptiprof.split(*hogs, max_slowdown=1.7, repeat=2)
    assert chosen(result).victim_sms == 80
    assert [plan.victim_sms for plan in result.plans if plan.confirmed] == [16, 80]


def test_a_starved_side_never_meets_a_limit():
    assert sharing.time_per_call(4, end_ns=1400, others_end_ns=1000, alone_ns=100) is None
    assert sharing.time_per_call(4, end_ns=1200, others_end_ns=1000, alone_ns=100) == 500
    assert not sharing.meets(SharingPlan("shared", 132, 132, None, 1.0, Samples((1,))), 1000)


def test_one_lucky_makespan_does_not_win():
    lucky, steady = (SharingPlan("shared", 132, 132, 2, 2, Samples(ns)) for ns in ((1, 50, 51), (40, 41, 90)))
    assert sharing.best([lucky, steady], None) is steady


def test_the_table_and_the_page_give_each_side_its_own_slowdown(cli, tmp_path):
    result = Result("split", (), plans=(SharingPlan("split", 96, 36, 1.25, 4, Samples((9000, 2000, 3000))),))
    assert table_rows(str(result))["split"] == ["96", "36", "1.25x", "4.00x", "3 us"]
    result.save(tmp_path / "r.json")
    cli("report", tmp_path / "r.json", "--html", tmp_path / "r.html")
    assert re.findall(r'class="dot [^>]* title="(.*?)"', (tmp_path / "r.html").read_text()) == ["25.0%"]


@pytest.mark.parametrize("kind", ["shared", "priority", "split"])
def test_the_lines_that_set_a_plan_up_make_its_streams(fake, monkeypatch, kind):
    result = cuptiprof.split(WORK, WORK, repeat=1)
    plan = [each for each in result.plans if each.plan == kind][-1]
    monkeypatch.setattr("cuda.bindings.driver", Api(fake))
    exec(set_up(result, plan), made := {})
    launches = [fake.launch("k", made[f"{side}_stream"]) for side in ("victim", "enemy")]
    assert [launch.sms for launch in launches] == [plan.victim_sms, plan.enemy_sms]
    assert [launch.urgent for launch in launches] == [kind == "priority", False]


def test_restore_leaves_the_programs_memory_as_it_was(fake):
    data = fake.array(MIB)
    cuptiprof.split(Launch(data.update), WORK, repeat=1, restore=True)
    assert data.allocation.version == 0


def test_every_output(fake, cli, tmp_path):
    saved = tmp_path / "r.json"
    shown = cli("split", "--victim", WORK, "--enemy", WORK, "--max-slowdown", "2x", "--repeat", 1, "-o", saved)
    assert (shown.code, cli("report", saved).out) == (0, shown.out)
    assert max(map(len, shown.out.splitlines())) <= 80
    keys = {"plan", "victim_sms", "enemy_sms", "victim_slowdown", "enemy_slowdown", "makespan_ns", "recommended"}
    plans = json.loads(saved.read_text())["plans"]
    assert keys <= set(plans[0])
    rows = list(csv.DictReader(io.StringIO(cli("report", saved, "--format", "csv").out)))
    assert [row["range"] for row in rows if row["metric"] == "makespan_ns"] == [plan["plan"] for plan in plans]
    for option, name, mark in (("--html", "r.html", "<svg"), ("--plot", "r.svg", "in-turn")):
        assert cli("report", saved, option, tmp_path / name).code == 0
        assert mark in (tmp_path / name).read_text()


def test_an_interrupt_keeps_the_plans_that_were_timed(fake):
    def progress(done, _):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        cuptiprof.split(WORK, WORK, repeat=1, progress=progress)
    kept = raised.value.partial_result
    assert (len(kept.plans), chosen(kept)) == (4, None)
    assert "in-turn" in str(kept)
    assert not fake.live


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_slowdown": "20%"}, "1.2x allows 20%"),
        ({"max_slowdown": 0.5}, "at least 1"),
        ({"max_slowdown": "nan"}, "at least 1"),
        ({"victim": "stream:sms=8"}, "Leave sms out"),
        ({"enemy": lambda: None}, "enemy launched nothing"),
    ],
)
def test_bad_input(fake, options, words):
    with pytest.raises(InputError, match=words):
        cuptiprof.split(**options)
