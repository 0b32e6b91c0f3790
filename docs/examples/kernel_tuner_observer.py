"""Tunes a transpose's block shape with Kernel Tuner, and shows what each shape costs in sectors."""

import numpy as np
from kernel_tuner import tune_kernel

from cuptiprof.adapters.kernel_tuner import Observer

N = 2048
SOURCE = """
__global__ void transpose(float *out, const float *in, int n) {
    int x = blockIdx.x * block_size_x + threadIdx.x;
    int y = blockIdx.y * block_size_y + threadIdx.y;
    out[x * n + y] = in[y * n + x];
}
"""
matrix = np.random.default_rng(0).random((N, N), np.float32)
fewest_sectors = matrix.nbytes / 32

with Observer(["l1.load_sectors", "l2.write_sectors"], repeat=3) as observer:
    results, environment = tune_kernel(
        "transpose",
        SOURCE,
        (N, N),
        [np.zeros_like(matrix), matrix, np.int32(N)],
        {"block_size_x": [2, 8, 32], "block_size_y": [16]},
        answer=[matrix.T.copy(), None, None],
        lang="nvcuda",
        observers=[observer],
        metrics={
            "loads/ideal": lambda result: result["l1.load_sectors"] / fewest_sectors,
            "writes/ideal": lambda result: result["l2.write_sectors"] / fewest_sectors,
        },
        objective="kernel_time",
        objective_higher_is_better=False,
    )
