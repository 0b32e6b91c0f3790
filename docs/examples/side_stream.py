"""Six GEMMs by themselves, then beside a sum on a second stream, and then beside a copy. Those also run alone."""

import torch

a, b = (torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16) for _ in range(2))
large, side = torch.ones(1 << 29, device="cuda"), torch.cuda.Stream()
target = torch.empty_like(large)
for step in range(60):
    for neighbour in (lambda: None, large.sum, lambda: target.copy_(large)):
        with torch.cuda.stream(side):
            neighbour()
        for _ in range(6):
            a @ b
        torch.cuda.synchronize()
    if step % 2:
        large.sum(), target.copy_(large)
    torch.cuda.synchronize()
