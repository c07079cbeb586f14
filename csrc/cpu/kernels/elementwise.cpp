#include "cpu/element_loops.h"
#include "cpu/kernels/simd_math.h"

namespace mg::cpu::MG_ISA {
namespace {

// These take scalars and vectors alike. NaN on either side propagates.
// NOLINTBEGIN(misc-redundant-expression): the NaN test.
constexpr auto kSmaller = [](auto a, auto b) { return b != b ? b : b < a ? b : a; };
constexpr auto kLarger = [](auto a, auto b) { return b != b ? b : b > a ? b : a; };
// NOLINTEND(misc-redundant-expression)
constexpr auto kSum = [](auto a, auto b) { return a + b; };
constexpr auto kProduct = [](auto a, auto b) {
  // Promotion to int could overflow.
  if constexpr (std::is_same_v<decltype(a), uint16_t>) {
    return uint32_t{a} * b;
  } else {
    return a * b;
  }
};

template <Vec (*Function)(Vec)>
void map_vectors(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  auto* y = static_cast<float*>(out);
  const auto* x = static_cast<const float*>(a);
  int64_t i = 0;
  // Two at a time, because each is one long chain of dependent instructions.
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    const Vec first = Function(load(x + i));
    const Vec second = Function(load(x + i + kLanes));
    store(y + i, first);
    store(y + i + kLanes, second);
  }
  for (; i < count; i += kLanes) store_up_to(y + i, Function(load_up_to(x + i, count - i)), count - i);
}

// x - turns * pi / 2, to a float's precision even where that is nearly zero.
MG_INLINE Vec quarter_remainder(Vec x, Vec turns) {
#if defined(__FMA__) || defined(__aarch64__)
  // Needs each product to be fused with its difference.
  return x - turns * 0x1.921fb6p0F + turns * 0x1.777a5cp-25F + turns * 0x1.ee59dap-50F;
#else
  using Doubles = double __attribute__((vector_size(kLanes * 8)));
  const Doubles wide = __builtin_convertvector(turns, Doubles);
  return __builtin_convertvector(
      __builtin_convertvector(x, Doubles) - wide * 0x1.921fb544p0 - wide * 0x1.0b4611a626331p-34, Vec);
#endif
}

// sin(x + Quarters * pi / 2).
template <int Quarters>
MG_INLINE Vec shifted_sine(Vec x) {
  const Vec shifted = x * 0.636619772F + kRounder;
  const Vec r = x == 0.0F ? x : quarter_remainder(x, shifted - kRounder);
  const Vec square = r * r;
  const Vec sine = r * polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  const Vec cosine = polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  // Not a constant: the Clang of Debian's Swift crashes where a template's constant meets a vector.
  std::uint32_t quarters = Quarters;
  const UintVec quadrant = bit_cast<UintVec>(shifted) + quarters;
  return bit_cast<Vec>(bit_cast<UintVec>((quadrant & 1) != 0 ? cosine : sine) ^ ((quadrant & 2) << 30));
}

// Values too large for `shifted_sine` go to the C library. No result depends on its neighbours.
template <int Quarters>
void map_sine(void* out, const void* a, const void* b, const void* c, int64_t count) {
  constexpr float kLimit = 0x1p20F;
  const auto* x = static_cast<const float*>(a);
  Vec largest{};
  for (int64_t i = 0; i < count; i += kLanes) largest = maximum(largest, abs(load_up_to(x + i, count - i)));
  if (reduce_max(largest) < kLimit) return map_vectors<shifted_sine<Quarters>>(out, a, b, c, count);
  for (int64_t i = 0; i < count; ++i) {
    const float far = Quarters ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
    static_cast<float*>(out)[i] =
        __builtin_fabsf(x[i]) < kLimit ? shifted_sine<Quarters>(splat(x[i]))[0] : far;
  }
}

constexpr float kHalfPi = 1.57079637F;

// Of a ratio from 0 to 1, or of its inverse.
MG_INLINE Vec first_quadrant(Vec ratio, IntVec is_inverse) {
  const Vec square = ratio * ratio;
  const Vec angle =
      ratio + ratio * square *
                  polynomial(square, 0.00292063085F, -0.0163676888F, 0.0432114787F, -0.0755218267F,
                             0.106659904F, -0.142110512F, 0.199937731F, -0.333331525F);
  return is_inverse ? kHalfPi - angle : angle;
}

MG_INLINE Vec atan(Vec x) {
  const Vec a = abs(x);
  return copy_sign(first_quadrant(a > 1.0F ? 1.0F / a : a, a > 1.0F), x);
}

MG_INLINE Vec atan2(Vec y, Vec x) {
  const IntVec is_steep = abs(y) > abs(x);
  const Vec ratio = (is_steep ? abs(x) : abs(y)) / (is_steep ? abs(y) : abs(x));
  // Two zeros or two infinities have no ratio.
  const Vec diagonal = y == 0.0F ? Vec{} : splat(1);
  const Vec angle = first_quadrant(abs(x) == abs(y) ? diagonal : ratio, is_steep);
  return copy_sign(bit_cast<IntVec>(x) < 0 ? 2 * kHalfPi - angle : angle, y);
}

void map_atan2(void* out, const void* y, const void* x, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto read = [&](const void* from) {
      return load_up_to(static_cast<const float*>(from) + i, count - i);
    };
    store_up_to(static_cast<float*>(out) + i, atan2(read(y), read(x)), count - i);
  }
}

