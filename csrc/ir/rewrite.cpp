#include "ir/rewrite.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace mg {

constexpr ValueId kPageSize = 512;

GraphCopier::GraphCopier(const Graph& source, Graph& target) : source_(source), target_(target) {}

void GraphCopier::bind(ValueId source_value, ValueId target_value) {
  const size_t page = source_value / kPageSize;
  if (page >= pages_.size()) pages_.resize(page + 1);
  pages_[page].resize(kPageSize, kNoValue);
  pages_[page][source_value % kPageSize] = target_value;
}

ValueId GraphCopier::find(ValueId source_value) const {
  const size_t page = source_value / kPageSize;
  return page < pages_.size() && !pages_[page].empty() ? pages_[page][source_value % kPageSize] : kNoValue;
}

ValueId GraphCopier::operator[](ValueId source_value) {
  if (const ValueId found = find(source_value); found != kNoValue) return found;
  if (!source_.contains(source_value) || !source_.constant(source_value)) {
    fail(ErrorKind::Usage,
         "a tensor made inside a branch or a loop body was used outside it; return it instead");
  }
  bind(source_value, target_.add_constant(source_.shared_constant(source_value)));
  return find(source_value);
}

TensorType GraphCopier::translate(const TensorType& type) {
  TensorType result = type;
  for (Dim& dim : result.dims) {
    if (dim.is_static()) continue;
    const auto [entry, added] = terms_.try_emplace(dim.term);
    if (added) {
      const std::optional<std::string> name = source_.symbols().name_of({1, dim.term});
      entry->second = name ? target_.symbols().named(*name) : target_.symbols().fresh();
    }
    dim.term = entry->second.term;
  }
  return result;
}

ValueId GraphCopier::add_input(std::string name, ValueId source_value) {
  bind(source_value, target_.add_input(std::move(name), translate(source_.type(source_value))));
  return find(source_value);
}

void GraphCopier::copy_inputs() {
  for (const NamedValue& input : source_.inputs()) add_input(input.name, input.value);
}

const Node& GraphCopier::copy(const Node& node) {
  ValueIds operands;
  for (const ValueId operand : node.operands) operands.push_back((*this)[operand]);
  target_.set_source(node.source);
  const Node& copied = target_.add_node(node.op, std::move(operands), node.attrs, node.regions);
  for (size_t i = 0; i < node.results.size(); ++i) bind(node.results[i], copied.results[i]);
  return copied;
}

void GraphCopier::copy_outputs() {
  std::vector<NamedValue> outputs = source_.outputs();
  for (NamedValue& output : outputs) output.value = (*this)[output.value];
  target_.set_outputs(std::move(outputs));
}

namespace {

// The indices of the nodes from `first` to `end - 1` that the values and open assumptions need, in order.
std::vector<size_t> needed_nodes(const Graph& graph, size_t first, size_t end,
                                 std::span<const ValueId> values) {
  std::vector<bool> needed(end - first);
  const auto need = [&](std::span<const ValueId> used) {
    for (const ValueId value : used) {
      const std::optional<size_t> index = graph.producer_index(value);
      if (index && *index >= first && *index < end) needed[*index - first] = true;
    }
  };
  need(values);
  std::vector<size_t> indices;
  for (size_t i = end; i-- > first;) {
    if (!needed[i - first] && !graph.is_open_assumption(graph.nodes()[i])) continue;
    need(graph.nodes()[i].operands);
    indices.push_back(i);
  }
  std::reverse(indices.begin(), indices.end());
  return indices;
}

ValueIds values_of(const std::vector<NamedValue>& named) {
  ValueIds values;
  for (const NamedValue& entry : named) values.push_back(entry.value);
  return values;
}

void check_argument(const Graph& callee, const NamedValue& input, const Graph& target, ValueId argument) {
  if (!target.contains(argument))
    fail(ErrorKind::Usage, "input '", input.name, "' was made inside a finished region");
  const TensorType& declared = callee.type(input.value);
  const TensorType& given = target.type(argument);
  bool fits = declared.rank() == given.rank();
  for (size_t axis = 0; fits && axis < given.rank(); ++axis) {
    fits = declared.dims[axis] == given.dims[axis] || !declared.dims[axis].is_static() ||
           !given.dims[axis].is_static();
  }
  if (declared.dtype != given.dtype || !fits) {
    fail(fits ? ErrorKind::DType : ErrorKind::Shape, "input '", input.name, "' must be ",
         callee.describe(input.value), ", not ", target.describe(argument));
  }
}

}  // namespace

