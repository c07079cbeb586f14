// The small cases on which a kernel is tried before its first use. Plain C++.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ir/block_formats.h"
#include "metal/kernels/job.h"

namespace mg::metal {

// The same on every call with one seed: floats from -1 to 1, and integers from their whole range.
TensorData sample_values(DType dtype, const Shape& shape, uint32_t seed);
// The same, but with integers from 0 to 12.
TensorData small_sample_values(DType dtype, const Shape& shape, uint32_t seed);
// Random bytes, except that the floats among them are small enough for sums in half precision.
TensorData sample_units(const BlockFormat& format, const Shape& shape);

// How a family's sample differs from the job. Both are optional.
struct SampleChanges {
  // The input that is this operand. Otherwise it is random, and only a table is smaller than the job's.
  std::function<std::optional<TensorData>(const Node& user, size_t operand)> values_for;
  // Sees each node before it is added to the sample.
  std::function<void(Graph& sample, Node& node)> adjust;
};
JobSample make_sample(const JobBody& body, const SampleChanges& changes);

// By the plain evaluator. Indices are clamped, as the kernels clamp them.
TensorData evaluate_sample(const JobSample& sample, ValueId value);
// Of the finite elements.
double largest_magnitude(const TensorData& data);

// How a dense result differs from the evaluator's. Empty when it does not. A graph must have no inputs.
std::string why_wrong(Graph sample, const TensorData& result);
std::string why_wrong(const JobSample& sample, const TensorData& result);

}  // namespace mg::metal
