// Reading each form of the right operand: into float32 panels, or straight into a product with one row.
#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int64_t kRowBytes = kPanelWidth * sizeof(float);
// How far ahead of a stream of weights to prefetch; the hardware's own prefetcher starts too late.
constexpr int64_t kStreamDistance = 1024;

MG_INLINE void prefetch_stream(const std::byte* position, int64_t bytes) {
  MG_UNROLL
  for (int64_t line = 0; line < bytes; line += kCacheLine) {
    prefetch(address_of(position) + kStreamDistance + line);
  }
}

MG_INLINE const float* floats(const Matrix& b) { return reinterpret_cast<const float*>(b.data); }

void pack_rows(const float* from, int64_t stride, int64_t depth, int64_t columns, float* panel) {
  for (int64_t k = 0; k < depth; ++k, from += stride, panel += kPanelWidth) {
    MG_UNROLL
    for (int64_t i = 0; i < kPanelWidth; i += kLanes) {
      store(panel + i, i < columns ? load_up_to(from + i, columns - i) : Vec{});
    }
  }
}

void pack_columns(const float* from, int64_t stride, int64_t depth, int64_t columns, float* panel) {
  for (int64_t first = 0; first < kPanelWidth; first += kLanes) {
    int64_t k = 0;
    for (; first + kLanes <= columns && k + kLanes <= depth; k += kLanes) {
      transpose_square(from + first * stride + k, stride, panel + k * kPanelWidth + first, kPanelWidth);
    }
    for (; k < depth; ++k) {
      store(panel + k * kPanelWidth + first, Vec{});
      for (int64_t i = first; i < lesser(first + kLanes, columns); ++i) {
        store(panel + k * kPanelWidth + i, load<float>(from + i * stride + k));
      }
    }
  }
}

// The matrix's rows are contiguous: add up multiples of them.
template <int Vectors>
MG_INLINE void combine_rows(const float* x, const float* b, int64_t stride, int64_t depth, float* result) {
  Vec sums[Vectors] = {};
  for (int64_t k = 0; k < depth; ++k, b += stride) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] += x[k] * load(b + v * kLanes);
  }
  MG_UNROLL
  for (int v = 0; v < Vectors; ++v) store(result + v * kLanes, sums[v]);
}

void multiply_rows(const float* x, const float* b, int64_t stride, int64_t depth, int64_t columns,
                   float* result) {
  int64_t i = 0;
  for (; i + 8 * kLanes <= columns; i += 8 * kLanes) combine_rows<8>(x, b + i, stride, depth, result + i);
  for (; i + 4 * kLanes <= columns; i += 4 * kLanes) combine_rows<4>(x, b + i, stride, depth, result + i);
  for (; i < columns; i += kLanes) {
    Vec sum{};
    for (int64_t k = 0; k < depth; ++k) sum += x[k] * load_up_to(b + k * stride + i, columns - i);
    store_up_to(result + i, sum, columns - i);
  }
}

// The matrix's columns are contiguous: take dot products.
template <int Columns>
MG_INLINE void dot_columns(const float* x, const float* b, int64_t stride, int64_t depth, float* result) {
  Vec sums[Columns] = {};
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) {
    MG_UNROLL
    for (int i = 0; i < Columns; ++i) sums[i] += load(x + k) * load(b + i * stride + k);
  }
  MG_UNROLL
  for (int i = 0; i < Columns; ++i) {
    if (k < depth) sums[i] += load_first(x + k, depth - k) * load_first(b + i * stride + k, depth - k);
    result[i] = reduce_sum(sums[i]);
  }
}

void multiply_columns(const float* x, const float* b, int64_t stride, int64_t depth, int64_t columns,
                      float* result) {
  int64_t i = 0;
  for (; i + 4 <= columns; i += 4) dot_columns<4>(x, b + i * stride, stride, depth, result + i);
  for (; i < columns; ++i) dot_columns<1>(x, b + i * stride, stride, depth, result + i);
}

template <Format F>
struct FloatPanel {
  static constexpr int64_t kVectorBytes = kLanes * (F == Format::Float32 ? 4 : 2);
  static constexpr int64_t kStepBytes = kVectorBytes * kPanelVectors;

  static MG_INLINE Vec read(const std::byte* from) {
    if constexpr (F == Format::Float16) return load_float16(from);
    if constexpr (F == Format::BFloat16) return load_bfloat16(from);
    return load(from);
  }

