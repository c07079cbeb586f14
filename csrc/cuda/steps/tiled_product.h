// Our own product on tensor cores, for halves. It serves linear layers and convolutions alike: a row is a
// place in the image, and its terms are the channels at each tap of the window.
#pragma once

#include "cuda/steps/followers.h"

namespace mg::cuda {

struct WindowAxis {
  int64_t places;  // how many the window visits
  int64_t taps;
  int64_t stride = 1, dilation = 1, pad = 0;
  // For a transposed convolution, each place gives `phases` neighbours in the result, which has `extent` of
  // them after the first `crop` are dropped. The weight's columns then run through the phases.
  int64_t phases = 1, crop = 0, extent = 0;
};

struct TiledProduct {
  View x;  // [batch, an extent for each axis, channels]
  std::vector<WindowAxis> axes;
  View weight;          // [columns, terms], with a unit stride on one axis
  int64_t columns = 0;  // of all the groups
  int64_t groups = 1;
  std::optional<View> bias;
};

// Whether the operands have the dtype and the alignment that the kernel needs.
bool can_tile(const TiledProduct& product);
void multiply_in_tiles(Planner& planner, const TiledProduct& product, const Followers& followers,
                       const char* role);

// Groups too narrow for those tiles have a kernel of their own.
bool has_narrow_groups(const TiledProduct& product);
void convolve_narrow_groups(Planner& planner, const TiledProduct& product, const Followers& followers);

}  // namespace mg::cuda
