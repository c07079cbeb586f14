// AMX's instructions in plain C++, after Intel's pseudocode, in place of
// cpu/kernels/narrow/amx_instructions.h. It stops the program wherever the processor would raise an
// exception.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/dtype.h"

namespace mg::cpu::tile_model::tiles {

struct Register {
  int64_t rows = 0;
  int64_t row_bytes = 0;
  uint8_t bytes[16][64] = {};

  template <class T>
  T get(int64_t row, int64_t index) const {
    T value;
    std::memcpy(&value, &bytes[row][index * sizeof(T)], sizeof(T));
    return value;
  }
};

inline thread_local Register registers[8];

inline void require(bool condition, const char* what) {
  if (condition) return;
  std::printf("the tile unit would fault: %s\n", what);
  std::abort();
}

inline Register& configured(int tile) {
  require(registers[tile].rows > 0, "the tile is not configured");
  return registers[tile];
}

inline void configure(const void* shapes) {
  const auto* bytes = static_cast<const uint8_t*>(shapes);
  require(bytes[0] == 1, "an unknown palette");
  for (int i = 1; i < 64; ++i)
    require((i >= 16 && i < 32) || (i >= 48 && i < 56) || bytes[i] == 0, "a reserved byte");
  for (int tile = 0; tile < 8; ++tile) {
    const Register& t =
        registers[tile] = {bytes[48 + tile], bytes[16 + 2 * tile] | bytes[17 + 2 * tile] << 8};
    require(t.rows <= 16 && t.row_bytes <= 64 && (t.rows == 0) == (t.row_bytes == 0), "an invalid shape");
  }
}

inline void release() {
  for (Register& t : registers) t = {};
}

template <int Tile>
void zero() {
  std::memset(configured(Tile).bytes, 0, sizeof(Register::bytes));
}

template <int Tile>
void load(const void* from, int64_t stride) {
  zero<Tile>();
  Register& t = registers[Tile];
  require(t.row_bytes % 4 == 0, "rows that are not whole words");
  for (int64_t row = 0; row < t.rows; ++row)
    std::memcpy(t.bytes[row], static_cast<const uint8_t*>(from) + row * stride, t.row_bytes);
}

template <int Tile>
void stream(const void* from, int64_t stride) {
  load<Tile>(from, stride);
}

template <int Tile>
void store(void* to, int64_t stride) {
  const Register& t = configured(Tile);
  for (int64_t row = 0; row < t.rows; ++row)
    std::memcpy(static_cast<uint8_t*>(to) + row * stride, t.bytes[row], t.row_bytes);
}

inline float flushed(float x) { return std::fabs(x) < 0x1p-126F ? x * 0 : x; }

// The even and the odd halves are summed apart, and subnormals are zero.
inline uint32_t sum_halves(const Register& c, const Register& a, const Register& b, int64_t row,
                           int64_t column) {
  const auto widened = [](uint32_t half) { return flushed(std::bit_cast<float>(half << 16)); };
  float sums[2] = {};
  for (int64_t k = 0; k < 2 * b.rows; ++k) {
    const float product =
        widened(a.get<uint16_t>(row, k)) * widened(b.get<uint16_t>(k / 2, 2 * column + k % 2));
    sums[k % 2] = flushed(sums[k % 2] + product);
  }
  return std::bit_cast<uint32_t>(flushed(c.get<float>(row, column) + flushed(sums[0] + sums[1])));
}

template <class Left>
uint32_t sum_bytes(const Register& c, const Register& a, const Register& b, int64_t row, int64_t column) {
  auto sum = c.get<uint32_t>(row, column);
  for (int64_t k = 0; k < 4 * b.rows; ++k)
    sum += a.get<Left>(row, k) * b.get<int8_t>(k / 4, 4 * column + k % 4);
  return sum;
}

template <DType Left, int C, int A, int B>
void multiply() {
  static_assert(C != A && C != B && A != B);
  Register& c = configured(C);
  const Register& a = configured(A);
  const Register& b = configured(B);
  require(c.rows == a.rows && a.row_bytes == 4 * b.rows && b.row_bytes == c.row_bytes,
          "shapes that disagree");
  const auto sum = Left == DType::BFloat16 ? sum_halves
                   : Left == DType::Int8   ? sum_bytes<int8_t>
                                           : sum_bytes<uint8_t>;
  for (int64_t row = 0; row < c.rows; ++row) {
    for (int64_t column = 0; column < c.row_bytes / 4; ++column) {
      const uint32_t bits = sum(c, a, b, row, column);
      std::memcpy(&c.bytes[row][4 * column], &bits, 4);
    }
  }
}

}  // namespace mg::cpu::tile_model::tiles
