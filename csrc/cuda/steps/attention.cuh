R"cuda(
template <class T> void multiply_tile(f32 (&sum)[4], const ui32 (&a)[4], ui32 b0, ui32 b1) {
#define MMA(type) \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (T::kBrain) MMA("bf16"); else MMA("f16");
}
template <class T> ui32 pack_pair(f32 low, f32 high) {
  ui32 pair;
  if constexpr (T::kBrain) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <class P, class T>
__forceinline__ f32 masked_score(const P p, f32 score, const T* mask, int row, int column) {
  if (!P::kMasked) return score;
  const f32 bias = up(mask[row * p.mask_row + column * p.mask_column]);
  return bias <= P::kHidden ? bias : score + bias;
}

// A weight of zero does not hide a value that is not finite. This sums a thread's columns of one row again,
// without the hidden keys.
template <class P, class T>
__forceinline__ void sum_visible_values(const P p, const T* query, const T* key, const T* value, const T* mask,
                                        T* result, int row, int pair, f32 scale, f32 base, f32 factor) {
  constexpr int D = P::kFeatures;
  f32 sums[D / 8][2] = {};
  _Pragma("unroll 1") for (int k = 0; k < (P::kCausal ? min(p.keys, row + 1) : p.keys); ++k) {
    const bool hidden = masked_score(p, 0, mask, row, k) <= P::kHidden;
    f32 score = 0;
    _Pragma("unroll 1") for (int d = 0; !hidden && d < D; ++d)
      score += up(query[row * p.query_row + d]) * up(key[k * p.key_row + d]);
    const f32 weight = __expf(masked_score(p, score * scale, mask, row, k) - base);
    if (hidden && weight == 0) continue;
    EACH(n, D / 8) EACH(e, 2) sums[n][e] += weight * up(value[k * p.value_row + n * 8 + pair + e]);
  }
  EACH(n, D / 8) {
    *(ui32*)(result + row * p.result_row + n * 8 + pair) = pack_pair<P>(sums[n][0] * factor, sums[n][1] * factor);
  }
}

// Attention on tensor cores with a running softmax, so the scores never reach memory. A block of four warps
// takes 64 queries of one head, and walks the keys 64 at a time. `p` holds the sizes and the row strides, which are
// constants after inlining wherever the kernel has them built in.
// In a fragment, a thread has rows `group` and `group + 8`, and columns `pair` and `pair + 1`.
template <class P, class T>
__forceinline__ void attend(const P p, const T* query, const T* key, const T* value, const T* mask, T* result,
                            int first_query, f32 scale) {
  constexpr int D = P::kFeatures, kPitch = D + 8;  // the padding spreads rows over the memory banks
  __shared__ alignas(16) T keys[64][kPitch], values[64][kPitch];
  const int lane = threadIdx.x % 32, group = lane / 4, pair = lane % 4 * 2;
  const int top = first_query + threadIdx.x / 32 * 16 + group;
  const f32 lowest = -__int_as_float(0x7f800000);

  ui32 q[D / 16][4];
  EACH(k, D / 16) EACH(part, 4) {
    const int row = top + part % 2 * 8;
    q[k][part] = row < p.queries ? *(const ui32*)(query + row * p.query_row + k * 16 + part / 2 * 8 + pair) : 0;
  }
  f32 out[D / 8][4] = {}, highest[2] = {lowest, lowest}, total[2] = {};
  const int key_end = P::kCausal ? min(p.keys, first_query + 64) : p.keys;
  for (int first_key = 0; first_key < key_end; first_key += 64) {
    __syncthreads();
    EACH(step, D / 16) {
      const int piece = step * 128 + threadIdx.x, row = piece / (D / 8), column = piece % (D / 8) * 8;
      const bool inside = first_key + row < p.keys;
      *(uint4*)&keys[row][column] = inside ? *(const uint4*)(key + (first_key + row) * p.key_row + column) : uint4{};
      *(uint4*)&values[row][column] = inside ? *(const uint4*)(value + (first_key + row) * p.value_row + column) : uint4{};
    }
    __syncthreads();

    f32 scores[8][4] = {}, tile_highest[2] = {highest[0], highest[1]};
    EACH(n, 8) {
      EACH(k, D / 16) {
        const T* at = &keys[n * 8 + group][k * 16 + pair];
        multiply_tile<P>(scores[n], q[k], *(const ui32*)at, *(const ui32*)(at + 8));
      }
      EACH(e, 4) {
        const int row = min(top + e / 2 * 8, p.queries - 1), column = first_key + n * 8 + pair + e % 2;
        f32 score = scores[n][e] * scale;
        if ((p.keys % 64 != 0 && column >= p.keys) || (P::kCausal && column > row)) score = lowest;
        else score = masked_score(p, score, mask, row, column);
        scores[n][e] = score;
        tile_highest[e / 2] = fmaxf(tile_highest[e / 2], score);
      }
    }
    EACH(half, 2) {
      f32 next = tile_highest[half];
      EACH(step, 2) next = fmaxf(next, __shfl_xor_sync(~0u, next, 1 << step));
      const f32 base = next == lowest ? 0 : next, decay = __expf(highest[half] - base);
      highest[half] = next;
      total[half] *= decay;
      EACH(n, D / 8) EACH(e, 2) out[n][2 * half + e] *= decay;
      EACH(n, 8) EACH(e, 2) total[half] += scores[n][2 * half + e] = __expf(scores[n][2 * half + e] - base);
    }
    EACH(k, 4) {
      ui32 weights[4];
      EACH(part, 4) {
        const f32* from = &scores[2 * k + part / 2][part % 2 * 2];
        weights[part] = pack_pair<P>(from[0], from[1]);
      }
      EACH(n, D / 8) {
        ui32 b0, b1;
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];" : "=r"(b0), "=r"(b1)
                     : "r"((ui32)__cvta_generic_to_shared(&values[k * 16 + lane % 16][n * 8])) : "memory");
        multiply_tile<P>(out[n], weights, b0, b1);
      }
    }
  }
  f32 factors[2], spoilt[2] = {};  // `spoilt` turns NaN when a sum is not finite
  EACH(half, 2) {
    EACH(step, 2) total[half] += __shfl_xor_sync(~0u, total[half], 1 << step);
    const f32 factor = factors[half] = P::kZeroMaskedRows && total[half] == 0 ? 0 : 1 / total[half];
    const int row = top + half * 8;
    if (row >= p.queries) continue;
    if (P::kZeroNanRows && total[half] != total[half]) {
      // Zero weights still give NaN for values that are not finite.
      for (int n = 0; n < D / 8; ++n) {
        const T* column = value + n * 8 + pair;
        f32 low = 0, high = 0;
        for (int k = 0; k < p.keys; ++k, column += p.value_row) low += 0 * up(column[0]), high += 0 * up(column[1]);
        *(ui32*)(result + row * p.result_row + n * 8 + pair) = pack_pair<P>(low, high);
      }
      continue;
    }
    EACH(n, D / 8) {
      *(ui32*)(result + row * p.result_row + n * 8 + pair) =
          pack_pair<P>(out[n][2 * half] * factor, out[n][2 * half + 1] * factor);
      EACH(e, 2) spoilt[half] += 0 * out[n][2 * half + e];
    }
  }
  if constexpr (P::kMasked || P::kCausal) {
    EACH(half, 2) {
      if (spoilt[half] == 0 || total[half] != total[half]) continue;
      sum_visible_values(p, query, key, value, mask, result, top + half * 8, pair, scale,
                            highest[half] == lowest ? 0 : highest[half], factors[half]);
    }
  }
}
)cuda"
