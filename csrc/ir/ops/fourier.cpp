// The discrete Fourier transform of any length, as matrix products, in memory that follows the length.
//
// A short transform is one product with its matrix. A longer one is split into short ones by the factors of
// its length (Cooley and Tukey). If it has a large prime factor, it becomes a convolution, which is computed
// by transforms of a more convenient length (Bluestein).
#include <cmath>
#include <numbers>

#include "ir/ops/ops.h"
#include "ir/ops/plain_forms.h"

namespace mg::ops {
namespace {

// The longest transform that is one product. Its matrix has the square of this many elements.
constexpr int64_t kMaxDirect = 512;
// A longer one is split into factors of about this size or less.
constexpr int64_t kPreferredFactor = 128;

struct ComplexTensor {
  Tensor real;
  std::optional<Tensor> imaginary;  // nothing is zero, and saves half of a product

  template <class Function>
  ComplexTensor map(const Function& function) const {
    return {function(real), imaginary ? std::optional(function(*imaginary)) : std::nullopt};
  }
  Tensor imaginary_part() const { return imaginary ? *imaginary : full_like(real, 0); }
  ComplexTensor conjugate() const { return {real, negative(imaginary_part())}; }

  ComplexTensor times(const ComplexTensor& other,
                      Tensor (*product)(const Operand&, const Operand&) = multiply) const {
    const Tensor sine = other.imaginary_part();
    if (!imaginary) return {product(real, other.real), product(real, sine)};
    return {product(real, other.real) - product(*imaginary, sine),
            product(real, sine) + product(*imaginary, other.real)};
  }

  int64_t size(int64_t axis) const { return real.dims()[axis].value(); }
  ComplexTensor reshaped(const Extents& shape) const {
    return map([&](Tensor x) { return reshape(x, shape); });
  }
  // Cuts the rows, or pads them with zeros.
  ComplexTensor resized(int64_t length) const {
    return map([&](Tensor x) { return pad_or_crop(x, {0, 0}, {0, length - size(1)}); });
  }
};

// `steps / length` turns, clockwise unless inverse. Integer arithmetic keeps quarter turns exact.
ComplexTensor unit_circle(Tensor steps, int64_t length, DType dtype, bool inverse) {
  const Tensor quadrant = trunc_divide(8 * steps + length, 2 * length);
  const Tensor angle = astype(4 * steps - quadrant * length, dtype) * (std::numbers::pi / 2) / length;
  const Tensor cosine = cos(angle);
  const Tensor sine = sin(angle);
  const Tensor is_odd = equal(bitwise_and(quadrant, 1), 1);
  const Tensor sign = astype(1 - bitwise_and(quadrant, 2), dtype);
  const ComplexTensor point{sign * where(is_odd, negative(sine), cosine), sign * where(is_odd, cosine, sine)};
  return inverse ? point : point.conjugate();
}

Tensor multiplication_table(Graph& graph, int64_t rows, int64_t columns) {
  return expand_dims(iota(graph, rows), {1}) * iota(graph, columns);
}

ComplexTensor direct(const ComplexTensor& x, int64_t length, int64_t outputs, bool inverse) {
  Graph& graph = *x.real.graph;
  const Tensor steps = fmod(multiplication_table(graph, x.size(1), outputs), length);
  const ComplexTensor circle = unit_circle(iota(graph, length), length, x.real.dtype(), inverse);
  return x.times(circle.map([&](Tensor table) { return take(table, steps, 0); }), matmul);
}

// Transforms rows whose length is the product of the factors.
ComplexTensor factored(ComplexTensor x, std::span<const int64_t> factors, bool inverse) {
  const int64_t first = factors[0];
  if (factors.size() == 1) return direct(x, first, first, inverse);
  const int64_t batch = x.size(0);
  const int64_t rest = x.size(1) / first;
  const auto transposed = [&](const ComplexTensor& y, int64_t rows, int64_t columns) {
    return y.reshaped({batch, rows, columns}).map(matrix_transpose);
  };
  x = direct(transposed(x, first, rest).reshaped({batch * rest, first}), first, first, inverse);
  const Tensor steps = multiplication_table(*x.real.graph, first, rest);
  x = transposed(x, rest, first).times(unit_circle(steps, first * rest, x.real.dtype(), inverse));
  x = factored(x.reshaped({batch * first, rest}), factors.subspan(1), inverse);
  return transposed(x, first, rest).reshaped({batch, first * rest});
}

// Few factors of about equal size. Only the last can be too large for a direct transform.
std::vector<int64_t> factors_of(int64_t length) {
  std::vector<int64_t> factors;
  while (length > kPreferredFactor) {
    const double size = std::log(length);
    const double ideal = size / std::ceil(size / std::log(kPreferredFactor));
    const auto misfit = [&](int64_t divisor) { return std::abs(std::log(divisor) - ideal); };
    int64_t best = 0;
    for (int64_t divisor = 2; divisor < length && divisor <= kMaxDirect; ++divisor) {
      if (length % divisor == 0 && (best == 0 || misfit(divisor) < misfit(best))) best = divisor;
    }
    if (best == 0) break;
    factors.push_back(best);
    length /= best;
  }
  factors.push_back(length);
  return factors;
}

// Since 2jk = j² + k² - (k - j)², the transform is a convolution between two products with a chirp.
ComplexTensor by_convolution(const ComplexTensor& x, int64_t length, int64_t outputs, bool inverse) {
  Graph& graph = *x.real.graph;
  const int64_t needed = 2 * length;
  const auto side = static_cast<int64_t>(std::cbrt(needed)) + 1;
  const int64_t factors[] = {side, side, (needed - 1) / (side * side) + 1};
  const int64_t size = side * side * factors[2];
  const Tensor position = expand_dims(iota(graph, size), {0});
  const Tensor distance = minimum(position, size - position);
  const ComplexTensor chirp = unit_circle(fmod(distance * distance, needed), needed, x.real.dtype(), inverse);
  const ComplexTensor kernel =
      chirp.conjugate().map([&](Tensor part) { return where(less(distance, length), part / size, 0); });
  const ComplexTensor spectrum = factored(x.resized(size).times(chirp), factors, false);
  const ComplexTensor y = factored(spectrum.times(factored(kernel, factors, false)), factors, true)
                              .resized(outputs)
                              .times(chirp.resized(outputs));
  if (x.imaginary) return y;
  // A real signal's first and middle terms are real. Rounding there would turn a phase of pi into -pi.
  const Tensor term = iota(graph, outputs);
  return {y.real, where(logical_or(equal(term, 0), equal(2 * term, length)), 0, y.imaginary_part())};
}

ComplexTensor transform(const ComplexTensor& x, int64_t length, int64_t outputs, bool inverse) {
  if (length <= kMaxDirect) return direct(x, length, outputs, inverse);
  const std::vector<int64_t> factors = factors_of(length);
  if (factors.back() > kMaxDirect) return by_convolution(x, length, outputs, inverse);
  return factored(x.resized(length), factors, inverse).resized(outputs);
}

}  // namespace

Tensor plain_fourier(const Tensors& operands, bool inverse) {
  const Ints sizes = operands[1].graph->ints(operands[1].id);
  const Tensors parts = unstack(widen(operands[0]), 2);
  const ComplexTensor x{parts[0], parts.size() == 2 ? std::optional(parts[1]) : std::nullopt};
  const ComplexTensor y = transform(x, std::max<int64_t>(sizes[0], 1), sizes[1], inverse);
  return stack({y.real, y.imaginary_part()}, 2);
}

}  // namespace mg::ops
