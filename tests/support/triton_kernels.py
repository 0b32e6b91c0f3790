import triton
import triton.language as tl


@triton.jit
def partial_sums(x, out, block: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * block + tl.arange(0, block))))


@triton.jit
def add_mean_of_rows(x, out, n, rows: tl.constexpr, block: tl.constexpr):
    """Reads `out` and that many rows of `x`, each once."""
    tl.static_assert(rows <= 4)
    places = tl.program_id(0) * block + tl.arange(0, block)
    total = tl.zeros((block,), tl.float32)
    for row in tl.static_range(rows):
        total += tl.load(x + row * n + places)
    tl.store(out + places, tl.load(out + places) + total * (1 / rows))
