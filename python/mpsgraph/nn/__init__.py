"""Neural-network functions, with the names, arguments and results of `torch.nn.functional`.

Tensors never change, so `inplace` has no effect; nor have the arguments that concern only gradients.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Literal, overload

from .. import _core
from .._array.dtypes import finfo, isdtype
from .._core import Error, ShapeError, UnsupportedError
from .._graph import build
from .._ops import window
from .._tensor import Axes, DTypeLike, Operand, Shape, Tensor, check_choice, is_true, refusal
from ._attention import rotary_embedding
from ._checks import as_tensor, with_shape
from ._recurrent import gru, lstm
from ._sampling import grid_sample

__all__ = [
    "avg_pool2d", "batch_norm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "dequantize", "elu", "embedding", "gelu", "grid_sample", "group_norm", "gru", "hardsigmoid", "hardswish",
    "interpolate", "layer_norm", "leaky_relu", "linear", "log_softmax", "lstm", "max_pool2d", "mish", "relu",
    "rms_norm", "rotary_embedding", "scaled_dot_product_attention", "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip

# Each mode's kernel, and the number of spatial axes that it is for.
_INTERPOLATIONS = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "area": ("area", None),
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
}


def _on_images(name: str, input: Operand, spatial_rank: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of batched images to an input that may lack the batch axis."""
    x = as_tensor(name, input)
    if x.ndim == spatial_rank + 1:
        return function(x[None])[0]
    if x.ndim != spatial_rank + 2:
        raise refusal(ShapeError, f"{name}: expected {spatial_rank + 1} or {spatial_rank + 2} axes in {x!r}")
    return function(x)


def _conv(
    rank: int,
    input: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Axes,
    padding: Axes | str,
    dilation: Axes,
    groups: int,
) -> Tensor:
    name = f"conv{rank}d"
    placement = window(
        stride, dilation, "same_upper" if isinstance(padding, str) and padding == "same" else padding
    )
    return _on_images(
        name, input, rank, lambda x: build("conv", x, weight, bias, placement, groups, name=name)
    )


def _conv_transpose(
    rank: int,
    input: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Axes,
    padding: Axes,
    output_padding: Axes,
    groups: int,
    dilation: Axes,
) -> Tensor:
    name = f"conv_transpose{rank}d"
    arguments = (weight, bias, window(stride, dilation, padding), output_padding, groups, ())
    return _on_images(name, input, rank, lambda x: build("conv_transpose", x, *arguments, name=name))


def _pool_stride(stride: Axes | None, kernel_size: Axes) -> Axes:
    """PyTorch's own operators spell the default as an empty list."""
    return kernel_size if stride is None or (isinstance(stride, list | tuple) and not stride) else stride


def _normalized(
    name: str, input: Operand, normalized_shape: int | Sequence[int | str | None]
) -> tuple[Tensor, int]:
    """The input, checked to end in the shape, and the number of those axes."""
    x = as_tensor(name, input)
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [operator.index(normalized_shape)]
    wanted: list[int | None] = [None] * x.ndim
    for axis, size in zip(reversed(range(x.ndim)), reversed(sizes), strict=False):
        if isinstance(size, int):
            if isinstance(x.shape[axis], int) and size != x.shape[axis]:
                raise refusal(ShapeError, f"{name}: the shape of {x!r} does not end in {tuple(sizes)}")
            wanted[axis] = size
    return with_shape(name, "the input", x, wanted), len(sizes)


