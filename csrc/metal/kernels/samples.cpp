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
#include "ir/rewrite.h"

namespace mg::metal {
namespace {

// A gather's table keeps this many rows, and a sliced one this many more than the slice.
constexpr int64_t kTableRows = 11;

void clamp_indices(const Graph& graph, const Node& node, std::span<TensorData> operands) {
  if (node.op != Op::Gather && node.op != Op::DynamicSlice && node.op != Op::UpdateSlice) return;
  TensorData& indices = operands.back();
  const Shape& whole = operands[0].shape;
  const Shape block = node.op == Op::UpdateSlice ? operands[1].shape : graph.shape(node.result());
  const TensorData clamped = TensorData::allocate(DType::Int64, indices.shape);
  for (int64_t i = 0; i < indices.count(); ++i) {
    const int64_t last =
        node.op == Op::Gather ? whole[node.attrs.integer(Attr::Axis)] - 1 : whole[i] - block[i];
    clamped.as<int64_t>()[i] = std::clamp<int64_t>(indices.as<int64_t>()[i], 0, last);
  }
  indices = clamped;
}

// Evaluates values that depend on constants and given inputs alone, through the decompositions of fused ops.
class SampleEvaluator {
 public:
  explicit SampleEvaluator(Graph& graph, std::span<const TensorData> inputs = {}) : graph_(graph) {
    for (size_t i = 0; i < inputs.size(); ++i) known_[graph.inputs()[i].value] = inputs[i];
  }

  TensorData value(ValueId wanted) {
    if (const TensorData* constant = graph_.constant(wanted)) return *constant;
    if (const auto found = known_.find(wanted); found != known_.end()) return found->second;
    const Node& node = *graph_.producer(wanted);
    if (info(node.op).kind == OpKind::Fused) return known_[wanted] = value(decompose(graph_, node));
    std::vector<TensorData> operands;
    for (const ValueId operand : node.data_operands()) operands.push_back(value(operand));
    clamp_indices(graph_, node, operands);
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

std::string why_unequal(const TensorData& result, const TensorData& expected, double share, int64_t excused) {
  const double allowed = share * largest_magnitude(expected);
  const int64_t size = itemsize(expected.dtype);
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double got = number_at(result, i);
    const double wanted = number_at(expected, i);
    const bool agrees =
        is_float(expected.dtype)
            ? got == wanted || std::abs(got - wanted) <= allowed || (std::isnan(got) && std::isnan(wanted))
            : std::memcmp(result.address() + i * size, expected.address() + i * size, size) == 0;
    if (!agrees && excused-- == 0) return str("it gives ", got, " where the evaluator gives ", wanted);
  }
  return {};
}

TensorData default_values(const Graph& graph, const Node& user, size_t operand, uint32_t seed) {
  const DType dtype = graph.dtype(user.operands[operand]);
  Shape shape = graph.shape(user.operands[operand]);
  if (operand == 0 && user.op == Op::Dequantize)
    return sample_units(block_format(user.attrs.text(Attr::Format)), shape);
  for (size_t axis = 0; operand == 0 && axis < shape.size(); ++axis) {
    if (user.op == Op::DynamicSlice)
      shape[axis] = std::min(shape[axis], graph.shape(user.result())[axis] + kTableRows);
    if (user.op == Op::Gather && user.attrs.integer(Attr::Axis) == static_cast<int64_t>(axis))
      shape[axis] = kTableRows;
  }
  // An int64 is most likely an index or a position.
  return dtype == DType::Int64 ? small_sample_values(dtype, shape, seed) : sample_values(dtype, shape, seed);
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
      store_int64(dtype, element, dtype == DType::Bool ? bits & 1 : bits);
    }
  }
  return data;
}

TensorData small_sample_values(DType dtype, const Shape& shape, uint32_t seed) {
  const TensorData data = sample_values(dtype, shape, seed);
  for (int64_t i = 0; i < data.count() && is_integer(dtype); ++i) {
    std::byte* element = data.address() + i * itemsize(dtype);
    store_int64(dtype, element, (load_int64(dtype, element) & 127) % 13);
  }
  return data;
}

TensorData sample_units(const BlockFormat& format, const Shape& shape) {
  using Meaning = PackedNumbers::Meaning;
  const TensorData data = sample_values(DType::UInt8, shape, 1);
  for (int64_t at = 0; at < data.count(); at += format.bytes) {
    for (const PackedNumbers& numbers : {format.code, format.scale.of_unit, format.minimum.of_unit}) {
      uint8_t* bytes = data.as<uint8_t>() + at + numbers.low.at;
      if (numbers.meaning == Meaning::Float16) bytes[1] = (bytes[1] & 0x83) | 0x1c;
      if (numbers.meaning == Meaning::BFloat16) bytes[1] = (bytes[1] & 0x80) | 0x3c;
      if (numbers.meaning == Meaning::Exponent) bytes[0] = 120 + bytes[0] % 4;
    }
  }
  return data;
}

JobSample make_sample(const JobBody& body, const SampleChanges& changes) {
  const Graph& source = *body.graph;
  const auto graph = std::make_shared<Graph>();
  JobSample sample{{body.family, graph, {}, body.has_aligned_weights}, {}};
  GraphCopier copier(source, *graph);
  for (const NamedValue& input : source.inputs()) {
    const auto takes_it = [&](const Node& node) {
      return std::ranges::count(node.operands, input.value) > 0;
    };
    const Node& user = *std::find_if(source.nodes().begin(), source.nodes().end(), takes_it);
    const size_t operand = std::ranges::find(user.operands, input.value) - user.operands.begin();
    const std::optional<TensorData> own =
        changes.values_for ? changes.values_for(user, operand) : std::nullopt;
    const TensorData& values =
        sample.inputs.emplace_back(own ? *own : default_values(source, user, operand, input.value + 1));
    copier.bind(input.value, graph->add_input(input.name, {values.dtype, to_dims(values.shape)}));
  }
  for (Node node : source.nodes()) {
    for (ValueId& operand : node.operands) operand = copier[operand];
    if (changes.adjust) changes.adjust(*graph, node);
    copier.bind(node.result(), graph->add(node.op, node.operands, node.attrs));
  }
  copier.copy_outputs();
  return sample;
}

TensorData evaluate_sample(const JobSample& sample, ValueId value) {
  Graph graph = extract(*sample.body.graph, {{"value", value}});
  return SampleEvaluator(graph, sample.inputs).value(graph.outputs()[0].value);
}

double largest_magnitude(const TensorData& data) {
  double largest = 0;
  for (int64_t i = 0; i < data.count(); ++i) {
    if (const double number = number_at(data, i); std::isfinite(number))
      largest = std::max(largest, std::abs(number));
  }
  return largest;
}

std::string why_wrong(Graph sample, const TensorData& result) {
  return why_unequal(result, SampleEvaluator(sample).value(sample.outputs()[0].value),
                     tolerance(result.dtype), 0);
}

// A chain of ops rounds as its narrowest dtype does, and each op may widen the difference. A comparison or a
// rounding may even turn it into a whole step, though in very few elements.
std::string why_wrong(const JobSample& sample, const TensorData& result) {
  const Graph& graph = *sample.body.graph;
  double share = 0;
  for (const Node& node : graph.nodes()) share = std::max(share, tolerance(graph.dtype(node.result())));
  const bool is_chain = graph.nodes().size() > 1;
  return why_unequal(result, evaluate_sample(sample, sample.body.result()), is_chain ? 4 * share : share,
                     is_chain ? std::min<int64_t>(result.count() / 1024, 8) : 0);
}

}  // namespace mg::metal
