"""How much of a slowdown `contend --why` explains, for PyTorch victims and enemies. It needs a GPU.

python tests/benchmarks/causes.py [--fresh] [--full] [NAME ...]

The stand-ins were tuned on the default pairs. Those of --fresh were fixed before any was run, and are not for tuning.
With names, only the pairs that have one of those functions are run.
"""

import sys
import time
from functools import cache
from itertools import product

import torch
from torch.nn.functional import gelu
from torch.nn.functional import scaled_dot_product_attention as attention

import cuptiprof

ON_GPU = {"device": "cuda", "dtype": torch.bfloat16}
CAUSES = ("fewer-sms", "waiting", "clock", "l2-bandwidth", "dram-bandwidth", "l2-capacity", "queues", "unexplained")


def new(*shape):
    return torch.randn(*shape, **ON_GPU)


def layer(width):
    made = torch.nn.TransformerEncoderLayer(width, width // 128, 4 * width, batch_first=True, **ON_GPU)
    return made.eval().requires_grad_(False)


def decode():
    """Eight tokens through a layer of width 4,096, each with a cache of 2,048."""
    block, tokens, (keys, values) = layer(4096), new(8, 4096), new(2, 8, 32, 2048, 128)
    weight = block.self_attn.in_proj_weight

    def step():
        queries = (block.norm1(tokens) @ weight.T)[:, :4096].reshape(8, 32, 1, 128)
        mixed = tokens + block.self_attn.out_proj(attention(queries, keys, values).flatten(1))
        return mixed + block.linear2(gelu(block.linear1(block.norm2(mixed))))

    return step


def causal_attention():
    queries, keys, values = new(3, 1, 16, 4096, 128)
    return lambda: attention(queries, keys, values, is_causal=True)


def elementwise():
    """Its 12 MiB fit in L2."""
    first, second, third = new(3, 2 << 20)
    return lambda: [torch.add(first, second, out=third) for _ in range(32)]


def gemm():
    left, right = new(8192, 4096), new(4096, 4096)
    return lambda: left @ right


def prefill():
    block, prompts = layer(2048), new(2, 2048, 2048)
    return lambda: block(prompts)


def scale():
    target = new(256 << 20)
    return lambda: target.mul_(1)


def fill():
    """Its 262,144 blocks are so short that it is bound by handing them out."""
    target = new(256 << 20)
    return lambda: target.fill_(1)


def lookup():
    """Rows of 32 bytes from a table of 2 GiB."""
    table, rows = new(64 << 20, 16), torch.randint(64 << 20, (4 << 20,), device="cuda")
    return lambda: table[rows]


def small_lookup():
    """Single words from a table of 8 MiB."""
    table, places = new(4 << 20), torch.randint(4 << 20, (1 << 20,), device="cuda")
    return lambda: [table.take(places) for _ in range(4)]


def norm():
    rows = new(4096, 4096)
    return lambda: torch.nn.functional.layer_norm(rows, (4096,))


def softmax():
    logits = new(2048, 32768)
    return lambda: logits.softmax(-1)


def gemv():
    weights, vector = new(14336, 4096), new(4096)
    return lambda: weights @ vector


def convolution():
    images, weights = new(16, 64, 56, 56), new(64, 64, 3, 3)
    return lambda: torch.nn.functional.conv2d(images, weights, padding=1)


def sort():
    keys = new(1 << 20).float()
    return keys.sort


def total():
    return new(256 << 20).sum


def transpose():
    source, target = new(2, 8192, 8192)
    return lambda: target.copy_(source.T)


def fp32_gemm():
    left, right = new(2, 2048, 2048).float()
    return lambda: left @ right


def batch_norm():
    images, mean, variance = new(32, 128, 28, 28), new(128), new(128).abs()
    return lambda: torch.nn.functional.batch_norm(images, mean, variance)


def running_sum():
    rows = new(2048, 4096)
    return lambda: rows.cumsum(-1)


def small_gemm():
    left, right = new(512, 2048), new(2048, 2048)
    return lambda: left @ right


def top_k():
    logits = new(64, 32768)
    return lambda: logits.topk(50)


def loss():
    logits, labels = new(1024, 32768), torch.randint(32768, (1024,), device="cuda")
    return lambda: torch.nn.functional.cross_entropy(logits, labels)


def cast():
    return new(128 << 20).float


def scatter():
    """Rows of 512 bytes, to random places in 256 MiB."""
    source, target = new(2, 1 << 19, 256)
    places = torch.randperm(1 << 19, device="cuda")
    return lambda: target.index_copy_(0, places, source)


def activation():
    hidden = new(8192, 16384)
    return lambda: gelu(hidden)


def batched_gemm():
    left, right = new(2, 256, 512, 512)
    return lambda: left @ right


def concatenate():
    keys, latest = new(8, 32, 4096, 128), new(8, 32, 1, 128)
    return lambda: torch.cat((keys, latest), 2)


TUNING = [
    *product((decode, causal_attention, elementwise), (gemm, prefill, scale, fill)),
    (norm, total),
    (norm, lookup),
    (gemv, softmax),
    (gemv, transpose),
    (small_lookup, total),
    (small_lookup, lookup),
    (sort, gemm),
    (sort, softmax),
    (convolution, transpose),
    (softmax, fp32_gemm),
]
FRESH = [
    (batch_norm, cast),
    (batch_norm, scatter),
    (running_sum, activation),
    (running_sum, batched_gemm),
    (small_gemm, cast),
    (small_gemm, scatter),
    (top_k, activation),
    (top_k, concatenate),
    (loss, batched_gemm),
    (loss, concatenate),
]


def main():
    made, names = cache(lambda make: make()), {word for word in sys.argv[1:] if not word.startswith("--")}
    print("| victim | enemy | whole GPU | contended |", " | ".join(CAUSES), "| of the enemy's part |")
    for pair in FRESH if "--fresh" in sys.argv else TUNING:
        victim, enemy = (make.__name__ for make in pair)
        if names and names.isdisjoint((victim, enemy)):
            continue
        started = time.monotonic()
        result = cuptiprof.contend(*map(made, pair), why=True, repeat=6)
        if "--full" in sys.argv:
            print(result, f"{time.monotonic() - started:.1f} s", file=sys.stderr)
            result.save(f"{victim}-{enemy}.json")
        parts = {each.cause: each.ns.median for each in result["together"].causes}
        gained, contended = sum(parts.values()), result["together"].grid("victim").time_ns.median
        cells = [f"{(contended - gained) / 1000:,.0f} us", f"{contended / 1000:,.0f} us"]
        cells += [f"{round(100 * parts[cause] / gained)}%" if cause in parts else "" for cause in CAUSES]
        cells.append(f"{round(100 * parts['unexplained'] / (gained - parts['fewer-sms']))}%")
        print(f"| {victim} | {enemy} |", " | ".join(cells), "|", flush=True)
    print(result.environment["gpu"])


if __name__ == "__main__":
    main()
