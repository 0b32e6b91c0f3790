"""Nested ranges in a transformer block. A parent includes its children."""

import torch
from torch import nn

import cuptiprof

WIDTH = 2048
options = {"device": "cuda", "dtype": torch.bfloat16}
norm = nn.LayerNorm(WIDTH, **options)
attention = nn.MultiheadAttention(WIDTH, 16, batch_first=True, **options)
mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH, **options), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH, **options))
x = torch.randn(4, 1024, WIDTH, **options)

with torch.no_grad(), cuptiprof.Profiler(metrics=["l2.read_hit_pct", "dram.read_bytes"]) as prof:
    for _ in prof.replays():
        with prof.range("block"):
            with prof.range("attention"):
                h = norm(x)
                y = x + attention(h, h, h, need_weights=False)[0]
            with prof.range("mlp"):
                y = y + mlp(norm(y))

print(prof.result)
