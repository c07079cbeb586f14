// The parts of convolution that are not matrix products. Images are channels-last; strides count floats.
#pragma once

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

struct PatchMagnitudes {
  float largest;  // NaN if any element is
  // Every window of the tile holds an element at least this large: it is taken from the pixels in the middle.
  float middle;
};

// Winograd's F(m x m, 3 x 3) turns a patch of (m + 2) squared pixels into as many "points", multiplies each
// by a matrix of its own, and turns the products into m by m pixels. Channel counts are multiples of `lanes`.
struct WinogradKernels {
  // From a panel's [channels][3][3] rows to [points][channels] rows.
  void (*transform_weights)(const float* panel, int64_t channels, float* points, int64_t point_stride);
  PatchMagnitudes (*transform_input)(const float* const* patch, int64_t channels, float* points,
                                     int64_t point_stride);
  float (*largest_magnitude)(const float* pixel, int64_t channels);

  struct Output {
    float* pixels;
    int64_t row_stride;
    int64_t pixel_stride;
    int64_t height;  // less than m at the image's edges
    int64_t width;
    Epilogue epilogue;  // its residual is laid out like the pixels; its activation is left to the caller
  };
  void (*transform_output)(const float* points, int64_t point_stride, int64_t channels, const Output& output);
};

// F(4, 4) does the same along one line, from seven pixels to four.
inline constexpr int64_t kLineTile = 4;
inline constexpr int64_t kLinePoints = 7;
// Where the polynomials are evaluated. Of the short binary fractions, these lose the fewest digits.
inline constexpr float kLineNodes[kLinePoints] = {0, 0.625F, -0.625F, 1.125F, -1.125F, 2.5F, -2.5F};

struct LineWinogradKernels {
  PatchMagnitudes (*transform_input)(const float* const* patch, int64_t channels, float* points,
                                     int64_t point_stride);
  // The epilogue's residual is laid out like the pixels; its activation is left to the caller.
  void (*transform_output)(const float* points, int64_t point_stride, int64_t channels, float* pixels,
                           int64_t pixel_stride, int64_t count, const Epilogue& epilogue);
};

struct ConvKernels {
  int64_t lanes;
  WinogradKernels winograd2;
  WinogradKernels winograd4;
  LineWinogradKernels line_winograd;
  void (*add_to)(float* sums, const float* terms, int64_t count);
};

MG_DECLARE_KERNELS(ConvKernels, conv_kernels)

}  // namespace mg::cpu
