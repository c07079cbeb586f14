// What the processor can do, and the run-time choice of kernels.
//
// A family of kernels exports one table of function pointers. Its source in cpu/kernels/ is compiled several
// times, and each of these *variants* lives in a namespace mg::cpu::MG_ISA, named after the feature it needs:
//
//   struct NormKernels { void (*layer_norm)(const NormArgs&); };     // in a header
//   MG_DECLARE_KERNELS(NormKernels, norm_kernels)
//
//   namespace mg::cpu::MG_ISA {                                      // in cpu/kernels/norm.cpp
//   namespace { void layer_norm(const NormArgs& args) { ... } }
//   const NormKernels norm_kernels = {layer_norm};
//   }
//
//   norm_kernels().layer_norm(args);                                 // anywhere else
//
// Every family has a variant for each width of vector: baseline, avx2 and avx512. One that has more lists
// them after the table's name, in the header that has its source's name. The build reads that list too.
//
//   MG_DECLARE_KERNELS(NarrowKernels, bytes_kernels, avx512_vnni, dotprod)
//
// The linker keeps one copy of each inline function, whichever variant it was built for.
// So a kernel file takes plain structs and pointers, and uses no containers, strings, exceptions or
// dynamic initialisers. A test fails if a kernel object defines a symbol outside its namespace.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace mg::cpu {

// What a processor may have beyond the baseline, which is SSE2 on x86-64 and NEON on arm64.
enum class Feature : std::uint8_t {
  avx2,  // with FMA and F16C
  avx_vnni,
  avx512,  // F, BW, DQ and VL
  avx512_vnni,
  avx512_bf16,
  amx,  // tiles of int8 and bfloat16, which Linux lets a process use only after it has asked
  dotprod,
  i8mm,
  bf16,
  fp16fml,  // products of float16 with float32 sums
};

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (const Feature feature : features) set(feature, true);
  }

  constexpr bool has(Feature feature) const { return (bits_ & bit(feature)) != 0; }
  constexpr void set(Feature feature, bool is_present) {
    bits_ = is_present ? bits_ | bit(feature) : bits_ & ~bit(feature);
  }

 private:
  static constexpr std::uint32_t bit(Feature feature) { return 1U << static_cast<int>(feature); }

  std::uint32_t bits_ = 0;
};

// The processor's features, less those that MPSGRAPH_CPU_ISA turns off.
Features active_features();
// The widest vectors, then the other active features: "avx2 avx_vnni", or "neon dotprod".
const char* describe_features();

}  // namespace mg::cpu

// This architecture's variants but the baseline, best first; kernels/variant.h has each one's instructions.
// Wider vectors come first, so that all families agree on the width.
// A debug build of the Swift package defines MG_BASELINE_ONLY.
// clang-format off
#if defined(__x86_64__) && !defined(MG_BASELINE_ONLY)
#define MG_EACH_VARIANT(X, ...) \
  X(amx, __VA_ARGS__) X(avx512_bf16, __VA_ARGS__) X(avx512_vnni, __VA_ARGS__) X(avx512, __VA_ARGS__) \
  X(avx_vnni, __VA_ARGS__) X(avx2, __VA_ARGS__)
#elif defined(__aarch64__) && !defined(MG_BASELINE_ONLY)
#define MG_EACH_VARIANT(X, ...) \
  X(i8mm, __VA_ARGS__) X(bf16, __VA_ARGS__) X(fp16fml, __VA_ARGS__) X(dotprod, __VA_ARGS__)
#else
#define MG_EACH_VARIANT(X, ...)
#endif
// clang-format on

#define MG_DECLARE_VARIANT(variant, Table, name) \
  namespace variant {                            \
  extern const Table name;                       \
  }

#define MG_TRY_VARIANT(variant, name)                                  \
  if constexpr (kListed.has(Feature::variant)) {                       \
    if (features.has(Feature::variant)) return mg::cpu::variant::name; \
  }

#define MG_DECLARE_KERNELS(Table, name, ...)                                \
  MG_DECLARE_VARIANT(baseline, Table, name)                                 \
  MG_EACH_VARIANT(MG_DECLARE_VARIANT, Table, name)                          \
  inline const Table& name() {                                              \
    using enum Feature;                                                     \
    [[maybe_unused]] constexpr Features kListed{avx2, avx512, __VA_ARGS__}; \
    [[maybe_unused]] const Features features = active_features();           \
    MG_EACH_VARIANT(MG_TRY_VARIANT, name)                                   \
    return baseline::name;                                                  \
  }
