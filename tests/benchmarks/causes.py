"""How much of a slowdown `contend --why` explains, for PyTorch victims and enemies. It needs a GPU.

python tests/benchmarks/causes.py [--full]
"""

import sys
import time

import torch
from torch.nn.functional import gelu
from torch.nn.functional import scaled_dot_product_attention as attention

import cuptiprof

ON_GPU = {"device": "cuda", "dtype": torch.bfloat16}
CAUSES = ("fewer-sms", "waiting", "clock", "l2-bandwidth", "dram-bandwidth", "l2-capacity", "unexplained")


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


def main():
    enemies = {make.__name__: make() for make in (gemm, prefill, scale, fill)}
    print("| victim | enemy | whole GPU | contended |", " | ".join(CAUSES), "| of the enemy's part |")
    for make in (decode, causal_attention, elementwise):
        victim = make()
        for name, enemy in enemies.items():
            started = time.monotonic()
            result = cuptiprof.contend(victim, enemy, why=True, repeat=6)
            if "--full" in sys.argv:
                print(result, f"{time.monotonic() - started:.1f} s", file=sys.stderr)
                result.save(f"{make.__name__}-{name}.json")
            parts = {each.cause: each.ns.median for each in result["together"].causes}
            gained, contended = sum(parts.values()), result["together"].grid("victim").time_ns.median
            cells = [f"{(contended - gained) / 1000:,.0f} us", f"{contended / 1000:,.0f} us"]
            cells += [f"{round(100 * parts[cause] / gained)}%" if cause in parts else "not tried" for cause in CAUSES]
            cells.append(f"{round(100 * parts['unexplained'] / (gained - parts['fewer-sms']))}%")
            print(f"| {make.__name__} | {name} |", " | ".join(cells), "|")
    print(result.environment["gpu"])


if __name__ == "__main__":
    main()
