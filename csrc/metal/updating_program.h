// A program whose `update_slice` outputs may be written in place.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "metal/kernels/slice_writer.h"
#include "metal/program.h"
#include "metal/workarounds/deferred_updates.h"

namespace mg::metal {

// A run is three steps: the graph, which reads every feed; a copy of each updated input whose output is
// elsewhere; and the slices.
class UpdatingProgram final : public Program {
 public:
  // Gives memory of at least this size. Programs may share a slot's, as one run's steps are encoded together.
  using Scratch = std::function<BufferPtr(size_t slot, int64_t size)>;

  // `graph_program` is `updates.graph`, compiled.
  UpdatingProgram(std::shared_ptr<MetalProgram> graph_program, DeferredUpdates updates,
                  const SliceWriter& writer, const Scratch& scratch);

  bool can_read(size_t input, const TensorData& data) const override;
  bool can_write(size_t output, const TensorData& data) const override;
  bool can_overwrite(size_t output, size_t input) const override;
  std::string dump() const override { return graph_program_->dump(); }
  std::vector<PlannedStep> steps() const override;

  // Adds the first two steps to the batch, and returns the third.
  Queue::Task run(Batch& batch, std::span<const TensorData> inputs,
                  std::span<const TensorData> outputs) const;

 private:
  std::shared_ptr<MetalProgram> graph_program_;
  std::vector<size_t> kept_;
  std::vector<DeferredUpdates::Output> deferred_;
  std::vector<TensorData> parts_;
  const SliceWriter& writer_;
};

}  // namespace mg::metal
