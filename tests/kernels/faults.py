"""Steps that each have one fault. A function returns its step, with the change that is advised if `fixed`."""

import itertools
import time

import torch

SIZE = 4096


def matrix(size=SIZE, dtype=torch.bfloat16):
    return torch.zeros(size, size, device="cuda", dtype=dtype)  # zeros draw too little power to lower the clock


def products(x, count=16):
    for _ in range(count):
        y = x @ x
    return y[0].sum()


def tuned():
    x = matrix()
    return lambda: products(x)


class SlowSamples(torch.utils.data.IterableDataset):
    def __iter__(self):
        for number in itertools.count():
            time.sleep(0.008)
            yield number


def loader(fixed):
    x, batches = matrix(), iter(torch.utils.data.DataLoader(SlowSamples(), None, num_workers=4 if fixed else 1))

    def step():
        next(batches)  # the fault of loader
        products(x).item()

    return step


def host(fixed):
    x = matrix()

    def step():
        total = products(x)
        if not fixed:
            total.item()
        time.sleep(0.002)  # the fault of host
        total.item()

    return step


def pageable_copy(fixed):
    x, pinned = matrix(), torch.empty(SIZE, SIZE, dtype=torch.bfloat16, pin_memory=True)

    def step():
        products(x)
        pinned.copy_(x, non_blocking=True) if fixed else x.cpu()  # the fault of pageable-copy

    return step


def copy(fixed):
    x, batch, pinned = matrix(), matrix(), torch.empty(SIZE, SIZE, dtype=torch.bfloat16, pin_memory=True)
    stream = torch.cuda.Stream() if fixed else torch.cuda.current_stream()

    def step():
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            batch.copy_(pinned, non_blocking=True)  # the fault of copy
        products(x)
        torch.cuda.current_stream().wait_stream(stream)

    return step


def wait(fixed):
    x = matrix(SIZE * 3 // 4)

    def step():
        for _ in range(16):
            total = products(x, 1)
            total if fixed else total.item()  # the fault of wait
        x[0].zero_()

    return step


def launches(fixed):
    x = matrix(128)

    def step():
        products(x, 100)

    if not fixed:
        return step
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def activation(x):
    return x.float().mul(3).add(1).tanh().bfloat16()  # the fault of fuse


def fuse(fixed):
    x, large, function = matrix(), matrix(2 * SIZE), torch.compile(activation) if fixed else activation
    return lambda: (products(x, 8), x @ x, function(large))


def optimizer(fixed):
    x, weights = matrix(), [matrix(dtype=torch.float32).requires_grad_() for _ in range(6)]
    for each in weights:
        each.grad = torch.zeros_like(each)
    adam = torch.optim.AdamW(weights, fused=fixed or None)

    def step():
        products(x)
        adam.step()  # the fault of optimizer

    return step


def tensor_cores(fixed):
    x = matrix(dtype=torch.bfloat16 if fixed else torch.float32)
    return lambda: products(x, 2)


def unaligned(fixed):
    x = matrix(SIZE if fixed else SIZE - 1)
    return lambda: products(x, 4)
