#include "cpu/kernels/rounded_gemm.h"

#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

using enum CodeKind;
using ByteVec = int8_t __attribute__((vector_size(sizeof(Vec))));

constexpr int kQuads = kSlice / 4;
constexpr int64_t kWordRow = kPanelWidth * 4;
constexpr int64_t kHalfRow = kPanelWidth * 2;
constexpr uint32_t kEachByte = 0x01010101;

constexpr bool is_signed(CodeKind kind) { return kind == SignedByte || kind == Level; }

// A `CodeDot` adds up, in each lane, the products of that lane's four codes with four of a row's. `take`
// prepares the codes for all the rows, and adds `kSignedBias` to signed ones.
#if defined(MG_VARIANT_avx512_vnni) || defined(MG_VARIANT_avx_vnni)
constexpr int kSignedBias = 128;

template <CodeKind Kind>
struct CodeDot {
  static MG_INLINE UintVec take(UintVec codes) {
    return is_signed(Kind) ? codes ^ (0x80 * kEachByte) : codes;
  }
  MG_INLINE void add(int /*quad*/, UintVec codes, UintVec x) {
#if defined(__AVX512F__)
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(x));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(x));
#endif
  }
  MG_INLINE UintVec total() const { return sum; }

  UintVec sum{};
};
#elif defined(__AVX2__)
constexpr int kSignedBias = 0;

// Read from memory, since AVX2 has no register to spare.
constexpr UintVec kOnes = UintVec{} + 0x00010001;

// The assembly is volatile because GCC would otherwise reorder a tile until it spills.
template <CodeKind Kind>
struct CodeDot {
  // Sums of narrow codes fit in 16 bits for this many quads.
  static constexpr int kRun = Kind == Bits4 ? 8 : Kind == Bits5 ? 4 : Kind == Bits6 ? 2 : 1;

  static MG_INLINE UintVec take(UintVec codes) { return codes; }
  MG_INLINE void add(int quad, UintVec codes, UintVec x) {
    if constexpr (is_signed(Kind)) {
      // The instruction wants one operand unsigned, so the signs move to the other.
#if defined(__AVX512F__)
      const auto signs = _mm512_movepi8_mask(bit_cast<__m512i>(codes));
      x = bit_cast<UintVec>(
          _mm512_mask_sub_epi8(bit_cast<__m512i>(x), signs, __m512i{}, bit_cast<__m512i>(x)));
      codes = bit_cast<UintVec>(_mm512_abs_epi8(bit_cast<__m512i>(codes)));
#else
      asm volatile("vpsignb %2, %1, %0" : "=x"(x) : "x"(x), "x"(codes));
      codes = bit_cast<UintVec>(_mm256_abs_epi8(bit_cast<__m256i>(codes)));
#endif
    }
    if (quad % kRun == 0) {
      asm volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(codes), "v"(x));
    } else {
      UintVec next;
      asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                   : "+v"(pairs), "=&v"(next)
                   : "v"(codes), "v"(x));
    }
    is_open = (quad + 1) % kRun != 0;
    if (is_open) return;
    sum += widened();
    asm volatile("" : "+v"(sum));
  }
  MG_INLINE UintVec widened() const {
    UintVec wide;
    asm volatile("vpmaddwd %2, %1, %0" : "=v"(wide) : "v"(pairs), "m"(kOnes));
    return wide;
  }
  MG_INLINE UintVec total() const { return is_open ? sum + widened() : sum; }

  UintVec sum{};
  UintVec pairs{};
  bool is_open = false;
};
#else
constexpr int kSignedBias = 0;

template <CodeKind Kind>
struct CodeDot {
  static MG_INLINE UintVec take(UintVec codes) { return codes; }
  MG_INLINE void add(int /*quad*/, UintVec codes, UintVec x) {
#if defined(MG_VARIANT_dotprod)
    sum = bit_cast<UintVec>(
        vdotq_s32(bit_cast<int32x4_t>(sum), bit_cast<int8x16_t>(codes), bit_cast<int8x16_t>(x)));
#elif defined(__aarch64__)
    const auto a = bit_cast<int8x16_t>(codes);
    const auto b = bit_cast<int8x16_t>(x);
    sum += bit_cast<UintVec>(
        vpaddlq_s16(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))));
#else
    const auto dot_odd_bytes = [](UintVec a, UintVec b) {
      return bit_cast<UintVec>(
          _mm_madd_epi16(_mm_srai_epi16(bit_cast<__m128i>(a), 8), _mm_srai_epi16(bit_cast<__m128i>(b), 8)));
    };
    sum += dot_odd_bytes(codes, x) + dot_odd_bytes(codes << 8, x << 8);
#endif
  }
  MG_INLINE UintVec total() const { return sum; }

  UintVec sum{};
};
#endif

MG_INLINE UintVec levels_of(const int8_t* levels, UintVec indices) {
#if defined(__AVX512F__)
  return bit_cast<UintVec>(_mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(0xFFFF, load<__m128i>(levels)),
                                               bit_cast<__m512i>(indices)));