Graph extract(const Graph& graph, const std::vector<NamedValue>& outputs) {
  Graph result;
  GraphCopier copier(graph, result);
  copier.copy_inputs();
  for (const size_t i : needed_nodes(graph, 0, graph.nodes().size(), values_of(outputs)))
    copier.copy(graph.nodes()[i]);
  std::vector<NamedValue> copied = outputs;
  for (NamedValue& output : copied) output.value = copier[output.value];
  result.set_outputs(std::move(copied));
  result.set_source(nullptr);
  return result;
}

ValueIds inline_graph(const Graph& callee, Graph& target, std::span<const ValueId> arguments) {
  if (arguments.size() != callee.inputs().size()) {
    fail(ErrorKind::Usage, "the graph takes ", callee.inputs().size(), " inputs, not ", arguments.size());
  }
  GraphCopier copier(callee, target);
  for (size_t i = 0; i < arguments.size(); ++i) {
    check_argument(callee, callee.inputs()[i], target, arguments[i]);
    copier.bind(callee.inputs()[i].value, arguments[i]);
  }
  const Source source = target.source();
  ValueIds results = values_of(callee.outputs());
  for (const size_t i : needed_nodes(callee, 0, callee.nodes().size(), results))
    copier.copy(callee.nodes()[i]);
  target.set_source(source);
  for (ValueId& result : results) result = copier[result];
  return results;
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Graph result;
  GraphCopier copier(graph, result);
  copier.copy_inputs();
  for (const Node& node : graph.nodes()) {
    const Node& copied = copier.copy(node);
    if (info(node.op).kind == OpKind::Control) continue;
    if (const ValueId replacement = rule(result, copied); replacement != kNoValue)
      copier.bind(node.result(), replacement);
  }
  copier.copy_outputs();
  result.remove_dead_code();
  result.set_source(nullptr);
  return result;
}

RegionTracer::RegionTracer(Graph& graph) : graph_(graph), first_node_(graph.nodes().size()) {}

RegionTracer::~RegionTracer() { discard(); }

void RegionTracer::discard() {
  if (spans_.empty()) return;
  for (const Span& span : spans_) {
    for (const ValueId argument : span.arguments) graph_.values_[argument].removed = true;
  }
  graph_.truncate(first_node_);
  spans_.clear();
}

ValueIds RegionTracer::begin(std::span<const TensorType> argument_types) {
  const size_t position = graph_.nodes().size();
  if (spans_.empty()) first_node_ = position;
  Span& span = spans_.emplace_back(Span{position, position, {}, {}});
  for (const TensorType& type : argument_types) span.arguments.push_back(graph_.add_value(type));
  return span.arguments;
}

void RegionTracer::end(const ValueIds& results) {
  spans_.back().end_node = graph_.nodes().size();
  spans_.back().results = results;
}

RegionTracer::Lifted RegionTracer::finish() {
  std::unordered_set<ValueId> arguments;
  for (const Span& span : spans_) arguments.insert(span.arguments.begin(), span.arguments.end());

  Lifted lifted;
  std::unordered_set<ValueId> captured;
  const auto capture = [&](ValueId value) {
    if (!graph_.contains(value) || graph_.constant(value) || arguments.contains(value)) return;
    if (graph_.producer_index(value) >= first_node_) return;
    if (captured.insert(value).second) lifted.captures.push_back(value);
  };
  std::vector<std::vector<size_t>> bodies;
  for (const Span& span : spans_) {
    bodies.push_back(needed_nodes(graph_, span.first_node, span.end_node, span.results));
    for (const size_t i : bodies.back()) {
      for (const ValueId operand : graph_.nodes()[i].operands) capture(operand);
    }
    for (const ValueId result : span.results) capture(result);
  }

  for (size_t r = 0; r < spans_.size(); ++r) {
    auto region = std::make_shared<Graph>();
    GraphCopier copier(graph_, *region);
    for (const ValueIds* values : {&spans_[r].arguments, &lifted.captures}) {
      for (const ValueId value : *values) copier.add_input(str("arg", region->inputs().size()), value);
    }
    for (const size_t i : bodies[r]) copier.copy(graph_.nodes()[i]);
    std::vector<NamedValue> outputs;
    for (const ValueId result : spans_[r].results)
      outputs.push_back({str("output", outputs.size()), copier[result]});
    region->set_outputs(std::move(outputs));
    lifted.regions.push_back(std::move(region));
  }
  discard();
  return lifted;
}

}  // namespace mg
