"""Sixteen sums over 8 MiB: alone, and then while another stream scales 1 GiB again and again."""

import torch

small, large = torch.ones(1 << 21, device="cuda"), torch.ones(1 << 28, device="cuda")
victim, enemy = torch.cuda.Stream(priority=-1), torch.cuda.Stream()
torch.cuda.synchronize()

for name, laps in (("warm-up", 1), ("alone", 0), ("beside", 16)):
    with torch.cuda.nvtx.range(name):
        with torch.cuda.stream(enemy):
            for _ in range(laps):
                large.mul_(1)
        with torch.cuda.stream(victim):
            for _ in range(16):
                total = small.sum()
                torch.cuda._sleep(200_000)
        torch.cuda.synchronize()
print(total.item())
