"""Kernels as compilers leave them, checked before any launch."""

import struct
import subprocess

import pytest
from support.kinds import parse
from support.tools import DATA, tool

import cuptiprof
from cuptiprof.errors import InputError

NUMBA_ARRAY = "null, null, 1M, 4, f32[1M], 1M, 4"


@pytest.fixture(params=[(), ("-G",), ("-lineinfo", "-src-in-ptx"), ("-rdc=true",)], ids=str)
def ptx(request, compiled):
    return compiled("ptx", *request.param)


@pytest.mark.parametrize(
    ("call", "signature"),
    [
        ("saxpy<<<1,1>>>(f32[1], f32[1], 1, 1)", "saxpy(pointer, pointer, f32, i32)"),
        ("_Z5saxpyPKfPffi<<<1,1>>>(null, null, 1, 1)", "saxpy(pointer, pointer, f32, i32)"),
        ("scale<float><<<1,1>>>(f32[1], 2)", "maths::scale<float>(pointer, f32)"),
        ("maths::scale<double> <<<1,1>>> (f64[1], 2);", "maths::scale<double>(pointer, f64)"),
        ("hidden<<<1,1>>>(i32[1])", "hidden(pointer)"),
        ("bounded<<<1,128>>>(255, -3)", "bounded(u8, i16)"),
        ("staged<<<1,32,200k>>>(f32[1], f32[1], 1)", "staged(pointer, pointer, i32)"),
        ("by_value<<<1,1>>>((f32[4], 4, f64=0.5), f32[4])", "by_value(struct of 24 bytes, pointer)"),
    ],
)
def test_nvcc_kernels_by_their_plain_names(ptx, call, signature):
    assert str(parse(f"{ptx}:{call}").signature) == signature


def test_a_struct_is_laid_out_as_in_c(compiled):
    view = parse(f"{compiled('ptx')}:by_value<<<1,1>>>((f32[4], 7, f64=0.5), f32[4])").arguments[0]
    assert view.packed == struct.pack("Pid", 0, 7, 0.5)
    assert [offset for offset, _ in view.pointers] == [0]


@pytest.mark.parametrize(
    ("call", "layout", "values"),
    [
        ("clip<<<1,1>>>((f32[4], 1, (2, 3)))", "Qi4xii", (0, 1, 2, 3)),
        ("clip<<<1,1>>>((f32[4], 1, int2(2, 3)))", "Qi4xii", (0, 1, 2, 3)),
        ("plain_clip<<<1,1>>>((f32[4], 1, (2, 3)))", "Qiii4x", (0, 1, 2, 3)),
        ("plain_clip<<<1,1>>>((f32[4], 1, struct(2, 3)))", "Qiii4x", (0, 1, 2, 3)),
        ("tint<<<1,1>>>((9, (1.0, 2.0, 3.0, 4.0), f32[4]))", "i12xffffQ8x", (9, 1, 2, 3, 4, 0)),
        ("tint<<<1,1>>>((9, make_float4(1, 2, 3, 4), f32[4]))", "i12xffffQ8x", (9, 1, 2, 3, 4, 0)),
        ("padded<<<1,1>>>((f32[4], f32[4], 9))", "QQi44x", (0, 0, 9)),
    ],
)
def test_vectors_and_padding_lie_where_the_kernel_looks(compiled, caplog, call, layout, values):
    [given] = parse(f"{compiled('ptx', name='structs')}:{call}").arguments
    assert (given.packed, caplog.text) == (struct.pack(f"<{layout}", *values), "")


def test_a_cubin_cannot_tell_a_vector_from_a_struct_so_the_user_must(compiled):
    cubin = compiled("cubin", "-arch=sm_90", name="structs")
    with pytest.raises(InputError, match=r"like int2\(0, 5\)"):
        parse(f"{cubin}:clip<<<1,1>>>((f32[4], 1, (2, 3)))")
    assert parse(f"{cubin}:clip<<<1,1>>>((f32[4], 1, int2(2, 3)))").arguments[0].packed[16:] == struct.pack("ii", 2, 3)
    with pytest.raises(InputError, match="int2 takes 2 numbers"):
        parse(f"{cubin}:clip<<<1,1>>>((f32[4], 1, int2(2)))")


def test_a_vector_written_as_loose_fields_is_pointed_out(cli, compiled):
    work = f"{compiled('ptx', name='structs')}:clip<<<1,1>>>((f32[4], 1, 2, 3))"
    assert "loads offset 20 of a struct, which is padding" in cli("range", work, "--dry-run", "--chip", "GH100").err


@pytest.mark.parametrize("kind", [["ptx"], ["cubin", "-arch=sm_90"]])
@pytest.mark.parametrize(("restore", "versions"), [(None, [0, 0, 0]), (False, [0, 1, 2])])
def test_device_variables_start_every_measurement_and_every_replay_afresh(fake, compiled, kind, restore, versions):
    work = f"{compiled(*kind, name='variables')}:until_finished<<<1,32>>>(f32[1k], f32[1], 1k)"
    assert parse(work).program.variables == ("finished", "laps_left")
    for _ in range(2):
        cuptiprof.profile(work, metrics="l1.load_sectors", repeat=2, restore=restore)
    assert [launch.found[0] for launch in fake.launches if "until" in launch.name] == 2 * versions


