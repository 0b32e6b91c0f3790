"""Results by kernel, built from figures that a test chooses."""

import re
from collections import Counter

from cuptiprof.formulas import SM_READ_HITS, SM_READS
from cuptiprof.loads import LOADS
from cuptiprof.result import GRAPH, Grid, Range, Result, Samples, Value
from cuptiprof.result.combining import numbered

PEAKS = {"dram": 4.8e12, "flops.fp32": 67e12, "flops.fp64": 33.5e12, "flops.tensor_bf16": 989e12}
H200 = {"gpu": "NVIDIA H200", "chip": "GH100", "peaks": PEAKS}

_LAMBDAS = "::{lambda()#1}::operator()() const::{lambda()#%d}::operator()() const::{lambda(%s)#1}"
_GELU = "at::native::GeluCUDAKernelImpl(at::TensorIteratorBase&, at::native::GeluType)" + _LAMBDAS
_COPY = "at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)" + _LAMBDAS % (7, "float")
_VECTORIZED = "at::native::vectorized_elementwise_kernel<%d, %s, std::array<char*, 2ul> >"
_REDUCE = "at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::%s, unsigned int, float, 4> >"
_XMMA = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_%s_n_tilesize%s_warpgroupsize1x1x1_execute_segment_k_off_kernel__5x_cublas"
NAMES = {
    "nvjet": "nvjet_tst_128x128_64x6_2x1_v_bz_NNT",
    "gelu": _VECTORIZED % (8, _GELU % (4, "c10::BFloat16")),
    "flash": "pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, 128, 4, false, false, "
    "cutlass::bfloat16_t, Flash_kernel_traits<64, 128, 128, 4, cutlass::bfloat16_t> >, false, true, false>",
    "add": _VECTORIZED % (8, "at::native::CUDAFunctor_add<c10::BFloat16>"),
    "copy": f"at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<{_COPY}>"
    f"(at::TensorIteratorBase&, {_COPY} const&)::{{lambda(int)#1}}>",
    "xmma": _XMMA % ("tn", "128x128x64"),
    "xmma wide": _XMMA % ("tn", "128x256x64"),
    "xmma nt": _XMMA % ("nt", "128x128x64"),
    "mean": _REDUCE % "MeanOps<float, float, float, float>",
    "sum": _REDUCE
    % "func_wrapper_t<float, at::native::sum_functor<float, float, float>::operator()(at::TensorIterator&)"
    "::{lambda(float, float)#1}>",
    "adam": "at::native::multi_tensor_apply_kernel<at::native::FusedOptimizerTensorListMetadata<4>, "
    "at::native::FusedAdamMathFunctor<float, 4, (at::native::ADAM_MODE)1, false>, float const*, double>",
    "add float": _VECTORIZED % (4, "at::native::CUDAFunctor_add<float>"),
    "mul": _VECTORIZED
    % (4, "at::native::BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> >"),
    "cutlass": "cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_64x4_tn_align8>",
    "gemv": "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float, float, false, true, 7, "
    "cublasGemvParamsEx<int, cublasGemvTensorStridedBatched<float const>, float> >",
    "triton": "triton_poi_fused_add_mul_native_layer_norm_native_layer_norm_backward_12",
    "scale": "scale<float, 4>",
    "scale 8": "scale<float, 8>",
}


def samples(given):
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def values(given):
    """Each with the unit that its name suggests."""
    units = {"pct": "percent", "bytes": "byte"}
    return {
        name: Value(samples(value), next((unit for word, unit in units.items() if word in name), ""))
        for name, value in (given or {}).items()
    }


def grid(name, ns, **facts):
    return Grid(name, duration_ns=Samples(samples(ns)), facts={} if name == GRAPH else {"symbol": name, **facts})


def launch(name, ns, metrics=None, counts=None, *, inside=(), **more):
    """A time or a value is one sample, or a list of them."""
    more.setdefault("grids", (grid(name, ns),))
    span = Samples(samples(ns))
    return Range(name, (*inside, name), span_ns=span, metrics=values(metrics), counts=values(counts), **more)


def graph(kernels, metrics=None, *, busy_ns=None, evidence=None, **more):
    """One that was measured whole: a grid for itself, and then one for each (name, time) in it."""
    busy_ns = busy_ns or sum(ns for _, ns in kernels)
    grids, seen = [grid(GRAPH, busy_ns)], Counter()
    for name, ns in kernels:
        seen[name] += 1
        grids.append(grid(name if seen[name] == 1 else f"{name} #{seen[name]}", ns, symbol=name, kernel=name))
    evidence = {"whole_graph": "was asked for whole", **(evidence or {})}
    return launch(GRAPH, busy_ns, metrics, grids=tuple(grids), evidence=evidence, **more)


def loads(dram, l2, l1, compute, issue=0, integer=None):
    """The other counters of a part read half as much."""
    percentages = {"dram": dram, "l2": l2, "l1": l1, "compute": compute, "issue": issue, "integer": integer}
    return {
        name: percent if name == LOADS[part][-1] else percent / 2
        for part, percent in percentages.items()
        if percent is not None
        for name in LOADS[part]
    }


def dram(read, written=0):
    return {"dram.read_bytes": read, "dram.write_bytes": written}


def by_kernel(launches, environment=H200, **settings):
    settings = {"per_kernel": True, "repeat": 1, "passes": 1, "cache": "cold", **settings}
    return Result("run", tuple(numbered(launches, Counter())), environment, settings)


def times_only(launches):
    return by_kernel(launches, {"gpu": "NVIDIA H200"}, passes=0, sets=["time"], cache="keep", restored=False)


def training(steps=3):
    """Every name of NAMES in each step, each shorter than the last, with the roofline set."""
    step = []
    for place, (key, name) in enumerate(NAMES.items()):
        ns = 500_000 * 0.7**place
        if key.startswith(("nvjet", "flash", "xmma", "cutlass")):
            flops = {"flops.tensor_bf16": ns * 8e5 * 0.93**place, "flops.fp32": ns * 300}
            metrics = flops | dram(ns * 600, ns * 200) | loads(16.7, 48.1, 69.6, 90.0)
        else:
            flops = {"flops.tensor_bf16": 0, "flops.fp32": 0 if key == "copy" else ns * 9000 / place}
            metrics = flops | dram(ns * 2100, ns * 2100) | loads(87.5, 56.6, 15.2, 5.8)
        counts = {SM_READS: 1000, SM_READ_HITS: 50 * place}
        metrics |= {"flops.fp64": 0, "l2.read_hit_pct": 5 * place}
        step.append(launch(name, ns, metrics, counts, inside=("step", "forward" if place < 9 else "backward")))
    return by_kernel(step * steps, sets=["roofline"], passes=4)


def saved(result, folder, name="r"):
    result.save(path := folder / f"{name}.json")
    return path


def table_rows(text):
    """A row's other cells, by its first. Of several tables with that row, the first one counts."""
    rows = {}
    for first, *others in (re.split(r"\s{2,}", line) for line in text.splitlines()):
        if others:
            rows.setdefault(first, others)
    return rows
