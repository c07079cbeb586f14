"""Fourier transforms of signals and of their frames, and the mel filter bank."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    Extent,
    axis_of,
    extent_tensor,
    item,
    product,
    scalar,
    spread,
    widen,
)
from mpsgraph.onnx._converters.fourier import Complex, fourier
from mpsgraph.onnx._converters.reduction import around_axis
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of


def _transform(x: Tensor, length: Extent, inverse: bool, onesided: bool) -> Tensor:
    """Transforms axis -2 of `x`, whose last axis holds a real part and maybe an imaginary one."""
    graph, batch, half = x.graph, _ops.extents(x)[:-2], length // 2 + 1
    inputs = half if onesided and inverse else length
    outputs = half if onesided and not inverse else length
    parts = 1 if x.shape[-1] == 1 else 2
    missing = [inputs - _ops.extent(x, -2), parts - _ops.extent(x, -1)]
    wide = _ops.pad(widen(x), [0] * x.ndim, [*[0] * len(batch), *missing])
    wide = mg.reshape(wide, [product(batch), inputs, parts])
    if onesided and inverse:
        # Every frequency but the first and the middle one also stands for its mirror image.
        row = graph.arange(inputs)[:, None]
        wide = mg.where((row == 0) | (2 * row == length), wide, 2 * wide)
    signals = Complex(wide[..., 0], wide[..., 1] if parts == 2 else None)
    real, imaginary = fourier(signals, length, outputs, inverse).parts()
    y = real[..., None] if onesided and inverse else mg.stack([real, imaginary], axis=-1)
    y = mg.reshape(y, [*batch, outputs, _ops.extent(y, -1)])
    return y / extent_tensor(graph, length, y.dtype) if inverse else y


@converts("DFT")
def dft(
    node: Node,
    x: Tensor,
    length: Tensor | None = None,
    given_axis: Tensor | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    def run(x: Tensor, axis: int) -> Tensor:
        extent = _ops.extent(x, axis)
        default = 2 * (extent - 1) if inverse and onesided else extent
        size = default if length is None else item(length)
        y = _transform(mg.moveaxis(x, axis, -2), size, bool(inverse), bool(onesided))
        return mg.astype(mg.moveaxis(y, -2, axis), x.dtype)

    if given_axis is None:
        return run(x, axis_of((1 if node.opset < 20 else -2) if axis is None else axis, x.ndim))
    if isinstance(known := item(given_axis), int):
        return run(x, axis_of(known, x.ndim))
    before, extent, after = _ops.extents(around_axis(x, given_axis))
    parts = _ops.extent(x, -1)
    y = run(mg.reshape(x, [before, extent, after // parts, parts]), 1)
    shape = spread(mg.shape(y)[1:2], given_axis, mg.shape(x))
    return mg.reshape(y, mg.concat([shape[:-1], mg.shape(y)[-1:]]))


@converts("STFT")
def stft(
    node: Node,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal[..., None] if signal.ndim == 2 else signal
    samples = _ops.extent(signal, 1)
    size = _ops.extent(window, 0) if window is not None else samples if length is None else item(length)
    starts = node.graph.arange((samples - size) // item(step) + 1) * item(step)
    frames = mg.take(widen(signal), starts[:, None] + node.graph.arange(size), axis=1)
    y = _transform(frames if window is None else frames * window[:, None], size, False, bool(onesided))
    return mg.astype(y, signal.dtype)


@converts("MelWeightMatrix")
def mel_weight_matrix(
    node: Node,
    bins: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    graph, dtype = node.graph, widen(low).dtype
    count, size = item(bins) + 2, item(length)
    # The mel scale's constant factor cancels.
    lowest, highest = (mg.log1p(widen(scalar(hertz)) / 700) for hertz in (low, high))
    mels = lowest + mg.astype(graph.arange(count), dtype) * (highest - lowest) / extent_tensor(
        graph, count, dtype
    )
    edges = mg.floor(
        extent_tensor(graph, size + 1, dtype) * 700 * mg.expm1(mels) / mg.astype(scalar(rate), dtype)
    )
    left, center, right = edges[:-2], edges[1:-1], edges[2:]
    row = mg.astype(graph.arange(size // 2 + 1), dtype)[:, None]
    slope = mg.where(row < center, (row - left) / (center - left), (right - row) / (right - center))
    weights = mg.where(row == center, 1, mg.where((row > left) & (row < right), slope, 0))
    return mg.astype(weights, dtype_of(output_datatype))
