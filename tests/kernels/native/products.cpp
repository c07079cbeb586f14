#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "check.h"
#include "cpu/linalg/blas.h"
#include "cpu/linalg/gemm.h"
#include "cpu/linalg/packing.h"
#include "cpu/linalg/rounded_gemm.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// Small, except that each side in turn is long enough to be cut into blocks.
struct Sizes {
  explicit Sizes(int round)
      : rows(round % 8 == 0 ? pick(200, 520) : pick(1, round % 2 == 0 ? 40 : 3)),
        depth(round % 7 == 1 && rows < 99 ? pick(1000, 2200) : pick(1, 150)),
        columns(round % 5 == 2 && depth < 999 && rows < 99 ? pick(250, 600) : pick(1, 130)) {}

  std::string name(const char* kind) const {
    return kind + (' ' + std::to_string(rows)) + 'x' + std::to_string(depth) + 'x' + std::to_string(columns);
  }

  int64_t rows;
  int64_t depth;
  int64_t columns;
  int threads = static_cast<int>(pick(1, 3));
};

template <class Left, class Right>
Doubles plain_product(const Sizes& s, const Left& left, const Right& right) {
  Doubles sums(s.rows * s.columns);
  for (int64_t k = 0; k < s.depth; ++k) {
    for (int64_t j = 0; j < s.columns; ++j) {
      const double weight = right(k, j);
      for (int64_t i = 0; i < s.rows; ++i) sums[i * s.columns + j] += left(i, k) * weight;
    }
  }
  return sums;
}

template <class Right>
void check_product(const char* kind, const Sizes& s, const Matrix& b, const Right& right) {
  const int64_t stride = s.depth + pick(0, 3);
  const Floats a = random_floats(s.rows * stride);
  Result c(s.rows, s.columns);
  multiply({a.data(), stride, s.rows, b, c.data(), s.columns, c.epilogue()}, s.threads);
  c.expect(s.name(kind),
           plain_product(
               s, [&](int64_t i, int64_t k) { return a[i * stride + k]; }, right),
           1e-6 * std::sqrt(s.depth));
}

// Exact for 0 and for magnitudes from 2^-14 with at most 8 binary digits.
uint16_t narrow(float value, Format format) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (format == Format::BFloat16 || value == 0) return bits >> 16;
  return ((bits >> 16) & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
}

}  // namespace

void check_float_products() {
  for (int round = 0; round < 200; ++round) {
    const Sizes s(round);
    const auto format = pick(0, 1) == 0 ? Format::Float32 : static_cast<Format>(pick(1, 2));
    Floats b(s.depth * s.columns);
    std::vector<uint16_t> halves;
    for (float& value : b) {
      value = static_cast<float>(pick(-127, 127)) / 128;
      halves.push_back(narrow(value, format));
    }
    const void* data = format == Format::Float32 ? static_cast<const void*>(b.data()) : halves.data();
    const Matrix source = pick(0, 1) == 0 ? strided_matrix(data, s.depth, s.columns, s.columns, 1, format)
                                          : strided_matrix(data, s.depth, s.columns, 1, s.depth, format);
    const auto element = [&](int64_t k, int64_t j) {
      return b[k * source.depth_stride + j * source.column_stride];
    };
    std::vector<std::byte> packed(packed_bytes(packed_layout(source)));
    check_product("packed", s, pack(source, packed.data(), s.threads), element);
    if (format == Format::Float32) check_product("unpacked", s, source, element);
  }
}

// Both a plan that the child inherits and one that it makes.
void check_products_after_fork() {
  constexpr int64_t kSide = 512;
  const Floats ones(kSide * kSide, 1);
  const Floats fours(ones.size(), 4);
  Floats c(ones.size());
  Gemm gemm{ones.data(), kSide, kSide, strided_matrix(fours.data(), kSide, kSide, kSide, 1),
            c.data(),    kSide, {}};
  const auto is_right = [&] { return std::count(c.begin(), c.end(), 4 * kSide) == std::ssize(c); };
  const GemmPlan inherited(gemm, 1);
  const bool uses_blas = suits_blas(kSide, kSide, kSide);
  multiply(gemm, 1);
  if (fork() == 0) {
    std::fill(c.begin(), c.end(), 0);
    multiply(gemm, 1);
    if (!is_right()) _exit(1);
    std::fill(c.begin(), c.end(), 0);
    if (uses_blas) {
      // As a convolution gathers its windows.
      auto* scratch = reinterpret_cast<float*>(thread_scratch(ones.size() * sizeof(float)));
      std::copy(ones.begin(), ones.end(), scratch);
      gemm.a = scratch;
    }
    for (int64_t task = 0; task < inherited.tasks(); ++task) inherited.run(gemm, task);
    _exit(is_right() ? 0 : 1);
  }
  int status = -1;
  wait(&status);
  expect_close("the forked child's status", {static_cast<float>(status)}, {0}, 0);
}

