#include "ir/graph.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/element.h"
#include "ir/inference.h"

namespace mg {
namespace {

size_t region_count(Op op) { return op == Op::If || op == Op::While ? 2 : op == Op::For ? 1 : 0; }

void check_against_table(const Node& node) {
  const OpInfo& row = info(node.op);
  if (node.operands.size() < row.min_operands || node.operands.size() > row.max_operands) {
    fail(ErrorKind::Usage, "takes (", row.operands, "), not ", node.operands.size(), " operands");
  }
  for (const Attr attr : row.attributes) {
    const AttrValue* value = node.attrs.find(attr);
    if (!value || value->index() != static_cast<size_t>(type_of(attr))) {
      fail(ErrorKind::Usage, "the attribute '", name(attr), "' is missing or has the wrong type");
    }
  }
  for (const auto& [attr, value] : node.attrs.entries()) {
    if (std::find(row.attributes.begin(), row.attributes.end(), attr) == row.attributes.end()) {
      fail(ErrorKind::Usage, "has no attribute '", name(attr), "'");
    }
  }
  if (node.regions.size() != region_count(node.op)) {
    fail(ErrorKind::Usage, "takes ", region_count(node.op), " regions, not ", node.regions.size());
  }
}

void check_limits(const TensorType& type) {
  // Symbols are left out: the shape is checked again once they have values.
  Shape factors;
  for (const Dim dim : type.dims) factors.push_back(dim.factor);
  check_shape(factors);
}

void check_usable(const Graph& graph, ValueId value) {
  if (!graph.contains(value)) {
    fail(ErrorKind::Usage,
         "a tensor made inside a branch or a loop body was used outside it; return it instead");
  }
}

}  // namespace

std::span<const ValueId> Node::data_operands() const {
  return {operands.data(), operands.size() - info(op).extent_operands};
}

std::span<const ValueId> Node::extent_operands() const {
  return std::span<const ValueId>(operands).last(info(op).extent_operands);
}

ValueId Node::operand(std::string_view name) const {
  constexpr std::string_view kSeparators = " ,|?.";
  std::string_view rest = info(op).operands;
  for (size_t position = 0;; ++position) {
    rest.remove_prefix(std::min(rest.find_first_not_of(kSeparators), rest.size()));
    if (rest.empty()) fail(ErrorKind::Usage, info(op).name, " has no operand '", name, "'");
    const std::string_view listed = rest.substr(0, rest.find_first_of(kSeparators));
    if (listed == name) return position < operands.size() ? operands[position] : kNoValue;
    rest.remove_prefix(listed.size());
  }
}

struct Graph::InputNames : std::unordered_set<std::string> {};

Graph::Graph() : input_names_(std::make_unique<InputNames>()) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

ValueId Graph::add_value(TensorType type) {
  values_.push_back({std::move(type)});
  return static_cast<ValueId>(values_.size() - 1);
}

ValueId Graph::add_input(std::string name, TensorType type) {
  check_limits(type);
  if (!input_names_->insert(name).second)
    fail(ErrorKind::Usage, "the graph already has an input named '", name, "'");
  inputs_.push_back({std::move(name), add_value(std::move(type))});
  return inputs_.back().value;
}

ValueId Graph::add_constant(TensorData data) {
  return add_constant(std::make_shared<TensorData>(std::move(data)));
}

ValueId Graph::add_constant(std::shared_ptr<const TensorData> data) {
  if (!data->buffer->host_visible() || !data->is_dense())
    fail(ErrorKind::Usage, "a constant must be dense host memory");
  const ValueId value = add_value({data->dtype, to_dims(data->shape)});
  values_[value].constant = std::move(data);
  return value;
}

ValueId Graph::add_scalar(DType dtype, double value) {
  TensorData data = TensorData::allocate(dtype, {});
  store_double(dtype, data.address(), value);
  return add_constant(std::move(data));
}

ValueId Graph::add_ints(const Ints& values) {
  TensorData data = TensorData::allocate(DType::Int64, {static_cast<int64_t>(values.size())});
  std::copy(values.begin(), values.end(), data.as<int64_t>());
  return add_constant(std::move(data));
}

ValueId Graph::add(Op op, ValueIds operands, Attributes attrs) {
  return add_node(op, std::move(operands), std::move(attrs), {}).result();
}

const Node& Graph::add_node(Op op, ValueIds operands, Attributes attrs, std::vector<GraphPtr> regions) {
  Node node{op, std::move(operands), {}, std::move(attrs), std::move(regions), source_};
  Inference inference(*this, node);
  int depth = 0;
  try {
    check_against_table(node);
    for (const ValueId operand : node.operands) check_usable(*this, operand);
    for (const GraphPtr& region : node.regions) depth = std::max(depth, region->region_depth() + 1);
    if (depth > kMaxRegionDepth)
      fail(ErrorKind::Unsupported, "control flow may nest only ", kMaxRegionDepth, " deep");
    info(op).infer(inference);
    for (const TensorType& type : inference.results) check_limits(type);
  } catch (const Error& error) {
    fail(error.kind(), info(op).name, ": ", error.message(), source_ ? " (at " + *source_ + ")" : "");
  }
  std::optional<Dims> elements = infer_elements(inference);
  for (TensorType& type : inference.results) {
    node.results.push_back(add_value(std::move(type)));
    values_.back().producer = static_cast<int32_t>(nodes_.size());
  }
  if (elements) values_.back().elements = std::make_unique<Dims>(*std::move(elements));
  region_depth_ = std::max(region_depth_, depth);
  return nodes_.push_back(std::move(node));
}

void Graph::set_outputs(std::vector<NamedValue> outputs) {
  std::unordered_set<std::string_view> names;
  for (const NamedValue& output : outputs) {
    check_usable(*this, output.value);
    if (!names.insert(output.name).second)
      fail(ErrorKind::Usage, "two outputs are named '", output.name, "'");
  }
  outputs_ = std::move(outputs);
}

std::string Graph::describe(const Node& node) {
  return str(info(node.op).name, node.source ? " (at " + *node.source + ")" : "");
}

const Node* Graph::producer(ValueId value) const {
  const int32_t index = values_[value].producer;
  return index < 0 ? nullptr : &nodes_[index];
}

const Node* Graph::producer(ValueId value, Op op) const {
  const Node* node = producer(value);
  return node && node->op == op ? node : nullptr;
}

std::optional<size_t> Graph::producer_index(ValueId value) const {
  if (!contains(value) || values_[value].producer < 0) return std::nullopt;
  return values_[value].producer;
}

std::optional<double> Graph::scalar(ValueId value) const {
  const TensorData* data = constant(value);
  if (!data || data->count() != 1) return std::nullopt;
  return load_double(data->dtype, data->address());
}

Ints Graph::ints(ValueId value) const {
  const TensorData* data = constant(value);
  if (!data || is_float(data->dtype)) fail(ErrorKind::Usage, describe(value), " is not an integer constant");
  Ints result(data->count(), 0);
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = load_int64(data->dtype, data->address() + i * itemsize(data->dtype));
  }
  return result;
}

