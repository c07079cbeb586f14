"""Every op in every dtype, and the sizes at which MPSGraph is known to go wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

import mpsgraph as mg
from mpsgraph import _core, _ops

from .checking import Array, Case, compare, noise, trace

_INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
_FLOATS = [np.dtype(each) for each in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
_DTYPES = [np.dtype(bool), *_INTEGERS, *_FLOATS]


@dataclass
class _Use:
    """One op on fed arrays, then constant operands."""

    op: str
    fed: Sequence[Array]
    constants: Sequence[Any]
    attributes: dict[str, Any]

    def build(self, *inputs: mg.Tensor) -> mg.Tensor:
        return _ops.primitive(self.op, [*inputs, *self.constants], **self.attributes)

    def is_valid(self) -> bool:
        try:
            trace(self.build, self.fed)
        except mg.DTypeError:
            return False
        return True

    def __call__(self, device: mg.Device) -> None:
        compare(self.build, self.fed, device)


def _use(op: str, *fed: Array, constants: Sequence[Any] = (), **attributes: Any) -> _Use:
    return _Use(op, fed, constants, attributes)


def _edges(dtype: np.dtype[Any]) -> Array:
    if dtype not in _INTEGERS:
        return np.array([-np.inf, -3.5, -2, -1, -0.5, -0.0, 0, 0.25, 1, 2.5, 7, np.inf, np.nan]).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, -7, -2, -1, 0, 1, 2, 3, 7, 31, 64, 2**24 + 1, high]
    return np.array([value for value in values if low <= value <= high], dtype)


def _elementwise(dtype: np.dtype[Any]) -> Iterator[_Use]:
    edges = _edges(dtype)
    for op, kind, operands, attributes, _ in _core.op_table():
        if kind.lower() == "elementwise" and not attributes and op != "select":
            yield _use(op, *[edges[:, None], edges][: len(operands.split(","))])
    yield _use("select", noise((3, 1), np.bool_), edges, edges[::-1].copy())
    # A float that does not fit an integer has no specified result.
    in_range = np.array([0, 0.5, 1.75, 100]).astype(dtype)
    for target in _DTYPES:
        if target != dtype:
            yield _use("cast", in_range if dtype in _FLOATS and target in _INTEGERS else edges, dtype=target)
    yield _use("bitcast", edges, dtype=np.dtype(f"{'i' if dtype.kind == 'u' else 'u'}{dtype.itemsize}"))


def _movement(dtype: np.dtype[Any]) -> Iterator[_Use]:
    x, update = noise((5, 4, 3), dtype), noise((2, 4, 1), dtype, 1)
    yield _use("reshape", x, constants=[[6, 10]])
    yield _use("broadcast", update, constants=[[3, 2, 4, 5]], mutual=False)
    yield _use("transpose", x, axes=[1, 2, 0])
    yield _use("transpose", x.reshape(5, 2, 1, 2, 3, 1), axes=[4, 1, 5, 3, 0, 2])
    yield _use("concat", x, x[:, :1].copy(), axis=1)
    yield _use("slice", x, constants=[[4, 1], [0, 4], [-3, 2]], axes=[0, 1])
    yield _use("pad", x, constants=[noise((), dtype, 2), [1, 0, 2, 0, 3, 1]])
    yield _use("gather", x, np.array([[3, -1], [0, 2]]), axis=1)
    yield _use("gather", _edges(dtype), np.array([2, 1, 0]), axis=0)
    yield _use("scatter", x, np.array([4, 0]), noise((2, 4, 3), dtype, 1), mode="set")
    for mode in ("add", "multiply", "minimum", "maximum"):
        yield _use("scatter", x, np.array([4, 0, 4, 4, 1]), noise((5, 4, 3), dtype, 1), mode=mode)
    yield _use("dynamic_slice", x, np.array([2, 0, 1]), constants=[[2, 4, 1]])
    yield _use("update_slice", x, update, np.array([2, 0, 1]))


def _reductions(dtype: np.dtype[Any]) -> Iterator[_Use]:
    x = noise((3, 2, 1, 4, 2), dtype)
    ties = np.random.default_rng(0).choice(_edges(dtype), (300, 4))
    for op in ("reduce_sum", "reduce_prod", "reduce_mean", "reduce_min", "reduce_max"):
        yield _use(op, x, axes=[0, 3], keep_dims=False)
    for op in ("reduce_min", "reduce_max"):
        yield _use(op, ties, axes=[1], keep_dims=True)
    yield _use("reduce_max", np.full((2, 70), _edges(dtype)[0]), axes=[1], keep_dims=True)
    for op in ("argmin", "argmax"):
        yield _use(op, ties, axis=1, keep_dims=False)
    for op in ("cumulative_sum", "cumulative_prod"):
        yield _use(op, x, axis=0)
    for largest in (False, True):
        yield _use("top_k_indices", ties, constants=[[290]], axis=0, largest=largest)


def _windows(dtype: np.dtype[Any]) -> Iterator[_Use]:
    for rank in (1, 2, 3):
        x, window = noise((2, 4, 7, 6, 5)[: 2 + rank], dtype), [2, 3, 2][:rank]
        sliding = {
            "strides": [2, 1, 2][:rank],
            "dilations": [1, 2, 1][:rank],
            "pads": [1, 0, 2][:rank] + [0, 2, 1][:rank],
        }
        weight = noise((4, 2, *window), dtype, 1)
        yield _use("conv", x, constants=[weight, noise(4, dtype, 2)], groups=2, **sliding)
        yield _use("conv_transpose", x, weight, groups=2, output_padding=[1, 0, 0][:rank], **sliding)
        x = x.copy()
        x.flat[5] = _edges(dtype)[-1]
        for op in ("max_pool", "avg_pool"):
            yield _use(op, x, window=window, **sliding)
    x = noise((2, 3, 7, 8), dtype)
    upsampling = {"strides": [2, 2], "dilations": [1, 1], "pads": [0, 1, 0, 1], "output_padding": [1, 1]}
    yield _use("conv_transpose", x, noise((3, 1, 3, 3), dtype, 1), groups=3, **upsampling)
    # Pooling as image models use it.
    yield _use("max_pool", x, window=[3, 3], strides=[2, 2], dilations=[1, 1], pads=[1, 1, 1, 1])
    lowest = np.full_like(x, _edges(dtype)[0])
    yield _use("max_pool", lowest, window=[3, 3], strides=[2, 2], dilations=[1, 1], pads=[1, 1, 1, 1])
    yield _use("avg_pool", x, window=[2, 2], strides=[2, 2], dilations=[1, 1], pads=[0, 0, 0, 0])


def _layers(dtype: np.dtype[Any]) -> Iterator[_Use]:
    x, scale, bias = noise((2, 1, 32), dtype), noise(32, dtype, 1), noise(32, dtype, 2)
    for left, right in [((3, 4), (4, 5)), ((2, 1, 3, 4), (3, 4, 5)), ((2, 1, 2, 3, 4), (3, 1, 4, 5))]:
        yield _use("matmul", noise(left, dtype), noise(right, dtype, 1))
    for flag in (False, True):
        yield _use("gelu", x, approximate=flag)
        yield _use("linear", x, constants=[noise((32, 32), dtype, 3), bias], transposed=flag)
    yield _use("softmax", x, axis=0)
    yield _use("layer_norm", x, scale, bias, epsilon=1e-5)
    yield _use("rms_norm", x, scale, epsilon=1e-5)
    if dtype in _FLOATS:
        query = noise((2, 4, 5, 64), dtype)
        key, value = noise((2, 2, 70, 64), dtype, 1), noise((2, 2, 70, 64), dtype, 2)
        mask = noise((2, 1, 5, 70), dtype, 3)
        mask[0, 0, 0, :] = mask[1, 0, :, :65] = -np.inf
        yield _use("attention", query, key, value, scale=0.125, causal=True, zero_masked_rows=False)
        yield _use("attention", query, key, value, mask, scale=0.125, causal=False, zero_masked_rows=True)
        pages, starts = np.array([[1, 0], [0, 0]]), np.array([[0, 3, 69, 80, 200]])
        ranges = [pages, starts, starts + np.array([[1], [40]])]
        for sinks, softcap in [(np.full(4, -np.inf, dtype), 0.0), (noise(4, dtype, 4), 1.5)]:
            yield _use(
                "cached_attention",
                query,
                key,
                value,
                *ranges,
                constants=[sinks],
                scale=0.125,
                softcap=softcap,
            )
        for bits in (4, 8):
            zero_points = (noise((6, 2), np.uint8, 1) >> (8 - bits)).astype(dtype)
            parts = [noise((6, 2, 2 * bits), np.uint8), (noise((6, 2)) / 2**bits).astype(dtype), zero_points]
            yield _use("quantized_linear", x, constants=parts, bits=bits, block_size=16)
    parts = [noise((600, 3), dtype, 1), noise((), dtype, 2), noise(3, dtype, 3)]
    yield _use("integer_linear", noise((2, 600), dtype), constants=parts)


def _signals(dtype: np.dtype[Any]) -> Iterator[_Use]:
    x, indices = noise((2, 5, 9), dtype), np.array([[0, 4, 2], [1, -1, 2]])
    yield _use("weighted_gather", x, indices, noise((2, 3), dtype, 1), axis=1, skip_zeros=True)
    yield _use("fourier", noise((3, 10, 2), dtype), constants=[[12, 7]], inverse=False)
    yield _use("determinant", noise((2, 4, 4), dtype))
    for mode, order in [("lstm", "ifgo"), ("gru", "rzn")]:
        rows, state = 3 * len(order), noise((2 if mode == "lstm" else 1, 2, 3), dtype, 3)
        parts = [noise((4, 2, rows), dtype), noise((rows, 3), dtype, 1), noise(rows, dtype, 2), state]
        yield _use("recurrent", *parts, np.array([4, 2]), mode=mode, order=order, reverse=mode == "gru")
    thresholds = [np.array(value).astype(dtype) for value in (0.25, -0.5)]
    boxes, scores = noise((2, 12, 4), dtype), noise((2, 3, 12), dtype, 1)
    yield _use("non_max_suppression", boxes, scores, *thresholds, constants=[[7]])


def packed_parts(format: str, dtype: np.dtype[Any], rows: int, columns: int) -> tuple[list[Array], int]:
    """The data, scales, zero points and biases of a packed weight, and its block size."""
    elements, size = _core.block_formats()[format]
    block = max(elements, 32)
    # Clearing these bits keeps the floats among the bytes finite and small.
    data = noise((rows, columns // elements * size), np.uint8) & 0xB3
    if format == "gguf:mxfp4":
        data[:, ::size] = 120
    blocks = (rows, columns // block)
    scales, zero_points = noise(blocks, seed=1) / 256, noise(blocks, np.uint8, 2) >> 5
    return [data, scales.astype(dtype), zero_points, noise(blocks, dtype, 3) / 8], block


def _packed(dtype: np.dtype[Any]) -> Iterator[_Use]:
    for format, (elements, _) in _core.block_formats().items():
        if dtype not in _FLOATS or (dtype != np.float32 and format not in ("u4", "gguf:q4_k")):
            continue
        parts, block = packed_parts(format, dtype, 6, 2 * max(elements, 32))
        yield _use("dequantize", *parts, format=format, block_size=block, dtype=mg.dtype(dtype))
        for rows in (1, 40):
            x = (noise((rows, 2 * block)) / 16).astype(dtype)
            yield _use(
                "block_linear", x, constants=[*parts, noise(6, dtype)], format=format, block_size=block
            )


def op_cases() -> dict[str, Case]:
    """Named op/OP/DTYPE, with a number after the first of several."""
    cases: dict[str, Case] = {}
    for dtype in _DTYPES:
        counts: dict[str, int] = {}
        for family in (_elementwise, _movement, _reductions, _windows, _layers, _signals, _packed):
            for use in filter(_Use.is_valid, family(dtype)):
                counts[use.op] = count = counts.get(use.op, 0) + 1
                cases[f"op/{use.op}/{dtype.name}" + (f"/{count}" if count > 1 else "")] = use
    return cases


def _weigh_from_the_right(device: mg.Device) -> None:
    operands = [noise((1, 2, 32, 400), seed=seed) for seed in range(3)]
    compare(lambda q, k, v: v @ mg.nn.softmax(q.mT @ k * 0.18).mT, operands, device)


def _flattened(shape: tuple[int, ...], dtype: Any) -> Case:
    weight = (noise((96, shape[-1]), seed=1) / shape[-1]).astype(dtype)
    return _use("linear", noise(shape, dtype), constants=[weight], transposed=True)


def _fed_codes(format: str, zero_point: int) -> Case:
    data, scales = noise((96, 64 * int(format[1])), np.uint8), noise((96, 16), np.float16, 1) / 512
    parts = [data, scales, np.float32(zero_point), np.float32(0)]
    return _use("block_linear", noise((40, 512), np.float16), constants=parts, format=format, block_size=32)


def size_cases() -> dict[str, Case]:
    sliding: dict[str, Any] = {"strides": [1], "dilations": [1], "pads": [1, 1], "groups": 1}
    volume = noise((1, 1, 2, 256, 256))
    frames, basis = noise((4, 2, 9)), noise((2, 3, 512), seed=1)
    angles = noise(1000) * 2**17  # as in the rotary embedding of a long context
    logits = noise((2, 70000)).round(4)  # with ties
    brain_rows, brain_weight = (
        noise((3, 128), ml_dtypes.bfloat16),
        noise((96, 128), ml_dtypes.bfloat16, 1) / 8,
    )
    return {
        "size/iota": lambda device: compare(lambda x: x + x.graph.arange(70000), [np.array(1)], device),
        "size/long_matmul_output": _use("matmul", noise((2, 3)), noise((3, 40000), seed=1)),
        "size/long_matmul_inner": _use("matmul", noise((16, 33000)) / 100, noise((33000, 16), seed=1)),
        "size/many_channels": _use("conv", noise((1, 1, 3)), noise((65537, 1, 3), seed=1), **sliding),
        "size/long_convolution": _use("conv", noise((1, 1, 140000)), noise((2, 1, 3), seed=1), **sliding),
        "size/long_window": _use("conv", noise((4, 2, 900)), noise((3, 2, 512), seed=1) / 10, **sliding),
        "size/long_window_transposed": _use("conv_transpose", frames, basis, output_padding=[0], **sliding),
        "size/convolution_batch": _use("conv", noise((66000, 1, 3)), noise((2, 1, 3), seed=1), **sliding),
        "size/matmul_batch": _use("matmul", noise((66000, 1, 2)), noise((66000, 2, 2), seed=1)),
        "size/padded_volume": _use("pad", volume, constants=[np.float32(0), [0, 0, 2] + [0] * 7]),
        "size/long_sort": _use("top_k_indices", noise(70000), constants=[[70000]], axis=0, largest=True),
        "size/top_5": _use("top_k_indices", logits, constants=[[5]], axis=1, largest=True),
        "size/top_40": _use("top_k_indices", logits, constants=[[40]], axis=1, largest=True),
        "size/fed_codes/i4": _fed_codes("i4", 0),
        "size/fed_codes/u4": _fed_codes("u4", 8),
        "size/fed_codes/i8": _fed_codes("i8", 0),
        "size/fed_codes/u8": _fed_codes("u8", 128),
        "size/fed_weight": _use("linear", noise((3, 128)), constants=[noise((128, 96))], transposed=False),
        "size/fed_weight_transposed": _use("linear", brain_rows, constants=[brain_weight], transposed=True),
        "size/flattened/unit_axes": _flattened((2, 1, 2, 1, 2), np.float32),
        "size/flattened/one_token": _flattened((1, 1, 256), np.float16),
        "size/flattened/bfloat16": _flattened((2, 256, 256), ml_dtypes.bfloat16),
        "size/transposed_attention": _weigh_from_the_right,
        "size/large_sine": _use("sin", angles),
        "size/large_cosine": _use("cos", angles),
    }
