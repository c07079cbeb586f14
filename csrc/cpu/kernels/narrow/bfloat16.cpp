// Products of bfloat16, with float32 sums.
#include "cpu/kernels/narrow/bfloat16.h"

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
constexpr bool kIsNative = true;

void multiply(const WordBlock& block) { AmxProduct<DType::BFloat16>(block).run(); }
#else
struct Bfloat16Dot : PlainDot {
  static constexpr DType kOperand = DType::BFloat16;
#if defined(MG_VARIANT_avx512_bf16)
  static constexpr bool kIsSlow = true;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
#elif defined(MG_VARIANT_bf16)
  static constexpr bool kPairsRows = true;
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
  }
#else
  // What `vdpbf16ps` does, in two turns.
  static constexpr int kParts = 2;
  static MG_INLINE UintVec part(UintVec word, int index) {
    return index == 0 ? word & 0xFFFF0000 : word << 16;
  }
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    auto total = bit_cast<Vec>(sum);
    accumulate(total, bit_cast<Vec>(a), bit_cast<Vec>(b));
    sum = bit_cast<UintVec>(total);
  }
#endif
};

constexpr int64_t kStripColumns = kLanes;
constexpr int64_t kFewestWords = Bfloat16Dot::kPairsRows ? 2 : 1;
constexpr int64_t kMostWords = kFewestWords;
constexpr double kSpeed = 2.0 * kLanes * kFewestWords / Bfloat16Dot::kParts;
constexpr bool kIsNative = Bfloat16Dot::kParts == 1;
constexpr auto multiply = multiply_in_registers<Bfloat16Dot>;
#endif

constexpr Arrangement kArrange = kFewestWords == 2 ? pair_rows : keep_rows;

}  // namespace

const NarrowKernels bfloat16_kernels = {.name = MG_VARIANT_NAME,
                                        .lanes = kLanes,
                                        .strip_columns = kStripColumns,
                                        .fewest_words = kFewestWords,
                                        .most_words = kMostWords,
                                        .speed = kSpeed,
                                        .is_native = kIsNative,
                                        .multiply = multiply,
                                        .depthwise = convolve_channels<HalfTerm<DType::BFloat16>>,
                                        .strip_of_columns = strip_of_columns<kStripColumns, kArrange>,
                                        .strips_of_rows = strips_of_rows<kStripColumns, kArrange>,
                                        .copy_pixels = copy_pixels,
                                        .narrow_row = narrow_row<DType::BFloat16>};

}  // namespace mg::cpu::MG_ISA
