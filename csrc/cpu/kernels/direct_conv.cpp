#include "cpu/kernels/direct_conv.h"

#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

constexpr int kPlanarVectors = 6;

// Some pixels of one tile.
struct TilePart {
  const float* const* sources;  // those of its first tap
  const int64_t* places;
  int64_t count;  // of the pixels from its first on; the part may hold fewer or more

  MG_INLINE TilePart(const WindowBlock& block, int64_t first)
      : sources(block.sources + first / kTileRows * block.tap_count * kTileRows + first % kTileRows),
        places(block.places + first),
        count(block.pixels - first) {}
};

template <bool IsWhole>
MG_INLINE Vec load_part(const float* from, int64_t count) {
  return IsWhole ? load(from) : load_first(from, count);
}

// Takes the sums by value, so that the caller's stay in registers.
[[gnu::noinline]] void store_partial(const WindowBlock& block, int64_t place, int64_t channel, int64_t count,
                                     Vec sums) {
  const Epilogue& epilogue = block.epilogue;
  if (epilogue.bias) sums += load_first(epilogue.bias + channel, count);
  if (epilogue.residual) sums += load_first(epilogue.residual + place + channel, count);
  store_first(block.output + place + channel, clamp(sums, epilogue.low, epilogue.high), count);
}

// Applies the epilogue to consecutive vectors of channels, of which `count` exist.
template <int Pixels, int Vectors>
MG_INLINE void store_sums(const WindowBlock& block, const TilePart& part, int64_t channel, int64_t count,
                          const Vec (&sums)[Pixels][Vectors]) {
  if (__builtin_expect(count < Vectors * kLanes, false)) {
    Vec copies[Pixels][Vectors];
    MG_UNROLL
    for (int p = 0; p < Pixels; ++p) {
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) copies[p][v] = sums[p][v];
    }
    for (int64_t p = 0; p < lesser(Pixels, part.count); ++p) {
      for (int64_t done = 0; done < count; done += kLanes)
        store_partial(block, part.places[p], channel + done, lesser(kLanes, count - done),
                      copies[p][done / kLanes]);
    }
    return;
  }
  const Epilogue epilogue = block.epilogue;
  float* const output = block.output;
  MG_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    if (p >= part.count) break;
    const int64_t place = part.places[p] + channel;
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vec sum = sums[p][v];
      if (epilogue.bias) sum += load(epilogue.bias + channel + v * kLanes);
      if (epilogue.residual) sum += load(epilogue.residual + place + v * kLanes);
      store(output + place + v * kLanes, clamp(sum, epilogue.low, epilogue.high));
    }
  }
}

template <int Vectors>
void panel_tile(const WindowBlock& block, const TilePart& part, const float* panel, int64_t group,
                int64_t column) {
  Vec sums[kTileRows][Vectors] = {};
  const int64_t first = group * block.inputs;
  const int64_t end = first + block.inputs;
  for (int64_t t = 0; t < block.tap_count; ++t) {
    const float* weights = panel + block.taps[t] * block.inputs * Vectors * kLanes;
    const float* rows[kTileRows];
    MG_UNROLL
    for (int p = 0; p < kTileRows; ++p) rows[p] = part.sources[t * kTileRows + p];
    const auto add_channel = [&](int64_t k) __attribute__((always_inline)) {
      Vec factors[Vectors];
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v, weights += kLanes) factors[v] = load(weights);
      MG_UNROLL
      for (int p = 0; p < kTileRows; ++p) {
        const Vec x = splat(rows[p][k]);
        MG_UNROLL
        for (int v = 0; v < Vectors; ++v) accumulate(sums[p][v], x, factors[v]);
      }
    };
    int64_t k = first;
    for (; k + 4 <= end; k += 4) {
#if defined(__x86_64__)
      // Keeps one index for all the rows, where GCC would step a pointer for each.
      asm("" : "+r"(k));
#endif
      MG_UNROLL
      for (int i = 0; i < 4; ++i) add_channel(k + i);
    }
    for (; k < end; ++k) add_channel(k);
  }
  store_sums(block, part, group * block.outputs + column, block.outputs - column, sums);
}

