#include "metal/planner.h"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "metal/workarounds/workarounds.h"
#include "schedule/schedule.h"

namespace mg::metal {
namespace {

// Walks the nodes in order. One without a kernel joins the open segment, which closes when a kernel needs a
// result of it. A kernel that needs none runs ahead of it.
class Planner {
 public:
  Planner(KernelChoice choice, const System& system)
      : system_(system),
        graph_(std::move(choice.graph)),
        kernels_(std::move(choice.kernels)),
        schedule_(graph_,
                  {.compute = nullptr,
                   .copy = [this](const View& from, const View& to) { add_copy(from, to); },
                   .add_constant = [this](const TensorData& constant) { return add_constant(constant); }}),
        is_open_(graph_.value_count()),
        meets_kernel_(graph_.value_count()) {}

  Plan run() && {
    find_values_that_meet_kernels();
    for (const Node& node : graph_.nodes()) {
      if (const auto kernel = kernels_.find(node.result()); kernel != kernels_.end()) {
        add_kernel(node, kernel->second);
      } else if (node.op == Op::Reshape && meets_kernel_[node.result()] && !is_open_[node.operands[0]]) {
        schedule_.plan_view(node);
      } else if (may_only_rename(node) && !system_.holds(Assumption::SelectCopies)) {
        if (is_open_[node.operands[0]]) close_segment();
        schedule_.plan_view(node);  // so a copy delivers it
      } else {
        open_.push_back(&node);
        is_open_[node.result()] = true;
      }
    }
    close_segment();
    schedule_.deliver_outputs();
    finish_segments();
    find_strided_ends();
    plan_.memory = schedule_.place_in_buffers();
    return std::move(plan_);
  }

 private:
  // The operands and results of kernels, and their reshapes, which need no step.
  void find_values_that_meet_kernels() {
    for (const Node& node : graph_.nodes()) {
      meets_kernel_[node.result()] =
          kernels_.contains(node.result()) || (node.op == Op::Reshape && meets_kernel_[node.operands[0]]);
    }
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      if (kernels_.contains(node->result()) || (node->op == Op::Reshape && meets_kernel_[node->result()])) {
        for (const ValueId operand : node->data_operands()) meets_kernel_[operand] = true;
      }
    }
  }

  // Whether the node makes an output from a feed, a constant, or a value that may be another result.
  bool may_only_rename(const Node& node) const {
    return node.op == Op::Reshape && schedule_.is_output(node.result()) &&
           (!graph_.producer(node.operands[0]) || !schedule_.sole_user(node.operands[0]));
  }

  int64_t add_constant(const TensorData& constant) {
    plan_.constants.push_back(constant);
    return std::ssize(plan_.constants) - 1;
  }

  void add_copy(const View& source, const View& destination) {
    plan_.steps.push_back({StepKind::Copy, {source}, {destination}, nullptr, std::nullopt});
  }

  View temporary_for(ValueId value) {
    return schedule_.temporary(graph_.dtype(value), graph_.shape(value), row_major(graph_.rank(value)));
  }

  // The memory of the output that a kernel's result becomes, by reshapes and updates in place, if there is
  // one.
  View memory_for_kernel(ValueId result) {
    for (std::vector<ValueId> pending{result}; !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (schedule_.is_output(value)) {
        const Ref output = schedule_.memory_for(value, row_major(graph_.rank(value))).ref;
        schedule_.touch(output.block);
        return View::dense(output, graph_.dtype(result), graph_.shape(result),
                           row_major(graph_.rank(result)));
      }
      for (const Node* user : schedule_.users(value)) {
        const auto kernel = kernels_.find(user->result());
        const bool keeps_memory =
            kernel == kernels_.end() ? user->op == Op::Reshape : kernel->second.in_place;
        if (keeps_memory && user->operands[0] == value) pending.push_back(user->result());
      }
    }
    return temporary_for(result);
  }

  // The first update of a chain starts from a copy of the input. A run leaves it out if the two are one.
  View memory_for_update(const Node& node) {
    const View source = schedule_.read(node.operands[0]);
    if (schedule_.placement(source.ref.block).kind == Placement::Kind::Output) return source;
    const View target = memory_for_kernel(node.result());
    schedule_.allow_in_place(target, source);
    add_copy(source, target);
    schedule_.tick();
    return target;
  }

  void add_kernel(const Node& node, const NodeKernel& kernel) {
    // The open segment may read what an update is about to change.
    if (kernel.in_place || std::any_of(node.operands.begin(), node.operands.end(),
                                       [&](ValueId operand) { return is_open_[operand]; })) {
      close_segment();
    }
    const View result = kernel.in_place ? memory_for_update(node) : memory_for_kernel(node.result());
    schedule_.define(node.result(), result);
    Step step{StepKind::Kernel, {}, {result}, nullptr, kernel};
    for (const ValueId operand : kernel.operands) step.reads.push_back(schedule_.read(operand));
    plan_.steps.push_back(std::move(step));
    schedule_.tick();
  }

