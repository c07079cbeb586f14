#include "cpu/program.h"

#include <chrono>

#include "base/error.h"
#include "base/host.h"
#include "cpu/planner.h"
#include "memory/copy.h"
#include "memory/stats.h"

namespace mg::cpu {
namespace {

constexpr int64_t kStackArenaSize = 4096;
constexpr size_t kMaxStridedPlans = 4;

int64_t element_stride(const TensorData& data, size_t axis) {
  return data.shape[axis] == 1 ? 0 : data.strides[axis] / itemsize(data.dtype);
}

bool have_strides(std::span<const TensorData> inputs, const std::vector<Ints>& strides) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < inputs[i].rank(); ++axis) {
      if (element_stride(inputs[i], axis) != strides[i][axis]) return false;
    }
  }
  return true;
}

// Whether the plan can bear every output that shares an input's memory.
bool allows_sharing(const Plan& plan, std::span<const TensorData> inputs,
                    std::span<const TensorData> outputs) {
  for (size_t output = 0; output < outputs.size(); ++output) {
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (outputs[output].address() == inputs[input].address() && !plan.memory.can_overwrite(output, input))
        return false;
    }
  }
  return true;
}

[[gnu::noinline]] void run_timed(const Step& step, const Frame& frame, std::vector<ProfileEntry>& profile) {
  const auto start = std::chrono::steady_clock::now();
  step.run(frame);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  profile.push_back({step.name, step.node->source ? *step.node->source : "", elapsed.count()});
}

void run_steps(const Plan& plan, const Frame& frame, std::vector<ProfileEntry>* profile) {
  for (const Step& step : plan.steps) {
    if (step.checks_interrupt) check_interrupt();
    if (profile) {
      run_timed(step, frame, *profile);
    } else {
      step.run(frame);
    }
  }
}

}  // namespace

CpuProgram::CpuProgram(GraphPtr graph, std::shared_ptr<SharedState> shared)
    : graph_(std::move(graph)),
      shared_(std::move(shared)),
      plan_(Planner::plan(*graph_, shared_->weights, shared_->options, {})) {}

std::string CpuProgram::dump() const {
  std::string text = str("arena: ", plan_.memory.arena_size, " bytes\n");
  for (const Step& step : plan_.steps) {
    text += str("step ", step.name, ": ", graph_->describe(step.node->result()), "\n");
  }
  return text;
}

std::vector<PlannedStep> CpuProgram::steps() const {
  std::vector<PlannedStep> steps;
  steps.reserve(plan_.steps.size());
  for (const Step& step : plan_.steps)
    steps.push_back({step.name == "copy" ? StepKind::Copy : StepKind::Kernel, step.name});
  return steps;
}

void CpuProgram::run(std::span<const TensorData> inputs, std::span<const TensorData> outputs,
                     std::vector<ProfileEntry>* profile) {
  for (const TensorData& input : inputs) {
    if (!input.is_dense()) return run_strided(inputs, outputs, profile);
  }
  run_plan(plan_, inputs.data(), outputs.data(), profile);
}

void CpuProgram::run_strided(std::span<const TensorData> inputs, std::span<const TensorData> outputs,
                             std::vector<ProfileEntry>* profile) {
  const std::shared_ptr<const StridedPlan> strided = strided_plan(inputs);
  if (allows_sharing(strided->plan, inputs, outputs)) {
    return run_plan(strided->plan, inputs.data(), outputs.data(), profile);
  }
  // `can_overwrite` spoke for the dense plan.
  std::vector<TensorData> dense(inputs.begin(), inputs.end());
  for (TensorData& input : dense) {
    if (input.is_dense()) continue;
    input = dense_copy(input);
    count_copy(input.nbytes());
  }
  run_plan(plan_, dense.data(), outputs.data(), profile);
}

std::shared_ptr<const CpuProgram::StridedPlan> CpuProgram::strided_plan(std::span<const TensorData> inputs) {
  std::unique_lock lock(mutex_);
  for (const auto& known : strided_plans_) {
    if (have_strides(inputs, known->input_strides)) return known;
  }
  lock.unlock();
  auto made = std::make_shared<StridedPlan>();
  for (const TensorData& input : inputs) {
    Ints& strides = made->input_strides.emplace_back();
    for (size_t axis = 0; axis < input.rank(); ++axis) strides.push_back(element_stride(input, axis));
  }
  made->plan = Planner::plan(*graph_, shared_->weights, shared_->options, made->input_strides);
  lock.lock();
  if (strided_plans_.size() == kMaxStridedPlans) strided_plans_.erase(strided_plans_.begin());
  strided_plans_.push_back(made);
  return made;
}

void CpuProgram::run_plan(const Plan& plan, const TensorData* inputs, const TensorData* outputs,
                          std::vector<ProfileEntry>* profile) {
  if (plan.memory.arena_size <= kStackArenaSize) {
    alignas(64) std::byte arena[kStackArenaSize];
    run_steps(plan,
              {plan.memory.placements.data(), plan.constants.data(), arena, inputs, outputs,
               shared_->options.threads},
              profile);
  } else {
    const ArenaPool::Lease arena(shared_->arenas, plan.memory.arena_size);
    run_steps(plan,
              {plan.memory.placements.data(), plan.constants.data(), arena.address(), inputs, outputs,
               shared_->options.threads},
              profile);
  }
}

}  // namespace mg::cpu
