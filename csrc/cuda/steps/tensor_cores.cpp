#include "cuda/steps/tensor_cores.h"

namespace mg::cuda {
namespace {

constexpr const char* kTiles =
#include "cuda/steps/tensor_cores.cuh"
    ;

}  // namespace

void include_tiles(Planner& planner) { planner.include(kTiles); }

// Hopper's instruction names each register of its sums, so every width needs a text of its own.
void include_tensor_cores(Planner& planner, DType dtype, int64_t columns, bool across) {
  include_tiles(planner);
  const std::string type = stored_type(dtype);
  const int64_t count = columns / 2;
  std::string registers;
  std::string sums;
  for (int64_t i = 0; i < count; ++i) {
    registers += str(i ? ",%" : "%", i);
    sums += str(i ? "," : "", "\"+f\"(d[", i / 4, "][", i % 4, "])");
  }
  const auto function = [&](const char* parameter, const std::string& operands, const char* inputs) {
    return str("  static void run(f32 (&d)[", columns / 8, "][4], ", parameter, ", ui64 b) {\n",
               "    asm volatile(\"wgmma.mma_async.sync.aligned.m64n", columns, "k16.f32.", type, '.', type,
               " {", registers, "}, ", operands, ", ", across, ";\" : ", sums, " : ", inputs,
               ", \"l\"(b));\n  }\n");
  };
  const auto input = [&](int64_t i) { return str('%', count + i); };
  planner.include(str(
      "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\ntemplate <> struct Wgmma<", type, ", ", columns, ", ", across,
      "> {\n", function("ui64 a", str(input(0), ", ", input(1), ", 1, 1, 1, 0"), R"("l"(a))"),
      function("const ui32 (&a)[4]",
               str('{', input(0), ',', input(1), ',', input(2), ',', input(3), "}, ", input(4), ", 1, 1, 1"),
               R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))"),
      "};\n#endif\n"));
}

}  // namespace mg::cuda
