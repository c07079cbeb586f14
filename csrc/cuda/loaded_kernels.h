#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/context.h"
#include "cuda/plan.h"

namespace mg::cuda {

struct LoadedKernel {
  std::shared_ptr<void> module;  // keeps the function loaded
  Handle function = nullptr;
  std::vector<int64_t> sizes;  // its last arguments
};

// The kernels of one executable's programs, so that a new shape compiles only what no earlier one had.
//
// A kernel starts with all its sizes built in, which is fastest. When a later program needs it with other
// sizes, those that differ become arguments, and that form then serves every further shape. A kernel stays
// for as long as some program holds it.
class LoadedKernels {
 public:
  // One for each of the plan's kernels. Needs a scope. It calls `meanwhile` while other threads compile.
  std::vector<LoadedKernel> load(Context& context, const Plan& plan, const std::function<void()>& meanwhile);

 private:
  struct Form {
    std::vector<int64_t> sizes;
    std::vector<bool> varies;  // by size, or empty if none does
    std::string name;
    std::weak_ptr<void> module;  // empty until it is compiled

    // Which sizes would have to be arguments for it to serve these too.
    std::vector<bool> varying_for(const std::vector<int64_t>& others) const;
    bool serves(const std::vector<int64_t>& others) const;
  };

  void forget_unloaded();

  std::unordered_map<std::string, std::vector<Form>> forms_by_key_;  // the oldest first
};

}  // namespace mg::cuda
