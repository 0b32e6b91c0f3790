"""A test that fails when an operation starts to read more memory than it needs. Run it with pytest."""

import pytest
import torch

SIZES = [1 << 10, 1 << 16, 1 << 20, 1 << 26]


def scaled_sum(x, y):
    return torch.add(x, y, alpha=2)  # `x + 2 * y` would read a temporary as well, and fail


@pytest.mark.parametrize("size", SIZES)
def test_reads_each_input_once(gpu_profile, size, function=scaled_sum):
    x, y = torch.ones(2, size, device="cuda")
    # Count what the SMs ask of L2. A small temporary stays there, so DRAM's counters would miss it.
    sectors = (x.nbytes + y.nbytes) // 32
    gpu_profile(lambda: function(x, y), f"l2.read_sectors>{1.05 * sectors:.0f}")
