#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "check.h"
#include "cpu/linalg/blas.h"
#include "cpu/narrow/convolution.h"
#include "cpu/thread_pool.h"
#include "vector_functions.h"

namespace mg::cpu {
namespace {

int checks = 0;
int failures = 0;

// To `digits` binary digits, ties to even, with subnormals below 2^min_exponent and infinity above `largest`.
double round_to(double x, int digits, int min_exponent, double largest) {
  if (!std::isfinite(x) || x == 0) return x;
  const double step = std::ldexp(1, std::max(std::ilogb(x), min_exponent) - digits + 1);
  const double rounded = std::nearbyint(x / step) * step;
  return std::abs(rounded) > largest ? x * INFINITY : rounded;
}

// With `is_relative`, even tiny results must be right to the tolerance.
void check_function(const char* name, VectorFunctions::Map map, double (*reference)(double), double tolerance,
                    bool is_relative) {
  Floats values = {INFINITY, -INFINITY, NAN, 0, 65519, 65520, 0x1.002p0F, 0x1.006p0F, 0x1.01p0F, 0x1.03p0F};
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 65521)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  Doubles expected;
  for (const float x : values) expected.push_back(static_cast<float>(reference(x)));
  map(values.data(), std::ssize(values));
  for (size_t i = 0; is_relative && i < values.size(); ++i) {
    if (!std::isnormal(static_cast<float>(expected[i]))) continue;
    values[i] = static_cast<float>(values[i] / expected[i]);
    expected[i] = 1;
  }
  expect_close(name, values, expected, tolerance);
}

void check_vector_functions() {
  const VectorFunctions& f = vector_functions();
  check_function("exp", f.exp, [](double x) { return std::exp(x); }, 1.5e-7, true);
  check_function("log", f.log, [](double x) { return std::log(x); }, 1.5e-7, true);
  check_function("erf", f.erf, [](double x) { return std::erf(x); }, 1.5e-7, true);
  check_function("tanh", f.tanh, [](double x) { return std::tanh(x); }, 1.5e-7, true);
  check_function("sigmoid", f.sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 1.5e-7, true);
  check_function("gelu", f.gelu, gelu, 1.5e-7, false);
  check_function("gelu_tanh", f.gelu_tanh, gelu_tanh, 1.5e-7, false);
  check_function("silu", f.silu, [](double x) { return x / (1 + std::exp(-x)); }, 1.5e-7, false);
  check_function("float16", f.float16, [](double x) { return round_to(x, 11, -14, 65504); }, 0, true);
  check_function("bfloat16", f.bfloat16, [](double x) { return round_to(x, 8, -126, 0x1.FEp127); }, 0, true);
}

// Several callers at once, nested calls, and an exception from any thread.
void check_thread_pool() {
  constexpr int kCallers = 4;
  constexpr int kRounds = 200;
  constexpr int kItems = 37;
  Floats visits(size_t{kCallers} * kItems);
  std::atomic<int> caught = 0;
  const auto call = [&](int64_t caller) {
    for (int round = 0; round < kRounds; ++round) {
      parallel_for(3, kItems, kMinTaskCycles, [&](int64_t begin, int64_t end) {
        parallel_tasks(2, end - begin, [&](int64_t i) { ++visits[caller * kItems + begin + i]; });
      });
      try {
        parallel_tasks(3, kItems, [&](int64_t task) {
          if (task == round % kItems) throw std::runtime_error("expected");
        });
      } catch (const std::runtime_error&) {
        ++caught;
      }
    }
  };
  std::vector<std::thread> callers(kCallers);
  for (int i = 0; i < kCallers; ++i) callers[i] = std::thread(call, i);
  for (std::thread& caller : callers) caller.join();
  expect_close("visits", visits, Doubles(visits.size(), kRounds), 0);
  expect_close("exceptions", {static_cast<float>(caught)}, {kCallers * kRounds}, 0);
}

void check_narrow_kernels(const NarrowKernels* kernels, DType dtype) {
  std::printf("%s kernels: %s\n", to_string(dtype).c_str(), kernels ? kernels->name : "none");
  if (!kernels) return;
  check_narrow_convolutions(*kernels, dtype);
  if (is_half(dtype)) check_attention(kernels, dtype);
}

}  // namespace

