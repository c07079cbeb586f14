#include "cpu/copy_kernels.h"
#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int64_t kVectorBytes = sizeof(Vec);
// From here on, the C library's copy repays its call.
constexpr int64_t kLongRow = 1024;
constexpr int64_t kLineWords = kCacheLine / 4;

template <class T>
void copy_each(char* to, const char* from, MatrixCopy m) {
  // The longer loop goes inside when the other is too short to repay its overhead.
  if (m.columns < 4 && m.rows > m.columns)
    m = {m.columns, m.rows, m.from_column, m.from_row, m.to_column, m.to_row};
  for (int64_t row = 0; row < m.rows; ++row, to += m.to_row, from += m.from_row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < m.columns; ++i) store(to + i * m.to_column, load<T>(from + i * m.from_column));
  }
}

// A row of at least one vector ends with a vector that overlaps the one before.
void copy_rows(char* to, const char* from, MatrixCopy m, int64_t bytes) {
  for (int64_t row = 0; row < m.rows; ++row, to += m.to_row, from += m.from_row) {
    if (bytes >= kLongRow) {
      std::memcpy(to, from, bytes);
      continue;
    }
    for (int64_t i = 0; i + kVectorBytes < bytes; i += kVectorBytes) store(to + i, load(from + i));
    store(to + bytes - kVectorBytes, load(from + bytes - kVectorBytes));
  }
}

#if defined(__AVX512F__)
void copy_short_rows(char* to, const char* from, MatrixCopy m, int64_t bytes) {
  const __mmask64 mask = (uint64_t{1} << bytes) - 1;
  for (int64_t row = 0; row < m.rows; ++row, to += m.to_row, from += m.from_row)
    _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
}
#endif

// From a few planes to dense pixels, as for an image's colours. The last vectors overlap those before.
template <int Planes, int Part = 0, int... Lane>
MG_INLINE void interleave_vectors(char* to, const Vec* planes, std::integer_sequence<int, Lane...> lanes) {
  Vec pixels{};
  MG_UNROLL
  for (int plane = 0; plane < Planes; ++plane) {
    const Vec spread =
        __builtin_shufflevector(planes[plane], planes[plane], (Part * kLanes + Lane) / Planes...);
    pixels = IntVec{(Part * kLanes + Lane) % Planes...} == plane ? spread : pixels;
  }
  store(to + Part * kVectorBytes, pixels);
  if constexpr (Part + 1 < Planes) interleave_vectors<Planes, Part + 1>(to, planes, lanes);
}

template <int Planes>
void interleave_words(char* to, const char* from, MatrixCopy m) {
  for (int64_t row = 0; row < m.rows; row += kLanes) {
    const int64_t r = lesser(row, m.rows - kLanes);
    Vec planes[Planes];
    MG_UNROLL
    for (int plane = 0; plane < Planes; ++plane) planes[plane] = load(from + plane * m.from_column + r * 4);
    interleave_vectors<Planes>(to + r * m.to_row, planes, kEachLane);
  }
}

template <class T>
void fill_rows(char* to, const char* from, MatrixCopy m, int64_t bytes) {
  using Lanes [[gnu::vector_size(kVectorBytes)]] = T;
  for (int64_t row = 0; row < m.rows; ++row, to += m.to_row, from += m.from_row) {
    const Lanes value = Lanes{} + load<T>(from);
    for (int64_t i = 0; i + kVectorBytes < bytes; i += kVectorBytes) store(to + i, value);
    store(to + bytes - kVectorBytes, value);
  }
}

