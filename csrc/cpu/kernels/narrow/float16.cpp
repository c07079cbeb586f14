// Products of float16, with float32 sums. Only Arm has instructions for them.
#include "cpu/kernels/narrow/float16.h"

#if defined(MG_VARIANT_fp16fml)
#include "cpu/kernels/narrow/depthwise.h"
#include "cpu/kernels/narrow/register_tiles.h"
#include "cpu/kernels/narrow/strips.h"
#endif

namespace mg::cpu::MG_ISA {

#if defined(MG_VARIANT_fp16fml)
namespace {

struct Float16Dot : PlainDot {
  static constexpr DType kOperand = DType::Float16;
  // Only the first 16 registers can give a lane of 16 bits.
  static MG_INLINE void add(UintVec& sum, UintVec a, UintVec b) {
    asm("fmlal %0.4s, %2.4h, %1.h[0]" : "+w"(sum) : "x"(a), "w"(b));
    asm("fmlal2 %0.4s, %2.4h, %1.h[1]" : "+w"(sum) : "x"(a), "w"(b));
  }
};

// The first half of each word goes to the low end of its vector, and the second to the high end.
void part_halves(std::byte* strip, int64_t words) {
  for (int64_t word = 0; word < words; ++word, strip += sizeof(Vec)) {
    const auto halves = load<uint16x8_t>(strip);
    store(strip, __builtin_shufflevector(halves, halves, 0, 2, 4, 6, 1, 3, 5, 7));
  }
}

}  // namespace

const NarrowKernels float16_kernels = {.name = MG_VARIANT_NAME,
                                       .lanes = kLanes,
                                       .strip_columns = kLanes,
                                       .fewest_words = 1,
                                       .most_words = 1,
                                       .speed = kLanes,
                                       .is_native = true,
                                       .multiply = multiply_in_registers<Float16Dot>,
                                       .depthwise = convolve_channels<HalfTerm<DType::Float16>>,
                                       .strip_of_columns = strip_of_columns<kLanes, part_halves>,
                                       .strips_of_rows = strips_of_rows<kLanes, part_halves>,
                                       .copy_pixels = copy_pixels,
                                       .narrow_row = narrow_row<DType::Float16>};
#else
const NarrowKernels float16_kernels = {};
#endif

}  // namespace mg::cpu::MG_ISA
