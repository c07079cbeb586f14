#include "cpu/narrow/patch.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace mg::cpu {
namespace {

bool stays_inside(const ConvAxis& axis) {
  return axis.contains(axis.source(0, 0)) && axis.contains(axis.source(axis.output - 1, axis.window - 1));
}

template <class Element>
void copy_elements(const PixelCopy& copy) {
  const auto [from, from_stride, to, to_stride, count, bytes, flip] = copy;
  for (int64_t i = 0; i < count; ++i) {
    const auto element = *reinterpret_cast<const Element*>(from + i * from_stride);
    *reinterpret_cast<Element*>(to + i * to_stride) = element ^ flip;
  }
}

// Makes pixels of four elements from the three planes of a picture, in a loop that the compiler vectorises.
template <class Element>
void join_colours(const std::byte* from, int64_t plane_stride, std::byte* to, int64_t count, Element flip) {
  using Pair = std::conditional_t<sizeof(Element) == 1, uint16_t, uint32_t>;
  constexpr int kBits = 8 * sizeof(Element);
  const auto* red = reinterpret_cast<const Element*>(from);
  const auto* green = reinterpret_cast<const Element*>(from + plane_stride);
  const auto* blue = reinterpret_cast<const Element*>(from + 2 * plane_stride);
  auto* __restrict pairs = reinterpret_cast<Pair*>(to);
  const auto flips = static_cast<Pair>(flip << kBits | flip);
  for (int64_t i = 0; i < count; ++i) {
    pairs[2 * i] = (static_cast<Pair>(green[i]) << kBits | red[i]) ^ flips;
    pairs[2 * i + 1] = blue[i] ^ flip;
  }
}

}  // namespace

