#include "cpu/kernels/integer_gemm.h"

#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int64_t kRowBytes = kPanelWidth * kQuad;

// `add` gives each lane of the sum the dot product of that lane's four bytes of a and of b. Sums wrap.
#if defined(__AVX2__)
constexpr bool kTakesSigned = false;

struct Dot {
  static constexpr bool kSaturates = true;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    // From memory, since AVX2 has no register to spare.
    static constexpr UintVec kOnes = UintVec{} + 0x00010001;
    UintVec pairs;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(pairs)
                 : "v"(a), "v"(b), "m"(kOnes));
  }
};
#elif defined(__aarch64__)
constexpr bool kTakesSigned = true;

struct Dot {
  static constexpr bool kSaturates = false;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    const auto x = bit_cast<int8x16_t>(a);
    const auto y = bit_cast<int8x16_t>(b);
#if defined(MG_VARIANT_dotprod)
    sum = bit_cast<UintVec>(vdotq_s32(bit_cast<int32x4_t>(sum), x, y));
#else
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    sum += bit_cast<UintVec>(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y))));
#endif
  }
};
#else
constexpr bool kTakesSigned = false;

struct Dot {
  static constexpr bool kSaturates = false;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    const auto x = bit_cast<__m128i>(a);
    const auto y = bit_cast<__m128i>(b);
    const __m128i even =
        _mm_madd_epi16(bit_cast<__m128i>(a & 0x00FF00FF), _mm_srai_epi16(_mm_slli_epi16(y, 8), 8));
    const __m128i odd = _mm_madd_epi16(_mm_srli_epi16(x, 8), _mm_srai_epi16(y, 8));
    sum += bit_cast<UintVec>(even) + bit_cast<UintVec>(odd);
  }
};
#endif

// What the tiles multiply with. Elsewhere each sum waits for the last, and VNNI's longer latency would show.
#if defined(MG_VARIANT_avx512_vnni) || defined(MG_VARIANT_avx_vnni)
struct TileDot {
  static constexpr bool kSaturates = false;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
#if defined(__AVX512F__)
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
  }
};
#else
using TileDot = Dot;
#endif

bool may_saturate(const int8_t* weights) {
  using Pairs = int16_t __attribute__((vector_size(sizeof(Vec))));
  const auto pairs = load<UintVec>(weights);
  const Pairs sums = (bit_cast<Pairs>(pairs << 8) >> 8) + (bit_cast<Pairs>(pairs) >> 8);
  const auto found = bit_cast<IntVec>((sums > kLargestPair) | (sums < -kLargestPair));
  return reduce_sum(found != 0 ? splat(1) : Vec{}) != 0;
}

void interleave_rows(const uint8_t* const* rows, uint8_t* to) {
  const uint8_t* const from[] = {rows[0], rows[1], rows[2], rows[3]};
#pragma omp simd
  for (int64_t i = 0; i < kPanelWidth; ++i) {
    MG_UNROLL
    for (int k = 0; k < kQuad; ++k) to[i * kQuad + k] = from[k][i];
  }
}

// Any amount may come off both a column and its zero point. As near to the zero point as fits in a signed
// byte makes the weights small, and so spills rare.
void center_panel(uint8_t* panel, int64_t depth, uint8_t flip, int32_t* zero_points, int32_t* column_sums) {
  using ByteVec = uint8_t __attribute__((vector_size(sizeof(Vec))));
  const int64_t quads = ceil_div(depth, kQuad);
  for (int v = 0; v < kPanelVectors; ++v, panel += sizeof(Vec), zero_points += kLanes) {
    ByteVec lowest = ~ByteVec{};
    ByteVec highest{};
    for (int64_t quad = 0; quad < quads; ++quad) {
      const ByteVec bytes = load<ByteVec>(panel + quad * kRowBytes) ^ flip;
      lowest = bytes < lowest ? bytes : lowest;
      highest = bytes > highest ? bytes : highest;
    }
    IntVec shifts = load<IntVec>(zero_points) + flip;
    for (int k = 0; k < kQuad; ++k) {
      const IntVec least = (bit_cast<IntVec>(highest) >> 8 * k & 255) - 127;
      const IntVec most = (bit_cast<IntVec>(lowest) >> 8 * k & 255) + 128;
      shifts = shifts < least ? least : shifts > most ? most : shifts;
    }
    store(zero_points, load<IntVec>(zero_points) + flip - shifts);
    const auto repeated = bit_cast<ByteVec>(bit_cast<UintVec>(shifts & 255) * 0x01010101);
    UintVec sums{};
    for (int64_t quad = 0; quad < quads; ++quad) {
      auto weights = bit_cast<UintVec>((load<ByteVec>(panel + quad * kRowBytes) ^ flip) - repeated);
      if (quad == depth / kQuad) weights &= (1U << depth % kQuad * 8) - 1;
      store(panel + quad * kRowBytes, weights);
      Dot::add(sums, UintVec{} + 0x01010101, weights);
    }
    store(column_sums + v * kLanes, sums);
  }
}

int32_t prepare_row(const uint8_t* from, int64_t count, uint8_t flip, uint8_t* to) {
  const UintVec ones = UintVec{} + 0x01010101;
  UintVec sums{};
  for (int64_t i = 0; i < count; i += sizeof(UintVec)) {
    UintVec bytes{};
    if (i + static_cast<int64_t>(sizeof bytes) <= count) {
      bytes = load<UintVec>(from + i) ^ (ones * flip);
      store(to + i, bytes);
    } else {
      for (int64_t j = i; j < round_up(count, kQuad); ++j) to[j] = j < count ? from[j] ^ flip : 0;
      std::memcpy(&bytes, to + i, count - i);
    }
    Dot::add(sums, bytes, ones);
  }
  uint32_t sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
  return static_cast<int32_t>(sum);
}

