"""Launches in each way that hides a kernel's owner: from a CUDA graph, torch.compile, Triton and CuPy."""

import cupy
import torch
import triton
import triton.language as tl
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 2048


@triton.jit
def double(values, BLOCK: tl.constexpr):
    places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, 2 * tl.load(places))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH, bias=False), nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        wide = self.up(x)  # up
        wide = wide.sin() * 2  # activation
        return self.down(wide)  # down


class Captured(nn.Sequential):
    pass


class Compiled(nn.Sequential):
    pass


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(self[1], checkpoint(self[0], x, use_reentrant=True), use_reentrant=False)


def make_step():
    torch.manual_seed(0)
    x = torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    values, array = torch.zeros(1 << 20, device="cuda"), cupy.zeros(1 << 20)
    captured, compiled, saving = (kind(Block(), Block()).to(x) for kind in (Captured, Compiled, Checkpointed))
    compiled = torch.compile(compiled)
    with torch.no_grad():
        captured(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            output = captured(x)

    @torch.cuda.nvtx.range("step")
    def step(model=captured):  # the graph does not keep its weights alive
        graph.replay()
        compiled(x).sum().backward()
        saving(x).sum().backward()
        double[(1 << 10,)](values, 1 << 10)  # triton
        cupy.cos(array)  # cupy
        return output.float().sum().item()

    return step


if __name__ == "__main__":
    work = make_step()
    print({work() for _ in range(40)})
