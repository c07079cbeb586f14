// The small cases on which a kernel is tried before its first use. Plain C++.
#pragma once

#include <string>

#include "ir/graph.h"

namespace mg::metal {

// The same on every call with one seed: floats from -1 to 1, and integers from their whole range.
TensorData sample_values(DType dtype, const Shape& shape, uint32_t seed);

// How a kernel's dense result differs from the evaluator's for the sample's node. Empty when it does not.
std::string why_wrong(Graph sample, const TensorData& result);

}  // namespace mg::metal
