"""Trains a small transformer with no NVTX, and prints its last loss: python training_loop.py --help

On stderr it gives the mean of its later steps by CUDA events, in milliseconds.
"""

import argparse
import contextlib
import sys
import time

import torch
from torch import nn

WIDTH, WORDS, WARM_UP = 1024, 16384, 5


def make_step(tokens=8192, layers=2):
    torch.manual_seed(0)
    with torch.device("cuda"):
        layer = nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True)
        blocks = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        model = nn.Sequential(nn.Embedding(WORDS, WIDTH), blocks, nn.Linear(WIDTH, WORDS))
        batch = torch.randint(WORDS, (max(tokens // 512, 1), min(tokens, 512)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, model


def train(step, steps):
    """Returns the last loss, and the mean milliseconds of a step that is warm."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for number in range(steps):
        if number == WARM_UP:
            start.record()
        loss = step()
    end.record()
    end.synchronize()
    return loss, start.elapsed_time(end) / (steps - WARM_UP)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192], help="a loop for each")
    parser.add_argument("--torch-profiler", action="store_true")
    parser.add_argument("--pause", type=float, default=0, help="seconds before each step")
    given = parser.parse_args()
    with torch.profiler.profile() if given.torch_profiler else contextlib.nullcontext():
        for tokens in given.tokens:
            work, _ = make_step(tokens)
            loss, milliseconds = train(
                lambda work=work: (given.pause and time.sleep(given.pause)) or work(), given.steps
            )
            print(f"loss {loss:.1f}")
            print(f"step {milliseconds}", file=sys.stderr, flush=True)
