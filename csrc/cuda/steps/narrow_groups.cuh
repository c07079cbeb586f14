R"cuda(
// A convolution whose groups have 4, 8 or 16 channels. A block takes 64 channels of a tile of pixels, whose
// inputs it holds in shared memory. A warp takes 16 of them, and keeps their weights in registers as a matrix
// with the groups on its diagonal.
template <class T, int kGroup, int kHigh, int kWide, int kStrideY, int kStrideX, int kTileHigh, int kTileWide>
struct NarrowGroups {
  static constexpr int kTaps = kHigh * kWide, kPixels = kTileHigh * kTileWide;
  static constexpr int kPatchHigh = (kTileHigh - 1) * kStrideY + kHigh,
                       kPatchWide = (kTileWide - 1) * kStrideX + kWide;
  static constexpr int kPatchBytes = (kPatchHigh * kPatchWide + 7) / 8 * 1024;
  const T* weight;  // of the warp's first channel
  ui32 taps[kTaps][2][2];
  f32 bias[2][2] = {};

  void read_weights(const T* first) {
    const int lane = threadIdx.x % 32;
    weight = first + threadIdx.x / 32 * 16 * kTaps * kGroup;
    EACH(tap, kTaps)
      EACH(n, 2)
        EACH(half, 2) {
          const int output = n * 8 + lane / 4, input = half * 8 + lane % 4 * 2;
          const bool is_joined = (kGroup == 16 || n == half) && input / kGroup == output / kGroup;
          taps[tap][n][half] =
              is_joined ? *(const ui32*)(weight + (output * kTaps + tap) * kGroup + input % kGroup) : 0;
        }
  }
  void read_bias(const T* first) {
    EACH(n, 2) load(bias[n], first + threadIdx.x / 32 * 16 + n * 8 + threadIdx.x % 4 * 2);
  }

  static void fetch(const T* image, S top, S left, U high, U wide, S row_stride, S pixel_stride) {
    _Pragma("unroll 4")
    for (ui32 pixel = threadIdx.x / 8; pixel < kPatchHigh * kPatchWide; pixel += 16) {
      const S y = top + pixel / kPatchWide, x = left + pixel % kPatchWide;
      const bool exists = U(y) < high && U(x) < wide;
      copy_async<16>(swizzled(first_tile() + pixel * 128 + threadIdx.x % 8 * 16),
                     image + (exists ? y * row_stride + x * pixel_stride + threadIdx.x % 8 * 8 : 0), exists);
    }
    end_copies();
  }

  // Where the warp's channels are for a pixel's first tap, and how far from that another tap is.
  static ui32 window_of(ui32 pixel) {
    pixel = min(pixel, kPixels - 1);
    return first_tile() + (pixel / kTileWide * kStrideY * kPatchWide + pixel % kTileWide * kStrideX) * 128 +
           threadIdx.x / 32 * 32;
  }
  static ui32 reach(int tap) { return (tap / kWide * kPatchWide + tap % kWide) * 128; }

  // Zeros do not hide an element of another group that is not finite, so a NaN is summed again without them.
  static __noinline__ f32 sum_alone(const T* weight, int pixel, int output) {
    f32 sum = 0;
    _Pragma("unroll 1")
    for (int k = 0; k < kTaps * kGroup; ++k) {
      const ui32 at = window_of(pixel) + reach(k / kGroup) + (output / kGroup * kGroup + k % kGroup) * 2;
      sum += up(*shared_pointer<T>(swizzled(at))) * up(weight[output * kTaps * kGroup + k]);
    }
    return sum;
  }

  // Leaves the tile's results in shared memory, after the patch.
  void convolve() const {
    const ui32 lane = threadIdx.x % 32;
    _Pragma("unroll 1")
    for (ui32 first = 0; first < kPixels; first += 16) {
      const ui32 window = window_of(first + lane % 16) + lane / 16 * 16;
      f32 sums[2][4] = {};
      EACH(tap, kTaps) {
        ui32 a[4];
        read_fragment(a, swizzled(window + reach(tap)));
        EACH(n, 2) multiply_fragments<T>(sums[n], a, taps[tap][n][0], taps[tap][n][1]);
      }
      EACH(n, 2)
        EACH(half, 2) {
          const int pixel = first + half * 8 + lane / 4, output = n * 8 + lane % 4 * 2;
          f32* pair = &sums[n][2 * half];
          if (kGroup < 16 && (pair[0] != pair[0] || pair[1] != pair[1]))
            EACH(e, 2) pair[e] = sum_alone(weight, pixel, output + e);
          *shared_pointer<ui32>(
              swizzled(first_tile() + kPatchBytes + pixel * 128 + threadIdx.x / 32 * 32 + output * 2)) =
              pack_pair<T>(pair[0] + bias[n][0], pair[1] + bias[n][1]);
        }
    }
  }

  // `place_of(y, x)` is that of the block's first channel. `Followers::write` describes the rest.
  template <int kBatch, class Place, class Finish>
  static void drain(Place place_of, Finish finish) {
    _Pragma("unroll 1")
    for (ui32 first = 0; first < kPixels; first += 16 * kBatch) {
      S places[kBatch];
      f32 values[kBatch][8];
      EACH(u, kBatch) {
        const ui32 wanted = first + u * 16 + threadIdx.x / 8, pixel = min(wanted, kPixels - 1);
        const S place = wanted < kPixels ? place_of(pixel / kTileWide, pixel % kTileWide) : -1;
        places[u] = place < 0 ? -1 : place + S(threadIdx.x % 8 * 8);
        load(values[u],
             shared_pointer<T>(swizzled(first_tile() + kPatchBytes + pixel * 128 + threadIdx.x % 8 * 16)));
      }
      finish(places, values);
    }
  }
};
)cuda"
