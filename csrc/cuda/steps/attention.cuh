R"cuda(
// A view of [batch, heads, rows, columns]. Only a mask's columns may be other than neighbours.
template <class T> struct Heads {
  T* data;
  S batch_stride, head_stride, row_stride, column_stride;
  __forceinline__ T* at(S batch, S head, S row) const { return data + batch * batch_stride + head * head_stride + row * row_stride; }
};

// One query of one head, which sees the keys from `begin` to `end - 1`.
struct QueryRow { bool exists; int head, query, begin, end; };

inline f32 minus_infinity() { return -__int_as_float(0x7f800000); }

template <class P> void multiply_tile(f32 (&sum)[4], const ui32 (&a)[4], ui32 b0, ui32 b1) {
#define MMA(type) \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (P::kBrain) MMA("bf16"); else MMA("f16");
}
template <class P> ui32 pack_pair(f32 low, f32 high) {
  ui32 pair;
  if constexpr (P::kBrain) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// The rows of a key head run through the heads that share it, for each query in turn. One past the last is
// computed as the last is, and not stored.
template <class P> __forceinline__ QueryRow query_row(const P& p, S batch, int key_head, int index) {
  const int count = p.queries * P::kGroup, row = min(index, count - 1), query = row / P::kGroup;
  QueryRow result{index < count, key_head * P::kGroup + row % P::kGroup, query, 0, P::kCausal ? min(p.keys, query + 1) : p.keys};
  if constexpr (P::kCached) {
    result.begin = min(max(*p.starts.at(batch, 0, query), 0LL), i64(p.keys));
    result.end = min(max(*p.ends.at(batch, 0, query), 0LL), i64(p.keys));
    if (result.end <= result.begin) result.begin = p.keys, result.end = 0;
  }
  return result;
}

template <class P, class T> __forceinline__ const T* cache_row(const P& p, const Heads<T>& cache, S batch, int key_head, int key) {
  if constexpr (P::kCached) {
    const ui32 page = P::kOnePage ? 0 : ui32(key) / ui32(p.page_size);
    return cache.at(S(*p.pages.at(batch, 0, page)), key_head, key - int(page) * p.page_size);
  } else {
    return cache.at(batch, key_head, key);
  }
}

// Fills 16 bytes of a tile from a cache of any dtype, or with zeros.
template <class T, class Stored> __forceinline__ void load_piece(T* to, const Stored* from) {
  constexpr int kCount = 16 / sizeof(T);
  if (!from) {
    *(uint4*)to = uint4{};
  } else if constexpr (sizeof(T) == sizeof(Stored)) {
    *(uint4*)to = *(const uint4*)from;
  } else {
    f32 items[kCount];
    load(items, from);
    store(to, items);
  }
}

template <class P> __forceinline__ f32 bias_of(const P& p, S batch, const QueryRow& row, int key) {
  if constexpr (P::kMasked) return up(p.mask.at(batch, row.head, row.query)[key * p.mask.column_stride]);
  else return 0;
}

template <class P> __forceinline__ f32 logit_of(const P& p, f32 product, f32 bias) {
  const f32 score = P::kCapped ? p.softcap * tanhf(product * (p.scale / p.softcap)) : product * p.scale;
  return !P::kMasked ? score : bias <= P::kHidden ? bias : score + bias;
}

// What turns a row's sums into its result. Its weights are relative to the logit `base`, and add up to `total`.
template <class P> __forceinline__ f32 normalizer(const P& p, int head, f32 base, f32 total) {
  if constexpr (P::kCached) total += __expf(up(*p.sinks.at(0, head, 0)) - base);
  return P::kZeroMaskedRows && total == 0 ? 0 : 1 / total;
}

// A weight of zero does not hide a value that is not finite. This sums a thread's columns of one row again,
// over some of the keys, and without the hidden ones. With `weightless`, the others all weigh zero.
template <class P>
__forceinline__ void sum_visible_values(const P& p, S batch, int key_head, const QueryRow& row, int first, int end,
                                        int pair, f32 base, bool weightless, f32 (&sums)[P::kFeatures / 8][2]) {
  constexpr int D = P::kFeatures;
  const auto* query = p.query.at(batch, row.head, row.query);
  _Pragma("unroll 1") for (int k = max(first, row.begin); k < min(end, row.end); ++k) {
    const f32 bias = bias_of(p, batch, row, k);
    const bool hidden = bias <= P::kHidden;
    const auto* key = cache_row(p, p.key, batch, key_head, k);
    const auto* value = cache_row(p, p.value, batch, key_head, k);
    f32 product = 0;
    _Pragma("unroll 1") for (int d = 0; !hidden && !weightless && d < D; ++d) product += up(query[d]) * up(key[d]);
    const f32 weight = weightless ? 0 : __expf(logit_of(p, product, bias) - base);
    if (hidden && weight == 0) continue;
    EACH(n, D / 8) EACH(e, 2) sums[n][e] += weight * up(value[n * 8 + pair + e]);
  }
}

// Attention with a running softmax, so the scores never reach memory. A block of four warps takes 64 rows of one
// key head, and walks the keys that they see a tile at a time. Tiles of halves are multiplied on tensor cores.
// With `kSplit`, the block takes one of several parts of those keys, and leaves its sums to `join_parts`.
// `p` holds the sizes and strides, which are constants after inlining wherever the kernel has them built in.
// In a fragment, a thread has rows `group` and `group + 8`, and columns `pair` and `pair + 1`.
template <class P> __forceinline__ void attend(const P p, S batch, int key_head, int first_row, int part) {
  typedef typename P::Tile T;
  constexpr bool kHalves = sizeof(T) == 2;
  constexpr int D = P::kFeatures, kKeys = P::kTileKeys, kPiece = 16 / sizeof(T), kPieces = kKeys * D / kPiece;
  constexpr int kPitch = D + kPiece;  // the padding spreads rows over the memory banks
  __shared__ alignas(16) T keys[kKeys][kPitch], values[kKeys][kPitch];
  const int lane = threadIdx.x % 32, group = lane / 4, pair = lane % 4 * 2;
  const int top = first_row + threadIdx.x / 32 * 16;
  const QueryRow rows[2] = {query_row(p, batch, key_head, top + group), query_row(p, batch, key_head, top + group + 8)};
  const f32 lowest = minus_infinity();

  int key_begin = 0, key_end = P::kCausal ? min(p.keys, (first_row + 63) / P::kGroup + 1) : p.keys;
  if constexpr (P::kCached) {
    key_begin = across_group<128>(min(rows[0].begin, rows[1].begin), [](int a, int b) { return min(a, b); });
    key_end = across_group<128>(max(rows[0].end, rows[1].end), [](int a, int b) { return max(a, b); });
  }
  if constexpr (P::kSplit) {
    const int share = (max(key_end - key_begin, 0) + p.parts * kKeys - 1) / (p.parts * kKeys) * kKeys;
    key_begin += part * share;
    key_end = min(key_end, key_begin + share);
  }

  ui32 q[D / 16][4];
  if constexpr (kHalves) {
    EACH(k, D / 16) EACH(i, 4)
      q[k][i] = *(const ui32*)(p.query.at(batch, rows[i % 2].head, rows[i % 2].query) + k * 16 + i / 2 * 8 + pair);
  }
  f32 out[D / 8][4] = {}, highest[2] = {lowest, lowest}, total[2] = {};
  for (int first_key = key_begin; first_key < key_end; first_key += kKeys) {
    __syncthreads();
    EACH(step, (kPieces + 127) / 128) {
      const int piece = step * 128 + threadIdx.x, row = piece / (D / kPiece), column = piece % (D / kPiece) * kPiece;
      if (kPieces % 128 != 0 && piece >= kPieces) continue;
      const bool inside = first_key + row < key_end;
      load_piece(&keys[row][column], inside ? cache_row(p, p.key, batch, key_head, first_key + row) + column : nullptr);
      load_piece(&values[row][column], inside ? cache_row(p, p.value, batch, key_head, first_key + row) + column : nullptr);
    }
    __syncthreads();
    if (top >= p.queries * P::kGroup) continue;

    f32 scores[kKeys / 8][4] = {}, tile_highest[2] = {highest[0], highest[1]};
    if constexpr (kHalves) {
      EACH(n, kKeys / 8) EACH(k, D / 16) {
        const T* at = &keys[n * 8 + group][k * 16 + pair];
        multiply_tile<P>(scores[n], q[k], *(const ui32*)at, *(const ui32*)(at + 8));
      }
    } else {
      _Pragma("unroll 2") for (int d = 0; d < D; d += 4) {
        f32 x[2][4], y[4];
        EACH(half, 2) load(x[half], p.query.at(batch, rows[half].head, rows[half].query) + d);
        EACH(n, kKeys / 8) EACH(e, 2) {
          load(y, &keys[n * 8 + pair + e][d]);
          EACH(half, 2) EACH(i, 4) scores[n][2 * half + e] += x[half][i] * y[i];
        }
      }
    }
    EACH(n, kKeys / 8) EACH(e, 4) {
      const QueryRow& row = rows[e / 2];
      const int key = first_key + n * 8 + pair + e % 2;
      const bool may_end = P::kCached || P::kCausal || p.keys % kKeys != 0;
      const bool is_outside = (P::kCached && key < row.begin) || (may_end && key >= row.end);
      scores[n][e] = is_outside ? lowest : logit_of(p, scores[n][e], bias_of(p, batch, row, key));
      tile_highest[e / 2] = fmaxf(tile_highest[e / 2], scores[n][e]);
    }
    EACH(half, 2) {
      f32 next = tile_highest[half];
      EACH(step, 2) next = fmaxf(next, __shfl_xor_sync(~0u, next, 1 << step));
      const f32 base = next == lowest ? 0 : next, decay = __expf(highest[half] - base);
      highest[half] = next;
      total[half] *= decay;
      EACH(n, D / 8) EACH(e, 2) out[n][2 * half + e] *= decay;
      EACH(n, kKeys / 8) EACH(e, 2) total[half] += scores[n][2 * half + e] = __expf(scores[n][2 * half + e] - base);
    }
    if constexpr (kHalves) {
      EACH(k, kKeys / 16) {
        ui32 weights[4];
        EACH(i, 4) {
          const f32* from = &scores[2 * k + i / 2][i % 2 * 2];
          weights[i] = pack_pair<P>(from[0], from[1]);
        }
        EACH(n, D / 8) {
          ui32 b0, b1;
          asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];" : "=r"(b0), "=r"(b1)
                       : "r"((ui32)__cvta_generic_to_shared(&values[k * 16 + lane % 16][n * 8])) : "memory");
          multiply_tile<P>(out[n], weights, b0, b1);
        }
      }
    } else {
      EACH(k, kKeys / 8) _Pragma("unroll 1") for (int owner = 0; owner < 4; ++owner) EACH(e, 2) {
        f32 weights[2], y[2];
        EACH(half, 2) weights[half] = __shfl_sync(~0u, scores[k][2 * half + e], owner, 4);
        EACH(n, D / 8) {
          load(y, &values[k * 8 + owner * 2 + e][n * 8 + pair]);
          EACH(i, 4) out[n][i] += weights[i / 2] * y[i % 2];
        }
      }
    }
  }

  EACH(half, 2) EACH(step, 2) total[half] += __shfl_xor_sync(~0u, total[half], 1 << step);
  EACH(half, 2) {
    const QueryRow& row = rows[half];
    if (!row.exists) continue;
    const f32 base = highest[half] == lowest ? 0 : highest[half];
    f32 sums[D / 8][2], spoilt = 0;  // `spoilt` turns NaN when a sum is not finite
    EACH(n, D / 8) EACH(e, 2) spoilt += 0 * (sums[n][e] = out[n][2 * half + e]);
    const bool is_nan = total[half] != total[half], weightless = P::kZeroNanRows && is_nan;
    if (weightless || ((P::kMasked || P::kCausal || P::kCached) && spoilt != 0 && !is_nan)) {
      EACH(n, D / 8) EACH(e, 2) sums[n][e] = 0;
      sum_visible_values(p, batch, key_head, row, key_begin, key_end, pair, base, weightless, sums);
    }
    if constexpr (P::kSplit) {
      f32* to = p.partial.at(batch, row.head, row.query) + part * (D + 2);
      EACH(n, D / 8) store(to + n * 8 + pair, sums[n]);
      if (pair == 0) to[D] = highest[half], to[D + 1] = total[half];
    } else {
      const f32 factor = weightless ? 0 : normalizer(p, row.head, base, total[half]);
      EACH(n, D / 8) {
        const f32 scaled[2] = {sums[n][0] * factor, sums[n][1] * factor};
        store(p.result.at(batch, row.head, row.query) + n * 8 + pair, scaled);
      }
    }
  }
}

// A block takes one row, and a thread one feature. Each part has its sums, its highest logit, and its total.
template <class P> __forceinline__ void join_parts(const P p, S batch, int head, int query) {
  constexpr int D = P::kFeatures;
  const f32* parts = p.partial.at(batch, head, query);
  f32 base = minus_infinity(), sum[1] = {}, total = 0;
  _Pragma("unroll 8") for (int part = 0; part < p.parts; ++part) base = fmaxf(base, parts[part * (D + 2) + D]);
  if (base == minus_infinity()) base = 0;
  _Pragma("unroll 8") for (int part = 0; part < p.parts; ++part) {
    const f32* own = parts + part * (D + 2);
    const f32 weight = __expf(own[D] - base), term = weight * own[threadIdx.x];
    total += weight * own[D + 1];
    sum[0] += weight == 0 && own[D] <= P::kHidden ? 0 : term;
  }
  sum[0] *= normalizer(p, head, base, total);
  store(p.result.at(batch, head, query) + threadIdx.x, sum);
}
)cuda"