def relu(input: Operand, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return build("relu", input)


def silu(input: Operand, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return build("silu", input)


def mish(input: Operand, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return build("mish", input)


def hardsigmoid(input: Operand, inplace: bool = False) -> Tensor:
    """`clip(x + 3, 0, 6) / 6`."""
    return build("hardsigmoid", input)


def hardswish(input: Operand, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return build("hardswish", input)


def sigmoid(input: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return build("sigmoid", input)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x, times the slope where it is negative."""
    return build("leaky_relu", input, negative_slope)


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else `alpha * (exp(x) - 1)`."""
    return build("elu", input, alpha)


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or x where `beta * x` is above the threshold."""
    return build("softplus", input, beta, threshold)


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or with `approximate="tanh"` the tanh form."""
    check_choice(approximate, ("none", "tanh"), "gelu: approximate")
    return build("gelu", input, approximate == "tanh")


def softmax(input: Operand, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    """Exponentials that sum to 1 along an axis."""
    return build("softmax", input if dtype is None else build("astype", input, dtype), axis)


def log_softmax(input: Operand, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    """The logarithm of `softmax`, finite for widely spread inputs."""
    return build("log_softmax", input if dtype is None else build("astype", input, dtype), axis)


def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """`input @ weight.T + bias`, with a weight of [out, in]."""
    return build("linear", input, weight, bias, True)


def dequantize(
    data: Operand,
    scales: Operand = 1,
    zero_points: Operand = 0,
    biases: Operand = 0,
    *,
    format: str,
    block_size: int | None = None,
    dtype: DTypeLike = _core.float32,
) -> Tensor:
    """`(decoded - zero_points) * scales + biases`, for rows of bytes in a packed format such as `"u4"`.

    `data` is uint8 `[..., bytes]`. Each of the other three is one number, or is `[..., blocks]` with a value
    for every `block_size` elements of a row; by default their shape decides that size. A product with the
    result, or a gather of its rows, reads the packed bytes. PyTorch has no such function.
    """
    return build("dequantize", data, format, scales, zero_points, biases, block_size, dtype)


def embedding(
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The weight's rows at these ids. An id outside [0, rows) is a `BoundsError` when the graph runs."""
    rows = build("embedding", input, weight)
    if max_norm is None:
        return rows
    if not isinstance(norm_type, numbers.Real) or not norm_type > 0:
        raise refusal(Error, f"embedding: norm_type must be positive, not {norm_type}")
    wide = rows if rows.dtype == _core.float64 else rows.astype(_core.float32)
    norms = build("max", abs(wide), -1, True)
    if norm_type != float("inf"):
        # Relative to the largest element, the powers cannot overflow.
        powers = (abs(wide) / build("where", norms > 0, norms, 1)) ** norm_type
        norms = norms * build("sum", powers, -1, True, None) ** (1 / norm_type)
    limited = build("where", norms > max_norm, wide * (max_norm / (norms + 1e-7)), wide)
    return limited.astype(rows.dtype) if isdtype(rows.dtype, "real floating") else limited


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves [batch, in, length] with a weight of [out, in / groups, length]."""
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves [batch, in, height, width] with a weight of [out, in / groups, height, width]."""
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Axes = 1,
    padding: Axes | str = 0,
    dilation: Axes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves [batch, in, depth, height, width] with a weight of [out, in / groups, window...]."""
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    groups: int = 1,
    dilation: Axes = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight of [in, out / groups, length]."""
    return _conv_transpose(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Axes = 1,
    padding: Axes = 0,
    output_padding: Axes = 0,
    groups: int = 1,
    dilation: Axes = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight of [in, out / groups, height, width]."""
    return _conv_transpose(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


@overload
def max_pool2d(
    input: Operand,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Tensor: ...
@overload
def max_pool2d(
    input: Operand,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def max_pool2d(
    input: Operand,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    dilation: Axes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum of each window, and on request its position in the flattened image."""
    placement = window(_pool_stride(stride, kernel_size), dilation, padding, ceil_mode)

    def pool(function: str) -> Tensor:
        return _on_images(
            "max_pool2d", input, 2, lambda x: build(function, x, kernel_size, placement, name="max_pool2d")
        )

    return (pool("max_pool"), pool("max_pool_indices")) if is_true(return_indices) else pool("max_pool")


def avg_pool2d(
    input: Operand,
    kernel_size: Axes,
    stride: Axes | None = None,
    padding: Axes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window."""
    arguments = (
        window(_pool_stride(stride, kernel_size), None, padding, ceil_mode),
        count_include_pad,
        divisor_override,
    )
    return _on_images(
        "avg_pool2d", input, 2, lambda x: build("avg_pool", x, kernel_size, *arguments, name="avg_pool2d")
    )


def interpolate(
    input: Operand,
    size: Shape | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after [batch, channels] to `size`, which may hold tensors, or by `scale_factor`."""
    x = as_tensor("interpolate", input)
    count = x.ndim - 2
    check_choice(mode, _INTERPOLATIONS, "interpolate: mode")
    kernel, spatial_rank = _INTERPOLATIONS[mode]
    if spatial_rank not in (None, count):
        raise refusal(ShapeError, f"interpolate: {mode!r} needs {spatial_rank} spatial axes in {x!r}")
    if spatial_rank is None and (align_corners is not None or is_true(antialias)):
        raise refusal(Error, f"interpolate: align_corners and antialias do not apply to mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise refusal(Error, "interpolate: give either size or scale_factor")

    def per_axis(value: object) -> object:
        if value is None:
            return ()
        return value if isinstance(value, Sequence) or getattr(value, "ndim", None) else [value] * count

    options = (kernel, align_corners, recompute_scale_factor, antialias)
    return build("interpolate", x, per_axis(size), per_axis(scale_factor), *options)


def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int | str | None],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises the trailing axes to mean 0 and variance 1, then scales and shifts."""
    return build("layer_norm", *_normalized("layer_norm", input, normalized_shape), weight, bias, eps)


def rms_norm(
    input: Operand,
    normalized_shape: int | Sequence[int | str | None],
    weight: Operand | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides by the root mean square of the trailing axes, then scales."""
    x, count = _normalized("rms_norm", input, normalized_shape)
    if eps is None:
        eps = finfo(x.dtype if x.dtype == _core.float64 else _core.float32).eps
    return build("rms_norm", x, count, weight, eps)


def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each group of channels of each sample, then scales and shifts each channel."""
    return build("group_norm", input, num_groups, weight, bias, eps)


def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel by the running statistics, or when training by the batch's own."""
    if is_true(training):
        running_mean = running_var = None
    elif running_mean is None or running_var is None:
        raise refusal(Error, "batch_norm: running_mean and running_var are required unless training")
    return build("batch_norm", input, running_mean, running_var, weight, bias, eps)


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`, on [..., heads, length, features].

    A bool mask says which keys a query may see, and a float mask is added. One that sees none gives zeros.
    """
    name = "scaled_dot_product_attention"
    if is_true(dropout_p):
        raise refusal(UnsupportedError, f"{name}: dropout is for training; dropout_p must be 0")
    return build("attention", query, key, value, attn_mask, scale, is_causal, enable_gqa, True, name=name)
