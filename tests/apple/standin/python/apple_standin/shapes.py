"""Sources, casts and data movement."""

import math

import numpy as np

from .dtypes import bits_of, dtype_of, from_bytes, is_float
from .registry import axis_of, blank, op, poison, require, same_type, widen

_PAD_MODES = {0: "constant", 1: "reflect", 2: "symmetric", 3: "edge", 4: "constant"}
_ZERO_PADDING = 4


def _static(shape):
    require(shape is not None and min(shape, default=1) >= 0, "a dynamic shape is not modelled")
    return shape


@op("placeholderWithShape:dataType:")
def placeholder(run, shape, code):
    return blank(_static(shape), dtype_of(code))


@op("constantWithData:shape:dataType:")
def data_constant(run, data, shape, code):
    dtype = dtype_of(code)
    require(shape, "a data constant of rank 0")
    require(dtype != np.bool_, "how a bool constant is packed is unconfirmed")
    count = math.prod(_static(shape))
    require(len(data) == (count * bits_of(dtype) + 7) // 8, f"{len(data)} bytes for {dtype.name}{shape}")
    return from_bytes(data, dtype)[:count].reshape(shape)


@op("constantWithScalar:shape:dataType:")
def filled_constant(run, value, shape, code):
    return np.broadcast_to(scalar_constant(run, value, code), _static(shape))


@op("constantWithScalar:dataType:")
def scalar_constant(run, value, code):
    return np.asarray(value, np.float64).astype(dtype_of(code))


@op("coordinateAlongAxis:withShape:")
def coordinate(run, axis, shape):
    return np.broadcast_to(np.indices(shape, np.int32, sparse=True)[axis_of(axis, len(shape))], shape)


@op("castTensor:toType:")
def cast(run, x, code):
    if dtype_of(code) == np.bool_ and not run.probe and run.other_reading("cast_to_bool_truncates"):
        x = widen(x).astype(np.int8)
    return blank(x.shape, dtype_of(code)) if run.probe else widen(x).astype(dtype_of(code))


@op("reinterpretCastTensor:toType:")
def reinterpret(run, x, code):
    """The last axis grows or shrinks with the element size."""
    dtype = dtype_of(code)
    require(x.ndim > 0, "a reinterpret cast of rank 0")
    require(
        bits_of(x.dtype) >= 8 and np.bool_ not in (x.dtype, dtype), f"reinterpreting {x.dtype} as {dtype}"
    )
    require(x.shape[-1] * bits_of(x.dtype) % bits_of(dtype) == 0, "the last axis does not divide")
    return from_bytes(x.tobytes(), dtype).reshape(*x.shape[:-1], -1)


@op("reshapeTensor:withShape:")
def reshape(run, x, shape):
    return x.reshape(shape)


@op("transposeTensor:permutation:")
def transpose(run, x, permutation):
    require(sorted(permutation) == list(range(x.ndim)), f"{permutation} is not a permutation")
    return x.transpose(permutation)


@op("broadcastTensor:toShape:")
def broadcast(run, x, shape):
    return np.broadcast_to(x, shape)


@op("concatTensors:dimension:")
def concat(run, parts, axis):
    """Unlike NumPy's, the other axes broadcast."""
    same_type(*parts)
    require(len({part.ndim for part in parts}) == 1, "operands differ in rank")
    axis = axis_of(axis, parts[0].ndim)
    moved = [np.moveaxis(part, axis, 0) for part in parts]
    rest = np.broadcast_shapes(*(part.shape[1:] for part in moved))
    return np.moveaxis(np.concatenate([np.broadcast_to(p, (len(p), *rest)) for p in moved]), 0, axis)


@op("reverseTensor:axes:")
def reverse(run, x, axes):
    everything = not axes and run.other_reading("no_axes_reduces_all")
    return np.flip(x, None if everything else [axis_of(axis, x.ndim) for axis in axes])


@op("padTensor:withPaddingMode:leftPadding:rightPadding:constantValue:")
def pad(run, x, mode, left, right, value):
    require(mode in _PAD_MODES, "no shipping code shows that periodic padding works")
    require(len(left) == len(right) == x.ndim, "padding is needed for each axis")
    name = _PAD_MODES[mode]
    if name in ("reflect", "symmetric"):
        room = np.subtract(x.shape, name == "reflect")
        require((np.maximum(left, right) <= room).all(), f"{name} padding is wider than the axis")
    fill = np.asarray(0.0 if mode == _ZERO_PADDING else value).astype(x.dtype)
    options = {"constant_values": fill} if name == "constant" else {}
    result = np.pad(x, list(zip(left, right, strict=True)), name, **options)
    return poison(result.shape, x.dtype) if x.ndim > 4 and math.prod(x.shape[-3:]) >= 65536 else result


@op("sliceTensor:starts:ends:strides:")
def strided_slice(run, x, starts, ends, strides):
    """TensorFlow's rules, which are Python's: negative positions wrap, then all are clamped."""
    require(len(starts) == x.ndim, "a start, end and stride are needed for each axis")
    return x[tuple(slice(*bounds) for bounds in zip(starts, ends, strides, strict=True))]


@op("dequantizeTensor:scaleTensor:zeroPointTensor:dataType:")
def dequantize(run, x, scale, zero_point, code):
    """Each scale and zero point serves an equal block of the tensor."""
    dtype = dtype_of(code)
    require(bits_of(x.dtype) <= 8 and x.dtype != np.bool_, f"there is no kernel for {x.dtype.name}")
    require(is_float(dtype) and scale.dtype == dtype, "the scale must have the result's float type")
    same_type(x, zero_point)

    require(scale.ndim > 0, "shipping code gives this form a scale for each block")
    if bits_of(x.dtype) == 4 and run.other_reading("high_nibble_comes_first"):
        x = x.reshape(-1, 2)[:, ::-1].reshape(x.shape)

    def spread(blocks):
        if blocks.ndim == 0:
            return blocks.astype(np.float32)
        require(
            blocks.ndim == x.ndim and not np.mod(x.shape, blocks.shape).any(),
            "blocks do not divide the tensor",
        )
        blocks = blocks.astype(np.float32)
        for axis, extent in enumerate(x.shape):
            blocks = blocks.repeat(extent // blocks.shape[axis], axis) if blocks.shape[axis] > 1 else blocks
        return blocks

    return ((x.astype(np.float32) - spread(zero_point)) * spread(scale)).astype(dtype)