@pytest.mark.parametrize("name", ["triton", "numba"])
def test_generated_ptx_assembles(name, tmp_path):
    subprocess.run([tool("ptxas"), "-arch=sm_90", DATA / f"{name}.ptx", "-o", tmp_path / "k.cubin"], check=True)
    assert (tmp_path / "k.cubin").stat().st_size


def test_triton_and_numba_need_no_name():
    triton = parse(f"{DATA}/triton.ptx<<<256,128,16>>>(x:f32[1M], out:f32[256], null, null)")
    assert (triton.label, [buffer.name for buffer in triton.written]) == ("partial_sums", ["out"])
    for name in ("", ":double"):
        numba = parse(f"{DATA}/numba.ptx{name}<<<4096,256>>>({NUMBA_ARRAY}, {NUMBA_ARRAY})")
        assert (numba.label, numba.written) == ("double", numba.buffers[1:])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{ptx}<<<1,1>>>()", "kernels. Write FILE:NAME"),
        ("{ptx}:scale<<<1,1>>>(f32[1], 1)", "  maths::scale<double>(pointer, f64)"),
        ("{ptx}:saxpy<<<1,1>>>(f32[1], 5, 1, 1)", "takes a pointer there"),
        ("{ptx}:poke<<<1,1>>>(5, 1)", "takes a pointer there"),
        ("{ptx}:saxpy<<<1,1>>>(f32[1], f32[1], f32[1], 1)", "it is a buffer"),
        ("{ptx}:saxpy<<<1,1>>>(f32[1], f32[1], 1, 1.5)", "not a whole number"),
        ("{ptx}:saxpy<<<1,1>>>(f32[1], f32[1], 1, 2G)", "out of range for i32"),
        ("{ptx}:saxpy<<<1,1>>>(f32[1], f32[1], 1e39, 1)", "out of range for f32"),
        ("{ptx}:bounded<<<1,1>>>(-1, 0)", "out of range for u8"),
        ("{ptx}:bounded<<<1,(16,16)>>>(1, 1)", ".maxntid"),
        ("{ptx}:saxpy<<<1,(64,32)>>>(f32[1], f32[1], 1, 1)", "the limit is 1,024"),
        ("{ptx}:saxpy<<<1,1>>>(f32[1T], f32[1], 1, 1)", "this GPU has 80 GiB"),
        ("{ptx}:staged<<<1,1,1M>>>(f32[1], f32[1], 1)", "from 0 to 232,448"),
        ("{ptx}:by_value<<<1,1>>>((f32[4], 4), f32[4])", "its fields take 16 bytes"),
        ("{ptx}:saxpy<<<__import__('os'),1>>>(null, null, 1, 1)", "not a number"),
        ("{data}/triton.ptx<<<1,256,16>>>(f32[1], f32[1], null, null)", ".reqntid"),
        ("{data}/triton.ptx<<<1,128,16>>>(f32[1], f32[1])", "Triton adds scratch pointers"),
        ("{data}/numba.ptx<<<1,1>>>(f32[1], f32[1])", "Numba passes a 1-D array as seven"),
    ],
)
def test_refused_before_any_launch_with_the_signature(fake, cli, compiled, text, words):
    done = cli("range", text.format(ptx=compiled("ptx"), data=DATA))
    assert (done.code, fake.launched) == (2, [])
    assert words in done.err
    assert "The kernel is " in done.err or "Write FILE:NAME" in done.err


def test_dynamic_shared_memory_left_out_is_pointed_out(cli):
    done = cli("range", f"{DATA}/triton.ptx<<<{{n}},128>>>(null, null, null, null)", "--sweep", "n=1,2", "--dry-run")
    assert (done.code, done.err.count("metadata.shared")) == (0, 1)


def test_ptx_too_new_names_the_driver(fake, cli):
    fake.cuda_version = 13000
    newer = (DATA / "triton.ptx").read_text().replace(".version 8.8", ".version 9.1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cuptiprof.files.read_bytes", lambda *_: newer.encode())
        done = cli("range", "k.ptx<<<1,128,16>>>(null, null, null, null)")
    assert done.code == 2
    assert "PTX 9.1, which needs a driver for CUDA 13.1 (driver 590)" in done.err


def test_a_guessed_type_is_told(cli, tmp_path):
    (path := tmp_path / "k.ptx").write_text(".version 7.0 .target sm_75 .entry k(.param .b32 a, .param .u32 n) {ret;}")
    notes = cli("range", "--dry-run", f"{path}<<<1,1>>>(2, 3G)").err
    assert "'2' is passed as u32" in notes and "will be negative" in notes
    assert not cli("range", "--dry-run", f"{path}<<<1,1>>>(f32=2, 1G)").err


@pytest.mark.parametrize(
    ("kind", "built", "chip", "code"),
    [("cubin", 80, "GH100", 2), ("cubin", 80, "GA102", 0), ("cubin", 90, "GH100", 0), ("ptx", 90, "GA100", 2)],
)
def test_a_dry_run_checks_the_architecture(cli, compiled, kind, built, chip, code):
    work = f"{compiled(kind, f'-arch=sm_{built}')}:saxpy<<<1,1>>>(f32[1], f32[1], 1.0, 1)"
    done = cli("range", "--dry-run", "--chip", chip, work)
    assert (done.code, f"is for sm_{built}" in done.err) == (code, bool(code))
