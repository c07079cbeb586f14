"""Counts what one greedy decoding step of a 4-bit Llama asks of Metal. Run it under `scripts/standin`.

The model has random weights. Nothing is timed, since the stand-in's speed says nothing of a Mac's.
"""

import argparse
import sys
from dataclasses import dataclass, fields

import numpy as np

import mpsgraph as mg

PAGE = 32
DISPATCH = "dispatchThreadgroups:threadsPerThreadgroup:"
ENCODERS = "computeCommandEncoder", "blitCommandEncoder"
LIMITS = {
    "segments": 0,
    "encoders": 1,
    "commits": 1,
    "host waits, besides the one for the token": 0,
    "dispatches for each layer": 12,
    "bytes moved, over the weights and the used cache": 1.15,
}


@dataclass(frozen=True)
class Llama:
    layers: int = 4
    width: int = 1024
    hidden: int = 2816
    heads: int = 16
    key_heads: int = 4
    vocabulary: int = 8192
    capacity: int = 4096
    used: int = 1000
    format: str = "u4"  # with MLX's scales and biases, or gguf:q4_0
    dtype: str = "float16"

    @property
    def cache_shape(self):
        return self.capacity, self.key_heads, self.width // self.heads


def build(model):
    """The graph of one step over a paged cache, and the bytes of its packed weights."""
    g, rng, sizes = mg.Graph(), np.random.default_rng(0), []
    features = model.cache_shape[-1]

    def weight(rows, columns):
        scales = (rng.uniform(0.5, 1, (rows, columns // 32)) / 4 / columns**0.5).astype(np.float16)
        codes = rng.integers(0, 256, (rows, columns // 32, 16), np.uint8)
        if model.format == "u4":
            scales = scales[:, ::2].copy()
            parts = {"scales": scales, "biases": scales * np.float16(-7.5)}
        else:
            codes, parts = np.concatenate([scales[..., None].view(np.uint8), codes], axis=-1), {}
        sizes.append(codes.nbytes + sum(part.nbytes for part in parts.values()))
        data = g.constant(codes.reshape(rows, -1))
        return mg.nn.dequantize(data, format=model.format, dtype=model.dtype, **parts)

    def linear(x, outputs):
        return mg.nn.linear(x, weight(outputs, x.shape[-1]))

    def norm(x):
        return mg.nn.rms_norm(x, (model.width,), rng.uniform(0.5, 1, model.width).astype(model.dtype), 1e-5)

    def heads(x, count):
        return linear(x, count * features).reshape((1, count, 1, features))

    def cached(rows, name):
        cache = g.placeholder(model.cache_shape, model.dtype, name)
        outputs[name] = mg.scatter_nd(cache, slot, rows[:, :, 0])
        return mg.permute_dims(outputs[name].reshape((-1, PAGE, *model.cache_shape[1:])), (0, 2, 1, 3))

    token, position = (g.placeholder((1,), mg.int64, name) for name in ("token", "position"))
    pages = g.placeholder((1, model.capacity // PAGE), mg.int64, "pages")
    slot = (mg.take(pages[0], position // PAGE) * PAGE + position % PAGE)[None]
    frequencies = (500_000 ** -(np.arange(0, features, 2) / features)).astype(np.float32)
    angles = position[:, None].astype(mg.float32) * frequencies
    turns = mg.cos(angles), mg.sin(angles)

    outputs, table = {}, weight(model.vocabulary, model.width)
    x = mg.nn.embedding(token, table)
    for layer in range(model.layers):
        h = norm(x)
        query = mg.nn.rotary_embedding(heads(h, model.heads), *turns)
        keys = cached(mg.nn.rotary_embedding(heads(h, model.key_heads), *turns), f"keys{layer}")
        values = cached(heads(h, model.key_heads), f"values{layer}")
        h = mg.nn.cached_attention(query, keys, values, ends=position + 1, pages=pages)
        x = x + linear(h.reshape((1, model.width)), model.width)
        h = norm(x)
        x = x + linear(mg.nn.silu(linear(h, model.hidden)) * linear(h, model.hidden), model.width)
    g.outputs = {"next": mg.argmax(mg.nn.linear(norm(x), table), axis=-1), **outputs}
    return g, sum(sizes)


def feeds_for(model):
    """With the pages in a random order, and every cache full of noise."""
    rng = np.random.default_rng(1)
    names = [f"{kind}{layer}" for layer in range(model.layers) for kind in ("keys", "values")]
    return {
        "token": np.array([7]),
        "position": np.array([model.used - 1]),
        "pages": rng.permutation(model.capacity // PAGE)[None],
        **{name: rng.standard_normal(model.cache_shape, np.float32).astype(model.dtype) for name in names},
    }


def count(model):
    """The figures that `LIMITS` names, for a step whose token agrees with the CPU's."""
    import apple_standin

    graph, weight_bytes = build(model)
    feeds = feeds_for(model)
    expected = graph.compile(device="cpu").run(feeds)["next"].tolist()
    exe = graph.compile(device="metal")
    caches = {
        name: mg.TensorData(feeds[name], device="metal", copy=True) for name in exe.outputs.keys() - {"next"}
    }
    steps = exe.plan(feeds | caches)
    with apple_standin.counting_kernel_bytes(), apple_standin.recording() as record:
        token = exe.run(feeds | caches, out=caches)["next"].tolist()
    if token != expected:
        raise AssertionError(f"metal chose the token {token}, and the CPU {expected}")
    used_bytes = sum(feeds[name][: model.used].nbytes for name in caches)
    figures = (
        sum(step.kind == "segment" for step in steps),
        sum(record.selectors[name] for name in ENCODERS),
        record.commits + record.continued_commits,
        record.host_waits,
        record.selectors[DISPATCH] / model.layers,
        record.kernel_bytes / (weight_bytes + used_bytes),
    )
    return dict(zip(LIMITS, figures, strict=True)), steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for field in fields(Llama):
        choices = ("u4", "gguf:q4_0") if field.name == "format" else None
        parser.add_argument(
            f"--{field.name.replace('_', '-')}", type=field.type, default=field.default, choices=choices
        )
    model = Llama(**vars(parser.parse_args()))
    figures, steps = count(model)
    print(model)
    print("kernels:", ", ".join(step.name for step in steps if step.kind == "kernel"))
    for name, figure in figures.items():
        print(f"{name:50}{figure:8.4g}   (at most {LIMITS[name]})")
    sys.exit(any(figure > LIMITS[name] for name, figure in figures.items()))


if __name__ == "__main__":
    main()
