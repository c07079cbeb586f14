#include "cpu/kernels/layers/idioms.h"

#include "cpu/kernels/simd.h"

namespace mg::cpu::MG_ISA {
namespace {

// The function takes scalars and vectors alike.
template <class T, class Function>
MG_INLINE void map_three(void* out, const void* a, const void* b, const void* c, int64_t count,
                         Function function) {
  using Lanes [[gnu::vector_size(sizeof(Vec))]] = T;
  const auto step = [&]<class V>(V, int64_t i) __attribute__((always_inline)) {
    const auto read = [&](const void* from) { return load<V>(static_cast<const T*>(from) + i); };
    store<V>(static_cast<T*>(out) + i, function(read(a), read(b), read(c)));
  };
  constexpr int64_t kWidth = sizeof(Vec) / sizeof(T);
  int64_t i = 0;
  _Pragma("GCC unroll 2") for (; i + kWidth <= count; i += kWidth) step(Lanes{}, i);
  for (; i < count; ++i) step(T{}, i);
}

void leaky_relu(void* out, const void* a, const void* b, const void* c, int64_t count) {
  map_three<float>(out, a, b, c, count,
                   [](auto x, auto slope, auto /*unused*/) { return x < 0 ? x * slope : x; });
}

void guard_index(void* out, const void* a, const void* b, const void* c, int64_t count) {
  map_three<int64_t>(out, a, b, c, count, [](auto x, auto extent, auto last) {
    const decltype(x) zero{};
    x += x < zero ? extent : zero;
    x = x < zero ? zero : x;
    return x > last ? last : x;
  });
}

}  // namespace

const IdiomKernels idiom_kernels = {leaky_relu, guard_index};

}  // namespace mg::cpu::MG_ISA