#elif defined(__AVX2__)
  return bit_cast<UintVec>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load<__m128i>(levels)), bit_cast<__m256i>(indices)));
#elif defined(__aarch64__)
  return bit_cast<UintVec>(vqtbl1q_s8(vld1q_s8(levels), bit_cast<uint8x16_t>(indices)));
#else
  auto bytes = bit_cast<ByteVec>(indices);
  for (size_t i = 0; i < sizeof bytes; ++i) bytes[i] = levels[bytes[i]];
  return bit_cast<UintVec>(bytes);
#endif
}

// One byte for each of the codes 4 * quad to 4 * quad + 3, in a vector of columns.
template <CodeKind Kind>
MG_INLINE UintVec read_quad(const std::byte* words, int quad, const int8_t* levels) {
  if constexpr (Kind == SignedByte) return load<UintVec>(words + quad * kWordRow);
  const UintVec low = load<UintVec>(words + quad / 2 * kWordRow) >> (quad % 2 * 4) & (15 * kEachByte);
  if constexpr (Kind == Level) return levels_of(levels, low);
  if constexpr (Kind == Bits4) return low;
  const int width = Kind == Bits5 ? 1 : 2;
  const int bit = quad * width % 8;
  const auto high = load<UintVec>(words + (4 + quad * width / 8) * kWordRow);
  return low | ((bit < 4 ? high << (4 - bit) : high >> (bit - 4)) & (((1U << width) - 1) * 16 * kEachByte));
}

template <CodeKind Kind, int Groups, int Rows>
void multiply_rows(const RoundedSlice* a, const SlicedWeights& b, const std::byte* panel, float* to,
                   int64_t stride, Prefetcher ahead) {
  constexpr int kGroupQuads = kQuads / Groups;
  constexpr int64_t kMostSliceBytes = code_rows(Kind) * kWordRow + 2 * kHalfRow * Groups;
  const int64_t slices = ceil_div(b.depth, kSlice);
  const bool has_offsets = b.has_offsets;
  const int64_t factor_bytes = (has_offsets ? 2 : 1) * kHalfRow * Groups;
  const int64_t slice_bytes = factor_bytes + code_rows(Kind) * kWordRow;
  const uintptr_t overshoot = (round_up(kMostSliceBytes, kCacheLine) - slice_bytes) * ahead.step / kCacheLine;
  Vec sums[Rows][kPanelVectors] = {};
  const std::byte* slice = panel + kWordRow;
  for (const RoundedSlice* end = a + slices; a < end; ++a, slice += slice_bytes) {
    MG_UNROLL
    for (int64_t line = 0; line < kMostSliceBytes; line += kCacheLine) ahead.advance();
    ahead.next -= overshoot;
    MG_UNROLL
    for (int group = 0; group < Groups; ++group) {
      CodeDot<Kind> dots[Rows][kPanelVectors];
      MG_UNROLL
      for (int step = 0; step < kGroupQuads; ++step) {
        const int quad = group * kGroupQuads + step;
        UintVec codes[kPanelVectors];
        MG_UNROLL
        for (int v = 0; v < kPanelVectors; ++v)
          codes[v] =
              CodeDot<Kind>::take(read_quad<Kind>(slice + factor_bytes + v * sizeof(Vec), quad, b.levels));
        MG_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const UintVec x = UintVec{} + load<uint32_t>(a[r * slices].codes + quad * int64_t{4});
          MG_UNROLL
          for (int v = 0; v < kPanelVectors; ++v) dots[r][v].add(step, codes[v], x);
        }
      }
      MG_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        const Vec scales = load_float16(slice + group * kHalfRow + v * sizeof(ShortVec));
        MG_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const RoundedSlice& x = a[r * slices];
          auto exact = bit_cast<IntVec>(dots[r][v].total());
          if constexpr (!is_signed(Kind) || kSignedBias != 0) exact += x.corrections[group];
          sums[r][v] += to_float(exact) * (scales * x.scale);
        }
      }
    }
    for (int group = 0; has_offsets && group < Groups; ++group) {
      MG_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        const Vec offsets = load_float16(slice + (Groups + group) * kHalfRow + v * sizeof(ShortVec));
        MG_UNROLL
        for (int r = 0; r < Rows; ++r) sums[r][v] += offsets * a[r * slices].sums[group];
      }
    }
  }
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) {
    MG_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      store(to + r * stride + v * int64_t{kLanes}, sums[r][v] * load(panel + v * sizeof(Vec)));
  }
}

using RowsFunction = void (*)(const RoundedSlice*, const SlicedWeights&, const std::byte*, float*, int64_t,
                              Prefetcher);

// Only two heights are compiled, to keep the build short. Further single rows find the panel in the cache.
struct TileFunctions {
  RowsFunction one_row;
  RowsFunction whole;
};

template <CodeKind Kind, int Groups>
constexpr TileFunctions kFunctions = {multiply_rows<Kind, Groups, 1>,
                                      multiply_rows<Kind, Groups, kRoundedTileRows>};

