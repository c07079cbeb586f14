// Exact products of 8-bit integers. Sums wrap.
#include "cpu/kernels/narrow/bytes.h"

#include "cpu/kernels/narrow/depthwise.h"
#include "cpu/kernels/narrow/register_tiles.h"
#include "cpu/kernels/narrow/strips.h"

#if defined(MG_VARIANT_amx) || defined(MG_TILE_MODEL)
#include "cpu/kernels/narrow/amx_tiles.h"
#endif

namespace mg::cpu::MG_ISA {
namespace {

#if defined(MG_VARIANT_amx) || defined(MG_TILE_MODEL)
constexpr int64_t kStripColumns = kTileSide;
constexpr int64_t kFewestWords = 1;
constexpr int64_t kMostWords = kTileSide;
constexpr double kSpeed = 160;
constexpr ByteSign kSign = ByteSign::Either;
constexpr bool kNeedsSpills = false;

void multiply(const WordBlock& block) {
  block.is_signed ? AmxProduct<DType::Int8>(block).run() : AmxProduct<DType::UInt8>(block).run();
}
#else
struct ByteDot : PlainDot {
  static constexpr DType kOperand = DType::Int8;
#if defined(MG_VARIANT_avx512_vnni)
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
#elif defined(MG_VARIANT_avx_vnni)
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  }
#elif defined(__AVX2__)
  static constexpr bool kSaturates = true;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    // From memory, since AVX2 has no register to spare.
    static constexpr UintVec kOnes = UintVec{} + 0x00010001;
    UintVec pairs;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(pairs)
                 : "v"(a), "v"(b), "m"(kOnes));
  }
#elif defined(MG_VARIANT_i8mm)
  static constexpr bool kPairsRows = true;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  }
#elif defined(MG_VARIANT_dotprod)
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  }
#elif defined(__aarch64__)
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    const auto x = bit_cast<int8x16_t>(a);
    const auto y = bit_cast<int8x16_t>(b);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    sum += bit_cast<UintVec>(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y))));
  }
#else
  // What `vpdpbusd` does.
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    const auto x = bit_cast<__m128i>(a);
    const auto y = bit_cast<__m128i>(b);
    const __m128i even =
        _mm_madd_epi16(bit_cast<__m128i>(a & 0x00FF00FF), _mm_srai_epi16(_mm_slli_epi16(y, 8), 8));
    const __m128i odd = _mm_madd_epi16(_mm_srli_epi16(x, 8), _mm_srai_epi16(y, 8));
    sum += bit_cast<UintVec>(even) + bit_cast<UintVec>(odd);
  }
#endif
};

constexpr int64_t kStripColumns = kLanes;
constexpr int64_t kFewestWords = ByteDot::kPairsRows ? 2 : 1;
constexpr int64_t kMostWords = kFewestWords;
constexpr double kSpeed = kLanes * kFewestWords * (ByteDot::kSaturates ? 1 : 2);
#if defined(__aarch64__)
constexpr ByteSign kSign = ByteSign::Signed;
#else
constexpr ByteSign kSign = ByteSign::Unsigned;
#endif
constexpr bool kNeedsSpills = ByteDot::kSaturates;
constexpr auto multiply = multiply_in_registers<ByteDot>;
#endif

// A weight less its zero point fits in 16 bits, which x86 multiplies faster than 32.
template <bool Signed>
struct ByteTerm {
  static constexpr DType kOperand = DType::Int8;
  static constexpr int64_t kSize = 1;
  static MG_INLINE UintVec widen(const std::byte* pixel, int64_t count) {
    return bit_cast<UintVec>(widen_bytes<Signed>(load_lanes<LaneBytes>(pixel, count)));
  }
  static MG_INLINE void add(UintVec& sum, UintVec x, UintVec weights) {
    [[maybe_unused]] const UintVec low = Signed ? weights & 0xFFFF : weights;
#if defined(MG_VARIANT_avx512_vnni) || defined(MG_VARIANT_amx)
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(low));
#elif defined(__AVX512F__)
    sum += bit_cast<UintVec>(_mm512_madd_epi16(bit_cast<__m512i>(x), bit_cast<__m512i>(low)));
#elif defined(__AVX2__)
    sum += bit_cast<UintVec>(_mm256_madd_epi16(bit_cast<__m256i>(x), bit_cast<__m256i>(low)));
#else
    sum += x * weights;
#endif
  }
};

void depthwise(const DepthwiseBlock& block) {
  block.is_signed ? convolve_channels<ByteTerm<true>>(block) : convolve_channels<ByteTerm<false>>(block);
}

constexpr Arrangement kArrange = kFewestWords == 2 ? pair_rows : keep_rows;

}  // namespace

const NarrowKernels bytes_kernels = {.name = MG_VARIANT_NAME,
                                     .lanes = kLanes,
                                     .strip_columns = kStripColumns,
                                     .fewest_words = kFewestWords,
                                     .most_words = kMostWords,
                                     .speed = kSpeed,
                                     .is_native = true,
                                     .sign = kSign,
                                     .needs_spills = kNeedsSpills,
                                     .multiply = multiply,
                                     .depthwise = depthwise,
                                     .strip_of_columns = strip_of_columns<kStripColumns, kArrange>,
                                     .copy_pixels = copy_pixels};

}  // namespace mg::cpu::MG_ISA
