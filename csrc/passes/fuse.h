// Recognising fused ops in the primitives that exporters and people write.
#pragma once

#include "passes/fold.h"
#include "passes/pass.h"

namespace mg {

// Simplifies as it goes. With `Folding::Weights` it also merges per-channel scales into convolution weights.
Graph fuse(const Graph& graph, Folding folding);

// The rules, each of which may give a value of another type than the node's; `fuse` then ignores it.
ValueId fuse_linear(Pass& pass, const Node& node);
ValueId fuse_into_convolution(Pass& pass, const Node& node, Folding folding);
ValueId fuse_half_batch_norm(Pass& pass, const Node& node);
ValueId fuse_norm(Pass& pass, const Node& node);
ValueId fuse_gelu(Pass& pass, const Node& node);
ValueId fuse_attention(Pass& pass, const Node& node);
// For an attention, and for the `reduce_max` in the repair of its NaNs.
ValueId share_repeated_heads(Pass& pass, const Node& node);
// For the cast that rounds the result of a norm or a softmax.
ValueId narrow_norm(Pass& pass, const Node& cast);

// A value as a constant number times another.
struct Scaled {
  ValueId value;
  double factor;
};
// Looks through one multiplication or division by a one-element constant, which a half may have had in
// float32. Otherwise the factor is 1.
Scaled split_factor(const Graph& graph, ValueId value);

// The float32 value that this half was cast from, or else the value itself. Products accumulate in float32,
// so rounding an operand first gains nothing.
ValueId before_rounding(const Graph& graph, ValueId value);

// Whether an operand of this shape has one number for each channel of a convolution's result.
bool runs_along_channels(const Shape& shape, const Dims& result);

// The value as a vector, when it runs along the last of `dims` and broadcasts along the others; else
// `kNoValue`.
ValueId as_vector(Pass& pass, ValueId value, const Dims& dims);

}  // namespace mg
