R"cuda(
// Adds up each of kCount values over a warp, halving the values that a thread holds at each exchange.
// Afterwards values[0] is the total of number lane / (32 / kCount).
template <int kCount, int kMask = 16>
void sum_across_warp(f32* values) {
  if constexpr (kCount > 1) {
    const bool is_upper = threadIdx.x & kMask;
    EACH(i, kCount / 2) {
      const f32 low = values[i], high = values[i + kCount / 2];
      values[i] = (is_upper ? high : low) + __shfl_xor_sync(~0u, is_upper ? low : high, kMask);
    }
  } else {
    values[0] += __shfl_xor_sync(~0u, values[0], kMask);
  }
  if constexpr (kMask > 1) sum_across_warp<(kCount + 1) / 2, kMask / 2>(values);
}

// A piece as the halves that tensor cores take, or zeros.
template <class T, class Piece>
void decode_pairs(const Piece& piece, bool exists, ui32 (&pairs)[16]) {
  f32 w[32];
  piece.decode(w);
  EACH(j, 16) pairs[j] = exists ? pack_pair<T>(w[2 * j], w[2 * j + 1]) : 0;
}

// 16 rows of a weight times 8 rows of x, over 128 terms. The order of a sum's terms is free, so each of four
// neighbouring threads brings one whole piece of two weight rows, and the same 32 terms of a row of x.
template <class T>
void multiply_pieces(f32 (&sums)[4], const ui32 (&upper)[16], const ui32 (&lower)[16], const ui32 (&x)[16]) {
  EACH(step, 8) {
    const ui32 a[4] = {upper[2 * step], lower[2 * step], upper[2 * step + 1], lower[2 * step + 1]};
    multiply_fragments<T>(sums, a, x[2 * step], x[2 * step + 1]);
  }
}
)cuda"
