// Products and convolutions of halves and bytes.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "check.h"
#include "cpu/narrow/convolution.h"

namespace mg::cpu {
namespace {

// Of exactly the right size, so that a sanitizer sees a stray read.
struct Elements {
  Elements(DType dtype, int64_t count) : dtype(dtype), bytes(count * itemsize(dtype)) {}

  int64_t size() const { return std::ssize(bytes) / itemsize(dtype); }
  double operator[](int64_t i) const { return load_double(dtype, &bytes[i * itemsize(dtype)]); }
  void set(int64_t i, double value) { store_double(dtype, &bytes[i * itemsize(dtype)], value); }

  DType dtype;
  std::vector<std::byte> bytes;
};

Elements random_elements(DType dtype, int64_t count, bool extremes = false) {
  Elements elements(dtype, count);
  if (itemsize(dtype) == 1) {
    std::memcpy(elements.bytes.data(), random_bytes(count, extremes).data(), count);
    return elements;
  }
  for (int64_t i = 0; i < count; ++i) elements.set(i, static_cast<double>(pick(-127, 127)) / 128);
  return elements;
}

DType random_byte_dtype() { return pick(0, 1) == 0 ? DType::Int8 : DType::UInt8; }

// Scales are powers of two, so that rounding to codes has one right answer.
Quantizer random_quantizer(DType dtype) {
  return quantizer_for(dtype, std::ldexp(1.0F, static_cast<int>(pick(-6, -3))),
                       static_cast<int32_t>(pick(0, 255)) - (dtype == DType::Int8 ? 128 : 0));
}

double nearest_real(double x, const Quantizer& codes) {
  return std::nearbyint(std::clamp<double>(x, codes.low, codes.high) / codes.scale) * codes.scale;
}

// A result with a random epilogue.
class NarrowResult {
 public:
  NarrowResult(DType input, int64_t pixels, int64_t columns)
      : has_bytes_(itemsize(input) == 1),
        bias_(random_elements(has_bytes_ ? DType::Float32 : input, columns)),
        residual_(random_elements(has_bytes_        ? any_dtype()
                                  : pick(0, 2) == 0 ? DType::Float32
                                                    : input,
                                  pixels * columns)),
        values_(has_bytes_        ? any_dtype()
                : pick(0, 2) == 0 ? DType::Float32
                                  : input,
                pixels * columns),
        scales_(columns) {
    for (float& scale : scales_) scale = std::ldexp(1.0F, static_cast<int>(pick(-15, -13)));
    if (pick(0, 2) != 0) operands.bias = bias_.bytes.data();
    operands.bias_dtype = bias_.dtype;
    operands.scales = scales_.data();
    operands.scale_stride = pick(0, 1);
    Finish& f = operands.finish;
    if (pick(0, 1) != 0) f.residual = residual_.bytes.data();
    if (residual_.dtype == values_.dtype && pick(0, 2) == 0) f.residual = (values_ = residual_).bytes.data();
    f.result = values_.bytes.data();
    f.dtype = values_.dtype;
    f.residual_dtype = residual_.dtype;
    f.is_rounded = pick(0, 2) == 0;
    f.rounding = random_quantizer(DType::Int8);
    if (itemsize(f.residual_dtype) == 1) f.residual_codes = random_quantizer(f.residual_dtype);
    if (itemsize(f.dtype) == 1) f.codes = random_quantizer(f.dtype);
    if (pick(0, 3) == 0) f.low = 0;
    if (pick(0, 3) == 0) f.high = 1.3F;
    if (pick(0, 3) == 0) f.activation = static_cast<Activation>(pick(1, 4));
    f.slope = kSlope;
  }

