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

// Walks the nodes in order. One without a kernel joins the open segment. A kernel that needs nothing of that
// segment runs ahead of it, and any other waits. The segment closes when a node needs what a waiting kernel
// makes.
class Planner {
 public:
  Planner(KernelChoice choice, const System& system)
      : system_(system),
        graph_(std::move(choice.graph)),
        kernels_(std::move(choice.kernels)),
        is_absorbed_(std::move(choice.is_absorbed)),
        schedule_(graph_,
                  {.compute = nullptr,
                   .copy = [this](const View& from, const View& to) { add_copy(from, to); },
                   .add_constant = [this](const TensorData& constant) { return add_constant(constant); }}),
        is_open_(graph_.value_count()),
        is_waiting_(graph_.value_count()),
        is_kernel_result_(graph_.value_count()),
        is_kernel_operand_(graph_.value_count()),
        is_in_place_(graph_.value_count()) {}

  Plan run() && {
    find_values_that_meet_kernels();
    for (const Node& node : graph_.nodes()) {
      if (is_absorbed_[node.result()] && !kernels_.contains(node.result())) continue;
      if (is_kernel_result_[node.result()]) {
        add_or_defer(node);
      } else if (may_only_rename(node) && !system_.holds(Assumption::SelectCopies)) {
        if (is_open_[node.operands[0]]) catch_up();
        schedule_.plan_view(node);  // so a copy delivers it
      } else {
        if (std::ranges::any_of(node.operands, [&](ValueId operand) { return is_waiting_[operand]; }))
          catch_up();
        open_.push_back(&node);
        is_open_[node.result()] = true;
      }
    }
    catch_up();
    schedule_.deliver_outputs();
    finish_segments();
    find_strided_ends();
    plan_.memory = schedule_.place_in_buffers();
    return std::move(plan_);
  }

 private:
  // A reshape of a kernel's result needs no step.
  void find_values_that_meet_kernels() {
    for (const auto& [first, kernel] : kernels_) {
      for (const KernelJob& job : kernel.jobs) {
        is_kernel_result_[job.result] = true;
        is_in_place_[job.result] = job.is_in_place();
        for (const ValueId operand : job.operands) is_kernel_operand_[operand] = true;
      }
    }
    for (const Node& node : graph_.nodes()) {
      if (node.op == Op::Reshape) is_kernel_result_[node.result()] = is_kernel_result_[node.operands[0]];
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
        const bool keeps_memory = user->op == Op::Reshape || is_in_place_[user->result()];
        if (keeps_memory && user->operands[0] == value) pending.push_back(user->result());
      }
    }
    return temporary_for(result);
  }

  View read_as(ValueId value, const Shape& shape) {
    return View::dense(schedule_.read(value).ref, graph_.dtype(value), shape, row_major(shape.size()));
  }

  // The first update of a chain starts from a copy of the input. A run leaves it out if the two are one.
  View memory_for_update(const KernelJob& job) {
    const View source = read_as(job.operands[0], graph_.shape(job.result));
    if (schedule_.placement(source.ref.block).kind == Placement::Kind::Output) return source;
    const View target = memory_for_kernel(job.result);
    schedule_.allow_in_place(target, source);
    add_copy(source, target);
    schedule_.tick();
    return target;
  }

  // For a node at which a kernel runs, or a reshape of a kernel's result.
  void add_or_defer(const Node& node) {
    const auto is_late = [&](ValueId value) { return is_open_[value] || is_waiting_[value]; };
    // The open segment, or a kernel that waits for it, may read what an update is about to change.
    const auto must_wait = [&](const KernelJob& job) {
      return (job.is_in_place() && !open_.empty()) || std::ranges::any_of(job.operands, is_late);
    };
    const auto found = kernels_.find(node.result());
    if (found == kernels_.end()) {
      is_waiting_[node.result()] = is_late(node.operands[0]);
      if (!is_waiting_[node.result()]) schedule_.plan_view(node);
    } else if (std::ranges::any_of(found->second.jobs, must_wait)) {
      for (const KernelJob& job : found->second.jobs) is_waiting_[job.result] = true;
    } else {
      add_kernel(found->second);
    }
    if (is_waiting_[node.result()]) waiting_.push_back(&node);
  }

  void catch_up() {
    close_segment();
    is_waiting_.assign(is_waiting_.size(), false);
    for (const Node* node : std::exchange(waiting_, {})) add_or_defer(*node);
  }

  void add_kernel(MetalKernel& kernel) {
    Step step{StepKind::Kernel, {}, {}, nullptr, std::nullopt};
    for (const KernelJob& job : kernel.jobs) {
      if (job.is_in_place()) schedule_.define(job.result, memory_for_update(job));
    }
    for (const KernelJob& job : kernel.jobs) {
      step.writes.push_back(job.is_in_place() ? schedule_.locate(job.result) : memory_for_kernel(job.result));
      if (!job.is_in_place()) schedule_.define(job.result, step.writes.back());
      if (job.partials > 0) step.writes.push_back(schedule_.temporary(DType::Float32, {job.partials}, {0}));
      const Graph& body = *job.body.graph;
      for (size_t i = job.first_operand(); i < job.operands.size(); ++i) {
        // Strides are by the axes that the job knows.
        step.reads.push_back(std::ranges::count(job.strided, i, &StridedBuffer::buffer) > 0
                                 ? read_as(job.operands[i], body.shape(body.inputs()[i].value))
                                 : schedule_.read(job.operands[i]));
      }
    }
    step.kernel = std::move(kernel);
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
      } else if (is_kernel_operand_[result] || std::any_of(users.begin(), users.end(), [&](const Node* user) {
                   return !is_open_[user->result()] && !is_absorbed_[user->result()];
                 })) {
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
      const auto follows = [&](size_t buffer) {
        return !step.kernel || step.kernel->launch.follows_strides(buffer);
      };
      for (size_t i = 0; i < step.reads.size(); ++i)
        note(step.reads[i],
             step.graph ? tolerates[step.graph->inputs()[i].value] : follows(step.writes.size() + i));
      for (size_t i = 0; i < step.writes.size(); ++i)
        note(step.writes[i], step.graph ? tolerates[step.graph->outputs()[i].value] : follows(i));
    }
  }

  const System& system_;
  const Graph graph_;
  std::unordered_map<ValueId, MetalKernel> kernels_;
  const std::vector<bool> is_absorbed_;
  Schedule schedule_;
  Plan plan_;
  std::vector<const Node*> open_;
  std::vector<const Node*> waiting_;
  std::vector<bool> is_open_;  // by value, as the rest are
  std::vector<bool> is_waiting_;
  std::vector<bool> is_kernel_result_;
  std::vector<bool> is_kernel_operand_;
  std::vector<bool> is_in_place_;
};

}  // namespace

Plan make_plan(const Graph& graph, const System& system, const KernelWorks& works) {
  return Planner(choose_kernels(graph, works), system).run();
}

}  // namespace mg::metal
