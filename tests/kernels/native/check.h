#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cpu/kernels/narrow/words.h"
#include "cpu/linalg/conv.h"

namespace mg::cpu {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

// From `low` to `high`, both included.
int64_t pick(int64_t low, int64_t high);
// Between -1 and 1.
Floats random_floats(int64_t count);
// With `extremes`, only the ends of the signed and unsigned ranges.
std::vector<uint8_t> random_bytes(int64_t count, bool extremes = false);

// Counts a failure unless every value is within tolerance * (1 + |expected|). NaN equals NaN.
void expect_close(const std::string& what, const Floats& actual, const Doubles& expected, double tolerance);

// A result with a random epilogue, whose residual is sometimes the result itself.
class Result {
 public:
  Result(int64_t rows, int64_t columns);

  float* data() { return values_.data(); }
  const Epilogue& epilogue() const { return epilogue_; }
  void expect(const std::string& what, Doubles sums, double tolerance) const;

 private:
  Floats bias_;
  Floats residual_;
  Floats values_;
  Epilogue epilogue_;
};

double gelu(double x);
double gelu_tanh(double x);
inline constexpr float kSlope = 0.25F;  // of LeakyRelu
double activated(double x, Activation activation);

ConvAxis random_axis(int64_t longest, bool transposed);
Doubles convolve_plainly(const ConvShape& s, bool transposed, const Floats& input, const Floats& weights);

// The AMX kernels, on a model of their instructions.
namespace tile_model {
extern const NarrowKernels bfloat16_kernels;
extern const NarrowKernels bytes_kernels;
}  // namespace tile_model

void check_float_products();
void check_products_after_fork();
void check_quantized_products();
void check_rounded_products();
// The dtype is Int8 for either kind of byte.
void check_narrow_convolutions(const NarrowKernels& kernels, DType dtype);
// In float32, or else in a half on these kernels.
void check_attention(const NarrowKernels* kernels = nullptr, DType dtype = DType::Float32);
void check_convolutions();
void check_elements();

}  // namespace mg::cpu
