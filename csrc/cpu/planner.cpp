#include "cpu/planner.h"

#include "cpu/constant_expression.h"
#include "cpu/steps/steps.h"

namespace mg::cpu {
namespace {

// Bytes that steps touch between two checks for an interrupt.
constexpr int64_t kBytesPerInterruptCheck = 1 << 18;
constexpr int64_t kArenaAlignment = 64;

}  // namespace

Planner::Planner(const Graph& graph, WeightCache& weights, const CompilerOptions& options,
                 std::span<const Ints> input_strides)
    : graph_(graph), weights_(weights), options_(options), schedule_(graph, callbacks(), input_strides) {}

Schedule::Callbacks Planner::callbacks() {
  return {
      .compute = [this](const Node& node) { compute(node); },
      .copy = [this](const View& source,
                     const View& destination) { emit_copy(*this, counted(source), counted(destination)); },
      .add_constant =
          [this](const TensorData& constant) {
            constants_.push_back(&constant);
            return std::ssize(constants_) - 1;
          }};
}

Plan Planner::plan(const Graph& graph, WeightCache& weights, const CompilerOptions& options,
                   std::span<const Ints> input_strides) {
  Planner planner(graph, weights, options, input_strides);
  planner.deferred_ = choose_deferred(planner);
  for (const Node& node : graph.nodes()) planner.visit(node);
  planner.plan_.memory = planner.schedule_.place_in_arena(kArenaAlignment);
  for (const TensorData* constant : planner.constants_)
    planner.plan_.constants.push_back(constant->address());
  return std::move(planner.plan_);
}

void Planner::visit(const Node& node) {
  if (schedule_.is_absorbed(node)) return;
  // What depends on constants alone is computed only if it is read, since a step may pack the constant
  // itself.
  if (deferred_[node.result()] ||
      (!is_output(node.result()) && is_constant_expression(graph_, node.result())))
    return schedule_.postpone(node);
  node_ = &node;
  compute(node);
  schedule_.tick();
  schedule_.deliver_outputs();
}

void Planner::compute(const Node& node) {
  if (!schedule_.plan_view(node)) plan_step(*this, node);
}

const Node* Planner::deferred(ValueId value) const {
  return schedule_.is_postponed(value) && deferred_[value] ? graph_.producer(value) : nullptr;
}

View Planner::counted(View view) {
  unchecked_bytes_ += std::min(view.nbytes(), kBytesPerInterruptCheck);
  return view;
}

View Planner::aligned(View view) {
  const Placement& place = schedule_.placement(view.ref.block);
  if (place.kind == Placement::Kind::Constant && !constants_[place.position]->is_aligned()) {
    const std::shared_ptr<const TensorData> copy = weights_.aligned(*constants_[place.position]);
    plan_.aligned_constants.push_back(copy);
    constants_[place.position] = copy.get();
  }
  return view;
}

View Planner::read_unaligned(ValueId value) { return counted(schedule_.read(value)); }

View Planner::read(ValueId value) { return aligned(read_unaligned(value)); }

View Planner::read_dense(ValueId value) { return read_dense(value, row_major(graph_.rank(value))); }

View Planner::read_dense(ValueId value, const AxisOrder& order) {
  return aligned(counted(schedule_.read_dense(value, order)));
}

View Planner::read_rows(ValueId value) {
  return schedule_.locate(value).has_dense_rows() ? read(value) : read_dense(value);
}

View Planner::write(ValueId value) { return write(value, row_major(graph_.rank(value))); }

View Planner::write(ValueId value, const AxisOrder& order) { return counted(schedule_.write(value, order)); }

View Planner::write_rows(ValueId value) {
  const std::optional<AxisOrder>& order = preferred_order(value);
  const bool keeps_rows = order && !order->empty() && order->back() + 1 == std::ssize(*order);
  return keeps_rows ? write(value, *order) : write(value);
}

void Planner::emit(std::string name, StepFunction run) {
  const bool checks_interrupt = unchecked_bytes_ >= kBytesPerInterruptCheck;
  if (checks_interrupt) unchecked_bytes_ = 0;
  plan_.steps.push_back({std::move(run), std::move(name), node_, checks_interrupt});
}

}  // namespace mg::cpu
