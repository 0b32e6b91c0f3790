"""Counts that would mislead as the hardware gives them: FP16 operations, L2's hit rate, and a managed kernel's time."""

import ctypes
import mmap
from types import SimpleNamespace

import pytest
from pytest import approx
from support.fake.source_api import Code
from support.tools import MIB

import cuptiprof
from cuptiprof.binaries.halves import fp16_code
from cuptiprof.cupti import cubins
from cuptiprof.cupti.host import find_chip
from cuptiprof.cupti.records import Activity
from cuptiprof.engine import halves
from cuptiprof.engine.assemble import Measured, assemble
from cuptiprof.engine.grids import GridInfo, Run
from cuptiprof.engine.restore import placement
from cuptiprof.formulas import CODE_FETCHES, DELIVERED, FLOPS, SM_READ_HITS, SM_READS
from cuptiprof.gpu.memory import AddressRange
from cuptiprof.metrics.plan import Selection, make_plan
from cuptiprof.result import RangeSettings, Result

ADD, MUL, FMA = FLOPS["flops.fp16"].counters
THREADS = 1000


@pytest.mark.parametrize("target", [75, 80, 89, 90, 100, 120])
def test_only_real_fp16_arithmetic_is_left_on_each_target(compiled, target):
    code = fp16_code(compiled("cubin", f"-arch=sm_{target}", name="halves").read_bytes())
    arithmetic = {name: dict(each.all - each.moves) for name, each in code.items()}
    assert arithmetic == {"integers": {}, "multiply": {}, "widen": {}, "fused": {"fma": 1}, "looped": {"fma": 1}}
    assert code["widen"].moves["add"] == 1


def test_a_damaged_cubin_has_no_code(compiled):
    assert fp16_code(compiled("cubin", "-arch=sm_80", name="halves").read_bytes()[:200]) == {}


@pytest.mark.parametrize(
    ("symbols", "counted", "real"),
    [
        (["integers"], 2, 0),
        (["fused"], 2, 1),
        (["looped"], 51, 50),
        (["integers", "fused"], 4, 1),
        (["integers", "unknown"], 4, 4),
    ],
)
def test_constants_are_taken_out_of_the_fmas(fake, compiled, symbols, counted, real):
    """For sm_80, `integers` loads two constants with them, and the others one."""
    cubins.known().by_checksum[1] = compiled("cubin", "-arch=sm_80", name="halves").read_bytes()
    launches = [(symbol, (10, 1, 1, THREADS // 10, 1, 1)) for symbol in symbols]
    counts = halves.without_moves({ADD: 7, MUL: 0, FMA: counted * THREADS}, launches)
    assert counts == {ADD: 7, MUL: 0, FMA: real * THREADS}


@pytest.mark.parametrize("per_kernel", [False, True])
def test_a_measurement_goes_by_its_kernels_code(fake, compiled, per_kernel):
    fake.code["integers"] = Code(compiled("cubin", "-arch=sm_80", name="halves").read_bytes())
    options = {"metrics": "flops.fp16", "repeat": 1, "per_kernel": per_kernel}
    [measured] = cuptiprof.profile(lambda: fake.launch("integers", flops={FMA: 640, ADD: 5}), **options)
    assert (measured.counts[FMA].median, measured["flops.fp16"].median) == (640, 10)


def with_counts(hits, delivered, reads, code, also=()):
    """A range of one kernel, and `also` those records."""
    plan = make_plan(find_chip("GH100"), Selection(sets=("roofline",)))
    counts = dict.fromkeys(plan.config.metrics, 1) | {SM_READ_HITS: hits, DELIVERED: delivered}
    counts |= {SM_READS: reads, CODE_FETCHES: code}
    run = Run({"k": [Activity(1, 0, 1000, "k", shape=(1,) * 6), *also]})
    return assemble(Measured(("k",), [GridInfo("k")], counts=[counts], runs=[run]), plan)


# Hits, what L2 delivered in their pass, and the reads of the next pass: of one GEMM on an H200, three times.
GEMM = [(10933092, 13117594, 13266268), (11611400, 13878892, 13496796), (10979788, 13278546, 13729608)]


def test_a_gemms_hit_rate_is_of_one_pass():
    ranges = tuple(with_counts(*each, 4320) for each in GEMM)
    assert [100 * hits / reads for hits, _, reads in GEMM] == approx([82.4, 86.0, 80.0], abs=0.05)
    assert [each["l2.read_hit_pct"].median for each in ranges] == approx([83.4, 83.7, 82.7], abs=0.05)
    [row] = Result("range", ranges, settings=RangeSettings().as_dict()).by_range()
    assert row.l2_hit_pct == approx(83.26, abs=0.01)


def test_a_small_kernels_hit_rate_stays_exact_beside_its_code_and_a_copy():
    assert with_counts(1024, 5890, 2048, 3456)["l2.read_hit_pct"].median == 50
    copy = Activity(2, 0, 1000, "memcpy")
    assert with_counts(1 << 21, 6_323_804, 1 << 22, 640, [copy])["l2.read_hit_pct"].median == 50


def test_managed_pages_go_back_to_where_they_were(monkeypatch):
    """A page that the host has never touched, or has given up, stands for one on the GPU."""
    memory, page, moves = mmap.mmap(-1, 8 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE), mmap.PAGESIZE, []
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    monkeypatch.setattr(placement, "_move", lambda part, to, _: moves.append((part.start - start, part.size, to)))
    session = SimpleNamespace(
        device=SimpleNamespace(ordinal=3), stream=SimpleNamespace(handle=0), gpu=SimpleNamespace(wait=lambda: None)
    )
    memory[: 4 * page] = bytes(4 * page)
    before = placement.Placement(session, [AddressRange(start + 256, start + 8 * page)])
    before.restore()
    assert (moves, before.bytes_taken_from_host()) == ([], 0)
    memory.madvise(mmap.MADV_DONTNEED, 0, 3 * page)
    memory[6 * page] = 1
    before.restore()
    assert (moves, before.bytes_taken_from_host()) == (
        [(256, 3 * page - 256, None), (6 * page, page, 3)],
        3 * page - 256,
    )


@pytest.mark.parametrize(("cache", "evidence"), [("cold", MIB), ("warm", None)])
def test_each_replay_starts_with_the_pages_in_their_places(fake, monkeypatch, cache, evidence):
    monkeypatch.setattr(placement.Placement, "restore", lambda _: fake.story.append("place"))
    monkeypatch.setattr(placement.Placement, "bytes_taken_from_host", lambda _: MIB)
    options = {"metrics": [SM_READS, SM_READ_HITS], "repeat": 1, "cache": cache}
    [measured] = cuptiprof.profile(lambda: fake.launch("add"), per_kernel=True, **options)
    story = " ".join(word for word in fake.story if word in ("save", "restore", "place"))
    assert (set(story.replace(" place", "+").split()), measured.evidence.get("migrated_bytes")) == (
        {"save+", "restore+"},
        evidence,
    )
