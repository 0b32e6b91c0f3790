"""`cuptiprof.Limit`, on values and on changes."""

from dataclasses import replace

import pytest
from support.launches import by_kernel, launch

from cuptiprof import InputError, Limit

MIB = 1 << 20


def result(read=64 * MIB, launches=1):
    metrics = {"dram.read_bytes": [read] * 3, "l2.read_hit_pct": 80, "l1.load_hit_pct": [None]}
    return by_kernel([launch("gemm", 20_000, metrics)] * launches)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("dram.read_bytes>64MiB", "held"),
        ("dram.read_bytes>=64MiB", "broken"),
        ("gemm:dram.*>63MiB", "broken"),
        ("dram.read_bytes<65MiB", "broken"),
        ("l2.read_hit_pct<79%", "held"),
        ("l2.read_hit_pct<81", "broken"),
        ("l2.read_hit_pct>81%", "held"),
        ("time>19us", "broken"),
        ("time>21us", "held"),
        ("span>19us", "broken"),
        ("*hit_pct<50", "undecided"),
    ],
)
def test_values(text, verdict):
    assert not Limit(text).needs_baseline
    assert Limit(text).check(result()).verdict == verdict


def test_a_message_has_the_value():
    assert "gemm, time: 20 us" in Limit("time>19us").check(result()).message


def test_changes():
    limit = Limit("dram.read_bytes>+5%")
    assert limit.check(result(66 * MIB), result()).verdict == "held"
    broken = limit.check(result(96 * MIB), result())
    assert (broken.verdict, "+50.0%" in broken.message) == ("broken", True)


def test_by_kernel():
    assert Limit("gemm:launches>2").check(result(launches=3), by="kernel").verdict == "broken"
    assert Limit("launches>+0").check(result(launches=3), result(launches=3), by="kernel").verdict == "held"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (5, "is not text"),
        ("dram.read_bytes", "is not \\[RANGE:\\]METRIC"),
        ("dram.read_bytes>+5%", "Give a baseline"),
        ("dram.read_bytes>5%", "add \\+ or -"),
        ("dram.read_bytes>5us", "is a time"),
        ("dram.write_bytes>5", "The result has: dram.read_bytes, l2.read_hit_pct, time"),
        ("l1.load_hit_pct<5", "could never fail"),
    ],
)
def test_bad_limits(text, message):
    with pytest.raises(InputError, match=message):
        Limit(text).check(result())


def test_a_partial_result_proves_nothing():
    with pytest.raises(InputError, match="partial"):
        Limit("time>1s").check(replace(result(), complete=False))
