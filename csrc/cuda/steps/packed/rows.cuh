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
)cuda"