  void close_segment() {
    if (open_.empty()) return;
    Step step{StepKind::Segment, {}, {}, nullptr, std::nullopt};
    Graph segment;
    GraphCopier copier(graph_, segment);
    std::vector<NamedValue> outputs;
    for (const Node* node : open_) {
      for (const ValueId operand : node->operands) {
        if (copier.is_bound(operand) || graph_.constant(operand)) continue;
        copier.add_input(str("input", step.reads.size()), operand);
        step.reads.push_back(schedule_.read(operand));
      }
      copier.copy(*node);
      const ValueId result = node->result();
      const std::span<const Node* const> users = schedule_.users(result);
      if (schedule_.is_output(result)) {
        step.writes.push_back(schedule_.write(result, row_major(graph_.rank(result))));
      } else if (std::any_of(users.begin(), users.end(),
                             [&](const Node* user) { return !is_open_[user->result()]; })) {
        step.writes.push_back(temporary_for(result));
        schedule_.define(result, step.writes.back());
      } else {
        continue;
      }
      outputs.push_back({str("output", outputs.size()), copier[result]});
    }
    segment.set_outputs(std::move(outputs));
    step.graph = std::make_shared<Graph>(apply_workarounds(segment, system_));
    plan_.steps.push_back(std::move(step));
    schedule_.tick();
    for (const Node* node : std::exchange(open_, {})) is_open_[node->result()] = false;
  }

  // Several segments are fed all their constants but scalars, so that equal layers have equal graphs.
  void finish_segments() {
    const auto is_segment = [](const Step& step) { return step.kind == StepKind::Segment; };
    const bool several = std::count_if(plan_.steps.begin(), plan_.steps.end(), is_segment) > 1;
    std::unordered_map<std::string, GraphPtr> by_text;
    for (Step& step : plan_.steps) {
      if (!is_segment(step)) continue;
      feed_constants(step, [&](const TensorData& constant) {
        return several ? constant.count() > 1 : constant.nbytes() > kMaxEmbeddedBytes;
      });
      if (several) step.graph = by_text.try_emplace(dump(*step.graph), step.graph).first->second;
    }
  }

  template <class IsFed>
  void feed_constants(Step& step, IsFed is_fed) {
    const Graph& source = *step.graph;
    auto target = std::make_shared<Graph>();
    GraphCopier copier(source, *target);
    copier.copy_inputs();
    std::unordered_map<ValueId, ValueId> input_for;
    for (const Node& node : source.nodes()) {
      ValueIds operands;
      for (const ValueId operand : node.operands) {
        const TensorData* constant = source.constant(operand);
        if (operands.size() >= node.data_operands().size() || !constant || !is_fed(*constant)) {
          operands.push_back(copier[operand]);
          continue;
        }
        const auto [entry, added] = input_for.try_emplace(operand);
        if (added) {
          entry->second = target->add_input(str("input", step.reads.size()), source.type(operand));
          step.reads.push_back(
              schedule_.derived_constant(add_constant(*constant), constant->dtype, constant->shape));
        }
        operands.push_back(entry->second);
      }
      target->set_source(node.source);
      copier.bind(node.result(), target->add(node.op, std::move(operands), node.attrs));
    }
    copier.copy_outputs();
    step.graph = std::move(target);
  }

  void find_strided_ends() {
    plan_.strided_inputs.assign(graph_.inputs().size(), true);
    plan_.strided_outputs.assign(graph_.outputs().size(), true);
    const auto note = [&](const View& view, bool follows_strides) {
      const auto [kind, position] = schedule_.placement(view.ref.block);
      const bool is_input = kind == Placement::Kind::Input;
      if (!is_input && kind != Placement::Kind::Output) return;
      const ValueId value = (is_input ? graph_.inputs() : graph_.outputs())[position].value;
      if (!follows_strides || view.shape != graph_.shape(value))
        (is_input ? plan_.strided_inputs : plan_.strided_outputs)[position] = false;
    };
    for (const Step& step : plan_.steps) {
      const std::vector<bool> tolerates = step.graph ? tolerates_strides(*step.graph) : std::vector<bool>();
      const bool follows = !step.kernel || step.kernel->follows_strides;
      for (size_t i = 0; i < step.reads.size(); ++i)
        note(step.reads[i], step.graph ? tolerates[step.graph->inputs()[i].value] : follows);
      for (size_t i = 0; i < step.writes.size(); ++i)
        note(step.writes[i], step.graph ? tolerates[step.graph->outputs()[i].value] : follows);
    }
  }

  const System& system_;
  const Graph graph_;
  const std::unordered_map<ValueId, NodeKernel> kernels_;
  Schedule schedule_;
  Plan plan_;
  std::vector<const Node*> open_;
  std::vector<bool> is_open_;  // by value
  std::vector<bool> meets_kernel_;
};

}  // namespace

Plan make_plan(const Graph& graph, const System& system, const KernelWorks& works) {
  return Planner(choose_kernels(graph, works), system).run();
}

}  // namespace mg::metal
