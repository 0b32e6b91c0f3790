"""Kernels from each compiler, and metrics from each tool, give their known counts."""

import pytest
from pytest import approx
from support.tools import DATA, MIB

import cuptiprof
from cuptiprof.formulas import L2_SECTORS, SM_READ_HITS, SM_READS

SECTORS = 16 * MIB // 32


def test_a_kernel_from_each_compiler(compiled):
    array = "null, null, 4M, 4, f32[4M], 4M, 4"
    work = [
        f"nvcc={compiled('ptx', '-lineinfo')}:scan<<<64,256>>>(f32[4M], f32[1], 1M, 1)",
        f"struct={compiled('ptx')}:by_value<<<16k,256>>>((f32[4M], 4M, f64=0.5), f32[4M])",
        f"shared={compiled('ptx')}:staged<<<128,256,128KiB>>>(f32[4M], f32[1], 32k)",
        f"triton={DATA}/triton.ptx<<<1024,128,16>>>(f32[4M], f32[1k], null, null)",
        f"numba={DATA}/numba.ptx<<<16k,256>>>({array}, {array})",
    ]
    result = cuptiprof.profile(work, metrics=SM_READS, each=True, repeat=2)
    assert {each.name: each[SM_READS].median for each in result} == approx(
        {text.partition("=")[0]: SECTORS for text in work}, rel=0.001
    )


def test_a_debug_build(compiled):
    """Its stack also reads from L2, so the known answer is that of its global loads."""
    work = f"{compiled('ptx', '-G')}:by_value<<<16k,256>>>((f32[4M], 4M, f64=0.5), f32[4M])"
    assert cuptiprof.profile(work, metrics="l1.load_sectors", repeat=2).ranges[0]["l1.load_sectors"].median == SECTORS


def test_cuda_source(tmp_path):
    (source := tmp_path / "k.cu").write_text(
        "#include <cstdint>\n"
        "template <typename T> __global__ void twice(T* x) { x[blockIdx.x * WIDTH + threadIdx.x] *= 2; }"
    )
    [each] = cuptiprof.profile(f"{source}:twice<uint32_t><<<16k,256>>>(u32[4M])", metrics=SM_READS, define="WIDTH=256")
    assert each[SM_READS].median == SECTORS


def test_a_jit_error_shows_its_log(tmp_path):
    (path := tmp_path / "k.ptx").write_text(".version 7.0\n.target sm_75\n.address_size 64\n.entry k() {\nfly;\n}")
    with pytest.raises(cuptiprof.WorkloadError, match=r"line 5.*fly"):
        cuptiprof.profile(f"{path}<<<1,1>>>()", metrics=SM_READS)


def test_a_section_and_nvprof_names():
    result = cuptiprof.profile(
        "stream:size=16MiB",
        metrics="gld_transactions global_hit_rate",
        section=DATA / "inputs/fragment.section",
        repeat=2,
    )
    [each] = result
    loads, l1_hit_rate, l2_hit_rate, dram_reads = (value.median for value in each.metrics.values())
    assert (loads, l1_hit_rate, dram_reads) == approx((SECTORS, 0, SECTORS), rel=0.01)
    # None of the kernel's loads hit. A launch's own traffic does, by an amount that differs between machines.
    assert each[SM_READ_HITS].median == 0
    assert l2_hit_rate == approx(100 * each["lts__t_sectors_lookup_hit.sum"].median / each[L2_SECTORS].median, rel=0.01)
    assert "DRAM reads" in str(result)
