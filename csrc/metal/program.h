// A plan, compiled: its segments, kernels and copies, and the memory between them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "metal/graph/segment.h"
#include "metal/kernels/library.h"
#include "metal/planner.h"
#include "metal/queue.h"

namespace mg::metal {

class MetalProgram final : public Program {
 public:
  // Where a program gets what it shares with others.
  struct Supplies {
    id<MTLDevice> device;
    System system;
    KernelLibrary& kernels;
    // Gives a constant's elements as a vector in the device's memory, at the start of a buffer if asked.
    std::function<std::shared_ptr<const TensorData>(const TensorData& constant, bool at_byte_zero)> upload;
    // Gives memory of at least this size. Programs may share a slot's: one run's steps are encoded together,
    // and Metal orders the uses of a buffer.
    std::function<BufferPtr(size_t slot, int64_t size)> scratch;
  };

  // Call this and `encode` under `guarded`.
  MetalProgram(const Graph& graph, const Supplies& supplies);
  void encode(Encoder& encoder, std::span<const TensorData> inputs,
              std::span<const TensorData> outputs) const;

  bool can_read(size_t input, const TensorData& data) const override;
  bool can_write(size_t output, const TensorData& data) const override;
  bool can_overwrite(size_t output, size_t input) const override;
  std::string dump() const override;
  std::vector<PlannedStep> steps() const override;

 private:
  // One tensor of a step. For an input or an output, `data` has only the type.
  struct Binding {
    Placement place;
    TensorData data;
    bool needs_byte_zero = false;
  };
  struct CompiledStep {
    StepKind kind;
    std::vector<Binding> reads;
    std::vector<Binding> writes;
    std::shared_ptr<const Segment> segment;
    std::string kernel_name;
    std::optional<KernelLaunch> kernel;
    __unsafe_unretained Pipeline pipeline = nil;  // the library keeps it
  };

  // Gives a segment's quantised weights the type of their codes.
  static void bind_codes(const Graph& graph, std::span<Binding> reads);

  std::vector<CompiledStep> steps_;
  std::vector<std::shared_ptr<const Segment>> segments_;  // each once
  std::vector<std::shared_ptr<const TensorData>> weights_;
  MemoryPlan memory_;
  std::vector<bool> strided_inputs_;
  std::vector<bool> strided_outputs_;
};

}  // namespace mg::metal