template <int Vectors = kPanelVectors>
void panel_tiles(const WindowBlock& block, const float* panel, int64_t group, int64_t column) {
  if constexpr (Vectors > 1) {
    if (block.outputs - column <= (Vectors - 1) * kLanes)
      return panel_tiles<Vectors - 1>(block, panel, group, column);
  }
  for (int64_t pixel = 0; pixel < block.pixels; pixel += kTileRows)
    panel_tile<Vectors>(block, {block, pixel}, panel, group, column);
}

void by_panels(const WindowBlock& block) {
  const int64_t depth = block.weight_taps * block.inputs;
  for (int64_t group = 0; group < block.groups; ++group) {
    const float* weights = block.weights + group * round_up(block.outputs, kLanes) * depth;
    for (int64_t column = 0; column < block.outputs; column += kPanelWidth)
      panel_tiles(block, weights + column * depth, group, column);
  }
}

// Sum k of a lane belongs to the lane whose number differs by xor k.
template <int Size>
MG_INLINE Vec exchange(const Vec* sums) {
  if constexpr (Size == 1) {
    return sums[0];
  } else {
    return exchange<Size / 2>(sums) + swap_lanes<Size / 2>(exchange<Size / 2>(sums + Size / 2), kEachLane);
  }
}

template <int Size, int Pixels, int Vectors, bool IsWhole>
MG_INLINE void lane_tile(const WindowBlock& block, const TilePart& part, int64_t channel, int64_t count) {
  Vec sums[Pixels][Vectors][Size] = {};
  const int64_t vector_stride = block.weight_taps * Size * kLanes;
  const float* first_weights = block.weights + channel * block.weight_taps * Size;
  for (int64_t t = 0; t < block.tap_count; ++t) {
    const float* weights = first_weights + block.taps[t] * Size * kLanes;
    MG_UNROLL
    for (int p = 0; p < Pixels; ++p) {
      const float* pixel = part.sources[t * kTileRows + p] + channel;
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec x = load_part<IsWhole>(pixel + v * kLanes, count);
        MG_UNROLL
        for (int k = 0; k < Size; ++k) sums[p][v][k] += x * load(weights + v * vector_stride + k * kLanes);
      }
    }
  }
  Vec totals[Pixels][Vectors];
  MG_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) totals[p][v] = exchange<Size>(sums[p][v]);
  }
  store_sums(block, part, channel, count, totals);
}

// Depthwise, loading each input once for all the taps of a row. Returns how many channels it has done.
template <int Window>
MG_INLINE int64_t sliding_tile(const WindowBlock& block, const TilePart& part) {
  const float* weights = block.weights;
  int64_t channel = 0;
  for (; channel + kLanes <= block.groups; channel += kLanes) {
    Vec sums[kTileRows][1] = {};
    for (int64_t t = 0; t < block.tap_count; t += Window, weights += Window * kLanes) {
      const float* const* sources = part.sources + t * kTileRows;
      Vec factors[Window];
      MG_UNROLL
      for (int k = 0; k < Window; ++k) factors[k] = load(weights + k * kLanes);
      MG_UNROLL
      for (int i = 0; i < kTileRows + Window - 1; ++i) {
        const Vec x = load(sources[i < kTileRows ? i : (i - kTileRows + 2) * kTileRows - 1] + channel);
        MG_UNROLL
        for (int k = 0; k < Window; ++k) {
          if (i >= k && i - k < kTileRows) accumulate(sums[i - k][0], x, factors[k]);
        }
      }
    }
    store_sums(block, part, channel, kLanes, sums);
  }
  return channel;
}

template <int Size>
void lane_tiles(const WindowBlock& given) {
  constexpr int kPixels = Size <= 2 ? kTileRows : kTileRows / 2;
  // A copy, which the stores cannot be thought to change.
  const WindowBlock block = given;
  const int64_t channels = block.groups * Size;
  for (int64_t pixel = 0; pixel < block.pixels; pixel += kPixels) {
    const TilePart part(block, pixel);
    int64_t c = 0;
    if constexpr (Size == 1) {
      const int window = block.sliding_windows[pixel / kTileRows];
      if (window == 3) c = sliding_tile<3>(block, part);
      if (window == 5) c = sliding_tile<5>(block, part);
      if (window == 7) c = sliding_tile<7>(block, part);
      for (; c + 2 * kLanes <= channels; c += 2 * kLanes)
        lane_tile<1, kPixels, 2, true>(block, part, c, 2 * kLanes);
    }
    for (; c + kLanes <= channels; c += kLanes) lane_tile<Size, kPixels, 1, true>(block, part, c, kLanes);
    if (c < channels) lane_tile<Size, kPixels, 1, false>(block, part, c, channels - c);
  }
}

