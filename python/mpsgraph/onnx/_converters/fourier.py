"""The discrete Fourier transform of any length, as matrix products, in memory that follows the length.

A short transform is one product with its matrix. A longer one is split into short ones by the factors of its
length (Cooley and Tukey). If it has a large prime factor, or is unknown until the graph runs, it becomes a
convolution, which is computed by transforms of a more convenient length (Bluestein).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent, extent_tensor, product

# The longest transform that is one product. Its matrix has the square of this many elements.
_MAX_DIRECT = 512
# A longer one is split into factors of about this size or less.
_PREFERRED_FACTOR = 128


@dataclass(frozen=True)
class Complex:
    real: Tensor
    imaginary: Tensor | None  # None is zero, and saves half of a product

    def parts(self) -> tuple[Tensor, Tensor]:
        return self.real, mg.zeros_like(self.real) if self.imaginary is None else self.imaginary

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), None if self.imaginary is None else function(self.imaginary))

    def conjugate(self) -> Complex:
        return Complex(self.real, None if self.imaginary is None else -self.imaginary)

    def times(self, other: Complex, multiply: Callable[[Tensor, Tensor], Tensor] = mg.multiply) -> Complex:
        cosine, sine = other.parts()
        real, imaginary = multiply(self.real, cosine), multiply(self.real, sine)
        if self.imaginary is None:
            return Complex(real, imaginary)
        return Complex(real - multiply(self.imaginary, sine), imaginary + multiply(self.imaginary, cosine))


def _unit_circle(steps: Tensor, length: Extent, dtype: mg.DType, inverse: bool) -> Complex:
    """`steps / length` turns, clockwise unless inverse. Integer arithmetic keeps quarter turns exact."""
    quadrant = _ops.trunc_divide(8 * steps + length, 2 * length)
    angle = (
        mg.astype(4 * steps - quadrant * length, dtype)
        * (math.pi / 2)
        / extent_tensor(steps.graph, length, dtype)
    )
    cosine, sine, odd = mg.cos(angle), mg.sin(angle), quadrant & 1 == 1
    sign = mg.astype(1 - (quadrant & 2), dtype)
    point = Complex(sign * mg.where(odd, -sine, cosine), sign * mg.where(odd, cosine, sine))
    return point if inverse else point.conjugate()


def _direct(x: Complex, length: Extent, outputs: Extent, inverse: bool) -> Complex:
    graph = x.real.graph
    steps = _ops.fmod(graph.arange(_ops.extent(x.real, 1))[:, None] * graph.arange(outputs), length)
    circle = _unit_circle(graph.arange(length), length, x.real.dtype, inverse)
    return x.times(circle.map(lambda table: mg.take(table, steps, axis=0)), mg.matmul)


def _factored(x: Complex, factors: Sequence[Extent], inverse: bool) -> Complex:
    """Transforms rows whose length is the product of the factors."""
    first, rest = factors[0], product(factors[1:])
    if len(factors) == 1:
        return _direct(x, first, first, inverse)
    graph, batch = x.real.graph, _ops.extent(x.real, 0)

    def transposed(x: Complex, rows: Extent, columns: Extent, shape: Sequence[Extent]) -> Complex:
        return x.map(lambda part: mg.reshape(mg.reshape(part, [batch, rows, columns]).mT, shape))

    x = _direct(transposed(x, first, rest, [batch * rest, first]), first, first, inverse)
    steps = graph.arange(first)[:, None] * graph.arange(rest)
    x = transposed(x, rest, first, [batch, first, rest])
    x = x.times(_unit_circle(steps, first * rest, x.real.dtype, inverse))
    x = _factored(x.map(lambda part: mg.reshape(part, [batch * first, rest])), factors[1:], inverse)
    return transposed(x, first, rest, [batch, first * rest])


def _factors(length: int) -> list[int]:
    """Few factors of about equal size. Only the last can be too large for a direct transform."""
    divisors = [divisor for divisor in range(2, min(length, _MAX_DIRECT + 1)) if length % divisor == 0]
    if length <= _PREFERRED_FACTOR or not divisors:
        return [length]
    ideal = math.log(length) / math.ceil(math.log(length, _PREFERRED_FACTOR))
    best = min(divisors, key=lambda divisor: abs(math.log(divisor) - ideal))
    return [best, *_factors(length // best)]


def _padded(x: Complex, length: Extent) -> Complex:
    return x.map(lambda part: _ops.pad(part, [0, 0], [0, length - _ops.extent(part, 1)]))


def _by_convolution(x: Complex, length: Extent, outputs: Extent, inverse: bool) -> Complex:
    """Since 2jk = j² + k² - (k - j)², the transform is a convolution between two products with a chirp."""
    graph, dtype, needed = x.real.graph, x.real.dtype, 2 * length
    root = needed ** (1 / 3)
    side = int(root) + 1 if isinstance(root, float) else mg.astype(root, mg.int64) + 1
    factors = [side, side, (needed - 1) // (side * side) + 1]
    size = product(factors)
    position = graph.arange(size)[None]
    distance = mg.minimum(position, size - position)
    chirp = _unit_circle(_ops.fmod(distance * distance, needed), needed, dtype, inverse)
    kernel = chirp.conjugate().map(
        lambda part: mg.where(distance < length, part / extent_tensor(graph, size, dtype), 0)
    )
    spectrum = _factored(_padded(x, size).times(chirp), factors, False)
    y = _factored(spectrum.times(_factored(kernel, factors, False)), factors, True)
    y = y.map(lambda part: part[:, :outputs]).times(chirp.map(lambda part: part[:, :outputs]))
    if x.imaginary is not None:
        return y
    # A real signal's first and middle terms are real. Rounding there would turn a phase of pi into -pi.
    term = graph.arange(outputs)
    return Complex(y.real, mg.where((term == 0) | (2 * term == length), 0, y.parts()[1]))


def fourier(x: Complex, length: Extent, outputs: Extent, inverse: bool) -> Complex:
    """The first `outputs` terms of each row's transform, unscaled. Short rows are padded with zeros."""
    if isinstance(length, int):
        if length <= _MAX_DIRECT:
            return _direct(x, length, outputs, inverse)
        if max(factors := _factors(length)) > _MAX_DIRECT:
            return _by_convolution(x, length, outputs, inverse)
        return _factored(_padded(x, length), factors, inverse).map(lambda part: part[:, :outputs])
    # The method that does not suit the length gets no outputs, so specialising removes it.
    is_short = mg.astype(length <= _MAX_DIRECT, mg.int64)
    short = _direct(x.map(lambda part: part[:, : length * is_short]), length, outputs * is_short, inverse)
    long = _by_convolution(x, length, outputs * (1 - is_short), inverse)
    shape = [_ops.extent(x.real, 0), outputs]
    real, imaginary = (
        mg.reshape(mg.concat(pair, axis=1), shape) for pair in zip(short.parts(), long.parts(), strict=True)
    )
    return Complex(real, imaginary)
