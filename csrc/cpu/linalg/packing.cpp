#include "cpu/linalg/packing.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kWordBytes = 4;
// Packing a few panels together reads whole runs of a row-major source.
constexpr int64_t kDepthPerPass = 64;

// Calls body(columns, panels) on runs of panels, in parallel.
template <class Body>
Matrix fill_panels(Matrix layout, std::byte* to, int threads, const Body& body) {
  const int64_t width = gemm_kernels().panel_width;
  parallel_for(threads, ceil_div(layout.columns, width), static_cast<double>(layout.panel_bytes),
               [&](int64_t begin, int64_t end) {
                 body(Range{begin * width, std::min(end * width, layout.columns) - begin * width},
                      to + begin * layout.panel_bytes);
               });
  layout.data = to;
  return layout;
}

void pack_halves(const Matrix& source, Range depth, Range columns, uint16_t* to) {
  const int64_t width = gemm_kernels().panel_width;
  for (int64_t k = depth.first; k < depth.first + depth.count; ++k, to += width) {
    const std::byte* from =
        source.data + (k * source.depth_stride + columns.first * source.column_stride) * 2;
    for (int64_t i = 0; i < columns.count; ++i) std::memcpy(to + i, from + i * source.column_stride * 2, 2);
    std::fill(to + columns.count, to + width, 0);
  }
}

using Meaning = PackedNumbers::Meaning;

float value_at(BlockParameter parameter, int64_t block) {
  float value = 0;
  std::memcpy(&value, parameter.values + (parameter.is_single ? 0 : block * kWordBytes), kWordBytes);
  return value;
}

bool is_zero(BlockParameter parameter) { return parameter.is_single && value_at(parameter, 0) == 0; }

// Moves the bits of as many bytes at once as `Word` has.
template <class Word>
void add_planes(BitField field, int count, int above, const uint8_t* bytes, uint8_t* codes) {
  const auto mask = static_cast<Word>(0x0101010101010101U * ((1U << field.width) - 1));
  for (const uint8_t* end = codes + count; codes < end; bytes += field.run) {
    for (int shift = 0; shift < 8; shift += field.width, codes += field.run) {
      for (int i = 0; i < field.run; i += sizeof(Word)) {
        Word from = 0;
        Word to = 0;
        std::memcpy(&from, bytes + i, sizeof(Word));
        std::memcpy(&to, codes + i, sizeof(Word));
        to |= (from >> shift & mask) << above;
        std::memcpy(codes + i, &to, sizeof(Word));
      }
    }
  }
}

void add_field(BitField field, int count, int above, const uint8_t* unit, uint8_t* codes) {
  if (field.width == 8) {
    std::memcpy(codes, unit + field.at, count);
  } else if (field.width > 0) {
    const auto add = field.run % sizeof(uint64_t) == 0 ? add_planes<uint64_t> : add_planes<uint8_t>;
    add(field, count, above, unit + field.at, codes);
  }
}

// A format's scales or minimums, with their places worked out once.
class FactorReader {
 public:
  FactorReader(const GroupFactor& factor, int groups) : factor_(factor), of_unit_(factor.of_unit.locate(0)) {
    for (int group = 0; factor.of_group.width() > 0 && group < groups; ++group)
      of_groups_.push_back(factor.of_group.locate(group));
  }

  float read(const uint8_t* unit, int group) const {
    const float of_group = of_groups_.empty() ? static_cast<float>(factor_.of_group.offset)
                                              : factor_.of_group.value_of(of_groups_[group].read(unit));
    return factor_.of_unit.value_of(of_unit_.read(unit)) * of_group;
  }

 private:
  const GroupFactor& factor_;
  BitPlace of_unit_;
  std::vector<BitPlace> of_groups_;
};

// Turns rows of a format into the words of a panel's column, in which every code is unsigned.
class CodeWords {
 public:
  CodeWords(const QuantizedWeights& source, const Matrix& layout)
      : format_(source.format),
        bits_(layout.format == Format::Blocks8 ? 8 : 4),
        is_planar_(format_.code.is_planar(format_.elements)),
        units_(ceil_div(source.depth, format_.elements)),
        codes_(round_up(round_up(source.depth, layout.block_size), format_.elements) + kCodeGroup),
        places_(format_.elements) {
    for (int i = 0; i < format_.elements; ++i) places_[i] = format_.code.locate(i);
  }

