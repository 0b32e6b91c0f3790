"""`--why` on a pair built for each cause, and the stand-ins that it rests on."""

import pytest
from pytest import approx
from support.tools import TESTS

import cuptiprof
from cuptiprof.experiments.contention import holding, runner
from cuptiprof.formulas import SM_READ_REQUESTS

CHASE = "chase:size=0.125L2,blocks=8,threads=32,reps=4"
BLOCKS = TESTS / "kernels/sums.cu"
SHARED = {"share_sms": True}
PAIRS = {
    "sm-sharing": ("spin:blocks=132,threads=256,reps=4", f"{BLOCKS}:sums<<<1056,256>>>(f32[1], 4000)", SHARED),
    "waiting": ("stream:size=4M,blocks=4096", f"{BLOCKS}:sums<<<262144,128>>>(f32[1], 0)", {}),
    "clock": ("spin:blocks=32,reps=4", "paced:tensor=on", {}),
    "l2-bandwidth": ("stream:size=4M,reps=64", "stream:size=8M", {}),
    "dram-bandwidth": ("stream:size=256M", "stream:size=1G", {}),
    "l2-capacity": (CHASE, "stream:size=8L2,blocks=24", {}),
    "queues": ("chase:size=4M,blocks=8,threads=4", "chase:size=8L2,blocks=200,threads=1024", {"cache": "cold"}),
}


def causes(result):
    print(result)
    return {each.cause: each.ns.median for each in result["together"].causes}


def first_of_the_enemys(result):
    added = {cause: time for cause, time in causes(result).items() if cause != "fewer-sms"}
    return max(added, key=added.get)


@pytest.mark.parametrize("cause", PAIRS)
def test_the_cause_that_a_pair_was_built_for_comes_first(cause):
    victim, enemy, options = PAIRS[cause]
    result = cuptiprof.contend(victim, enemy, why=True, repeat=4, **options)
    assert first_of_the_enemys(result) == cause
    assert "obstacle" not in result["together"].causes[-1].evidence


@pytest.mark.parametrize("options", [{"why": True}, {"gap": "100us"}], ids=str)
@pytest.mark.parametrize("victim", ["stream:size=8M,blocks=132,reps=16", "chase:size=1M,blocks=8,threads=32"])
def test_our_own_kernels_join_a_built_in_enemy_on_shared_sms(victim, options):
    together = cuptiprof.contend(victim, "stream:size=8M,blocks=132", share_sms=True, repeat=2, **options)["together"]
    assert together.grid("victim").overlap > 0.95
    assert [each.evidence for each in together.causes if "obstacle" in each.evidence] == []


def test_an_enemy_without_shared_memory_lets_in_a_victim_that_would_like_more_of_it(monkeypatch):
    """This victim is given 64 KiB of an idle SM."""

    def seen_with_less(*arguments, **options):
        return holding.run_solo(*arguments, **options)._replace(shared_bytes=32 << 10)

    monkeypatch.setattr(runner, "run_solo", seen_with_less)
    result = cuptiprof.contend("chase:size=1M,blocks=8,threads=32", "copy:size=8M,blocks=132", share_sms=True, repeat=2)
    assert result["together"].grid("victim").overlap > 0.95


def test_a_victim_behind_a_flood_of_blocks_waits_and_priority_helps(compiled):
    flood = f"{compiled('ptx')}:saxpy<<<262144,1024>>>(f32[256M], f32[256M], 1, 256M)"
    result = cuptiprof.contend("spin:blocks=32,ops=4k", flood, share_sms=True, why=True, repeat=4)
    assert first_of_the_enemys(result) == "waiting"
    remedy = result["together"].evidence["remedy"]
    assert remedy["action"] == "priority"
    assert remedy["latency_ns"]["median"] < result["together"].grid("victim").time_ns.median / 2


def test_arithmetic_slows_in_proportion_to_its_sms(device):
    """The same number of blocks goes to each SM, on 32 and on all."""
    victim = f"spin:blocks={8 * device.sm_count},threads=1024,ops=4k"
    result = cuptiprof.contend(victim, "paced", why=True, repeat=4)
    found, whole = causes(result), result["victim"].evidence["whole_gpu"]["latency_ns"]["median"]
    assert (whole + found["fewer-sms"]) / whole == approx(device.sm_count / 32, rel=0.1)
    assert sum(found.values()) == approx(found["fewer-sms"], rel=0.03)


def test_a_victim_that_scattered_reads_evict_is_explained():
    found = causes(cuptiprof.contend("chase:size=12M,blocks=32,threads=8,reps=8", "chase:size=8L2", why=True, repeat=4))
    assert abs(found["unexplained"]) < 0.2 * sum(found.values())


def test_paced_scatters_its_reads_at_their_rates():
    metrics = ["l2.read_sectors", "dram.read_bytes", SM_READ_REQUESTS]
    [measured] = cuptiprof.profile(
        "paced:scatter=on,l2_read=600GB/s,dram_read=400GB/s,reps=200", metrics=metrics, repeat=2
    )
    sectors, from_dram, requests = (measured[name].median / 20e6 for name in metrics)
    assert measured.span_ns.median == approx(20e6, rel=0.01)
    assert (32 * sectors, from_dram, requests) == approx((600, 2 * 400, sectors), rel=0.03)  # DRAM fetches two sectors


def test_paced_keeps_each_of_its_rates():
    rates = {
        "l2.read_sectors": 1500 / 32,
        "l2.write_sectors": 600 / 32,
        "dram.read_bytes": 500,
        "dram.write_bytes": 300,
    }
    work = "paced:l2_read=1500GB/s,l2_write=600GB/s,dram_read=500GB/s,dram_write=300GB/s,reps=200"
    [measured] = cuptiprof.profile(work, metrics=list(rates), repeat=2)
    assert measured.span_ns.median == approx(20e6, rel=0.01)
    assert {name: measured[name].median / 20e6 for name in rates} == approx(rates, rel=0.03)
