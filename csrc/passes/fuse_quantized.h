// The one place that recognises dequantisation, whether it is the op or is written out in primitives.
#pragma once

#include <functional>
#include <optional>

#include "passes/pass.h"

namespace mg {

// A rule of `fuse`. It makes `block_linear` and `integer_linear` of products, and moves gathers and slices of
// rows ahead of `dequantize`.
ValueId fuse_quantized(Pass& pass, const Node& node);

// Makes `block_linear` of two more kinds of weight, where a device takes the result. It runs last, on a
// static graph. A widened half constant waits until then because lowering the precision may leave nothing
// widened. Bytes of [K, N] wait so that their transposition is never folded into a second copy.
Graph keep_weights_narrow(Graph graph, const std::function<bool(const Graph&, const Node&)>& device_takes);

// The half constant that a value is the float32 form of, or null.
const TensorData* widened_half(const Graph& graph, ValueId value);
// The constant data of a `block_linear` in "f16" or "bf16" as that half constant, so that a device holds one
// copy for both. Empty for any other node.
std::optional<TensorData> half_weight(const Graph& graph, const Node& node);

// A scale or a zero point. Element i of the dequantised value, in row-major order, takes its entry
// `i / run % count`.
struct QuantizationParameter {
  ValueId value = kNoValue;  // if it is left out
  int64_t count = 1;
  int64_t run = 1;

  // Of a constant.
  double entry(const Graph& graph, int64_t index, double if_absent) const;
  // Whether there is one entry in all, or one for each of `slices` runs of this length.
  bool is_per(int64_t slices, int64_t length) const {
    return count == 1 || (count == slices && run == length);
  }
};

// (codes - zero_point) * scale. The codes have the value's elements in order, but maybe not its shape.
struct DequantizedBytes {
  ValueId codes = kNoValue;
  DType dtype = DType::UInt8;  // int8 or uint8: how the codes' bits are read
  QuantizationParameter zero_point;
  QuantizationParameter scale;

  // Whether two of these can be multiplied as integers and scaled afterwards: the zero points are codes, and
  // a constant scale is small enough that the product of two is finite.
  bool suits_integers(const Graph& graph) const;
};

std::optional<DequantizedBytes> match_dequantized_bytes(const Graph& graph, ValueId value);

// An activation as float32 and as codes of the same shape, with one constant scale, which is positive, and
// one constant zero point.
struct FixedCodes {
  ValueId codes;
  ValueId reals;
  DType dtype;
  float scale;
  int32_t zero_point;

  bool is_like(const FixedCodes& other) const {
    return dtype == other.dtype && scale == other.scale && zero_point == other.zero_point;
  }
};

// Where the codes are computed from the reals, and where the reals are from the codes.
std::optional<FixedCodes> match_quantizing(const Graph& graph, ValueId codes);
std::optional<FixedCodes> match_dequantizing(const Graph& graph, ValueId reals);

// A rule of `fuse`. Codes that are dequantised, perhaps moved, and quantised alike stay codes.
ValueId keep_codes(Pass& pass, const Node& node);

// Sums of this many products of centred bytes cannot wrap.
inline constexpr int64_t kMostIntegerDepth = INT32_MAX / (255 * 255);

}  // namespace mg
