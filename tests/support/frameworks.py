"""A sum over 1 GiB in each framework. Each function sets its data up and returns the work."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
COUNT = 1 << 28


def on(stream):
    """Makes one of cuptiprof's streams PyTorch's current one."""
    import torch

    return torch.cuda.stream(torch.cuda.ExternalStream(int(stream)))


def in_torch():
    import torch

    return torch.ones(COUNT, device="cuda").sum


def on_side_stream():
    import torch

    x, side = torch.ones(COUNT, device="cuda"), torch.cuda.Stream()

    def work():
        with torch.cuda.stream(side):
            x.sum()

    return work


def in_graph():
    import torch

    x, graph = torch.ones(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = x.sum()
    return lambda keep=(x, total): graph.replay()


def in_triton():
    import torch

    from support.triton_kernels import partial_sums

    x, out = torch.ones(COUNT, device="cuda"), torch.empty(COUNT // 4096, device="cuda")
    return lambda: partial_sums[(COUNT // 4096,)](x, out, 4096)


def in_cupy():
    import cupy

    x = cupy.ones(COUNT, cupy.float32)
    return lambda: x.sum()


def in_jax():
    import jax.numpy

    x = jax.numpy.ones(COUNT).block_until_ready()
    return lambda: x.sum()


SUMS = {
    "torch": in_torch,
    "side stream": on_side_stream,
    "graph": in_graph,
    "triton": in_triton,
    "cupy": in_cupy,
    "jax": in_jax,
}
