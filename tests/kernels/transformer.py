"""A transformer's forward pass, in a loop: python transformer.py --help"""

import argparse
import hashlib
import time

import torch
from torch import nn

WIDTH = 768


def make_step(layers=24, tokens=4096, graph=False):
    """Each step starts from the last one's output, so a step that ran twice or not at all would show."""
    torch.manual_seed(0)
    options = {"device": "cuda", "dtype": torch.bfloat16}
    layer = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, 0, "gelu", batch_first=True, **options)
    layer.requires_grad_(False)
    state = torch.randn(max(tokens // 512, 1), min(tokens, 512), WIDTH, **options)

    def step():
        x = state
        for _ in range(layers):
            x = layer(x)
        state.copy_(x)

    if graph:
        step()
        with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
            step()
        return captured.replay, state, step
    return step, state


def seconds_a_step(step, steps):
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return sorted(times)[steps // 2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--graph", action="store_true")
    parser.add_argument("--pace", type=int, nargs="+", help="print a step's seconds at each of these numbers of tokens")
    given = parser.parse_args()
    if given.pace:
        print(*(seconds_a_step(make_step(given.layers, tokens)[0], given.steps) for tokens in given.pace))
    else:
        step, state, *_ = make_step(given.layers, graph=given.graph)
        for _ in range(given.steps):
            with torch.cuda.nvtx.range("step"):
                step()
        print(hashlib.sha1(state.cpu().view(torch.uint8).numpy()).hexdigest())