// The second vector starts one word early, so that nothing is read past a row's last element.
template <int... Lane>
void copy_alternate_words(char* to, const char* from, MatrixCopy m,
                          std::integer_sequence<int, Lane...> /*lanes*/) {
  for (int64_t row = 0; row < m.rows; ++row, to += m.to_row, from += m.from_row) {
    for (int64_t column = 0; column < m.columns; column += kLanes) {
      const int64_t c = lesser(column, m.columns - kLanes);
      store(to + c * 4, __builtin_shufflevector(load(from + c * 8), load(from + c * 8 + kVectorBytes - 4),
                                                (2 * Lane + 2 * Lane / kLanes)...));
    }
  }
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// Loading the halves apart leaves only the shuffles within a half, which are the quick ones.
MG_INLINE void transpose_tile(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  MG_UNROLL
  for (int half = 0; half < 8; half += 4) {
    Vec rows[4];
    MG_UNROLL
    for (int i = 0; i < 4; ++i) {
      rows[i] = _mm256_loadu2_m128(from + (i + 4) * from_stride + half, from + i * from_stride + half);
    }
    const Vec pairs[] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
                         _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    MG_UNROLL
    for (int i = 0; i < 4; i += 2) {
      store(to + (half + i) * to_stride,
            __builtin_shufflevector(pairs[i], pairs[i + 1], 0, 1, 8, 9, 4, 5, 12, 13));
      store(to + (half + i + 1) * to_stride,
            __builtin_shufflevector(pairs[i], pairs[i + 1], 2, 3, 10, 11, 6, 7, 14, 15));
    }
  }
}
#else
MG_INLINE void transpose_tile(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  transpose_square(from, from_stride, to, to_stride);
}
#endif

// The last square on each side overlaps the one before.
void transpose_words(char* to, const char* from, MatrixCopy m) {
  for (int64_t row = 0; row < m.rows; row += kLanes) {
    const int64_t r = row + kLanes <= m.rows ? row : m.rows - kLanes;
    for (int64_t column = 0; column < m.columns; column += kLanes) {
      const int64_t c = column + kLanes <= m.columns ? column : m.columns - kLanes;
      // The next block usually lies to the right, in pieces too short for the hardware to see as streams.
      MG_UNROLL
      for (int64_t i = 0; i < kLanes; ++i) {
        if (column % kLineWords == 0) prefetch(address_of(to) + (r + i) * m.to_row + (c + m.columns) * 4);
        if (row % kLineWords == 0) prefetch(address_of(from) + r * 4 + (c + m.columns + i) * m.from_column);
      }
      transpose_tile(reinterpret_cast<const float*>(from + r * 4 + c * m.from_column), m.from_column / 4,
                     reinterpret_cast<float*>(to + r * m.to_row + c * 4), m.to_row / 4);
    }
  }
}

template <class T>
void copy_matrix(void* destination, const void* source, const MatrixCopy& m) {
  auto* to = static_cast<char*>(destination);
  const auto* from = static_cast<const char*>(source);
  constexpr int64_t kSize = sizeof(T);
  const int64_t bytes = m.columns * kSize;
  if (m.to_column == kSize && bytes >= kVectorBytes) {
    if (m.from_column == kSize) return copy_rows(to, from, m, bytes);
    if (m.from_column == 0) return fill_rows<T>(to, from, m, bytes);
    if (kSize == 4 && m.from_row == 4 && m.rows >= kLanes) return transpose_words(to, from, m);
    if (kSize == 4 && m.from_column == 8) return copy_alternate_words(to, from, m, kEachLane);
  }
  if (kSize == 4 && m.to_column == 4 && m.to_row == bytes && m.from_row == 4 && m.rows >= kLanes) {
    if (m.columns == 2) return interleave_words<2>(to, from, m);
    if (m.columns == 3) return interleave_words<3>(to, from, m);
    if (m.columns == 4) return interleave_words<4>(to, from, m);
  }
#if defined(__AVX512F__)
  if (m.to_column == kSize && m.from_column == kSize && m.columns > 2)
    return copy_short_rows(to, from, m, bytes);
#endif
  copy_each<T>(to, from, m);
}

CopyFunction find(int64_t itemsize) {
  if (itemsize == 1) return copy_matrix<std::uint8_t>;
  if (itemsize == 2) return copy_matrix<std::uint16_t>;
  return itemsize == 4 ? copy_matrix<std::uint32_t> : copy_matrix<std::uint64_t>;
}

}  // namespace

const CopyKernels copy_kernels = {find};

}  // namespace mg::cpu::MG_ISA
