"""Has Triton and Numba compile a kernel each, with no GPU, and writes their PTX: python generate.py FOLDER"""

import re
import sys
from pathlib import Path

import triton
from numba import cuda, float32
from triton.backends.compiler import GPUTarget

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.triton_kernels import partial_sums


def double(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = 2 * x[i]


source = triton.compiler.ASTSource(partial_sums, {"x": "*fp32", "out": "*fp32", "block": "constexpr"}, {"block": 4096})
for name, ptx in {
    "triton": triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"],
    "numba": cuda.compile_ptx(double, (float32[::1], float32[::1]), cc=(7, 5))[0],
}.items():
    ptx = re.sub(r"(?s)\t\.section\t\.debug_(abbrev|info)\s*\{.*?\}\n", "", ptx)  # they spell out the source's folder
    Path(sys.argv[1], f"{name}.ptx").write_text(re.sub(r'(\.file\s+\d+\s+")[^"]*/', r"\1", ptx))
