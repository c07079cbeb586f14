// Finishes the sums of most layers: those with no activation but bounds. Where the depth is short, this takes
// as long as the product, so it goes along the rows with all its constants in registers.
#pragma once

#include "cpu/kernels/narrow/lanes.h"
#include "cpu/kernels/narrow/words.h"
#include "cpu/kernels/simd_math.h"
#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

#define MG_EACH_VECTOR MG_UNROLL for (int v = 0; v < Vectors; ++v)

// A tile's columns fill this many vectors, of which only the last may be partial.
template <int Vectors>
MG_INLINE int64_t lanes_in(const SumTile& tile, int vector) {
  return vector < Vectors - 1 ? kLanes : tile.columns.count - vector * int64_t{kLanes};
}

// Calls body(the row's sums, the place of its first column in the result).
template <class Body>
MG_INLINE void for_each_line(const WordRow* rows, const SumTile& tile, const Body& body) {
  for (int64_t i = 0; i < tile.rows.count; ++i) {
    const int64_t row = tile.rows.first + i;
    body(tile.sums + (tile.lines ? tile.lines[row] : i) * kSumColumns, rows[row].place + tile.columns.first);
  }
}

template <DType Half, int Vectors>
[[gnu::noinline, gnu::flatten]] void finish_floats(const WordTarget& target, const SumTile& given) {
  // Copies, which the stores cannot be thought to change.
  const SumTile tile = given;
  const Finish f = target.finish;
  Vec bias[Vectors];
  // Adding -0 changes nothing.
  MG_EACH_VECTOR bias[v] =
      target.terms.bias ? load(target.terms.bias + tile.columns.first + v * kLanes) : -Vec{};
  for_each_line(target.rows, tile, [&](const uint32_t* sums, int64_t place) {
    const auto offset = [&](int v, int64_t size) { return (place + v * int64_t{kLanes}) * size; };
    Vec x[Vectors];
    MG_EACH_VECTOR x[v] = load(sums + v * kLanes) + bias[v];
    if (f.residual && f.residual_dtype == Half) {
      MG_EACH_VECTOR x[v] +=
          widen_halves(Half, load_lanes<ShortVec>(f.residual + offset(v, 2), lanes_in<Vectors>(tile, v)));
    } else if (f.residual) {
      MG_EACH_VECTOR x[v] += load_lanes<Vec>(f.residual + offset(v, 4), lanes_in<Vectors>(tile, v));
    }
    if (f.is_bounded) {
      MG_EACH_VECTOR x[v] = clamp(x[v], f.low, f.high);
    }
    if (f.dtype == Half) {
      MG_EACH_VECTOR store_lanes(f.result + offset(v, 2), to_halves<Half>(x[v]), lanes_in<Vectors>(tile, v));
    } else {
      MG_EACH_VECTOR store_lanes(f.result + offset(v, 4), x[v], lanes_in<Vectors>(tile, v));
    }
  });
}

// The result is codes, and so is any residual. Reals are counted in steps from one code to the next.
template <int Vectors>
[[gnu::noinline, gnu::flatten]] void finish_codes(const WordTarget& target, const SumTile& given) {
  const SumTile tile = given;
  const Finish f = target.finish;
  const float first_inverse = f.is_rounded ? f.rounding.inverse : f.codes.inverse;
  UintVec offsets[Vectors];
  Vec scales[Vectors];
  Vec bias[Vectors];
  MG_EACH_VECTOR {
    const int64_t column = tile.columns.first + v * int64_t{kLanes};
    offsets[v] = load<UintVec>(target.terms.offsets + column);
    scales[v] = load(target.terms.scales + column) * first_inverse;
    bias[v] = load(target.terms.bias + column) * first_inverse;
  }
  const float first_low = f.rounding.low * first_inverse;
  const float first_high = f.rounding.high * first_inverse;
  const float first_step = f.rounding.scale * f.codes.inverse;
  const float residual_step = f.residual_codes.scale * f.codes.inverse;
  // Signed codes are made as unsigned ones, 128 higher.
  const uint8_t flip = f.dtype == DType::Int8 ? 0x80 : 0;
  const auto zero_point = static_cast<int16_t>(f.codes.zero_point + flip);
  const Vec high = splat(f.codes.high * f.codes.inverse);
  const Vec low = splat(f.codes.low * f.codes.inverse);
  const ByteLanes lowest = saturated_bytes({low, low, low, low}, zero_point);
  for_each_line(target.rows, tile, [&](const uint32_t* sums, int64_t place) {
    Vec x[Vectors];
    MG_EACH_VECTOR x[v] =
        to_float(bit_cast<IntVec>(load<UintVec>(sums + v * kLanes) - offsets[v])) * scales[v] + bias[v];
    if (f.is_rounded) {
      MG_EACH_VECTOR x[v] = ((clamp(x[v], first_low, first_high) + kRounder) - kRounder) * first_step;
    }
    if (f.residual) {
      IntVec codes[Vectors];
      const auto read = [&](int v) {
        return load_lanes<LaneBytes>(f.residual + place + v * int64_t{kLanes}, lanes_in<Vectors>(tile, v));
      };
      if (f.residual_dtype == DType::Int8) {
        MG_EACH_VECTOR codes[v] = widen_bytes<true>(read(v));
      } else {
        MG_EACH_VECTOR codes[v] = widen_bytes<false>(read(v));
      }
      MG_EACH_VECTOR x[v] += to_float(codes[v] - f.residual_codes.zero_point) * residual_step;
    }
    MG_EACH_VECTOR x[v] = at_most(x[v], high);
    const ByteLanes codes =
        saturated_bytes({x[0], x[1 % Vectors], x[2 % Vectors], x[3 % Vectors]}, zero_point);
    store_bytes<Vectors * kLanes>(f.result + place, (codes > lowest ? codes : lowest) ^ flip,
                                  tile.columns.count);
  });
}

template <DType Operand>
MG_INLINE bool is_plain(const WordTarget& target) {
  const Finish& f = target.finish;
  if (f.activation != Activation::None) return false;
  return Operand != DType::Int8 ||
         (size_of(f.dtype) == 1 && (!f.residual || size_of(f.residual_dtype) == 1) && !target.terms.row_sums);
}

template <DType Operand, int Vectors = 4>
MG_INLINE void finish_few_vectors(const WordTarget& target, const SumTile& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns.count <= (Vectors - 1) * int64_t{kLanes})
      return finish_few_vectors<Operand, Vectors - 1>(target, tile);
  }
  if constexpr (Operand == DType::Int8) {
    finish_codes<Vectors>(target, tile);
  } else {
    finish_floats<Operand, Vectors>(target, tile);
  }
}

template <DType Operand>
MG_INLINE void finish_plain_tile(const WordTarget& target, const SumTile& tile) {
  constexpr int64_t kWidth = 4 * int64_t{kLanes};
  for (int64_t at = 0; at < tile.columns.count; at += kWidth) {
    const Range columns{tile.columns.first + at, lesser(kWidth, tile.columns.count - at)};
    finish_few_vectors<Operand>(target, {tile.sums + at, tile.lines, tile.rows, columns});
  }
}

}  // namespace
}  // namespace mg::cpu::MG_ISA
