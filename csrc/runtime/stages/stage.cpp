#include "runtime/stages/stage.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/host.h"
#include "memory/copy.h"
#include "passes/pipeline.h"
#include "runtime/stages/padded_run.h"

namespace mg {
namespace {

using Origin = Specialization::Origin;
using Checks = std::shared_ptr<const std::vector<IndexCheck>>;

// The first word of a key in the cache.
constexpr int64_t kExactKey = 0;
constexpr int64_t kPaddedKey = 1;

// The cache thrashes when it has turned over this often, and still misses more than it hits.
constexpr int64_t kThrashingTurnovers = 2;
constexpr int64_t kThrashingMinimum = 16;

TensorData allocate_like(Device& device, const TensorData& layout) {
  return {device.allocate(layout.nbytes()), layout.dtype, layout.shape, layout.strides, 0, nullptr};
}

void run_in_parts(const Specialization& specialization, const Checks& checks, Submission& submission,
                  std::span<const TensorData> inputs, std::span<TensorData> outputs) {
  Device& device = submission.device();
  TensorData report;
  if (checks) report = allocate_like(device, specialization.outputs.back().data);
  const auto destination = [&](size_t i) -> const TensorData& {
    return i < outputs.size() ? outputs[i] : report;
  };
  const auto overwritten = [&](const TensorData& input) {
    return std::any_of(outputs.begin(), outputs.end(),
                       [&](const TensorData& output) { return may_overlap(input, output); });
  };

  // What is copied rather than computed, with any input that is about to be overwritten saved first.
  std::vector<std::pair<size_t, TensorData>> copies;
  std::vector<TensorData> program_outputs;
  for (size_t i = 0; i < specialization.outputs.size(); ++i) {
    const Specialization::Output& output = specialization.outputs[i];
    if (output.origin == Origin::Program) {
      program_outputs.push_back(destination(i));
    } else if (output.origin != Origin::Input) {
      copies.emplace_back(i, output.origin == Origin::Constant ? output.data : outputs[output.index]);
    } else if (const TensorData& input = inputs[output.index]; !overwritten(input)) {
      copies.emplace_back(i, input);
    } else if (!same_view(input, destination(i))) {
      submission.copy(input, copies.emplace_back(i, allocate_like(device, output.data)).second);
    }
  }
  if (specialization.program) {
    std::vector<TensorData> program_inputs;
    program_inputs.reserve(specialization.program_inputs.size());
    for (const uint32_t i : specialization.program_inputs) program_inputs.push_back(inputs[i]);
    submission.run(specialization.program, program_inputs, program_outputs);
  }
  for (const auto& [i, source] : copies) {
    if (!same_view(source, destination(i))) submission.copy(source, destination(i));
  }
  if (report.buffer) {
    submission.check_later(report, [checks](const TensorData& host) { verify_indices(host, *checks); });
  }
}

void run_static(const Specialization& specialization, const Checks& checks, Submission& submission,
                std::span<const TensorData> inputs, std::span<TensorData> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].buffer) outputs[i] = allocate_like(submission.device(), specialization.outputs[i].data);
  }
  if (specialization.is_whole) {
    submission.run(specialization.program, inputs, outputs);
  } else {
    run_in_parts(specialization, checks, submission, inputs, outputs);
  }
}

}  // namespace

Stage::Stage(GraphPtr graph, CompileContext& context)
    : graph_(std::move(graph)),
      context_(context),
      decides_extent_(values_deciding_extents(*graph_)),
      cache_(context.max_specializations),
      rounding_(*graph_, decides_extent_, context.rounds, context.max_specializations) {
  for (uint32_t i = 0; i < graph_->inputs().size(); ++i) {
    if (decides_extent_[graph_->inputs()[i].value]) key_inputs_.push_back(i);
  }
}

std::shared_ptr<const Specialization> Stage::specialization(std::span<const TensorData> inputs,
                                                            Submission& submission, bool may_round) {
  SpecializationCache::Key key{kExactKey};
  for (const TensorData& input : inputs) {
    for (const int64_t extent : input.shape) key.push_back(extent);
  }
  std::vector<TensorData> key_values;
  for (const uint32_t i : key_inputs_)
    rounding::append_elements(key, key_values.emplace_back(submission.read(inputs[i])));
  if (auto found = cache_.find(key)) return found;

  const std::vector<InputBinding> bindings = bind(inputs, key_values);
  if (rounding_.is_on() && may_round) {
    if (auto found = rounded(key, bindings)) return found;
  } else if (rounding_.is_on()) {
    rounding_.note(bindings);
  }
  return compile(key, [&] { return run_passes(*graph_, decides_extent_, bindings); });
}

