#pragma once

#include <array>
#include <memory>
#include <vector>

#include "cuda/context.h"
#include "cuda/library_calls.h"
#include "cuda/loaded_kernels.h"
#include "cuda/plan.h"
#include "cuda/tuning.h"
#include "memory/weight_cache.h"

namespace mg::cuda {

// Runs follow each other on one stream, so all the programs of an executable share one arena and one
// workspace. Guarded by the context's `queue_mutex`.
struct SharedMemory {
  BufferPtr arena;
  BufferPtr workspace;
};

// A CUDA graph, captured on first use and again whenever the shared memory has moved.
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

  // Needs a scope and the queue's mutex. With a profile, it waits for the run and appends each step's time.
  void enqueue(std::span<const TensorData> inputs, std::span<const TensorData> outputs,
               std::vector<ProfileEntry>* profile);

 private:
  void reserve(BufferPtr& buffer, int64_t size);
  size_t slot_of(const Placement& place) const;
  std::byte* address_of(BlockId block) const;
  bool updates_callers_in_place() const;
  bool is_needless(const Step& step) const;
  void fill_table(std::span<const TensorData> inputs, std::span<const TensorData> outputs);
  void enqueue_kernel(const KernelCall& call, Handle stream, bool starts_early);
  bool enqueue_step(const Step& step, Choice choice, Handle stream, bool starts_early);
  void run_and_choose();
  void run_timed(std::vector<ProfileEntry>& profile);

  Context& context_;
  Plan plan_;
  std::shared_ptr<SharedMemory> memory_;
  std::vector<std::shared_ptr<Buffer>> weights_;  // as the plan lists them
  BufferPtr table_;
  std::vector<LoadedKernel> kernels_;  // as the plan lists them
  std::vector<void*> addresses_;       // what the table holds
  ConvolutionPlans convolutions_;
  std::vector<Choice> choices_;  // by step, once the first run has made them
  int64_t workspace_size_ = 0;
  bool is_in_place_ = true;      // whether this run's updates find the caller's output in its input
  std::array<Owned, 2> graphs_;  // by that
  std::pair<uint64_t, uint64_t> captured_with_{};
};

}  // namespace mg::cuda
