"""Short names: they say what a kernel does, fit their room, and stay distinct."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.launches import NAMES

from cuptiprof.report import names
from cuptiprof.report.document import printable

PIECES = ["at::", "kernel", "Add", "_", "<", ">", ", ", "(", ")", "{lambda()#1}", "float", "4", " [1]", "..", "x" * 30]
NAME = st.lists(st.sampled_from([*PIECES, "\x1b", r"\x1b"]), max_size=12).map("".join) | st.text(max_size=60)


@pytest.mark.parametrize(
    ("key", "short"),
    [
        ("nvjet", "nvjet_tst_128x128_64x6_2x1_v_bz_NNT"),
        ("gelu", "vectorized_elementwise<Gelu>"),
        ("copy", "elementwise<direct_copy>"),
        ("flash", "flash_fwd"),
        ("sum", "reduce<sum>"),
        ("adam", "multi_tensor_apply<FusedAdamMath>"),
        ("gemv", "gemvx"),
        ("cutlass", "cutlass_80_tensorop_bf16_s..4x4_tn_align8"),
        ("scale", "scale<float, 4>"),
        ("add", "vectorized_elementwise<add,BFloat16>"),
        ("add float", "vectorized_elementwise<add,float>"),
        ("xmma", "sm90_xmma_gemm_bf16bf16_b..tn..128x128x64"),
        ("xmma wide", "sm90_xmma_gemm_bf16bf16_b..tn..128x256x64"),
    ],
)
def test_a_librarys_names(key, short):
    assert names.of_kernels(NAMES.values(), 41)[NAMES[key]] == short


def test_a_namespace_stays_only_where_it_tells_two_apart():
    assert names.of_kernels(["a::k", "b::k", "c::j"], 32) == {"a::k": "a::k", "b::k": "b::k", "c::j": "j"}


def test_names_that_no_word_tells_apart_are_numbered():
    alike = ["x" * 30 + sign + "x" * 30 for sign in "*&"]
    assert sorted(names.of_kernels(alike, 15).values()) == ["xxxxxx..xxx [1]", "xxxxxx..xxx [2]"]


def test_what_is_no_template_is_only_cut():
    assert names.of_kernels(["<b>x</b>"], 32) == {"<b>x</b>": "<b>x</b>"}
    assert names.of_ranges(["a::b<c<d>>"], 32) == {"a::b<c<d>>": "a::b<c<d>>"}
    assert [*names.of_ranges(["step/layer/attention"], 14).values()] == ["step/lay..tion"]


def test_nesting_of_any_depth():
    name = "k<" + "Wrap<" * 5000 + "int" + ">" * 5001
    assert names.of_kernels([name], 32) == {name: "k<Wrap>"}


@pytest.mark.parametrize("shorten", [names.of_kernels, names.of_ranges])
@given(st.lists(NAME, max_size=8), NAME, st.integers(32, 64))
def test_as_printed_they_fit_and_are_distinct_in_any_order(shorten, endings, start, most):
    wholes = [start + ending for ending in endings]
    short = shorten(wholes, most)
    printed = {printable(short[whole]) for whole in wholes}
    assert len(printed) == len(set(wholes))
    assert all(len(name) <= most for name in printed)
    assert shorten(reversed(wholes), most) == short
