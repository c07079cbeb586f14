#include "coreml/lowering.h"

#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "base/error.h"
#include "base/host.h"
#include "coreml/random_bits.h"
#include "memory/copy.h"
#include "memory/views.h"

namespace mg::coreml {
namespace {

// Exporters write "no limit" as an extreme of int64, or near one.
constexpr double kLeastSentinel = 0x1p62;

// Whether an integer past int32's range may stand at its edge instead, with the same result.
bool only_orders(Op op) {
  return op == Op::Minimum || op == Op::Maximum || op == Op::Less || op == Op::LessEqual || op == Op::Slice;
}

TensorData converted(const TensorData& data, DType dtype, bool saturates) {
  if (data.dtype == dtype) return data;
  const TensorData result = TensorData::allocate(dtype, data.shape);
  const int64_t count = data.count();
  for (int64_t i = 0; i < count; ++i) {
    const double value = number_at(data, i);
    const bool is_sentinel = data.dtype == DType::Int64 && std::abs(value) >= kLeastSentinel;
    if (dtype == DType::Int32 && (value < INT32_MIN || value > INT32_MAX) && !saturates && !is_sentinel)
      fail(ErrorKind::Unsupported, "an integer constant that does not fit in int32");
    store_double(dtype, result.address() + i * itemsize(dtype), value);
  }
  return result;
}

bool has_too_many_axes(const Graph& graph, const ValueIds& values) {
  return std::any_of(values.begin(), values.end(),
                     [&](ValueId value) { return graph.rank(value) > kMaxMilRank; });
}

MilId lower_plain(MilLowering& lowering, const Node& node) {
  switch (info(node.op).kind) {
    case OpKind::Elementwise:
      return uses_random_bits(lowering.graph, node) ? lower_random(lowering, node)
                                                    : lower_elementwise(lowering, node);
    case OpKind::Control:
      return lower_random(lowering, node);
    case OpKind::Layout:
    case OpKind::Indexing:
      return lower_movement(lowering, node);
    case OpKind::Reduction:
      return lower_reduction(lowering, node);
    default:
      return lower_layer(lowering, node);
  }
}

}  // namespace

void Refusals::add(std::string_view reason, const std::string& where) {
  Places& places = reasons_[std::string(reason)];
  if (places.count++ == 0) places.first = where;
}

void Refusals::raise_if_any() const {
  if (reasons_.empty()) return;
  std::string message = "Core ML cannot express:";
  for (const auto& [reason, places] : reasons_) {
    message += str("\n  ", reason, ": ", places.first);
    if (places.count > 1) message += str(", and ", places.count - 1, " more");
  }
  throw_error(ErrorKind::Unsupported, message);
}

MilLowering::MilLowering(const Graph& graph, MilProgram& mil, Refusals& refusals)
    : graph(graph), mil(mil), refusals(refusals) {}

MilLowering::~MilLowering() = default;

MilType MilLowering::type(ValueId value) const {
  MilType type{element_of(graph.dtype(value)), {}};
  for (const Dim dim : graph.type(value).dims)
    type.shape.push_back(dim.is_static() ? dim.value() : kFlexible);
  return type;
}

MilId MilLowering::add(std::string_view op, const Node& node, MilArguments arguments) {
  return mil.add(op, type(node.result()), std::move(arguments));
}

MilId MilLowering::constant(const TensorData& data, bool saturates) {
  return mil.constant({element_of(data.dtype), data.shape},
                      converted(data, carrier_of(data.dtype), saturates));
}

MilId MilLowering::operator[](ValueId value) {
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  const TensorData* data = graph.constant(value);
  const MilId id = data ? constant(*data) : coded_.at(value).write(mil);
  return values_[value] = id;
}

std::optional<MilId> MilLowering::fixed(ValueId value, bool transposes) {
  if (const auto found = coded_.find(value); found != coded_.end())
    return transposes ? found->second.transposed({1, 0}).write(mil) : (*this)[value];
  const Node* cast = graph.producer(value, Op::Cast);
  const TensorData* data = graph.constant(cast ? cast->operands[0] : value);
  if (!data) return std::nullopt;
  if (!cast && !transposes) return (*this)[value];
  return constant(converted(transposes ? dense_copy(transposed(*data, {1, 0})) : *data,
                            carrier_of(graph.dtype(value)), false));
}

std::optional<CodedWeight> MilLowering::coded_result(const Node& node) const {
  if (node.operands.empty()) return std::nullopt;
  const auto found = coded_.find(node.operands[0]);
  return found == coded_.end() ? CodedWeight::made_by(graph, node) : found->second.after(graph, node);
}

void MilLowering::lower(const Node& node) {
  if (std::optional<CodedWeight> weight = coded_result(node)) {
    coded_.emplace(node.result(), *std::move(weight));
    return;
  }
  if (has_too_many_axes(graph, node.operands) || has_too_many_axes(graph, node.results))
    fail(ErrorKind::Unsupported, kTooManyAxes);
  // These hold for this node alone: another use of the constant may need its exact value.
  ValueIds saturated;
  for (const ValueId operand : node.operands) {
    const TensorData* data = graph.constant(operand);
    if (!data || !is_integer(data->dtype) || !only_orders(node.op) || values_.contains(operand)) continue;
    values_[operand] = constant(*data, true);
    saturated.push_back(operand);
  }
  const MilIds results = node.regions.empty() ? MilIds{lower_plain(*this, node)} : lower_control(*this, node);
  for (const ValueId operand : saturated) values_.erase(operand);
  for (size_t i = 0; i < results.size(); ++i) values_[node.results[i]] = results[i];
}

MilIds MilLowering::run(const MilIds& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs()[i].value] = arguments[i];
  // After a refusal nothing is written, so any value of the right type lets the search for others go on.
  const auto refuse = [&](const Error& error, const std::string& where, const ValueIds& results) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    refusals.add(error.message(), where);
    for (const ValueId result : results) values_[result] = mil.add("refused", type(result), {});
  };
  for (const Node& node : graph.nodes()) {
    check_interrupt();
    try {
      lower(node);
    } catch (const Error& error) {
      refuse(error, Graph::describe(node), node.results);
    }
  }
  MilIds results;
  for (const NamedValue& output : graph.outputs()) {
    try {
      (*this)[output.value];
    } catch (const Error& error) {
      refuse(error, str("output '", output.name, "'"), {output.value});
    }
    results.push_back((*this)[output.value]);
  }
  return results;
}

}  // namespace mg::coreml
