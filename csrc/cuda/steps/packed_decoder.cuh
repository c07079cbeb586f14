R"cuda(
#define BLOCK_FUNCTION inline
#define BLOCK_TABLE __device__ const
inline f32 float_from_half(ui32 bits) { return up(f16{ui16(bits)}); }
inline f32 float_from_bits(ui32 bits) { return __uint_as_float(bits); }

// Asks the L2 cache for a run of elements. Only Hopper and later can.
template <class T> void prefetch(const T* from, U count) {
#if __CUDA_ARCH__ >= 900
  const ui64 start = (ui64)from / 16 * 16, end = (ui64)(from + count) / 16 * 16;
  if (end > start) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(start), "r"(ui32(min(end - start, 1ull << 20))));
#endif
}

// Bytes that are read a word at a time, so that neighbours share a load.
template <class Word> struct BytesIn {
  const ui8* start;
  ui32 operator[](ui32 i) const { return ((const Word*)start)[i / sizeof(Word)] >> i % sizeof(Word) * 8 & 255; }
};

// From an address that is a multiple of kAlignment. It touches only words that hold a wanted byte.
template <int kAlignment, int kCount> void read_words(ui32 (&words)[kCount], const ui8* from) {
  if constexpr (kAlignment >= 4) {
    constexpr int kAtOnce = kAlignment / 4 < kCount ? kAlignment / 4 : kCount;
    EACH(i, kCount / kAtOnce) {
      const Pack<ui32, kAtOnce> pack = ((const Pack<ui32, kAtOnce>*)from)[i];
      EACH(v, kAtOnce) words[i * kAtOnce + v] = pack.items[v];
    }
  } else {
    const ui32 skipped = (ui64)from % 4;
    const ui32* aligned = (const ui32*)(from - skipped);
    ui32 whole[kCount + 1];
    EACH(i, kCount) whole[i] = aligned[i];
    whole[kCount] = aligned[skipped ? kCount : kCount - 1];
    EACH(i, kCount) words[i] = __funnelshift_r(whole[i], whole[i + 1], skipped * 8);
  }
}

// One of block_formats.def's `bits`, for 32 elements. A quad is four of their numbers, each in a byte.
template <int kAt, int kWidth, int kRun, int kAlignment> struct Field {
  static constexpr int kPlanes = 8 / kWidth;
  static constexpr ui32 kMask = ((1u << kWidth) - 1) * 0x01010101u;
  ui32 words[kRun >= 32 ? 8 : kWidth], shift;

  void read(const ui8* unit, ui32 first) {
    const ui32 bit = first / kRun * kWidth;
    shift = kRun >= 32 ? bit % 8 : 0;
    read_words<kAlignment>(words, unit + kAt + (kRun >= 32 ? bit / 8 * kRun + first % kRun : first / 8 * kWidth));
  }
  // With the numbers moved up by kUp bits.
  template <int kUp> ui32 quad(int q) const {
    const auto moved = [](ui32 word, int down) { return (down > kUp ? word >> (down - kUp) : word << (kUp - down)) & kMask << kUp; };
    if constexpr (kRun >= 32) return __funnelshift_r(words[q], words[q], shift - kUp) & kMask << kUp;
    else if constexpr (kRun == 16) return moved(words[q % 4], q / 4 * 4);
    else if constexpr (kWidth == 1) return (words[0] >> 4 * q & 15) * (0x00204081u << kUp) & kMask << kUp;
    else return moved(words[q / kPlanes], q % kPlanes * kWidth);
  }
  static constexpr int element(int q, int byte) {
    return kRun == 1 && kWidth > 1 ? (q / kPlanes * 4 + byte) * kPlanes + q % kPlanes : 4 * q + byte;
  }
};
struct NoField {
  void read(const ui8*, ui32) {}
  template <int> ui32 quad(int) const { return 0; }
};

// The byte goes into the mantissa of 2^23, which is quicker than a conversion.
inline f32 byte_less(ui32 quad, int byte, f32 zero) {
  return __uint_as_float(__byte_perm(quad, 0x4B000000, 0x7440 + byte)) - (8388608.f + zero);
}

// 2^kBits plus a narrower code, in one instruction. The code lies just below the byte's top bit, which is the
// lowest of the exponent.
template <int kBits> constexpr ui32 kExponentBit = (127 + kBits) % 2 * 0x80808080u;
template <int kBits> f32 raised_byte(ui32 quad, int byte) {
  return __uint_as_float(__byte_perm(quad, (127 + kBits) / 2 << 24, 0x7044 + (byte << 8)));
}

// kWidth elements in a row of a weight, in kGroups groups. Each is (code - zero) * factor + offset, where the code
// comes from `Codes::expand`. The zero is a small integer, so that taking it off is exact.
template <class Codes, int kWidth, int kGroups, bool kHasOffset> struct Piece {
  static constexpr int kGroupSize = kWidth / kGroups;
  Codes codes;
  f32 zero[kGroups], factor[kGroups], offset[kGroups];

  void decode(f32 (&w)[kWidth]) const {
    codes.expand(w, zero);
    EACH(v, kWidth) w[v] = kHasOffset ? w[v] * factor[v / kGroupSize] + offset[v / kGroupSize] : w[v] * factor[v / kGroupSize];
  }
  f32 dot(const f32 (&x)[kWidth]) const {
    f32 w[kWidth], total = 0;
    codes.expand(w, zero);
    EACH(g, kGroups) {
      f32 products = 0, plain = 0;
      EACH(v, kGroupSize) products += w[g * kGroupSize + v] * x[g * kGroupSize + v], plain += x[g * kGroupSize + v];
      total += products * factor[g];
      if (kHasOffset) total += plain * offset[g];
    }
    return total;
  }
};
)cuda"