template <int Size = kLanes / 2>
void by_lanes(const WindowBlock& block) {
  if constexpr (Size > 1) {
    if (block.inputs < Size) return by_lanes<Size / 2>(block);
  }
  lane_tiles<Size>(block);
}

template <int Outputs, int Pixels>
MG_INLINE void dot_tile(const WindowBlock& block, const TilePart& part, int64_t group) {
  Vec sums[Pixels][Outputs] = {};
  const int64_t tap_stride = round_up(block.inputs, kLanes) * Outputs;
  const int64_t end = (group + 1) * block.inputs;
  for (int64_t t = 0; t < block.tap_count; ++t) {
    const float* weights = block.weights + (group * block.weight_taps + block.taps[t]) * tap_stride;
    const auto add_vector = [&](const auto& read) __attribute__((always_inline)) {
      MG_UNROLL
      for (int p = 0; p < Pixels; ++p) {
        const Vec x = read(part.sources[t * kTileRows + p]);
        MG_UNROLL
        for (int k = 0; k < Outputs; ++k) sums[p][k] += x * load(weights + k * kLanes);
      }
    };
    int64_t c = group * block.inputs;
    for (; c + kLanes <= end; c += kLanes, weights += Outputs * kLanes)
      add_vector([=](const float* pixel) { return load(pixel + c); });
    if (c < end) add_vector([=](const float* pixel) { return load_first(pixel + c, end - c); });
  }
  const Epilogue& epilogue = block.epilogue;
  MG_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    if (p >= part.count) break;
    MG_UNROLL
    for (int k = 0; k < Outputs; ++k) {
      const int64_t channel = group * Outputs + k;
      float sum = reduce_sum(sums[p][k]);
      if (epilogue.bias) sum += epilogue.bias[channel];
      if (epilogue.residual) sum += epilogue.residual[part.places[p] + channel];
      block.output[part.places[p] + channel] = clamp(splat(sum), epilogue.low, epilogue.high)[0];
    }
  }
}

template <int Outputs = kMostNarrowOutputs>
void by_dots(const WindowBlock& block) {
  if constexpr (Outputs > 1) {
    if (block.outputs < Outputs) return by_dots<Outputs - 1>(block);
  }
  constexpr int kPixels = Outputs <= 2 ? kTileRows : kTileRows / 2;
  for (int64_t pixel = 0; pixel < block.pixels; pixel += kPixels) {
    for (int64_t group = 0; group < block.groups; ++group)
      dot_tile<Outputs, kPixels>(block, {block, pixel}, group);
  }
}

template <int Outputs = kMostNarrowOutputs>
void planar(const PlanarLine& line) {
  if constexpr (Outputs > 1) {
    if (line.outputs < Outputs) return planar<Outputs - 1>(line);
  }
  constexpr int kVectors = Outputs <= 2 ? kPlanarVectors : kPlanarVectors / 2;
  for (int64_t x = 0; x < line.width; x += kVectors * kLanes) {
    Vec sums[Outputs][kVectors] = {};
    for (int64_t t = 0; t < line.terms; ++t) {
      const float* input = line.input + line.offsets[t] + x;
      MG_UNROLL
      for (int k = 0; k < Outputs; ++k) {
        const Vec weight = splat(line.weights[k * line.terms + t]);
        MG_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[k][v] += weight * load(input + v * kLanes);
      }
    }
    MG_UNROLL
    for (int k = 0; k < Outputs; ++k) {
      const float bias = line.bias ? line.bias[k] : 0;
      MG_UNROLL
      for (int v = 0; v < kVectors; ++v)
        store(line.output + k * line.output_stride + x + v * kLanes, sums[k][v] + bias);
    }
  }
}

}  // namespace

const DirectConvKernels direct_conv_kernels = {
    kLanes, kPlanarVectors * kLanes, by_panels, by_lanes<>, by_dots<>, planar<>};

}  // namespace mg::cpu::MG_ISA
