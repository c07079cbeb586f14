// Convolution that reads its windows where they lie. Offsets and strides count floats.
#pragma once

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

// Output pixels of a channels-last image, in tiles of `kTileRows`. The last tile is filled up with pixels
// that may be read, and are not stored.
struct WindowBlock {
  const float* const* sources;  // [tiles][tap_count][kTileRows]: an input pixel, or zeros in the padding
  const int64_t* places;        // by pixel: its offset in the output and in the residual
  int64_t pixels;
  const int64_t* taps;  // which of the weights' taps the sources are for
  int64_t tap_count;

  const float* weights;
  int64_t weight_taps;
  int64_t groups;
  int64_t inputs;  // channels of one group
  int64_t outputs;
  float* output;
  Epilogue epilogue;  // its activation is left to the caller
  // By tile, where it is not 0: the taps come in rows of this many, and along a row each pixel's tap reads
  // what the next pixel's tap before it does.
  const uint8_t* sliding_windows;
};

// One line of up to `kMostNarrowOutputs` output planes. Lines are read and written in whole `planar_width`s.
struct PlanarLine {
  const float* input;
  const int64_t* offsets;  // by term
  int64_t terms;
  const float* weights;  // [outputs][terms]
  const float* bias;     // may be null
  float* output;
  int64_t output_stride;
  int64_t outputs;
  int64_t width;
};

inline constexpr int64_t kMostNarrowOutputs = 4;

// Weights are padded with zeros to whole vectors of `lanes`.
struct DirectConvKernels {
  int64_t lanes;
  int64_t planar_width;
  // Lanes are output channels. Weights are [groups][panels][taps][inputs][the panel's columns], and only a
  // group's last panel may be narrower than `panel_width`.
  void (*by_panels)(const WindowBlock& block);
  // Lanes are input channels, of several groups that have as many outputs as inputs: a power of two below
  // `lanes`. Weights are [vectors][taps][k][lanes], for the output channel that is the input channel xor k.
  void (*by_lanes)(const WindowBlock& block);
  // Lanes are input channels of one group, which has at most `kMostNarrowOutputs` outputs. Weights are
  // [groups][taps][vectors][outputs][lanes].
  void (*by_dots)(const WindowBlock& block);
  // Lanes are pixels.
  void (*planar)(const PlanarLine& line);
};

MG_DECLARE_KERNELS(DirectConvKernels, direct_conv_kernels)

}  // namespace mg::cpu
