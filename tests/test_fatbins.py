"""Fatbins, and which chips code runs on."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kinds import KINDS
from support.tools import tool

from cuptiprof.binaries.cubin import is_cubin
from cuptiprof.binaries.fatbin import images_for
from cuptiprof.errors import InputError
from cuptiprof.workloads.points import Workloads

CHIPS = ["arch=compute_80,code=[sm_80,compute_80]", "arch=compute_90a,code=sm_90a", "arch=compute_100f,code=sm_100f"]


@pytest.fixture(scope="module", params=["none", "speed", "size"])
def fatbin(request, tmp_path_factory):
    """Stored plainly, with LZ4 and with Zstandard."""
    path = tmp_path_factory.mktemp("fatbin") / "k.fatbin"
    flags = [f"--compress-mode={request.param}", *["-Xfatbin=-compress-all"] * (request.param != "none")]
    chips = [f"-gencode={each}" for each in CHIPS]
    subprocess.run([tool("nvcc"), "-fatbin", *flags, *chips, KINDS / "packed.cu", "-o", path], check=True)
    return path


@pytest.mark.parametrize(
    ("capability", "target", "cubin", "ptx"),
    [(86, 80, True, True), (90, 90, True, False), (103, 100, True, False), (120, 80, False, True)],
)
def test_the_image_is_the_one_that_the_driver_would_take(fatbin, capability, target, cubin, ptx):
    [(_, [spec])] = Workloads(f"{fatbin}<<<1,1>>>(null, null)").points(None, capability)
    program = spec.program
    assert (program.target.number, is_cubin(program.image), bool(program.ptx)) == (target, cubin, ptx)
    assert str(spec.signature) == "square(pointer, pointer)"


def test_a_fatbin_for_other_chips_names_them(fatbin):
    with pytest.raises(InputError, match="has code for sm_80, sm_90a, sm_100f, and this GPU is sm_75"):
        images_for(fatbin.read_bytes(), 75, "k.fatbin")


@settings(max_examples=150)
@given(at=st.integers(4, 3000), byte=st.integers(0, 255), cut=st.booleans())
def test_damage_is_an_input_error_at_worst(fatbin, at, byte, cut):
    whole = fatbin.read_bytes()
    try:
        assert images_for(whole[:at] if cut else whole[:at] + bytes([byte]) + whole[at + 1 :], 86, "k.fatbin")
    except InputError as error:
        assert str(error).startswith("k.fatbin ")


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
@pytest.mark.parametrize(("built", "chip", "code"), [("90a", "GH100", 0), ("90a", "GB100", 2), ("100a", "GB110", 2)])
def test_code_for_one_chip_is_refused_on_later_ones(cli, compiled, kind, built, chip, code):
    work = f"{compiled(kind, f'-arch=sm_{built}', name='kinds/packed')}<<<1,1>>>(null, null)"
    done = cli("range", "--dry-run", "--chip", chip, work)
    assert (done.code, f"is for sm_{built}" in done.err) == (code, bool(code))
