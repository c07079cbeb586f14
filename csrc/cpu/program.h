#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cpu/arena.h"
#include "cpu/plan.h"
#include "device/device.h"
#include "memory/weight_cache.h"

namespace mg::cpu {

// What all the programs of one executable share.
struct SharedState {
  CompilerOptions options;
  WeightCache weights{"cpu"};
  ArenaPool arenas;
};

class CpuProgram final : public Program {
 public:
  CpuProgram(GraphPtr graph, std::shared_ptr<SharedState> shared);

  bool can_read(size_t /*input*/, const TensorData& data) const override { return data.is_aligned(); }
  bool can_overwrite(size_t output, size_t input) const override {
    return plan_.memory.can_overwrite(output, input);
  }
  std::string dump() const override;
  std::vector<PlannedStep> steps() const override;

  // Appends one entry per step to `profile`, unless that is null.
  void run(std::span<const TensorData> inputs, std::span<const TensorData> outputs,
           std::vector<ProfileEntry>* profile);

 private:
  // Strides are part of a plan, so feeds that are not dense get one of their own.
  struct StridedPlan {
    std::vector<Ints> input_strides;
    Plan plan;
  };

  void run_strided(std::span<const TensorData> inputs, std::span<const TensorData> outputs,
                   std::vector<ProfileEntry>* profile);
  std::shared_ptr<const StridedPlan> strided_plan(std::span<const TensorData> inputs);
  void run_plan(const Plan& plan, const TensorData* inputs, const TensorData* outputs,
                std::vector<ProfileEntry>* profile);

  GraphPtr graph_;
  std::shared_ptr<SharedState> shared_;
  Plan plan_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const StridedPlan>> strided_plans_;  // the newest last
};

}  // namespace mg::cpu
