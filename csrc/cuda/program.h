#pragma once

#include <memory>
#include <vector>

#include "cuda/context.h"
#include "cuda/loaded_kernels.h"
#include "cuda/plan.h"
#include "memory/weight_cache.h"

namespace mg::cuda {

// Runs follow each other on one stream, so all the programs of an executable share one arena and one
// workspace. Guarded by the context's `queue_mutex`.
struct SharedMemory {
  BufferPtr arena;
  BufferPtr workspace;
};

// One CUDA graph, captured on first use and again whenever the shared memory has moved.
class CudaProgram final : public Program {
 public:
  CudaProgram(Context& context, const Graph& graph, WeightCache& weights, LoadedKernels& kernels,
              std::shared_ptr<SharedMemory> memory);
  ~CudaProgram() override;

  bool can_read(size_t input, const TensorData& data) const override;
  bool can_write(size_t output, const TensorData& data) const override { return can_read(output, data); }
  bool can_overwrite(size_t output, size_t input) const override;
  std::string dump() const override { return plan_.dump(); }
  std::vector<PlannedStep> steps() const override { return plan_.listed_steps(); }

  // Needs a scope and the queue's mutex.
  void enqueue(std::span<const TensorData> inputs, std::span<const TensorData> outputs);

 private:
  void reserve(BufferPtr& buffer, int64_t size);
  std::byte* address_of(BlockId block) const;
  void enqueue_steps(Handle stream);
  void capture();

  Context& context_;
  Plan plan_;
  std::shared_ptr<SharedMemory> memory_;
  std::vector<std::shared_ptr<Buffer>> weights_;  // as the plan lists them
  BufferPtr table_;
  std::vector<LoadedKernel> kernels_;  // as the plan lists them
  Handle graph_ = nullptr;
  std::pair<uint64_t, uint64_t> captured_with_{};
};

}  // namespace mg::cuda
