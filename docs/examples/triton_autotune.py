"""Ranks a Triton matmul's tile orders by the DRAM bytes that they read."""

import torch
import triton
import triton.language as tl

import cuptiprof

N, TILE, DEPTH = 8192, 128, 64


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

# One replay loop for all candidates: the counters are started once, and each kernel compiles in the warm-up.
with cuptiprof.Profiler(metrics="dram.read_bytes", repeat=3) as prof:
    for _ in prof.replays():
        for band in (1, 8, 64):
            with prof.range(f"band={band}"):
                matmul[((N // TILE) ** 2,)](a, b, c, N, TILE, DEPTH, band, num_warps=8)

for each in sorted(prof.result, key=lambda each: each["dram.read_bytes"].median):
    print(f"{each.name:8} {each['dram.read_bytes'].median / 2**20:6.0f} MiB {each.span_ns.median / 1e6:6.2f} ms")