std::vector<InputBinding> Stage::bind(std::span<const TensorData> inputs,
                                      std::span<const TensorData> key_values) const {
  std::vector<InputBinding> bindings;
  for (const TensorData& input : inputs) bindings.push_back({input.shape, std::nullopt});
  // Copied, because the caller may change its array after this call.
  for (size_t i = 0; i < key_inputs_.size(); ++i) bindings[key_inputs_[i]].value = dense_copy(key_values[i]);
  return bindings;
}

GuardedGraph Stage::run_passes(const Graph& graph, const std::vector<bool>& decides_extent,
                               std::span<const InputBinding> inputs) const {
  return specialize(graph, decides_extent, inputs, [&](const Graph& owner, const Node& node) {
    return context_.device.has_fused(owner, node);
  });
}

std::shared_ptr<const Specialization> Stage::rounded(const SpecializationCache::Key& key,
                                                     std::span<const InputBinding> inputs) {
  std::shared_ptr<const RoundingPolicy::Decision> decision = rounding_.find(key);
  if (!decision) decision = rounding_.decide(key, inputs);
  if (!decision) return nullptr;
  const SpecializationCache::Key padded_key{kPaddedKey, decision->program};
  std::shared_ptr<const Specialization> padded = cache_.find(padded_key);
  try {
    if (!padded) {
      padded = compile(padded_key, [&] {
        const Graph graph = rounding_.padded_graph(*decision, inputs);
        std::vector<InputBinding> capacities;
        for (const NamedValue& input : graph.inputs()) capacities.push_back({graph.shape(input.value)});
        return run_passes(graph, values_deciding_extents(graph), capacities);
      });
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Usage) throw;
    // Exact shapes either work, or raise their own error.
    rounding_.give_up(*decision, error.message());
    return nullptr;
  }
  return with_real_shapes(std::move(padded), {decision, &decision->shapes});
}

std::optional<std::vector<TensorData>> Stage::prepare(std::span<const TensorData> inputs,
                                                      const Preparation& how) {
  std::vector<TensorData> key_values;
  for (const uint32_t i : key_inputs_) {
    if (inputs[i].buffer) key_values.push_back(inputs[i]);
  }
  std::vector<TensorData> outputs;
  if (key_values.size() < key_inputs_.size()) {
    for (const NamedValue& output : graph_->outputs()) {
      if (!graph_->type(output.value).is_static()) return std::nullopt;
      outputs.push_back(TensorData::dense(nullptr, graph_->dtype(output.value), graph_->shape(output.value)));
    }
    return outputs;
  }
  if (how.visit) how.visit(run_passes(*graph_, decides_extent_, bind(inputs, key_values)).graph);
  Submission idle(context_.device);
  const std::shared_ptr<const Specialization> found = specialization(inputs, idle, how.may_round);
  for (size_t i = 0; i < graph_->outputs().size(); ++i) outputs.push_back(found->outputs[i].data);
  return outputs;
}

std::shared_ptr<const Specialization> Stage::compile(const SpecializationCache::Key& key,
                                                     const std::function<GuardedGraph()>& make_graph) {
  std::shared_ptr<const Specialization> result;
  std::shared_ptr<const Specialization> evicted;
  {
    std::unique_lock lock(context_.compiling, std::defer_lock);
    while (!lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(50)))
      check_interrupt();
    if (auto found = cache_.find(key)) return found;
    result = compile_specialization(make_graph(), context_);
    evicted = cache_.insert(key, result);
  }
  warn_if_thrashing();
  return result;
}

void Stage::warn_if_thrashing() const {
  const CacheInfo counts = cache_.info();
  const bool thrashing = counts.evictions >= std::max(kThrashingMinimum, kThrashingTurnovers * counts.size) &&
                         counts.misses > counts.hits;
  if (!thrashing || context_.warned_of_thrashing.exchange(true)) return;
  const std::string obstacle = rounding_.obstacle();
  warn(str("this executable has compiled ", counts.misses, " times for changing shapes, and keeps only ",
           counts.size, obstacle.empty() ? "" : "; a dimension could not be rounded because of " + obstacle,
           "; pad inputs to a few sizes, or raise max_specializations"));
}

void check_destination(const std::string& name, const TensorData& destination, const Shape& shape) {
  if (destination.shape != shape)
    fail(ErrorKind::Shape, "out['", name, "'] must have shape ", shape, ", not ", destination.shape);
}

void Stage::run(const Specialization& specialization, Submission& submission,
                std::span<const TensorData> inputs, std::span<TensorData> outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].buffer)
      check_destination(graph_->outputs()[i].name, outputs[i], specialization.outputs[i].data.shape);
  }
  if (!specialization.padded)
    return run_static(specialization, specialization.checks, submission, inputs, outputs);
  PaddedRun padded(specialization, submission, inputs, outputs);
  run_static(*specialization.padded, specialization.checks, submission, padded.inputs, padded.outputs);
  padded.deliver();
}

}  // namespace mg
