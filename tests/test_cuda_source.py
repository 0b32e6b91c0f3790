"""`.cu` files as people write them: both compilers, the choice between them, and the cache."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.kinds import KINDS, WORKLOADS, parse
from support.tools import run_cli, tool

import cuptiprof
from cuptiprof.binaries.cubin import is_cubin
from cuptiprof.binaries.rewrite import tag_loads
from cuptiprof.binaries.source import cache, nvcc, nvrtc
from cuptiprof.binaries.source.compiler import Compiler
from cuptiprof.binaries.source.request import INSTALL_NVCC
from cuptiprof.binaries.targets import readable_by
from cuptiprof.errors import InputError, UnavailableError, WorkloadError
from cuptiprof.gpu.device import find_device
from cuptiprof.workloads.points import Workloads

SOURCE = """
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cstdint>
#include <stdio.h>
#include "near.h"
#include <far.h>
template <typename T, int N> __global__ void fill(T* x, std::uint8_t by) { x[threadIdx.x] = T(N + NEAR + FAR + TILE); }
static __global__ void lonely(__half* x, uint64_t n) { x[n] = 1; }
"""
COPY = "__global__ void k(const float* x, float* y) { *y = *x; }"
NEED_NVCC = ("standard_headers",)


@pytest.fixture
def builds(monkeypatch):
    """The compiler of each attempt to build."""
    attempts = []

    def counting(build):
        return lambda self, request: (attempts.append(type(self).__name__), build(self, request))[1]

    for backend in (nvcc.Nvcc, nvrtc.Nvrtc):
        monkeypatch.setattr(backend, "build", counting(backend.build))
    return attempts


@pytest.fixture
def source(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/far.h").write_text("#define FAR 1")
    (tmp_path / "near.h").write_text("#define NEAR 1")
    (tmp_path / "k.cu").write_text(SOURCE, "utf-8-sig")
    return tmp_path / "k.cu"


def test_cuda_source_with_templates_includes_and_macros(cli, source, compiler):
    work = [f"{source}:fill<uint32_t, 1 + 2><<<1,32>>>(f32[32], 1)", f"{source}:lonely<<<1,1>>>(f16[1], 0)"]
    done = cli("range", *work, "-I", source.parent / "include", "-DTILE=4", "--dry-run", "--format", "json")
    assert done.code == 0, done.err
    signatures = [each["signature"] for each in json.loads(done.out)["workloads"]]
    assert signatures == ["fill<unsigned int, 3>(pointer, u8)", "lonely(pointer, u64)"]


@pytest.mark.parametrize(
    ("text", "options", "code", "words"),
    [
        ("__global__ void k() {\n oops; }", [], 4, 'k.cu(2): error: identifier "oops" is undefined'),
        ("#include <absent.h>", [], 4, "Add the header's folder with -I"),
        ("", ["--compiler-flags", "--fly"], 2, "Unknown option '--fly'"),
        ("", ["--compiler-flags", "-D'A"], 2, "no closing quotation"),
        ((KINDS / "nested.cu").read_text(), [], 4, "--compiler-flags -rdc=true"),
        ("template <int N> __global__ void k() {}", [], 2, "k.cu:scale<float>"),
        ("", ["-I", "/no/such/folder"], 2, "does not exist"),
        ("", ["-D", "1x"], 2, "NAME=VALUE"),
    ],
    ids=range(8),
)
def test_bad_cuda_source(cli, source, text, options, code, words):
    source.write_text(text)
    done = cli("range", f"{source}<<<1,1>>>()", *options, "--dry-run", "--chip", "GH100")
    assert done.code == code
    assert words in done.err


def test_macros_may_be_a_dictionary(fake, source, compiler):
    source.write_text("__global__ void k() { static_assert(TILE == 32 && FAST == 0 && BARE == 1); }")
    work, macros = f"{source}<<<1,1>>>()", {"TILE": 32, "FAST": False, "BARE": None}
    assert cuptiprof.profile(work, define=macros, metrics="dram.read_bytes", repeat=1).ranges[0].name == "k"
    with pytest.raises(cuptiprof.WorkloadError, match="static assertion"):
        cuptiprof.profile(work, define={**macros, "TILE": 16})


def test_source_is_compiled_for_the_chip(cli, source, compiler):
    source.write_text("__global__ void k() { static_assert(__CUDA_ARCH__ == 860); }")
    assert [cli("range", f"{source}<<<1,1>>>()", "--dry-run", "--chip", chip).code for chip in ("GA102", "GH100")] == [
        0,
        4,
    ]


@pytest.mark.parametrize("work", WORKLOADS, ids=lambda work: work.partition("<")[0])
def test_each_kind_of_file_compiles_or_nvrtc_gives_the_install_command(kinds, compiler, work):
    if compiler == "nvrtc" and work.startswith(NEED_NVCC):
        with pytest.raises(WorkloadError, match=re.escape(INSTALL_NVCC)):
            parse(work)
    else:
        assert str(parse(work).signature) == WORKLOADS[work]


def test_nvcc_is_found_in_its_wheel(monkeypatch, kinds, tmp_path):
    (tmp_path / "gcc").symlink_to(tool("gcc"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    if not (found := nvcc.installed()):
        pytest.skip("nvcc's wheel is not installed")
    assert [each.path.endswith("nvidia/cu13/bin/nvcc") for each in found] == [True]
    assert parse("whole_program.cu<<<1,1>>>(null, null, 1)").label == "halve"


def test_with_no_host_compiler_nvrtc_takes_over_and_an_error_says_why(monkeypatch, source, builds):
    monkeypatch.setenv("PATH", "")
    source.write_text(COPY)
    assert (parse(f"{source}<<<1,1>>>(null, null)").label, builds[0], builds[-1]) == ("k", "Nvcc", "Nvrtc")
    source.write_text("#include <vector>")
    with pytest.raises(WorkloadError, match=r"(?s)could not be used.*needs g\+\+"):
        parse(f"{source}<<<1,1>>>()")


def test_with_no_compiler_the_error_gives_the_install_command(monkeypatch, source):
    monkeypatch.setattr(nvcc, "installed", list)
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: 1 / 0)
    with pytest.raises(UnavailableError, match=re.escape(INSTALL_NVCC)):
        parse(f"{source}<<<1,1>>>()")
    monkeypatch.setenv("CUPTIPROF_COMPILER", "clang-nowhere")
    with pytest.raises(InputError, match="CUPTIPROF_COMPILER is 'clang-nowhere'"):
        parse(f"{source}<<<1,1>>>()")


@pytest.mark.parametrize(
    ("text", "attempts"),
    [
        ("__global__ void k(int requires) {}", ["Nvcc", "Nvcc"]),
        ("typedef unsigned long long int64_t; __global__ void k(int) {}", ["Nvcc", "Nvcc", "Nvrtc"]),
        ("static __global__ void other() {} __global__ void k(int) {}", ["Nvcc"]),
    ],
)
def test_what_was_written_for_cxx17_or_for_nvrtc_still_compiles(source, builds, text, attempts):
    source.write_text(text)
    assert (parse(f"{source}<<<1,1>>>(1)").label, builds) == ("k", attempts)


def test_paths_and_macros_never_reach_a_shell(tmp_path, monkeypatch, compiler):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "a, é $HOME `b` 'c'").mkdir()
    (folder / "far.h").write_text("#define FAR 1")
    (folder / "k $x.cu").write_text("#include <far.h>\n__global__ void k() { static_assert(ADD(FAR, sizeof S) == 6); }")
    spec = parse(f"{folder}/k $x.cu<<<1,1>>>()", include=(str(folder),), define=("ADD(a,b)=a + b", 'S="$a,b"'))
    assert spec.label == "k"


def test_further_flags_reach_the_compiler(cli, fake, source, compiler):
    source.write_text("__global__ void k(float* x) { static_assert(__cplusplus < 202002 && A == 2); *x = 1 / *x; }")
    work, flags = f"{source}<<<1,1>>>(f32[1])", "-std=c++17 -DA=2 -use_fast_math"
    assert cli("range", work, "--compiler-flags", flags, "--dry-run").code == 0
    assert cuptiprof.profile(work, compiler_flags=flags, set="time", repeat=1).ranges[0].name == "k"
    assert "rcp.approx" in parse(work, flags=tuple(flags.split())).program.ptx


@pytest.mark.parametrize("flags", ["-rdc=true", "-rdc true", "-dc"])
def test_a_kernel_that_launches_another_is_linked_to_the_device_runtime(kinds, flags):
    image = parse("nested.cu:parent<<<1,1>>>(null, null)", flags=tuple(flags.split())).program.image
    assert image[16] == 2  # an executable ELF file, and not a relocatable one


def test_a_build_is_cached_until_a_header_changes_or_is_hidden(source, builds, compiler):
    (folder := source.parent / "include").joinpath("far.h").write_text('#include "deep.h"')
    (deep := folder / "deep.h").write_text("using T = int ;")
    source.write_text('#include "far.h"\n__global__ void k(T) {}')

    def parameter_and_builds(**options):
        return str(parse(f"{source}<<<1,1>>>(1)", include=(str(folder),), **options).signature), len(builds)

    assert [parameter_and_builds() for _ in range(2)] == [("k(i32)", 1)] * 2
    before = deep.stat()
    deep.write_text("using T = long;")
    os.utime(deep, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert parameter_and_builds() == ("k(i64)", 2)
    source.with_name("far.h").write_text("using T = float;")
    assert [parameter_and_builds() for _ in range(2)] == [("k(f32)", 3)] * 2
    assert parameter_and_builds(define=("A",))[1] == 4


def test_a_header_that_a_macro_names_is_noticed(source, compiler):
    source.write_text('#define NAME "near.h"\n#include NAME\n__global__ void k(T) {}')
    for declared, expected in (("int", "k(i32)"), ("float", "k(f32)")):
        source.with_name("near.h").write_text(f"using T = {declared};")
        assert str(parse(f"{source}<<<1,1>>>(1)").signature) == expected


def test_a_damaged_full_or_unwritable_cache_costs_only_time(source, builds, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPTIPROF_COMPILER", "nvrtc")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source.write_text(COPY)
    work = f"{source}<<<1,1>>>(null, null)"
    parse(work)
    [entry] = (tmp_path / "cache").rglob("*.json")
    monkeypatch.setattr(cache, "MOST_BYTES", entry.stat().st_size * 3 // 2)
    entry.write_text('{"headers": {}}')
    parse(work)
    os.utime(entry, (1, 1))
    parse(work, define=("A",))
    assert (entry.exists(), len(list(entry.parent.iterdir()))) == (False, 1)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert (parse(work).label, len(builds)) == ("k", 4)


OVERLOADED = "__device__ float thrice(float v) { return 3 * v; }\nat::Tensor thrice(at::Tensor x) { return x; }"


@pytest.mark.parametrize(
    ("device_code", "launch", "reads_them"),
    [
        ("__global__ void k(float* x) { *x *= 3; }", "k", False),
        (f"{OVERLOADED}\n__global__ void k(float* x) {{ *x = thrice(*x); }}", "k", False),
        ("__global__ void k(float* x) { *x *= at::three; }", "k", True),
        ("__global__ void k(float* x) {\n#ifdef AT_THRICE\n*x *= 3;\n#endif\n}", "k", True),
        ("using at::fmaxf;\n__global__ void k(float* x) { *x *= fmaxf(1, 2.f); }", "k", True),
        ("using namespace at;\n__global__ void k(float* x) { *x *= fmaxf(1, 2.f); }", "k", True),
        ("template <int N> __global__ void k(float* x) { *x *= N; }", "k<3>", True),
        ("#include <cuda/std/cstdint>\n__global__ void k(float* x) { *x *= 3; }", "k", True),
    ],
    ids=[
        "plain",
        "a host overload",
        "its constant",
        "its macro",
        "its function",
        "its namespace",
        "a template",
        "another library",
    ],
)
def test_an_extension_gets_pytorchs_headers_only_if_its_kernels_may_need_them(
    source, tmp_path, monkeypatch, device_code, launch, reads_them
):
    (headers := tmp_path / "site/torch/include/ATen").mkdir(parents=True)
    (tmp_path / "site/torch/__init__.py").touch()
    mark = "__device__ int was_read; __device__ float fmaxf(int, float) { return 3; }"
    (headers / "ATen.h").write_text(
        f"#define AT_THRICE\nnamespace at {{ struct Tensor {{}}; const int three = 3; {mark} }}"
    )
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site")
    text = f"#include <ATen/ATen.h>\n{device_code}\nvoid forward(at::Tensor) {{ {launch}<<<1,1>>>(nullptr); }}"
    built = Compiler(90).compile(text, str(source))
    assert ("0f40400000" in built.ptx, "was_read" in built.ptx, built.note) == (True, reads_them, None)


@pytest.mark.parametrize(
    ("driver", "version"), [(12080, "8.7"), (12090, "8.8"), (13000, "9.0"), (13040, "9.4"), (14000, "9.5")]
)
def test_ptx_gets_a_version_that_the_driver_reads(driver, version):
    assert readable_by(".version 9.5\n", driver) == f".version {version}\n"


def test_a_compiler_newer_than_the_driver_still_tags(fake, source, monkeypatch):
    def newer(self, request):
        built, headers = build(self, request)
        return built._replace(ptx=built.ptx.replace(".version", ".version 9.9 //")), headers

    build, fake.cuda_version = nvrtc.Nvrtc.build, 13000
    monkeypatch.setattr(nvrtc.Nvrtc, "build", newer)
    monkeypatch.setenv("CUPTIPROF_COMPILER", "nvrtc")
    source.write_text(COPY)
    [(_, [spec])] = Workloads(f"{source}<<<1,1>>>(f32[1], f32[1])").points(find_device(0))
    (tagged := source.with_suffix(".ptx")).write_bytes(spec.program.assemble(tag_loads(spec.program.ptx)))
    assert is_cubin(spec.program.image) and ".version 9.0" in tagged.read_text()
    subprocess.run([tool("ptxas"), "-arch=sm_90a", tagged, "-o", os.devnull], check=True)
    cuptiprof.contend("stream:size=1M", f"{source}<<<1,1>>>(f32[1M], f32[1])", repeat=2)
    assert any(launch.name.startswith("_Z1k") and launch.tagged for launch in fake.launches)


def test_a_compiler_of_a_later_major_release_gives_the_driver_ptx(fake, source, compiler):
    fake.cuda_version = 12080
    source.write_text(COPY)
    [(_, [spec])] = Workloads(f"{source}<<<1,1>>>(null, null)").points(find_device(0))
    assert b".version 8.7" in spec.program.image


def test_nvcc_assembles_rewritten_ptx_as_it_did_the_plain(source, monkeypatch):
    source.write_text(COPY)
    program = parse(f"{source}<<<1,1>>>(null, null)").program
    plain, tagged = program.assemble(program.ptx), program.assemble(tag_loads(program.ptx))
    assert is_cubin(tagged) and tagged != plain and len(plain) == len(program.image)


def test_doctor_names_the_compiler_that_would_be_used(cli, monkeypatch):
    assert re.search(r"\.cu files: ok\nnvcc \d", cli("doctor").out)
    monkeypatch.setenv("PATH", "")
    assert re.search(r"\.cu files: ok\nNVRTC \d", cli("doctor").out)
    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", lambda: 1 / 0)
    assert "no compiler works" in cli("doctor").out


def test_a_host_function_in_device_code_never_leaves_the_kernel_empty(source, monkeypatch):
    source.write_text(
        "float square(float v) { return v * v; }\n"
        "template <class T> __host__ __device__ T op(T v) { return square(v); }\n"
        "__global__ void k(float* x) { *x = op(*x); }"
    )
    assert "st.global" in parse(f"{source}<<<1,1>>>(f32[1])").program.ptx
    monkeypatch.setenv("CUPTIPROF_COMPILER", tool("nvcc"))
    with pytest.raises(WorkloadError, match="calling a __host__ function"):
        parse(f"{source}<<<1,1>>>(f32[1])")


TEMPLATES = """
namespace outer { namespace inner { template <class T, int N = 4> __global__ void scale(T* x) { *x *= N; } } }
template <class T> __global__ void twin(T* x) {}
template <class T> __global__ void twin(T* x, int n) {}
template <int A, int B, int C> __global__ void tiled_matrix_multiplication() { static_assert(A > 32); }
template <int A> __global__ void tiled_matrix_multiplication() { static_assert(A > 32); }
template __global__ void tiled_matrix_multiplication<64, 32, 8>();
"""


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("outer::inner::scale<float, 4>(pointer)", "outer::inner::scale<float, 4>(pointer)"),
        ("void outer::inner::scale<float, 4>(float*)", "outer::inner::scale<float, 4>(pointer)"),
        ("scale<float>", "outer::inner::scale<float, 4>(pointer)"),
        ("twin<float>(float*)", "twin<float>(pointer)"),
    ],
)
def test_a_template_is_instantiated_by_any_name_that_is_printed(source, compiler, name, signature):
    source.write_text(TEMPLATES)
    assert str(parse(f"{source}:{name}<<<1,1>>>(null)").signature) == signature


def test_an_instance_that_is_refused_is_not_replaced_by_another(source):
    source.write_text(TEMPLATES)
    with pytest.raises(WorkloadError, match="static assertion"):
        parse(f"{source}:tiled_matrix_multiplication<32><<<1,1>>>()")


def test_a_pasted_build_line_works_and_its_include_folders_are_watched(source, compiler):
    folder = source.with_name("include")
    line = f"""-O3 -c -o k.o -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]
        -arch compute_90 -std c++17 --expt-relaxed-constexpr -Xcompiler -fPIC -lcublas -I{folder}"""
    source.write_text("#include <far.h>\n__global__ void k(T) {}")
    for declared, expected in (("int", "k(i32)"), ("float", "k(f32)")):
        (folder / "far.h").write_text(f"using T = {declared};")
        spec = parse(f"{source}<<<1,1>>>(1)", flags=tuple(line.split()))
        assert (str(spec.signature), spec.program.target.number) == (expected, 90)


def test_a_files_text_need_not_fit_the_locale(compiler, tmp_path):
    (tmp_path / "k.cu").write_text(f"// \u590d\u5236, na\xefve\n{COPY}", "utf-8")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    work = f"{tmp_path}/k.cu<<<1,1>>>(f32[1], f32[1])"
    done = run_cli("range", "--dry-run", "--chip", "GH100", "--set", "dram", work, env=ascii_locale)
    assert done.returncode == 0, done.stderr
