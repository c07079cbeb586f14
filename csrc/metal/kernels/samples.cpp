#include "metal/kernels/samples.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <unordered_map>

#include "base/element.h"
#include "base/error.h"
#include "eval/eval.h"
#include "ir/decompose.h"

namespace mg::metal {
namespace {

// Evaluates values that depend on constants alone, through the decompositions of fused ops.
class SampleEvaluator {
 public:
  explicit SampleEvaluator(Graph& graph) : graph_(graph) {}

  TensorData value(ValueId wanted) {
    if (const TensorData* constant = graph_.constant(wanted)) return *constant;
    if (const auto found = known_.find(wanted); found != known_.end()) return found->second;
    const Node& node = *graph_.producer(wanted);
    if (info(node.op).kind == OpKind::Fused) return known_[wanted] = value(decompose(graph_, node));
    std::vector<TensorData> operands;
    for (const ValueId operand : node.data_operands()) operands.push_back(value(operand));
    return known_[wanted] = evaluate(graph_, node, operands);
  }

 private:
  Graph& graph_;
  std::unordered_map<ValueId, TensorData> known_;
};

// As a share of the largest value: a few roundings in the dtype, and sums in another order.
double tolerance(DType dtype) {
  if (dtype == DType::BFloat16) return 2e-2;
  return dtype == DType::Float16 ? 3e-3 : 1e-4;
}

}  // namespace

TensorData sample_values(DType dtype, const Shape& shape, uint32_t seed) {
  const TensorData data = TensorData::allocate(dtype, shape);
  std::mt19937_64 generator(seed);
  for (int64_t i = 0; i < data.count(); ++i) {
    std::byte* element = data.address() + i * itemsize(dtype);
    const auto bits = static_cast<int64_t>(generator());
    if (is_float(dtype)) {
      store_double(dtype, element, std::ldexp(static_cast<double>(bits), -63));
    } else {
      store_int64(dtype, element, bits);
    }
  }
  return data;
}

std::string why_wrong(Graph sample, const TensorData& result) {
  const TensorData expected = SampleEvaluator(sample).value(sample.outputs()[0].value);
  const DType dtype = expected.dtype;
  const auto at = [&](const TensorData& data, int64_t i) { return data.address() + i * itemsize(dtype); };
  const auto number = [&](const TensorData& data, int64_t i) { return load_double(dtype, at(data, i)); };
  double largest = 0;
  for (int64_t i = 0; i < expected.count(); ++i) largest = std::max(largest, std::abs(number(expected, i)));
  for (int64_t i = 0; i < expected.count(); ++i) {
    const bool agrees = is_float(dtype)
                            ? std::abs(number(result, i) - number(expected, i)) <= tolerance(dtype) * largest
                            : std::memcmp(at(result, i), at(expected, i), itemsize(dtype)) == 0;
    if (!agrees) {
      return str("it gives ", number(result, i), " where the evaluator gives ", number(expected, i));
    }
  }
  return {};
}

}  // namespace mg::metal
