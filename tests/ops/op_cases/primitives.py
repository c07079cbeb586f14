"""What only importers reach."""

import numpy as np

from mpsgraph import _ops

from .case import FLOATS, INTEGERS, NUMERIC, case, indices, x
from .layers import unit

ONE = ("float32",)


def private(name, *arguments, **keywords):
    return lambda _, *inputs: getattr(_ops, name)(*inputs, *arguments, **keywords)


def primitive(name, **attrs):
    return lambda _, *inputs: _ops.primitive(name, inputs, **attrs)


def with_torch(function):
    def reference(*arrays):
        import torch

        return function(torch.nn.functional, *map(torch.from_numpy, arrays))

    return reference


def same_pads(shape, window, stride, upper):
    """For `F.pad`, which lists the last axis first."""
    totals = [max((-(-extent // stride) - 1) * stride + window - extent, 0) for extent in shape[:1:-1]]
    return [pad for total in totals for pad in (total // 2, total - total // 2)[:: 1 if upper else -1]]


def quantized_linear(bits):
    def reference(a, weight, scales, zero_points, bias):
        if bits == 4:
            weight = np.stack([weight & 15, weight >> 4], -1).reshape(*weight.shape[:2], -1)
        matrix = ((weight - zero_points[..., None]) * scales[..., None]).reshape(len(weight), -1)
        return a @ matrix[:, : a.shape[-1]].T + bias

    return case(
        f"quantized_linear-{bits}",
        primitive("quantized_linear", bits=bits, block_size=16),
        unit("n", 40),
        x("m", 3, 2 * bits, low=0, high=255, dtype="uint8"),
        x("m", 3, low=-(2.0**-bits), high=2.0**-bits),
        x("m", 3, low=0, high=2**bits - 1, whole=True),
        unit("m"),
        dtypes=FLOATS,
        reference=reference,
        floor=4,
    )


def dequantized(data, scales, zero_points, biases):
    codes = np.stack([data & 15, data >> 4], -1).reshape(*scales.shape, 16)
    blocks = (codes - zero_points[..., None].astype(float)) * scales[..., None] + biases
    return blocks.reshape(len(data), 48)


def packed_weight(rows):
    return (
        x(rows, 24, low=0, high=255, dtype="uint8"),
        x(rows, 3, low=-1 / 16, high=1 / 16),
        x(rows, 3, low=0, high=15, dtype="uint8"),
        unit(),
    )


def scatter_add(a, places, updates):
    result = a.copy()
    np.add.at(result, (places, np.arange(places.shape[1])), updates)
    return result


def is_in_unit_interval(xp, a):
    values = _ops.random_uniform(a.graph, xp.shape(a), a.dtype)
    return (values >= 0) & (values < 1)


CASES = [
    case("fmod", private("fmod"), x("n", "k", special=True), x("k"), dtypes=NUMERIC, reference=np.fmod),
    case(
        "trunc_divide",
        private("trunc_divide"),
        x("n", "k", low=-100, high=100),
        x("k"),
        dtypes=INTEGERS,
        reference=lambda a, b: (a - np.fmod(a, b)) // b,
    ),
    case(
        "bitcast",
        private("bitcast", "int32"),
        x("n", "k"),
        dtypes=("float32", "uint32"),
        exact=True,
        reference=lambda a: a.view(np.int32),
    ),
    case(
        "expand",
        private("expand", (2, 1, 3)),
        x("n", 1),
        dtypes=ONE,
        reference=lambda a: a * np.ones((2, 1, 3)),
    ),
    case(
        "pad-crops",
        private("pad"),
        x("m", "k"),
        np.array([-1, 2]),
        np.array([1, -3]),
        dtypes=ONE,
        reference=lambda a, *_: np.pad(a[1:, :-3], ((0, 1), (2, 0))),
    ),
    case(
        "gather_elements",
        private("gather_elements", 0),
        x(4, "k"),
        indices("n", 2, below=4),
        reference=lambda a, i: np.take_along_axis(a[:, :2], i, 0),
    ),
    case(
        "scatter_elements",
        private("scatter_elements", 0, "add"),
        x(4, "k"),
        indices("n", 2, below=4),
        x("n", 2),
        dtypes=("float32", "int64"),
        reference=scatter_add,
    ),
    *(
        case(
            f"conv-{pads}",
            private("conv", strides=2, pads=pads),
            unit(1, 2, "m", "k"),
            unit(3, 2, 3, 3),
            dtypes=ONE,
            reference=with_torch(
                lambda f, a, w, upper=pads == "same_upper": f.conv2d(
                    f.pad(a, same_pads(a.shape, 3, 2, upper)), w, stride=2
                )
            ),
        )
        for pads in ["same_upper", "same_lower"]
    ),
    case(
        "conv-asymmetric",
        private("conv", pads=[0, 2, 1, 0]),
        unit(1, 2, "m", "k"),
        unit(3, 2, 3, 3),
        dtypes=ONE,
        reference=with_torch(lambda f, a, w: f.conv2d(f.pad(a, [2, 0, 0, 1]), w)),
    ),
    case(
        "conv_transpose-same",
        private("conv_transpose", strides=2, pads="same_upper"),
        unit(1, 2, "k"),
        unit(2, 3, 3),
        dtypes=ONE,
        reference=with_torch(lambda f, a, w: f.conv_transpose1d(a, w, stride=2)[..., :-1]),
    ),
    case(
        "conv_transpose-longer",
        private("conv_transpose", strides=3, output_shape=[12]),
        unit(1, 2, 4),
        unit(2, 3, 2),
        unit(3),
        dtypes=ONE,
        reference=with_torch(lambda f, a, w, b: f.conv_transpose1d(a, w, b, stride=3, output_padding=1)),
    ),
    case(
        "max_pool-same",
        private("max_pool", 3, strides=2, pads="same_upper"),
        x(1, 2, "k", high=0),
        dtypes=ONE,
        reference=with_torch(
            lambda f, a: f.max_pool1d(f.pad(a, same_pads(a.shape, 3, 2, True), value=-np.inf), 3, 2)
        ),
    ),
    case(
        "pools-3d",
        lambda _, a: [_ops.max_pool(a, 2, strides=2), _ops.avg_pool(a, 2, strides=2, pads=1)],
        x("n", 2, 3, "m", 4),
        dtypes=ONE,
        reference=with_torch(
            lambda f, a: [f.max_pool3d(a, 2), f.avg_pool3d(a, 2, 2, 1, count_include_pad=False)]
        ),
    ),
    case(
        "assume",
        lambda _, a: _ops.primitive(
            "assume", [(a[:1, :1] != a[:1, :1]).reshape(1).astype("int64"), [0]], reason="NaN"
        ),
        x(2, 3),
        dtypes=ONE,
        reference=lambda a: np.zeros(1, np.int64),
    ),
    quantized_linear(4),
    quantized_linear(8),
    case(
        "dequantize",
        lambda nn, *parts: nn.dequantize(*parts, format="u4", dtype=parts[1].dtype),
        *packed_weight("n"),
        dtypes=FLOATS[:3],
        is_layer=True,
        reference=dequantized,
    ),
    case(
        "block_linear",
        primitive("block_linear", format="u4", block_size=16),
        unit("n", 40),
        *packed_weight("m"),
        unit("m"),
        dtypes=FLOATS[:3],
        reference=lambda a, *parts: a @ dequantized(*parts[:4])[:, :40].T + parts[4],
        floor=4,
    ),
    case(
        "integer_linear",
        primitive("integer_linear"),
        *(x(*shape, low=-100, high=127, special=True) for shape in [("n", "k"), ("k", "m"), (), ("m",)]),
        dtypes=("uint8", "int8"),
        reference=lambda a, w, za, zw: (a.astype(np.int32) - za) @ (w.astype(np.int32) - zw),
    ),
    case(
        "random_uniform",
        is_in_unit_interval,
        x("n", "k"),
        dtypes=FLOATS,
        reference=lambda a: np.ones(a.shape, bool),
    ),
]
