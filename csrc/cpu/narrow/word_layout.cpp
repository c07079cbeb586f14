#include "cpu/narrow/word_layout.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// One group of a set is multiplied from the middle of its strip, and so reads past the last.
constexpr int64_t kSlackBytes = 2 * kWidestStrip * kWordSize;

// Padding costs a copy of the input, so it must save a good part of the instructions.
int64_t choose_tap_words(const NarrowKernels& kernels, int64_t needed, int64_t taps) {
  const auto steps = [&](int64_t words) {
    return words * taps / words_per_step(words * taps, kernels.most_words);
  };
  if (needed * taps % kernels.fewest_words != 0) return round_up(needed, kernels.fewest_words);
  int64_t best = needed;
  for (int64_t words = needed + 1; words < needed + kernels.most_words; ++words) {
    if (steps(words) < steps(best)) best = words;
  }
  return 5 * steps(best) < 4 * steps(needed) ? best : needed;
}

// Writes the weights of some output channels as dense lines of [taps][the group's channels].
template <class Element>
void gather_filters(const ConvShape& s, const Filters& filters, Range outputs, Element* lines) {
  constexpr int64_t kSize = sizeof(Element);
  const int64_t ins = s.in_channels / s.groups;
  const int64_t outs = s.out_channels / s.groups;
  const int64_t depth = ins * s.taps();
  const int64_t in_stride = filters.in_stride * kSize;
  const std::byte* starts[kWidestStrip];
  for (int64_t i = 0, out = outputs.first; i < outputs.count; ++i, ++out)
    starts[i] = filters.data + (out / outs * filters.group_stride + out % outs * filters.out_stride) * kSize;
  // Pieces are short enough that a source of [depth, columns] stays in the cache from column to column.
  const int64_t piece = filters.in_stride > s.taps() ? 32 : ins;
  for (int64_t tap = 0; tap < s.taps(); ++tap) {
    const int64_t line = tap / s.x.window;
    const int64_t offset = filters.taps.at(line / s.y.window, line % s.y.window, tap % s.x.window) * kSize;
    for (int64_t first = 0; first < ins; first += piece) {
      const int64_t count = std::min(piece, ins - first);
      for (int64_t i = 0; i < outputs.count; ++i) {
        const std::byte* from = starts[i] + offset + first * in_stride;
        Element* to = lines + i * depth + tap * ins + first;
        if (in_stride == kSize) {
          std::memcpy(to, from, count * kSize);
        } else {
          for (int64_t c = 0; c < count; ++c) std::memcpy(to + c, from + c * in_stride, kSize);
        }
      }
    }
  }
}

// Makes a line of codes signed. Any amount may come off both the codes and their zero point; as near to the
// zero point as fits leaves none of it, mostly, and makes spills rare.
void centre(uint8_t* line, int64_t depth, const Filters& filters, int64_t output, WordWeights& weights) {
  // Flipping the sign bit orders signed bytes as unsigned ones, 128 higher.
  const uint8_t flip = filters.dtype == DType::Int8 ? 0x80 : 0;
  uint8_t lowest = 255;
  uint8_t highest = 0;
  uint32_t sum = 0;
  for (int64_t i = 0; i < depth; ++i) {
    const uint8_t code = line[i] ^ flip;
    lowest = std::min(lowest, code);
    highest = std::max(highest, code);
    sum += code;
  }
  const int32_t zero_point = code_at(filters.zero_points + output, filters.dtype) + flip;
  const int32_t shift = std::clamp(zero_point, highest - 127, lowest + 128);
  for (int64_t i = 0; i < depth; ++i) line[i] = static_cast<uint8_t>((line[i] ^ flip) - shift);
  weights.column_sums[output] = static_cast<int32_t>(sum - depth * zero_point);
  weights.zero_points[output] = zero_point - shift;
}

bool may_saturate(const int8_t* weights, int64_t count) {
  uint16_t found = 0;
  for (int64_t i = 0; i < count; i += 2) {
    int16_t pair = 0;
    std::memcpy(&pair, weights + i, sizeof pair);
    const auto sum = static_cast<int16_t>((pair >> 8) + (static_cast<int16_t>(pair << 8) >> 8));
    found |= static_cast<uint16_t>(sum + kLargestPair) > 2 * kLargestPair;
  }
  return found != 0;
}

std::unique_ptr<WordWeights::StripSpills> move_spills(const WordLayout& layout, int8_t* strip) {
  auto spills = std::make_unique<WordWeights::StripSpills>();
  const int64_t bytes = layout.kernels.strip_columns * kWordSize;
  for (int64_t word = 0; word < layout.words; ++word) {
    if (!may_saturate(strip + word * bytes, bytes)) continue;
    spills->places.push_back({static_cast<int32_t>(word / layout.segment_words),
                              static_cast<int32_t>(word % layout.segment_words * kWordSize)});
  }
  spills->weights.resize(spills->places.size() * bytes);
  int8_t* spill = spills->weights.data();
  for (const SpillPlace place : spills->places) {
    int8_t* pairs = strip + (place.segment * layout.segment_words + place.byte / kWordSize) * bytes;
    // A weight cannot saturate alone.
    for (int64_t i = 0; i < bytes; i += 2) std::swap(spill[i], pairs[i]);
    spill += bytes;
  }
  return spills;
}

