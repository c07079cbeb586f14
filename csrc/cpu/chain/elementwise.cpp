#include <algorithm>
#include <array>

#include "cpu/chain/chain.h"
#include "cpu/steps/steps.h"

namespace mg::cpu {
namespace {

// One op on this few dense elements is a plain call, with no tiles or threads.
constexpr int64_t kMaxDirectCount = 1024;

void emit_chain(Planner& planner, std::string name, ChainBuilder& builder, Term root, const View& result) {
  if (builder.is_leaf(root)) root = builder.reinterpret(root, result.dtype);
  const AxisOrder order = result.order();
  builder.transpose_leaves(order);
  const std::vector<View>& leaves = builder.leaves();
  for (const View& leaf : leaves) planner.allow_in_place(result, leaf);

  const Instruction* only = builder.sole_instruction();
  const int64_t count = result.count();
  if (only && count <= kMaxDirectCount &&
      std::all_of(leaves.begin(), leaves.end(), [&](const View& leaf) { return leaf.is_dense(order); })) {
    const std::array from{leaves[only->operands[0]].ref, leaves[only->operands[1]].ref,
                          leaves[only->operands[2]].ref};
    return planner.emit(
        std::move(name), [function = only->function, to = result.ref, from, count](const Frame& frame) {
          function(frame.at(to), frame.at(from[0]), frame.at(from[1]), frame.at(from[2]), count);
        });
  }
  planner.emit(std::move(name), [chain = builder.finish(root, order, result),
                                 to = result.ref](const Frame& frame) { chain.run(frame, frame.at(to)); });
}

bool is_axis_reduction(const Node& node) { return node.op >= Op::ReduceSum && node.op <= Op::ReduceMax; }

bool is_residual_of_norm(const Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const Node* user = planner.sole_user(node.result());
  return node.op == Op::Add && user && (user->op == Op::LayerNorm || user->op == Op::RmsNorm) &&
         user->operands[0] == node.result() && graph.dtype(node.result()) == DType::Float32 &&
         graph.type(node.operands[0]) == graph.type(node.operands[1]);
}

}  // namespace

bool is_elementwise(const Node& node) {
  return info(node.op).kind == OpKind::Elementwise || node.op == Op::Gelu;
}

// From the last node back, each joins the chain that has all its users, unless it would be computed
// repeatedly.
std::vector<bool> choose_deferred(const Planner& planner) {
  const Graph& graph = planner.graph();
  std::vector<bool> deferred(graph.value_count());
  std::vector<ValueId> roots(graph.value_count(), kNoValue);
  std::vector<uint8_t> sizes(graph.value_count(), 1);
  // Integer convolutions, by result, and the bytes that they read instead of their dequantised input.
  std::vector<bool> reads_codes(graph.value_count());
  std::vector<bool> is_codes(graph.value_count());
  std::vector<const Node*> users;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const ValueId value = node->result();
    if (const ValueId codes = quantized_input(graph, *node); codes != kNoValue) {
      reads_codes[value] = is_codes[codes] = true;
    }
    // A gather of single elements computes its indices on the way.
    if (is_axis_reduction(*node) || (node->op == Op::Gather && graph.rank(node->operands[0]) == 1))
      roots[value] = value;
    if (!is_elementwise(*node)) continue;
    if (is_residual_of_norm(planner, *node)) {
      deferred[value] = true;
      continue;
    }
    roots[value] = value;
    if (planner.is_output(value) || is_codes[value]) continue;
    const std::span<const Node* const> all_users = planner.users(value);
    users.assign(all_users.begin(), all_users.end());
    std::erase_if(
        users, [&](const Node* user) { return reads_codes[user->result()] && user->operands[0] == value; });
    if (users.empty()) {
      deferred[value] = true;
      continue;
    }
    const ValueId root = roots[users[0]->result()];
    const auto shares_chain = [&](const Node* user) {
      if (user->op == Op::Gather && user->operands[0] == value) return false;
      return roots[user->result()] == root &&
             (is_axis_reduction(*user) || graph.type(user->result()).dims == graph.type(value).dims);
    };
    if (root == kNoValue || sizes[root] == kMaxChainNodes ||
        !std::all_of(users.begin(), users.end(), shares_chain)) {
      continue;
    }
    roots[value] = root;
    ++sizes[root];
    deferred[value] = true;
  }
  return deferred;
}

void plan_elementwise(Planner& planner, const Node& node) {
  const ValueId value = node.result();
  ChainBuilder builder(planner, planner.graph().shape(value));
  const Term root = builder.compute(node);
  const View result = planner.write(value, builder.natural_order(planner.preferred_order(value)));
  emit_chain(planner, builder.name(), builder, root, result);
}

void emit_cast(Planner& planner, const View& source, const View& destination) {
  ChainBuilder builder(planner, source.shape);
  emit_chain(planner, "cast", builder, builder.cast(builder.leaf(source), destination.dtype), destination);
}

View converted(Planner& planner, const View& source, DType dtype) {
  if (source.dtype == dtype) return source;
  View result = planner.temporary(dtype, source.shape, source.order());
  emit_cast(planner, source, result);
  return result;
}

WorkingResult::WorkingResult(Planner& planner, ValueId value, const AxisOrder& order)
    : planner_(planner), result_(planner.write(value, order)), view_(result_) {
  if (is_half(view_.dtype)) view_ = planner.temporary(DType::Float32, view_.shape, order);
}

void WorkingResult::emit(std::string name, StepFunction run) const {
  planner_.emit(std::move(name), std::move(run));
  if (view_.dtype != result_.dtype) emit_cast(planner_, view_, result_);
}

View read_working(Planner& planner, ValueId value, const AxisOrder& order) {
  return converted(planner, planner.read_dense(value, order), working_dtype(planner.graph().dtype(value)));
}

}  // namespace mg::cpu
