"""Fourier transforms of signals and of their frames, and the mel filter bank."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.fourier import frames, transform
from mpsgraph._frontend.shapes import axis_of, extent_tensor, item, scalar, spread, widen
from mpsgraph.onnx._converters.reduction import around_axis
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of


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
        y = transform(mg.moveaxis(x, axis, -2), size, bool(inverse), bool(onesided))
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
    cut = frames(widen(signal), size, item(step))
    y = transform(cut if window is None else cut * window[:, None], size, False, bool(onesided))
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
