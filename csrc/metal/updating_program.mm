#include "metal/updating_program.h"

#include <algorithm>

#include "metal/objects/views.h"

namespace mg::metal {

UpdatingProgram::UpdatingProgram(std::shared_ptr<MetalProgram> graph_program, DeferredUpdates updates,
                                 const SliceWriter& writer, const Scratch& scratch)
    : graph_program_(std::move(graph_program)),
      kept_(std::move(updates.kept)),
      deferred_(std::move(updates.deferred)),
      writer_(writer) {
  const Graph& graph = updates.graph;
  for (const NamedValue& output : std::span(graph.outputs()).subspan(kept_.size())) {
    TensorData part = TensorData::dense(nullptr, graph.dtype(output.value), graph.shape(output.value));
    part.buffer = scratch(parts_.size(), part.nbytes());
    part.native = make_native_view(part, ViewForm::Buffer);
    parts_.push_back(std::move(part));
  }
}

bool UpdatingProgram::can_read(size_t input, const TensorData& data) const {
  return graph_program_->can_read(input, data);
}

bool UpdatingProgram::can_write(size_t output, const TensorData& data) const {
  const auto kept = std::lower_bound(kept_.begin(), kept_.end(), output);
  if (kept == kept_.end() || *kept != output) return is_expressible(data);
  return graph_program_->can_write(kept - kept_.begin(), data);
}

bool UpdatingProgram::can_overwrite(size_t output, size_t input) const {
  return std::any_of(deferred_.begin(), deferred_.end(), [&](const DeferredUpdates::Output& deferred) {
    return deferred.output == output && deferred.input == input;
  });
}

std::vector<PlannedStep> UpdatingProgram::steps() const {
  std::vector<PlannedStep> steps = graph_program_->steps();
  steps.insert(steps.end(), deferred_.size(), {StepKind::Copy, "copy unless in place"});
  for (const DeferredUpdates::Output& deferred : deferred_)
    steps.insert(steps.end(), deferred.slices.size(), {StepKind::Kernel, "write_slice"});
  return steps;
}

Queue::Task UpdatingProgram::run(Batch& batch, std::span<const TensorData> inputs,
                                 std::span<const TensorData> outputs) const {
  std::vector<TensorData> results;
  for (const size_t output : kept_) results.push_back(outputs[output]);
  results.insert(results.end(), parts_.begin(), parts_.end());
  batch.run(*graph_program_, inputs, results);

  std::vector<SliceWriter::Write> writes;
  for (const auto& [output, input, slices] : deferred_) {
    // Both views are expressible, so the batch can copy.
    if (!same_view(inputs[input], outputs[output])) batch.copy(inputs[input], outputs[output]);
    for (const auto [update, starts] : slices)
      writes.push_back({outputs[output], parts_[update], parts_[starts]});
  }
  return
      [&writer = writer_, writes = std::move(writes)](Encoder& encoder) { writer.encode(encoder, writes); };
}

}  // namespace mg::metal
