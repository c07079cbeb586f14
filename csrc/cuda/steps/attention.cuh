R"cuda(
// A view of [batch, heads, rows, columns]. Only a mask's columns may be other than neighbours.
template <class T>
struct Heads {
  T* data;
  S batch_stride, head_stride, row_stride, column_stride;
  __forceinline__ T* at(S batch, S head, S row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// One query of one head, which sees the keys from `begin` to `end - 1`.
struct QueryRow {
  bool exists;
  int head, query, begin, end;
};

inline f32 minus_infinity() { return -__int_as_float(0x7f800000); }

// The rows of a key head run through the heads that share it, for each query in turn. One past the last is
// computed as the last is, and not stored.
template <class P>
__forceinline__ QueryRow query_row(const P& p, S batch, int key_head, int index) {
  const int count = p.queries * P::kGroup, row = min(index, count - 1), query = row / P::kGroup;
  QueryRow result{index < count, key_head * P::kGroup + row % P::kGroup, query, 0,
                  P::kCausal ? min(p.keys, query + 1) : p.keys};
  if constexpr (P::kCached) {
    result.begin = min(max(*p.starts.at(batch, 0, query), 0LL), i64(p.keys));
    result.end = min(max(*p.ends.at(batch, 0, query), 0LL), i64(p.keys));
    if (result.end <= result.begin) result.begin = p.keys, result.end = 0;
  }
  return result;
}

template <class P, class T>
__forceinline__ const T* cache_row(const P& p, const Heads<T>& cache, S batch, int key_head, int key) {
  if constexpr (P::kCached) {
    const ui32 page = P::kOnePage ? 0 : ui32(key) / ui32(p.page_size);
    return cache.at(S(*p.pages.at(batch, 0, page)), key_head, key - int(page) * p.page_size);
  } else {
    return cache.at(batch, key_head, key);
  }
}

// Where 16 bytes of a tile of so many rows are. Floats lie in rows whose padding spreads them over the banks.
template <class P, int kRows>
__forceinline__ ui32 piece_at(ui32 tile, int row, int column) {
  if constexpr (sizeof(typename P::Tile) == 2)
    return tile + column / 64 * kRows * 128 + swizzled(row * 128 + column % 64 * 2);
  else
    return tile + (row * (P::kFeatures + 4) + column) * 4;
}

// Fills a tile from rows of any dtype. `source(row)` is where one lies, and those from `count` on become
// zeros.
template <class P, int kRows, class Source>
__forceinline__ void fetch_tile(ui32 tile, int count, Source source) {
  typedef typename P::Tile T;
  constexpr int kPiece = 16 / sizeof(T), kPerRow = P::kDepth / kPiece, kThreads = 2 * P::kRows,
                kPieces = kRows * kPerRow;
  EACH(step, (kPieces + kThreads - 1) / kThreads) {
    const ui32 piece = step * kThreads + threadIdx.x;
    if (kPieces % kThreads != 0 && piece >= kPieces) continue;
    const int row =
        kThreads % kPerRow == 0 ? step * (kThreads / kPerRow) + threadIdx.x / kPerRow : piece / kPerRow;
    const int column = (kThreads % kPerRow == 0 ? threadIdx.x : piece) % kPerRow * kPiece;
    const bool exists = row < count && (P::kDepth == P::kFeatures || column < P::kFeatures);
    const auto* from = source(exists ? row : 0) + (exists ? column : 0);
    const ui32 to = piece_at<P, kRows>(tile, row, column);
    if constexpr (sizeof(*from) == sizeof(T)) {
      copy_async<16>(to, from, exists);
    } else {
      f32 items[kPiece];
      load_or_zero(items, from, exists);
      store(shared_pointer<T>(to), items);
    }
  }
}

template <class P>
__forceinline__ f32 bias_of(const P& p, S batch, const QueryRow& row, int key) {
  if constexpr (P::kMasked)
    return up(p.mask.at(batch, row.head, row.query)[key * p.mask.column_stride]);
  else
    return 0;
}

template <class P>
__forceinline__ f32 logit_of(const P& p, f32 product, f32 bias) {
  const f32 score = P::kCapped ? p.softcap * tanhf(product * (p.scale / p.softcap)) : product * p.scale;
  return !P::kMasked ? score : bias <= P::kHidden ? bias : score + bias;
}

// What turns a row's sums into its result. Its weights are relative to the logit `base`, and add up to
// `total`.
template <class P>
__forceinline__ f32 normalizer(const P& p, int head, f32 base, f32 total) {
  if constexpr (P::kCached) total += __expf(up(*p.sinks.at(0, head, 0)) - base);
  return P::kZeroMaskedRows && total == 0 ? 0 : 1 / total;
}

// A weight of zero does not hide a value that is not finite. This sums a thread's columns of one row again,
// over some of the keys, and without the hidden ones. With `weightless`, the others all weigh zero.
template <class P>
__forceinline__ void sum_visible_values(const P& p, S batch, int key_head, const QueryRow& row, int first,
                                        int end, int pair, f32 base, bool weightless,
                                        f32 (&sums)[P::kFeatures / 8][2]) {
  constexpr int D = P::kFeatures;
  const auto* query = p.query.at(batch, row.head, row.query);
  _Pragma("unroll 1")
  for (int k = max(first, row.begin); k < min(end, row.end); ++k) {
    const f32 bias = bias_of(p, batch, row, k);
    const bool hidden = bias <= P::kHidden;
    const auto* key = cache_row(p, p.key, batch, key_head, k);
    const auto* value = cache_row(p, p.value, batch, key_head, k);
    f32 product = 0;
    _Pragma("unroll 1")
    for (int d = 0; !hidden && !weightless && d < D; ++d) product += up(query[d]) * up(key[d]);
    const f32 weight = weightless ? 0 : __expf(logit_of(p, product, bias) - base);
    if (hidden && weight == 0) continue;
    EACH(n, D / 8)
      EACH(e, 2) sums[n][e] += weight * up(value[n * 8 + pair + e]);
  }
}

// The keys that some rows see.
struct KeyRange {
  int begin, end;
};

// The products of a thread's rows with a tile of keys. Tiles of halves are multiplied on tensor cores.
template <class P>
__forceinline__ void score_tile(const P& p, S batch, const QueryRow (&rows)[2], ui32 queries, ui32 keys,
                                f32 (&scores)[P::kTileKeys / 8][4]) {
  constexpr int kKeys = P::kTileKeys;
  if constexpr (sizeof(typename P::Tile) == 2) {
    begin_products(scores);
    EACH(k, P::kDepth / 16) {
      multiply<typename P::Tile, false, 0>(scores, queries + k / 4 * P::kRows * 128 + k % 4 * 32,
                                           keys + k / 4 * kKeys * 128 + k % 4 * 32);
    }
    end_products();
    await_products(scores);
  } else {
    _Pragma("unroll 2")
    for (int d = 0; d < P::kFeatures; d += 4) {
      f32 x[2][4], y[4];
      EACH(half, 2) load(x[half], p.query.at(batch, rows[half].head, rows[half].query) + d);
      EACH(n, kKeys / 8)
        EACH(e, 2) {
          load(y, shared_pointer<f32>(piece_at<P, kKeys>(keys, n * 8 + threadIdx.x % 4 * 2 + e, d)));
          EACH(half, 2)
            EACH(i, 4) scores[n][2 * half + e] += x[half][i] * y[i];
        }
    }
  }
}

template <class P>
__forceinline__ void add_values(const f32 (&weights)[P::kTileKeys / 8][4], ui32 values,
                                f32 (&out)[P::kFeatures / 8][4]) {
  typedef typename P::Tile T;
  constexpr int kKeys = P::kTileKeys;
  if constexpr (sizeof(T) == 2) {
    ui32 pairs[kKeys / 16][4];
    EACH(k, kKeys / 16)
      EACH(i, 4) {
        const f32* from = &weights[2 * k + i / 2][i % 2 * 2];
        pairs[k][i] = pack_pair<T>(from[0], from[1]);
        asm volatile("" : "+r"(pairs[k][i]));  // they must be ready before the products begin
      }
    begin_products(out);
    EACH(k, kKeys / 16) multiply<T, true, kKeys * 128>(out, pairs[k], values + k * 16 * 128);
    end_products();
    await_products(out);
  } else {
    EACH(k, kKeys / 8) _Pragma("unroll 1")
    for (int owner = 0; owner < 4; ++owner)
      EACH(e, 2) {
        f32 own[2], y[2];
        EACH(half, 2) own[half] = __shfl_sync(~0u, weights[k][2 * half + e], owner, 4);
        EACH(n, P::kFeatures / 8) {
          load(y, shared_pointer<f32>(
                      piece_at<P, kKeys>(values, k * 8 + owner * 2 + e, n * 8 + threadIdx.x % 4 * 2)));
          EACH(i, 4) out[n][i] += own[i / 2] * y[i % 2];
        }
      }
  }
}

// Makes logits of the products. With `kPlain` that is only a positive factor, which is left for later.
template <class P>
__forceinline__ void make_logits(const P& p, S batch, const QueryRow (&rows)[2], int first_key,
                                 f32 (&scores)[P::kTileKeys / 8][4]) {
  if constexpr (!P::kPlain) {
    EACH(n, P::kTileKeys / 8)
      EACH(half, 2) {
        const int key = first_key + n * 8 + threadIdx.x % 4 * 2;
        f32 biases[2];
        if constexpr (P::kMaskInPairs)
          load(biases, p.mask.at(batch, rows[half].head, rows[half].query) + min(key, p.keys - 2));
        else
          EACH(e, 2) biases[e] = bias_of(p, batch, rows[half], min(key + e, p.keys - 1));
        EACH(e, 2) scores[n][2 * half + e] = logit_of(p, scores[n][2 * half + e], biases[e]);
      }
  }
}

// Attention with a running softmax, so the scores never reach memory. A block takes 64 rows of one key
// head, 16 to a warp, and walks the keys that they see a tile at a time, fetching the next meanwhile.
// With `kSplit`, the block takes one of several parts of those keys, and leaves its sums to `join_parts`.
// `p` holds the sizes and strides, which are constants after inlining wherever the kernel has them built in.
// In a fragment, a thread has rows `group` and `group + 8`, and columns `pair` and `pair + 1`.
template <class P>
__forceinline__ void attend(const P p, S batch, int key_head, int first_row, int part) {
  typedef typename P::Tile T;
  constexpr bool kHalves = sizeof(T) == 2;
  constexpr int D = P::kFeatures, kKeys = P::kTileKeys;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, group = lane / 4, pair = lane % 4 * 2;
  const int top = first_row + warp * 16, row_count = p.queries * P::kGroup;
  const QueryRow rows[2] = {query_row(p, batch, key_head, top + group),
                            query_row(p, batch, key_head, top + group + 8)};
  const f32 lowest = minus_infinity();
  const ui32 queries = first_tile(), tiles = queries + P::kQueryBytes;
  if constexpr (kHalves) {
    fetch_tile<P, P::kRows>(queries, row_count - first_row, [&](int row) {
      return p.query.at(batch, key_head * P::kGroup + (first_row + row) % P::kGroup,
                        (first_row + row) / P::kGroup);
    });
  }

  // What any row of the block sees, and what every row of this warp does.
  const auto up_to = [&](int row) {
    return KeyRange{0, P::kCausal ? min(p.keys, min(row, row_count - 1) / P::kGroup + 1) : p.keys};
  };
  KeyRange all = up_to(first_row + P::kRows - 1), common = up_to(top);
  if constexpr (P::kCached) {
    __shared__ KeyRange seen[P::kRows / 16];
    common = {__reduce_max_sync(~0u, max(rows[0].begin, rows[1].begin)),
              __reduce_min_sync(~0u, min(rows[0].end, rows[1].end))};
    all = {__reduce_min_sync(~0u, min(rows[0].begin, rows[1].begin)),
           __reduce_max_sync(~0u, max(rows[0].end, rows[1].end))};
    if (lane == 0) seen[warp] = all;
    __syncthreads();
    EACH(other, P::kRows / 16) all = {min(all.begin, seen[other].begin), max(all.end, seen[other].end)};
  }
  if constexpr (P::kSplit) {
    const int share = (max(all.end - all.begin, 0) + p.parts * kKeys - 1) / (p.parts * kKeys) * kKeys;
    all.begin += part * share;
    all.end = min(all.end, all.begin + share);
  }

  const auto fetch = [&](int first_key, ui32 to) {
    if (first_key < all.end) {
      fetch_tile<P, kKeys>(to, all.end - first_key,
                           [&](int row) { return cache_row(p, p.key, batch, key_head, first_key + row); });
      fetch_tile<P, kKeys>(to + P::kTileBytes, all.end - first_key,
                           [&](int row) { return cache_row(p, p.value, batch, key_head, first_key + row); });
    }
    end_copies();
  };
  const f32 unit = P::kPlain ? p.scale : 1, to_power = unit * 1.44269504f;
  f32 out[D / 8][4] = {}, highest[2] = {lowest, lowest}, total[2] = {};
  fetch(all.begin, tiles);
  _Pragma("unroll 1")
  for (int first_key = all.begin, stage = 0; first_key < all.end; first_key += kKeys, stage ^= 1) {
    await_copies<0>();
    fetch(first_key + kKeys, tiles + (stage ^ 1) * 2 * P::kTileBytes);
    if (!kHalves && top >= row_count) continue;

    const ui32 keys = tiles + stage * 2 * P::kTileBytes;
    f32 scores[kKeys / 8][4] = {};
    score_tile(p, batch, rows, queries, keys, scores);
    make_logits(p, batch, rows, first_key, scores);
    if (first_key < common.begin || first_key + kKeys > common.end) {
      EACH(n, kKeys / 8)
        EACH(e, 4) {
          const int key = first_key + n * 8 + pair + e % 2;
          if ((P::kCached && key < rows[e / 2].begin) || key >= rows[e / 2].end) scores[n][e] = lowest;
        }
    }
    f32 decay[2];
    EACH(half, 2) {
      f32 next = highest[half];
      EACH(n, kKeys / 8) next = fmaxf(next, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
      EACH(step, 2) next = fmaxf(next, __shfl_xor_sync(~0u, next, 1 << step));
      const f32 base = next == lowest ? 0 : next;
      decay[half] = quick_exp2((highest[half] - base) * to_power);
      highest[half] = next;
      total[half] *= decay[half];
      EACH(n, kKeys / 8)
        EACH(e, 2)
          total[half] += scores[n][2 * half + e] = quick_exp2((scores[n][2 * half + e] - base) * to_power);
    }
    // After the first few tiles, the highest logit seldom moves.
    if (__any_sync(~0u, decay[0] != 1 || decay[1] != 1))
      EACH(n, D / 8)
        EACH(e, 4) out[n][e] *= decay[e / 2];
    add_values<P>(scores, keys + P::kTileBytes, out);
  }
  await_copies<0>();

  EACH(half, 2)
    EACH(step, 2) total[half] += __shfl_xor_sync(~0u, total[half], 1 << step);
  EACH(half, 2) {
    const QueryRow& row = rows[half];
    if (!row.exists) continue;
    const f32 base = highest[half] == lowest ? 0 : highest[half] * unit;
    f32 sums[D / 8][2], spoilt = 0;  // `spoilt` turns NaN when a sum is not finite
    EACH(n, D / 8)
      EACH(e, 2) spoilt += 0 * (sums[n][e] = out[n][2 * half + e]);
    const bool is_nan = total[half] != total[half], weightless = P::kZeroNanRows && is_nan;
    if (weightless || ((P::kMasked || P::kCausal || P::kCached) && spoilt != 0 && !is_nan)) {
      EACH(n, D / 8)
        EACH(e, 2) sums[n][e] = 0;
      sum_visible_values(p, batch, key_head, row, all.begin, all.end, pair, base, weightless, sums);
    }
    if constexpr (P::kSplit) {
      f32* to = p.partial.at(batch, row.head, row.query) + part * (D + 2);
      EACH(n, D / 8) store(to + n * 8 + pair, sums[n]);
      if (pair == 0) to[D] = highest[half] * unit, to[D + 1] = total[half];
    } else {
      const f32 factor = weightless ? 0 : normalizer(p, row.head, base, total[half]);
      EACH(n, D / 8) {
        const f32 scaled[2] = {sums[n][0] * factor, sums[n][1] * factor};
        if constexpr (kHalves)
          store(shared_pointer<T>(piece_at<P, P::kRows>(queries, warp * 16 + half * 8 + group, n * 8 + pair)),
                scaled);
        else
          store(p.result.at(batch, row.head, row.query) + n * 8 + pair, scaled);
      }
    }
  }
  // Halves have taken the queries' place, from where whole rows go to memory.
  if constexpr (kHalves && !P::kSplit) {
    __syncwarp();
    EACH(step, (2 * D + 31) / 32) {
      const int piece = step * 32 + lane, own = piece / (D / 8), column = piece % (D / 8) * 8,
                row = top + own;
      if (own < 16 && row < row_count) {
        *(uint4*)(p.result.at(batch, key_head * P::kGroup + row % P::kGroup, row / P::kGroup) + column) =
            *shared_pointer<uint4>(piece_at<P, P::kRows>(queries, warp * 16 + own, column));
      }
    }
  }
}

// A block takes one row, and a thread one feature. Each part has its sums, its highest logit, and its total.
template <class P>
__forceinline__ void join_parts(const P p, S batch, int head, int query) {
  constexpr int D = P::kFeatures;
  const f32* parts = p.partial.at(batch, head, query);
  f32 base = minus_infinity(), sum[1] = {}, total = 0;
  _Pragma("unroll 8")
  for (int part = 0; part < p.parts; ++part) base = fmaxf(base, parts[part * (D + 2) + D]);
  if (base == minus_infinity()) base = 0;
  _Pragma("unroll 8")
  for (int part = 0; part < p.parts; ++part) {
    const f32* own = parts + part * (D + 2);
    const f32 weight = __expf(own[D] - base), term = weight * own[threadIdx.x];
    total += weight * own[D + 1];
    sum[0] += weight == 0 && own[D] <= P::kHidden ? 0 : term;
  }
  sum[0] *= normalizer(p, head, base, total);
  store(p.result.at(batch, head, query) + threadIdx.x, sum);
}
)cuda"
