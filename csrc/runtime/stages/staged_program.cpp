#include "runtime/stages/staged_program.h"

#include <algorithm>

#include "base/element.h"
#include "base/error.h"
#include "passes/fold.h"

namespace mg {
namespace {

using Origin = Specialization::Origin;

std::vector<TensorData> data_of(const StagedProgram::Values& values) {
  std::vector<TensorData> data;
  data.reserve(values.size());
  for (const StagedProgram::Value& value : values) data.push_back(value.data);
  return data;
}

int64_t read_single(Submission& submission, const TensorData& data, const Node& node) {
  if (data.count() != 1) {
    fail(ErrorKind::Shape, Graph::describe(node), ": a condition or count must have one element, not shape ",
         data.shape);
  }
  return load_int64(data.dtype, submission.read(data).address());
}

StagedProgram::Values borrowed(StagedProgram::Values values) {
  for (StagedProgram::Value& value : values) value.owned = false;
  return values;
}

// A new one for each iteration, as the device may still be reading the last.
TensorData make_counter(Device& device, int64_t value) {
  TensorData counter = device.allocate_tensor(DType::Int64, {});
  if (!counter.buffer->host_visible()) counter = TensorData::allocate(DType::Int64, {});
  *counter.as<int64_t>() = value;
  return counter;
}

// The static types of a node's results, as tensors without memory.
std::optional<std::vector<TensorData>> static_results(const Graph& graph, const Node& node) {
  std::vector<TensorData> results;
  for (const ValueId result : node.results) {
    if (!graph.type(result).is_static()) return std::nullopt;
    results.push_back(TensorData::dense(nullptr, graph.dtype(result), graph.shape(result)));
  }
  return results;
}

bool same_shapes(std::span<const TensorData> a, std::span<const TensorData> b) {
  return std::equal(a.begin(), a.end(), b.begin(),
                    [](const TensorData& x, const TensorData& y) { return x.shape == y.shape; });
}

// The shapes of a control-flow node's results, when no branch or trip count can change them.
std::optional<std::vector<TensorData>> prepare_control(const Node& node,
                                                       const std::vector<StagedProgram>& regions,
                                                       std::vector<TensorData> inputs,
                                                       const Preparation& how) {
  if (node.op == Op::RandomSeed) return std::nullopt;
  try {
    if (node.op == Op::If) {
      const auto first = regions[0].prepare(std::span(inputs).subspan(1), how);
      const auto second = regions[1].prepare(std::span(inputs).subspan(1), how);
      return first && second && same_shapes(*first, *second) ? first : std::nullopt;
    }
    if (node.op == Op::For) inputs[0] = TensorData::dense(nullptr, DType::Int64, {});
    if (node.op == Op::While) regions[0].prepare(inputs, how);
    const auto next = regions.back().prepare(inputs, how);
    return next && same_shapes(*next, std::span(inputs).subspan(node.op == Op::For ? 1 : 0)) ? next
                                                                                             : std::nullopt;
  } catch (const Error& error) {
    // These shapes may never enter the region.
    if (error.kind() != ErrorKind::Shape && error.kind() != ErrorKind::Bounds) throw;
    return std::nullopt;
  }
}

}  // namespace

StagedProgram::StagedProgram(StagedProgram&&) noexcept = default;
StagedProgram::~StagedProgram() = default;

StagedProgram::Values StagedProgram::run(Submission& submission, Values inputs,
                                         std::span<const TensorData> destinations) const {
  signature_.check(data_of(inputs));
  Values slots = initial_slots_;
  std::move(inputs.begin(), inputs.end(), slots.begin());
  for (const Part& part : parts_) {
    Values taken;
    taken.reserve(part.inputs.size());
    for (size_t i = 0; i < part.inputs.size(); ++i) {
      Value& slot = slots[part.inputs[i]];
      // A stage's results never alias what it only borrows; a region's may.
      if (!part.last_use[i] && part.control) slot.owned = false;
      taken.push_back(part.last_use[i] ? std::move(slot) : Value{slot.data});
    }
    Values results = part.stage ? run_stage(part, submission, std::move(taken), destinations)
                                : run_control(part, submission, std::move(taken));
    for (size_t i = 0; i < results.size(); ++i) slots[part.outputs[i]] = std::move(results[i]);
  }
  Values outputs;
  for (const uint32_t slot : output_slots_) {
    const bool repeats = std::count(output_slots_.begin(), output_slots_.end(), slot) > 1;
    outputs.push_back(repeats ? Value{slots[slot].data} : std::move(slots[slot]));
  }
  return outputs;
}

StagedProgram::Values StagedProgram::run_stage(const Part& part, Submission& submission, Values inputs,
                                               std::span<const TensorData> destinations) {
  const std::vector<TensorData> feeds = data_of(inputs);
  const std::shared_ptr<const Specialization> specialization = part.stage->specialization(feeds, submission);
  submission.note_stage(specialization);
  std::vector<TensorData> results(part.outputs.size());
  std::vector<bool> owned(results.size(), true);
  for (size_t i = 0; i < results.size(); ++i) {
    const Specialization::Output& output = specialization->outputs[i];
    const int32_t index = destinations.empty() ? -1 : part.program_outputs[i];
    if (index >= 0 && destinations[index].buffer && destinations[index].shape == output.data.shape) {
      results[i] = destinations[index];
      owned[i] = false;
    } else if (output.origin == Origin::Constant) {
      // Left on the host, where a later stage or loop reads it without a wait.
      results[i] = output.data;
      owned[i] = false;
    } else {
      for (const uint32_t input : output.reusable_inputs) {
        // Taking another output's destination would cost both a copy.
        const int32_t wanted = inputs[input].destination_of;
        if ((wanted >= 0 && index >= 0 && wanted != index) || !std::exchange(inputs[input].owned, false))
          continue;
        results[i] = feeds[input];
        break;
      }
    }
  }
  part.stage->run(*specialization, submission, feeds, results);
  Values values;
  for (size_t i = 0; i < results.size(); ++i) values.push_back({std::move(results[i]), owned[i]});
  return values;
}

StagedProgram::Values StagedProgram::run_control(const Part& part, Submission& submission, Values inputs) {
  const Node& node = *part.control;
  if (node.op == Op::RandomSeed) return {{fresh_random_seed()}};
  if (node.op == Op::If) {
    const bool holds = read_single(submission, inputs[0].data, node) != 0;
    inputs.erase(inputs.begin());
    return part.regions[holds ? 0 : 1].run(submission, std::move(inputs));
  }

  const bool counted = node.op == Op::For;
  const int64_t count = counted ? read_single(submission, inputs[0].data, node) : 0;
  const auto carried = inputs.begin() + (counted ? 1 : 0);
  const auto captures = carried + static_cast<ptrdiff_t>(node.results.size());
  for (auto capture = captures; capture != inputs.end(); ++capture) capture->owned = false;
  const auto goes_on = [&] {
    // The condition's one result is read and dropped here, so nothing keeps an alias of the carried values.
    return read_single(submission, part.regions[0].run(submission, borrowed(inputs))[0].data, node) != 0;
  };
  for (int64_t i = 0; counted ? i < count : goes_on(); ++i) {
    submission.begin_iteration();
    if (counted) inputs[0] = {make_counter(submission.device(), i)};
    Values next = part.regions.back().run(submission, inputs);
    std::move(next.begin(), next.end(), carried);
  }
  return {std::make_move_iterator(carried), std::make_move_iterator(captures)};
}

std::optional<std::vector<TensorData>> StagedProgram::prepare(std::span<const TensorData> inputs,
                                                              const Preparation& how) const {
  signature_.check(inputs);
  std::vector<TensorData> slots = data_of(initial_slots_);
  for (size_t i = 0; i < inputs.size(); ++i)
    slots[i] = TensorData::dense(nullptr, inputs[i].dtype, inputs[i].shape);
  for (const Part& part : parts_) {
    std::vector<TensorData> taken;
    for (const uint32_t slot : part.inputs) taken.push_back(slots[slot]);
    std::optional<std::vector<TensorData>> results;
    if (part.control) {
      results = prepare_control(*part.control, part.regions, std::move(taken), how);
      if (!results) results = static_results(*graph_, *part.control);
    } else {
      results = part.stage->prepare(taken, how);
    }
    if (!results) return std::nullopt;
    for (size_t i = 0; i < part.outputs.size(); ++i) slots[part.outputs[i]] = (*results)[i];
  }
  std::vector<TensorData> outputs;
  for (const uint32_t slot : output_slots_) outputs.push_back(slots[slot]);
  return outputs;
}

CacheInfo StagedProgram::cache_info() const {
  CacheInfo total;
  for (const Part& part : parts_) {
    if (part.stage) total += part.stage->cache_info();
    for (const StagedProgram& region : part.regions) total += region.cache_info();
  }
  return total;
}

}  // namespace mg
