"""Programs that Metal runs with kernels alone, at odd sizes and at the sizes of real models."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import mpsgraph as mg
from mpsgraph import _core, _ops
from mpsgraph._selftest.kernels import as_step
from mpsgraph._selftest.ops import packed_parts

sys.path.append(str(Path(__file__).parents[2] / "bench"))
import metal_step

f16, bf16, f32 = np.float16, ml_dtypes.bfloat16, np.float32
TOLERANCE = {"float16": 3e-3, "bfloat16": 2e-2, "float32": 2e-5}


@dataclass
class Program:
    graph: mg.Graph
    feeds: dict
    kernel: str  # one that it must use

    def expected(self, on_evaluator=True):
        exe = self.graph.compile(device="cpu")
        results = exe._evaluate(self.feeds) if on_evaluator else exe.run(self.feeds)
        return {name: np.asarray(result) for name, result in results.items()}


def assert_agree(results, expected):
    """Floats within their precision, relative to the largest finite one."""
    for name, wanted in expected.items():
        got = np.asarray(results[name])
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if tolerance := TOLERANCE.get(wanted.dtype.name):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def noise(shape, dtype=f32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, f32).astype(dtype)


def program(kernel, function, *arrays):
    graph, feeds = mg.Graph(), {f"x{i}": x for i, x in enumerate(arrays)}
    results = function(*(graph.placeholder(x.shape, x.dtype, name) for name, x in feeds.items()))
    graph.outputs = {f"y{i}": y for i, y in enumerate(results if isinstance(results, tuple) else [results])}
    if kernel not in ("block_linear", "cached_attention"):
        as_step(graph)
    return Program(graph, feeds, kernel)


def project(x, format, outputs, bias=()):
    columns = -(-x.shape[-1] // 256) * 256
    parts, block = packed_parts(format, np.dtype(x.dtype.name), outputs, columns)
    return _ops.primitive("block_linear", [x, *parts, *bias], format=format, block_size=block)


def packed(format, dtype, rows, full):
    outputs, features = (4096, 4096) if full else (19, 1277)
    x, bias = (noise((rows, features)) / 64).astype(dtype), noise(outputs, dtype, 1)
    return program("block_linear", lambda x: project(x, format, outputs, [bias]), x)


def plain(dtype, rows, transposed, full):
    outputs, features = (4096, 4096) if full else (43, 301)
    weight = (noise((outputs, features) if transposed else (features, outputs), seed=1) / 16).astype(dtype)

    def layer(x, residual):
        y = mg.nn.linear(x, weight, noise(outputs, dtype, 2)) if transposed else x @ weight
        return mg.tanh(y) + residual

    return program("linear", layer, noise((rows, features), dtype), noise((rows, outputs), dtype, 3))


def gated(full):
    """The two weights differ in format, as they may in one GGUF file."""
    outputs, features = (14336, 4096) if full else (21, 512)

    def layer(x, scale):
        return mg.nn.gelu(project(x, "gguf:q4_k", outputs)) * project(x, "u4", outputs) * scale

    return program("block_linear", layer, noise((1, 3, features)) / 16, noise(outputs, seed=1))


def embedding(format, full):
    rows, features = (32000, 4096) if full else (23, 256)
    (data, *parts), block = packed_parts(format, np.dtype(f32), rows, features)

    def look_up(tokens):
        table = mg.nn.dequantize(tokens.graph.constant(data), *parts, format=format, block_size=block)
        return mg.nn.embedding(tokens, table)

    return program("elementwise", look_up, np.array([rows - 1, 0, 5]))


def attention(dtypes, heads, queries, features, full, window=None, masked=False, **options):
    """Three sequences over shuffled pages: a full one, a short one, and one that sees nothing."""
    page, pages = (256, 128) if full else (23, 13)
    features = (128, 128) if full else features
    rng = np.random.default_rng(0)
    keys, values = (noise((pages + 2, heads[1], page, size), dtypes[1], size) for size in features)
    keys[0] = values[0] = np.nan
    table = np.stack([1 + rng.permutation(pages + 1)[:pages] for _ in range(3)])
    table[1, 3:] = table[2] = 0
    ends = np.array([[pages * page], [2 * page + 5], [0]]) - np.arange(queries)[::-1]
    arrays = [noise((3, heads[0], queries, features[0]), dtypes[0], 1), keys, values, table, ends]
    if masked:
        mask = noise((1, heads[0], queries, pages * page), dtypes[0], 2)
        mask[..., 1::7], mask[..., 2::5] = -np.inf, ml_dtypes.finfo(dtypes[0]).min
        arrays += [mask, noise(heads[0], seed=3)]

    def attend(query, keys, values, table, ends, mask=None, sinks=None):
        starts = ends - window if window else 0
        return mg.nn.cached_attention(
            query, keys, values, starts=starts, ends=ends, pages=table, mask=mask, sinks=sinks, **options
        )

    return program("cached_attention", attend, *arrays)


def unsplit_attention(full):
    """So many heads fill the GPU without splitting their keys, so a threadgroup takes several rounds."""
    cache = noise((1, 129, 4096 if full else 131, 4), f16)
    attend = partial(mg.nn.cached_attention, ends=cache.shape[2] - 1)
    return program("cached_attention", attend, noise((1, 129, 1, 4), f16, 1), cache, cache[:, ::-1].copy())


def causal_attention(full):
    length = 4096 if full else 131
    arrays = noise((2, 3, 5, 18), f16), noise((2, 3, length, 18), f16, 1), noise((2, 3, length, 7), f16, 2)
    attend = partial(mg.nn.scaled_dot_product_attention, is_causal=True)
    return program("attention", attend, *arrays)


def rotary_with_cache_write(interleaved, full):
    capacity, heads, features = (32768, 8, 128) if full else (29, 3, 22)

    def write(cache, rows, slots, cosine, sine):
        turned = mg.nn.rotary_embedding(rows, cosine, sine, slots, interleaved=interleaved, rotary_dim=14)
        cache = mg.scatter_nd(cache, slots[:, None], mg.permute_dims(turned, (1, 0, 2)))
        view = mg.permute_dims(cache, (1, 0, 2))[None]
        return cache, mg.nn.cached_attention(rows[None], view, view[..., 3:], ends=slots + 1)

    arrays = (
        noise((capacity, heads, features), f16),
        noise((heads, 2, features), f16, 1),
        np.array([capacity - 1, 4]),
    )
    return program(
        "cached_attention", write, *arrays, noise((capacity, 7), seed=2), noise((capacity, 7), seed=3)
    )


def slice_write(full):
    shape = (1, 8, 8192, 128) if full else (2, 3, 9, 5)

    def write(cache, rows, at):
        cache = mg.update_slice(cache, -rows, [0, 1, at, 0])
        return cache, mg.dynamic_slice(cache, [0, 0, at - 1, 1], [1, 3, 3, 4])

    return program("write_slice", write, noise(shape, bf16), noise((1, 2, 2, shape[3]), bf16, 1), np.array(7))


def rows(kernel, function, dtype, full, long=8192):
    return program(kernel, function, (noise((16, long) if full else (3, 301)) * 3 + 1).astype(dtype))


def rms_norm(x):
    return mg.nn.rms_norm(x + x[::-1], x.shape[-1:], noise(x.shape[-1], x.dtype.name, 1), 1e-5)


def layer_norm(x):
    return mg.nn.layer_norm(x, x.shape[-1:], *noise((2, x.shape[-1]), x.dtype.name, 1))


def chain(x):
    whole = (x * 100).astype(mg.int64)
    halves = mg.concat([mg.erf(x[:, ::-2]), mg.exp(x.T[::2].T)], axis=1)
    return halves, mg.where(whole % 7 < 3, whole // 3, whole << 40), mg.take(x, abs(whole[0, :9]) % 3, axis=0)


def llama(format, dtype, full):
    sizes = (1, 4096, 14336, 32, 8, 128256, 32768, 20001) if full else (2, 192, 320, 6, 2, 101, 288, 163)
    model = metal_step.Llama(*sizes, format, dtype)
    return Program(metal_step.build(model)[0], metal_step.feeds_for(model), "argmax")


VOCABULARY = 262144
# Each takes `full`. These few have every shader between them.
EVERYDAY = {
    "llama/u4": partial(llama, "u4", "float16"),
    "gated": gated,
    "plain/float16/rows": partial(plain, f16, 5, True),
    "plain/float32/columns": partial(plain, f32, 9, False),
    "attention/masked": partial(attention, (f32, f16), (6, 2), 3, (37, 22), masked=True, softcap=5.0),
    "layer_norm": partial(rows, "layer_norm", layer_norm, f32),
    "softmax": partial(rows, "softmax", partial(mg.nn.softmax, axis=-1), f32),
    "top_k": partial(rows, "top_k_indices", lambda x: mg.top_k(x, 40).indices, bf16, long=VOCABULARY),
    "running_sum": partial(rows, "cumulative_sum", partial(mg.cumulative_sum, axis=1), f32),
    "maximum": partial(rows, "reduce_max", partial(mg.max, axis=1), f16),
    "chain": partial(rows, "elementwise", chain, f32),
}
FORMATS = {
    f"packed/{format}": partial(packed, format, (f32, f16, bf16)[i % 3], (1, 2, 1, 3, 1, 16, 7, 11)[i % 8])
    for i, format in enumerate(_core.block_formats())
}
OTHERS = {
    "llama/q4_0": partial(llama, "gguf:q4_0", "float32"),
    "plain/float32/rows": partial(plain, f32, 1, True),
    "plain/bfloat16/rows": partial(plain, bf16, 16, True),
    "plain/bfloat16/columns": partial(plain, bf16, 1, False),
    "embedding/q6_k": partial(embedding, "gguf:q6_k"),
    "attention/one_head": partial(attention, (bf16, bf16), (1, 1), 1, (5, 300)),
    "attention/window": partial(attention, (f16, f16), (7, 1), 2, (64, 64), window=140),
    "attention/half_mask": partial(attention, (f16, f16), (2, 1), 1, (8, 8), masked=True),
    "attention/unsplit": unsplit_attention,
    "attention/causal": causal_attention,
    "rotary/halves": partial(rotary_with_cache_write, False),
    "rotary/interleaved": partial(rotary_with_cache_write, True),
    "slice_write": slice_write,
    "rms_norm": partial(rows, "rms_norm", rms_norm, bf16),
    "mean_of_columns": partial(rows, "reduce_mean", partial(mg.mean, axis=0), f16),
    "argmin": partial(rows, "argmin", partial(mg.argmin, axis=1), f16, long=VOCABULARY),
}
ALL = EVERYDAY | FORMATS | OTHERS
