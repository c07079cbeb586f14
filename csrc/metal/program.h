// A static graph as a compiled MPSGraphExecutable.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "device/device.h"
#include "metal/queue.h"

namespace mg::metal {

MPSGraphCompilationDescriptor* compilation_descriptor();

class MetalProgram final : public Program {
 public:
  // Gives a constant as a dense view of the device's memory.
  using Upload = std::function<std::shared_ptr<const TensorData>(const TensorData& constant)>;

  // Large constants are fed through `upload`. Without it, the executable holds every one.
  MetalProgram(id<MTLDevice> device, const Graph& graph, const Upload& upload);

  bool can_read(size_t input, const TensorData& data) const override;
  bool can_write(size_t output, const TensorData& data) const override;
  std::string dump() const override;
  std::vector<PlannedStep> steps() const override { return {{StepKind::Segment, "graph"}}; }

  // Call these under `guarded`. The arrays are in the graph's order.
  void encode(Encoder& encoder, NSArray<MPSGraphTensorData*>* inputs,
              NSArray<MPSGraphTensorData*>* outputs) const;
  MPSGraphExecutable* executable() const { return executable_.get(); }

  // What the executable takes at one position: a weight, or else one of the graph's inputs.
  struct Feed {
    std::shared_ptr<const TensorData> weight;
    size_t input = 0;
  };
  const std::vector<Feed>& feeds() const { return feeds_; }
  // Which of the graph's outputs the executable gives at each position.
  const std::vector<size_t>& results() const { return results_; }

 private:
  Held<MPSGraph*> graph_;  // owns the executable's tensors
  Held<MPSGraphExecutable*> executable_;
  std::vector<Feed> feeds_;
  std::vector<size_t> results_;
  std::vector<bool> strided_inputs_;
  std::vector<bool> strided_outputs_;
};

}  // namespace mg::metal
