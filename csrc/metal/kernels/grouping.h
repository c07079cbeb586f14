// Groups the nodes that our kernels run into jobs, so that few values pass through memory. Plain C++.
#pragma once

#include <vector>

#include "metal/kernels/job.h"

namespace mg::metal {

struct Grouping {
  // In the order of their results. No reshape has a job: one that is needed is a view.
  std::vector<KernelJob> jobs;
  // By value: whether it reaches memory. Any other is computed inside the jobs that use it.
  std::vector<bool> is_stored;
};

// `families` is by value, and `None` for a node that is left to a segment.
Grouping group_into_jobs(const Graph& graph, const std::vector<JobFamily>& families);

}  // namespace mg::metal
