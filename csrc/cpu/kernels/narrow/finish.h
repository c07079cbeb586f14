// Turns a tile of sums into the result's elements.
#pragma once

#include "cpu/kernels/narrow/plain_finish.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kWays = Lockstep::kWays;
#define MG_EACH_WAY MG_UNROLL for (int way = 0; way < kWays; ++way)

// One vector in each of a few rows.
struct Spots {
  int64_t places[kWays];
  int64_t column;
  int64_t count;

  template <class V, class Byte>
  MG_INLINE Byte* in(Byte* matrix, int way) const {
    return matrix + (column + places[way]) * static_cast<int64_t>(sizeof(V) / kLanes);
  }
  template <class V>
  MG_INLINE V read(const std::byte* matrix, int way) const {
    return load_lanes<V>(in<V>(matrix, way), count);
  }
  template <class V>
  MG_INLINE void write(std::byte* matrix, int way, V v) const {
    store_lanes(in<V>(matrix, way), v, count);
  }
};

MG_INLINE Lockstep bounded(Lockstep x, float low, float high) {
  MG_EACH_WAY x.way[way] = clamp(x.way[way], low, high);
  return x;
}

// The low bits of each lane hold the code less its zero point.
MG_INLINE Lockstep rounded_steps(Lockstep x, const Quantizer& codes) {
  return bounded(x, codes.low, codes.high) * codes.inverse + kRounder;
}

template <bool Signed>
MG_INLINE void add_codes(Lockstep& x, const Finish& f, const Spots& spots) {
  MG_EACH_WAY {
    const IntVec codes = widen_bytes<Signed>(spots.read<LaneBytes>(f.residual, way));
    x.way[way] += to_float(codes - f.residual_codes.zero_point) * f.residual_codes.scale;
  }
}

// `Operand` is the dtype that was multiplied, or Int8 for either kind of byte.
template <DType Operand>
MG_INLINE void add_residual(Lockstep& x, const Finish& f, const Spots& spots) {
  if (f.residual_dtype == DType::Float32) {
    MG_EACH_WAY x.way[way] += spots.read<Vec>(f.residual, way);
  } else if constexpr (Operand != DType::Int8) {
    MG_EACH_WAY x.way[way] += widen_halves(Operand, spots.read<ShortVec>(f.residual, way));
  } else if (f.residual_dtype == DType::Int8) {
    add_codes<true>(x, f, spots);
  } else {
    add_codes<false>(x, f, spots);
  }
}

template <DType Half>
void narrow_row(const float* from, float factor, void* to, int64_t count) {
  auto* halves = static_cast<uint16_t*>(to);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(halves + i, to_halves<Half>(load(from + i) * factor));
  if (i < count)
    store_lanes(halves + i, to_halves<Half>(load_first(from + i, count - i) * factor), count - i);
}

template <DType Operand>
MG_INLINE void write_result(Lockstep x, const Finish& f, const Spots& spots) {
  std::byte* const result = f.result;
  if (f.dtype == DType::Float32) {
    MG_EACH_WAY spots.write(result, way, x.way[way]);
  } else if constexpr (Operand != DType::Int8) {
    MG_EACH_WAY spots.write(result, way, to_halves<Operand>(x.way[way]));
  } else {
    x = rounded_steps(x, f.codes);
    const int32_t zero_point = f.codes.zero_point;
    MG_EACH_WAY spots.write(result, way, low_bytes(bit_cast<IntVec>(x.way[way]) + zero_point));
  }
}

// Every way is read before any is written, so a row may stand in several.
template <DType Operand>
MG_INLINE void finish_vectors(const WordTarget& target, const uint32_t* const (&lines)[kWays], int64_t at,
                              const int64_t (&rows)[kWays], const Spots& spots) {
  const Finish& f = target.finish;
  const ColumnTerms& terms = target.terms;
  Lockstep x;
  if constexpr (Operand == DType::Int8) {
    UintVec exact[kWays];
    MG_EACH_WAY exact[way] = load<UintVec>(lines[way] + at) - load<UintVec>(terms.offsets + spots.column);
    if (terms.row_sums) {
      const auto zero_points = load<UintVec>(terms.zero_points + spots.column);
      MG_EACH_WAY exact[way] -= zero_points * static_cast<uint32_t>(terms.row_sums[rows[way]]);
    }
    if (f.dtype == DType::Int32) {
      MG_EACH_WAY spots.write(f.result, way, exact[way]);
      return;
    }
    const Vec scales = load(terms.scales + spots.column);
    const Vec bias = load(terms.bias + spots.column);
    MG_EACH_WAY x.way[way] = to_float(bit_cast<IntVec>(exact[way])) * scales + bias;
    if (f.is_rounded) x = (rounded_steps(x, f.rounding) - kRounder) * f.rounding.scale;
  } else {
    MG_EACH_WAY x.way[way] = load(lines[way] + at);
    if (terms.bias) {
      MG_EACH_WAY x.way[way] += load(terms.bias + spots.column);
    }
  }
  if (f.residual) add_residual<Operand>(x, f, spots);
  if (f.is_bounded) x = bounded(x, f.low, f.high);
  if (f.activation == Activation::LeakyRelu) {
    MG_EACH_WAY x.way[way] = x.way[way] < 0 ? x.way[way] * f.slope : x.way[way];
  } else if (f.activation != Activation::None) {
    x = f.activation == Activation::Gelu   ? gelu(x)
        : f.activation == Activation::Silu ? silu(x)
                                           : gelu_tanh(x);
  }
  write_result<Operand>(x, f, spots);
}

template <DType Operand>
[[gnu::noinline, gnu::flatten]] void finish_any_tile(const WordTarget& target, const SumTile& tile) {
  const int64_t last = tile.rows.first + tile.rows.count - 1;
  const int64_t columns = tile.columns.count;
  for (int64_t first = tile.rows.first; first <= last; first += kWays) {
    int64_t rows[kWays];
    const uint32_t* lines[kWays];
    Spots spots;
    MG_EACH_WAY {
      rows[way] = lesser(first + way, last);
      lines[way] =
          tile.sums + (tile.lines ? tile.lines[rows[way]] : rows[way] - tile.rows.first) * kSumColumns;
      spots.places[way] = target.rows[rows[way]].place;
    }
    for (int64_t at = 0; at < columns; at += kLanes) {
      spots.column = tile.columns.first + at;
      spots.count = lesser(kLanes, columns - at);
      finish_vectors<Operand>(target, lines, at, rows, spots);
    }
  }
}

template <DType Operand>
MG_INLINE void finish_tile(const WordTarget& target, const SumTile& tile) {
  is_plain<Operand>(target) ? finish_plain_tile<Operand>(target, tile)
                            : finish_any_tile<Operand>(target, tile);
}

// Asks for the memory that finishing these rows and columns will touch.
MG_INLINE void prefetch_target(const WordTarget& target, Range rows, Range columns) {
  const auto fetch = [&](const std::byte* matrix, int64_t size) __attribute__((always_inline)) {
    const std::byte* start = matrix + columns.first * size;
    const int64_t bytes = columns.count * size;
    for (int64_t byte = 0; byte < bytes; byte += kCacheLine) {
      _Pragma("GCC unroll 4") for (int64_t row = rows.first; row < rows.first + rows.count; ++row)
          __builtin_prefetch(start + byte + target.rows[row].place * size, 1);
    }
  };
  const Finish& f = target.finish;
  fetch(f.result, size_of(f.dtype));
  if (f.residual && f.residual != f.result) fetch(f.residual, size_of(f.residual_dtype));
}

}  // namespace
}  // namespace mg::cpu::MG_ISA
