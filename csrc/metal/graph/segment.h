// A graph as a compiled MPSGraphExecutable. Call all of it under `guarded`.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "metal/queue.h"

namespace mg::metal {

MPSGraphCompilationDescriptor* compilation_descriptor();

class Segment {
 public:
  // The graph has been through `apply_workarounds`. The executable holds all its constants.
  Segment(id<MTLDevice> device, const Graph& graph);

  // The arrays are in the graph's order. The caller has called `will_use`.
  void encode(Encoder& encoder, NSArray<MPSGraphTensorData*>* inputs,
              NSArray<MPSGraphTensorData*>* outputs) const;
  // MPSGraph's own listing; may be empty.
  std::string dump() const;

  MPSGraphExecutable* executable() const { return executable_.get(); }
  // Which of the graph's inputs the executable takes at each position, and which of its outputs it gives.
  const std::vector<size_t>& feeds() const { return feeds_; }
  const std::vector<size_t>& results() const { return results_; }

 private:
  Held<MPSGraph*> graph_;  // owns the executable's tensors
  Held<MPSGraphExecutable*> executable_;
  std::vector<size_t> feeds_;
  std::vector<size_t> results_;
};

}  // namespace mg::metal