std::optional<Dims> Graph::known_elements(ValueId value) const {
  const Value& entry = values_[value];
  if (entry.elements) return *entry.elements;
  if (entry.constant && tracks_elements(entry.type)) return to_dims(ints(value));
  return std::nullopt;
}

void Graph::truncate(size_t first) {
  for (; nodes_.size() > first; nodes_.pop_back()) {
    for (const ValueId result : nodes_.back().results) {
      values_[result].producer = -1;
      values_[result].removed = true;
    }
  }
  std::erase_if(outputs_, [&](const NamedValue& output) { return !contains(output.value); });
}

bool Graph::is_open_assumption(const Node& node) const {
  return node.op == Op::Assume && !(constant(node.operands[0]) && constant(node.operands[1]));
}

void Graph::remove_dead_code() {
  std::vector<bool> live(values_.size());
  for (const NamedValue& input : inputs_) live[input.value] = true;
  for (const NamedValue& output : outputs_) live[output.value] = true;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    const auto is_live = [&](ValueId result) { return live[result]; };
    if (!is_open_assumption(*node) && std::none_of(node->results.begin(), node->results.end(), is_live))
      continue;
    for (const ValueId result : node->results) live[result] = true;
    for (const ValueId operand : node->operands) live[operand] = true;
  }
  size_t kept = 0;
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (!live[nodes_[i].result()]) continue;
    if (kept != i) {
      nodes_[kept] = std::move(nodes_[i]);
      for (const ValueId result : nodes_[kept].results) values_[result].producer = static_cast<int32_t>(kept);
    }
    ++kept;
  }
  while (nodes_.size() > kept) nodes_.pop_back();
  for (size_t value = 0; value < live.size(); ++value) {
    if (live[value]) continue;
    values_[value].constant = nullptr;
    values_[value].producer = -1;
    values_[value].removed = true;
  }
}

SliceLayout slice_layout(const Graph& graph, const Node& node) {
  const Shape shape = graph.shape(node.operands[0]);
  const Ints& axes = node.attrs.ints(Attr::Axes);
  const Ints starts = graph.ints(node.operands[1]);
  const Ints ends = graph.ints(node.operands[2]);
  const Ints steps = graph.ints(node.operands[3]);
  SliceLayout layout{Ints(shape.size(), 0), Ints(shape.size(), 1)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const SliceRange range = resolve_slice(shape[axes[i]], starts[i], ends[i], steps[i]);
    layout.starts[axes[i]] = range.start;
    // A step that is never taken may be large enough to overflow a stride.
    layout.steps[axes[i]] = range.count > 1 ? steps[i] : 1;
  }
  return layout;
}

std::vector<uint32_t> use_counts(const Graph& graph) {
  std::vector<uint32_t> counts(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId operand : node.operands) ++counts[operand];
  }
  for (const NamedValue& output : graph.outputs()) ++counts[output.value];
  return counts;
}

}  // namespace mg
