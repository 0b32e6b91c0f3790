"""Short names: they say what a kernel does, fit their room, and stay distinct."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.launches import NAMES

from cuptiprof.binaries.signature import Program, Signature
from cuptiprof.binaries.targets import Target
from cuptiprof.errors import InputError, printable
from cuptiprof.names import shortening
from cuptiprof.names.demangle import demangle, plain_name
from cuptiprof.names.patterns import KernelPattern
from cuptiprof.names.spellings import function_name, nvidia_spelling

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
    assert shortening.of_kernels(NAMES.values(), 41)[NAMES[key]] == short


def test_a_namespace_stays_only_where_it_tells_two_apart():
    assert shortening.of_kernels(["a::k", "b::k", "c::j"], 32) == {"a::k": "a::k", "b::k": "b::k", "c::j": "j"}


def test_names_that_no_word_tells_apart_are_numbered():
    alike = ["x" * 30 + sign + "x" * 30 for sign in "*&"]
    assert sorted(shortening.of_kernels(alike, 15).values()) == ["xxxxxx..xxx [1]", "xxxxxx..xxx [2]"]


def test_what_is_no_template_is_only_cut():
    assert shortening.of_kernels(["<b>x</b>"], 32) == {"<b>x</b>": "<b>x</b>"}
    assert shortening.of_ranges(["a::b<c<d>>"], 32) == {"a::b<c<d>>": "a::b<c<d>>"}
    assert [*shortening.of_ranges(["step/layer/attention"], 14).values()] == ["step/lay..tion"]


def test_nesting_of_any_depth():
    name = "k<" + "Wrap<" * 5000 + "int" + ">" * 5001
    assert shortening.of_kernels([name], 32) == {name: "k<Wrap>"}


@pytest.mark.parametrize("shorten", [shortening.of_kernels, shortening.of_ranges])
@given(st.lists(NAME, max_size=8), NAME, st.integers(32, 64))
def test_as_printed_they_fit_and_are_distinct_in_any_order(shorten, endings, start, most):
    wholes = [start + ending for ending in endings]
    short = shorten(wholes, most)
    printed = {printable(short[whole]) for whole in wholes}
    assert len(printed) == len(set(wholes))
    assert all(len(name) <= most for name in printed)
    assert shorten(reversed(wholes), most) == short


SYMBOLS = [
    "_Z4foldILj32EEvPKfPf",
    "_Z4foldILj64EEvPKfPf",
    "_ZN12_GLOBAL__N_16gatherILb1EEEvPPKf",
    "_ZN12_GLOBAL__N_16gatherILb0EEEvPPKf",
    "_Z8for_eachIZ4stepPfS0_EUliE_EvT_",
    "_Z8for_eachIZ4stepPfS0_EUliE0_EvT_",
    "_ZN1a4copyEPf",
    "_ZN1b4copyEPf",
]


def picked(text, among):
    pattern = KernelPattern(text, called="kernel")
    return [name for name in among if pattern.found_in(name)]


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_every_whole_name_of_a_kernel_finds_it_alone_in_a_file_and_as_a_filter(symbol):
    program = Program("k.ptx", b"", tuple(Signature(each, ()) for each in SYMBOLS), Target(90))
    for text in (demangle(symbol), plain_name(symbol), nvidia_spelling(symbol)):
        assert program.find(text).symbol == symbol
        assert picked(text, map(demangle, SYMBOLS)) == [demangle(symbol)]
    assert program.find(str(Signature(symbol, ()))).symbol == symbol
    assert symbol in [each.symbol for each in program.matching(function_name(symbol))]
    short = shortening.of_kernels(map(plain_name, SYMBOLS), 20)[plain_name(symbol)]
    assert demangle(symbol) in picked(short, map(demangle, SYMBOLS))


@pytest.mark.parametrize("most", [24, 32, 38, 41, 60, 100])
def test_a_short_name_is_accepted_back_as_a_filter(most):
    for whole, short in shortening.of_kernels(NAMES.values(), most).items():
        found = picked(short, NAMES.values())
        assert whole in found and (found == [whole] or most < 38), short


def test_a_filter_stays_a_regular_expression():
    among = ["void fold<32u>(float*)", "void fold<320u>(float*)", "unfold(float*)"]
    assert [len(picked(text, among)) for text in ("fold", "^unf|32u", "fold<32>", "regex:fold<32>")] == [3, 2, 1, 0]
    for text in ("fold(", "fold**"):
        with pytest.raises(InputError, match="not a regular expression"):
            picked(text, among)


@pytest.mark.parametrize("stem", ["gemm", "tiled_matrix_multiplication"])
@pytest.mark.parametrize("arguments", ["32, 64", "32,64", "32,32", "64,64", ".*, 64"])
def test_another_instance_is_no_short_name(stem, arguments):
    assert picked(f"{stem}<{arguments}>", [f"void {stem}<64, 32>(float*)"]) == []


def test_what_no_table_would_print_is_a_regular_expression_alone():
    assert picked("add<float>", ["void add<int, float>()"]) == picked("sm..gemm", [NAMES["xmma"]]) == []
