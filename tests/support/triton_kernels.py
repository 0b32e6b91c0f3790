import triton
import triton.language as tl


@triton.jit
def partial_sums(x, out, block: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * block + tl.arange(0, block))))
