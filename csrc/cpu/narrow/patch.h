// The part of an image that a box of output pixels reads.
//
// The kernels take their windows straight from the image where they can. Otherwise the patch is *staged*:
// copied once, with its padding. So no pixel is copied for each window that holds it.
#pragma once

#include "cpu/narrow/word_layout.h"

namespace mg::cpu {

// A plane is one image of the batch at one depth.
struct PixelBox {
  Range planes;
  Range lines;
  Range pixels;

  int64_t count() const { return planes.count * lines.count * pixels.count; }
};

class Patch {
 public:
  // For boxes up to this size.
  Patch(const NarrowPart::Problem& problem, const WordLayout& layout, const PixelBox& largest);

  bool is_staged() const { return is_staged_; }
  // The patch's size, staged or not.
  int64_t bytes() const { return planes_ * plane_stride_; }
  // Whether staging flips the sign bits, which moves the codes by 128.
  bool flips() const { return flip_ != 0; }
  int64_t row_stride() const { return steps_.x; }
  std::vector<int64_t> segments() const;

  void stage(const PixelBox& box, const std::byte* image, int32_t zero_point, std::byte* to) const;
  // Sources count from the staged memory, or else from the image.
  void list_rows(const PixelBox& box, WordRow* rows) const;

 private:
  // The entries that some outputs read along one axis: a run of the input, or each output's own taps if those
  // are fewer.
  struct Entries {
    Entries(const ConvAxis& axis, int64_t outputs);

    int64_t count(int64_t outputs) const {
      return (outputs - 1) * output_step + (axis.window - 1) * tap_step + 1;
    }
    int64_t source(int64_t first_output, int64_t entry) const;

    const ConvAxis& axis;
    bool is_run;
    int64_t output_step;
    int64_t tap_step;
  };

  bool can_read_in_place() const;
  void stage_line(const std::byte* line, Range pixels, uint8_t padding, std::byte* to) const;
  void copy_run(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                int64_t count) const;

  const NarrowPart::Problem& problem_;
  const WordLayout& layout_;
  Entries down_;
  Entries across_;
  uint8_t flip_ = 0;
  bool is_staged_;
  int64_t planes_;
  // Of the staged entries, which are [planes][taps in depth][down][across].
  SpatialStrides entries_;
  int64_t plane_stride_;
  SpatialStrides steps_;  // from one output to the next
};

}  // namespace mg::cpu