// For a magnitude up to a half, its inverse sine; for a larger one, its inverse cosine.
MG_INLINE Vec angle_to_nearer_axis(Vec a) {
  const Vec square = a > 0.5F ? (1.0F - a) * 0.5F : a * a;
  const Vec sine = a > 0.5F ? 2.0F * sqrt(square) : a;
  return sine +
         sine * square *
             polynomial(square, 0.0421663821F, 0.0241794735F, 0.045470383F, 0.0749529749F, 0.166667521F);
}

MG_INLINE Vec asin(Vec x) {
  const Vec angle = angle_to_nearer_axis(abs(x));
  return copy_sign(abs(x) > 0.5F ? kHalfPi - angle : angle, x);
}

MG_INLINE Vec acos(Vec x) {
  const Vec angle = angle_to_nearer_axis(abs(x));
  return x > 0.5F ? angle : x < -0.5F ? 2 * kHalfPi - angle : kHalfPi - copy_sign(angle, x);
}

template <class T>
void select(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  MG_VECTORIZE
  for (int64_t i = 0; i < count; ++i) {
    const T x = static_cast<const T*>(a)[i];
    const T y = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const uint8_t*>(condition)[i] ? x : y;
  }
}

// clang-format off
ElementFunction bool_function(Op op) {
  using T = uint8_t;
  switch (op) {
    case Op::Not: return each<T>([](T x) { return x == 0; });
    case Op::And: return each<T>([](T x, T y) { return (x != 0) && (y != 0); });
    case Op::Or: return each<T>([](T x, T y) { return (x | y) != 0; });
    case Op::Equal: return each<T>([](T x, T y) { return (x == 0) == (y == 0); });
    default: return each<T>([](T x, T y) { return (x == 0) != (y == 0); });
  }
}

// Signed integers come here as unsigned ones, which wrap.
template <class T>
ElementFunction arithmetic_function(Op op) {
  switch (op) {
    case Op::Negative: return each<T>([](T x) { return -x; });
    case Op::Add: return each<T>(kSum);
    case Op::Subtract: return each<T>([](T x, T y) { return x - y; });
    case Op::Multiply: return each<T>(kProduct);
    case Op::Equal: return each<T, bool>([](T x, T y) { return x == y; });
    case Op::NotEqual: return each<T, bool>([](T x, T y) { return x != y; });
    default: return nullptr;
  }
}

