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
        ("cutlass", "cutlass..s16816gemm_relu_bf16_64x64_64x4"),
        ("scale", "scale<float, 4>"),
        ("add", "vectorized_elementwise<add,BFloat16>"),
        ("add float", "vectorized_elementwise<add,float>"),
        ("xmma", "sm90_xmma_gemm..tn_n_tilesize128x128x64"),
        ("xmma wide", "sm90_xmma_gemm..128x256x64..5x_cublas"),
    ],
)
def test_a_librarys_names(key, short):
    assert shortening.of_kernels(NAMES.values(), 41)[NAMES[key]] == short


LAMBDA = "at::native::%s(at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda(%s)#1}"
VECTORIZED = "at::native::vectorized_elementwise_kernel<8, %s, std::array<char*, 2ul> >"
STRIDED = "at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<%s>(int)::{lambda(int)#1}>"
SOFTMAX = "at::native::cunn_SoftMax{0}<4, float, float, float, at::native::LogSoftMax{0}Epilogue>"
FOREACH = "at::native::multi_tensor_apply_kernel<TensorListMetadata<1>, %sOpScalarFunctor<float, 1>, std::%s<float> >"
CUDNN = "cudnn_generated_fort_native_sdpa_sm90_flash_%s_wgmma_f16_knob_26_64x64x64_1x4x1_cga1x1x1_kernel0_0"
TRITON = "triton_poi_fused__scaled_dot_product_cudnn_attention__to_copy_add_cat_clone_where_%d"
AT_80_COLUMNS = {
    VECTORIZED % (LAMBDA % ("bfloat16_copy_kernel_cuda", "float")): "vectorized..<bfloat16_copy>",
    VECTORIZED % (LAMBDA % ("pow_tensor_scalar_kernel", "float")): "pow_tensor_scalar",
    STRIDED % (LAMBDA % ("direct_copy_kernel_cuda", "float")): "direct_copy<float>",
    STRIDED % (LAMBDA % ("direct_copy_kernel_cuda", "c10::BFloat16")): "direct_copy<BFloat16>",
    SOFTMAX.format("Forward"): "cunn_SoftMaxForward",
    SOFTMAX.format("Backward"): "cunn_SoftMaxBackward",
    FOREACH % ("Binary", "plus"): "multi_tensor_apply<plus>",
    FOREACH % ("Binary", "divides"): "multi..<divides,Binary>",
    FOREACH % ("Pointwise", "divides"): "multi..<divides,Pointwise>",
    CUDNN % "fprop": "cudnn..sdpa..flash_fprop",
    CUDNN % "bprop": "cudnn..sdpa..flash_bprop",
    TRITON % 5: "triton..attention..where_5",
    TRITON % 6: "triton..attention..where_6",
    "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT": "nvjet..256x128..coopA_NNT",
    "at::native::CatArrayBatchedCopy<at::native::OpaqueType<2u>, unsigned int, 4>": "CatArrayBatchedCopy",
}


def test_what_a_kernel_does_stays_whole_where_there_is_little_room():
    assert shortening.of_kernels(AT_80_COLUMNS, 27) == AT_80_COLUMNS


def test_the_direction_tells_two_apart_before_the_type_and_the_type_before_a_number():
    name = "scan<Tile<%d>, %s, Tile<%s> >"
    assert [*shortening.of_kernels([name % (1, "float", "Backward"), name % (2, "int", "Forward")], 20).values()] == [
        "scan<Tile,Backward>",
        "scan<Tile,Forward>",
    ]
    short = shortening.of_kernels([name % (1, "float", "Left"), name % (2, "int", "Right")], 20)
    assert [*short.values()] == ["scan<Tile,float>", "scan<Tile,int>"]


def test_a_namespace_stays_only_where_it_tells_two_apart():
    assert shortening.of_kernels(["a::k", "b::k", "c::j"], 32) == {"a::k": "a::k", "b::k": "b::k", "c::j": "j"}


def test_names_that_no_word_tells_apart_are_numbered():
    alike = ["x" * 30 + sign + "x" * 30 for sign in "*&"]
    assert sorted(shortening.of_kernels(alike, 15).values()) == ["xxxxxx..xxx [1]", "xxxxxx..xxx [2]"]


def test_what_is_no_template_is_only_cut():
    assert shortening.of_kernels(["<b>x</b>"], 32) == {"<b>x</b>": "<b>x</b>"}
    assert shortening.of_ranges(["a::b<c<d>>"], 32) == {"a::b<c<d>>": "a::b<c<d>>"}


@pytest.mark.parametrize(
    ("path", "short"),
    [
        ("model.layers.*.post_attention_layernorm", "model..post_attention_layernorm"),
        ("train/epoch/step/forward/encoder/attention", "train..forward/encoder/attention"),
        ("train/" + "x" * 40 + "yz", "train/xxxxxxxxxxxxxx..xxxxxxxxyz"),
    ],
)
def test_a_path_keeps_its_end(path, short):
    assert shortening.of_ranges([path], 32) == {path: short}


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


def test_a_name_without_its_wrapper_or_with_several_cuts_is_accepted_back():
    for whole, short in AT_80_COLUMNS.items():
        assert picked(short, AT_80_COLUMNS) == [whole], short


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