  // What the stored code of a zero is.
  float zero() const { return static_cast<float>(sign_bit() - format_.code.offset); }

  const uint8_t* read(const uint8_t* row) {
    const PackedNumbers& code = format_.code;
    const bool is_stream = code.low.run == 1 && code.high.width == 0 && code.flip == 0;
    uint8_t* const words = codes_.data();
    const auto size = std::ssize(codes_);
    std::fill(codes_.begin(), codes_.end(), 0);
    if (is_stream && code.width() == bits_ && !format_.has_factors()) {
      std::memcpy(words, row, units_ * format_.bytes);
    } else {
      for (int64_t unit = 0; unit < units_; ++unit)
        unpack(row + unit * format_.bytes, words + unit * format_.elements);
      if (bits_ == 4) join_nibbles();
    }
    const auto flip = static_cast<uint8_t>(sign_bit() * (bits_ == 4 ? 0x11 : 1));
    for (int64_t i = 0; flip != 0 && i < size; ++i) words[i] ^= flip;
    return words;
  }

 private:
  int sign_bit() const {
    return format_.code.meaning == Meaning::Signed ? 1 << (format_.code.width() - 1) : 0;
  }

  void unpack(const uint8_t* unit, uint8_t* codes) const {
    const PackedNumbers& code = format_.code;
    const int count = format_.elements;
    if (is_planar_) {
      add_field(code.low, count, 0, unit, codes);
      add_field(code.high, count, code.low.width, unit, codes);
    } else {
      for (int i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>(places_[i].read(unit));
    }
  }

  void join_nibbles() {
    uint8_t* const codes = codes_.data();
    for (size_t i = 0, size = codes_.size(); i + kCodeGroup <= size; i += kCodeGroup) {
      uint64_t eight = 0;
      std::memcpy(&eight, codes + i, sizeof eight);
      eight = (eight | eight >> 4U) & 0x00FF00FF00FF00FFU;
      eight = (eight | eight >> 8U) & 0x0000FFFF0000FFFFU;
      const auto word = static_cast<uint32_t>(eight | eight >> 16U);
      std::memcpy(codes + i / 2, &word, sizeof word);
    }
  }

  const BlockFormat& format_;
  int bits_;
  bool is_planar_;
  int64_t units_;
  std::vector<uint8_t> codes_;
  std::vector<BitPlace> places_;
};

}  // namespace

Matrix packed_layout(const Matrix& source) {
  const int64_t element_bytes = source.format == Format::Float32 ? 4 : 2;
  return {nullptr, source.depth, source.columns, source.format,
          source.depth * gemm_kernels().panel_width * element_bytes};
}

int64_t packed_bytes(const Matrix& layout) {
  return ceil_div(layout.columns, gemm_kernels().panel_width) * layout.panel_bytes;
}

Matrix pack(const Matrix& source, std::byte* to, int threads) {
  const GemmKernels& kernels = gemm_kernels();
  const Matrix layout = packed_layout(source);
  const int64_t row_bytes = layout.panel_bytes / source.depth;
  const int64_t pass = source.column_stride == 1 ? kDepthPerPass : source.depth;
  return fill_panels(layout, to, threads, [&](Range columns, std::byte* panels) {
    for (int64_t k = 0; k < source.depth; k += pass) {
      const Range depth{k, std::min(pass, source.depth - k)};
      std::byte* part = panels + k * row_bytes;
      for (int64_t i = 0; i < columns.count; i += kernels.panel_width, part += layout.panel_bytes) {
        const Range panel{columns.first + i, std::min(kernels.panel_width, columns.count - i)};
        if (source.format == Format::Float32) {
          kernels.make_panels(source, depth, panel, reinterpret_cast<float*>(part));
        } else {
          pack_halves(source, depth, panel, reinterpret_cast<uint16_t*>(part));
        }
      }
    }
  });
}

int64_t QuantizedWeights::run() const {
  if (format.has_factors()) return format.group;
  return scales.is_single && zero_points.is_single && biases.is_single ? depth : std::min(block_size, depth);
}

bool QuantizedWeights::is_packable() const {
  const PackedNumbers& code = format.code;
  const bool is_integer = code.meaning == Meaning::Unsigned || code.meaning == Meaning::Signed;
  return ((is_integer && code.width() <= 8) || code.levels.size() == 16) &&
         (run() % kCodeGroup == 0 || run() >= depth);
}