  static void widen(const Matrix& /*b*/, const std::byte* panel, Range depth, float* to) {
    panel += depth.first * kStepBytes;
    for (int64_t k = 0; k < depth.count; ++k, panel += kStepBytes, to += kPanelWidth) {
      MG_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) store(to + v * kLanes, read(panel + v * kVectorBytes));
    }
  }

  static void multiply(const Matrix& b, const std::byte* panel, const float* x, Vec* result) {
    constexpr int kWays = 8 / kPanelVectors;
    Vec sums[kWays][kPanelVectors] = {};
    const auto step = [&](int way, int64_t k) {
      MG_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        sums[way][v] += x[k] * read(panel + k * kStepBytes + v * kVectorBytes);
      }
    };
    int64_t k = 0;
    for (; k + kWays <= b.depth; k += kWays) {
      prefetch_stream(panel + k * kStepBytes, kWays * kStepBytes);
      MG_UNROLL
      for (int way = 0; way < kWays; ++way) step(way, k + way);
    }
    for (; k < b.depth; ++k) step(0, k);
    MG_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      MG_UNROLL
      for (int way = 1; way < kWays; ++way) sums[0][v] += sums[way][v];
      result[v] = sums[0][v];
    }
  }
};

// The entry of a table of 16 that the low four bits of each lane pick.
MG_INLINE Vec look_up(const float* table, UintVec codes) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xFFFF, bit_cast<__m512i>(codes), load(table));
#elif defined(__AVX2__)
  const auto indices = bit_cast<__m256i>(codes);
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(table), indices),
                          _mm256_permutevar8x32_ps(load(table + 8), indices), bit_cast<Vec>(codes << 28));
#else
  codes &= 15;
  return Vec{table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]};
#endif
}

template <int Bits, bool HasLevels = false>
struct BlockPanel {
  static constexpr int kCodes = 32 / Bits;
  static constexpr uint32_t kMask = (1U << Bits) - 1;

  struct Block {
    const std::byte* zero_points;
    const std::byte* scales;  // and any minimums, in the next row
    const std::byte* words;
  };

  static MG_INLINE Block locate(const Matrix& b, const std::byte* panel, int64_t blocks, int64_t index) {
    const int64_t float_rows = b.has_minimums ? 2 : 1;
    const int64_t first_row =
        (b.shared_zero_points ? 1 : blocks) + index * (float_rows + b.block_size / kCodes);
    const std::byte* scales = panel + first_row * kRowBytes;
    return {panel + (b.shared_zero_points ? 0 : index) * kRowBytes, scales, scales + float_rows * kRowBytes};
  }

  static MG_INLINE Vec masked(UintVec words, uint32_t mask) {
    return to_float(bit_cast<IntVec>(words & mask));
  }

  static MG_INLINE Vec code_at(const float* levels, UintVec words, int position) {
    words >>= position * Bits;
    if constexpr (HasLevels) return look_up(levels, words);
    return masked(words, kMask);
  }

