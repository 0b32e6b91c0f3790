"""Tunes a Triton matmul's tile order for the fewest bytes read from DRAM."""

import torch
import triton
import triton.language as tl

from cuptiprof.adapters.triton import Bench

N, TILE, DEPTH = 8192, 128, 64
CONFIGS = [triton.Config({"band": band}, num_warps=8) for band in (1, 8, 64)]


@triton.autotune(CONFIGS, key=["n"], do_bench=Bench("dram.read_bytes", repeat=3))
@triton.jit
def matmul(a, b, c, n: tl.constexpr, tile: tl.constexpr, depth: tl.constexpr, band: tl.constexpr):
    # Programs walk down a band of `band` tile rows before they move right.
    tiles = n // tile
    within = tl.program_id(0) % (band * tiles)
    rows = (tl.program_id(0) // (band * tiles) * band + within % band) * tile + tl.arange(0, tile)
    columns = within // band * tile + tl.arange(0, tile)
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, n, depth):
        inner = start + tl.arange(0, depth)
        total += tl.dot(tl.load(a + rows[:, None] * n + inner), tl.load(b + inner[:, None] * n + columns))
    tl.store(c + rows[:, None] * n + columns, total.to(tl.float16))


a, b, c = (torch.randn(N, N, device="cuda", dtype=torch.float16) for _ in range(3))
matmul[((N // TILE) ** 2,)](a, b, c, N, TILE, DEPTH)

for config, (median, _, _) in sorted(matmul.configs_timings.items(), key=lambda pair: pair[1]):
    print(f"band={config.kwargs['band']:<3} {median / 2**20:6.0f} MiB")