  void expect(const std::string& what, Doubles sums, DType input) const {
    const Finish& f = operands.finish;
    Floats actual;
    for (int64_t i = 0; i < values_.size(); ++i) {
      sums[i] = finished(sums[i], i);
      actual.push_back(static_cast<float>((values_[i] - f.codes.zero_point) * f.codes.scale));
      // An activation's error may tip a code.
      const bool may_tip = itemsize(f.dtype) == 1 && f.activation != Activation::None;
      if (may_tip && std::abs(actual[i] - sums[i]) <= f.codes.scale) sums[i] = actual[i];
    }
    const bool is_narrowed = !has_bytes_ && f.dtype == input;
    expect_close(what, actual, sums, !is_narrowed ? 2e-6 : input == DType::BFloat16 ? 0x1p-8 : 0x1p-11);
  }

  NarrowOperands operands;

 private:
  static DType any_dtype() { return pick(0, 2) == 0 ? DType::Float32 : random_byte_dtype(); }

  double finished(double x, int64_t i) const {
    const Finish& f = operands.finish;
    const int64_t column = i % bias_.size();
    if (has_bytes_) x *= scales_[column * operands.scale_stride];
    if (operands.bias) x += bias_[column];
    if (has_bytes_ && f.is_rounded) x = nearest_real(x, f.rounding);
    if (f.residual) x += (residual_[i] - f.residual_codes.zero_point) * f.residual_codes.scale;
    x = activated(std::clamp<double>(x, f.low, f.high), f.activation);
    return itemsize(f.dtype) == 1 ? nearest_real(x, f.codes) : x;
  }

