"""What a neighbour on other SMs does to a PyTorch step whose weights fit in L2."""

import torch

import cuptiprof

weights = torch.randn(2048, 1024, device="cuda")  # 8 MiB


def decode():
    for _ in range(8):
        weights.sum(dim=1)


result = cuptiprof.contend(victim=decode, enemy="chase:size=4L2", gap="100us")
print(result)