double gelu(double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }
double gelu_tanh(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

double activated(double x, Activation activation) {
  if (activation == Activation::Gelu) return gelu(x);
  if (activation == Activation::GeluTanh) return gelu_tanh(x);
  if (activation == Activation::LeakyRelu) return x < 0 ? x * kSlope : x;
  return activation == Activation::Silu ? x / (1 + std::exp(-x)) : x;
}

int64_t pick(int64_t low, int64_t high) {
  static std::minstd_rand generator;  // NOLINT(bugprone-random-generator-seed): cases must repeat.
  return low + static_cast<int64_t>(generator() >> 4) % (high - low + 1);
}

std::vector<uint8_t> random_bytes(int64_t count, bool extremes) {
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = extremes ? pick(0, 1) * 128 + pick(0, 1) * 127 : pick(0, 255);
  return bytes;
}

Floats random_floats(int64_t count) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(pick(-999999, 999999)) * 1e-6F;
  return values;
}

void expect_close(const std::string& what, const Floats& actual, const Doubles& expected, double tolerance) {
  ++checks;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(expected[i]) &&
        std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i])))
      continue;
    std::printf("%s (check %d): element %zu is %.9g, not %.9g\n", what.c_str(), checks, i, actual[i],
                expected[i]);
    ++failures;
    return;
  }
}

Result::Result(int64_t rows, int64_t columns)
    : bias_(random_floats(columns)), residual_(random_floats(rows * columns)), values_(rows * columns, NAN) {
  epilogue_.residual_stride = columns;
  if (pick(0, 1) != 0) epilogue_.bias = bias_.data();
  if (pick(0, 1) != 0) epilogue_.residual = residual_.data();
  if (pick(0, 3) == 0) epilogue_.residual = (values_ = residual_).data();
  if (pick(0, 3) == 0) epilogue_.low = 0;
  if (pick(0, 3) == 0) epilogue_.high = 2;
  if (pick(0, 2) == 0) epilogue_.activation = static_cast<Activation>(pick(1, 4));
  epilogue_.slope = kSlope;
}

void Result::expect(const std::string& what, Doubles sums, double tolerance) const {
  for (size_t i = 0; i < sums.size(); ++i) {
    const double x = sums[i] + (epilogue_.bias ? bias_[i % bias_.size()] : 0.0) +
                     (epilogue_.residual ? residual_[i] : 0.0);
    sums[i] = activated(std::clamp<double>(x, epilogue_.low, epilogue_.high), epilogue_.activation);
  }
  expect_close(what, values_, sums, tolerance);
}

}  // namespace mg::cpu

// With the argument `narrow`, it checks only the products of bytes and halves. With `tiles`, it checks only
// the AMX kernels, on the model.
int main(int count, char** arguments) {
  using namespace mg::cpu;  // NOLINT(google-build-using-namespace)
  using mg::DType;
  const std::string_view part = count < 2 ? "" : arguments[1];
  if (part == "tiles") {
    check_narrow_kernels(&tile_model::bytes_kernels, DType::Int8);
    check_narrow_kernels(&tile_model::bfloat16_kernels, DType::BFloat16);
  } else {
    for (const DType dtype : {DType::Int8, DType::BFloat16, DType::Float16})
      check_narrow_kernels(narrow_kernels(dtype), dtype);
    check_rounded_products();
  }
  if (part.empty()) {
    check_vector_functions();
    check_thread_pool();
    check_float_products();
    check_products_after_fork();
    check_quantized_products();
    check_attention();
    check_convolutions();
    check_elements();
  }
  std::printf("%s%s: %d checks, %d failures\n", describe_features(),
              suits_blas(256, 256, 256) ? " with BLAS" : "", checks, failures);
  return failures == 0 ? 0 : 1;
}