// By kind and by groups. The packer gives two groups to no other kind.
constexpr TileFunctions kTiles[][2] = {{kFunctions<Bits4, 1>, kFunctions<Bits4, 2>},
                                       {kFunctions<Bits5, 1>},
                                       {{}, kFunctions<Bits6, 2>},
                                       {kFunctions<SignedByte, 1>},
                                       {kFunctions<Level, 1>}};

void multiply_tile(const RoundedSlice* a, int64_t rows, const SlicedWeights& b, int64_t panel, float* sums,
                   int64_t sums_stride, FetchedPart fetched) {
  const TileFunctions& functions = kTiles[static_cast<int>(b.kind)][b.groups - 1];
  const std::byte* weights = b.data + panel * b.panel_bytes;
  const Prefetcher ahead{
      address_of(weights) + fetched.distance + b.panel_bytes * fetched.index / fetched.parts,
      static_cast<uintptr_t>(ceil_div(kCacheLine, fetched.parts))};
  if (rows == kRoundedTileRows) return functions.whole(a, b, weights, sums, sums_stride, ahead);
  for (int64_t r = 0; r < rows; ++r)
    functions.one_row(a + r * ceil_div(b.depth, kSlice), b, weights, sums + r * sums_stride, 0, ahead);
}

// The lowest byte of each lane. GCC would narrow the lanes one by one if asked to do it in one step.
MG_INLINE void store_low_bytes(int8_t* to, UintVec lanes) {
#if defined(__AVX512F__)
  store(to, _mm512_maskz_cvtepi32_epi8(0xFFFF, bit_cast<__m512i>(lanes)));
#else
  using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));
  store(to, __builtin_convertvector(__builtin_convertvector(lanes, ShortVec), LaneBytes));
#endif
}

// The first four lanes are the sums of a, b, c and d.
MG_INLINE Vec four_sums(Vec a, Vec b, Vec c, Vec d) {
  const auto fold = [](Vec even, Vec odd) {
    return interleave<0>(even, odd, kEachLane) + interleave<kLanes / 2>(even, odd, kEachLane);
  };
  Vec sums = fold(fold(a, c), fold(b, d));
  if constexpr (kLanes > 8) sums += swap_lanes<8 % kLanes>(sums, kEachLane);
  if constexpr (kLanes > 4) sums += swap_lanes<4 % kLanes>(sums, kEachLane);
  return sums;
}

// Magnitudes are ordered like their bits, with NaN above infinity.
MG_INLINE Vec larger_magnitude(Vec a, Vec b) {
  const auto first = bit_cast<IntVec>(a);
  const auto second = bit_cast<IntVec>(b);
  return bit_cast<Vec>(first > second ? first : second);
}

void round_row(const float* row, const SlicedWeights& b, RoundedSlice* slices) {
  constexpr int kVectors = kSlice / kLanes;
  // Adding this leaves the nearest whole number in a float's lowest bits.
  constexpr float kRounder = 0x1.8p23F;
  // Keeps the scale's inverse finite.
  constexpr float kLeastRange = 0x1p-118F;
  const int64_t depth = b.depth;
  const auto element = [&](int64_t at) { return at < depth ? load_up_to(row + at, depth - at) : Vec{}; };
  // The ranges come first, since one loop would wait for each of them in turn.
  for (int64_t first = 0; first < depth; first += kSlice) {
    Vec largest = splat(kLeastRange);
    MG_UNROLL
    for (int64_t v = 0; v < kVectors; ++v)
      largest = larger_magnitude(largest, abs(element(first + v * kLanes)));
    slices[first / kSlice].scale = reduce(largest, [](Vec x, Vec y) { return larger_magnitude(x, y); });
  }
  const int bias = is_signed(b.kind) ? kSignedBias : 1 << (code_rows(b.kind) - 1);
  const bool is_one_group = b.groups == 1;
  for (int64_t first = 0; first < depth; first += kSlice) {
    RoundedSlice& slice = slices[first / kSlice];
    const float range = slice.scale;
    Vec sums[2] = {};
    Vec code_sums[2] = {};
    MG_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vec x = element(first + v * kLanes);
      const Vec shifted = x * (127 / range) + kRounder;
      store_low_bytes(slice.codes + v * kLanes, bit_cast<UintVec>(shifted));
      sums[2 * v / kVectors] += x;
      code_sums[2 * v / kVectors] += shifted - kRounder;
    }
    Vec totals = four_sums(sums[0], sums[1], code_sums[0], code_sums[1]);
    if (is_one_group) totals += swap_lanes<1>(totals, kEachLane);
    // The codes of a slice that is not finite mean nothing, and its scale makes the results NaN.
    const bool is_finite = range < kInfinity;
    slice.scale = is_finite ? range / 127 : __builtin_nanf("");
    MG_UNROLL
    for (int group = 0; group < 2; ++group) {
      slice.sums[group] = totals[group];
      slice.corrections[group] = is_finite ? -bias * static_cast<int32_t>(totals[2 + group]) : 0;
    }
  }
}

}  // namespace

const RoundedGemmKernels rounded_gemm_kernels = {round_row, multiply_tile};

}  // namespace mg::cpu::MG_ISA
