R"cuda(
#define BLOCK_FUNCTION inline
#define BLOCK_TABLE __device__ const
inline f32 float_from_half(ui32 bits) { return up(f16{ui16(bits)}); }
inline f32 float_from_bits(ui32 bits) { return __uint_as_float(bits); }

// Asks the L2 cache for a run of elements. Only Hopper and later can.
template <class T>
void prefetch(const T* from, U count) {
#if __CUDA_ARCH__ >= 900
  const ui64 start = (ui64)from / 16 * 16, end = (ui64)(from + count) / 16 * 16;
  if (end > start)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start),
                 "r"(ui32(min(end - start, 1ull << 20))));
#endif
}

// kRows rows of one operand, as kVectors vectors at kStart in a stage. The operand's memory has whole
// vectors.
template <int kRowBytes, int kRows, int kStart, int kVectors>
struct StagedRows {
  static ui32 skipped(U first) { return kRows * kRowBytes % 16 == 0 ? 0 : ui32(first) * kRowBytes % 16; }

  template <int kThreads>
  static void fetch(ui32 stage, const void* operand, U first, ui32 count) {
    const char* const from =
        (const char*)operand + ui64(first) * kRowBytes - skipped(first) + threadIdx.x * 16;
    const int bytes = skipped(first) + count * kRowBytes - threadIdx.x * 16;
    EACH(i, (kVectors + kThreads - 1) / kThreads) {
      const int offset = i * kThreads * 16;
      if (offset < bytes) copy_async<16>(stage + kStart + threadIdx.x * 16 + offset, from + offset, true);
    }
  }
  static const char* find(ui32 stage, U first) {
    return (const char*)__builtin_assume_aligned(shared_pointer<char>(stage + kStart), 16) + skipped(first);
  }
};

// Bytes that are read a word at a time, so that neighbours share a load.
template <class Word>
struct BytesIn {
  const ui8* start;
  ui32 operator[](ui32 i) const {
    return ((const Word*)start)[i / sizeof(Word)] >> i % sizeof(Word) * 8 & 255;
  }
};