Matrix packed_layout(const QuantizedWeights& source) {
  const BlockFormat& format = source.format;
  const int64_t bits = format.code.width() <= 4 ? 4 : 8;
  Matrix layout{nullptr, source.depth, source.columns, bits == 4 ? Format::Blocks4 : Format::Blocks8};
  if (format.code.meaning == Meaning::Level) {
    layout.format = Format::Levels4;
    layout.levels = format.code.levels.data();
  }
  layout.block_size = round_up(source.run(), kCodeGroup);
  // After a format's own scale, a zero point is part of the minimum.
  layout.has_minimums = format.has_minimum() || !is_zero(source.biases) ||
                        (format.has_factors() && !is_zero(source.zero_points));
  layout.shared_zero_points = true;
  const int64_t blocks = ceil_div(source.depth, source.run());
  if (!format.has_factors() && !source.zero_points.is_single) {
    const int64_t stride = format.elements_in(source.row_bytes) / source.block_size * kWordBytes;
    for (int64_t column = 0; column < source.columns && layout.shared_zero_points; ++column) {
      const std::byte* points = source.zero_points.values + column * stride;
      layout.shared_zero_points = std::memcmp(points, points + kWordBytes, (blocks - 1) * kWordBytes) == 0;
    }
  }
  const int64_t block_rows = (layout.has_minimums ? 2 : 1) + layout.block_size * bits / 32;
  const int64_t rows = (layout.shared_zero_points ? 1 : blocks) + blocks * block_rows;
  layout.panel_bytes = rows * gemm_kernels().panel_width * kWordBytes;
  return layout;
}

Matrix pack(const QuantizedWeights& source, std::byte* to, int threads) {
  const Matrix layout = packed_layout(source);
  const BlockFormat& format = source.format;
  const bool has_own = format.has_factors();
  const int64_t width = gemm_kernels().panel_width;
  const int64_t run = source.run();
  const int64_t blocks = ceil_div(source.depth, run);
  const int64_t block_bytes = layout.format == Format::Blocks8 ? layout.block_size : layout.block_size / 2;
  const int64_t parameters_per_row = format.elements_in(source.row_bytes) / source.block_size;
  const int groups = format.elements / format.group;
  const FactorReader own_scales(format.scale, groups);
  const FactorReader own_minimums(format.minimum, groups);
  std::vector<int64_t> parameter_of(blocks);
  for (int64_t block = 0; block < blocks; ++block) parameter_of[block] = block * run / source.block_size;
  const auto pack_column = [&](CodeWords& codes, int64_t column, std::byte* slot) {
    const auto put = [&slot, step = width * kWordBytes](const void* word) {
      std::memcpy(slot, word, kWordBytes);
      slot += step;
    };
    const auto parameter = [&](BlockParameter values, int64_t block) {
      return value_at(values, column * parameters_per_row + parameter_of[block]);
    };
    const uint8_t* unit = source.data + column * source.row_bytes;
    const uint8_t* words = codes.read(unit);
    for (int64_t block = 0; block < (layout.shared_zero_points ? 1 : blocks); ++block) {
      const float zero_point = codes.zero() + (has_own ? 0 : parameter(source.zero_points, block));
      put(&zero_point);
    }
    int group = 0;
    for (int64_t block = 0; block < blocks; ++block) {
      float scale = parameter(source.scales, block);
      float minimum = -parameter(source.biases, block);
      if (has_own) {
        if (layout.has_minimums)
          minimum += (own_minimums.read(unit, group) + parameter(source.zero_points, block)) * scale;
        scale *= own_scales.read(unit, group);
        if (++group == groups) {
          group = 0;
          unit += format.bytes;
        }
      }
      put(&scale);
      if (layout.has_minimums) put(&minimum);
      for (const uint8_t* end = words + block_bytes; words < end; words += kWordBytes) put(words);
    }
  };
  return fill_panels(layout, to, threads, [&](Range columns, std::byte* panels) {
    CodeWords codes(source, layout);
    for (int64_t i = 0; i < columns.count; ++i) {
      std::byte* panel = panels + i / width * layout.panel_bytes;
      if (i % width == 0) std::memset(panel, 0, layout.panel_bytes);
      pack_column(codes, columns.first + i, panel + i % width * kWordBytes);
    }
  });
}

}  // namespace mg::cpu
