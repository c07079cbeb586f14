// Our own kernels, as source text and the way to launch it. Plain C++.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "metal/kernels/job.h"

namespace mg::metal {

// The buffers are each job's result and partials, then each job's operands, and then the parameters.
struct KernelLaunch {
  int64_t members = 0;
  int64_t shared_bytes = 0;
  std::vector<int64_t> passes;  // the threadgroups of each dispatch
  std::vector<uint32_t> parameters;
  std::vector<StridedBuffer> strided;

  std::vector<uint32_t> parameters_for(size_t pass, std::span<const TensorData> buffers) const;
  bool follows_strides(size_t buffer) const;
};

// Jobs that need nothing of each other share a dispatch, and each has its own range of the threadgroups.
struct MetalKernel {
  explicit MetalKernel(std::vector<KernelJob> parts);
  // The largest threadgroup that this source is launched with.
  int64_t most_members() const;

  std::vector<KernelJob> jobs;
  std::string name;      // "block_linear", or "elementwise+scatter_rows"
  std::string function;  // in the source
  std::string source;
  KernelLaunch launch;
};

// Whether a kernel that has these jobs, which may be none, can take one more.
bool has_room(std::span<const KernelJob> jobs, const KernelJob& added);

}  // namespace mg::metal