// From an address that is a multiple of kAlignment. It touches only words that hold a wanted byte.
template <int kAlignment, int kCount>
void read_words(ui32 (&words)[kCount], const ui8* from) {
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
template <int kAt, int kWidth, int kRun, int kAlignment>
struct Field {
  static constexpr int kPlanes = 8 / kWidth;
  static constexpr ui32 kMask = ((1u << kWidth) - 1) * 0x01010101u;
  ui32 words[kRun >= 32 ? 8 : kWidth], shift;

  void read(const ui8* unit, ui32 first) {
    const ui32 bit = first / kRun * kWidth;
    shift = kRun >= 32 ? bit % 8 : 0;
    read_words<kAlignment>(words,
                           unit + kAt + (kRun >= 32 ? bit / 8 * kRun + first % kRun : first / 8 * kWidth));
  }
  // With the numbers moved up by kUp bits.
  template <int kUp>
  ui32 quad(int q) const {
    const auto moved = [](ui32 word, int down) {
      return (down > kUp ? word >> (down - kUp) : word << (kUp - down)) & kMask << kUp;
    };
    if constexpr (kRun >= 32)
      return __funnelshift_r(words[q], words[q], shift - kUp) & kMask << kUp;
    else if constexpr (kRun == 16)
      return moved(words[q % 4], q / 4 * 4);
    else if constexpr (kWidth == 1)
      return (words[0] >> 4 * q & 15) * (0x00204081u << kUp) & kMask << kUp;
    else
      return moved(words[q / kPlanes], q % kPlanes * kWidth);
  }
  static constexpr int element(int q, int byte) {
    return kRun == 1 && kWidth > 1 ? (q / kPlanes * 4 + byte) * kPlanes + q % kPlanes : 4 * q + byte;
  }
};
struct NoField {
  void read(const ui8*, ui32) {}
  template <int>
  ui32 quad(int) const {
    return 0;
  }
};

// The byte goes into the mantissa of 2^23, which is quicker than a conversion.
inline f32 byte_less(ui32 quad, int byte, f32 zero) {
  return __uint_as_float(__byte_perm(quad, 0x4B000000, 0x7440 + byte)) - (8388608.f + zero);
}

// 2^kBits plus a narrower code, in one instruction. The code lies just below the byte's top bit, which is the
// lowest of the exponent.
template <int kBits>
constexpr ui32 kExponentBit = (127 + kBits) % 2 * 0x80808080u;
template <int kBits>
f32 raised_byte(ui32 quad, int byte) {
  return __uint_as_float(__byte_perm(quad, (127 + kBits) / 2 << 24, 0x7044 + (byte << 8)));
}

// 32 numbers in fixed point, with 23 bits relative to the largest. Each has three bytes, which lie as the
// codes do in their quads. So three integer instructions multiply a quad, where floats would take eight.
template <class Codes, int kGroups>
struct Digits {
  ui32 quads[8][3];
  f32 unit, totals[kGroups] = {};  // a number that is not finite spoils its group's total

  explicit Digits(const f32 (&x)[32]) {
    f32 largest = 0x1p-100f;
    EACH(v, 32) largest = fmaxf(largest, fabsf(x[v])), totals[v * kGroups / 32] += x[v];
    const ui32 exponent = __float_as_uint(largest) >> 23;
    unit = __uint_as_float((exponent - 21) << 23);
    const f32 per_unit = __uint_as_float((275 - exponent) << 23);
    EACH(q, 8) {
      // Adding 1.5 * 2^23 leaves the integer in the mantissa.
      ui32 n[4];
      EACH(i, 4) n[i] = __float_as_uint(fmaf(x[Codes::element(q, i)], per_unit, 0x1.8p23f)) - 0x4B400000;
      const ui32 low[2] = {__byte_perm(n[0], n[1], 0x5140), __byte_perm(n[2], n[3], 0x5140)};
      quads[q][0] = __byte_perm(low[0], low[1], 0x5410);
      quads[q][1] = __byte_perm(low[0], low[1], 0x7632);
      quads[q][2] = __byte_perm(__byte_perm(n[0], n[1], 0x62), __byte_perm(n[2], n[3], 0x62), 0x5410);
    }
  }

  // With the codes of one group, in units.
  f32 dot(const Codes& codes, int group) const {
    ui32 low = 0, middle = 0;
    int high = 0;
    EACH(q, 8) {
      if (Codes::element(q, 0) * kGroups / 32 != group) continue;
      const ui32 quad = codes.plain_quad(q);
      low = __dp4a(quad, quads[q][0], low);
      middle = __dp4a(quad, quads[q][1], middle);
      high = __dp4a(int(quad), int(quads[q][2]), high);
    }
    return f32(high * 256 + int(middle)) * 256 + f32(int(low));
  }
};

// kWidth elements in a row of a weight, in kGroups groups. Each is (code - zero) * factor + offset, where the
// code comes from `Codes::expand`. The zero is a small integer, so that taking it off is exact.
template <class Codes, int kWidth, int kGroups, bool kHasOffset>
struct Piece {
  static constexpr int kGroupSize = kWidth / kGroups;
  Codes codes;
  f32 zero[kGroups], factor[kGroups], offset[kGroups];

  void decode(f32 (&w)[kWidth]) const {
    codes.expand(w, zero);
    EACH(v, kWidth)
      w[v] =
          kHasOffset ? w[v] * factor[v / kGroupSize] + offset[v / kGroupSize] : w[v] * factor[v / kGroupSize];
  }
  f32 dot(const f32 (&x)[kWidth]) const {
    f32 w[kWidth], total = 0;
    codes.expand(w, zero);
    EACH(g, kGroups) {
      f32 products = 0, plain = 0;
      EACH(v, kGroupSize)
        products += w[g * kGroupSize + v] * x[g * kGroupSize + v], plain += x[g * kGroupSize + v];
      total += products * factor[g];
      if (kHasOffset) total += plain * offset[g];
    }
    return total;
  }
  typedef Digits<Codes, kGroups> Fixed;
  f32 dot(const Fixed& x) const {
    f32 total = 0;
    EACH(g, kGroups)
      total += x.dot(codes, g) * x.unit * factor[g] + x.totals[g] * (Codes::kRaised * factor[g] + offset[g]);
    return total;
  }
};
)cuda"
