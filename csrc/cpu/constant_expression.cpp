#include "cpu/constant_expression.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/program.h"
#include "ir/rewrite.h"

namespace mg::cpu {
namespace {

// Counts a node again for each use, which bounds the recursion and the keys.
constexpr int kMostNodes = 32;

bool is_within(const Graph& graph, ValueId value, int& budget) {
  if (graph.constant(value)) return true;
  const Node* node = graph.producer(value);
  if (!node || --budget < 0) return false;
  const OpKind kind = info(node->op).kind;
  return (kind == OpKind::Elementwise || kind == OpKind::Layout || kind == OpKind::Indexing) &&
         std::all_of(node->operands.begin(), node->operands.end(),
                     [&](ValueId operand) { return is_within(graph, operand, budget); });
}

}  // namespace

bool is_constant_expression(const Graph& graph, ValueId value) {
  int budget = kMostNodes;
  return is_within(graph, value, budget);
}

ConstantExpression::ConstantExpression(const Graph& graph, ValueId value) : graph_(graph), value_(value) {
  visit(value);
}

void ConstantExpression::visit(ValueId value) {
  if (const TensorData* constant = graph_.constant(value)) {
    constants_.push_back(constant);
    if (!largest_ || constant->nbytes() > largest_->nbytes()) largest_ = constant;
    key_ += WeightCache::value_key(*constant);
    return;
  }
  const Node& node = *graph_.producer(value);
  key_.append(info(node.op).name).append("(");
  for (const ValueId operand : node.operands) visit(operand);
  for (const Attributes::Entry& entry : node.attrs.entries()) {
    std::visit([&](const auto& attribute) { key_ += str(',', attribute); }, entry.second);
  }
  key_ += ')';
  nodes_.push_back(&node);
}

TensorData ConstantExpression::evaluate(DType dtype, int threads) const {
  if (nodes_.empty() && largest_->dtype == dtype) return *largest_;
  const auto part = std::make_shared<Graph>();
  GraphCopier copier(graph_, *part);
  for (const Node* node : nodes_) {
    if (!copier.is_bound(node->result())) copier.copy(*node);
  }
  ValueId value = copier[value_];
  if (part->dtype(value) != dtype) value = part->add(Op::Cast, {value}, {{Attr::DType, dtype}});
  part->set_outputs({{"value", value}});

  const auto shared = std::make_shared<SharedState>();
  shared->options.threads = threads;
  TensorData result = TensorData::allocate(dtype, graph_.shape(value_));
  CpuProgram(part, shared).run({}, {&result, 1}, nullptr);
  return result;
}

void ConstantExpression::release_sources() const {
  for (const TensorData* constant : constants_) {
    constant->buffer->release_pages(constant->offset, constant->nbytes());
  }
}

}  // namespace mg::cpu
