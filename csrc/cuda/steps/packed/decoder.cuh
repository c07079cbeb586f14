R"cuda(
#define BLOCK_FUNCTION inline
#define BLOCK_TABLE __device__ const
inline f32 float_from_half(ui32 bits) { return up(f16{ui16(bits)}); }
inline f32 float_from_bits(ui32 bits) { return __uint_as_float(bits); }

// Makes the compiler compute a value here, and not again at each use to save a register.
inline ui32 kept(ui32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// One operand's part of a stage, from kStart on: kRows rows that lie kVectors vectors apart. Every kPer terms
// of a row take kBytes. A row's part starts at a multiple of kAlignment, and brings the whole of each vector
// that it touches. Only an operand that `kIsPadded` is sure to have the whole of its last vector. The fields
// are one thread's share of the copying.
template <int kRowBytes, int kPer, int kBytes, int kAlignment, int kRows, int kVectors, int kStart,
          bool kIsPadded>
struct StagedRows {
  const char *from, *limit;
  ui32 to;
  int bytes;

  static ui32 skipped(U row, ui32 base) {
    return kAlignment == 16 ? 0 : (ui32(row) * kRowBytes + base / kPer * kBytes) % 16;
  }

  // For the terms from `base` to `end - 1`, of the rows from `first` on.
  template <int kLanes>
  void aim(const void* operand, U rows, U first, ui32 base, ui32 end) {
    const ui32 row = threadIdx.x / kLanes, own = threadIdx.x % kLanes * 16;
    const int start = base / kPer * kBytes - skipped(first + row, base) + own;
    from = (const char*)operand + ui64(first + row) * kRowBytes + start;
    limit = (const char*)operand + ui64(rows) * kRowBytes;
    to = kept(first_tile() + kStart + row * kVectors * 16 + own);
    bytes = kept((end + kPer - 1) / kPer * kBytes - start);
  }
  // If kRows is a multiple of 16, this leaves it aimed at the next rows.
  template <int kLanes>
  void fetch(ui32 stage, bool exists) {
    EACH(i, (kVectors + kLanes - 1) / kLanes) {
      const int offset = i * kLanes * 16;
      if (!(exists & (offset < bytes))) continue;
      if (kIsPadded || from + offset + 16 <= limit) {
        copy_async<16>(stage + to + offset, from + offset, true);
      } else {
        _Pragma("unroll 1") for (int at = offset; from + at < limit; ++at)
          *shared_pointer<char>(stage + to + at) = from[at];
      }
    }
    from += ui64(kRows) * kRowBytes;
  }

  // Where the stage has term `k` of a row, both counted from its first.
  static ui32 locate(U first, ui32 base, ui32 row, ui32 k) {
    return kept(kStart + row * kVectors * 16 + skipped(first + row, base) +
                (base % kPer + k) / kPer * kBytes);
  }
  // How far on from there it has a later term of a later row.
  static int distance(U first, ui32 base, ui32 row, ui32 k, ui32 rows, ui32 terms) {
    const int drift =
        rows * kRowBytes % 16 ? skipped(first + row + rows, base) - skipped(first + row, base) : 0;
    return rows * kVectors * 16 + drift + ((base % kPer + k) % kPer + terms) / kPer * kBytes;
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

// From an address that is a multiple of kAlignment, and whose two lowest bits are those of `low`. It touches
// only words that hold a wanted byte.
template <int kAlignment, int kCount>
void read_words(ui32 (&words)[kCount], const ui8* from, ui32 low) {
  if constexpr (kAlignment >= 4) {
    constexpr int kAtOnce = kAlignment / 4 < kCount ? kAlignment / 4 : kCount;
    EACH(i, kCount / kAtOnce) {
      const Pack<ui32, kAtOnce> pack = ((const Pack<ui32, kAtOnce>*)from)[i];
      EACH(v, kAtOnce) words[i * kAtOnce + v] = pack.items[v];
    }
  } else {
    const ui32 skipped = low % 4;
    const ui32* aligned = (const ui32*)(from - skipped);
    ui32 whole[kCount + 1];
    EACH(i, kCount) whole[i] = aligned[i];
    whole[kCount] = aligned[skipped ? kCount : kCount - 1];
    EACH(i, kCount) words[i] = __funnelshift_r(whole[i], whole[i + 1], skipped * 8);
  }
}

// One of block_formats.def's `six_bits`. Four are unpacked at once, so neighbours share the work.
inline f32 six_bits(const ui8* from, ui32 index) {
  const ui32 *const words = (const ui32*)from, own = words[index / 8];
  const ui32 low = index & 4 ? 0x0f0f0f0f : 0, high = 0x3f3f3f3f ^ low;
  const ui32 quad = own >> (index & 4) / 2 & high | words[2] >> index / 8 * 4 & low;
  return f32(__byte_perm(quad, 0, 0x4440 | index % 4));
}

// One of block_formats.def's `bits`, for 32 elements. A quad is four of their numbers, each in a byte.
template <int kAt, int kWidth, int kRun, int kAlignment>
struct Field {
  static constexpr int kPlanes = 8 / kWidth;
  static constexpr ui32 kMask = ((1u << kWidth) - 1) * 0x01010101u;
  ui32 words[kRun >= 32 ? 8 : kWidth], shift;

  void read(const ui8* unit, ui32 low, ui32 first) {
    const ui32 at = kAt + (kRun >= 32 ? first / (kRun * kPlanes) * kRun + first % kRun : first / 8 * kWidth);
    shift = kRun >= 32 ? first / kRun % kPlanes * kWidth : 0;
    read_words<kAlignment>(words, unit + at, low + at);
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
  void read(const ui8*, ui32, ui32) {}
  template <int>
  ui32 quad(int) const {
    return 0;
  }
};

// Four of a table's eight bytes, which are all below 128. A nibble whose top bit is set gets the sign of its
// byte instead, and so 0.
inline ui32 pick_bytes(uint2 table, ui32 nibbles) {
  // `threadIdx.y` is 0. It keeps the compiler from loading the constant again for each use.
  const ui32 first = table.x + threadIdx.y;
  ui32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(first), "r"(table.y), "r"(nibbles));
  return bytes;
}

// 128 plus the levels of the four nibbles in one half of a word. The tables hold the sizes of the positive
// and of the negative levels. `flip` clears the top bit of the nibbles that mean positive ones.
inline ui32 look_up(ui32 word, int half, ui32 flip, uint2 positive, uint2 negative) {
  return 0x80808080 + pick_bytes(positive, (word ^ flip) >> 16 * half) -
         pick_bytes(negative, (word ^ flip ^ 0x88888888) >> 16 * half);
}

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

// kWidth elements in a row of a weight, in kGroups groups. Each is (code - zero) * factor + offset, where the
// code comes from `Codes::expand`. The zero is a small integer, so that taking it off is exact.
// `expand` may instead leave the zero on and add kRaisedBy, where that is quicker.
template <class Codes, int kWidth, int kGroups, bool kHasOffset, int kRaisedBy>
struct Piece {
  static constexpr int kGroupSize = kWidth / kGroups;
  static constexpr bool kShifts = kHasOffset || kRaisedBy != 0;
  Codes codes;
  f32 zero[kGroups], factor[kGroups], offset[kGroups];

  f32 shift(int g) const { return kRaisedBy ? offset[g] - (zero[g] + kRaisedBy) * factor[g] : offset[g]; }
  void decode(f32 (&w)[kWidth]) const {
    codes.expand(w, zero);
    EACH(v, kWidth) {
      const int g = v / kGroupSize;
      w[v] = kShifts ? w[v] * factor[g] + shift(g) : w[v] * factor[g];
    }
  }
  f32 dot(const f32 (&x)[kWidth]) const {
    f32 w[kWidth], total = 0;
    codes.expand(w, zero);
    EACH(g, kGroups) {
      f32 products = 0, plain = 0;
      EACH(v, kGroupSize)
        products += w[g * kGroupSize + v] * x[g * kGroupSize + v], plain += x[g * kGroupSize + v];
      total += products * factor[g];
      if (kShifts) total += plain * shift(g);
    }
    return total;
  }
  // Adds a group's product with x, given the sum of x, and its products with the bytes of `Codes::plain_quad`
  // in some unit.
  void add_product(f32& sum, int g, f32 products, f32 unit, f32 plain) const {
    sum += (products * unit - (zero[g] + Codes::kExcess) * plain) * factor[g];
    if (kHasOffset) sum += plain * offset[g];
  }
};

// 16 terms of two rows, from `first` on, as the first operands of four products. Or else zeros.
template <class T, class Piece>
void decode_fragments(const Piece (&pieces)[2], int first, bool exists, ui32 (&pairs)[4][4]) {
  EACH(half, 2) {
    f32 w[32];
    pieces[half].decode(w);
    EACH(i, 8)
      pairs[i / 2][i % 2 * 2 + half] =
          kept(exists ? pack_pair<T>(w[first + 2 * i], w[first + 2 * i + 1]) : 0);
  }
}
)cuda"
