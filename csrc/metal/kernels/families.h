// Each family of jobs: which nodes it takes, its source, and its small case. Plain C++.
#pragma once

#include "metal/kernels/job.h"

namespace mg::metal {

// The most rows of a product, and queries of a sequence, in a decoding step. With more, MPSGraph's products
// make up for expanding a weight and for cutting the graph.
inline constexpr int64_t kMaxStepRows = 16;
// That many rows of logits. MPSGraph's vectorised kernels are better for larger tensors.
inline constexpr int64_t kMaxStepElements = kMaxStepRows << 18;
// The threads of a SIMD group.
inline constexpr int64_t kLanes = 32;

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

bool suits_elements(const Graph& graph, const Node& node);
KernelJob write_elements(const JobBody& body);

bool suits_update(const Graph& graph, const Node& node);
KernelJob write_update(const JobBody& body);
JobSample update_sample(const JobBody& body);

inline constexpr int64_t kMaxRowMembers = 1024;
bool suits_rows(const Graph& graph, const Node& node);
KernelJob write_rows(const JobBody& body);

// The body is one or two products, and elementwise ops on their results.
bool suits_product(const Graph& graph, const Node& node);
// Whether the weight is [features, outputs]. Such a product has a job to itself.
bool reads_columns(const Node& product);
KernelJob write_product(const JobBody& body);
JobSample product_sample(const JobBody& body);

bool suits_attention(const Graph& graph, const Node& node);
KernelJob write_attention(const JobBody& body);
JobSample attention_sample(const JobBody& body);

}  // namespace mg::metal
