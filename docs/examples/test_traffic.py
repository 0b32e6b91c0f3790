"""A test that fails when an operation starts to read more memory than it needs. Run it with pytest."""

import torch

import cuptiprof


def scaled_sum(x, y):
    return torch.add(x, y, alpha=2)  # `x + 2 * y` would read a temporary as well, and fail


def test_reads_each_input_once(function=scaled_sum):
    x, y = torch.ones(2, 1 << 26, device="cuda")
    [measured] = cuptiprof.profile(lambda: function(x, y), metrics="dram.read_bytes")
    assert measured["dram.read_bytes"].median < 1.05 * (x.nbytes + y.nbytes)