  static void widen(const Matrix& b, const std::byte* panel, Range depth, float* to) {
    const bool has_minimums = b.has_minimums;
    const float* levels = b.levels;
    const int64_t blocks = ceil_div(b.depth, b.block_size);
    const int64_t end = depth.first + depth.count;
    for (int64_t k = depth.first, index = k / b.block_size; k < end; ++index) {
      const Block block = locate(b, panel, blocks, index);
      const std::byte* row = block.words + (k - index * b.block_size) / kCodes * kRowBytes;
      const int64_t stop = lesser(end, (index + 1) * b.block_size);
      for (; k < stop; k += kCodes, row += kRowBytes, to += kCodes * kPanelWidth) {
        MG_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          const auto words = load<UintVec>(row + v * sizeof(Vec));
          const Vec zero_point = load(block.zero_points + v * sizeof(Vec));
          const Vec scale = load(block.scales + v * sizeof(Vec));
          const Vec minimum = has_minimums ? load(block.scales + kRowBytes + v * sizeof(Vec)) : Vec{};
          MG_UNROLL
          for (int i = 0; i < kCodes; ++i) {
            store(to + i * kPanelWidth + v * kLanes,
                  (code_at(levels, words, i) - zero_point) * scale - minimum);
          }
        }
      }
    }
  }

  // Codes are masked where they lie in each half of a word, which saves most of the shifts. Each position has
  // its own sum, and its power of two comes off once per block, as does the zero point.
  static void multiply(const Matrix& b, const std::byte* panel, const float* x, Vec* result) {
    constexpr int kPositions = kCodes / 2;
    // Long sums of unsigned codes would lose digits when the zero point comes off.
    constexpr int64_t kLongestSum = 128;
    const int64_t blocks = ceil_div(b.depth, b.block_size);
    MG_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) result[v] = Vec{};
    for (int64_t k = 0, index = 0; k < b.depth;) {
      const Block block = locate(b, panel, blocks, index);
      const std::byte* row = block.words + (k - index * b.block_size) / kCodes * kRowBytes;
      const int64_t stop = lesser(lesser(b.depth, k + kLongestSum), (index + 1) * b.block_size);
      prefetch_stream(block.scales, kRowBytes);
      if (b.has_minimums) prefetch_stream(block.scales + kRowBytes, kRowBytes);
      Vec x_sums{};
      for (int64_t i = k; i < stop; i += kLanes) x_sums += load_up_to(x + i, stop - i);
      Vec sums[kPositions][kPanelVectors] = {};
      for (; k < stop; k += kCodes, row += kRowBytes) {
        prefetch_stream(row, kRowBytes);
        MG_UNROLL
        for (int half = 0; half < 2; ++half) {
          MG_UNROLL
          for (int v = 0; v < kPanelVectors; ++v) {
            const UintVec words = load<UintVec>(row + v * sizeof(Vec)) >> (16 * half);
            MG_UNROLL
            for (int i = 0; i < kPositions; ++i) {
              const Vec code = HasLevels ? code_at(b.levels, words, i) : masked(words, kMask << (i * Bits));
              sums[i][v] += x[k + half * kPositions + i] * code;
            }
          }
        }
      }
      const float x_sum = reduce_sum(x_sums);
      MG_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        Vec sum = sums[0][v];
        MG_UNROLL
        for (int i = 1; i < kPositions; ++i)
          sum += sums[i][v] * (HasLevels ? 1 : 1.0F / static_cast<float>(1 << (i * Bits)));
        sum -= x_sum * load(block.zero_points + v * sizeof(Vec));
        result[v] += sum * load(block.scales + v * sizeof(Vec));
        if (b.has_minimums) result[v] -= x_sum * load(block.scales + kRowBytes + v * sizeof(Vec));
      }
      if (k == (index + 1) * b.block_size) ++index;
    }
  }
};

struct PanelReader {
  void (*widen)(const Matrix& b, const std::byte* panel, Range depth, float* to);
  void (*multiply)(const Matrix& b, const std::byte* panel, const float* x, Vec* result);
};

template <class Panel>
constexpr PanelReader kReader = {Panel::widen, Panel::multiply};

// In the order of `Format`.
constexpr PanelReader kReaders[] = {kReader<FloatPanel<Format::Float32>>,
                                    kReader<FloatPanel<Format::Float16>>,
                                    kReader<FloatPanel<Format::BFloat16>>,
                                    kReader<BlockPanel<8>>,
                                    kReader<BlockPanel<4>>,
                                    kReader<BlockPanel<4, true>>};

MG_INLINE const std::byte* panel_at(const Matrix& b, int64_t column) {
  return b.data + column / kPanelWidth * b.panel_bytes;
}

}  // namespace

void multiply_row(const float* row, const Matrix& b, Range columns, float* result) {
  if (b.panel_bytes == 0) {
    const float* start = floats(b) + columns.first * b.column_stride;
    if (b.depth_stride == 1)
      return multiply_columns(row, start, b.column_stride, b.depth, columns.count, result);
    return multiply_rows(row, start, b.depth_stride, b.depth, columns.count, result);
  }
  for (int64_t i = 0; i < columns.count; i += kPanelWidth) {
    Vec sums[kPanelVectors];
    kReaders[static_cast<int>(b.format)].multiply(b, panel_at(b, columns.first + i), row, sums);
    for (int64_t v = 0, at = i; v < kPanelVectors && at < columns.count; ++v, at += kLanes) {
      store_up_to(result + at, sums[v], columns.count - at);
    }
  }
}

void make_panels(const Matrix& b, Range depth, Range columns, float* panels) {
  for (int64_t i = 0; i < columns.count; i += kPanelWidth, panels += depth.count * kPanelWidth) {
    if (b.panel_bytes != 0) {
      kReaders[static_cast<int>(b.format)].widen(b, panel_at(b, columns.first + i), depth, panels);
      continue;
    }
    const float* start = floats(b) + depth.first * b.depth_stride + (columns.first + i) * b.column_stride;
    if (b.column_stride == 1) {
      pack_rows(start, b.depth_stride, depth.count, columns.count - i, panels);
    } else {
      pack_columns(start, b.column_stride, depth.count, columns.count - i, panels);
    }
  }
}

}  // namespace mg::cpu::MG_ISA