// Writes the raw sums of one tile, in rows of kMostIntegerColumns.
template <int Rows>
void multiply_tile(const uint8_t* first_row, const IntegerPanels& b, int64_t panel, uint32_t* to,
                   Prefetcher ahead) {
  const int64_t depth = b.quads * kQuad;
  const uint8_t* a[Rows];
  UintVec sums[Rows][kPanelVectors] = {};
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) a[r] = first_row + r * depth;
  const int8_t* row = b.weights + panel * b.quads * kRowBytes;
  for (int64_t k = 0; k < depth; k += kQuad, row += kRowBytes) {
    ahead.advance();
    UintVec weights[kPanelVectors];
    MG_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) weights[v] = load<UintVec>(row + v * sizeof(UintVec));
    MG_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const UintVec x = UintVec{} + load<uint32_t>(a[r] + k);
      MG_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) TileDot::add(sums[r][v], x, weights[v]);
    }
  }
  const int64_t* first_spills = b.first_spills + panel * kPanelVectors;
  MG_UNROLL
  for (int v = 0; v < kPanelVectors; ++v) {
    for (int64_t i = first_spills[v]; TileDot::kSaturates && i < first_spills[v + 1]; ++i) {
      const auto weights = load<UintVec>(b.spills + i * sizeof(UintVec));
      const int64_t k = b.spill_quads[i] * kQuad;
      MG_UNROLL
      for (int r = 0; r < Rows; ++r) TileDot::add(sums[r][v], UintVec{} + load<uint32_t>(a[r] + k), weights);
    }
  }
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) {
    MG_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) store(to + r * kMostIntegerColumns + v * kLanes, sums[r][v]);
  }
}

using TileFunction = void (*)(const uint8_t*, const IntegerPanels&, int64_t, uint32_t*, Prefetcher);

constexpr TileFunction kTiles[kTileRows] = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                            multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};

// Takes the zero points off one row of sums, in place, and scales it if the result is float.
void correct_row(const IntegerBlock& block, uint32_t row_sum, const uint32_t* offsets, const float* scales,
                 uint32_t* sums) {
  const int32_t* zero_points = block.b.zero_points + block.columns.first;
  const int64_t columns = block.columns.count;
  for (int64_t i = 0; i < columns; i += kLanes) {
    const UintVec exact =
        load<UintVec>(sums + i) - load<UintVec>(offsets + i) - row_sum * load<UintVec>(zero_points + i);
    store(sums + i, scales ? to_float(bit_cast<IntVec>(exact)) * load(scales + i) : bit_cast<Vec>(exact));
  }
}

void multiply_block(const IntegerBlock& block) {
  const IntegerPanels& b = block.b;
  const int64_t columns = block.columns.count;
  alignas(Vec) uint32_t offsets[kMostIntegerColumns];
  alignas(Vec) float scales[kMostIntegerColumns];
  for (int64_t i = 0; i < columns; i += kLanes) {
    store(offsets + i,
          load<UintVec>(b.column_sums + block.columns.first + i) * static_cast<uint32_t>(block.a_zero_point));
    if (!block.scales) continue;
    store(scales + i, block.scale_stride ? load_up_to(block.scales + i, columns - i) : splat(*block.scales));
  }
  const int64_t first_panel = block.columns.first / kPanelWidth;
  const int64_t panels = ceil_div(columns, kPanelWidth);
  const auto step =
      static_cast<uintptr_t>(lesser(kCacheLine, ceil_div(kRowBytes, ceil_div(block.rows, kTileRows))));
  Prefetcher ahead{address_of(b.weights) + (first_panel + panels) * b.quads * kRowBytes, step};

  for_each_row_tile(block.rows, [&](int64_t /*tile*/, Range rows) {
    alignas(Vec) uint32_t sums[kTileRows * kMostIntegerColumns];
    auto* c = static_cast<float*>(block.c) + rows.first * block.c_stride;
    const Epilogue epilogue = block.epilogue.at(rows.first, 0);
    for (int64_t panel = 0; panel < panels; ++panel, ahead.next += b.quads * step) {
      for (int64_t r = 0; r < rows.count; ++r) {
        prefetch(address_of(c + r * block.c_stride + panel * kPanelWidth));
        if (epilogue.residual) prefetch(address_of(epilogue.at(r, panel * kPanelWidth).residual));
      }
      kTiles[rows.count - 1](block.a + rows.first * b.quads * kQuad, b, first_panel + panel,
                             sums + panel * kPanelWidth, ahead);
    }
    for (int64_t r = 0; r < rows.count; ++r) {
      uint32_t* row = sums + r * kMostIntegerColumns;
      correct_row(block, block.row_sums[rows.first + r], offsets, block.scales ? scales : nullptr, row);
      if (!block.scales) std::memcpy(c + r * block.c_stride, row, columns * sizeof(int32_t));
    }
    if (!block.scales) return;
    MG_PLAIN_ISA::gemm_kernels.apply_epilogue(epilogue, reinterpret_cast<const float*>(sums),
                                              kMostIntegerColumns, c, block.c_stride, rows.count, columns);
  });
}

}  // namespace

const IntegerGemmKernels integer_gemm_kernels = {kTakesSigned, sizeof(Vec),     TileDot::kSaturates,
                                                 may_saturate, interleave_rows, center_panel,
                                                 prepare_row,  multiply_block};

}  // namespace mg::cpu::MG_ISA
