"""A decode step beside a prefill: the decode's own L2 misses, why it slows down, and how to share the GPU."""

import torch
from torch.nn.functional import scaled_dot_product_attention as attention

import cuptiprof

on_gpu = {"device": "cuda", "dtype": torch.bfloat16}
layer = torch.nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True, **on_gpu).eval().requires_grad_(False)
prompts, queries = torch.randn(8, 2048, 1024, **on_gpu), torch.randn(32, 8, 1, 128, **on_gpu)
keys, values = torch.randn(2, 32, 8, 4096, 128, **on_gpu)  # the cache of 32 conversations
pair = {
    "victim": lambda: layer.linear2(layer.linear1(attention(queries, keys, values).flatten(1)).relu()),  # decode
    "enemy": lambda: layer(prompts),  # prefill
}

print(contention := cuptiprof.contend(**pair, why=True))
print(sharing := cuptiprof.split(**pair, max_slowdown="2.5x"))