template <class T>
ElementFunction bit_function(Op op) {
  switch (op) {
    case Op::Not: return each<T>([](T x) { return ~x; });
    case Op::And: return each<T>([](T x, T y) { return x & y; });
    case Op::Or: return each<T>([](T x, T y) { return x | y; });
    case Op::Xor: return each<T>([](T x, T y) { return x ^ y; });
    case Op::ShiftLeft: return each<T>([](T x, T y) { return y < 8 * sizeof(T) ? x << y : 0; });
    default: return arithmetic_function<T>(op);
  }
}

template <class T>
ElementFunction ordering_function(Op op) {
  switch (op) {
    case Op::Minimum: return each<T>(kSmaller);
    case Op::Maximum: return each<T>(kLarger);
    case Op::Less: return each<T, bool>([](T x, T y) { return x < y; });
    case Op::LessEqual: return each<T, bool>([](T x, T y) { return x <= y; });
    default: return nullptr;
  }
}

template <class T>
ElementFunction integer_function(Op op) {
  using Bits = std::make_unsigned_t<T>;
  if constexpr (std::is_signed_v<T>) {
    constexpr Bits kTop = 8 * sizeof(T) - 1;
    if (op == Op::Abs) return each<T>([](T x) { return x < 0 ? -Bits(x) : Bits(x); });
    if (op == Op::Sign) return each<T>([](T x) { return x < 0 ? T{-1} : T{x != 0}; });
    if (op == Op::ShiftRight) return each<T>([](T x, T y) { return x >> (Bits(y) < kTop ? Bits(y) : kTop); });
  } else {
    if (op == Op::Abs) return each<T>([](T x) { return x; });
    if (op == Op::Sign) return each<T>([](T x) { return x != 0; });
    if (op == Op::ShiftRight) return each<T>([](T x, T y) { return y < 8 * sizeof(T) ? x >> y : 0; });
  }
  const ElementFunction ordering = ordering_function<T>(op);
  return ordering ? ordering : bit_function<Bits>(op);
}

// The builtin of T's precision.
#define MG_BUILTIN(name) each<T>([](T x) { return sizeof(T) == 4 ? T(__builtin_##name##f(static_cast<float>(x))) : T(__builtin_##name(x)); })

template <class T>
ElementFunction float_function(Op op) {
  using Signed = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  switch (op) {
    case Op::Abs: return MG_BUILTIN(fabs);
    case Op::Floor: return MG_BUILTIN(floor);
    case Op::Ceil: return MG_BUILTIN(ceil);
    case Op::Rint: return MG_BUILTIN(rint);
    case Op::Sqrt: return MG_BUILTIN(sqrt);
    case Op::Sign: return each<T>([](T x) { return x > 0 ? T{1} : x < 0 ? T{-1} : x + T{0}; });
    case Op::IsNan: return each<T, bool>([](T x) { return __builtin_isnan(x); });
    case Op::SignBit: return each<Signed, bool>([](Signed x) { return x < 0; });
    case Op::Divide: return each<T>([](T x, T y) { return x / y; });
    default: break;
  }
  const ElementFunction ordering = ordering_function<T>(op);
  return ordering ? ordering : arithmetic_function<T>(op);
}

ElementFunction float32_function(Op op) {
  switch (op) {
    case Op::Exp: return map_vectors<exp>;
    case Op::Log: return map_vectors<log>;
    case Op::Erf: return map_vectors<erf>;
    case Op::Tanh: return map_vectors<tanh>;
    case Op::Sigmoid: return map_vectors<sigmoid>;
    case Op::Asin: return map_vectors<asin>;
    case Op::Acos: return map_vectors<acos>;
    case Op::Atan: return map_vectors<atan>;
    case Op::Atan2: return map_atan2;
    case Op::Sin: return map_sine<0>;
    case Op::Cos: return map_sine<1>;
    default: return float_function<float>(op);
  }
}
// clang-format on