void pack_strip(const WordLayout& layout, const Filters& filters, int64_t index, std::byte* strip,
                WordWeights& weights) {
  const ConvShape& s = layout.shape;
  const int64_t width = layout.kernels.strip_columns;
  const int64_t column = index % layout.strips * width;
  const Range outputs{index / layout.strips * layout.columns + column,
                      std::min(width, layout.columns - column)};
  const int64_t group_bytes = layout.channels / layout.merged * layout.element_bytes;
  const int64_t dense_bytes = s.taps() * group_bytes;
  const int64_t padded_bytes = layout.words * kWordSize;
  const bool is_padded = padded_bytes != dense_bytes;
  std::byte* dense = thread_scratch(width * (dense_bytes + (is_padded ? padded_bytes : 0)));
  std::byte* padded = is_padded ? dense + width * dense_bytes : dense;
  if (layout.element_bytes == 1) {
    auto* codes = reinterpret_cast<uint8_t*>(dense);
    gather_filters(s, filters, outputs, codes);
    for (int64_t i = 0; i < outputs.count; ++i)
      centre(codes + i * dense_bytes, dense_bytes, filters, outputs.first + i, weights);
  } else {
    gather_filters(s, filters, outputs, reinterpret_cast<uint16_t*>(dense));
  }
  const int64_t kept = is_padded ? 0 : outputs.count;
  std::memset(padded + kept * padded_bytes, 0, (width - kept) * padded_bytes);
  for (int64_t i = kept; i < outputs.count; ++i) {
    const int64_t group = (column + i) / (layout.columns / layout.merged);
    layout.kernels.copy_pixels({dense + i * dense_bytes, group_bytes,
                                padded + i * padded_bytes + group * group_bytes, layout.tap_bytes, s.taps(),
                                group_bytes, 0});
  }
  const std::byte* lines[kWidestStrip];
  for (int64_t i = 0; i < width; ++i) lines[i] = padded + i * padded_bytes;
  layout.kernels.strip_of_columns(lines, layout.words, strip);
}

std::vector<std::byte> strip_of_ones(const WordLayout& layout) {
  std::vector<std::byte> line(layout.words * kWordSize);
  for (int64_t tap = 0; tap < layout.shape.taps(); ++tap)
    std::fill_n(line.begin() + tap * layout.tap_bytes, layout.channels, std::byte{1});
  const std::byte* lines[kWidestStrip];
  std::fill_n(lines, kWidestStrip, line.data());
  std::vector<std::byte> strip(layout.strip_bytes);
  layout.kernels.strip_of_columns(lines, layout.words, strip.data());
  return strip;
}

}  // namespace

WordLayout::WordLayout(const NarrowPart::Problem& problem)
    : kernels(problem.kernels), shape(problem.shape), element_bytes(itemsize(problem.image.dtype)) {
  // Zero points need each group's own sum of a row. And a column of float16 cannot be picked out of a strip.
  if (problem.is_centred && problem.image.dtype != DType::Float16)
    merged = std::max<int64_t>(kernels.strip_columns / (shape.out_channels / shape.groups), 1);
  while (shape.groups % merged != 0) --merged;
  sets = shape.groups / merged;
  channels = shape.in_channels / sets;
  columns = shape.out_channels / sets;
  strips = ceil_div(columns, kernels.strip_columns);
  segment_taps = shape.x.dilation == 1 ? shape.x.window : 1;
  const int64_t tap_words =
      choose_tap_words(kernels, ceil_div(channels * element_bytes, kWordSize), segment_taps);
  tap_bytes = tap_words * kWordSize;
  segment_words = segment_taps * tap_words;
  words = shape.taps() * tap_words;
  strip_bytes = words * kernels.strip_columns * kWordSize;
}

std::string WordLayout::name() const {
  std::string text = "strips";
  for (const int64_t number : {sets, merged, columns, tap_bytes, segment_words, words})
    text += ' ' + std::to_string(number);
  return text;
}

int64_t WordLayout::bytes() const { return sets * strips * strip_bytes + (merged > 1 ? kSlackBytes : 0); }

WordWeights WordLayout::pack(const Filters& filters, std::byte* memory, int threads) const {
  WordWeights weights{memory};
  const int64_t count = sets * strips;
  if (element_bytes == 1) {
    weights.column_sums.resize(shape.out_channels);
    weights.zero_points.resize(shape.out_channels);
  }
  if (kernels.needs_spills) weights.spill_memory.resize(count);
  parallel_for(threads, count, static_cast<double>(strip_bytes), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      std::byte* strip = memory + index * strip_bytes;
      pack_strip(*this, filters, index, strip, weights);
      if (kernels.needs_spills)
        weights.spill_memory[index] = move_spills(*this, reinterpret_cast<int8_t*>(strip));
    }
  });
  std::memset(memory + count * strip_bytes, 0, bytes() - count * strip_bytes);
  for (const auto& spills : weights.spill_memory)
    weights.spills.push_back({spills->places.data(), spills->weights.data(), std::ssize(spills->places)});
  if (std::any_of(weights.zero_points.begin(), weights.zero_points.end(), [](int32_t x) { return x != 0; }))
    weights.ones = strip_of_ones(*this);
  return weights;
}

}  // namespace mg::cpu
