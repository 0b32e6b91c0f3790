"""A PyTorch script that knows nothing of any profiler."""

import os
import sys

import torch

x = torch.ones(1 << 26, device="cuda")  # 256 MiB
y = torch.zeros(1 << 27, device="cuda")
for _ in range(2):
    with torch.cuda.nvtx.range("step"):
        with torch.cuda.nvtx.range("forward \N{GREEK SMALL LETTER ALPHA}"):
            x.sum()
        y.add_(1)
if "--graph" in sys.argv:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()), torch.cuda.nvtx.range("captured"):
        x.sum()
    with torch.cuda.nvtx.range("replayed"):
        graph.replay()
print("y is", y[-1].item(), "rank", os.environ.get("RANK"))
sys.exit(7 if "--fail" in sys.argv else 0)