void check_quantized_products() {
  for (int round = 0; round < 150; ++round) {
    Sizes s(round);
    if (round % 3 != 0) s.depth = round_up(s.depth, kCodeGroup);
    const int64_t bits = 4 * pick(1, 2);
    const int64_t block = pick(0, 3) == 0 ? round_up(s.depth, 2) : kCodeGroup * pick(1, 20);
    const int64_t blocks = ceil_div(s.depth, block);
    const std::vector<uint8_t> codes = random_bytes(s.columns * blocks * block * bits / 8);
    Floats scales = random_floats(s.columns * blocks);
    for (float& scale : scales) scale /= static_cast<float>(1 << bits);
    Floats zero_points(scales.size(), static_cast<float>(1 << (bits - 1)));
    if (pick(0, 1) == 0) {
      for (float& point : zero_points) point = static_cast<float>(pick(0, (1 << bits) - 1));
    }
    const Floats biases = pick(0, 1) == 0 ? Floats(1) : random_floats(s.columns * blocks + 1);
    const auto parameter = [](const Floats& values, bool is_single) {
      return BlockParameter{reinterpret_cast<const std::byte*>(values.data()), is_single};
    };
    const bool has_levels = bits == 4 && pick(0, 2) == 0;
    const BlockFormat& format = block_format(has_levels ? "bnb:nf4" : bits == 4 ? "u4" : "u8");
    const QuantizedWeights source{format,
                                  codes.data(),
                                  blocks * block * bits / 8,
                                  block,
                                  parameter(scales, false),
                                  parameter(zero_points, false),
                                  parameter(biases, biases.size() == 1),
                                  s.depth,
                                  s.columns};
    std::vector<std::byte> packed(packed_bytes(packed_layout(source)));
    check_product("quantised", s, pack(source, packed.data(), s.threads), [&](int64_t k, int64_t j) {
      const int64_t bit = (j * blocks * block + (has_levels ? k ^ 1 : k)) * bits;
      const int code = (codes[bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
      const double level = has_levels ? static_cast<double>(format.code.levels[code]) : code;
      const int64_t at = j * blocks + k / block;
      return (level - zero_points[at]) * scales[at] + biases[biases.size() == 1 ? 0 : at];
    });
  }
}

// The rows and the scales are ones that rounding leaves as they are.
void check_rounded_products() {
  for (int round = 0; round < 120; ++round) {
    const Sizes s(round);
    const bool extremes = round % 3 == 0;
    const int64_t bits = pick(2, 8);
    const int64_t block = pick(0, 3) == 0 ? round_up(s.depth, 8) : (bits <= 6 ? 16 : 32) * pick(1, 4);
    const int64_t blocks = ceil_div(s.depth, block);
    const int64_t row_bytes = blocks * block * bits / 8;
    const std::vector<uint8_t> codes = random_bytes(s.columns * row_bytes + 1, extremes);
    Floats scales(s.columns * blocks);
    Floats zero_points(scales.size(), static_cast<float>(1 << (bits - 1)));
    for (float& scale : scales)
      scale = std::ldexp(static_cast<float>(pick(-7, 7)), -3 - static_cast<int>(bits));
    if (pick(0, 1) == 0) {
      for (float& point : zero_points) point = static_cast<float>(pick(0, (1 << bits) - 1));
    }
    const float bias = 0;
    const QuantizedWeights source{block_format('u' + std::to_string(bits)),
                                  codes.data(),
                                  row_bytes,
                                  block,
                                  {reinterpret_cast<const std::byte*>(scales.data()), false},
                                  {reinterpret_cast<const std::byte*>(zero_points.data()), false},
                                  {reinterpret_cast<const std::byte*>(&bias), true},
                                  s.depth,
                                  s.columns};
    const SlicedWeights layout = sliced_layout(source);
    std::vector<std::byte> packed(packed_bytes(layout));

    Floats a(s.rows * s.depth);
    for (int64_t i = 0; i < std::ssize(a); ++i)
      a[i] = static_cast<float>(extremes || i % s.depth % kSlice == 0 ? 127 : pick(-127, 127)) / 128;
    Result c(s.rows, s.columns);
    const RoundedGemm gemm{
        a.data(), s.depth,   s.rows,      pack_slices(source, layout, packed.data(), s.threads),
        c.data(), s.columns, c.epilogue()};
    std::vector<std::byte> scratch(gemm.scratch_bytes());
    multiply(gemm, scratch.data(), s.threads);
    const auto weight = [&](int64_t k, int64_t j) {
      const int64_t bit = j * row_bytes * 8 + k * bits;
      const int code = (codes[bit / 8] | codes[bit / 8 + 1] << 8) >> (bit % 8) & ((1 << bits) - 1);
      return (static_cast<float>(code) - zero_points[j * blocks + k / block]) *
             scales[j * blocks + k / block];
    };
    c.expect(s.name("rounded"),
             plain_product(
                 s, [&](int64_t i, int64_t k) { return a[i * s.depth + k]; }, weight),
             1e-6 * std::sqrt(s.depth));
  }
}

}  // namespace mg::cpu
