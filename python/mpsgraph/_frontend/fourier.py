"""Fourier transforms. The last axis of a signal holds a real part, and maybe an imaginary one."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent, extent_tensor, larger, product, smaller, widen


def transform(x: Tensor, length: Extent, inverse: bool, onesided: bool) -> Tensor:
    """Transforms axis -2, cut or padded to the length. The inverse is divided by the length."""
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
    sizes = mg.stack([extent_tensor(graph, size) for size in (length, outputs)])
    y = _ops.primitive("fourier", [wide, sizes], inverse=inverse)
    y = y[..., :1] if onesided and inverse else y
    y = mg.reshape(y, [*batch, outputs, _ops.extent(y, -1)])
    return y / extent_tensor(graph, length, y.dtype) if inverse else y


def frames(signal: Tensor, size: Extent, step: Extent) -> Tensor:
    """From [batch, samples, parts] to [batch, frames, size, parts]."""
    graph, (batch, samples, parts) = signal.graph, _ops.extents(signal)
    count = larger((samples - size) // step + 1, 0)
    # A frame is a few consecutive blocks of one step each, which are quicker to gather than samples.
    block = larger(smaller(step, samples), 1)
    per_frame = (size + block - 1) // block
    total = count + per_frame
    padded = _ops.pad(signal, [0, 0, 0], [0, total * block - samples, 0])
    chosen = graph.arange(count)[:, None] + graph.arange(per_frame)
    blocks = mg.take(mg.reshape(padded, [batch, total, block, parts]), chosen, axis=1)
    cut = mg.reshape(blocks, [batch, count, per_frame * block, parts])[:, :, :size]
    return mg.reshape(cut, [batch, count, size, parts])
