#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/executable.h"

namespace mg {

// A run that one thread starts and another may finish. In between, its arrays are claimed, so that later work
// is ordered after it even through another wrap of the same memory.
class StartedRun {
 public:
  // The slots are as for `Executable::run`. `loop_check` is as for `Submission::check_in_loops`.
  StartedRun(Executable& executable, std::vector<TensorData> feeds, std::vector<TensorData> slots,
             std::function<void()> loop_check);
  StartedRun(const StartedRun&) = delete;
  StartedRun& operator=(const StartedRun&) = delete;

  // Their memory is not to be read until `finish` has returned.
  const std::vector<TensorData>& unfinished() const { return results_; }
  // Waits for the results.
  std::vector<TensorData> finish();

 private:
  struct DropClaims {
    void operator()(const Event* owner) const { drop_claims(*owner); }
  };

  Submission submission_;
  std::vector<TensorData> feeds_;
  std::vector<TensorData> results_;
  EventPtr event_;  // null when the work is done already, as on the CPU
  std::unique_ptr<const Event, DropClaims> claims_;
};

}  // namespace mg
