"""Trains GPT-2 on random tokens. Its only concession to a profiler is an NVTX range around each step."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
with torch.device("cuda"):
    model = GPT2LMHeadModel(GPT2Config()).bfloat16()
    tokens = torch.randint(50257, (8, 1024))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for _ in range(12):
    with torch.cuda.nvtx.range("step"):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
print(f"loss {loss.item():.1f}")