ElementFunction find(Op op, DType operands) {
  if (op == Op::Select) {
    const int64_t size = itemsize(operands);
    return size == 1   ? select<uint8_t>
           : size == 2 ? select<uint16_t>
           : size == 4 ? select<uint32_t>
                       : select<uint64_t>;
  }
  if (operands == DType::Bool) return bool_function(op);
  if (operands == DType::Float32) return float32_function(op);
  if (operands == DType::Float64) return float_function<double>(op);
  return visit_dtype(operands, [&]<class T>(T) -> ElementFunction {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) return integer_function<T>(op);
    return nullptr;
  });
}

template <class T, class Combine>
[[gnu::flatten]] void fold_rows(void* out, const void* matrix, int64_t rows, int64_t columns) {
  using Lanes [[gnu::vector_size(sizeof(Vec))]] = T;
  constexpr int64_t kWidth = sizeof(Vec) / sizeof(T);
  constexpr Combine kCombine;
  int64_t row = 0;
  // Short rows go side by side, which spares a minimum or a maximum its branches.
  for (; std::is_same_v<T, float> && columns < kWidth && row + kWidth <= rows; row += kWidth) {
    const auto column = [&](int64_t i) {
      Lanes lanes{};
      MG_UNROLL
      for (int lane = 0; lane < kWidth; ++lane)
        lanes[lane] = static_cast<const T*>(matrix)[(row + lane) * columns + i];
      return lanes;
    };
    Lanes totals = column(0);
    for (int64_t i = 1; i < columns; ++i) totals = kCombine(totals, column(i));
    store(static_cast<T*>(out) + row, totals);
  }
  for (; row < rows; ++row) {
    const T* x = static_cast<const T*>(matrix) + row * columns;
    T total = x[0];
    int64_t i = 1;
    if (columns >= kWidth) {
      Lanes lanes = load<Lanes>(x);
      const auto next_four = [&] {
        const T* at = x + i;
        i += 4 * kWidth;
        return kCombine(kCombine(load<Lanes>(at), load<Lanes>(at + kWidth)),
                        kCombine(load<Lanes>(at + 2 * kWidth), load<Lanes>(at + 3 * kWidth)));
      };
      i = kWidth;
      // In short runs, since a sum's error grows with the number of terms added one after another.
      // NOLINTNEXTLINE(bugprone-infinite-loop): `next_four` advances `i`
      while (i + 4 * kWidth <= columns) {
        Lanes run = next_four();
        for (int n = 1; n < 16 && i + 4 * kWidth <= columns; ++n) run = kCombine(run, next_four());
        lanes = kCombine(lanes, run);
      }
      for (; i + kWidth <= columns; i += kWidth) lanes = kCombine(lanes, load<Lanes>(x + i));
      if constexpr (std::is_same_v<T, float>) {
        total = reduce(lanes, kCombine);
      } else {
        total = lanes[0];
        for (int lane = 1; lane < kWidth; ++lane) total = kCombine(total, T{lanes[lane]});
      }
    }
    for (; i < columns; ++i) total = kCombine(total, x[i]);
    static_cast<T*>(out)[row] = total;
  }
}

FoldFunction find_fold(Op op, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) -> FoldFunction {
    if constexpr (kIsHalf<T> || std::is_same_v<T, bool>) {
      return nullptr;
    } else {
      using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                   std::type_identity<T>>::type;
      if (op == Op::Add) return fold_rows<Wrapping, decltype(kSum)>;
      if (op == Op::Multiply) return fold_rows<Wrapping, decltype(kProduct)>;
      return op == Op::Minimum ? fold_rows<T, decltype(kSmaller)> : fold_rows<T, decltype(kLarger)>;
    }
  });
}

}  // namespace

const ElementKernels element_kernels = {find, find_fold, map_vectors<gelu>, map_vectors<gelu_tanh>};

}  // namespace mg::cpu::MG_ISA
