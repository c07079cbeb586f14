"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, overload

from .._core import ShapeError
from .._graph import build
from .._ops import window
from .._tensor import Axes, Operand, Tensor, is_true, refusal
from ._checks import as_tensor

__all__ = ["avg_pool2d", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "max_pool2d"]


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
