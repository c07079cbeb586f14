"""What text models need of the CUDA device: products with packed weights, attention, and decoding.

Weights are random, and each timing moves far more bytes than the GPU's caches hold.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import save_file
from text_generation import Work, random_prompts, rate

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph.text import Generator

# Llama 3's 8B.
LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, FEATURES, VOCABULARY = 32, 4096, 14336, 32, 8, 128, 128256
rng = np.random.default_rng(0)


def seconds(run: Callable[[], Any], repeats: int = 15) -> float:
    times = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def timed(graph: mg.Graph, outputs: Any, *inputs: torch.Tensor) -> float:
    exe, feeds = graph.compile(outputs, device="cuda"), [mg.from_dlpack(tensor) for tensor in inputs]
    return seconds(lambda: exe(*feeds))


@cache
def bandwidth() -> float:
    """Bytes a second that a large copy reads and writes."""
    source, target = (torch.randn(2**29, device="cuda") for _ in range(2))
    return 2 * source.nbytes / seconds(lambda: target.copy_(source))


@cache
def noise() -> np.ndarray:
    """Bytes that are small, ordinary numbers wherever a format reads them as a scale."""
    return np.tile(rng.integers(0x04, 0x14, 2**24, np.uint8), 5)


class Weights:
    """Hands out weights that differ, and counts their bytes."""

    def __init__(self, graph: mg.Graph, format: str) -> None:
        self.graph, self.format, self.count, self.nbytes = graph, format, 0, 0

    def take(self, *shape: int) -> np.ndarray:
        self.count += 1
        self.nbytes += (size := int(np.prod(shape)))
        return noise()[64 * self.count :][:size].reshape(shape)

    def packed(self, outputs: int, inputs: int) -> mg.Tensor:
        elements, size = _core.block_formats()[self.format]
        data = self.graph.constant(self.take(outputs, inputs // elements * size))
        has_scales = self.format.startswith("gguf")
        parts = () if has_scales else (self.take(outputs, inputs // 16).view(np.float16), 8)
        return mg.nn.dequantize(data, *parts, format=self.format, dtype=mg.float16)


def products() -> None:
    print("| Format | Rows | µs | Share of a copy's bandwidth | TFLOP/s |\n|---|--:|--:|--:|--:|")
    cases = [
        (format, 1) for format in ("u4", "gguf:q4_0", "gguf:q4_k", "gguf:iq4_xs", "gguf:q6_k", "gguf:q8_0")
    ]
    for format, rows in cases + [("gguf:q4_0", rows) for rows in (2, 4, 16, 64, 256, 2048)]:
        graph, pairs = mg.Graph(), 16
        weights = Weights(graph, format)
        layers = [(weights.packed(HIDDEN, WIDTH), weights.packed(WIDTH, HIDDEN)) for _ in range(pairs)]
        # Short products go round several times, so that the host's share of a call is small.
        chain = layers * (8 if rows <= 64 else 1)
        x = y = graph.placeholder((rows, WIDTH), mg.float16)
        for up, down in chain:
            y = x + mg.tanh(mg.nn.linear(mg.tanh(mg.nn.linear(y, up)), down))
        each = timed(graph, y, torch.randn(x.shape, device="cuda").half()) / (2 * len(chain))
        share, flops = weights.nbytes / (2 * pairs) / each / bandwidth(), 2 * rows * WIDTH * HIDDEN / each
        print(f"| `{format}` | {rows} | {each * 1e6:.1f} | {share:.0%} | {flops / 1e12:.0f} |", flush=True)


def attention() -> None:
    print("| Batch, heads, length, features | Causal | mpsgraph, µs | PyTorch, µs |\n|---|---|--:|--:|")
    repeats = 8
    for shape, causal in [
        ((64, 12, 197, 64), False),
        ((16, 6, 1500, 64), False),
        ((1, 32, 4096, 64), True),
        ((1, 32, 4096, 128), True),
    ]:

        def chain(nn: Any, q: Any, k: Any, v: Any, causal: bool = causal) -> Any:
            for _ in range(repeats):
                q = nn.scaled_dot_product_attention(q, k, v, is_causal=causal)
            return q

        graph, inputs = mg.Graph(), [torch.randn(shape, device="cuda").half() for _ in "qkv"]
        ours = timed(graph, chain(mg.nn, *(graph.placeholder(shape, mg.float16) for _ in "qkv")), *inputs)
        theirs = seconds(lambda inputs=inputs, chain=chain: chain(F, *inputs))
        cells = f"{'yes' if causal else 'no'} | {ours / repeats * 1e6:.0f} | {theirs / repeats * 1e6:.0f}"
        print(f"| {', '.join(map(str, shape))} | {cells} |", flush=True)


def paged_attention() -> None:
    sequences, length, page, repeats = 32, 4096, 16, 8
    count, graph = sequences * length // page, mg.Graph()
    inputs = [torch.randn(sequences, HEADS, 1, FEATURES, device="cuda").half()]
    inputs += [torch.randn(count, KEY_HEADS, page, FEATURES, device="cuda").half() for _ in "kv"]
    query, keys, values = (graph.placeholder(tensor.shape, mg.float16) for tensor in inputs)
    pages = rng.permutation(count).reshape(sequences, -1)
    for _ in range(repeats):
        query = mg.nn.cached_attention(query, keys, values, ends=length, pages=pages)
    share = repeats * 2 * inputs[1].nbytes / timed(graph, query, *inputs) / bandwidth()
    print(f"One query for each of {sequences} paged sequences of {length}: {share:.0%} of a copy's bandwidth")


def write_model(folder: Path) -> int:
    """In MLX's 4-bit format. Returns the bytes that a decoding step reads: all but the embedding table."""
    group, keys = 64, KEY_HEADS * FEATURES
    matrices = {"model.embed_tokens": (VOCABULARY, WIDTH), "lm_head": (VOCABULARY, WIDTH)}
    tensors = {"model.norm.weight": np.ones(WIDTH, np.float16)}
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        for name, rows in {"q": WIDTH, "k": keys, "v": keys, "o": WIDTH}.items():
            matrices[f"{layer}.self_attn.{name}_proj"] = rows, WIDTH
        for name, shape in {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}.items():
            matrices[f"{layer}.mlp.{name}_proj"] = shape
        for name in "input", "post_attention":
            tensors[f"{layer}.{name}_layernorm.weight"] = np.ones(WIDTH, np.float16)
    codes = rng.integers(0, 2**32, VOCABULARY * WIDTH // 8, np.uint32)
    for name, (rows, columns) in matrices.items():
        tensors[f"{name}.weight"] = codes[: rows * columns // 8].reshape(rows, -1)
        tensors[f"{name}.scales"] = np.full((rows, columns // group), 2**-9, np.float16)
        tensors[f"{name}.biases"] = np.full((rows, columns // group), -7.5 * 2**-9, np.float16)
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "quantization": {"group_size": group, "bits": 4},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return sum(tensor.nbytes for name, tensor in tensors.items() if "embed_tokens" not in name)


def decoding() -> None:
    """`Generator`, with 512 tokens in its cache, and the host's time included."""
    with tempfile.TemporaryDirectory() as folder:
        nbytes, work = write_model(Path(folder)), Work(512)
        generator, prompts = Generator(folder, device="cuda", context=2048), random_prompts(work)

        def complete(prompts: list[list[int]], count: int) -> None:
            generator.generate_many(prompts, max_tokens=count, ignore_eos=True)

        complete(prompts, 2)
        tokens = statistics.median(rate(complete, work, 64, prompts) for _ in range(5))
    share = tokens * nbytes / bandwidth()
    print(f"8B in 4 bits: {tokens:.0f} tokens/s, {share:.0%} of a copy's bandwidth")


def main() -> None:
    parts = {part.__name__: part for part in (products, attention, paged_attention, decoding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    chosen = parser.parse_args().parts
    print(f"{torch.cuda.get_device_name()}; a copy moves {bandwidth() / 1e12:.2f} TB/s")
    for name in chosen:
        print()
        parts[name]()


if __name__ == "__main__":
    main()