Patch::Entries::Entries(const ConvAxis& axis, int64_t outputs)
    : axis(axis),
      is_run((outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation < outputs * axis.window),
      output_step(is_run && outputs > 1 ? axis.stride : axis.window),
      tap_step(is_run ? axis.dilation : 1) {}

int64_t Patch::Entries::source(int64_t first_output, int64_t entry) const {
  if (is_run) return axis.source(first_output, 0) + entry;
  return axis.source(first_output + entry / axis.window, entry % axis.window);
}

Patch::Patch(const NarrowPart::Problem& problem, const WordLayout& layout, const PixelBox& largest)
    : problem_(problem),
      layout_(layout),
      down_(problem.shape.y, largest.lines.count),
      across_(problem.shape.x, largest.pixels.count),
      planes_(largest.planes.count) {
  const ConvShape& s = problem.shape;
  const ByteSign refused = problem.image.dtype == DType::Int8 ? ByteSign::Unsigned : ByteSign::Signed;
  if (layout.element_bytes == 1 && problem.kernels.sign == refused) flip_ = 0x80;
  is_staged_ = !can_read_in_place();
  entries_.x = layout.tap_bytes;
  entries_.y = across_.count(largest.pixels.count) * entries_.x;
  entries_.z = down_.count(largest.lines.count) * entries_.y;
  plane_stride_ = s.z.window * entries_.z;
  const SpatialStrides& pixels = problem.image.pixels;
  // An axis with one output may have any stride.
  steps_ = is_staged_ ? SpatialStrides{0, down_.output_step * entries_.y, across_.output_step * entries_.x}
                      : SpatialStrides{std::min(s.z.stride, s.z.input) * pixels.z,
                                       std::min(s.y.stride, s.y.input) * pixels.y,
                                       std::min(s.x.stride, s.x.input) * pixels.x};
}

bool Patch::can_read_in_place() const {
  const ConvShape& s = problem_.shape;
  const NarrowImage& image = problem_.image;
  const auto [z, y, x] = image.pixels;
  const bool is_ordered = image.channel_stride == layout_.element_bytes && x > 0 && y >= s.x.input * x &&
                          z >= s.y.input * y && image.batch_stride >= s.z.input * z;
  const bool has_segments = layout_.tap_bytes == layout_.channels * layout_.element_bytes &&
                            (layout_.segment_taps == 1 || x == layout_.tap_bytes);
  // The merged groups of floats must be checked, and perhaps parted.
  const bool is_merged = layout_.merged > 1 && layout_.element_bytes > 1;
  return is_ordered && has_segments && !is_merged && !flips() && stays_inside(s.z) && stays_inside(s.y) &&
         stays_inside(s.x);
}

std::vector<int64_t> Patch::segments() const {
  const ConvShape& s = problem_.shape;
  std::vector<int64_t> offsets;
  for (int64_t z = 0; z < s.z.window; ++z) {
    for (int64_t y = 0; y < s.y.window; ++y) {
      for (int64_t x = 0; x < s.x.window; x += layout_.segment_taps) {
        offsets.push_back(
            is_staged_ ? entries_.at(z, y * down_.tap_step, x * across_.tap_step)
                       : problem_.image.pixels.at(s.z.source(0, z), s.y.source(0, y), s.x.source(0, x)));
      }
    }
  }
  return offsets;
}

void Patch::list_rows(const PixelBox& box, WordRow* rows) const {
  const ResultGrid& grid = problem_.grid;
  const int64_t depth = problem_.shape.z.output;
  for (int64_t plane = 0; plane < box.planes.count; ++plane) {
    const int64_t image = (box.planes.first + plane) / depth;
    const int64_t z = box.planes.first + plane - image * depth;
    for (int64_t line = 0; line < box.lines.count; ++line) {
      const int64_t y = box.lines.first + line;
      WordRow row{is_staged_ ? plane * plane_stride_ + line * steps_.y
                             : image * problem_.image.batch_stride + steps_.at(z, y, box.pixels.first),
                  grid.start + image * grid.batch_stride + grid.pixels.at(z, y, box.pixels.first)};
      const WordRow step{steps_.x, grid.pixels.x};
      for (const WordRow* end = rows + box.pixels.count; rows < end; ++rows) {
        *rows = row;
        row = {row.source + step.source, row.place + step.place};
      }
    }
  }
}

void Patch::copy_run(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                     int64_t count) const {
  const int64_t size = layout_.element_bytes;
  const int64_t bytes = layout_.channels * size;
  const int64_t channel_stride = problem_.image.channel_stride;
  if (layout_.channels == 3 && from_stride == size && to_stride == 4 * size) {
    size == 1 ? join_colours<uint8_t>(from, channel_stride, to, count, flip_)
              : join_colours<uint16_t>(from, channel_stride, to, count, flip_);
  } else if (channel_stride != size) {
    for (int64_t c = 0; c < layout_.channels; ++c) {
      const PixelCopy copy{
          from + c * channel_stride, from_stride, to + c * size, to_stride, count, size, flip_};
      size == 1 ? copy_elements<uint8_t>(copy) : copy_elements<uint16_t>(copy);
    }
  } else if (from_stride == bytes && to_stride == bytes) {
    problem_.kernels.copy_pixels({from, 0, to, 0, 1, count * bytes, flip_});
  } else {
    problem_.kernels.copy_pixels({from, from_stride, to, to_stride, count, bytes, flip_});
  }
}

// `line` is null in the padding.
void Patch::stage_line(const std::byte* line, Range pixels, uint8_t padding, std::byte* to) const {
  const ConvAxis& axis = across_.axis;
  const int64_t entries = across_.count(pixels.count);
  const bool is_filled =
      !line || !across_.is_run || layout_.tap_bytes != layout_.channels * layout_.element_bytes;
  if (is_filled) std::memset(to, padding, entries * entries_.x);
  const int64_t runs = across_.is_run ? 1 : axis.window;
  const int64_t step = across_.is_run ? 1 : axis.stride;
  const int64_t length = entries / runs;
  for (int64_t run = 0; line && run < runs; ++run) {
    const int64_t start = axis.source(pixels.first, run);
    const auto [begin, count] = entries_inside(axis, start, step, length);
    const int64_t end = begin + count;
    if (!is_filled) {
      std::memset(to, padding, begin * entries_.x);
      std::memset(to + end * entries_.x, padding, (length - end) * entries_.x);
    }
    if (count == 0) continue;
    const int64_t stride = problem_.image.pixels.x;
    copy_run(line + (start + begin * step) * stride, std::min(step, axis.input) * stride,
             to + (run + begin * runs) * entries_.x, runs * entries_.x, count);
  }
}

void Patch::stage(const PixelBox& box, const std::byte* image, int32_t zero_point, std::byte* to) const {
  const ConvShape& s = problem_.shape;
  const NarrowImage& layout = problem_.image;
  const auto padding = static_cast<uint8_t>(zero_point ^ flip_);
  for (int64_t plane = box.planes.first; plane < box.planes.first + box.planes.count; ++plane) {
    const std::byte* volume = image + plane / s.z.output * layout.batch_stride;
    for (int64_t tap = 0; tap < s.z.window; ++tap, to += entries_.z) {
      const int64_t z = s.z.source(plane % s.z.output, tap);
      for (int64_t entry = 0; entry < down_.count(box.lines.count); ++entry) {
        const int64_t y = down_.source(box.lines.first, entry);
        const std::byte* line =
            s.z.contains(z) && s.y.contains(y) ? volume + layout.pixels.at(z, y, 0) : nullptr;
        stage_line(line, box.pixels, padding, to + entry * entries_.y);
      }
    }
  }
}

}  // namespace mg::cpu
