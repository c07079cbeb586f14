R"cuda(
// Past the L1 cache, which may be stale in a kernel that has not waited for the one before it.
template <int kCount>
void read_fresh(ui32 (&words)[kCount], const void* from, bool exists) {
  EACH(i, kCount / 4) {
    const uint4 vector = exists ? __ldcg((const uint4*)from + i) : uint4{};
    words[4 * i] = vector.x, words[4 * i + 1] = vector.y;
    words[4 * i + 2] = vector.z, words[4 * i + 3] = vector.w;
  }
}

// One warp's product of [16, 32] unsigned and [32, 8] signed bytes.
inline void multiply_bytes(int (&sums)[4], const ui32 (&a)[4], ui32 b0, ui32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A warp multiplies 16 rows of a weight by a few rows of x, over 256 terms. A thread brings two neighbouring
// pieces, from term lane % 4 * 64 on, of the weight's rows lane / 4 and 8 further on.
//
// x is in fixed point, so that the codes are multiplied as they are. Each piece of x has a unit of its own,
// and each number a few signed bytes, its digits. One digit of one row makes a *plane*.
//
// Tensor cores add up four neighbouring threads' terms, whose factors differ. So each of the four has two
// columns of the second operand to itself, which are zero at the others' terms. They hold two planes.
template <class T, class Piece, int kRows, int kWarps, int kAhead>
struct DigitRows {
  typedef decltype(Piece::codes) Codes;
  static constexpr int kDigits = sizeof(T) == 2 ? 2 : 3, kBits = sizeof(T) == 2 ? 15 : 22;
  static constexpr int kPlanes = kRows * kDigits, kPairs = (kPlanes + 1) / 2, kGroups = Codes::kGroups;
  // A thread converts two quads, whose elements lie within so many.
  static constexpr int kSpread = Codes::element(0, 3) < 8 ? 8 : 16;

  ui32 ahead[kAhead][kRows][kSpread * sizeof(T) / 4];
  Pack<ui32, 16> quads[kPairs] = {};
  f32 units[kRows][2], totals[kRows][2][kGroups];

  // Starts to read the warp's terms from `k` on, into one of kAhead slots.
  void fetch(int slot, const T* x, U depth, U k) {
    k += threadIdx.x % 32 * 8 / kSpread * kSpread;
    EACH(r, kRows) read_fresh(ahead[slot][r], x + r * depth + k, k < depth);
  }

  // Makes those the current ones.
  void take(int slot) {
    // The padding keeps the eight readers in different banks.
    __shared__ __align__(16) ui32 planes[kWarps][kPlanes][80];
    const ui32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    __syncwarp();
    EACH(r, kRows) {
      Pack<ui32, 2> digits[kDigits];
      convert(slot, r, digits);
      EACH(d, kDigits)
        *(Pack<ui32, 2>*)&planes[warp][r * kDigits + d][lane / 8 * 20 + lane % 8 * 2] = digits[d];
    }
    __syncwarp();
    EACH(pair, kPairs) {
      const ui32 plane = 2 * pair + lane / 4 % 2;
      if (lane / 8 == lane % 4 && plane < kPlanes)
        quads[pair] = as_codes_come(*(Pack<ui32, 16>*)&planes[warp][plane][lane / 8 * 20]);
    }
  }

  // Codes that alternate between a piece's halves are dearer to sort than x is to shuffle.
  static Pack<ui32, 16> as_codes_come(const Pack<ui32, 16> given) {
    if constexpr (!Codes::kAlternates) return given;
    Pack<ui32, 16> result;
    EACH(q, 16) {
      const ui32* const first = given.items + q / 8 * 8 + q % 8 / 2;
      result.items[q] = __byte_perm(first[0], first[4], q % 2 ? 0x7362 : 0x5140);
    }
    return result;
  }

  void convert(int slot, int r, Pack<ui32, 2> (&digits)[kDigits]) {
    const ui32 lane = threadIdx.x % 32;
    f32 x[8];
    ui32 largest = 27 << 23;
    Pack<T, kSpread> given;
    memcpy(&given, ahead[slot][r], sizeof(given));
    EACH(v, 8) {
      const f32 even = up(given.items[Codes::element(v / 4, v % 4)]);
      x[v] = kSpread == 16 && lane % 2 ? up(given.items[Codes::element(2 + v / 4, v % 4) % kSpread]) : even;
      largest = max(largest, __float_as_uint(fabsf(x[v])));
    }
    EACH(step, 2) largest = max(largest, __shfl_xor_sync(~0u, largest, 1 << step));
    // A little room is left for kHalves, which makes the lower digits signed.
    constexpr ui32 kHalves = kDigits == 2 ? 0x80 : 0x8080;
    const ui32 exponent = ((largest + (1 << 18)) >> 23) - (kBits - 1);
    const f32 unit = __uint_as_float(largest < 0x7f800000 ? exponent << 23 : ~0u);
    const f32 per_unit = __uint_as_float((254 - exponent) << 23);
    ui32 n[8], total = 0;
    // Adding 1.5 * 2^23 leaves the integer in the mantissa.
    EACH(v, 8)
      total += n[v] = __float_as_uint(fmaf(x[v], per_unit, 0x1.8p23f + kHalves)) - 0x4B400000;
    EACH(q, 2)
      EACH(d, kDigits) {
        const ui32* const own = n + 4 * q;
        const ui32 low = __byte_perm(own[0], own[1], 0x40 + 0x11 * d),
                   high = __byte_perm(own[2], own[3], 0x40 + 0x11 * d);
        digits[d].items[q] = __byte_perm(low, high, 0x5410) ^ (d + 1 < kDigits ? 0x80808080 : 0);
      }
    EACH(step, 3 - kGroups) total += __shfl_xor_sync(~0u, total, 1 << step);
    const f32 plain = f32(int(total - 32 / kGroups * kHalves)) * unit;
    EACH(j, 2) {
      units[r][j] = __shfl_sync(~0u, unit, lane % 4 * 8 + j * 4);
      EACH(g, kGroups) totals[r][j][g] = __shfl_sync(~0u, plain, lane % 4 * 8 + j * 4 + g * 2);
    }
  }

  // The row of the weight whose sums the thread stores.
  static ui32 own_row() { return threadIdx.x % 32 / 4 + threadIdx.x % 4 / 2 * 8; }

  // Adds to `to[row of x * pitch]`. `left` terms exist, from the thread's first on.
  void multiply(const Piece (&pieces)[2][2], int left, f32* to, int pitch) const {
    f32 sums[kRows][2] = {};
    EACH(j, 2)
      EACH(g, kGroups) {
        int products[kPairs][4] = {};
        EACH(step, 4 / kGroups) {
          const int q = g * 4 + 2 * step;
          const Codes &upper = pieces[j][0].codes, &lower = pieces[j][1].codes;
          const ui32 a[4] = {upper.plain_quad(q), lower.plain_quad(q), upper.plain_quad(q + 1),
                             lower.plain_quad(q + 1)};
          EACH(pair, kPairs)
            multiply_bytes(products[pair], a, quads[pair].items[8 * j + q], quads[pair].items[8 * j + q + 1]);
        }
        if (32 * j >= left) continue;
        EACH(r, kRows)
          EACH(half, 2) {
            const auto digit = [&](int d) {
              return products[(r * kDigits + d) / 2][2 * half + (r * kDigits + d) % 2];
            };
            const f32 upper = f32(digit(kDigits - 1) * 256 + digit(kDigits - 2));
            pieces[j][half].add_product(sums[r][half], g, kDigits == 2 ? upper : upper * 256 + f32(digit(0)),
                                        units[r][j], totals[r][j][g]);
          }
      }
    EACH(r, kRows) {
      sum_across_warp<2, 2>(sums[r]);
      if (threadIdx.x % 2 == 0) to[r * pitch] += sums[r][0];
    }
  }
};
)cuda"