  bool has_bytes_;
  Elements bias_;
  Elements residual_;
  Elements values_;
  Floats scales_;
};

// Moves the channels outermost.
NarrowImage make_planar(const ConvShape& s, Elements& image) {
  const Elements dense = image;
  const int64_t size = itemsize(image.dtype);
  for (int64_t i = 0; i < dense.size(); ++i)
    image.set(i % s.in_channels * s.input_pixels() + i / s.in_channels, dense[i]);
  ConvShape plane = s;
  plane.in_channels = 1;
  NarrowImage layout = dense_image(plane, image.dtype);
  layout.channel_stride = s.input_pixels() * size;
  return layout;
}

// `dtype` is Int8 for either kind of byte.
void check_shape(const NarrowKernels& kernels, DType dtype, const ConvShape& s, bool is_transposed = false) {
  const bool has_bytes = dtype == DType::Int8;
  const bool extremes = pick(0, 3) == 0;
  const int64_t depth = s.in_channels / s.groups * s.taps();
  Elements input =
      random_elements(has_bytes ? random_byte_dtype() : dtype, s.input_pixels() * s.in_channels, extremes);
  const Elements weights =
      random_elements(has_bytes ? random_byte_dtype() : dtype, depth * s.out_channels, extremes);
  Elements zero_points = random_elements(weights.dtype, s.out_channels);
  const bool is_centred = !has_bytes || pick(0, 1) == 0;
  for (int64_t i = 0; is_centred && i < s.out_channels; ++i)
    zero_points.set(i, weights.dtype == DType::UInt8 ? 128 : 0);
  const auto zero_point = static_cast<int32_t>(has_bytes ? input[0] : 0);
  // It must reach only the sums that it is part of.
  if (!has_bytes && pick(0, 3) == 0) input.set(pick(0, input.size() - 1), NAN);

  Floats real_input;
  Floats real_weights;
  for (int64_t i = 0; i < input.size(); ++i) real_input.push_back(static_cast<float>(input[i] - zero_point));
  for (int64_t i = 0; i < weights.size(); ++i)
    real_weights.push_back(static_cast<float>(weights[i] - zero_points[i / depth]));
  const Doubles sums = convolve_plainly(s, is_transposed, real_input, real_weights);

  const NarrowImage image =
      pick(0, s.in_channels == 3 ? 1 : 5) == 0 ? make_planar(s, input) : dense_image(s, input.dtype);
  const NarrowConvolution conv(kernels, s, image, {is_transposed, is_centred, static_cast<int>(pick(1, 5))});
  std::vector<std::byte> memory(conv.weight_bytes());
  Filters filters = dense_filters(s, is_transposed, weights.bytes.data(), weights.dtype);
  filters.zero_points = zero_points.bytes.data();
  const NarrowWeights packed = conv.pack(filters, memory.data());
  const std::string what = std::string(kernels.name) + ' ' + to_string(dtype) + ' ' + conv.weight_form();
  NarrowResult result(input.dtype, s.output_pixels(), s.out_channels);
  result.operands.input = input.bytes.data();
  result.operands.zero_point = zero_point;
  conv.run(packed, result.operands);
  result.expect(what, sums, dtype);
  if (!has_bytes) return;

  Elements exact(DType::Int32, std::ssize(sums));
  conv.run(packed, {.input = input.bytes.data(),
                    .zero_point = zero_point,
                    .finish = {.result = exact.bytes.data(), .dtype = DType::Int32}});
  Floats errors;
  for (int64_t i = 0; i < exact.size(); ++i) errors.push_back(static_cast<float>(exact[i] - sums[i]));
  expect_close("the error of " + what, errors, Doubles(errors.size()), 0);
}

}  // namespace

void check_narrow_convolutions(const NarrowKernels& kernels, DType dtype) {
  for (int round = 0; round < 40; ++round) {
    const int64_t rows = round % 10 == 0 ? pick(500, 600) : pick(1, round % 2 == 0 ? 70 : 5);
    const int64_t depth = round % 10 == 1  ? pick(1000, 2200)
                          : round % 3 == 0 ? 32 * pick(1, 4)
                                           : pick(1, 150);
    check_shape(kernels, dtype, product_shape(rows, depth, pick(1, round % 10 == 3 ? 600 : 100)));
  }
  for (int round = 0; round < 150; ++round) {
    const bool is_transposed = round % 4 == 3 && dtype != DType::Int8;
    const bool is_depthwise = round % 5 == 1;
    const int64_t groups = is_depthwise ? pick(2, 90) : round % 5 == 2 ? pick(2, 12) : pick(1, 2);
    const int64_t most = is_depthwise ? 1 : groups > 2 ? 4 : 36;
    ConvShape s{pick(1, 2), groups * (round % 10 == 0 ? 16 : pick(1, most)), groups * pick(1, most), groups};
    s.x = random_axis(30, is_transposed);
    if (round % 3 != 0) s.y = random_axis(9, is_transposed);
    if (round % 9 == 1) s.z = random_axis(3, is_transposed);
    if (!is_transposed || NarrowConvolution::can_transpose(s)) check_shape(kernels, dtype, s, is_transposed);
  }
  // Windows that are read in place, boxes that end within a line, and taps that lie far apart.
  for (const int64_t stride : {1, 2, 3}) {
    const ConvAxis inside{4 * stride + 3, 5, stride, stride};
    check_shape(kernels, dtype, {2, 32, 20, 1, {}, inside, inside});
    check_shape(kernels, dtype, {3, 64, 40, 2, {}, inside, {7, 6 / stride + 1, 1, stride}});
  }
  // Every window that the depthwise kernel slides, and pictures of three colours.
  for (const int64_t window : {1, 3, 4, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      const auto axis = [&](int64_t input) {
        return ConvAxis{input, (input - 1) / stride + 1, window, stride, 1, window / 2};
      };
      const int64_t channels = pick(64, 110);
      check_shape(kernels, dtype, {1, channels, channels, channels, {}, axis(4), axis(pick(33, 70))});
      check_shape(kernels, dtype, {2, 3, 9, 1, {}, axis(4), axis(pick(33, 70))});
    }
  }
  check_shape(kernels, dtype, {1, 4, 5, 1, {}, {3, 3, 3, 1, 1, 1}, {1100, 1100, 3, 1, 1, 1}});
  check_shape(kernels, dtype, {1, 8, 8, 1, {}, {30, 30, 3, 1, 25, 25}, {40, 40, 3, 1, 45, 45}});
}

}  // namespace mg::cpu
